//! What an offer remembers for its create call, and what its disks cost.

use overbrainer_core::{Rate, Usd};
use serde::{Deserialize, Serialize};

const HOURS_PER_MONTH: u64 = 730;
const RUNNING_GB_MONTH: Usd = Usd::from_cents(10);
const STOPPED_GB_MONTH: Usd = Usd::from_cents(20);

/// The `details` of an offer. Runs store it, so it must stay readable.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Order {
    pub machine: Machine,
    pub image: String,
    pub cloud: Cloud,
    pub data_centers: Vec<String>,
    pub disks: Disks,
    pub volume: Option<String>,
    pub registry: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<Link>,
}

/// What joins a pod to the others of its job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Link {
    Global,
    /// An Instant Cluster, whose watchdogs find their key in this secret.
    Cluster {
        secret: String,
    },
}

/// Serialised as the `gpu` or `cpu` field of a create call.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(crate) enum Machine {
    Gpu {
        id: String,
        count: u32,
        #[serde(skip_serializing_if = "Option::is_none")]
        min_cuda_version: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        min_vcpu_count_per_gpu: Option<u32>,
        #[serde(skip_serializing_if = "Option::is_none")]
        min_ram_per_gpu: Option<u64>,
    },
    Cpu {
        id: String,
        vcpu_count: u32,
    },
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum Cloud {
    #[default]
    Secure,
    Community,
}

impl Cloud {
    /// Its name in the job file and in the catalog's prices.
    pub fn name(self) -> &'static str {
        match self {
            Self::Secure => "secure",
            Self::Community => "community",
        }
    }
}

/// A pod's own disks. A network volume bills with or without a pod, and is not among them.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Disks {
    pub container_gb: u64,
    /// Zero if there is none.
    pub persistent_gb: u64,
}

impl Disks {
    pub fn running_price(self) -> Rate {
        hourly(RUNNING_GB_MONTH, self.container_gb.saturating_add(self.persistent_gb))
    }

    pub fn stopped_price(self) -> Rate {
        hourly(STOPPED_GB_MONTH, self.persistent_gb)
    }
}

fn hourly(gb_month: Usd, gb: u64) -> Rate {
    Rate::per_hour(Usd::from_micros(gb_month.micros().saturating_mul(gb).div_ceil(HOURS_PER_MONTH)))
}
