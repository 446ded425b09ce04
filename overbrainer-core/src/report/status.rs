//! A run at a glance.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Condition, Failure, JobEnd, NodeStatus, Obstacle, Results, Role, RoleCounts};
use crate::ids::{PodId, PodName, RunId};
use crate::lifecycle::policy::Limits;
use crate::units::{Rate, Usd, seconds};

/// A run as its record has it. The provider is not asked, so a run that nobody drives may have
/// moved on.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RunStatus {
    /// Its id.
    pub id: RunId,
    /// Its name.
    pub name: Option<String>,
    /// The sweep whose jobs its pod runs.
    pub sweep: Option<RunId>,
    /// Its provider.
    pub provider: String,
    /// When it was started.
    pub created_at: Timestamp,
    /// How far it has come.
    pub phase: RunPhase,
    /// Whether a process is driving it.
    pub driven: bool,
    /// Whether a pod of it may still exist, or its results are yet to be collected.
    pub open: bool,
    /// Its present pod, or else its last. Of several, it is one that still exists, if any does.
    pub pod: Option<PodSummary>,
    /// What its pods cost at present, compute and storage.
    pub cost_per_hour: Rate,
    /// The time billed for all of its pods; in JSON, seconds.
    #[serde(with = "seconds")]
    pub billed: Duration,
    /// What they have cost. Where a pod ended unobserved, the most that it can have cost.
    pub estimated_spend: Usd,
    /// Its limits.
    pub limits: Limits,
    /// When its pods' compute billing ends at the latest.
    pub deadline: Option<Timestamp>,
    /// How the job ended.
    pub job: Option<JobEnd>,
    /// What was brought home.
    pub results: Option<Results>,
    /// The folder for the results.
    pub results_dir: PathBuf,
    /// Why it ended without results.
    pub failure: Option<Failure>,
    /// Why it cannot go on for now.
    pub obstacle: Option<Obstacle>,
    /// What holds for it, oldest first.
    pub conditions: Vec<Condition>,
    /// How its nodes stand, for each role that it has.
    pub roles: BTreeMap<Role, RoleCounts>,
    /// Its present nodes, by rank. Those that have not been asked for yet are missing.
    pub nodes: Vec<NodeStatus>,
    /// Of several nodes, the one that was lost, or else the first to fail.
    pub failed_node: Option<u32>,
    /// How often its job has been restarted.
    pub restarts: u32,
}

impl RunStatus {
    /// Whether the job exited with 0 and its results are home.
    pub fn succeeded(&self) -> bool {
        self.job.is_some_and(JobEnd::is_success)
            && self.results.is_some_and(|results| results.complete)
    }

    /// The same, as if the node with that pod were its only one.
    pub(crate) fn seen_from(self, pod: &PodId) -> Self {
        let holds_it = |node: &&NodeStatus| node.pod.as_ref().is_some_and(|own| own.id == *pod);
        match self.nodes.iter().find(holds_it).cloned() {
            Some(NodeStatus { phase, pod, job, results, .. }) => {
                Self { phase, pod, job, results, ..self }
            }
            None => self,
        }
    }

    /// Whether a driver in [`Mode::Background`](crate::Mode::Background) would have work to do.
    pub fn wants_driver(&self) -> bool {
        let resting = matches!(self.phase, RunPhase::Kept | RunPhase::Parked);
        let uncollected = self.results.is_none();
        match &self.obstacle {
            None => self.open && (uncollected || !resting),
            Some(obstacle) => matches!(obstacle, Obstacle::Unconfirmed(_)),
        }
    }
}

/// How far a run has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RunPhase {
    /// A pod is being asked for.
    Creating,
    /// Its pod is starting.
    Booting,
    /// The project is on its way.
    Uploading,
    /// The job runs.
    Running,
    /// The results are on their way.
    Collecting,
    /// The results are home, and the pod runs on.
    Kept,
    /// Its pod is being stopped.
    Parking,
    /// No compute runs, and a stopped pod or a network volume holds the job's folder.
    Parked,
    /// Compute is being started again, to collect.
    Resuming,
    /// Its pod is being deleted.
    Deleting,
    /// It has no pod, and its job is to start again.
    Restarting,
    /// It is over.
    Done,
}

impl std::fmt::Display for RunPhase {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A run's pod.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PodSummary {
    /// The provider's id.
    pub id: PodId,
    /// Its name.
    pub name: PodName,
    /// Its type, with the number of GPUs if there are several.
    pub gpu: String,
    /// Where it is.
    pub data_center: Option<String>,
    /// Its compute price.
    pub price: Rate,
    /// What became of it.
    pub state: PodFate,
}

/// What became of a pod.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PodFate {
    /// It bills compute.
    Running,
    /// It bills storage only.
    Parked,
    /// It was seen to be gone.
    Deleted,
    /// Its record was closed without knowing.
    Forgotten,
}
