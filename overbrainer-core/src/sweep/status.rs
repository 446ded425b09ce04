//! A sweep and its jobs at a glance.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::ids::RunId;
use crate::lifecycle::policy::{Limit, Limits};
use crate::report::{JobEnd, Results, RunStatus};
use crate::units::{Usd, seconds};

/// A sweep as its record has it.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SweepStatus {
    /// Its id, which no run has.
    pub id: RunId,
    /// The name that its jobs share, if they do.
    pub name: Option<String>,
    /// When it was started.
    pub created_at: Timestamp,
    /// Whether a process is driving it.
    pub driven: bool,
    /// Whether jobs or pods of it remain.
    pub open: bool,
    /// Whether the user has cancelled it.
    pub cancelled: bool,
    /// Its limits.
    pub limits: Limits,
    /// The limit that has cut it short.
    pub limit_reached: Option<Limit>,
    /// Why queued jobs get no further pods. Attaching tries again.
    pub held_up: Option<String>,
    /// What all of its pods have cost.
    pub estimated_spend: Usd,
    /// The folder that holds each job's [`folder`](SweepJob::folder).
    pub results_dir: PathBuf,
    /// Its jobs, in order.
    pub jobs: Vec<SweepJob>,
    /// The run of each pod that it has rented, oldest first.
    pub workers: Vec<RunStatus>,
}

impl SweepStatus {
    /// Whether a driver in [`Mode::Background`](crate::Mode::Background) would have work to do.
    pub fn wants_driver(&self) -> bool {
        let mut open = self.workers.iter().filter(|worker| worker.open).peekable();
        self.open
            && ((open.peek().is_none() && self.held_up.is_none())
                || open.any(RunStatus::wants_driver))
    }
}

/// One job of a sweep.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SweepJob {
    /// Its place in the sweep, from 1.
    pub number: usize,
    /// Its job file's `name`, in a sweep of several files.
    pub name: Option<String>,
    /// Its combination of the `matrix`.
    pub parameters: BTreeMap<String, String>,
    /// The name of its results folder.
    pub folder: String,
    /// Which of the sweep's job files it comes from, from 0.
    pub template: usize,
    /// How often it has been given to a pod.
    pub attempts: u32,
    /// How it stands.
    #[serde(flatten)]
    pub state: JobState,
}

/// How a job of a sweep stands.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
#[non_exhaustive]
pub enum JobState {
    /// It waits for a pod.
    Queued,
    /// It has been given to a pod.
    Running {
        /// That pod's run.
        worker: RunId,
        /// When.
        since: Timestamp,
    },
    /// It has ended on a pod.
    Ended {
        /// That pod's run.
        worker: RunId,
        /// How.
        #[serde(flatten)]
        end: JobEnd,
        /// How long it ran; in JSON, seconds.
        #[serde(with = "seconds")]
        time: Duration,
        /// What its pod cost in that time.
        cost: Usd,
        /// What was brought home; none while that is under way.
        results: Option<Results>,
    },
    /// It will not be run, or not again.
    Dropped {
        /// Why.
        reason: String,
    },
}

impl SweepJob {
    /// Whether it exited with 0 and its results are home.
    pub fn succeeded(&self) -> bool {
        matches!(&self.state, JobState::Ended { end, results: Some(_), .. } if end.is_success())
    }

    /// The run of the pod that it is on, until its results are home.
    pub fn worker(&self) -> Option<&RunId> {
        match &self.state {
            JobState::Running { worker, .. } | JobState::Ended { worker, results: None, .. } => {
                Some(worker)
            }
            _ => None,
        }
    }
}
