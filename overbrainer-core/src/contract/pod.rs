//! What a provider says of a pod.

use serde::{Deserialize, Serialize};

use crate::ids::{Marker, PodId, PodName};
use crate::report::EndCause;
use crate::units::{Rate, Size};

/// What a provider knows of a pod.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PodInfo {
    /// The provider's id.
    pub id: PodId,
    /// The name given at creation.
    pub name: PodName,
    /// The marker given at creation; `None` for someone else's pod.
    #[serde(skip)]
    pub marker: Option<Marker>,
    /// Its state.
    #[serde(flatten)]
    pub state: PodState,
    /// Its GPU type or size.
    pub gpu_type: Option<String>,
    /// Where it is.
    pub data_center: Option<String>,
    /// The compute price that is billed while it runs.
    pub price: Option<Rate>,
    /// The price of its disks in its present state.
    pub storage_price: Rate,
    /// Its CPU cores.
    pub cpus: Option<u32>,
    /// Its memory.
    pub memory: Option<Size>,
    /// The number of its GPUs.
    pub gpu_count: Option<u32>,
    /// Whether it is a spot pod, which the provider may take back.
    pub spot: bool,
    /// The name or IP address at which the other pods of its [`Network`](crate::Network) reach it.
    /// It must be known by the time that the pod is [reachable](PodState::Reachable).
    pub address: Option<String>,
    /// What it waits for, while it is not reachable and the provider says why.
    pub waiting: Option<Waiting>,
    /// What ended its container, if it is [stopped](PodState::Stopped) or [dead](PodState::Dead)
    /// because of an eviction, a lack of memory, or the provider's own timer for a limit.
    pub ended_by: Option<EndCause>,
}

/// Why a pod is not up yet.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waiting {
    /// One word, such as `Unschedulable`.
    pub reason: String,
    /// The details; may be empty.
    pub message: String,
}

impl std::fmt::Display for Waiting {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let colon = if self.message.is_empty() { "" } else { ": " };
        write!(f, "{}{colon}{}", self.reason, self.message)
    }
}

impl PodInfo {
    /// A pod of which nothing else is known.
    pub fn new(id: PodId, name: PodName, marker: Option<Marker>, state: PodState) -> Self {
        Self {
            id,
            name,
            marker,
            state,
            gpu_type: None,
            data_center: None,
            price: None,
            storage_price: Rate::FREE,
            cpus: None,
            memory: None,
            gpu_count: None,
            spot: false,
            address: None,
            waiting: None,
            ended_by: None,
        }
    }

    /// What it costs in its present state, as far as is known.
    pub fn cost_per_hour(&self) -> Rate {
        let compute = self.price.filter(|_| self.state.bills());
        compute.unwrap_or_default() + self.storage_price
    }
}

/// The state of a pod that exists.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "state", content = "detail", rename_all = "snake_case")]
pub enum PodState {
    /// No machine has room for it yet; [`PodInfo::waiting`] says why.
    Unplaced,
    /// Billing, with nothing more known; its image may still be on its way.
    Active,
    /// Its container runs, and an endpoint will follow shortly.
    Starting,
    /// It can be connected to.
    Reachable(Endpoint),
    /// Stopped: no compute is billed, and its persistent disk remains.
    Stopped,
    /// It will not run, for this reason. What its disk holds may still be there.
    Failed(String),
    /// It has ended for this reason, and its job's folder went with it. It remains to be deleted.
    Dead(String),
}

impl PodState {
    /// Whether compute may be billed in this state.
    pub fn bills(&self) -> bool {
        !matches!(self, Self::Unplaced | Self::Stopped | Self::Dead(_))
    }

    /// Whether it has stopped running, or never will.
    pub(crate) fn is_down(&self) -> bool {
        matches!(self, Self::Stopped | Self::Failed(_) | Self::Dead(_))
    }
}

/// Where a [`Transport`](crate::Transport) finds a pod.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    /// An address, or whatever names the pod to its transport.
    pub host: String,
    /// The port.
    pub port: u16,
    /// The user to log in as.
    pub user: String,
}

/// The last lines printed about and by a pod, oldest first.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Console {
    /// By the provider: pulls, starts, and why they failed.
    pub system: Vec<String>,
    /// By the pod's main process.
    pub container: Vec<String>,
    /// How often the provider says that it has started the container; 0 if it does not say.
    pub starts: usize,
}
