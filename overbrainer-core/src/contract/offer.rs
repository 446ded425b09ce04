//! What a job needs of a pod, and what a provider has to sell.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::lifecycle::policy::Limits;
use crate::spec::{GpuSpec, JobSpec};
use crate::units::{Rate, Size};

/// What a job needs of a pod. A provider uses it to narrow and to price its offers.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Needs {
    /// GPU choices in order of preference; never empty when the engine asks.
    pub gpu: Vec<GpuSpec>,
    /// The fewest CPU cores.
    pub cpus: Option<u32>,
    /// The least memory.
    pub memory: Option<Size>,
    /// The disk that the user asked for.
    pub disk: Option<Size>,
    /// The size of the project, which a default disk must hold.
    pub upload: Size,
    /// The highest compute price.
    pub max_price: Option<Rate>,
    /// The container image, if the user chose one.
    pub image: Option<String>,
    /// The lowest CUDA version of the host, as `major.minor`.
    pub min_cuda: Option<String>,
    /// The data centers that may host the pod. Empty means any.
    pub data_centers: Vec<String>,
    /// The network volume to mount.
    pub volume: Option<String>,
    /// How many pods must work together. Above 1, only offers with a [`Network`] are of use.
    pub pods: u32,
    /// How many of those have these needs. A launcher's own pod has others.
    pub alike: u32,
    /// The limits of the whole run or sweep. No pod's timer is ever
    /// [postponed](crate::Provider::postpone) beyond what they allow.
    pub limits: Limits,
    /// The job's `[providers.<name>]` table for this provider.
    pub settings: serde_json::Map<String, serde_json::Value>,
}

impl Needs {
    /// The disk for the job's folder: what the user asked for, or else the provider's `usual` one,
    /// grown so that the job can write as much as was uploaded, and then some.
    pub fn disk_or(&self, usual: Size) -> Size {
        self.disk.unwrap_or(usual.max(Size::from_gb(2 * self.upload.gb() + 10)))
    }
}

impl From<&JobSpec> for Needs {
    fn from(spec: &JobSpec) -> Self {
        Self {
            gpu: if spec.gpu.is_empty() { vec![GpuSpec::ANY] } else { spec.gpu.clone() },
            cpus: spec.cpus,
            memory: spec.memory,
            disk: spec.disk,
            upload: Size::default(),
            max_price: spec.max_price,
            image: spec.image.clone(),
            min_cuda: spec.min_cuda.clone(),
            data_centers: spec.data_centers.clone(),
            volume: spec.volume.clone(),
            pods: spec.pods(),
            alike: spec.nodes,
            limits: spec.limits(),
            settings: spec.providers.get(&spec.provider).cloned().unwrap_or_default(),
        }
    }
}

/// One kind of pod that a provider will try to create. A dimension that it leaves unstated rules
/// no job out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Offer {
    /// What users call it: the GPU's id, or the name of a size without GPUs.
    pub gpu_type: String,
    /// Its GPUs.
    pub accelerators: Accelerators,
    /// Its CPU cores.
    pub cpus: Option<u32>,
    /// Its memory.
    pub memory: Option<Size>,
    /// The disk that holds the job's folder.
    pub disk: Option<Size>,
    /// The compute price of the whole pod. [`Rate::FREE`] for one that does not bill.
    pub price: Rate,
    /// The price of its disks while it runs.
    pub storage_price: Rate,
    /// Whether the provider reports stock. Only a hint: the others are tried last.
    pub in_stock: bool,
    /// How the job's folder can outlast the pod's compute.
    pub retention: Retention,
    /// Whether the pod can delete itself, by its [`Site::script`](crate::Site::script).
    pub ends_itself: bool,
    /// How pods of this offer reach each other, if they were asked for [together](Needs::pods).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network: Option<Network>,
    /// Whatever else the provider wants back in the create call. It is stored with the run.
    pub details: serde_json::Value,
}

/// What joins the pods of a multi-node job. Each must report its [address](crate::PodInfo::address).
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Network {
    /// The one data center, zone or room in which every pod of the offer is made. A type that is
    /// sold in several gets an offer for each.
    pub place: String,
    /// What the user should know of the link before renting, as a sentence.
    pub caveat: Option<String>,
    /// Whether the pods come and go as one. The create call of the [lead](crate::Node::is_lead)
    /// then makes them all, and those of the others only find theirs. Their scripts and variables
    /// differ from the lead's in nothing but the pod's name. Deleting one pod deletes them all, so
    /// the engine waits until each may go.
    pub indivisible: bool,
}

impl Network {
    /// Separate pods in `place`.
    pub fn new(place: impl Into<String>) -> Self {
        Self { place: place.into(), caveat: None, indivisible: false }
    }
}

/// The GPUs of an [`Offer`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Accelerators {
    /// Not stated, so any job fits and no GPU check is made.
    Unstated,
    /// A pod without GPUs.
    None,
    /// A pod with these GPUs.
    Gpus(Gpus),
}

/// Some GPUs of one model.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Gpus {
    /// The provider's id for the model, such as `NVIDIA H100 80GB HBM3`.
    pub model: String,
    /// Another name that users may type, such as `H100 SXM`.
    pub short_name: String,
    /// How many the pod has.
    pub count: u32,
    /// The memory of each.
    pub vram: Size,
    /// Whether they run CUDA, and so answer to `nvidia-smi`.
    pub cuda: bool,
}

/// How a job's folder can outlast its pod's compute.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Retention {
    /// It cannot.
    None,
    /// The pod can be parked, and then costs this much.
    Parks(Rate),
    /// The folder is on a network volume, which another pod can mount.
    Volume,
}

impl Offer {
    /// An offer in stock that states nothing else, cannot be parked and cannot end itself.
    pub fn new(gpu_type: impl Into<String>, price: Rate) -> Self {
        Self {
            gpu_type: gpu_type.into(),
            accelerators: Accelerators::Unstated,
            cpus: None,
            memory: None,
            disk: None,
            price,
            storage_price: Rate::FREE,
            in_stock: true,
            retention: Retention::None,
            ends_itself: false,
            network: None,
            details: serde_json::Value::Null,
        }
    }

    /// Its GPUs, if it states any.
    pub fn gpus(&self) -> Option<&Gpus> {
        match &self.accelerators {
            Accelerators::Gpus(gpus) => Some(gpus),
            Accelerators::Unstated | Accelerators::None => None,
        }
    }

    /// How many processes of a job it is meant for: one for each GPU, or else one.
    pub(crate) fn slots(&self) -> u32 {
        self.gpus().map_or(1, |gpus| gpus.count.max(1))
    }

    pub(crate) fn is_indivisible(&self) -> bool {
        self.network.as_ref().is_some_and(|network| network.indivisible)
    }

    /// Compute and storage together.
    pub fn total_price(&self) -> Rate {
        self.price + self.storage_price
    }

    /// Whether it costs anything.
    pub fn bills(&self) -> bool {
        self.total_price() > Rate::FREE
    }
}

impl fmt::Display for Offer {
    /// The type, with the number of GPUs if there are several: `2x NVIDIA H200`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.gpus() {
            Some(gpus) if gpus.count > 1 => write!(f, "{}x {}", gpus.count, self.gpu_type),
            _ => f.write_str(&self.gpu_type),
        }
    }
}
