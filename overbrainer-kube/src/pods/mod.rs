//! One of our pods: a Kubernetes pod, a volume claim of the same name, or both. A claim without a
//! live pod is a parked pod.

mod create;
mod manifest;
mod state;
mod tag;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use kube::api::{ListParams, LogParams};
use overbrainer_core::{Console, PodInfo, ProviderError};
use serde_json::Value;

pub(crate) use self::create::create;
pub(crate) use self::manifest::{CONTAINER, SCRIPT, claim_spec, site};
use self::state::Found;
use crate::cluster::Api;
use crate::objects::{Claim, Event, OURS, Pod};

pub(crate) const PODS: &str = "pods";
pub(crate) const CLAIMS: &str = "persistentvolumeclaims";

/// How often, and how long apart, a resume looks whether the old pod has made way.
const LOOKS: (u32, Duration) = (50, Duration::from_millis(200));

pub(crate) async fn find(api: &Api, name: &str) -> Result<Found, ProviderError> {
    let (pods, claims) = (api.ours(PODS), api.ours(CLAIMS));
    let (pod, claim) = tokio::try_join!(api.get(&pods, name), api.get(&claims, name))?;
    Ok(Found::new(pod, claim))
}

pub(crate) async fn list(api: &Api) -> Result<Vec<PodInfo>, ProviderError> {
    let (pods, claims) = (api.ours(PODS), api.ours(CLAIMS));
    let ours = || ListParams::default().labels(&format!("{}={}", OURS.0, OURS.1));
    let (pods, claims) =
        tokio::try_join!(api.list::<Pod>(&pods, ours()), api.list::<Claim>(&claims, ours()))?;
    let mut claims =
        BTreeMap::from_iter(claims.into_iter().map(|it| (it.metadata.name.clone(), it)));
    let mut found = Vec::from_iter(pods.into_iter().map(|pod| {
        let claim = claims.remove(&pod.metadata.name);
        Found::new(Some(pod), claim)
    }));
    found.extend(claims.into_values().map(|claim| Found::new(None, Some(claim))));
    Ok(found.iter().filter_map(|found| found.info(&api.place)).collect())
}

async fn remove(api: &Api, Found { pod, claim }: &Found) -> Result<(), ProviderError> {
    // The claim first: the cluster keeps it while the pod runs, and alone it would look parked.
    if let Some(claim) = claim {
        api.delete(&api.ours(CLAIMS), &claim.metadata).await?;
    }
    if let Some(pod) = pod {
        api.delete(&api.ours(PODS), &pod.metadata).await?;
    }
    Ok(())
}

pub(crate) async fn delete(api: &Api, name: &str) -> Result<(), ProviderError> {
    let found = find(api, name).await?;
    remove(api, &found).await?;
    // A kubelet that is waiting out an eviction's grace does not shorten it.
    if found.pod.is_some_and(|pod| pod.metadata.deletion_grace_period_seconds > Some(1)) {
        crate::transport::tell(api, name, "kill -s USR2 1").await;
    }
    Ok(())
}

fn no_claim(api: &Api, name: &str) -> ProviderError {
    ProviderError::Refused(
        api.place.sentence(&format!("pod {name} has no volume claim of its own")),
    )
}

pub(crate) async fn park(api: &Api, name: &str) -> Result<(), ProviderError> {
    match find(api, name).await? {
        found if found.has_disk() => remove(api, &Found { claim: None, ..found }).await,
        _ => Err(no_claim(api, name)),
    }
}

pub(crate) async fn resume(api: &Api, name: &str, backstop: Duration) -> Result<(), ProviderError> {
    for _ in 0..LOOKS.0 {
        let found = find(api, name).await?;
        let claim = found.claim.as_ref().filter(|_| found.has_disk());
        let collector = claim.and_then(|it| it.metadata.annotations.get(manifest::COLLECTOR));
        let mut collector = collector
            .and_then(|text| serde_json::from_str::<Value>(text).ok())
            .filter(|pod| pod["spec"].is_object())
            .ok_or_else(|| no_claim(api, name))?;
        match &found.pod {
            None => {
                collector["spec"]["activeDeadlineSeconds"] = manifest::seconds(backstop).into();
                return Ok(api.create::<Pod>(&api.ours(PODS), &collector).await.map(drop)?);
            }
            Some(pod) if pod.metadata.deletion_timestamp.is_some() => {}
            Some(pod) if found.is_over() => api.delete(&api.ours(PODS), &pod.metadata).await?,
            Some(_) => return Ok(()),
        }
        tokio::time::sleep(LOOKS.1).await;
    }
    Err(ProviderError::Unavailable(api.place.sentence(&format!("pod {name} is still stopping"))))
}

/// A deadline cannot be raised, so it was set as far out as it may have to go. This says if it was.
pub(crate) async fn check_deadline(
    api: &Api,
    name: &str,
    backstop: Duration,
) -> Result<(), ProviderError> {
    let Some(pod) = api.get::<Pod>(&api.ours(PODS), name).await? else { return Ok(()) };
    let age =
        pod.status.start_time.map_or(0, |start| Timestamp::now().duration_since(start).as_secs());
    let needed = backstop.as_secs().saturating_add_signed(age);
    match pod.spec.active_deadline_seconds {
        // Clocks differ, and the engine's backstop is more than a minute past the limit itself.
        Some(deadline) if deadline + 60 < needed => Err(ProviderError::Refused(
            api.place.sentence(&format!("the deadline of pod {name} cannot be raised")),
        )),
        _ => Ok(()),
    }
}

/// As much as the user may read: a run needs neither events nor logs.
pub(crate) async fn console(api: &Api, name: &str) -> Console {
    let about = ListParams::default().fields(&format!("involvedObject.name={name}"));
    let last = LogParams {
        container: Some(CONTAINER.into()),
        tail_lines: Some(40),
        ..LogParams::default()
    };
    let events = api.ours("events");
    let (events, log) = tokio::join!(api.list::<Event>(&events, about), api.log(name, &last));
    let mut events = events.unwrap_or_default();
    events.sort_by_key(|event| event.last_timestamp);
    Console {
        system: events.iter().map(|event| format!("{}: {}", event.reason, event.message)).collect(),
        container: log.unwrap_or_default().lines().map(String::from).collect(),
        starts: 0,
    }
}
