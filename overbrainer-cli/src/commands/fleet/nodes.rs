//! The part of `info` about a cluster's nodes.

use overbrainer_core::overview::{FleetMachine, Resources};

use super::info::{known, market};
use crate::view::{or_dash, table};

/// A table of the nodes that take workloads, and one of those that do not, for each cluster.
pub fn text(nodes: &[FleetMachine]) -> Vec<String> {
    let cluster =
        |node: &FleetMachine| node.machine.cluster.clone().unwrap_or(node.provider.clone());
    let mut parts = Vec::new();
    for name in std::collections::BTreeSet::from_iter(nodes.iter().map(cluster)) {
        let (closed, open): (Vec<_>, Vec<_>) = (nodes.iter())
            .filter(|node| cluster(node) == name)
            .partition(|node| node.machine.closed.is_some());
        if !open.is_empty() {
            let header =
                ["NODE", "TYPE", "GROUP", "MARKET", "PRICE", "CAPACITY", "REQUESTED", "AVAILABLE"];
            let rows = open.into_iter().map(|node| {
                let [name, kind, group, market, price] = facts(node);
                let [capacity, requested, available] =
                    [node.capacity, node.machine.requested, node.available].map(amounts);
                [name, kind, group, market, price, capacity, requested, available]
            });
            parts.push(format!("Nodes of {name} (CPUs / memory / GPUs):\n{}", table(header, rows)));
        }
        if !closed.is_empty() {
            let header = ["NODE", "TYPE", "GROUP", "MARKET", "PRICE", "WHY"];
            let rows = closed.into_iter().map(|node| {
                let [name, kind, group, market, price] = facts(node);
                [name, kind, group, market, price, or_dash(node.machine.closed.as_ref())]
            });
            parts.push(format!("Nodes of {name} that take no workloads:\n{}", table(header, rows)));
        }
    }
    parts
}

fn facts(FleetMachine { machine, gpu_type, price, .. }: &FleetMachine) -> [String; 5] {
    [
        machine.name.clone(),
        gpu_type.clone(),
        or_dash(machine.group.as_ref()),
        market(machine.spot).into(),
        or_dash(price.as_ref()),
    ]
}

fn amounts(has: Resources) -> String {
    match has == Resources::UNKNOWN {
        true => "unknown".into(),
        false => [known(has.cpus), known(has.memory), known(has.gpus)].join(" / "),
    }
}
