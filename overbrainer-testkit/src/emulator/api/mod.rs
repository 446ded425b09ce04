//! The REST API: connections, the checks that every request passes, and routing.

mod billing;
mod call;
mod clusters;
mod create;
mod logs;
mod offers;
mod pods;
mod quota;
mod reply;
mod schema;
mod secrets;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

use self::call::Call;
pub(super) use self::create::parse_order;
pub(super) use self::quota::Usage;
use self::reply::{Problem, Reply, Response, respond};
use super::cloud::Cloud;
use super::{KeyKind, Mishap, Permission, Request, Route};
use crate::proxy::accept;

/// Far above the API's own limit, which a create reports with a 413.
const LARGEST_READ: usize = 16 << 20;
const GENERIC_AGENTS: &[&str] =
    &["curl/", "wget", "python", "reqwest", "go-http-client", "java/", "libwww-perl"];

type Headers = Vec<(&'static str, String)>;

pub(super) async fn serve(cloud: Arc<Cloud>, listener: TcpListener) {
    loop {
        let mut stream = accept(&listener).await;
        let cloud = cloud.clone();
        tokio::spawn(async move {
            let service = hyper::service::service_fn(|request| receive(cloud.clone(), request));
            let connection = hyper::server::conn::http1::Builder::new()
                .serve_connection(TokioIo::new(&mut stream), service);
            if connection.await.is_err_and(|error| error.is_user()) {
                // Closing with no time to linger sends a reset.
                let _ = rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO));
            }
        });
    }
}

async fn receive(cloud: Arc<Cloud>, request: hyper::Request<Incoming>) -> io::Result<Response> {
    let (head, body) = request.into_parts();
    let body =
        axum::body::to_bytes(Body::new(body), LARGEST_READ).await.map_err(io::Error::other)?;
    let call = Call::new(cloud, &head, body);
    let query = head.uri.query().unwrap_or_default().to_owned();
    // On a task of its own, a request runs to its end even if the client hangs up.
    tokio::spawn(log_and_answer(call, query))
        .await?
        .ok_or_else(|| io::ErrorKind::ConnectionReset.into())
}

async fn log_and_answer(call: Call, query: String) -> Option<Response> {
    let entry = {
        let requests = &mut call.cloud.state().requests;
        requests.push(Request {
            method: call.method.clone(),
            path: call.path.clone(),
            query,
            status: None,
            key: call.kind,
            at: Instant::now(),
            body: String::from_utf8_lossy(&call.body).into_owned(),
        });
        requests.len() - 1
    };
    let mut headers = Headers::new();
    let mut response = answer(&call, &mut headers).await?.unwrap_or_else(Problem::into_response);
    // Clients take this for the provider's clock, and hyper's cached one can be a second old.
    headers
        .push(("date", jiff::Timestamp::now().strftime("%a, %d %b %Y %H:%M:%S GMT").to_string()));
    for (name, value) in headers {
        response.headers_mut().insert(name, value.try_into().ok()?);
    }
    call.cloud.state().requests[entry].status = Some(response.status().as_u16());
    Some(response)
}

/// The answer, or `None` to reset the connection.
async fn answer(call: &Call, headers: &mut Headers) -> Option<Reply> {
    if call.user_agent.is_empty()
        || GENERIC_AGENTS.iter().any(|agent| call.user_agent.starts_with(agent))
    {
        return Some(Ok(respond(403, "text/plain; charset=UTF-8", "error code: 1010")));
    }
    if call.kind == KeyKind::Account && call.cloud.state().faults.api_down {
        return None;
    }
    if let Err(problem) = admit(call, headers) {
        return Some(Err(problem));
    }
    match take_mishap(call) {
        None => perform(call).await,
        Some(Mishap::Status(status)) => Some(Err(Problem::usual(status))),
        Some(Mishap::DropBefore) => None,
        Some(Mishap::DropAfter) => perform(call).await.and(None),
        Some(Mishap::Hang) => std::future::pending().await,
    }
}

/// Checks the key, its quota and its scope.
fn admit(call: &Call, headers: &mut Headers) -> Result<(), Problem> {
    let state = &mut *call.cloud.state();
    match call.kind {
        KeyKind::Unknown if call.key.is_empty() => {
            return Err(Problem::new(401, "missing bearer token"));
        }
        KeyKind::Unknown => return Err(Problem::usual(401)),
        KeyKind::Account if state.faults.key_expired => {
            return Err(Problem::new(401, "API key has expired"));
        }
        _ => {}
    }
    let usage = state.usage.entry(call.key.clone()).or_default();
    let (verdict, quota_headers) = usage.admit(call.cloud.config.quota, Instant::now());
    headers.extend(quota_headers);
    verdict?;
    let in_pod_scope = call.segments().first() == Some(&"pods")
        && matches!(route(call), Route::Get | Route::Delete | Route::Action);
    if call.kind == KeyKind::Pod && (state.faults.pod_key_refused || !in_pod_scope) {
        return Err(Problem::usual(403));
    }
    if call.method != "GET" && state.extra_keys.get(&call.key) == Some(&Permission::Read) {
        return Err(Problem::usual(403));
    }
    if matches!(&*call.method, "GET" | "DELETE") && !call.body.is_empty() {
        return Err(Problem::invalid(["request body not allowed for this request"]));
    }
    Ok(())
}

fn route(call: &Call) -> Route {
    match (&*call.method, &call.segments()[..]) {
        ("POST", ["pods" | "clusters"]) => Route::Create,
        ("GET", ["pods"]) => Route::List,
        ("GET", ["pods", _]) => Route::Get,
        ("DELETE", ["pods" | "clusters", _]) => Route::Delete,
        ("POST", ["pods", _, "action"]) => Route::Action,
        _ => Route::Any,
    }
}

fn take_mishap(call: &Call) -> Option<Mishap> {
    if call.kind != KeyKind::Account {
        return None;
    }
    let routes = [route(call), Route::Any];
    let faults = &mut call.cloud.state().faults.requests;
    let fault = faults.iter_mut().find(|fault| fault.times > 0 && routes.contains(&fault.route))?;
    fault.times -= 1;
    let mishap = fault.mishap;
    faults.retain(|fault| fault.times > 0);
    Some(mishap)
}

async fn perform(call: &Call) -> Option<Reply> {
    Some(match (&*call.method, &call.segments()[..]) {
        ("POST", ["pods"]) => return create::create(call).await,
        ("GET", ["pods"]) => pods::list(call),
        ("GET", ["pods", id]) => pods::get(call, id),
        ("PATCH", ["pods", id]) => pods::update(call, id),
        ("DELETE", ["pods", id]) => pods::delete(call, id),
        ("POST", ["pods", id, "action"]) => pods::act(call, id),
        ("GET", ["pods", id, "logs"]) => logs::stream(call, id),
        ("POST", ["clusters"]) => return clusters::create(call).await,
        ("GET", ["clusters"]) => clusters::list(call),
        ("GET", ["clusters", id]) => clusters::get(call, id),
        ("PATCH", ["clusters", id]) => clusters::rename(call, id),
        ("DELETE", ["clusters", id]) => clusters::delete(call, id),
        ("GET", ["clusters", id, "pods"]) => clusters::pods(call, id),
        ("GET", ["account", "secrets"]) => secrets::list(call),
        ("GET", ["catalog", "gpus"]) => offers::gpus(call),
        ("GET", ["catalog", "cpus"]) => offers::cpus(call),
        ("GET", ["catalog", "datacenters"]) => offers::data_centers(call),
        ("GET", ["network-volumes"]) => offers::volumes(call),
        ("GET", ["network-volumes", id]) => offers::volume(call, id),
        ("GET", ["billing", "pods"]) => billing::pods(call),
        _ => Err(Problem::new(404, "route not found")),
    })
}
