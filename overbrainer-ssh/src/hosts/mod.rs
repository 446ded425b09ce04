//! The `hosts` provider: a pod is a folder, some processes and some GPUs on a machine of the user's.

mod access;
mod calls;
mod create;
mod destination;
mod notes;
mod offers;
mod pods;
mod report;
mod settings;
mod transport;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use overbrainer_core::kit::{printable, quote};
use overbrainer_core::{
    Console, CreateError, Needs, Offer, PodId, PodInfo, PodName, PodRequest, Provider,
    ProviderConfig, ProviderError, Site,
};
use serde_json::{Map, Value};

use self::access::Access;
use self::calls::Calls;
use self::destination::Destination;
use self::notes::Notes;
use self::settings::{Host, Settings};

/// Where `host.sh` keeps pods and their jobs, from the home folder.
const PODS: &str = ".overbrainer/pods";
const JOBS: &str = ".overbrainer/jobs";

/// The user's own machines, as both a [`Provider`] and its [`Transport`](overbrainer_core::Transport).
///
/// It reaches them as the user's `ssh` would, and needs OpenSSH's client to read the config. Clones
/// share their connections, which belong to the tokio runtime that opened them.
///
/// ```no_run
/// use overbrainer_core::Engine;
/// use overbrainer_ssh::Hosts;
///
/// let engine = Engine::open()?;
/// let hosts = Hosts::new(engine.provider_config("hosts"), engine.home().join("hosts"));
/// let engine = engine.register("hosts", hosts.clone(), hosts);
/// # Ok::<(), overbrainer_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Hosts(Arc<Shared>);

struct Shared {
    config: ProviderConfig,
    calls: Calls,
    notes: Notes,
    /// The way to each listed pod. Another client may have made it, under an alias that we lack.
    listed_by: Mutex<BTreeMap<PodId, Destination>>,
}

impl Hosts {
    /// The machines that `config` or a job names. In `folder` it notes which of them hold pods, so
    /// each run store needs one that lasts as long as the store. It does nothing until first use.
    pub fn new(config: ProviderConfig, folder: impl Into<PathBuf>) -> Self {
        Self::of(std::env::home_dir(), config, folder.into())
    }

    /// The same, with the `.ssh` folder in `home` in place of the user's own.
    pub fn with_home(
        config: ProviderConfig,
        folder: impl Into<PathBuf>,
        home: impl Into<PathBuf>,
    ) -> Self {
        Self::of(Some(home.into()), config, folder.into())
    }

    fn of(home: Option<PathBuf>, config: ProviderConfig, folder: PathBuf) -> Self {
        let notes = Notes(folder.join("pods"));
        let calls = Calls::new(Access::new(home, folder));
        Self(Arc::new(Shared { config, calls, notes, listed_by: Mutex::default() }))
    }

    fn chosen(&self, job: &Map<String, Value>) -> Result<Vec<Host>, ProviderError> {
        let config = read_config(&self.0.config.read()?)?;
        let refused =
            |error| ProviderError::Refused(format!("the job's [providers.hosts]: {error}"));
        Ok(Settings::read(job).map_err(refused)?.chosen(&config))
    }

    async fn change(&self, verb: &str, pod: &PodId) -> Result<(), ProviderError> {
        let unknown = || ProviderError::Refused(format!("no host has a pod {pod}"));
        self.about_pod(verb, pod).await?.map(drop).ok_or_else(unknown)
    }
}

impl fmt::Debug for Hosts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hosts").finish_non_exhaustive()
    }
}

#[async_trait]
impl Provider for Hosts {
    /// A pod's id says where it is, and a note which machine that was.
    fn account(&self) -> Result<String, ProviderError> {
        Ok("hosts".into())
    }

    fn is_in_use(&self) -> bool {
        self.0.config.read().is_ok_and(|table| !table.is_empty())
            || !self.0.notes.all().is_ok_and(|notes| notes.is_empty())
    }

    async fn offers(&self, needs: &Needs) -> Result<Vec<Offer>, ProviderError> {
        self.find_offers(needs).await
    }

    fn site(&self, name: &PodName) -> Site {
        let place = |part| format!("~/{PODS}/{name}/{part}");
        let variables = format!("ob_name={} ob_root={}", quote(name.as_str()), root(name));
        Site {
            // Beside those of other pods, where the engine can put a link for `mpirun`.
            folder: format!("~/{JOBS}/{name}"),
            // Not in memory: systemd empties a user's part of that when the last login ends.
            scratch: place("scratch"),
            cache: place("cache"),
            script: format!("{variables}\n{}", include_str!("pod.sh")),
        }
    }

    async fn create(&self, request: &PodRequest) -> Result<PodInfo, CreateError> {
        self.create_pod(request).await
    }

    async fn inspect(&self, pod: &PodId) -> Result<Option<PodInfo>, ProviderError> {
        let answer = self.about_pod("inspect", pod).await?;
        Ok(answer.and_then(|(host, report)| report.pods(&host).pop()))
    }

    async fn list(&self) -> Result<Vec<PodInfo>, ProviderError> {
        self.list_pods().await
    }

    async fn delete(&self, pod: &PodId) -> Result<(), ProviderError> {
        self.about_pod("delete", pod).await.map(drop)
    }

    async fn park(&self, pod: &PodId) -> Result<(), ProviderError> {
        self.change("park", pod).await
    }

    async fn resume(&self, pod: &PodId, _: Duration) -> Result<(), ProviderError> {
        self.change("resume", pod).await
    }

    async fn console(&self, pod: &PodId) -> Result<Console, ProviderError> {
        let answer = self.about_pod("console", pod).await?;
        let lines = answer.iter().flat_map(|(_, report)| report.texts("console"));
        Ok(Console { container: lines.map(String::from).collect(), ..Console::default() })
    }
}

fn read_config(table: &Map<String, Value>) -> Result<Settings, ProviderError> {
    let refused =
        |error| ProviderError::Refused(format!("[providers.hosts] in config.toml: {error}"));
    Settings::read(table).map_err(refused)
}

/// A pod's folder, as one shell word.
fn root(name: &PodName) -> String {
    format!("\"$HOME\"/{PODS}/{}", quote(name.as_str()))
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
