//! What the user asks for: the job, the pod that it needs, and its limits.

mod config;
mod file;
mod gpu;
mod keys;
mod schema;
mod values;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use config::{Config, Override, ProviderConfig, Share};
pub use gpu::GpuSpec;
pub(crate) use gpu::Label;
pub use keys::{Key, KeyKind};

use crate::lifecycle::policy::Limits;
use crate::units::{Rate, Size, Usd};

const MOST_RESTARTS: u32 = 100;

/// One job. Each field but `project` and `out` is a key of the job file, under the same name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct JobSpec {
    /// The folder that is uploaded, and in whose copy the job starts.
    pub project: PathBuf,
    /// Where results land. By default `overbrainer-results/<run-id>` in the current folder.
    pub out: Option<PathBuf>,
    /// A name to call the run by, besides its id.
    pub name: Option<String>,
    /// The name under which the provider is registered with the engine.
    pub provider: String,
    /// GPU choices, tried in order. Empty means one GPU of any kind.
    pub gpu: Vec<GpuSpec>,
    /// The fewest CPU cores.
    pub cpus: Option<u32>,
    /// The least memory.
    pub memory: Option<Size>,
    /// The size of the disk that holds the project, the outputs and the log.
    pub disk: Option<Size>,
    /// The highest compute price of a pod.
    pub max_price: Option<Rate>,
    /// The longest time from the first create call to the end of compute billing.
    pub max_hours: Option<Duration>,
    /// The most that the run may cost, over all of its attempts.
    pub max_cost_usd: Option<Usd>,
    /// A shell script that runs before `run`. What it writes does not count as an output.
    pub setup: Option<String>,
    /// The job itself.
    pub run: Option<Command>,
    /// What to bring home, as patterns in `.gitignore` syntax. Empty means whatever `run` wrote.
    pub outputs: Vec<String>,
    /// Environment variables for `setup` and `run`.
    pub env: BTreeMap<String, String>,
    /// Variables to hand over from the caller's environment without storing them.
    pub secrets: Vec<String>,
    /// The container image. The provider chooses a default.
    pub image: Option<String>,
    /// The lowest CUDA version of the host, as `major.minor`.
    pub min_cuda: Option<String>,
    /// The data centers that may host the pod. Empty means any.
    pub data_centers: Vec<String>,
    /// The network volume or Kubernetes claim to work on.
    pub volume: Option<String>,
    /// Ignored files to upload all the same.
    pub include: Vec<String>,
    /// Files to leave at home.
    pub exclude: Vec<String>,
    /// Ports of the pod to forward to localhost while attached.
    pub ports: Vec<PortForward>,
    /// Never delete the pod automatically once its job has started.
    pub keep_pod: bool,
    /// Wind the job down once its GPUs and its log have both been idle this long.
    pub idle_timeout: Option<Duration>,
    /// How long a pod may take to get ready, and may wait for a silent client before the job.
    pub boot_timeout: Duration,
    /// How long a finished job waits for its results to be collected.
    pub retrieve_grace: Duration,
    /// What happens to a pod whose results nobody collects.
    pub unattended: Unattended,
    /// Accept paid pods that cannot end themselves, and so bill on if the client dies.
    pub allow_unguarded: bool,
    /// How many pods work on the job together.
    pub nodes: u32,
    /// Run `run` on one node only, which reaches the others as `mpirun` does.
    pub launcher: bool,
    /// Give the launcher a pod of its own, with these GPUs. It implies `launcher`.
    pub launcher_gpu: Option<GpuSpec>,
    /// How often the job is started again after a pod is evicted or lost.
    pub restarts: u32,
    /// Variables with several values each. A sweep runs the job once for each combination.
    pub matrix: BTreeMap<String, Vec<String>>,
    /// Each provider's own settings, by provider name.
    pub providers: BTreeMap<String, serde_json::Map<String, serde_json::Value>>,
}

/// What a job runs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// A script for `bash -e`, or `sh -e` where the image has no bash.
    Script(String),
    /// A program and its arguments, passed word for word.
    Words(Vec<String>),
}

impl Command {
    pub(crate) fn words(&self) -> &[String] {
        match self {
            Self::Script(script) => std::slice::from_ref(script),
            Self::Words(words) => words,
        }
    }
}

/// What happens to a pod whose results nobody collects.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unattended {
    /// Stop it, which ends compute billing and keeps its disk.
    Park,
    /// Delete it, results and all.
    Delete,
}

/// A port of the pod, and the port on localhost that leads to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortForward {
    /// The port on localhost.
    pub local: u16,
    /// The port on the pod.
    pub remote: u16,
}

/// A job file or a setting that cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}{message}", .place.as_ref().map(|place| format!("{place}: ")).unwrap_or_default())]
pub struct SpecError {
    place: Option<String>,
    message: String,
}

impl SpecError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { place: None, message: message.into() }
    }

    /// The same, as an error in that file.
    pub(crate) fn within(self, file: &std::path::Path) -> Self {
        Self { place: Some(file.display().to_string()), ..self }
    }
}

impl Default for JobSpec {
    fn default() -> Self {
        Self {
            project: ".".into(),
            out: None,
            name: None,
            provider: "runpod".into(),
            gpu: Vec::new(),
            cpus: None,
            memory: None,
            disk: None,
            max_price: None,
            max_hours: None,
            max_cost_usd: None,
            setup: None,
            run: None,
            outputs: Vec::new(),
            env: BTreeMap::new(),
            secrets: Vec::new(),
            image: None,
            min_cuda: None,
            data_centers: Vec::new(),
            volume: None,
            include: Vec::new(),
            exclude: Vec::new(),
            ports: Vec::new(),
            keep_pod: false,
            idle_timeout: None,
            boot_timeout: Duration::from_secs(15 * 60),
            retrieve_grace: Duration::from_secs(5 * 60),
            unattended: Unattended::Park,
            allow_unguarded: false,
            nodes: 1,
            launcher: false,
            launcher_gpu: None,
            restarts: 0,
            matrix: BTreeMap::new(),
            providers: BTreeMap::new(),
        }
    }
}

impl JobSpec {
    /// A job that runs the shell script `run` in a copy of `project`, with every default.
    pub fn new(project: impl Into<PathBuf>, run: impl Into<String>) -> Self {
        Self { project: project.into(), run: Some(Command::Script(run.into())), ..Self::default() }
    }

    pub(crate) fn limits(&self) -> Limits {
        Limits { time: self.max_hours, cost: self.max_cost_usd }
    }

    /// How many pods it takes at one time: its nodes, and a launcher's own.
    pub fn pods(&self) -> u32 {
        self.nodes.saturating_add(self.launcher_gpu.is_some().into())
    }

    /// How many jobs its matrix stands for.
    pub fn combinations(&self) -> usize {
        self.matrix.values().map(Vec::len).fold(1, usize::saturating_mul)
    }

    fn check_nodes(&self) -> Result<(), SpecError> {
        values::nodes(self.nodes).map_err(|error| SpecError::new(error.0))?;
        Err(SpecError::new(match self {
            _ if self.restarts > MOST_RESTARTS => {
                format!("`restarts` can be {MOST_RESTARTS} at most")
            }
            Self { keep_pod: true, restarts: 1.., .. } => {
                "a restart deletes the job's pods, so `restarts` cannot go with `keep_pod`".into()
            }
            _ => return Ok(()),
        }))
    }

    /// Checks what no single key can, and what a caller who fills in the fields bypasses.
    pub(crate) fn validate(&self) -> Result<(), SpecError> {
        let words = self.run.as_ref().map(Command::words).unwrap_or_default();
        if words.iter().all(|word| word.trim().is_empty()) {
            return Err(SpecError::new("there is nothing to run: set `run`, or give a command"));
        }
        for text in words
            .iter()
            .chain(&self.setup)
            .chain(self.env.values())
            .chain(self.matrix.values().flatten())
        {
            values::passable(text)
                .map_err(|error| SpecError::new(format!("a script or variable {error}")))?;
        }
        for name in self.env.keys().chain(&self.secrets).chain(self.matrix.keys()) {
            values::variable_name(name).map_err(|error| SpecError::new(error.0))?;
        }
        if let Some(name) = self.secrets.iter().find(|name| self.env.contains_key(*name)) {
            return Err(SpecError::new(format!("`{name}` is in both `env` and `secrets`")));
        }
        if let Some(name) = self.secrets.iter().find(|name| self.matrix.contains_key(*name)) {
            return Err(SpecError::new(format!("`{name}` is in both `matrix` and `secrets`")));
        }
        if let Some((name, _)) = self.matrix.iter().find(|(_, values)| values.is_empty()) {
            return Err(SpecError::new(format!("`{name}` in `matrix` has no values")));
        }
        self.check_nodes()?;
        let spans =
            [self.max_hours, self.idle_timeout, Some(self.boot_timeout), Some(self.retrieve_grace)];
        spans.into_iter().flatten().try_for_each(|span| {
            values::bounded(span).map(drop).map_err(|error| SpecError::new(error.0))
        })
    }
}

/// The candidate that `typed` most likely is a slip for.
pub(crate) fn closest<'a>(
    typed: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let typed: String = typed.to_lowercase().chars().take(100).collect();
    candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&typed, &candidate.to_lowercase()), candidate))
        .filter(|(likeness, _)| *likeness > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}
