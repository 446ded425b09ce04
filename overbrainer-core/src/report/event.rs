//! What subscribers are told about a run.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{JobEnd, Muster, Results};
use crate::ids::{PodId, PodName, RunId};
use crate::lifecycle::policy::Limit;
use crate::sweep::SweepJob;
use crate::units::{Rate, Usd, seconds};

/// An [`Event`] with its time and run. Serialises to one flat JSON object.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunEvent {
    /// When it happened; for a log, when it was read.
    pub at: Timestamp,
    /// The run.
    pub run: RunId,
    /// The rank that it is about, in a run of several nodes; none if it is about them all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<u32>,
    /// What happened.
    #[serde(flatten)]
    pub event: Event,
}

/// Something that happened in a run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// A pod moved on in its life.
    PodStatus(PodStatus),
    /// More or fewer of the pods are up, or one waits for another reason.
    Muster(Muster),
    /// A pod was lost, and the job starts again on new ones.
    Restarting {
        /// Which restart it is, from 1.
        restart: u32,
        /// How many there may be.
        of: u32,
        /// What happened.
        cause: String,
    },
    /// The project is on the pod, and `setup` and `run` have been started.
    JobStarted,
    /// The job's last process has ended.
    JobEnded(JobEnd),
    /// Outputs are on the local disk.
    Results(Results),
    /// A job of a sweep has moved on.
    Job(Box<SweepJob>),
    /// The job printed something. Chunks need not end with a line, but never split a character.
    /// With several nodes they do, unless the line is very long or the last.
    Log {
        /// Where it printed to.
        stream: LogStream,
        /// The bytes; in JSON, as text.
        #[serde(with = "lossy_text")]
        text: Vec<u8>,
    },
    /// A transfer moved on. A slow subscriber sees only the latest.
    Progress(Progress),
    /// Something that the user should know.
    Notice {
        /// A sentence.
        message: String,
    },
}

/// One of a job's two output streams.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogStream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

impl LogStream {
    pub(crate) const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];

    /// The name of its file, on the pod and at home.
    pub(crate) fn file_name(self) -> &'static str {
        match self {
            Self::Stdout => "stdout.log",
            Self::Stderr => "stderr.log",
        }
    }
}

/// How far a transfer has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// Which transfer.
    pub transfer: Transfer,
    /// The bytes that are in place.
    pub done: u64,
    /// All of its bytes.
    pub total: u64,
}

/// A direction of transfer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Transfer {
    /// The project, to the pod.
    Upload,
    /// The outputs, from the pod.
    Download,
}

/// A step in a pod's life.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum PodStatus {
    /// The create call is about to be made.
    Creating {
        /// The name that the pod will have.
        name: PodName,
        /// The type asked for.
        gpu_type: String,
    },
    /// That type could not be had; the next is tried.
    Unavailable {
        /// The type asked for.
        gpu_type: String,
        /// The provider's reason.
        reason: String,
    },
    /// The pod exists and bills.
    Created {
        /// The pod.
        pod_id: PodId,
        /// Its type.
        gpu_type: String,
        /// Where it is.
        data_center: Option<String>,
        /// Its compute price, as the provider reports it.
        cost_per_hour: Option<Rate>,
    },
    /// The pod has shown who it is, and its watchdog has proved its access.
    Ready {
        /// The pod.
        pod_id: PodId,
        /// How long it took to boot; in JSON, seconds.
        #[serde(with = "seconds")]
        after: Duration,
        /// When its compute billing ends at the latest; none if no limit applies.
        deadline: Option<Timestamp>,
    },
    /// The pod is being deleted.
    Deleting {
        /// The pod.
        pod_id: PodId,
        /// Why.
        reason: DeleteReason,
    },
    /// The provider no longer knows the pod.
    Deleted {
        /// The pod.
        pod_id: PodId,
        /// How long it was billed for; in JSON, seconds.
        #[serde(with = "seconds::optional")]
        uptime: Option<Duration>,
        /// What it cost, by our reckoning.
        estimated_spend: Option<Usd>,
    },
    /// The results are home and the pod runs on, as `keep_pod` asks.
    Kept {
        /// The pod.
        pod_id: PodId,
    },
    /// The pod is stopped, and only its disk bills.
    Parked {
        /// The pod.
        pod_id: PodId,
    },
}

/// Why a pod is deleted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeleteReason {
    /// Its results were downloaded and verified.
    Retrieved,
    /// It was not reachable in time, died while starting, or its GPUs do not work.
    NotReady,
    /// Its watchdog could not prove that it can delete it.
    Refused,
    /// Its boot script failed.
    BootstrapFailed,
    /// It answers, but our side cannot hold a connection.
    LocalSsh,
    /// The user interrupted before the job started.
    Interrupted,
    /// `max_hours` was reached.
    Deadline,
    /// `max_cost_usd` was reached.
    CostCap,
    /// The cost cap could not be handed to its watchdog.
    CostCapUnset,
    /// The user asked for it, or something failed after its creation.
    Requested,
    /// It is a second pod, left by a create call with an unclear outcome.
    Duplicate,
}

impl DeleteReason {
    /// The reason as a clause for the user.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Retrieved => "its results are home and verified",
            Self::NotReady => "it did not get ready",
            Self::Refused => "its watchdog could not prove that it can delete it",
            Self::BootstrapFailed => "its boot script failed",
            Self::LocalSsh => "it answers, but no connection to it holds",
            Self::Interrupted => "the run was interrupted before the job started",
            Self::Deadline => "the time limit was reached",
            Self::CostCap => "the cost limit was reached",
            Self::CostCapUnset => "its watchdog could not be given the cost limit",
            Self::Requested => "it is no longer wanted",
            Self::Duplicate => "it is a duplicate from an unclear create call",
        }
    }
}

impl From<Limit> for DeleteReason {
    fn from(limit: Limit) -> Self {
        match limit {
            Limit::Deadline => Self::Deadline,
            Limit::CostCap => Self::CostCap,
        }
    }
}

mod lossy_text {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&String::from_utf8_lossy(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
        String::deserialize(from).map(String::into_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_one_flat_object_in_snake_case() {
        let status = PodStatus::Deleting { pod_id: "p".into(), reason: DeleteReason::CostCap };
        let event = RunEvent {
            at: Timestamp::UNIX_EPOCH,
            run: "r".into(),
            node: None,
            event: Event::PodStatus(status),
        };
        let json = r#"{"at":"1970-01-01T00:00:00Z","run":"r","event":"pod_status","status":"deleting","pod_id":"p","reason":"cost_cap"}"#;
        assert_eq!(serde_json::to_string(&event).unwrap(), json);
        assert_eq!(serde_json::from_str::<RunEvent>(json).unwrap(), event);
    }
}
