//! The engine: it plans runs, drives them, and answers questions about them.

mod access;
mod attach;
mod bus;
mod choices;
mod clock;
#[cfg(feature = "conformance")]
pub mod conformance;
mod driver;
mod effects;
mod error;
mod events;
mod handle;
mod inventory;
mod overview;
mod plan;
mod sizes;
mod sweeps;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use etcetera::BaseStrategy;

pub use attach::Removal;
pub(crate) use bus::{Bus, Reporter};
pub use error::Error;
pub use events::Events;
pub use handle::{Control, Run};
pub use inventory::{Cleanup, FoundPod, Inventory, Standing};
pub use plan::Plan;
pub use sweeps::{Sweep, SweepPlan};

pub(crate) use self::clock::Clock;
use crate::contract::{Needs, Offer, Provider, Transport};
use crate::ids::RunId;
use crate::lifecycle::Crew;
use crate::local::Local;
use crate::remote::workload::Workload;
use crate::report::RunStatus;
use crate::spec::{JobSpec, SpecError, closest};
use crate::store::{DriverLock, Heading, Record, Store, StoreError};

/// Runs jobs on the providers that are registered with it. Cheap to clone.
///
/// Any number of engines, in any number of processes, can share one home folder.
#[derive(Clone)]
pub struct Engine {
    store: Store,
    backends: BTreeMap<String, Backend>,
    clock: Clock,
    /// Does the work on pods in place of the transport.
    stand_in: Option<Arc<dyn Workload>>,
}

#[derive(Clone)]
struct Backend {
    provider: Arc<dyn Provider>,
    transport: Arc<dyn Transport>,
}

impl Engine {
    /// An engine on the user's own run store: in `OVERBRAINER_HOME`, or else in the platform's
    /// folder for application data.
    pub fn open() -> Result<Self, Error> {
        if let Some(home) = std::env::var_os("OVERBRAINER_HOME").filter(|home| !home.is_empty()) {
            return Self::open_at(PathBuf::from(home));
        }
        let folders = etcetera::base_strategy::choose_native_strategy()
            .map_err(|error| StoreError::from(format!("{error}; set OVERBRAINER_HOME")))?;
        Self::open_at(folders.data_dir().join("overbrainer"))
    }

    /// An engine on the run store in `home`, which is made if need be. It knows only `local`.
    pub fn open_at(home: impl AsRef<Path>) -> Result<Self, Error> {
        let home = std::path::absolute(home).map_err(StoreError::from)?;
        let local = Local::new(&home);
        let engine = Self {
            store: Store::open(&home)?,
            backends: BTreeMap::new(),
            clock: Clock::System,
            stand_in: None,
        };
        Ok(engine.register("local", local.clone(), local))
    }

    /// Adds a provider, and the transport that reaches its pods, under the name that jobs choose
    /// it by. Runs store that name, so it must mean the same in every program that attaches to them.
    #[must_use]
    pub fn register(
        mut self,
        name: &str,
        provider: impl Provider + 'static,
        transport: impl Transport + 'static,
    ) -> Self {
        self.backends.insert(
            name.into(),
            Backend { provider: Arc::new(provider), transport: Arc::new(transport) },
        );
        self
    }

    /// Puts the engine on Tokio's clock, which stood at `time` at `instant`, and has `workload` do
    /// all the work on pods. Projects are then not read, and `local` is no longer known.
    #[cfg(any(test, feature = "simulation"))]
    #[must_use]
    pub fn simulate(
        mut self,
        instant: tokio::time::Instant,
        time: jiff::Timestamp,
        workload: Arc<dyn Workload>,
    ) -> Self {
        self.backends.remove("local");
        Self { clock: Clock::Virtual(instant, time), stand_in: Some(workload), ..self }
    }

    /// The folder of the run store.
    pub fn home(&self) -> &Path {
        self.store.home()
    }

    /// The names of the registered providers.
    pub fn providers(&self) -> impl Iterator<Item = &str> {
        self.backends.keys().map(String::as_str)
    }

    fn backend(&self, name: &str) -> Result<&Backend, SpecError> {
        self.backends.get(name).ok_or_else(|| {
            let known = || self.providers();
            SpecError::new(match closest(name, known()) {
                Some(meant) => format!("unknown provider `{name}`; did you mean `{meant}`?"),
                None => format!(
                    "unknown provider `{name}`; there are {}",
                    Vec::from_iter(known()).join(", ")
                ),
            })
        })
    }

    /// The offers that fit the hardware which `spec` asks for, in the order that a run tries them.
    /// Where the [settings](Self::config) state a price, they carry that one.
    pub async fn offers(&self, spec: &JobSpec) -> Result<Vec<Offer>, Error> {
        let needs = Needs::from(spec);
        let catalog = self.for_rent(&spec.provider, &needs).await?;
        let shown =
            |size: &crate::planner::PodSize| Offer { price: size.price, ..size.offer.clone() };
        Ok(catalog.rank(&needs)?.into_iter().map(shown).collect())
    }

    /// The run or sweep with that id, unique prefix of an id, or name. Of several with one name, it is the
    /// open one, or else the newest.
    pub fn find(&self, text: &str) -> Result<RunId, Error> {
        match <[RunId; 1]>::try_from(self.store.find(text)?) {
            Ok([run]) => Ok(run),
            Err(none) if none.is_empty() => Err(Error::NoSuchRun(text.into())),
            Err(several) => Err(Error::AmbiguousRun(text.into(), several)),
        }
    }

    /// A run, as its record has it.
    pub fn status(&self, run: &RunId) -> Result<RunStatus, Error> {
        let record = self.record(run)?;
        Ok(self.summarise(&record.heading, &record.state))
    }

    /// Every open run and the `recent` newest, newest first.
    pub fn runs(&self, recent: usize) -> Result<Vec<RunStatus>, Error> {
        Ok(self.store.list(recent, |heading, state| self.summarise(&heading, &state))?)
    }

    /// Whether some process is driving that run or sweep.
    pub fn is_driven(&self, id: &RunId) -> bool {
        DriverLock::is_held(&self.store.folder(id))
    }

    /// The job that a run was started with.
    pub fn job(&self, run: &RunId) -> Result<JobSpec, Error> {
        Ok(self.record(run)?.spec)
    }

    fn record(&self, run: &RunId) -> Result<Record, Error> {
        match self.store.record(run)? {
            Some(record) => Ok(record),
            None if self.store.sweep_of(run)?.is_some() => Err(Error::Sweep(run.clone())),
            None => Err(Error::NoSuchRun(run.to_string())),
        }
    }

    fn summarise(&self, heading: &Heading, state: &Crew) -> RunStatus {
        let driven = state.is_open() && self.is_driven(&heading.id);
        state.status(heading, driven, self.clock.now())
    }
}
