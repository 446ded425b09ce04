//! Responses, in Runpod's two formats.

use axum::body::Body;
use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use serde_json::{Value, json};

pub(super) type Response = hyper::Response<Body>;
pub(super) type Reply = Result<Response, Problem>;

/// An `application/problem+json` error.
#[derive(Debug)]
pub(in crate::emulator) struct Problem {
    status: u16,
    detail: String,
    errors: Vec<String>,
    retry_after: Option<u64>,
}

impl Problem {
    pub(super) fn new(status: u16, detail: impl Into<String>) -> Self {
        Self { status, detail: detail.into(), errors: Vec::new(), retry_after: None }
    }

    pub(super) fn invalid(errors: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            errors: errors.into_iter().map(Into::into).collect(),
            ..Self::new(422, "Request validation failed.")
        }
    }

    pub(super) fn no_capacity() -> Self {
        Self::new(
            400,
            "There are no longer any instances available with the requested specifications. Please refresh and try again.",
        )
    }

    pub(super) fn rate_limited(window: &str, retry_after: u64) -> Self {
        Self {
            retry_after: Some(retry_after),
            ..Self::new(429, format!("rate limit exceeded for the {window} window"))
        }
    }

    /// The usual error for a status, for when nothing more is to be said.
    pub(super) fn usual(status: u16) -> Self {
        match status {
            400 => Self::no_capacity(),
            401 => Self::new(401, "invalid API key"),
            402 => {
                Self::new(402, "your balance is too low to rent a pod; add funds to your account")
            }
            403 => Self::new(403, "access denied"),
            404 => Self::new(404, "pod not found"),
            429 => Self::rate_limited("minute", 1),
            _ => Self::new(status, "the request could not be completed"),
        }
    }

    pub(super) fn into_response(self) -> Response {
        let title =
            StatusCode::from_u16(self.status).ok().and_then(|status| status.canonical_reason());
        let mut body = json!({"title": title, "status": self.status, "detail": self.detail});
        if !self.errors.is_empty() {
            body["errors"] = json!(self.errors);
        }
        let mut response = respond(self.status, "application/problem+json", body.to_string());
        if let Some(seconds) = self.retry_after {
            response.headers_mut().insert(RETRY_AFTER, seconds.into());
        }
        response
    }
}

impl From<std::io::Error> for Problem {
    fn from(error: std::io::Error) -> Self {
        Self::new(500, error.to_string())
    }
}

pub(super) fn respond(status: u16, content_type: &'static str, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() =
        StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub(super) fn ok(body: Value) -> Reply {
    Ok(respond(200, "application/json", body.to_string()))
}

pub(super) fn no_content() -> Reply {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::NO_CONTENT;
    Ok(response)
}

pub(super) fn dollars(micros: u64) -> f64 {
    micros as f64 / 1e6
}

/// RFC 3339 with milliseconds.
pub(super) fn time(at: jiff::Timestamp) -> String {
    format!("{at:.3}")
}
