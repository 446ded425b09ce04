//! The pods that exist now, and the jobs on them and waiting for them.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::Serialize;

use super::{FleetMachine, Resources};
use crate::contract::{ProviderError, Waiting};
use crate::ids::{PodId, PodName, RunId};
use crate::spec::Config;
use crate::units::Rate;

/// The fleet as the providers list it, joined with the run store.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Overview {
    /// When the providers were asked.
    pub at: Timestamp,
    /// Every pod that overbrainer made, by name.
    pub pods: Vec<FleetPod>,
    /// The jobs that have no pod yet, or one that waits for a machine.
    pub pending: Vec<FleetJob>,
    /// The machines of the providers that show theirs, such as a cluster's nodes, by name.
    pub nodes: Vec<FleetMachine>,
    /// The providers whose machines could not be listed, and why.
    pub unknown_nodes: BTreeMap<String, ProviderError>,
    /// The providers whose pods are unknown, and so missing from `pods`.
    pub unknown: Vec<UnknownProvider>,
    /// The providers that have no credentials, and no open run either.
    pub not_configured: Vec<String>,
    /// How many pods of the same accounts overbrainer did not make.
    pub foreign_pods: usize,
    /// What `pods` cost together, compute and storage.
    pub total_per_hour: Rate,
    /// Whether that is all: no provider and no running pod's price is unknown.
    pub total_is_complete: bool,
    /// The settings in force.
    pub settings: Settings,
}

/// A pod that overbrainer made.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FleetPod {
    /// Its name.
    pub name: PodName,
    /// The provider's id for it.
    pub id: PodId,
    /// Its provider.
    pub provider: String,
    /// Its GPU type or size.
    pub gpu_type: Option<String>,
    /// The run that made it.
    pub run: Option<RunId>,
    /// Its run or sweep, if that is on record.
    pub group: Option<Group>,
    /// Whether the provider may take it back, as it may not an on-demand pod.
    pub spot: bool,
    /// What it is doing.
    pub state: Activity,
    /// Why it is not up yet, if its provider says.
    pub waiting: Option<Waiting>,
    /// Its compute price while it runs.
    pub price: Option<Rate>,
    /// What it costs in its present state, compute and storage, as far as is known.
    pub cost_per_hour: Rate,
    /// The jobs on it that have not ended.
    pub jobs: Vec<FleetJob>,
    /// What it has, less [`Resources::OVERHEAD`].
    pub capacity: Resources,
    /// What its jobs asked for.
    pub requested: Resources,
    /// The capacity less the requests; nothing for a pod that is stopped or has failed.
    pub available: Resources,
}

impl FleetPod {
    /// Whether [`cost_per_hour`](Self::cost_per_hour) is all that it costs.
    pub fn is_priced(&self) -> bool {
        self.price.is_some() || matches!(self.state, Activity::Parked | Activity::Pending)
    }
}

/// What a pod is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Activity {
    /// No machine has room for it yet.
    Pending,
    /// It boots, or takes in the project.
    Starting,
    /// It runs jobs.
    Running,
    /// Its job has ended, and the results are on their way.
    Collecting,
    /// Its results are home, and it runs on.
    Kept,
    /// It is being parked or deleted.
    Stopping,
    /// It is stopped, and only its disk bills.
    Parked,
    /// The provider says that it will not run.
    Failed,
    /// Its run has no use for it.
    Leftover,
    /// This store has no record of it.
    Unrecorded,
}

impl Activity {
    /// Every activity.
    pub const ALL: &[Self] = &[
        Self::Pending,
        Self::Starting,
        Self::Running,
        Self::Collecting,
        Self::Kept,
        Self::Stopping,
        Self::Parked,
        Self::Failed,
        Self::Leftover,
        Self::Unrecorded,
    ];

    /// Whether the pod runs the user's work, or is about to.
    pub fn is_work(self) -> bool {
        matches!(self, Self::Starting | Self::Running)
    }
}

impl fmt::Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A run, or a sweep with all of its runs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Group {
    /// Its id.
    pub id: RunId,
    /// Its name.
    pub name: Option<String>,
    /// Whether it is a sweep.
    pub sweep: bool,
}

impl Group {
    /// Its name, or else its id.
    pub fn label(&self) -> &str {
        self.name.as_deref().unwrap_or(self.id.as_str())
    }
}

impl fmt::Display for Group {
    /// `run k3x9abcd (finetune)`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", if self.sweep { "sweep" } else { "run" }, self.id)?;
        self.name.iter().try_for_each(|name| write!(f, " ({name})"))
    }
}

/// A run's job, or one job of a sweep. Its variables are left out, since they may be private.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FleetJob {
    /// Its run or sweep.
    pub group: Group,
    /// Its place in the sweep, from 1.
    pub number: Option<usize>,
}

impl fmt::Display for FleetJob {
    /// The group's name or else its id, and then the number: `finetune #3`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.group.label())?;
        self.number.iter().try_for_each(|number| write!(f, " #{number}"))
    }
}

/// A provider that could not be asked.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct UnknownProvider {
    /// Its name.
    pub provider: String,
    /// Why.
    pub error: ProviderError,
    /// What its pods cost according to the run store.
    pub recorded_per_hour: Rate,
}

/// The settings in force. They hold no key, secret or value of a job's variable.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Settings {
    /// The folder of the run store.
    pub home: PathBuf,
    /// The providers that are in use.
    pub providers: Vec<String>,
    /// What is taken off each pod's capacity.
    pub overhead: Resources,
    /// The user's configuration.
    pub config: Config,
}
