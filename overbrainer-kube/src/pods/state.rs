//! What a pod and its claim together mean to the engine.

use overbrainer_core::kit::printable;
use overbrainer_core::{EndCause, Endpoint, PodInfo, PodState, Rate, Waiting};

use super::manifest::CONTAINER;
use super::tag::Tag;
use crate::cluster::Place;
use crate::objects::{Claim, ContainerState, Detail, Pod};

/// What `main.sh` leaves as its last words when the pod deletes itself.
const DELETED: &str = "deleted";

/// Reasons for a container to wait that no further try will cure.
const HOPELESS: [&str; 4] =
    ["ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError", "RunContainerError"];

/// Words in the error of a pull that may well work the next time.
const PASSING: [&str; 8] = [
    "timeout",
    "deadline exceeded",
    "too many requests",
    "toomanyrequests",
    "qps exceeded",
    "connection reset",
    "unexpected eof",
    "service unavailable",
];

/// The objects of one name that we made.
#[derive(Debug, Default)]
pub(crate) struct Found {
    pub(super) pod: Option<Pod>,
    pub(super) claim: Option<Claim>,
}

impl Found {
    pub(super) fn new(pod: Option<Pod>, claim: Option<Claim>) -> Self {
        let marker = |object| Tag::of(object).map(|tag| tag.marker);
        let pods_own = pod.as_ref().and_then(|pod| marker(&pod.metadata));
        let claims_own = claim.as_ref().and_then(|claim| marker(&claim.metadata));
        let is_its_claim = claims_own.is_some() && (pods_own.is_none() || pods_own == claims_own);
        Self { pod: pod.filter(|_| pods_own.is_some()), claim: claim.filter(|_| is_its_claim) }
    }

    /// Whether the job's folder would outlast the pod.
    pub(super) fn has_disk(&self) -> bool {
        self.claim.as_ref().is_some_and(|claim| claim.metadata.deletion_timestamp.is_none())
    }

    /// Whether the pod's container has ended. A sidecar that was injected may keep the pod running.
    pub(super) fn is_over(&self) -> bool {
        self.pod.as_ref().is_some_and(|pod| pod.has_ended() || container(pod).terminated.is_some())
    }

    pub fn info(&self, place: &Place) -> Option<PodInfo> {
        let object = (self.pod.as_ref().map(|pod| &pod.metadata))
            .or(self.claim.as_ref().map(|claim| &claim.metadata))?;
        let (tag, name) = (Tag::of(object)?, object.name.as_str());
        let mut info =
            PodInfo::new(place.id(name), name.into(), Some(tag.marker), PodState::Active);
        (info.gpu_type, info.gpu_count) = (Some(tag.gpu_type), Some(tag.gpus));
        (info.cpus, info.memory, info.data_center) = (tag.cpus, tag.memory, tag.zone);
        (info.price, info.spot) = (Some(tag.price), tag.spot);
        info.storage_price = if self.claim.is_some() { tag.storage_price } else { Rate::FREE };
        match &self.pod {
            None if self.has_disk() => info.state = PodState::Stopped,
            None => info.state = PodState::Dead("its volume claim is being deleted".into()),
            Some(pod) if self.is_over() => {
                (info.state, info.ended_by) = self.end(pod);
            }
            Some(pod) => {
                (info.state, info.waiting) = progress(pod, info.id.as_str());
                info.address.clone_from(&pod.status.pod_ip);
            }
        }
        Some(info)
    }

    fn end(&self, pod: &Pod) -> (PodState, Option<EndCause>) {
        let last = container(pod).terminated.unwrap_or_default();
        let (reason, message) = (pod.status.reason.as_str(), &pod.status.message);
        let (why, cause) = if last.exit_code == 0 && last.message.trim() == DELETED {
            return (PodState::Dead("it deleted itself".into()), None);
        } else if reason == "DeadlineExceeded" {
            (said(reason, message), Some(EndCause::Deadline))
        } else if reason == "Evicted" {
            (said(reason, message), Some(EndCause::Evicted))
        } else if let Some(disruption) = pod.condition("DisruptionTarget", "True") {
            (said("Evicted", &disruption.message), Some(EndCause::Evicted))
        } else if last.reason == "OOMKilled" && last.exit_code != 0 {
            (said("OOMKilled", "it used more memory than it may"), Some(EndCause::OutOfMemory))
        } else if last.reason == "StartError" {
            return (PodState::Failed(said(&last.reason, &last.message)), None);
        } else if !reason.is_empty() && pod.status.pod_ip.is_none() {
            // Its node turned it away.
            return (PodState::Failed(said(reason, message)), None);
        } else {
            (format!("its main process exited with {}", last.exit_code), None)
        };
        (if self.has_disk() { PodState::Stopped } else { PodState::Dead(why) }, cause)
    }
}

fn container(pod: &Pod) -> ContainerState {
    let status = pod.status.container_statuses.iter().find(|status| status.name == CONTAINER);
    status.map(|status| status.state.clone()).unwrap_or_default()
}

fn said(reason: &str, message: &str) -> String {
    printable(format!("{reason}: {message}"))
}

fn progress(pod: &Pod, id: &str) -> (PodState, Option<Waiting>) {
    let waiting = |reason: &str, message: &str| {
        Some(Waiting { reason: printable(reason), message: printable(message) })
    };
    if pod.spec.node_name.is_empty() {
        let why = pod.condition("PodScheduled", "False");
        return (PodState::Unplaced, why.and_then(|why| waiting(&why.reason, &why.message)));
    }
    match container(pod) {
        ContainerState { running: Some(_), .. } if pod.status.pod_ip.is_some() => {
            (PodState::Reachable(Endpoint { host: id.into(), port: 0, user: String::new() }), None)
        }
        ContainerState { running: Some(_), .. } => (PodState::Starting, None),
        ContainerState { waiting: Some(why), .. } if is_hopeless(&why) => {
            (PodState::Failed(said(&why.reason, &why.message)), None)
        }
        // That it is being created says nothing; the console tells what takes the time.
        ContainerState { waiting: Some(why), .. } if !why.message.is_empty() => {
            (PodState::Active, waiting(&why.reason, &why.message))
        }
        _ => (PodState::Active, None),
    }
}

fn is_hopeless(Detail { reason, message, .. }: &Detail) -> bool {
    let is_pull = matches!(reason.as_str(), "ErrImagePull" | "ImagePullBackOff");
    let may_pass = PASSING.iter().any(|words| message.to_lowercase().contains(words));
    HOPELESS.contains(&reason.as_str()) || (is_pull && !may_pass)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(state: Value, mut status: Value) -> Pod {
        status["containerStatuses"] = json!([{"name": CONTAINER, "state": state}]);
        serde_json::from_value(json!({"spec": {"nodeName": "a"}, "status": status})).unwrap()
    }

    #[test]
    fn a_pull_is_given_up_unless_its_error_may_pass() {
        let state = |message| {
            let waiting = json!({"waiting": {"reason": "ErrImagePull", "message": message}});
            progress(&pod(waiting, json!({})), "").0
        };
        assert_eq!(state("x: not found"), PodState::Failed("ErrImagePull: x: not found".into()));
        assert_eq!(state("429 Too Many Requests"), PodState::Active);
    }

    #[test]
    fn a_pod_that_outlived_a_kill_for_memory_did_not_end_by_it() {
        let end = |code| {
            let last = json!({"terminated": {"reason": "OOMKilled", "exitCode": code}});
            Found::default().end(&pod(last, json!({}))).1
        };
        assert_eq!([end(137), end(0)], [Some(EndCause::OutOfMemory), None]);
    }

    #[test]
    fn a_pod_that_its_node_turned_away_has_failed() {
        let status = json!({"phase": "Failed", "reason": "OutOfcpu", "message": "full"});
        let (state, _) = Found::default().end(&pod(json!({}), status));
        assert_eq!(state, PodState::Failed("OutOfcpu: full".into()));
    }
}
