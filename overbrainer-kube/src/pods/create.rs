//! Makes a pod's objects, and takes them back if the cluster refuses one of them.

use kube::core::Request;
use overbrainer_core::{CreateError, PodInfo, PodRequest, ProviderError};

use super::manifest::Manifest;
use super::state::Found;
use super::tag::Tag;
use super::{CLAIMS, PODS, find, remove};
use crate::catalog::Order;
use crate::cluster::{Api, Failure, unless};

pub(crate) async fn create(
    api: &Api,
    order: &Order,
    request: &PodRequest,
) -> Result<PodInfo, CreateError> {
    let mut made = Found::default();
    let (what, failure) = match make(api, &Manifest { order, request }, &mut made).await {
        Ok(()) => {
            let stripped = || api.place.sentence("the pod was made, but lost our label on the way");
            return made.info(&api.place).ok_or_else(|| CreateError::OutcomeUnknown(stripped()));
        }
        Err(refusal) => refusal,
    };
    let unknown = |error: ProviderError| CreateError::OutcomeUnknown(error.to_string());
    if failure.error.is_transient() {
        return Err(unknown(failure.error));
    }
    if failure.reason == "AlreadyExists" {
        // A proxy may have sent our request twice.
        let there = find(api, request.name.as_str()).await.map_err(unknown)?;
        let objects = there.pod.iter().map(|it| &it.metadata);
        let objects = objects
            .chain(there.claim.iter().map(|it| &it.metadata).filter(|_| made.claim.is_none()));
        if objects.filter_map(Tag::of).any(|tag| tag.marker == request.marker) {
            return Err(unknown(failure.error));
        }
    }
    remove(api, &made).await.map_err(unknown)?;
    Err(match failure.error {
        _ if failure.reason == "AlreadyExists" => CreateError::NameTaken(what.into()),
        ProviderError::NoCapacity(message) => CreateError::NoCapacity(message),
        error => CreateError::Refused(error),
    })
}

/// On failure, says what could not be made.
async fn make(
    api: &Api,
    manifest: &Manifest<'_>,
    made: &mut Found,
) -> Result<(), (&'static str, Failure)> {
    if let Some(claim) = manifest.claim() {
        let claim = api.create(&api.ours(CLAIMS), &claim).await;
        made.claim = Some(claim.map_err(|failure| ("a volume claim", failure))?);
    }
    let pod = api.create(&api.ours(PODS), &manifest.pod()).await;
    let pod = made.pod.insert(pod.map_err(|failure| ("a pod", failure))?);
    if let Some(group) = manifest.pod_group(&pod.metadata) {
        let namespace = &api.place.namespace;
        let groups =
            format!("/apis/scheduling.volcano.sh/v1beta1/namespaces/{namespace}/podgroups");
        // Whichever pod of the group comes first makes it.
        let created = api.create::<serde_json::Value>(&Request::new(groups), &group).await;
        unless("AlreadyExists", created).map_err(|mut failure| {
            // Without its group the pod would wait for good, so it goes whatever the cause.
            let cause = format!("{}; `gang = \"volcano\"` needs Volcano's PodGroup", failure.error);
            failure.error = ProviderError::Refused(cause);
            ("a pod group", failure)
        })?;
    }
    Ok(())
}
