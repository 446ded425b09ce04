//! A reply, and what its status means.

use overbrainer_core::{ProviderError, Rate, Usd};
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

const LONGEST_DETAIL: usize = 400;

pub(crate) struct Reply {
    pub status: u16,
    /// Null unless the body is JSON.
    pub json: Value,
    /// Whether it is an error in Runpod's own format, rather than that of something in between.
    pub is_problem: bool,
    /// The stated cause of an error, fit to be shown.
    pub detail: String,
}

impl Reply {
    pub fn new(status: u16, headers: &HeaderMap, body: &[u8], key: &SecretString) -> Self {
        let json: Value = serde_json::from_slice(body).unwrap_or_default();
        let kind = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let is_problem = json.is_object()
            && kind.is_some_and(|kind| kind.to_lowercase().contains("application/problem+json"));
        let said = match json["detail"].as_str().or(json["title"].as_str()) {
            Some(detail) => {
                let errors = items(&json["errors"]).iter().filter_map(Value::as_str);
                format!("{detail} {}", Vec::from_iter(errors).join("; "))
            }
            None if status < 300 || body.trim_ascii_start().starts_with(b"<") => String::new(),
            None => String::from_utf8_lossy(body).into_owned(),
        };
        let said = said.replace(key.expose_secret(), "[key]").replace(char::is_control, " ");
        let detail = match said.trim().trim_end_matches('.') {
            "" => format!("HTTP status {status}"),
            said => said.chars().take(LONGEST_DETAIL).collect(),
        };
        Self { status, json, is_problem, detail }
    }

    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// Whether Runpod itself says that there is no such thing.
    pub fn is_not_found(&self) -> bool {
        self.status == 404 && self.is_problem
    }

    /// Whether it leaves open if the request had its effect.
    pub fn is_unclear(&self) -> bool {
        self.status == 408 || self.status >= 500
    }

    pub fn mentions(&self, lower_case: &str) -> bool {
        self.detail.to_lowercase().contains(lower_case)
    }

    /// The body of a success. `doing` completes "Runpod refused to".
    pub fn success(self, doing: &str) -> Result<Value, ProviderError> {
        if self.is_success() { Ok(self.json) } else { Err(self.error(doing)) }
    }

    /// The meaning of a failure. `doing` completes "Runpod refused to".
    pub fn error(&self, doing: &str) -> ProviderError {
        use ProviderError::{NoCredit, Refused, Unauthorized, Unavailable};
        let Self { status, detail, .. } = self;
        match status {
            401 => Unauthorized(format!(
                "Runpod rejected the API key ({detail}); keys expire, after 30 days by default, \
                 so set RUNPOD_API_KEY to a current one"
            )),
            402 => NoCredit(format!(
                "Runpod refused to {doing} ({detail}); add credit for at least an hour to the \
                 account"
            )),
            403 if self.is_problem => Unauthorized(format!(
                "Runpod does not let this API key {doing} ({detail}); set RUNPOD_API_KEY to a key \
                 with read and write permission"
            )),
            403 => Unavailable(format!(
                "a firewall in front of Runpod blocked the request to {doing} ({detail}); try \
                 again later or from another network"
            )),
            300..=399 | 404 => Unavailable(format!(
                "the request to {doing} did not reach Runpod's API ({detail}); if this lasts, \
                 check OVERBRAINER_RUNPOD_URL and any proxy"
            )),
            429 => Unavailable(format!(
                "Runpod is getting too many requests from this account ({detail}); try again later"
            )),
            _ if self.is_unclear() => {
                Unavailable(format!("Runpod failed to {doing} ({status}: {detail})"))
            }
            _ => Refused(format!("Runpod refused to {doing}: {detail}")),
        }
    }
}

/// The error for a success whose body is not what was asked for.
pub(crate) fn unreadable(doing: &str) -> ProviderError {
    ProviderError::Unavailable(format!("Runpod's reply to the request to {doing} is unreadable"))
}

/// The elements of an array; none for anything else.
pub(crate) fn items(json: &Value) -> &[Value] {
    json.as_array().map_or(&[], Vec::as_slice)
}

/// A count or size that may be written as a float; zero for anything else.
pub(crate) fn whole(json: &Value) -> u32 {
    json.as_f64().unwrap_or_default() as u32
}

/// A price in dollars per hour. Runpod writes 0 where it has none.
pub(crate) fn price(json: &Value) -> Option<Rate> {
    let amount = Usd::try_from(json.as_f64()?).ok()?;
    (amount > Usd::ZERO).then_some(Rate::per_hour(amount))
}
