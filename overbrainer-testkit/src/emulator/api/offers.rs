//! The catalog routes, and network volumes.

use serde_json::{Value, json};

use super::Call;
use super::reply::{Problem, Reply, dollars, ok};
use crate::emulator::catalog::{
    CPUS, CUDA_VERSIONS, DATA_CENTERS, GPUS, Gpu, MAX_GPUS, MAX_VCPUS, pick_cuda, sold_as_cluster,
};
use crate::emulator::cloud::State;
use crate::emulator::pod::Volume;

const AVAILABILITY_FILTERS: &[&str] =
    &["count", "cloud", "countryCodes", "minCudaVersion", "cudaVersions", "minVcpuCount", "minRam"];

pub(super) fn gpus(call: &Call) -> Reply {
    let with_availability = wants_availability(call)?;
    if !with_availability && AVAILABILITY_FILTERS.iter().any(|name| call.parameter(name).is_some())
    {
        return Err(Problem::new(400, "availability filters need include=AVAILABILITY"));
    }
    let (min_cuda, allowed_cuda) = (call.parameter("minCudaVersion"), call.list("cudaVersions"));
    if min_cuda.is_some() && !allowed_cuda.is_empty() {
        return Err(Problem::new(400, "minCudaVersion and cudaVersions are mutually exclusive"));
    }
    let any_cuda = min_cuda.is_none() && allowed_cuda.is_empty();
    let community = call.choice("cloud", &["SECURE", "COMMUNITY"])? == Some("COMMUNITY");
    let number = |name| call.number(name, 1..=1_000_000).map(|given| given.unwrap_or(1) as u32);
    let (count, min_vcpus, min_ram) =
        (number("count")?, number("minVcpuCount")?, number("minRam")?);
    let state = &*call.cloud.state();

    let describe = |gpu: &Gpu| {
        let price = |cents: Option<u64>| dollars(cents.unwrap_or(0) * 10_000);
        let max_count = |cents: Option<u64>| cents.map_or(0, |_| MAX_GPUS);
        let mut json = json!({
            "id": gpu.id,
            "name": gpu.name,
            "pool": null,
            "manufacturer": if gpu.is_nvidia() { "NVIDIA" } else { "AMD" },
            "memory": gpu.vram,
            "secure": gpu.secure.is_some(),
            "community": gpu.community.is_some(),
            "price": {"secure": price(gpu.secure), "community": price(gpu.community)},
            "maxCount": {"secure": max_count(gpu.secure), "community": max_count(gpu.community)},
        });
        if with_availability {
            let exists = gpu.cents(community).is_some()
                && count <= MAX_GPUS
                && (call.parameter("product") != Some("CLUSTER")
                    || sold_as_cluster(gpu.id, count.into()))
                && gpu.vcpus * count >= min_vcpus
                && gpu.ram * count >= min_ram
                && (any_cuda || gpu.is_nvidia() && pick_cuda(min_cuda, &allowed_cuda).is_some());
            let available = add_availability(&mut json, state, gpu.id, exists);
            if gpu.is_nvidia() {
                json["cudaVersions"] = CUDA_VERSIONS
                    .iter()
                    .map(|version| json!({"version": version, "available": available}))
                    .collect();
            }
        }
        json
    };
    ok(json!({"gpus": GPUS.iter().map(describe).collect::<Value>()}))
}

pub(super) fn cpus(call: &Call) -> Reply {
    let with_availability = wants_availability(call)?;
    let state = &*call.cloud.state();
    let cpus = CPUS.iter().map(|cpu| {
        let price = dollars(cpu.micros_per_vcpu);
        let mut json = json!({
            "id": cpu.id,
            "name": cpu.name,
            "group": cpu.id[..4].to_uppercase(),
            "vcpu": {"min": 2, "max": MAX_VCPUS},
            "ramGbPerVcpu": f64::from(cpu.ram_per_vcpu),
            "price": {"securePerVcpu": price, "serverlessPerVcpu": price},
        });
        if with_availability {
            add_availability(&mut json, state, cpu.id, true);
        }
        json
    });
    ok(json!({"cpus": cpus.collect::<Value>()}))
}

pub(super) fn data_centers(call: &Call) -> Reply {
    let (regions, include) = (call.list("regions"), call.list("include"));
    let state = &*call.cloud.state();
    let wanted = DATA_CENTERS
        .iter()
        .filter(|place| regions.is_empty() || regions.iter().any(|wanted| wanted == place.region));
    let described = wanted.map(|place| {
        let stock = |id: &str, name: &str| {
            json!({"id": id, "name": name, "availability": level(in_stock(state, id, place.id))})
        };
        let mut json = json!({
            "id": place.id,
            "name": place.id,
            "region": place.region,
            "globalNetwork": place.global_network,
            "networkVolumeTypes": ["STANDARD"],
            "compliance": [],
        });
        if include.iter().any(|part| part == "GPU_AVAILABILITY") {
            json["gpuAvailability"] = GPUS.iter().map(|gpu| stock(gpu.id, gpu.name)).collect();
        }
        if include.iter().any(|part| part == "CPU_AVAILABILITY") {
            json["cpuAvailability"] = CPUS.iter().map(|cpu| stock(cpu.id, cpu.name)).collect();
        }
        json
    });
    ok(json!({"dataCenters": described.collect::<Value>()}))
}

pub(super) fn volumes(call: &Call) -> Reply {
    let state = call.cloud.state();
    ok(
        json!({"networkVolumes": call.volumes(&state.volumes).iter().map(describe_volume).collect::<Value>()}),
    )
}

pub(super) fn volume(call: &Call, id: &str) -> Reply {
    let state = call.cloud.state();
    let volume = call.volumes(&state.volumes).iter().find(|volume| volume.id == id);
    ok(describe_volume(volume.ok_or_else(|| Problem::new(404, "network volume not found"))?))
}

fn describe_volume(volume: &Volume) -> Value {
    json!({"id": volume.id, "name": volume.id, "size": volume.size, "dataCenter": volume.data_center, "type": "STANDARD"})
}

fn wants_availability(call: &Call) -> Result<bool, Problem> {
    let include = call.choice("include", &["AVAILABILITY"])?;
    if include.is_some() != call.choice("product", &["POD", "CLUSTER", "SERVERLESS"])?.is_some() {
        return Err(Problem::new(400, "include=AVAILABILITY and product must be given together"));
    }
    Ok(include.is_some())
}

fn in_stock(state: &State, id: &str, place: &str) -> bool {
    state.faults.stale_catalog || state.has_room(id, place, 1)
}

fn level(available: bool) -> &'static str {
    if available { "HIGH" } else { "NONE" }
}

/// Says whether the type `id` is in stock anywhere, given whether such a machine `exists` at all.
fn add_availability(json: &mut Value, state: &State, id: &str, exists: bool) -> bool {
    let places: Vec<_> = DATA_CENTERS
        .iter()
        .filter(|place| exists && in_stock(state, id, place.id))
        .map(|place| json!({"id": place.id, "name": place.id, "availability": "HIGH"}))
        .collect();
    let available = !places.is_empty();
    json["availability"] = json!(level(available));
    if available {
        json["dataCenters"] = places.into();
    }
    available
}
