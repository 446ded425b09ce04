//! The fields that we read of Kubernetes' objects. A listing of a whole cluster keeps no more.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;

pub(crate) type Table = BTreeMap<String, String>;

/// The label, with its value, on everything that we make.
pub(crate) const OURS: (&str, &str) = ("app.kubernetes.io/managed-by", "overbrainer");

macro_rules! objects {
    ($($name:ident { $($(#[$how:meta])* $field:ident: $type:ty,)* })*) => {$(
        #[derive(Debug, Clone, Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub(crate) struct $name { $($(#[$how])* pub $field: $type,)* }
    )*};
}

objects! {
    Meta {
        name: String,
        namespace: String,
        uid: String,
        labels: Table,
        annotations: Table,
        deletion_timestamp: Option<Timestamp>,
        deletion_grace_period_seconds: Option<u64>,
    }
    Condition {
        #[serde(rename = "type")]
        kind: String,
        status: String,
        reason: String,
        message: String,
    }

    Pod { metadata: Meta, spec: PodSpec, status: PodStatus, }
    PodSpec {
        node_name: String,
        containers: Vec<Container>,
        init_containers: Vec<Container>,
        overhead: Table,
        resources: Demands,
        active_deadline_seconds: Option<u64>,
    }
    Container { name: String, resources: Demands, restart_policy: String, }
    Demands { requests: Table, }
    PodStatus {
        phase: String,
        reason: String,
        message: String,
        #[serde(rename = "podIP")]
        pod_ip: Option<String>,
        start_time: Option<Timestamp>,
        conditions: Vec<Condition>,
        container_statuses: Vec<ContainerStatus>,
    }
    ContainerStatus { name: String, state: ContainerState, }
    ContainerState { waiting: Option<Detail>, running: Option<Detail>, terminated: Option<Detail>, }
    Detail { reason: String, message: String, exit_code: i32, }

    Claim { metadata: Meta, spec: ClaimSpec, }
    ClaimSpec { storage_class_name: Option<String>, }

    Node { metadata: Meta, spec: NodeSpec, status: NodeStatus, }
    NodeSpec { unschedulable: bool, taints: Vec<Taint>, }
    Taint { key: String, effect: String, }
    NodeStatus { allocatable: Table, conditions: Vec<Condition>, }

    Event { reason: String, message: String, last_timestamp: Option<Timestamp>, }
}

impl Meta {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub fn has_our_label(&self) -> bool {
        self.label(OURS.0) == Some(OURS.1)
    }
}

impl Pod {
    pub fn has_ended(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    pub fn condition(&self, kind: &str, status: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|it| it.kind == kind && it.status == status)
    }
}
