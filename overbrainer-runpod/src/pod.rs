//! Reads Runpod's description of a pod. Only its id is required.

use std::fmt::Display;
use std::ops::Range;

use overbrainer_core::{Endpoint, PodInfo, PodState, Size, Waiting};
use serde_json::Value;

use crate::order::Disks;
use crate::reply::{price, whole};

/// The variable in a pod's environment that holds its marker.
pub(crate) const MARKER: &str = "OVERBRAINER_MARKER";

/// Set in the environment of a pod that must get an address on a private network.
pub(crate) const LINKED: &str = "OB_RUNPOD_LINKED";

/// The variable that holds the name of the group in a member of one of our clusters.
pub(crate) const GROUP: &str = "OB_RUNPOD_GROUP";

/// The seconds after a container's start at which a missing address fails its pod; one usually
/// takes 20. An older pod has been reached, and a lapse in a reply must not cost it its job.
const OVERDUE: Range<u32> = 120..240;

pub(crate) fn member_name(group: &str, rank: impl Display) -> String {
    format!("{group}-{rank}")
}

/// The id of the pod's cluster, if that is one of ours.
pub(crate) fn our_cluster(json: &Value) -> Option<&str> {
    text(&json["env"][GROUP]).and(text(&json["env"][MARKER])).and(text(&json["cluster"]["id"]))
}

pub(crate) fn is_terminated(json: &Value) -> bool {
    json["status"] == "TERMINATED"
}

pub(crate) fn read(json: &Value) -> Option<PodInfo> {
    let id = text(&json["id"])?;
    let marker = text(&json["env"][MARKER]).map(Into::into);
    let mut pod = PodInfo::new(id.into(), name(json).as_str().into(), marker, state(json));
    pod.gpu_type = text(&json["gpu"]["id"]).or(text(&json["cpu"]["id"])).map(Into::into);
    pod.data_center = text(&json["dataCenterId"]).map(Into::into);
    let address = text(&json["cluster"]["ip"]).or(text(&json["globalNetworking"]["internalDns"]));
    pod.address = address.map(Into::into);
    if let Some(lack) = lack(json, &pod) {
        pod.state = match OVERDUE.contains(&whole(&json["runtime"]["uptime"])) {
            true => PodState::Failed(lack.message.clone()),
            false => PodState::Starting,
        };
        pod.waiting = Some(lack);
    }
    pod.price = price(&json["cost"]);
    let is_cpu_pod = json["cpu"].is_object() && !json["gpu"].is_object();
    let machine = &json[if is_cpu_pod { "cpu" } else { "gpu" }];
    let stated = |field: &str| Some(whole(&machine[field])).filter(|amount| *amount > 0);
    pod.cpus = stated("vcpuCount");
    pod.memory = stated("memory").map(|gb| Size::from_gb(gb.into()));
    pod.gpu_count = if is_cpu_pod { Some(0) } else { stated("count") };
    let disks = Disks {
        container_gb: whole(&json["disk"]).into(),
        persistent_gb: whole(&json["mounts"]["persistent"]["size"]).into(),
    };
    let stopped = pod.state == PodState::Stopped;
    pod.storage_price = if stopped { disks.stopped_price() } else { disks.running_price() };
    Some(pod)
}

/// Runpod names members as it likes. One without a rank goes by its group's name, which shows it
/// to be ours but passes for no rank's pod.
fn name(json: &Value) -> String {
    match (text(&json["env"][GROUP]), json["cluster"]["rank"].as_u64()) {
        (Some(group), Some(rank)) => member_name(group, rank),
        (group, _) => group.or(text(&json["name"])).unwrap_or_default().into(),
    }
}

/// The address that a pod of a multi-node job still lacks, though its container runs.
fn lack(json: &Value, pod: &PodInfo) -> Option<Waiting> {
    let (reason, message) = match pod.state {
        _ if json["env"][LINKED].is_null() => return None,
        PodState::Starting | PodState::Reachable(_) if pod.address.is_none() => {
            ("NoPrivateAddress", "Runpod has not put the pod on the job's private network")
        }
        PodState::Starting if our_cluster(json).is_some() => (
            "NoSshAddress",
            "Runpod has given this member of the cluster no direct SSH address, which each needs",
        ),
        _ => return None,
    };
    Some(Waiting { reason: reason.into(), message: message.into() })
}

/// `RUNNING` shows from creation on, so only the runtime and the address tell progress.
fn state(json: &Value) -> PodState {
    match (json["status"].as_str(), endpoint(&json["ssh"]["direct"])) {
        (Some("EXITED"), _) => PodState::Stopped,
        (Some("ERROR"), _) => PodState::Failed("Runpod reports an error on the pod".into()),
        (_, Some(endpoint)) => PodState::Reachable(endpoint),
        _ if json["runtime"].is_object() => PodState::Starting,
        _ => PodState::Active,
    }
}

fn endpoint(direct: &Value) -> Option<Endpoint> {
    Some(Endpoint {
        host: text(&direct["host"])?.into(),
        port: u16::try_from(whole(&direct["port"])).ok().filter(|port| *port > 0)?,
        user: text(&direct["username"]).unwrap_or("root").into(),
    })
}

pub(crate) fn text(json: &Value) -> Option<&str> {
    json.as_str().filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_with_nulls_and_an_unknown_status_counts_as_billing() {
        let json = json!({"id": "a", "status": "MIGRATING", "env": null, "ssh": 3, "cost": 0});
        let pod = read(&json).unwrap();
        assert_eq!((pod.state, pod.price, pod.marker), (PodState::Active, None, None));
    }

    #[test]
    fn a_running_container_without_a_whole_address_is_starting() {
        let json = json!({"runtime": {}, "ssh": {"direct": {"host": "h", "port": null}}});
        assert_eq!(state(&json), PodState::Starting);
    }

    #[test]
    fn a_pod_of_a_group_is_not_reachable_before_it_has_its_private_address() {
        let direct = json!({"host": "h", "port": 22});
        let mut json = json!({"id": "a", "env": {LINKED: "1"}, "ssh": {"direct": direct}});
        assert_eq!(read(&json).unwrap().state, PodState::Starting);
        json["globalNetworking"] = json!({"enabled": true, "internalDns": "a.runpod.internal"});
        assert!(matches!(read(&json).unwrap().state, PodState::Reachable(_)));
    }

    #[test]
    fn a_member_that_gets_no_ssh_address_fails_at_boot_but_not_in_mid_job() {
        let after = |uptime: u32| {
            let env = json!({LINKED: "1", GROUP: "g", MARKER: "m"});
            let cluster = json!({"id": "c", "rank": 1, "ip": "10.65.0.3"});
            let runtime = json!({"uptime": uptime});
            read(&json!({"id": "a", "env": env, "cluster": cluster, "runtime": runtime})).unwrap()
        };
        assert!(matches!(after(121).state, PodState::Failed(why) if why.contains("direct SSH")));
        assert_eq!([after(20).state, after(3600).state], [PodState::Starting, PodState::Starting]);
    }

    #[test]
    fn a_stopped_pod_is_stopped_though_its_old_address_still_shows() {
        let json = json!({"status": "EXITED", "ssh": {"direct": {"host": "h", "port": 22}}});
        assert_eq!(state(&json), PodState::Stopped);
    }
}
