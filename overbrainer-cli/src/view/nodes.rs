//! The nodes of a run, its roles and its conditions, in words and tables.

use std::collections::BTreeMap;

use overbrainer_core::{Muster, NodeStatus, PodFate, RunStatus, WaitingNode};

use super::summary::ending;
use super::{local_time, or_dash, table};

/// The counts, and then each thing that is waited for with the nodes that wait for it.
pub fn muster(muster: &Muster) -> String {
    let Muster { expected, running, pending, failed, .. } = muster;
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for WaitingNode { node, why } in &muster.waiting {
        // The first tries to connect fail as a matter of course; `status` has the details.
        let why = if why.reason == "Connecting" { why.reason.clone() } else { why.to_string() };
        alike.entry(why).or_default().push(node.to_string());
    }
    let reasons = alike.iter().map(|(why, nodes)| match expected {
        1 => format!("; {why}"),
        _ => format!("; node {}: {why}", nodes.join(", ")),
    });
    let reasons = String::from_iter(reasons);
    format!("{running} of {expected} pods running, {pending} pending, {failed} failed{reasons}")
}

/// What became of a group's pods, as in `2 running, 1 deleted`.
pub fn fates(run: &RunStatus) -> String {
    let fates = [PodFate::Running, PodFate::Parked, PodFate::Deleted, PodFate::Forgotten];
    let counts = fates.into_iter().filter_map(|fate| {
        let has_it = |node: &&NodeStatus| node.pod.as_ref().is_some_and(|pod| pod.state == fate);
        let count = run.nodes.iter().filter(has_it).count();
        (count > 0).then(|| format!("{count} {fate:?}").to_lowercase())
    });
    Vec::from_iter(counts).join(", ")
}

/// The tables of `status`.
pub fn tables(run: &RunStatus) -> String {
    let conditions = run.conditions.iter().map(|condition| {
        [
            format!("{:?}", condition.kind),
            condition.status.to_string(),
            condition.reason.to_string(),
            local_time(condition.last_update_time).to_string(),
            local_time(condition.last_transition_time).to_string(),
            condition.message.lines().next().unwrap_or_default().into(),
        ]
    });
    let roles = run.roles.iter().map(|(role, counts)| {
        let counts = [counts.active, counts.succeeded, counts.failed, counts.stopped];
        let [active, succeeded, failed, stopped] = counts.map(|count| count.to_string());
        [role.to_string(), active, succeeded, failed, stopped]
    });
    let nodes = run.nodes.iter().map(|node| {
        [
            node.rank.to_string(),
            Vec::from_iter(node.roles.iter().map(ToString::to_string)).join(", "),
            or_dash(node.pod.as_ref().map(|pod| &pod.id)),
            node.phase.to_string(),
            or_dash(
                node.job.map(|end| if run.succeeded() { "succeeded".into() } else { ending(end) }),
            ),
            or_dash(node.waiting.as_ref()),
        ]
    });
    let has_more_to_say =
        run.nodes.len() > 1 || run.nodes.iter().any(|node| node.waiting.is_some());
    let tables = [
        Some(table(["CONDITION", "STATUS", "REASON", "UPDATED", "SINCE", "MESSAGE"], conditions)),
        Some(table(["ROLE", "ACTIVE", "SUCCEEDED", "FAILED", "STOPPED"], roles)),
        has_more_to_say.then(|| table(["NODE", "ROLE", "POD", "STATE", "JOB", "WAITS FOR"], nodes)),
    ];
    Vec::from_iter(tables.into_iter().flatten()).join("\n\n")
}
