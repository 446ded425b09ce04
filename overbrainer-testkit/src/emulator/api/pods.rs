//! Reading, listing, changing and deleting pods.

use serde_json::{Value, json};

use super::reply::{Problem, Reply, dollars, no_content, ok, time};
use super::{Call, create, schema};
use crate::emulator::mesh::DOMAIN;
use crate::emulator::pod::{Machine, Pod};
use crate::emulator::{KeyKind, PodStatus};

pub(super) fn get(call: &Call, id: &str) -> Reply {
    let state = call.cloud.state();
    ok(detail(
        &state.pods[call.find(&state, id)?],
        call.kind == KeyKind::Pod && state.faults.hide_cost_from_pod,
    ))
}

pub(super) fn list(call: &Call) -> Reply {
    let limit =
        call.number("limit", 1..=1000)?.unwrap_or(1000).min(call.cloud.config.page_size.max(1));
    let state = call.cloud.state();
    let with_members = call.choice("includeClusterPods", &["true", "false"])? == Some("true");
    let end = match call.parameter("cursor") {
        None => state.pods.len(),
        Some(cursor) => {
            let id = cursor.strip_prefix("after_");
            state
                .pods
                .iter()
                .position(|pod| Some(&*pod.id) == id)
                .ok_or_else(|| Problem::invalid(["cursor: not a valid cursor"]))?
        }
    };
    let mut listed = state.pods[..end].iter().rev().filter(|pod| {
        pod.owner == call.account
            && (with_members || pod.order.member.is_none())
            && pod.status() != PodStatus::Terminated
            && pod.created.elapsed() >= state.faults.list_lag
    });
    let page: Vec<_> = listed.by_ref().take(limit).collect();
    if call.cloud.config.max_page.is_some_and(|max| page.len() > max) {
        return Err(Problem::new(413, "the page is too large; lower limit"));
    }
    let next = listed.next().and(page.last()).map(|pod| format!("after_{}", pod.id));
    let pods: Vec<_> = page.into_iter().map(|pod| summary(pod, false)).collect();
    ok(json!({"pods": pods, "pagination": {"hasNextPage": next.is_some(), "nextCursor": next}}))
}

pub(super) fn delete(call: &Call, id: &str) -> Reply {
    let state = &mut *call.cloud.state();
    let index = call.find_standalone(state, id)?;
    call.cloud.terminate(&mut state.pods[index], call.actor());
    no_content()
}

pub(super) fn update(call: &Call, id: &str) -> Reply {
    let body = schema::parse(&call.body)?;
    let state = &mut *call.cloud.state();
    schema::UPDATE.check(&body, state.faults.stop_at_rejected)?;
    let index = call.find_standalone(state, id)?;
    let pod = &mut state.pods[index];
    if let Some(stop_at) = body.get("stopAt") {
        let stop_at = stop_at.as_str().and_then(|text| text.parse().ok());
        create::require_future(stop_at)?;
        if stop_at.is_some() && pod.status() != PodStatus::Running {
            return Err(Problem::new(409, "stopAt can only be set on a running pod"));
        }
        pod.order.stop_at = stop_at;
        call.cloud.arm_stop_at(pod, index);
    }
    if let Some(name) = body["name"].as_str() {
        pod.order.name = name.to_owned();
    }
    ok(detail(pod, false))
}

pub(super) fn act(call: &Call, id: &str) -> Reply {
    let body = schema::parse(&call.body)?;
    schema::ACTION.check(&body, false)?;
    let action = body["action"].as_str().unwrap_or_default();
    let state = &mut *call.cloud.state();
    let index = call.find_standalone(state, id)?;
    let (pod, faults) = (&mut state.pods[index], &mut state.faults);
    let from_pod = call.kind == KeyKind::Pod;
    if from_pod && !(action == "terminate" || action == "stop" && !faults.pod_key_cannot_stop) {
        return Err(Problem::usual(403));
    }
    let (status, allowed) = status(pod);
    if !allowed.contains(&action) {
        return Err(Problem::new(409, format!("cannot {action} a pod that is {status}")));
    }
    match action {
        "start" if faults.no_credit => return Err(Problem::usual(402)),
        "start" if faults.starts_refused > 0 => {
            faults.starts_refused -= 1;
            return Err(Problem::new(
                400,
                "There are not enough free GPUs on the host machine to start this pod.",
            ));
        }
        "start" => call.cloud.start(pod, index),
        "stop" if faults.stop_refused => {
            return Err(Problem::new(409, "this pod cannot be stopped"));
        }
        "stop" => call.cloud.stop(pod, call.actor()),
        "restart" => call.cloud.restart(pod),
        _ => {
            call.cloud.terminate(pod, call.actor());
            return no_content();
        }
    }
    ok(detail(pod, from_pod && faults.hide_cost_from_pod))
}

/// The status in the API, and the actions that it allows.
pub(super) fn status(pod: &Pod) -> (&'static str, &'static [&'static str]) {
    match pod.status() {
        PodStatus::Running if pod.failed => ("ERROR", &["start", "terminate"]),
        PodStatus::Running => ("RUNNING", &["stop", "restart", "terminate"]),
        PodStatus::Stopped => ("EXITED", &["start", "terminate"]),
        PodStatus::Terminated => ("TERMINATED", &[]),
    }
}

/// A pod as lists show it: never with a runtime or an SSH address.
pub(super) fn summary(pod: &Pod, hide_cost: bool) -> Value {
    let order = &pod.order;
    let (status, actions) = status(pod);
    let mut json = json!({
        "id": pod.id,
        "name": order.name,
        "status": status,
        "actions": actions,
        "image": order.image,
        "args": json!({"entrypoint": order.body["entrypoint"], "cmd": order.body["cmd"]}).to_string(),
        "disk": order.disk_gb,
        "ports": order.ports,
        "env": order.env,
        "registry": order.body["registry"],
        "mounts": order.body.get("mounts").unwrap_or(&json!({})),
        "cloud": if order.community { "COMMUNITY" } else { "SECURE" },
        "dataCenterId": pod.data_center,
        "cudaVersion": null,
        "template": null,
        "locked": false,
        "globalNetworking": {"enabled": false},
        "ssh": {"proxy": null, "direct": null},
        "runtime": null,
        "createdAt": time(pod.created_at),
        "startedAt": pod.starts().last().map(time),
        "stopAt": order.stop_at,
    });
    match order.machine {
        Machine::Gpu { gpu, count, cuda } => {
            let (vcpus, memory) = (f64::from(gpu.vcpus * count), f64::from(gpu.ram * count));
            json["gpu"] =
                json!({"id": gpu.id, "count": count, "vcpuCount": vcpus, "memory": memory});
            json["cudaVersion"] = json!(cuda);
        }
        Machine::Cpu { cpu, vcpus } => {
            json["cpu"] =
                json!({"id": cpu.id, "vcpuCount": vcpus, "memory": vcpus * cpu.ram_per_vcpu});
        }
    }
    if let Some(seat) = pod.seat.as_ref().filter(|_| order.global_networking) {
        let (ip, name) = (seat.interfaces.address, format!("{}{DOMAIN}", pod.id));
        json["globalNetworking"] = json!({"enabled": true, "ip": ip, "internalDns": name});
    }
    if let Some((member, seat)) = order.member.as_ref().zip(pod.seat.as_ref()) {
        json["cluster"] = match pod.created.elapsed() >= pod.rank_lag {
            true => {
                json!({"id": member.cluster, "rank": member.rank, "ip": seat.interfaces.address})
            }
            false => json!({"id": member.cluster, "rank": null}),
        };
    }
    if !hide_cost {
        json["cost"] =
            json!(dollars(if pod.status() == PodStatus::Running { pod.rate } else { 0 }));
    }
    json
}

fn detail(pod: &Pod, hide_cost: bool) -> Value {
    let mut json = summary(pod, hide_cost);
    if let Some(port) = pod.ssh_port {
        let command = format!("ssh root@127.0.0.1 -p {port}");
        json["ssh"]["direct"] =
            json!({"host": "127.0.0.1", "port": port, "username": "root", "command": command});
    }
    if let Some(container) = &pod.container {
        let ports: Vec<_> = pod
            .ssh_port
            .iter()
            .map(|port| json!({"private": 22, "public": port, "type": "tcp", "ip": "127.0.0.1"}))
            .collect();
        json["runtime"] = json!({"uptime": container.started.elapsed().as_secs(), "ports": ports});
    }
    json
}
