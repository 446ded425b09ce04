//! Reads, lists, stops, starts and deletes pods.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use overbrainer_core::{PodId, PodInfo, PodState, ProviderError};
use reqwest::Method;
use serde_json::json;

use crate::api::{Api, Call};
use crate::budget::Priority;
use crate::reply::{Reply, items, unreadable};
use crate::{cluster, pod};

const LARGEST_PAGE: u32 = 1000;
const MOST_PAGES: u32 = 200;

/// What one look at a pod shows.
enum Sighting {
    /// With the id of its cluster, if it is a member of one of ours.
    Present(Box<PodInfo>, Option<String>),
    Terminated,
    NotFound,
}

async fn look(api: &Api, id: &PodId, priority: Priority) -> Result<Sighting, ProviderError> {
    let call = Call { priority, ..api.call(Method::GET, &["pods", id.as_str()])? };
    let reply = api.ask(call).await?;
    if reply.is_not_found() {
        return Ok(Sighting::NotFound);
    }
    let doing = format!("show pod {id}");
    let json = reply.success(&doing)?;
    let pod = pod::read(&json).ok_or_else(|| unreadable(&doing))?;
    if pod::is_terminated(&json) {
        return Ok(Sighting::Terminated);
    }
    Ok(Sighting::Present(pod.into(), pod::our_cluster(&json).map(Into::into)))
}

pub(crate) async fn inspect(api: &Api, id: &PodId) -> Result<Option<PodInfo>, ProviderError> {
    match look(api, id, Priority::Poll).await? {
        Sighting::Present(pod, _) => return Ok(Some(*pod)),
        Sighting::Terminated => return Ok(None),
        Sighting::NotFound => {}
    }
    // A 404 may be a stray one, and a pod wrongly taken for gone would bill unwatched.
    let (again, listed) = tokio::join!(look(api, id, Priority::Poll), list(api));
    Ok(match again? {
        Sighting::Present(pod, _) => Some(*pod),
        Sighting::Terminated => None,
        Sighting::NotFound => listed?.into_iter().find(|pod| pod.id == *id),
    })
}

pub(crate) async fn list(api: &Api) -> Result<Vec<PodInfo>, ProviderError> {
    const DOING: &str = "list pods";
    let (mut pods, mut seen) = (Vec::new(), HashSet::new());
    let (mut limit, mut cursor) = (LARGEST_PAGE, None::<String>);
    for _ in 0..MOST_PAGES {
        let call = api.call(Method::GET, &["pods"])?.query("includeClusterPods", Some(true));
        let call = call.query("limit", Some(limit));
        let reply = api.ask(call.query("cursor", cursor.as_ref())).await?;
        if reply.status == 413 && limit > 1 {
            limit = limit.div_ceil(4);
            continue;
        }
        // A list that is short of any pod would pass for proof that it is gone.
        let page = reply.success(DOING)?;
        let listed = page.get("pods").filter(|pods| pods.is_array() || pods.is_null());
        for json in items(listed.ok_or_else(|| unreadable(DOING))?) {
            let pod = pod::read(json).ok_or_else(|| unreadable(DOING))?;
            if !pod::is_terminated(json) && seen.insert(pod.id.clone()) {
                pods.push(pod);
            }
        }
        let next = page["pagination"]["nextCursor"].as_str().filter(|next| !next.is_empty());
        if !page["pagination"]["hasNextPage"].as_bool().unwrap_or(next.is_some()) {
            return Ok(pods);
        }
        let next = next.filter(|next| cursor.as_deref() != Some(next));
        cursor = Some(next.ok_or_else(|| unreadable(DOING))?.to_owned());
    }
    Err(ProviderError::Unavailable(format!("Runpod's list of pods has over {MOST_PAGES} pages")))
}

pub(crate) async fn delete(api: &Api, id: &PodId) -> Result<(), ProviderError> {
    let reply = api.ask(api.call(Method::DELETE, &["pods", id.as_str()])?).await?;
    if reply.status == 409 {
        match look(api, id, Priority::Urgent).await? {
            Sighting::Present(_, Some(cluster)) => return cluster::delete(api, &cluster).await,
            Sighting::Present(_, None) => {}
            // Deleting another member has just taken it along.
            Sighting::Terminated | Sighting::NotFound => return Ok(()),
        }
    }
    if reply.is_not_found() { Ok(()) } else { reply.success(&format!("delete pod {id}")).map(drop) }
}

pub(crate) async fn park(api: &Api, id: &PodId) -> Result<(), ProviderError> {
    let reply = act(api, id, "stop").await?;
    // A pod that is stopped already and one that cannot be stopped get the same answer.
    if reply.status == 409 && state(api, id).await? == PodState::Stopped {
        return Ok(());
    }
    reply.success(&format!("stop pod {id}")).map(drop)
}

pub(crate) async fn resume(api: &Api, id: &PodId, backstop: Duration) -> Result<(), ProviderError> {
    let reply = act(api, id, "start").await?;
    let running = reply.is_success()
        || matches!(reply.status, 400 | 409)
            && !matches!(state(api, id).await?, PodState::Stopped | PodState::Failed(_));
    if !running {
        // As on create, a 400 is how Runpod says that it lacks the hardware.
        return Err(if reply.status == 400 || reply.mentions("free gpus") {
            ProviderError::NoCapacity(format!("Runpod cannot start pod {id} now: {}", reply.detail))
        } else {
            reply.error(&format!("start pod {id}"))
        });
    }
    // The pod bills by now, so its collection does not wait long for a mere backstop.
    let moved = tokio::time::timeout(Duration::from_secs(5), postpone(api, id, backstop)).await;
    if !matches!(moved, Ok(Ok(()))) {
        tracing::debug!(%id, "Runpod did not move the pod's stopAt");
    }
    Ok(())
}

pub(crate) async fn postpone(
    api: &Api,
    id: &PodId,
    backstop: Duration,
) -> Result<(), ProviderError> {
    let Some(stop_at) = api.stop_at(Timestamp::now(), backstop) else { return Ok(()) };
    let reply = api
        .ask(api.call(Method::PATCH, &["pods", id.as_str()])?.json(json!({"stopAt": stop_at})))
        .await?;
    // A cluster has no timer.
    if reply.status == 409
        && let Sighting::Present(_, Some(_)) = look(api, id, Priority::Urgent).await?
    {
        return Ok(());
    }
    // A service that does not know the field has no timer to move.
    if reply.is_success() || (matches!(reply.status, 400 | 422) && reply.mentions("stopat")) {
        Ok(())
    } else {
        Err(reply.error(&format!("move the timer of pod {id}")))
    }
}

async fn act(api: &Api, id: &PodId, action: &str) -> Result<Reply, ProviderError> {
    let call = api.call(Method::POST, &["pods", id.as_str(), "action"])?;
    let reply = api.ask(call.json(json!({"action": action}))).await?;
    if reply.is_not_found() { Err(unknown(id)) } else { Ok(reply) }
}

async fn state(api: &Api, id: &PodId) -> Result<PodState, ProviderError> {
    match look(api, id, Priority::Urgent).await? {
        Sighting::Present(pod, _) => Ok(pod.state),
        Sighting::Terminated | Sighting::NotFound => Err(unknown(id)),
    }
}

fn unknown(id: &PodId) -> ProviderError {
    ProviderError::Refused(format!("Runpod has no pod {id} in this account"))
}
