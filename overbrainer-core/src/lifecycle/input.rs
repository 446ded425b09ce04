//! What the lifecycle can be told.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::contract::{CreateError, Offer, PodInfo, ProviderError};
use crate::ids::PodId;
use crate::lifecycle::policy::Orders;
use crate::remote::workload::Greeting;
use crate::report::{DeleteReason, JobEnd, Obstacle, Results};
use crate::units::Usd;

#[derive(Debug, Clone)]
pub(crate) enum Input {
    /// A driver takes over, with the requests that waited for one.
    Begin(Mode, Vec<Request>),
    /// Time has passed.
    Tick,
    Request(Request),
    Created(Result<PodInfo, CreateError>),
    Listed(Result<Vec<PodInfo>, ProviderError>),
    /// The pods that can mount the volume, best first.
    Offers(Result<Vec<Offer>, String>),
    Pod(PodId, News),
    Salvaged(Option<Results>),
}

/// What was learnt about one pod.
#[derive(Debug, Clone)]
pub(crate) enum News {
    Seen(PodInfo),
    /// The provider no longer knows it.
    Gone,
    /// The provider could not be asked.
    Unseen(ProviderError),
    /// Why it is not ready yet.
    Waiting(String),
    Booted(Greeting),
    BootFailed(DeleteReason, String),
    Armed(Orders),
    ArmingFailed(String),
    Uploaded,
    Started,
    LaunchFailed(String),
    /// The job was certainly not started, because that could not be put on record first.
    StartWithheld(String),
    /// The outputs would take this long to download.
    Backlog(Duration),
    CancelSent,
    /// The pod's age when `run` ended.
    EndedAt(Duration),
    JobEnded(JobEnd),
    Collected(Results),
    /// It is known to run, and the provider will not stop it.
    ParkRefused(String),
    Resumed,
    ResumeRefused(ProviderError),
    Blocked(Obstacle),
}

/// What a user can ask of a run's driver.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    /// Before the job starts, end the run; afterwards, detach.
    Interrupt,
    /// Detach, so that another driver can take over.
    Yield,
    /// End the job, then collect as usual.
    Cancel,
    /// Delete the pod, once it holds nothing of value.
    Remove,
    /// Delete the pod now, results and all.
    Discard,
    /// Close the record without asking the provider.
    Forget,
    /// Raise the cost limit to this.
    Grant(Usd),
}

/// How far a driver goes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// To the end, but never spending past the run's limits.
    #[default]
    WithinLimits,
    /// To the end, even if that takes starting a parked pod past the limits, for as long as the
    /// download needs.
    Collect,
    /// Like `WithinLimits`, for a process that nobody watches: it retries for longer, stays until
    /// unclear create calls are settled, and yields to any other driver.
    Background,
    /// Only to bring the record up to date and delete what holds nothing of value.
    Reconcile,
}
