//! The variables that a container starts with.

use std::collections::BTreeMap;

use super::pod::{Machine, Pod};
use super::sandbox;

const PRIMARY_PORT: &str = "29500";

pub(super) fn hostname(pod: &Pod) -> &str {
    pod.seat.as_ref().map_or(&pod.id, |seat| &seat.hostname)
}

pub(super) fn of(pod: &Pod) -> BTreeMap<String, String> {
    let order = &pod.order;
    let (gpus, vcpus) = match order.machine {
        Machine::Gpu { gpu, count, .. } => (count, count * gpu.vcpus),
        Machine::Cpu { vcpus, .. } => (0, vcpus),
    };
    let image = [
        ("PATH", sandbox::PATH),
        ("HOME", "/root"),
        ("HOSTNAME", hostname(pod)),
        ("IMAGE_NAME", &order.image),
    ];
    let mut env: BTreeMap<_, _> =
        image.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
    env.extend(order.env.clone());
    let injected = [
        ("POD_ID", pod.id.clone()),
        ("API_KEY", pod.key.clone()),
        ("DC_ID", pod.data_center.to_owned()),
        ("GPU_COUNT", gpus.to_string()),
        ("CPU_COUNT", vcpus.to_string()),
        ("PUBLIC_IP", "127.0.0.1".to_owned()),
    ];
    let volume = order.volumes.first().map(|(id, _)| ("VOLUME_ID", id.clone()));
    env.extend(
        injected.into_iter().chain(volume).map(|(name, value)| (format!("RUNPOD_{name}"), value)),
    );
    if let Some((member, seat)) = order.member.as_ref().zip(pod.seat.as_ref()) {
        let cluster = [
            ("NODE_RANK", member.rank.to_string()),
            ("NODE_ADDR", seat.interfaces.address.to_string()),
            ("NUM_NODES", member.count.to_string()),
            ("NUM_TRAINERS", gpus.to_string()),
            ("WORLD_SIZE", (member.count * gpus as usize).to_string()),
            ("PRIMARY_ADDR", member.primary.to_string()),
            ("MASTER_ADDR", member.primary.to_string()),
            ("PRIMARY_PORT", PRIMARY_PORT.to_owned()),
            ("MASTER_PORT", PRIMARY_PORT.to_owned()),
        ];
        env.extend(cluster.map(|(name, value)| (name.to_owned(), value)));
    }
    env
}

/// Puts secrets in place of the references to them. One to a missing secret stays as it is.
pub(super) fn reveal(env: &mut BTreeMap<String, String>, secrets: &BTreeMap<String, String>) {
    for value in env.values_mut() {
        for (name, secret) in secrets {
            *value = value.replace(&format!("{{{{ RUNPOD_SECRET_{name} }}}}"), secret);
        }
    }
}
