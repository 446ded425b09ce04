//! The nodes of a run, one by one and counted.

use serde::{Deserialize, Serialize};

use super::{JobEnd, PodSummary, Results, RunPhase};
use crate::contract::Waiting;

/// One node of a run.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct NodeStatus {
    /// Its number, from 0.
    pub rank: u32,
    /// What it is for. A launcher that shares the first worker's pod has both roles.
    pub roles: Vec<Role>,
    /// How far it has come.
    pub phase: RunPhase,
    /// Its present pod, or else its last.
    pub pod: Option<PodSummary>,
    /// Why its pod is not up yet.
    pub waiting: Option<Waiting>,
    /// How its part of the job ended.
    pub job: Option<JobEnd>,
    /// What was brought home from it.
    pub results: Option<Results>,
}

/// What a node is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// It alone runs the command, and starts the workers' processes.
    Launcher,
    /// It does the work.
    Worker,
}

impl std::fmt::Display for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// How the nodes of one [`Role`] stand. One that has no pod yet is in none of the counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct RoleCounts {
    /// Those that have a pod, and whose part of the job has not ended.
    pub active: u32,
    /// Those whose part succeeded. For the workers of a launcher, that is when the launcher's did.
    pub succeeded: u32,
    /// Those whose part failed or was wound down, or whose pod was lost.
    pub failed: u32,
    /// Those that were stopped because another node failed.
    pub stopped: u32,
}

/// The pods of a run that is starting, against those that it needs.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Muster {
    /// How many it needs.
    pub expected: u32,
    /// How many are ready.
    pub running: u32,
    /// How many are on their way, or yet to be asked for.
    pub pending: u32,
    /// How many have failed and are not being replaced yet.
    pub failed: u32,
    /// What each pending one waits for.
    pub waiting: Vec<WaitingNode>,
}

/// A node whose pod is not up yet.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct WaitingNode {
    /// Its rank.
    pub node: u32,
    /// Why.
    #[serde(flatten)]
    pub why: Waiting,
}
