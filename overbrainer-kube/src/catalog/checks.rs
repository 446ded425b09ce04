//! What is asked of a cluster before a pod is made, without changing anything there.

use futures_util::future::try_join_all;
use kube::core::Request;
use overbrainer_core::{Needs, ProviderError, Size};
use serde_json::{Value, json};

use super::Disk;
use crate::cluster::Api;
use crate::objects::Claim;
use crate::pods::{CLAIMS, claim_spec};
use crate::settings::{Gang, Settings, Storage, is_name};

/// The least size of a claim that the user did not size.
const USUAL_GB: u64 = 50;

/// Fails unless the user may see a pod through: one that cannot be found or deleted would stay.
pub(super) async fn access(api: &Api, settings: &Settings) -> Result<(), ProviderError> {
    let mut needed =
        Vec::from_iter(["create", "get", "list", "delete"].map(|verb| (verb, "", "pods")));
    // A WebSocket is opened by GET, and newer servers ask for `create` as well.
    needed.extend([("get", "", "pods/exec"), ("get", "", CLAIMS), ("list", "", CLAIMS)]);
    if settings.storage != Storage::None {
        needed.extend([("create", "", CLAIMS), ("delete", "", CLAIMS)]);
    }
    if settings.gang == Some(Gang::Volcano) {
        needed.push(("create", "scheduling.volcano.sh", "podgroups"));
    }
    let (reviews, namespace) = (
        Request::new("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"),
        &api.place.namespace,
    );
    let denied = try_join_all(needed.into_iter().map(async |(verb, group, what)| {
        let (resource, subresource) = what.split_once('/').unwrap_or((what, ""));
        let question = json!({"spec": {"resourceAttributes": {"namespace": namespace,
            "verb": verb, "group": group, "resource": resource, "subresource": subresource}}});
        let answer: Value = api.create(&reviews, &question).await?;
        Ok::<_, ProviderError>(
            (answer["status"]["allowed"] != true).then(|| format!("{verb} {what}")),
        )
    }));
    match Vec::from_iter(denied.await?.into_iter().flatten()).join(", ") {
        denied if denied.is_empty() => Ok(()),
        denied => Err(ProviderError::Unauthorized(api.place.sentence(&format!(
            "a run needs permissions that you lack in the namespace `{namespace}`: {denied}"
        )))),
    }
}

pub(super) async fn disk(
    api: &Api,
    settings: &Settings,
    needs: &Needs,
) -> Result<Disk, ProviderError> {
    let claims = api.ours(CLAIMS);
    if let Some(volume) = &needs.volume {
        return match is_name(volume) && api.get::<Claim>(&claims, volume).await?.is_some() {
            true => Ok(Disk::Volume(volume.clone())),
            false => Err(ProviderError::Refused(api.place.sentence(&format!(
                "`volume` must name a volume claim in the namespace `{}`, and {volume:?} does not",
                api.place.namespace
            )))),
        };
    }
    let class = match &settings.storage {
        Storage::None => return Ok(Disk::Node(needs.disk)),
        Storage::Class(class) => Some(class.as_str()),
        Storage::Default => None,
    };
    let size = needs.disk_or(Size::from_gb(USUAL_GB));
    // The server fills in the default class, which takes no right to list classes.
    let trial =
        json!({"metadata": {"generateName": "overbrainer-"}, "spec": claim_spec(class, size)});
    let claim: Claim = api.rehearse(&claims, &trial).await?;
    Ok(match claim.spec.storage_class_name {
        Some(class) => Disk::Claim { class, size },
        None => Disk::Node(needs.disk),
    })
}
