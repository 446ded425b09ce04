//! Replies that the emulator never gives.

use std::time::Duration;

use axum::http::StatusCode;
use axum::{Json, Router, routing};
use jiff::Timestamp;
use overbrainer_core::{CreateError, Provider, ProviderError};
use overbrainer_runpod::Runpod;
use serde_json::{Value, json};

use crate::support::{A40, Bench, serve};

const KEY: &str = "rpa_secret";

async fn always(status: u16, header: (&'static str, &'static str), body: &'static str) -> Runpod {
    let reply = (StatusCode::from_u16(status).unwrap(), [header], body);
    let url = serve(Router::new().fallback(async move || reply)).await;
    Runpod::new(&url, KEY.into()).unwrap()
}

#[tokio::test]
async fn only_runpods_own_word_makes_a_pod_gone() {
    let id = "a".into();
    let json = ("content-type", "application/json");
    for (status, header) in [(404, json), (307, ("location", "/v2/elsewhere"))] {
        let runpod = always(status, header, "{}").await;
        assert!(runpod.inspect(&id).await.unwrap_err().is_transient());
        assert!(runpod.delete(&id).await.unwrap_err().is_transient());
    }
    assert!(always(200, json, "{}").await.list().await.unwrap_err().is_transient());
    let ended =
        r#"{"id": "a", "status": "TERMINATED", "pods": [{"id": "a", "status": "TERMINATED"}]}"#;
    let runpod = always(200, json, ended).await;
    assert_eq!((runpod.inspect(&id).await, runpod.list().await), (Ok(None), Ok(vec![])));
}

#[tokio::test]
async fn a_firewalls_403_is_not_a_lack_of_capacity() {
    let request = Bench::new().request("", A40).await;
    let runpod = always(403, ("content-type", "text/plain"), "error code: 1010").await;
    let outcome = runpod.create(&request).await;
    assert!(matches!(outcome, Err(CreateError::Refused(ProviderError::Unavailable(_)))));
}

#[tokio::test]
async fn the_key_is_not_shown_even_if_a_reply_echoes_it() {
    let problem = ("content-type", "application/problem+json");
    let runpod = always(401, problem, r#"{"detail": "bad key rpa_secret"}"#).await;
    let shown = format!("{runpod:?} {:?} {:?}", runpod.account(), runpod.list().await);
    assert!(shown.contains("bad key") && !shown.contains(KEY), "{shown}");
}

#[tokio::test]
async fn a_very_long_retry_after_is_not_waited_out() {
    let error = always(429, ("retry-after", "3000"), "").await.list().await.unwrap_err();
    assert!(error.is_transient() && error.to_string().contains("quota"), "{error}");
}

#[tokio::test]
async fn stop_at_is_on_the_servers_clock() {
    let mut request = Bench::new().request("", A40).await;
    (request.asked_at, request.backstop) = (Timestamp::now(), Some(Duration::from_secs(12 * 3600)));
    let echo = routing::post(async |Json(body): Json<Value>| Json(json!({"id": body["stopAt"]})));
    let long_ago = async || [("date", "Sat, 01 Jan 2000 00:30:00 GMT")];
    let url = serve(Router::new().route("/v2/pods", echo).fallback(long_ago)).await;
    let pod = Runpod::new(&url, KEY.into()).unwrap().create(&request).await.unwrap();
    assert!(pod.id.as_str().starts_with("2000-01-01T12:"), "{}", pod.id);
}

#[tokio::test]
async fn someone_elses_cluster_is_not_deleted_for_the_sake_of_one_member() {
    let member = async || Json(json!({"id": "a", "cluster": {"id": "c", "rank": 0}}));
    let pod = routing::get(member).delete(async || StatusCode::CONFLICT);
    let router = Router::new().route("/v2/pods/a", pod).fallback(async || StatusCode::NO_CONTENT);
    let runpod = Runpod::new(&serve(router).await, KEY.into()).unwrap();
    assert!(matches!(runpod.delete(&"a".into()).await, Err(ProviderError::Refused(_))));
}
