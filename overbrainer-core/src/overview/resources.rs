//! CPU, memory and GPUs: what a pod has, and what its jobs hold.

use std::fmt;

use serde::Serialize;

use crate::contract::{Accelerators, Offer, PodInfo};
use crate::spec::JobSpec;
use crate::units::Size;

/// CPU cores, exact to a thousandth. Serialised as a number of cores.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "f64")]
pub struct Cores(u64);

impl Cores {
    /// That many thousandths of a core.
    pub const fn from_millis(millis: u64) -> Self {
        Self(millis)
    }
}

impl From<u32> for Cores {
    fn from(cores: u32) -> Self {
        Self(u64::from(cores) * 1000)
    }
}

impl From<Cores> for f64 {
    fn from(cores: Cores) -> f64 {
        cores.0 as f64 / 1000.0
    }
}

impl fmt::Display for Cores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f64::from(*self).fmt(f)
    }
}

/// An amount of each resource; `None` where it is unknown.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Resources {
    /// CPU cores.
    pub cpus: Option<Cores>,
    /// Main memory; in JSON, bytes.
    pub memory: Option<Size>,
    /// GPUs.
    pub gpus: Option<u32>,
}

impl Resources {
    /// The allowance on each pod for the watchdog, the job runner and the SSH server: a tenth of a
    /// core and 100 MB. Nothing enforces it.
    pub const OVERHEAD: Self =
        Self { cpus: Some(Cores(100)), memory: Some(Size::from_bytes(100_000_000)), gpus: Some(0) };

    pub(super) const NONE: Self =
        Self { cpus: Some(Cores(0)), memory: Some(Size::from_bytes(0)), gpus: Some(0) };

    /// Nothing is known.
    pub const UNKNOWN: Self = Self { cpus: None, memory: None, gpus: None };

    /// These amounts, all known.
    pub const fn new(cpus: Cores, memory: Size, gpus: u32) -> Self {
        Self { cpus: Some(cpus), memory: Some(memory), gpus: Some(gpus) }
    }

    /// What a pod has for jobs.
    pub(super) fn capacity(pod: &PodInfo, offer: Option<&Offer>) -> Self {
        let whole = Self {
            cpus: pod.cpus.or(offer.and_then(|offer| offer.cpus)).map(Cores::from),
            memory: pod.memory.or(offer.and_then(|offer| offer.memory)),
            gpus: pod.gpu_count.or(offer.and_then(gpu_count)),
        };
        whole.less(Self::OVERHEAD)
    }

    /// What a job asked for. Of its GPU choices, the offer shows which one it got.
    pub(super) fn requested(job: &JobSpec, offer: Option<&Offer>) -> Self {
        let first_choice = job.gpu.first().map(|choice| choice.count());
        Self {
            cpus: Some(job.cpus.unwrap_or(0).into()),
            memory: Some(job.memory.unwrap_or_default()),
            gpus: Some(offer.and_then(gpu_count).or(first_choice).unwrap_or(0)),
        }
    }

    pub(super) fn less(self, other: Self) -> Self {
        Self {
            cpus: self.cpus.zip(other.cpus).map(|(a, b)| Cores(a.0.saturating_sub(b.0))),
            memory: (self.memory.zip(other.memory))
                .map(|(a, b)| Size::from_bytes(a.bytes().saturating_sub(b.bytes()))),
            gpus: self.gpus.zip(other.gpus).map(|(a, b)| a.saturating_sub(b)),
        }
    }
}

pub(super) fn gpu_count(offer: &Offer) -> Option<u32> {
    match &offer.accelerators {
        Accelerators::Gpus(gpus) => Some(gpus.count),
        Accelerators::None => Some(0),
        Accelerators::Unstated => None,
    }
}
