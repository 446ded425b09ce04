//! Which nodes a job has, and what each is rented from.

use serde::{Deserialize, Serialize};

use crate::contract::Offer;
use crate::report::Role;
use crate::spec::{GpuSpec, JobSpec};
use crate::units::Rate;

/// The ranks of a job. They follow the order of the hostfile, so a launcher that has no slot there
/// comes last.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Formation {
    workers: u32,
    launcher: Launcher,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Launcher {
    None,
    OnFirstWorker,
    WithGpus,
    WithoutGpus,
}

/// The offers for one round, which are all in one place.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Choice {
    pub worker: Offer,
    /// For a launcher with a pod of its own.
    pub launcher: Option<Offer>,
}

impl From<Offer> for Choice {
    fn from(worker: Offer) -> Self {
        Self { worker, launcher: None }
    }
}

impl Choice {
    /// What all of its pods cost together.
    pub fn price(&self, workers: u32) -> Rate {
        let launcher = self.launcher.as_ref().map(Offer::total_price).unwrap_or_default();
        self.worker.total_price().times(workers.into()) + launcher
    }
}

impl Default for Formation {
    fn default() -> Self {
        Self { workers: 1, launcher: Launcher::None }
    }
}

impl Formation {
    pub fn of(spec: &JobSpec) -> Self {
        let launcher = match &spec.launcher_gpu {
            Some(gpu) if *gpu == GpuSpec::NONE => Launcher::WithoutGpus,
            Some(_) => Launcher::WithGpus,
            None if spec.launcher => Launcher::OnFirstWorker,
            None => Launcher::None,
        };
        Self { workers: spec.nodes, launcher }
    }

    pub fn workers(self) -> u32 {
        self.workers
    }

    /// The number of pods.
    pub fn count(self) -> u32 {
        self.workers + u32::from(self.launcher().is_some_and(|rank| !self.is_worker(rank)))
    }

    pub fn is_group(self) -> bool {
        self.count() > 1
    }

    pub fn launcher(self) -> Option<u32> {
        match self.launcher {
            Launcher::None => None,
            Launcher::OnFirstWorker | Launcher::WithGpus => Some(0),
            Launcher::WithoutGpus => Some(self.workers),
        }
    }

    /// The launcher, or else the first node.
    pub fn head(self) -> u32 {
        self.launcher().unwrap_or(0)
    }

    /// The first worker, which is rented first.
    pub fn lead(self) -> u32 {
        u32::from(self.launcher == Launcher::WithGpus)
    }

    pub fn is_worker(self, rank: u32) -> bool {
        (self.lead()..self.lead() + self.workers).contains(&rank)
    }

    /// Whether it has a line in the hostfile.
    pub fn has_slots(self, rank: u32) -> bool {
        self.is_worker(rank) || self.launcher == Launcher::WithGpus
    }

    pub fn roles(self, rank: u32) -> Vec<Role> {
        let launcher = (self.launcher() == Some(rank)).then_some(Role::Launcher);
        launcher.into_iter().chain(self.is_worker(rank).then_some(Role::Worker)).collect()
    }
}
