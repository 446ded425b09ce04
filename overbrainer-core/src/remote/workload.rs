//! The work on a pod, as the driver sees it. [`remote`](crate::remote) does it through a
//! transport; a simulation can stand in for that.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::contract::{Endpoint, Site, TransportError};
use crate::ids::{PodName, RunId};
use crate::lifecycle::policy::Orders;
use crate::report::{DeleteReason, EndCause, JobEnd, Results};
use crate::spec::JobSpec;

/// One node's part of a run's job, with its project, its secrets and its results folder.
#[async_trait]
pub trait Workload: Send + Sync {
    /// Makes contact with a pod.
    async fn open(&self, target: Target) -> Result<(Arc<dyn Session>, Greeting), Fault>;

    /// Puts in place whatever whole files were mirrored from a pod that is now gone.
    async fn salvage(&self) -> Option<Results>;
}

/// Contact with one pod. Every method is safe to drop and to repeat.
#[async_trait]
pub trait Session: Send + Sync {
    /// Gives the watchdog new orders.
    async fn arm(&self, orders: Orders) -> Result<(), Fault>;

    /// Puts the project in place, failing early if that cannot be done in `time_left`.
    async fn upload(&self, time_left: Option<Duration>) -> Result<(), Fault>;

    /// Tells the watchdog that the client is still there.
    async fn beat(&self) -> Result<(), Fault>;

    /// Starts the job, unless it ever was. A node of a group is told of the others.
    async fn start(&self, group: Option<&Lineup>) -> Result<(), Fault>;

    /// Follows the job to its end, telling `backlog` how long its outputs would take to download.
    async fn watch(&self, backlog: &(dyn Fn(Duration) + Sync)) -> Result<JobEnd, Fault>;

    /// Winds the job down, for that cause unless it is being wound down already.
    async fn cancel(&self, cause: EndCause) -> Result<(), Fault>;

    /// Downloads and verifies the log and outputs of a job that has ended, and syncs them to disk.
    async fn collect(&self) -> Result<Results, Fault>;

    /// Removes the job's folder, and tells the watchdog to delete the pod.
    async fn release(&self) -> Result<(), Fault>;

    /// The same contact, for a further job in a copy of the first one's folder. Such jobs run one
    /// at a time, after the first has ended. Releasing one only removes its copy.
    fn task(&self, task: &Task) -> Arc<dyn Session>;

    /// How long the job ran by the pod's clock, once it has been seen to end.
    fn run_time(&self) -> Option<Duration> {
        None
    }

    /// The pod's age when `run` ended, once it has been seen to.
    fn ended_at(&self) -> Option<Duration> {
        None
    }
}

/// The nodes of a job, as one of them is told.
#[derive(Debug, Clone)]
pub struct Lineup {
    /// Its own rank.
    pub rank: u32,
    /// Every node, by rank.
    pub seats: Vec<(Seat, Site)>,
    /// The only rank that runs the command, if not all do.
    pub launcher: Option<u32>,
    /// Whether no pod can end without ending the others.
    pub is_indivisible: bool,
}

/// Where one node of a job is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Seat {
    /// Its pod.
    pub pod: PodName,
    /// Where the others reach it.
    pub address: String,
    /// How many of the job's processes it takes; 0 for a launcher without GPUs.
    pub slots: u32,
}

/// One attempt at a job of a sweep.
#[derive(Debug, Clone)]
pub struct Task {
    /// The sweep.
    pub sweep: RunId,
    /// The job's number.
    pub number: usize,
    /// Which attempt it is, from 1.
    pub attempt: u32,
    /// What to run, and what to bring home.
    pub spec: JobSpec,
    /// Where the outputs go.
    pub results_dir: PathBuf,
    /// Where the log goes.
    pub log_folder: PathBuf,
}

/// The pod to make contact with.
#[derive(Debug, Clone)]
pub struct Target {
    /// Where it answers.
    pub endpoint: Endpoint,
    /// Where the job lives on it.
    pub site: Site,
    /// Whether the site is on a network volume.
    pub on_volume: bool,
    /// How many of the job's processes it takes.
    pub slots: u32,
    /// The time since its create call.
    pub age: Duration,
    /// Whether to wait for the watchdog's proof of access and for the check of the GPUs.
    pub prove: bool,
}

/// What a pod says on contact.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Greeting {
    /// The price as its watchdog read it.
    pub price: Option<crate::Rate>,
    /// The age at which it last parked itself.
    pub parked_at: Option<Duration>,
    /// Whether its job was started since it last booted.
    pub started_here: bool,
}

/// Why work on a pod failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// The connection failed; a new one may do.
    #[error(transparent)]
    Link(#[from] TransportError),
    /// The pod failed a check on first contact.
    #[error("{1}")]
    Unfit(DeleteReason, String),
    /// The local disk has no room.
    #[error("{0}")]
    LocalDiskFull(String),
    /// Anything else.
    #[error("{0}")]
    Failed(String),
}

impl Fault {
    /// A local I/O error, with what was being done.
    pub(crate) fn local(doing: impl std::fmt::Display, error: &std::io::Error) -> Self {
        use std::io::ErrorKind::{QuotaExceeded, StorageFull};
        let message = format!("cannot {doing}: {error}");
        if matches!(error.kind(), StorageFull | QuotaExceeded) {
            Self::LocalDiskFull(message)
        } else {
            Self::Failed(message)
        }
    }
}
