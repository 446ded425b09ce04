//! `serve`: a read-only server for this machine alone.

use std::net::Ipv4Addr;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use overbrainer_core::Engine;
use tokio::net::TcpListener;

use super::snapshot::Cache;
use super::{metrics, page};
use crate::problem::{Outcome, Problem};
use crate::view::{Format, print, print_json};

type Reply = Result<Response, (StatusCode, String)>;

const ON_EVERY_REPLY: [(HeaderName, &str); 3] = [
    (header::CACHE_CONTROL, "no-store"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

pub async fn serve(engine: &Engine, port: u16, format: Format) -> Outcome {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(|error| {
        Problem::failed(format_args!("cannot listen on 127.0.0.1:{port}: {error}"))
            .hint("choose another port with `--port`; 0 picks a free one")
    })?;
    let url = format!("http://{}/", listener.local_addr().map_err(Problem::failed)?);
    match format {
        Format::Json => print_json(&serde_json::json!({"url": url})),
        Format::Text => print(format_args!("Serving {url} until Ctrl-C")),
    }
    let routes = Router::new()
        .route("/", get(show_page))
        .route("/info", get(show_info))
        .route("/metrics", get(show_metrics))
        .layer(middleware::from_fn(guard))
        .with_state(Cache::new(engine.clone()));
    axum::serve(listener, routes).await.map_err(Problem::failed)?;
    Ok(0)
}

/// Any web site can point a name of its own at 127.0.0.1, but the browser then sends that name.
/// The port is free to differ, as it does behind an SSH tunnel.
fn is_loopback(host: &HeaderValue) -> bool {
    Authority::try_from(host.as_bytes()).is_ok_and(|host| {
        let names = ["127.0.0.1", "localhost", "[::1]"];
        !host.as_str().contains('@')
            && names.iter().any(|name| host.host().eq_ignore_ascii_case(name))
    })
}

async fn guard(request: Request, next: Next) -> Response {
    let hosts = Vec::from_iter(request.headers().get_all(header::HOST));
    let reply = if !matches!(hosts[..], [host] if is_loopback(host)) {
        (StatusCode::FORBIDDEN, "Only localhost and 127.0.0.1 are served.\n").into_response()
    } else if request.method() != Method::GET {
        (StatusCode::METHOD_NOT_ALLOWED, [(header::ALLOW, "GET")]).into_response()
    } else {
        next.run(request).await
    };
    (ON_EVERY_REPLY, reply).into_response()
}

fn failure(error: impl std::fmt::Display) -> (StatusCode, String) {
    (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n"))
}

async fn show_page(State(cache): State<Cache>) -> Reply {
    let page = page::page(&*cache.get().await.map_err(failure)?).into_string();
    Ok(([(header::CONTENT_SECURITY_POLICY, page::policy())], Html(page)).into_response())
}

async fn show_info(State(cache): State<Cache>) -> Reply {
    Ok(Json(&cache.get().await.map_err(failure)?.overview).into_response())
}

async fn show_metrics(State(cache): State<Cache>) -> Reply {
    let text = metrics::metrics(&*cache.get().await.map_err(failure)?).map_err(failure)?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response())
}
