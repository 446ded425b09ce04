//! Cuts pods to a job's measure from a cluster's types of node.

use std::collections::{BTreeMap, BTreeSet};

use overbrainer_core::{
    Accelerators, GpuSpec, Gpus, Needs, Network, Offer, ProviderError, Rate, Retention, Size, Usd,
};

use super::amounts::{Amounts, units};
use super::node::{Traits, ZONE};
use super::{Disk, Order, Survey};
use crate::cluster::Place;
use crate::objects::{Node, Pod};
use crate::settings::Settings;

const GPU_IMAGE: &str = "pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime";
const CPU_IMAGE: &str = "python:3.12";

/// The id of the offer that leaves the choice of a node to the cluster.
const ANY: &str = "any";

const HOURS_A_MONTH: u64 = 730;

pub(super) struct Shop<'a> {
    pub place: &'a Place,
    pub settings: &'a Settings,
    pub needs: &'a Needs,
    pub disk: Disk,
}

/// Which nodes a pod may go to.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    id: String,
    traits: Traits,
    gpu_resource: Option<String>,
    /// Set for pods that work together.
    zone: Option<String>,
    spot: bool,
}

impl Shop<'_> {
    /// Without a survey, the user may not list nodes.
    pub fn offers(&self, survey: Option<&Survey>) -> Result<Vec<Offer>, ProviderError> {
        let counts = BTreeSet::from_iter(self.needs.gpu.iter().map(GpuSpec::count));
        let seen = |count| survey.map(|survey| self.on_nodes(survey, count)).unwrap_or_default();
        let seen = Vec::from_iter(counts.into_iter().flat_map(seen));
        let most = seen.iter().map(|(_, holds)| *holds).max();
        let pods = self.needs.alike.max(1) as usize;
        if let Some(most) = most.filter(|most| *most < pods && !self.settings.autoscale) {
            return Err(ProviderError::NoCapacity(self.place.sentence(&format!(
                "insufficient resources: even when idle, its nodes of one type and zone hold only \
                 {most} of the job's {pods} pods; set `autoscale` if it adds nodes on demand"
            ))));
        }
        let may_fit = |(_, holds): &(Offer, usize)| *holds >= pods || self.settings.autoscale;
        let mut offers = Vec::from_iter(seen.into_iter().filter(may_fit).map(|(offer, _)| offer));
        if survey.is_none() || self.settings.autoscale {
            offers.extend(self.needs.gpu.iter().filter_map(|choice| self.unseen(choice)));
            if offers.is_empty() {
                return Err(ProviderError::Refused(self.place.sentence(
                    "no node that you can see has that GPU; choose nodes by `node_selector` under \
                     [providers.kubernetes], or ask for `any` GPU",
                )));
            }
        }
        Ok(offers)
    }

    /// An offer with `count` GPUs for each type of node that is large enough, and how many of the
    /// job's pods its nodes could hold if nothing else ran there.
    fn on_nodes(&self, survey: &Survey, count: u32) -> Vec<(Offer, usize)> {
        let Needs { cpus, memory, alike: pods, .. } = *self.needs;
        let wanted = Amounts {
            millicores: u64::from(cpus.unwrap_or(0)) * 1000,
            bytes: memory.unwrap_or_default().bytes(),
            gpus: count.into(),
        };
        let mut fitting = Vec::from_iter(survey.nodes.iter().filter(|node| {
            self.allows(node, count > 0) && Amounts::of(&node.status.allocatable).covers(wanted)
        }));
        // A job without GPUs crowds a node that has some only if it must.
        if count == 0 && fitting.iter().any(|node| node.gpus().is_none()) {
            fitting.retain(|node| node.gpus().is_none());
        }
        let mut kinds = BTreeMap::<_, Vec<_>>::new();
        fitting
            .into_iter()
            .for_each(|node| kinds.entry(self.kind(node, count)).or_default().push(node));

        let room = |node: &Node, others: &[Pod]| {
            let has = Amounts::of(&node.status.allocatable);
            let held = others.iter().map(Amounts::held_by).sum();
            let loads = std::iter::successors(Some(wanted + held), |load| Some(*load + wanted));
            loads.take(pods.max(1) as usize).take_while(|load| has.covers(*load)).count()
        };
        let offer = |(kind, nodes): (Kind, Vec<&Node>)| {
            let gpus = nodes[0].gpus().filter(|_| count > 0).map(|(_, it)| Gpus { count, ..it });
            let now = nodes.iter().map(|node| room(node, survey.pods_on(node).unwrap_or_default()));
            let offer = self.offer(kind, gpus, now.sum::<usize>() >= pods.max(1) as usize);
            (offer, nodes.iter().map(|node| room(node, &[])).sum())
        };
        kinds.into_iter().map(offer).collect()
    }

    fn allows(&self, node: &Node, with_gpus: bool) -> bool {
        let Needs { data_centers, image, min_cuda, disk, .. } = self.needs;
        let label = |key| node.metadata.label(key);
        let is_zone = |zone: &String| label(ZONE).is_some_and(|it| it.eq_ignore_ascii_case(zone));
        let runs_image = match node.gpus().filter(|_| with_gpus) {
            Some((_, gpus)) if !gpus.cuda => image.is_some() && min_cuda.is_none(),
            Some(_) => cuda_of(node)
                .zip(min_cuda.as_deref().and_then(version))
                .is_none_or(|(has, least)| has >= least),
            None => true,
        };
        let has_disk = !matches!(self.disk, Disk::Node(_))
            || units(&node.status.allocatable, "ephemeral-storage")
                >= disk.unwrap_or_default().bytes();
        node.obstacle(self.settings, with_gpus).is_none()
            && self.settings.node_selector.iter().all(|(key, value)| label(key) == Some(value))
            && (data_centers.is_empty() || data_centers.iter().any(is_zone))
            && runs_image
            && has_disk
    }

    fn kind(&self, node: &Node, count: u32) -> Kind {
        let resource = node.gpus().map(|(resource, _)| resource.to_owned());
        // The price of a type with GPUs is by the GPU, so a pod with none is another size.
        let suffix = if count == 0 && resource.is_some() { "-cpu" } else { "" };
        let mut traits = node.traits();
        if count > 0 && self.needs.min_cuda.is_some() {
            traits.extend(CUDA.map(|key| (key.into(), node.metadata.label(key).map(String::from))));
        }
        let is_pinned = self.needs.pods > 1 || !self.needs.data_centers.is_empty();
        Kind {
            id: node.whole().gpu_type + suffix,
            traits,
            gpu_resource: resource.filter(|_| count > 0),
            zone: node.metadata.label(ZONE).filter(|_| is_pinned).map(String::from),
            spot: node.is_spot(),
        }
    }

    /// An offer on nodes that cannot be seen. It claims a model only on the word of a selector.
    fn unseen(&self, choice: &GpuSpec) -> Option<Offer> {
        let (count, text) = (choice.count(), choice.to_string());
        let model = text.split(':').next().unwrap_or_default();
        if count > 0 && model != ANY && self.settings.node_selector.is_empty() {
            return None;
        }
        let gpus = (count > 0).then(|| Gpus {
            model: if model.contains("..") { ANY } else { model }.into(),
            short_name: String::new(),
            count,
            vram: Size::default(),
            cuda: true,
        });
        let kind = Kind {
            id: if count > 0 { ANY.into() } else { format!("{ANY}-cpu") },
            gpu_resource: (count > 0).then(|| "nvidia.com/gpu".into()),
            zone: self.needs.data_centers.first().filter(|_| self.needs.pods > 1).cloned(),
            ..Kind::default()
        };
        Some(self.offer(kind, gpus, false))
    }

    fn offer(&self, kind: Kind, gpus: Option<Gpus>, in_stock: bool) -> Offer {
        let Needs { cpus, memory, limits, .. } = *self.needs;
        let mut offer = Offer::new(kind.id, Rate::FREE);
        (offer.cpus, offer.memory, offer.in_stock, offer.ends_itself) =
            (cpus, memory, in_stock, true);
        match self.disk {
            Disk::Node(size) => offer.disk = size,
            Disk::Volume(_) => offer.retention = Retention::Volume,
            Disk::Claim { size, .. } => {
                let monthly = self.settings.disk_price.micros().saturating_mul(size.gb());
                offer.storage_price =
                    Rate::per_hour(Usd::from_micros(monthly.div_ceil(HOURS_A_MONTH)));
                (offer.disk, offer.retention) = (Some(size), Retention::Parks(offer.storage_price));
            }
        }
        if self.needs.pods > 1 {
            offer.network = Some(Network::new(kind.zone.as_ref().unwrap_or(&self.place.context)));
        }
        let usual_image = if gpus.is_some() { GPU_IMAGE } else { CPU_IMAGE };
        offer.accelerators = gpus.map_or(Accelerators::None, Accelerators::Gpus);
        offer.details = serde_json::json!(Order {
            place: self.place.clone(),
            settings: self.settings.clone(),
            image: self.needs.image.clone().unwrap_or(usual_image.into()),
            disk: self.disk.clone(),
            cpus,
            memory,
            gpu_resource: kind.gpu_resource,
            traits: kind.traits,
            zones: kind.zone.map_or_else(|| self.needs.data_centers.clone(), |zone| vec![zone]),
            spot: kind.spot,
            limits,
        });
        offer
    }
}

/// The labels of the newest CUDA that a node's driver runs.
const CUDA: [&str; 2] = ["nvidia.com/cuda.runtime.major", "nvidia.com/cuda.runtime.minor"];

fn cuda_of(node: &Node) -> Option<(u32, u32)> {
    let [major, minor] = CUDA.map(|key| node.metadata.label(key)?.parse().ok());
    major.zip(minor)
}

fn version(text: &str) -> Option<(u32, u32)> {
    let (major, minor) = text.split_once('.')?;
    major.parse().ok().zip(minor.parse().ok())
}

#[cfg(test)]
mod tests;
