//! How a job, a collection and a run can turn out.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{DeleteReason, Reason};
use crate::contract::ProviderError;
use crate::ids::PodName;
use crate::lifecycle::policy::Limit;

/// How a job ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobEnd {
    /// Its exit code; none if it was lost.
    pub exit_code: Option<i32>,
    /// What ended it.
    pub cause: EndCause,
}

/// What ended a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EndCause {
    /// `run` exited by itself.
    Exited,
    /// `setup` failed, so `run` never started.
    SetupFailed,
    /// It failed after the kernel killed one of its processes for lack of memory.
    OutOfMemory,
    /// The pod's disk was full when it failed.
    DiskFull,
    /// `max_hours` wound it down.
    Deadline,
    /// `max_cost_usd` wound it down.
    CostCap,
    /// `idle_timeout` wound it down.
    Idle,
    /// The user cancelled it.
    Cancelled,
    /// It vanished without an exit code, as when its container restarts. Only `restarts` reruns it.
    Lost,
    /// Its provider took its pod away.
    Evicted,
    /// It was wound down because another node of its group had ended, or had gone silent.
    Peer,
}

impl JobEnd {
    /// Whether the job exited by itself, with 0.
    pub fn is_success(self) -> bool {
        self == Self { exit_code: Some(0), cause: EndCause::Exited }
    }
}

impl EndCause {
    /// For a job that did not succeed.
    pub(crate) fn reason(self) -> Reason {
        match self {
            Self::Exited | Self::SetupFailed | Self::DiskFull => Reason::JobFailed,
            Self::OutOfMemory => Reason::OutOfMemory,
            Self::Deadline | Self::CostCap | Self::Idle => Reason::LimitReached,
            Self::Cancelled => Reason::Cancelled,
            Self::Lost | Self::Peer => Reason::PodLost,
            Self::Evicted => Reason::Evicted,
        }
    }

    pub(crate) fn limit(self) -> Option<Limit> {
        match self {
            Self::Deadline => Some(Limit::Deadline),
            Self::CostCap => Some(Limit::CostCap),
            _ => None,
        }
    }
}

impl fmt::Display for JobEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.cause {
            EndCause::Exited if self.exit_code == Some(0) => {
                return f.write_str("the job succeeded");
            }
            EndCause::Exited => "the job failed",
            EndCause::SetupFailed => "`setup` failed",
            EndCause::OutOfMemory => "the job ran out of memory and was killed",
            EndCause::DiskFull => "the job failed with the pod's disk full",
            EndCause::Deadline => return f.write_str("the job was stopped by `max_hours`"),
            EndCause::CostCap => return f.write_str("the job was stopped by `max_cost_usd`"),
            EndCause::Idle => return f.write_str("the job was stopped by `idle_timeout`"),
            EndCause::Cancelled => return f.write_str("the job was cancelled"),
            EndCause::Evicted => "the job's pod was evicted",
            EndCause::Peer => {
                return f
                    .write_str("the job was stopped, as another node had ended or gone silent");
            }
            EndCause::Lost => "the job was lost, as its container was restarted or stopped",
        })?;
        self.exit_code.map_or(Ok(()), |code| write!(f, " (exit code {code})"))
    }
}

/// What was brought home.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Results {
    /// The number of files and links.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
    /// True if they were verified against the pod's final state. False for copies made while the
    /// job ran, which are all that is left if its pod is lost.
    pub complete: bool,
}

impl Results {
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            files: self.files + other.files,
            bytes: self.bytes.saturating_add(other.bytes),
            complete: self.complete && other.complete,
        }
    }
}

/// An offer that was tried in vain.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setback {
    /// The type.
    pub gpu_type: String,
    /// What went wrong.
    pub reason: String,
    /// Whether a pod was made, and so billed.
    pub rented: bool,
}

/// Why a run ended without its job's results. Final.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[serde(tag = "kind", content = "detail", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Failure {
    /// No offer gave a working pod.
    #[error("{}", describe_setbacks(.0))]
    NoPod(Vec<Setback>),
    /// The provider refused to create any pod.
    #[error(transparent)]
    Provider(ProviderError),
    /// Something that overbrainer did not make has the name of the run's pod.
    #[error(
        "{what} called {name} exists without this run's marker, so it is not ours and was left alone"
    )]
    NameTaken {
        /// What it is.
        what: String,
        /// The name.
        name: PodName,
    },
    /// A pod was unusable in a way that another would be too.
    #[error("the pod was given back because {}: {detail}", .reason.describe())]
    Boot {
        /// The kind of fault.
        reason: DeleteReason,
        /// Its cause.
        detail: String,
    },
    /// The project could not be uploaded, or the job not started.
    #[error("{0}")]
    Launch(String),
    /// A limit was reached before the job started.
    #[error("{0} was reached before the job started")]
    Limit(Limit),
    /// The user ended the run before the job started.
    #[error("the run was ended before its job started")]
    Interrupted,
    /// The user had the pod deleted with its results.
    #[error("the pod was removed before its results were collected")]
    Removed,
    /// The pod went away before its results were collected.
    #[error("the pod is gone, and its results were not collected{}", .0.map(|limit| format!(" before {limit} was reached")).unwrap_or_default())]
    PodLost(Option<Limit>),
}

impl Failure {
    /// Its error code.
    pub fn reason(&self) -> Reason {
        match self {
            Self::NoPod(setbacks) if setbacks.iter().all(|setback| !setback.rented) => {
                Reason::InsufficientResources
            }
            Self::NoPod(_) | Self::Boot { .. } => Reason::PodFailed,
            Self::Provider(_) | Self::Launch(_) => Reason::LaunchFailed,
            Self::NameTaken { .. } => Reason::NameTaken,
            Self::Limit(_) | Self::PodLost(Some(_)) => Reason::LimitReached,
            Self::Interrupted | Self::Removed => Reason::Cancelled,
            Self::PodLost(None) => Reason::PodLost,
        }
    }
}

fn describe_setbacks(setbacks: &[Setback]) -> String {
    let rented = setbacks.iter().any(|setback| setback.rented);
    let mut text = String::from(if rented {
        "pod failed: a pod died or did not get ready"
    } else {
        "insufficient resources: no capacity for any pod that fits"
    });
    for same in setbacks.chunk_by(|a, b| a.reason == b.reason) {
        let types: Vec<_> = same.iter().map(|setback| setback.gpu_type.as_str()).collect();
        text += &format!("\n  {}: {}", types.join(", "), same[0].reason);
    }
    text
}

/// Why an unfinished run cannot go on for now. Attaching tries again.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[serde(tag = "kind", content = "detail", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Obstacle {
    /// The results do not fit on the local disk.
    #[error("the local disk is full: {0}")]
    LocalDiskFull(String),
    /// The results could not be downloaded and verified.
    #[error("the results could not be collected: {0}")]
    Collection(String),
    /// Collecting would spend past this limit, which only an explicit attach does.
    #[error("{0} was reached before the results were collected")]
    PastLimit(Limit),
    /// No pod could be started to collect from.
    #[error("the results cannot be reached at the moment: {0}")]
    CannotResume(String),
    /// The provider did not confirm a delete or a stop, or could not be asked.
    #[error("{0}")]
    Unconfirmed(String),
    /// The provider could not be asked, but the pod's watchdog has been told to delete it.
    #[error("{0}; its watchdog has been told to delete it")]
    LeftToWatchdog(String),
    /// The job is to be restarted, and this secret of it is not in the environment.
    #[error("the job cannot be restarted from here, as the secret `{0}` is not set")]
    MissingSecret(String),
    /// The pod cannot be seen, but it was made with other credentials or at another endpoint.
    #[error("the pod was made with another API key or endpoint, and cannot be seen with this one")]
    OtherAccount,
}
