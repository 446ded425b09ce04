//! Instant Clusters: pods that are made and deleted as one.

use serde_json::{Map, Value, json};

use super::reply::{Problem, Reply, no_content, ok, respond, time};
use super::{Call, create, pods, schema};
use crate::emulator::PodStatus;
use crate::emulator::catalog::sold_as_cluster;
use crate::emulator::cloud::{State, random_id};
use crate::emulator::mesh;
use crate::emulator::pod::{Cluster, Member, Order, Pod};

const MOST_PODS: u64 = 8;

/// The answer, or `None` to reset the connection.
pub(super) async fn create(call: &Call) -> Option<Reply> {
    create::answer(call, read, make).await
}

/// The order for each member, and how many there are.
fn read(call: &Call, state: &State) -> Result<(Order, usize), Problem> {
    let body = schema::parse(&call.body)?;
    schema::CLUSTER.check(&body, false)?;
    let compute = &body["compute"];
    let mut pod: Map<_, _> = body.as_object().cloned().unwrap_or_default();
    pod.retain(|field, _| field != "type" && field != "compute");
    pod.insert(
        "gpu".into(),
        json!({"id": compute["gpuTypeId"], "count": compute["gpuCountPerPod"]}),
    );
    let order = create::parse_order(pod.into(), call.volumes(&state.volumes), false)?;
    let number = |field: &str| compute[field].as_u64().unwrap_or_default();
    let count = number("podCount");
    if count > MOST_PODS || !sold_as_cluster(order.machine.id(), number("gpuCountPerPod")) {
        return Err(Problem::no_capacity());
    }
    Ok((Order { body, ..order }, count as usize))
}

fn make(call: &Call, state: &mut State, order: &Order, count: usize) -> Reply {
    let place = state.place(order, count).ok_or_else(Problem::no_capacity)?;
    let cluster = Cluster {
        id: format!("cluster_{}", random_id(10)),
        name: order.name.clone(),
        members: state.pods.len()..state.pods.len() + count,
        deleted: false,
    };
    let primary = mesh::address(cluster.members.end - 1);
    // Backwards, so that no client can take the order of creation for the ranks.
    for rank in (0..count).rev() {
        let order = Order {
            name: format!("{}-pod-{rank}", order.name),
            places: vec![place],
            member: Some(Member { cluster: cluster.id.clone(), rank, count, primary }),
            ..order.clone()
        };
        call.cloud.create(state, &call.account, order)?;
    }
    let body = describe(state, &cluster).to_string();
    state.clusters.push(cluster);
    Ok(respond(201, "application/json", body))
}

pub(super) fn list(call: &Call) -> Reply {
    let state = call.cloud.state();
    let visible = state.clusters.iter().filter(|cluster| is_visible(call, &state, cluster));
    ok(json!({"clusters": visible.map(|cluster| describe(&state, cluster)).collect::<Value>()}))
}

pub(super) fn get(call: &Call, id: &str) -> Reply {
    let state = call.cloud.state();
    ok(describe(&state, &state.clusters[find(call, &state, id)?]))
}

pub(super) fn pods(call: &Call, id: &str) -> Reply {
    let state = call.cloud.state();
    let members = members(&state, &state.clusters[find(call, &state, id)?]);
    ok(json!({"pods": members.map(|pod| pods::summary(pod, false)).collect::<Value>()}))
}

pub(super) fn rename(call: &Call, id: &str) -> Reply {
    let body = schema::parse(&call.body)?;
    schema::RENAME.check(&body, false)?;
    let state = &mut *call.cloud.state();
    let index = find(call, state, id)?;
    state.clusters[index].name = body["name"].as_str().unwrap_or_default().to_owned();
    ok(describe(state, &state.clusters[index]))
}

pub(super) fn delete(call: &Call, id: &str) -> Reply {
    let state = &mut *call.cloud.state();
    let index = find(call, state, id)?;
    let cluster = &mut state.clusters[index];
    cluster.deleted = true;
    for pod in &mut state.pods[cluster.members.clone()] {
        if pod.status() != PodStatus::Terminated {
            call.cloud.terminate(pod, call.actor());
        }
    }
    no_content()
}

fn is_visible(call: &Call, state: &State, cluster: &Cluster) -> bool {
    !cluster.deleted && state.pods[cluster.members.start].owner == call.account
}

fn find(call: &Call, state: &State, id: &str) -> Result<usize, Problem> {
    let wanted = |cluster: &Cluster| cluster.id == id && is_visible(call, state, cluster);
    state.clusters.iter().position(wanted).ok_or_else(|| Problem::new(404, "cluster not found"))
}

fn members<'a>(state: &'a State, cluster: &Cluster) -> impl Iterator<Item = &'a Pod> + use<'a> {
    state.pods[cluster.members.clone()].iter().filter(|pod| pod.status() != PodStatus::Terminated)
}

fn describe(state: &State, cluster: &Cluster) -> Value {
    let first = &state.pods[cluster.members.start];
    let mut by_status = json!({});
    for pod in members(state, cluster) {
        let count = &mut by_status[pods::status(pod).0];
        *count = json!(count.as_u64().unwrap_or(0) + 1);
    }
    json!({
        "id": cluster.id,
        "name": cluster.name,
        "type": first.order.body["type"],
        "compute": first.order.body["compute"],
        "dataCenterId": first.data_center,
        "pods": {"total": members(state, cluster).count(), "byStatus": by_status},
        "createdAt": time(first.created_at),
    })
}
