//! Plays Nimbus: its API, in front of the emulator's pods. A real provider needs nothing like it.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use overbrainer_core::{Needs, PodId, PodInfo, PodRequest, PodState, Provider};
use overbrainer_runpod::Runpod;
use overbrainer_testkit::emulator::{Config, Emulator, Quota};
use serde_json::{Value, from_value, json};

type Backend = State<Arc<Runpod>>;
type Reply = Result<Json<Value>, StatusCode>;

/// Returns the emulator, which knows what really exists, and the API's URL.
pub async fn start() -> (Emulator, String) {
    let quota = Quota { minute: 3000, ..Quota::default() };
    let cloud = Emulator::start(Config { quota, ..Config::default() }).unwrap();
    let api = Router::new()
        .route("/flavors", get(flavors))
        .route("/servers", get(list).post(create))
        .route("/servers/{id}", get(show))
        .route("/servers/{id}/{action}", post(act))
        .with_state(Arc::new(Runpod::new(&cloud.url(), cloud.api_key().into()).unwrap()));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, api).await });
    (cloud, url)
}

fn failed(error: impl std::fmt::Display) -> StatusCode {
    eprintln!("the stand-in failed: {error}");
    StatusCode::INTERNAL_SERVER_ERROR
}

fn server(pod: PodInfo) -> Value {
    let ssh = match &pod.state {
        PodState::Reachable(endpoint) => json!([endpoint.host, endpoint.port]),
        _ => Value::Null,
    };
    let stopped = pod.state == PodState::Stopped;
    json!({"id": pod.id, "name": pod.name, "tag": pod.marker, "stopped": stopped, "ssh": ssh})
}

async fn flavors() -> Json<Value> {
    Json(json!([
        {"gpu": "NVIDIA H200", "vram_gb": 141, "cents_per_hour": 390},
        {"gpu": "NVIDIA A40", "vram_gb": 48, "cents_per_hour": 45},
    ]))
}

async fn create(State(backend): Backend, Json(order): Json<Value>) -> Reply {
    let text = |key: &str| order[key].as_str().unwrap();
    let job = format!("gpu = '{}'\nimage = '{}'", text("gpu"), text("image"));
    let mut offers = backend.offers(&Needs::from(&job.parse().unwrap())).await.map_err(failed)?;
    offers.retain(|offer| offer.gpu_type == text("gpu"));
    let script = format!(
        "nimbusctl() (\n{}\npod_prepare >/dev/null && case $1 in\n\
         age) said=$(pod_inspect) && echo \"${{said% *}}\" ;; stop) pod_park ;; destroy) pod_delete ;;\n\
         esac\n)\n{}",
        backend.site(&text("name").into()).script,
        text("script"),
    );
    let mut request =
        PodRequest::new(text("name").into(), text("tag").into(), offers.remove(0), script);
    request.env = from_value(order["env"].clone()).unwrap();
    request.ports = from_value(order["ports"].clone()).unwrap();
    Ok(Json(server(backend.create(&request).await.map_err(failed)?)))
}

async fn list(State(backend): Backend) -> Reply {
    Ok(Json(backend.list().await.map_err(failed)?.into_iter().map(server).collect()))
}

async fn show(State(backend): Backend, Path(id): Path<PodId>) -> Reply {
    Ok(Json(server(backend.inspect(&id).await.map_err(failed)?.ok_or(StatusCode::GONE)?)))
}

async fn act(State(backend): Backend, Path((id, action)): Path<(PodId, String)>) -> Reply {
    backend.inspect(&id).await.map_err(failed)?.ok_or(StatusCode::GONE)?;
    let outcome = match action.as_str() {
        "stop" => backend.park(&id).await,
        "start" => backend.resume(&id, Duration::from_secs(3600)).await,
        "destroy" => backend.delete(&id).await,
        _ => return Err(StatusCode::NOT_FOUND),
    };
    outcome.map(|()| Json(json!({}))).map_err(failed)
}
