//! `POST /pods`.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use super::reply::{Problem, Reply, respond};
use super::{Call, pods, schema};
use crate::emulator::catalog::{Cpu, DATA_CENTERS, Gpu, MAX_GPUS, MAX_VCPUS, pick_cuda};
use crate::emulator::cloud::{State, take_next};
use crate::emulator::pod::{Machine, Order, Volume};
use crate::emulator::{CreateAnswer, CreateFault};
use crate::proxy::wait_for;

const LARGEST_BODY: usize = 102_400;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Body {
    name: String,
    image: String,
    gpu: Option<GpuChoice>,
    cpu: Option<CpuChoice>,
    cloud: String,
    data_center_ids: Vec<String>,
    global_networking: bool,
    disk: Option<u64>,
    ports: Vec<String>,
    env: BTreeMap<String, String>,
    entrypoint: Vec<String>,
    cmd: Vec<String>,
    args: Option<String>,
    mounts: Mounts,
    template_id: Option<String>,
    stop_at: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GpuChoice {
    id: String,
    count: Option<u32>,
    min_cuda_version: Option<String>,
    allowed_cuda_versions: Vec<String>,
    min_ram_per_gpu: u32,
    min_vcpu_count_per_gpu: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CpuChoice {
    id: String,
    vcpu_count: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Mounts {
    persistent: Option<Mount>,
    network: Vec<Mount>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Mount {
    size: u64,
    volume_id: String,
    path: String,
}

/// Reads a create call as an order, and the number of such pods that it asks for.
type Read = fn(&Call, &State) -> Result<(Order, usize), Problem>;
/// Makes what was read, if there is still room for it.
type Make = fn(&Call, &mut State, &Order, usize) -> Reply;

/// The answer, or `None` to reset the connection.
pub(super) async fn create(call: &Call) -> Option<Reply> {
    answer(call, read, make).await
}

/// Takes a create call, for a pod or a cluster, through the checks and faults that all share.
pub(super) async fn answer(call: &Call, read: Read, make: Make) -> Option<Reply> {
    let (order, count, fault) = match accept(call, read) {
        Ok(accepted) => accepted,
        Err(problem) => return Some(Err(problem)),
    };
    wait_for(Instant::now() + fault.before).await;
    let replies = (0..fault.pods).map(|_| make(call, &mut call.cloud.state(), &order, count));
    let reply = replies.reduce(|first, _| first).unwrap_or_else(|| Err(Problem::no_capacity()));
    wait_for(Instant::now() + fault.delay).await;
    match fault.answer {
        CreateAnswer::Normal => Some(reply),
        CreateAnswer::Status(status) => Some(Err(Problem::usual(status))),
        CreateAnswer::Unreadable => Some(Ok(respond(201, "application/json", "{\"id\":"))),
        CreateAnswer::Reset => None,
        CreateAnswer::Hang => std::future::pending().await,
    }
}

fn accept(call: &Call, read: Read) -> Result<(Order, usize, CreateFault), Problem> {
    if call.body.len() > LARGEST_BODY {
        return Err(Problem::new(413, format!("request body exceeds {LARGEST_BODY} bytes")));
    }
    let state = &mut *call.cloud.state();
    let (order, count) = read(call, state)?;
    let has_room = state.place(&order, count).is_some();
    let faults = &mut state.faults;
    let listed = |ids: &[String]| ids.iter().any(|id| id == order.machine.id());
    if faults.no_credit {
        Err(Problem::usual(402))
    } else if listed(&faults.barred) {
        Err(Problem::new(403, "access denied to the requested GPU pool"))
    } else if !has_room {
        Err(Problem::no_capacity())
    } else {
        Ok((order, count, take_next(&mut faults.creates).unwrap_or_default()))
    }
}

fn read(call: &Call, state: &State) -> Result<(Order, usize), Problem> {
    let (body, volumes) = (schema::parse(&call.body)?, call.volumes(&state.volumes));
    Ok((parse_order(body, volumes, state.faults.stop_at_rejected)?, 1))
}

fn make(call: &Call, state: &mut State, order: &Order, count: usize) -> Reply {
    state.place(order, count).ok_or_else(Problem::no_capacity)?;
    let index = call.cloud.create(state, &call.account, order.clone())?;
    let body = pods::summary(&state.pods[index], state.faults.hide_cost_on_create);
    Ok(respond(201, "application/json", body.to_string()))
}

/// Checks a create body against the schema, the rules between fields, and the catalog.
pub(in crate::emulator) fn parse_order(
    json: Value,
    volumes: &[Volume],
    reject_stop_at: bool,
) -> Result<Order, Problem> {
    schema::CREATE.check(&json, reject_stop_at)?;
    let body =
        Body::deserialize(&json).map_err(|error| Problem::invalid([format!("$: {error}")]))?;
    if body.image.contains("missing") {
        return Err(Problem::new(
            422,
            format!("image '{}' was not found in its registry", body.image),
        ));
    }
    let community = body.cloud == "COMMUNITY";
    let Mounts { persistent, network } = &body.mounts;
    rule(body.template_id.is_none(), "template not found")?;
    rule(
        persistent.is_none() || network.is_empty(),
        "mounts.persistent and mounts.network are mutually exclusive",
    )?;
    rule(
        persistent.is_none() || body.cpu.is_none(),
        "mounts.persistent is not supported on CPU pods",
    )?;
    rule(network.is_empty() || !community, "network volumes need the SECURE cloud")?;
    require_future(body.stop_at)?;
    let machine = match (&body.gpu, &body.cpu) {
        (Some(gpu), None) => pick_gpu(gpu, community)?,
        (None, Some(cpu)) => pick_cpu(cpu, community)?,
        _ => return Err(Problem::new(400, "exactly one of gpu and cpu is required")),
    };
    rule(
        !body.global_networking || matches!(machine, Machine::Gpu { gpu, .. } if gpu.is_nvidia()),
        "global networking requires an NVIDIA GPU",
    )?;
    Ok(Order {
        machine,
        community,
        places: places(&body, volumes)?,
        global_networking: body.global_networking,
        member: None,
        command: command(&body)?,
        persistent: persistent.as_ref().map(|mount| (mount.size, mount.path.clone())),
        volumes: network
            .iter()
            .map(|mount| (mount.volume_id.clone(), mount.path.clone()))
            .collect(),
        disk_gb: body.disk.unwrap_or(20),
        name: body.name,
        image: body.image,
        env: body.env,
        ports: body.ports,
        stop_at: body.stop_at,
        body: json,
    })
}

fn rule(holds: bool, detail: &str) -> Result<(), Problem> {
    if holds { Ok(()) } else { Err(Problem::new(400, detail)) }
}

pub(super) fn require_future(stop_at: Option<Timestamp>) -> Result<(), Problem> {
    rule(stop_at.is_none_or(|at| at > Timestamp::now()), "stopAt must be in the future")
}

fn pick_gpu(choice: &GpuChoice, community: bool) -> Result<Machine, Problem> {
    let (min_cuda, allowed_cuda) =
        (choice.min_cuda_version.as_deref(), &choice.allowed_cuda_versions);
    rule(
        min_cuda.is_none() || allowed_cuda.is_empty(),
        "minCudaVersion and allowedCudaVersions are mutually exclusive",
    )?;
    let gpu = Gpu::find(&choice.id)
        .ok_or_else(|| Problem::new(400, format!("unknown GPU type '{}'", choice.id)))?;
    let count = choice.count.unwrap_or(1);
    let cuda = pick_cuda(min_cuda, allowed_cuda).filter(|_| gpu.is_nvidia());
    let exists = gpu.cents(community).is_some_and(|cents| cents > 0)
        && count <= MAX_GPUS
        && gpu.ram >= choice.min_ram_per_gpu
        && gpu.vcpus >= choice.min_vcpu_count_per_gpu
        && (cuda.is_some() || min_cuda.is_none() && allowed_cuda.is_empty());
    exists.then_some(Machine::Gpu { gpu, count, cuda }).ok_or_else(Problem::no_capacity)
}

fn pick_cpu(choice: &CpuChoice, community: bool) -> Result<Machine, Problem> {
    let cpu = Cpu::find(&choice.id)
        .ok_or_else(|| Problem::new(400, format!("unknown CPU type '{}'", choice.id)))?;
    let vcpus = choice.vcpu_count;
    rule(vcpus.is_power_of_two(), "vcpuCount must be a power of two")?;
    (vcpus <= MAX_VCPUS && !community)
        .then_some(Machine::Cpu { cpu, vcpus })
        .ok_or_else(Problem::no_capacity)
}

fn places(body: &Body, volumes: &[Volume]) -> Result<Vec<&'static str>, Problem> {
    let wanted = &body.data_center_ids;
    let mut places: Vec<_> = DATA_CENTERS.iter().collect();
    places.retain(|place| wanted.is_empty() || wanted.iter().any(|id| id == place.id));
    for mount in &body.mounts.network {
        let volume = volumes.iter().find(|volume| volume.id == mount.volume_id);
        let volume = volume.ok_or_else(|| {
            Problem::new(400, format!("network volume '{}' not found", mount.volume_id))
        })?;
        places.retain(|place| place.id == volume.data_center);
        rule(!places.is_empty(), "a network volume must be in the pod's data center")?;
    }
    if places.is_empty() {
        return Err(Problem::no_capacity());
    }
    places.retain(|place| place.global_network || !body.global_networking);
    rule(!places.is_empty(), "global networking is not available in the requested data centers")?;
    Ok(places.iter().map(|place| place.id).collect())
}

/// The images have no ENTRYPOINT, and `/start.sh` as their CMD.
fn command(body: &Body) -> Result<Vec<String>, Problem> {
    let mut command = [&body.entrypoint[..], &body.cmd].concat();
    if let Some(args) = body.args.as_deref().filter(|args| !args.is_empty()) {
        rule(command.is_empty(), "args cannot be combined with entrypoint or cmd")?;
        command = match serde_json::from_str::<Body>(args) {
            Ok(stored) => [stored.entrypoint, stored.cmd].concat(),
            Err(_) => {
                shlex::split(args).ok_or_else(|| Problem::new(400, "args has an unclosed quote"))?
            }
        };
    }
    if command.is_empty() {
        command.push("/start.sh".to_owned());
    }
    Ok(command)
}
