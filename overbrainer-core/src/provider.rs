//! The contract between the engine and whatever rents out pods.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::ids::{Marker, PodId, PodName};
use crate::offer::{Needs, Offer};
use crate::outcome::EndCause;
use crate::overview::Machine;
use crate::units::{Rate, Size, Usd};

/// Rents out pods.
///
/// Any future may be dropped at any point. Every method but [`create`](Self::create) must be safe
/// to repeat, and every call must end in bounded time.
#[cfg_attr(any(test, feature = "mock"), mockall::automock)]
#[async_trait]
pub trait Provider: Send + Sync {
    /// Identifies the endpoint and credentials in use, without revealing a secret.
    ///
    /// A run stores it. A pod that cannot be seen under another value counts as unknown, not gone.
    fn account(&self) -> Result<String, ProviderError>;

    /// What is for sale. The engine picks, so offers that do not fit may be among them.
    async fn offers(&self, needs: &Needs) -> Result<Vec<Offer>, ProviderError>;

    /// Where the job of the pod `name` lives, and how that pod ends itself. Always the same for
    /// the same name.
    fn site(&self, name: &PodName) -> Site;

    /// Creates one pod. Never repeated for a name, and never retried by the provider unless it is
    /// certain that nothing was made. If the future is dropped, a pod may exist. Something of that
    /// name without the request's marker is left alone, and is [`CreateError::NameTaken`].
    async fn create(&self, request: &PodRequest) -> Result<PodInfo, CreateError>;

    /// The pod's present state. `None` means that it is gone for good and bills no more, so answer
    /// that only when sure.
    async fn inspect(&self, pod: &PodId) -> Result<Option<PodInfo>, ProviderError>;

    /// Every pod of the account, ours or not. New pods may be missing for up to two minutes, and
    /// endpoints may be left out.
    async fn list(&self) -> Result<Vec<PodInfo>, ProviderError>;

    /// Asks for the pod and its disks to be deleted. Succeeds if there is no such pod. The engine
    /// believes it only once [`inspect`](Self::inspect) agrees.
    async fn delete(&self, pod: &PodId) -> Result<(), ProviderError>;

    /// Stops the pod, which ends compute billing and keeps [`Site::folder`].
    async fn park(&self, pod: &PodId) -> Result<(), ProviderError> {
        Err(ProviderError::Refused(format!("pod {pod} cannot be parked")))
    }

    /// Starts a parked pod, which runs its boot script again. A provider with a timer of its own
    /// sets it to stop the pod after `backstop`.
    async fn resume(&self, pod: &PodId, backstop: Duration) -> Result<(), ProviderError> {
        let _ = backstop;
        Err(ProviderError::Refused(format!("pod {pod} cannot be resumed")))
    }

    /// Moves the provider's own timer of a running pod to `backstop` from now. Succeeds if there is
    /// no such timer.
    async fn postpone(&self, pod: &PodId, backstop: Duration) -> Result<(), ProviderError> {
        let _ = (pod, backstop);
        Ok(())
    }

    /// The last lines that a pod and its host printed, to explain a boot that goes wrong.
    async fn console(&self, pod: &PodId) -> Result<Console, ProviderError> {
        let _ = pod;
        Ok(Console::default())
    }

    /// The present compute price of a spot pod like this one; `None` if the provider does not say.
    async fn spot_price(&self, pod: &PodInfo) -> Result<Option<Rate>, ProviderError> {
        let _ = pod;
        Ok(None)
    }

    /// What the account's pods have been billed from `since` until now, deleted ones included;
    /// `None` if the provider keeps no bill. It may lag, so no limit relies on it.
    async fn bill(&self, since: Timestamp) -> Result<Option<Bill>, ProviderError> {
        let _ = since;
        Ok(None)
    }

    /// The machines that it places pods on, if the user has a say in them, as in a cluster. Empty
    /// if there are none to show.
    async fn machines(&self) -> Result<Vec<Machine>, ProviderError> {
        Ok(Vec::new())
    }

    /// False while the user has neither set this provider up nor used it, so that reports leave it
    /// out. Its [`list`](Self::list) is then empty. It must not connect to anything.
    fn is_in_use(&self) -> bool {
        true
    }
}

/// A provider's own bill.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Bill {
    /// When it starts: at the time asked for, or before if the provider bills in whole periods.
    pub from: Timestamp,
    /// The amount for each pod, compute and storage.
    pub pods: BTreeMap<PodId, Usd>,
}

/// The places and the shell functions that our scripts use on a pod. A path is absolute, or starts
/// with `~/` for the home of the user that the transport logs in as.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Site {
    /// A folder for this job alone, on the disk that outlasts parking.
    pub folder: String,
    /// A private folder for this pod alone, best in memory. It is emptied at each boot.
    pub scratch: String,
    /// A folder that outlasts the pod if that has a network volume, for uploads to be reused.
    pub cache: String,
    /// POSIX sh that defines the functions below. Each must end within seconds and, on failure,
    /// print the cause and return non-zero.
    ///
    /// | Function | Does |
    /// |---|---|
    /// | `pod_prepare` | Installs what the others need. `ob_install PACKAGE...` can help. |
    /// | `pod_inspect` | Proves access to this pod. Prints `AGE PRICE`: milliseconds since the create call and millionths of a dollar per hour, each `-` if unknown. Returns 2 if access is denied. |
    /// | `pod_park` | Parks this pod. Succeeds if it is already being stopped. Returns 2 if that is refused for good. |
    /// | `pod_delete` | Deletes this pod. |
    ///
    /// It may set `ob_private` to the names of variables that the job must not see.
    pub script: String,
}

/// All that goes into a create call. It holds no secret of the user's.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PodRequest {
    /// The pod's name.
    pub name: PodName,
    /// To be kept with the pod and reported in [`PodInfo::marker`].
    pub marker: Marker,
    /// One of this provider's own offers.
    pub offer: Offer,
    /// POSIX sh to run as the pod's main process, at each start. It never exits.
    pub script: String,
    /// Variables that the script needs.
    pub env: BTreeMap<String, String>,
    /// TCP ports that the client must reach. The first is the one for [`Endpoint::port`].
    pub ports: Vec<u16>,
    /// When the limits began to count, on the client's clock.
    pub asked_at: Timestamp,
    /// A provider with a timer of its own stops the pod this long after `asked_at`.
    pub backstop: Option<Duration>,
    /// Set if the pod is one of several that work together.
    pub node: Option<Node>,
}

/// A pod's place among those of a multi-node job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Node {
    /// What all pods that are to start together share: `overbrainer-<run-id>-<attempt>`. The first
    /// pod that is tried for a rank is called `<group>-<rank>`.
    pub group: String,
    /// Its number, from 0.
    pub rank: u32,
    /// How many pods the group has.
    pub count: u32,
    /// Whether it is asked for first. The others are asked for side by side once it exists, without
    /// waiting for it to be placed.
    pub is_lead: bool,
}

impl Node {
    /// That rank of `count`, with rank 0 as the lead.
    pub fn new(group: impl Into<String>, rank: u32, count: u32) -> Self {
        Self { group: group.into(), rank, count, is_lead: rank == 0 }
    }
}

impl PodRequest {
    /// A request made now, without variables, ports or a backstop. For testing a provider.
    pub fn new(name: PodName, marker: Marker, offer: Offer, script: impl Into<String>) -> Self {
        let (env, ports, backstop, node) = Default::default();
        Self {
            name,
            marker,
            offer,
            script: script.into(),
            env,
            ports,
            asked_at: Timestamp::now(),
            backstop,
            node,
        }
    }
}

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

/// Why a call to a provider failed. Each text is a sentence for the user that names the provider.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[serde(tag = "kind", content = "detail", rename_all = "snake_case")]
#[non_exhaustive]
pub enum ProviderError {
    /// No credentials are set up.
    #[error("{0}")]
    NotConfigured(String),
    /// The credentials are wrong, have expired or lack a permission.
    #[error("{0}")]
    Unauthorized(String),
    /// The account cannot pay.
    #[error("{0}")]
    NoCredit(String),
    /// There is no hardware for it at the moment.
    #[error("{0}")]
    NoCapacity(String),
    /// The request itself is unacceptable; repeating it will not help.
    #[error("{0}")]
    Refused(String),
    /// A passing fault, such as a timeout. The request may or may not have taken effect.
    #[error("{0}")]
    Unavailable(String),
}

impl ProviderError {
    /// Whether the same call may succeed if it is simply made again.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable(_))
    }
}

/// Why a create call gave no pod.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CreateError {
    /// Nothing was made, and another offer may work.
    #[error("{0}")]
    NoCapacity(String),
    /// Nothing was made, and no other offer would work either.
    #[error(transparent)]
    Refused(ProviderError),
    /// Nothing was made, since something that is not ours has the pod's name. The text says what it
    /// is, such as `a volume claim`.
    #[error("{0} of that name exists without our marker")]
    NameTaken(String),
    /// A pod may have been made. The engine finds out by listing.
    #[error("{0}")]
    OutcomeUnknown(String),
}
