//! The create call. It has no idempotency key, so it is resent only if it surely made nothing.

use std::time::Duration;

use overbrainer_core::{CreateError, PodInfo, PodRequest, ProviderError};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{Api, Call, Lost};
use crate::budget::Priority;
use crate::order::{Link, Order};
use crate::reply::{Reply, unreadable};
use crate::site::{ASKED, MOUNT};
use crate::{cluster, pod};

const DOING: &str = "create a pod";
const TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) async fn create(api: &Api, request: &PodRequest) -> Result<PodInfo, CreateError> {
    let order = Order::deserialize(&request.offer.details).map_err(|_| {
        let text = format!("{} is not one of Runpod's offers", request.offer);
        CreateError::Refused(ProviderError::Refused(text))
    })?;
    if request.backstop.is_some() && api.server_time(request.asked_at).is_none() {
        learn_the_time(api).await;
    }
    if let Some(Link::Cluster { secret }) = &order.link {
        return cluster::create(api, request, &order, secret).await;
    }
    let body = body(api, request, &order);
    if let Some(stop_at) = request.backstop.and_then(|after| api.stop_at(request.asked_at, after)) {
        let mut timed = body.clone();
        timed["stopAt"] = stop_at.into();
        let reply = post(api, "pods", timed).await?;
        // Only Runpod's newest documentation has this field, and the watchdog does without it.
        if !(matches!(reply.status, 400 | 422) && reply.mentions("stopat")) {
            return outcome(&reply);
        }
        tracing::debug!(detail = reply.detail, "Runpod refused stopAt");
    }
    outcome(&post(api, "pods", body).await?)
}

/// Any reply will do. By a wrong clock, `stopAt` could stop a job long before its limit.
async fn learn_the_time(api: &Api) {
    if let Ok(call) = api.call(Method::GET, &["catalog", "cpus"]) {
        let timeout = Duration::from_secs(5);
        let _ = api.open(&Call { priority: Priority::Urgent, timeout, ..call }).await;
    }
}

fn body(api: &Api, request: &PodRequest, order: &Order) -> Value {
    let mut body = container(api, request, order, json!(order.machine));
    body["name"] = json!(request.name);
    body["cloud"] = json!(order.cloud);
    if let Some(registry) = &order.registry {
        body["registry"] = json!(registry);
    }
    if order.link == Some(Link::Global) {
        body["globalNetworking"] = true.into();
    }
    body
}

/// The fields that the create calls for a pod and for a cluster share, laid over `body`.
pub(crate) fn container(api: &Api, request: &PodRequest, order: &Order, mut body: Value) -> Value {
    let mut env = request.env.clone();
    env.insert(pod::MARKER.into(), request.marker.to_string());
    env.entry("HF_HOME".into()).or_insert_with(|| format!("{MOUNT}/.cache/huggingface"));
    if let Some(asked) = api.server_time(request.asked_at) {
        env.insert(ASKED.into(), asked.as_millisecond().to_string());
    }
    if order.link.is_some() {
        env.insert(pod::LINKED.into(), "1".into());
    }
    body["image"] = json!(order.image);
    body["disk"] = json!(order.disks.container_gb);
    body["ports"] = request.ports.iter().map(|port| format!("{port}/tcp")).collect();
    body["env"] = json!(env);
    // With both set, nothing is left of the image's own command.
    body["entrypoint"] = json!(["/bin/sh", "-c"]);
    body["cmd"] = json!([request.script]);
    if !order.data_centers.is_empty() {
        body["dataCenterIds"] = json!(order.data_centers);
    }
    if let Some(volume) = &order.volume {
        body["mounts"] = json!({"network": [{"volumeId": volume, "path": MOUNT}]});
    } else if order.disks.persistent_gb > 0 {
        body["mounts"] = json!({"persistent": {"size": order.disks.persistent_gb, "path": MOUNT}});
    }
    body
}

pub(crate) async fn post(api: &Api, route: &str, body: Value) -> Result<Reply, CreateError> {
    let call = api.call(Method::POST, &[route]).map_err(CreateError::Refused)?.json(body);
    let made_nothing = |outcome: &Result<Reply, Lost>| {
        matches!(outcome, Ok(Reply { status: 429, .. }) | Err(Lost::Unconnected(_)))
    };
    let sent = api.send_while(&Call { timeout: TIMEOUT, ..call }, made_nothing).await;
    sent.map_err(|lost| match lost {
        Lost::Unanswered(text) => CreateError::OutcomeUnknown(text),
        lost => CreateError::Refused(lost.into()),
    })
}

fn outcome(reply: &Reply) -> Result<PodInfo, CreateError> {
    pod::read(made(reply, DOING)?)
        .ok_or_else(|| CreateError::OutcomeUnknown(unreadable(DOING).to_string()))
}

/// What a create call made, as its reply describes it.
pub(crate) fn made<'a>(reply: &'a Reply, doing: &str) -> Result<&'a Value, CreateError> {
    if reply.is_success() {
        Ok(&reply.json)
    } else if reply.is_unclear() {
        Err(CreateError::OutcomeUnknown(reply.error(doing).to_string()))
    } else if reply.status == 400 || bars_the_pool(reply) {
        // A 400 may be a broken rule instead, which only its text tells.
        Err(CreateError::NoCapacity(format!("Runpod says: {}", reply.detail)))
    } else {
        Err(CreateError::Refused(reply.error(doing)))
    }
}

/// A key that lacks the scope gets a bare `access denied`, whichever GPU it asks for.
fn bars_the_pool(reply: &Reply) -> bool {
    let blames_key = reply.detail.eq_ignore_ascii_case("access denied")
        || reply.mentions("scope")
        || reply.mentions("api key");
    reply.status == 403 && reply.is_problem && !blames_key
}
