//! What a node's labels, taints and status say about it.

use std::collections::BTreeMap;

use overbrainer_core::{Accelerators, Gpus, Offer, Rate, Size};

use super::amounts::{is_gpu, units};
use crate::objects::Node;
use crate::settings::Settings;

const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
pub(crate) const ZONE: &str = "topology.kubernetes.io/zone";

/// Where GPU operators and clouds name a node's GPUs, the most exact first.
const MODEL: [&str; 7] = [
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",
    "k8s.amazonaws.com/accelerator",
    "gpu.nvidia.com/class",
];

/// Labels that give the memory of a GPU in MiB.
const VRAM: [&str; 3] = [
    "nvidia.com/gpu.memory",
    "karpenter.k8s.aws/instance-gpu-memory",
    "eks.amazonaws.com/instance-gpu-memory",
];

/// Labels that are `spot` or `true` on a node that its cloud may take back.
const SPOT: [&str; 6] = [
    "karpenter.sh/capacity-type",
    "eks.amazonaws.com/capacityType",
    "cloud.google.com/gke-spot",
    "cloud.google.com/gke-preemptible",
    "kubernetes.azure.com/scalesetpriority",
    "node.kubernetes.io/lifecycle",
];

const GROUP: [&str; 6] = [
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "karpenter.sh/nodepool",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "kops.k8s.io/instancegroup",
];

/// The labels that a node must have, with these values, or must lack.
pub(crate) type Traits = BTreeMap<String, Option<String>>;

impl Node {
    fn first_of(&self, labels: &[&str]) -> Option<&str> {
        labels.iter().find_map(|label| self.metadata.label(label))
    }

    pub(super) fn instance_type(&self) -> Option<&str> {
        self.metadata.label(INSTANCE_TYPE)
    }

    pub(super) fn group(&self) -> Option<&str> {
        self.first_of(&GROUP)
    }

    pub(super) fn is_spot(&self) -> bool {
        let mut values = SPOT.iter().filter_map(|label| self.metadata.label(label));
        values.any(|value| value.eq_ignore_ascii_case("spot") || value == "true")
    }

    /// What sets its type apart from every other.
    pub(super) fn traits(&self) -> Traits {
        let labels = [INSTANCE_TYPE, "kubernetes.io/arch"].iter().chain(&MODEL).chain(&SPOT);
        labels.map(|&label| (label.into(), self.metadata.label(label).map(String::from))).collect()
    }

    /// The resource that stands for its GPUs, and those.
    pub(super) fn gpus(&self) -> Option<(&str, Gpus)> {
        let has = &self.status.allocatable;
        let resource = has.keys().find(|name| is_gpu(name) && units(has, name) > 0)?;
        let model = self.first_of(&MODEL).unwrap_or(resource).replace(['-', '_'], " ");
        let mebibytes = self.first_of(&VRAM).and_then(|text| text.parse::<u32>().ok());
        let gpus = Gpus {
            short_name: model.clone(),
            vram: Size::from_gb(mebibytes.map_or_else(|| vram_in_name(&model), vram_as_sold)),
            model,
            count: units(has, resource).try_into().unwrap_or(u32::MAX),
            cuda: resource == "nvidia.com/gpu",
        };
        Some((resource, gpus))
    }

    /// A pod that takes all of it. Its id is the one that prices are stated for.
    pub(super) fn whole(&self) -> Offer {
        let gpus = self.gpus().map(|(_, gpus)| gpus);
        // k3s and its kin give every node their own name as its type.
        let instance_type = self.instance_type().filter(|name| !["k3s", "rke2"].contains(name));
        let unnamed = if gpus.is_some() { self.first_of(&MODEL).unwrap_or("gpu") } else { "cpu" };
        let market = if self.is_spot() { "-spot" } else { "" };
        let mut offer =
            Offer::new(instance_type.unwrap_or(unnamed).to_owned() + market, Rate::FREE);
        offer.accelerators = gpus.map_or(Accelerators::None, Accelerators::Gpus);
        offer
    }

    /// Why a pod with these settings cannot go there. One with GPUs tolerates their taint.
    pub(super) fn obstacle(&self, settings: &Settings, with_gpus: bool) -> Option<String> {
        let is_ready = |it: &crate::objects::Condition| it.kind == "Ready" && it.status == "True";
        let repels = |taint: &&crate::objects::Taint| {
            taint.effect != "PreferNoSchedule"
                && !settings.tolerations.contains(&taint.key)
                && !(with_gpus && is_gpu(&taint.key))
        };
        if self.spec.unschedulable {
            Some("cordoned".into())
        } else if !self.status.conditions.iter().any(is_ready) {
            Some("not ready".into())
        } else if self.metadata.label("kubernetes.io/os").is_some_and(|os| os != "linux") {
            Some("not Linux".into())
        } else {
            self.spec.taints.iter().find(repels).map(|taint| format!("tainted {}", taint.key))
        }
    }
}

/// The driver reports up to a tenth less than the size on the box, by which users choose.
fn vram_as_sold(mebibytes: u32) -> u64 {
    const SOLD: [u64; 11] = [8, 12, 16, 20, 24, 32, 40, 48, 80, 94, 141];
    let gibibytes = u64::from(mebibytes).div_ceil(1024);
    let sold = SOLD.into_iter().find(|sold| (sold * 9 / 10..=*sold).contains(&gibibytes));
    sold.unwrap_or(gibibytes)
}

/// Zero, which is unstated, unless the name has a word such as `80gb`.
fn vram_in_name(model: &str) -> u64 {
    let name = model.to_lowercase();
    name.split(' ').find_map(|word| word.strip_suffix("gb")?.parse().ok()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_has_the_memory_that_it_is_sold_with() {
        let reported = [15360, 23028, 24564, 46068, 81559, 143_771, 6144];
        assert_eq!(reported.map(vram_as_sold), [16, 24, 24, 48, 80, 141, 6]);
        assert_eq!(["nvidia a100 80gb", "nvidia l4"].map(vram_in_name), [80, 0]);
    }
}
