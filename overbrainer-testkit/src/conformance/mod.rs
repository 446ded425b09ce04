//! Checks that a [`Provider`] and a [`Transport`] keep their contracts, on real pods.
//!
//! ```no_run
//! # use overbrainer_runpod::Runpod as MyCloud;
//! use overbrainer_ssh::Ssh;
//! use overbrainer_testkit::conformance::Suite;
//!
//! # async fn test() -> Result<(), Box<dyn std::error::Error>> {
//! let suite = Suite::new("mycloud", MyCloud::from_env(), Ssh).job("gpu = 'none'".parse()?);
//! println!("{}", suite.check_provider().await?);
//! println!("{}", suite.check_transport().await?);
//! # Ok(())
//! # }
//! ```
//!
//! A suite rents the cheapest pods that fit its job, at most two at a time, and they bill as any
//! other. It touches no pod but those, and deletes them whether a check passes, fails, hangs or
//! panics. If the test itself is killed, those that can end themselves do so at the job's limit.

mod contract;
mod dialogue;
mod job;
mod mesh;
mod pod;
mod provider;
mod server;
mod transport;
mod trial;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use overbrainer_core::{Engine, JobSpec, Provider, Transport, Unattended, conformance as core};
use tempfile::TempDir;

pub use self::contract::{Breach, Contract, Report};
use self::trial::Trial;

/// The time limit of each pod, unless the job has its own.
const LIFE: Duration = Duration::from_secs(3600);

/// A provider with its transport, and how to test them.
pub struct Suite {
    engine: Engine,
    provider: Arc<dyn Provider>,
    transport: Arc<dyn Transport>,
    job: JobSpec,
    patience: Duration,
    skipped: BTreeSet<Contract>,
    cut: Option<Box<dyn Fn() + Send + Sync>>,
    /// Holds the engine's store, and the projects and results of jobs.
    folder: TempDir,
}

impl Suite {
    /// Takes what [`Engine::register`] takes.
    ///
    /// # Panics
    /// If no temporary folder can be made.
    pub fn new(
        name: &str,
        provider: impl Provider + 'static,
        transport: impl Transport + 'static,
    ) -> Self {
        let folder = tempfile::tempdir().expect("cannot make a temporary folder");
        let engine = Engine::open_at(folder.path().join("home")).expect("cannot make a run store");
        let engine = engine.register(name, provider, transport);
        let (provider, transport) = core::backend(&engine, name).expect("it was just registered");
        let mut job = JobSpec::default();
        job.provider = name.into();
        let (patience, skipped) = (Duration::from_secs(180), BTreeSet::new());
        Self { engine, provider, transport, job, patience, skipped, cut: None, folder }
    }

    /// Takes the hardware, image, provider's settings, limits and `boot_timeout` from this job.
    /// Without one, any GPU will do, and a pod lives for an hour at most.
    #[must_use]
    pub fn job(self, mut job: JobSpec) -> Self {
        job.provider = self.job.provider;
        Self { job, ..self }
    }

    /// How long one check may take, beside `boot_timeout` if it starts a pod. Three minutes unless
    /// set, since a new pod may be missing from the list for two.
    #[must_use]
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Leaves these checks out, and says so in the report. [`Contract::Offers`],
    /// [`Contract::Create`] and [`Contract::Boot`] are checked regardless: the rest need a pod.
    #[must_use]
    pub fn skip(mut self, contracts: impl IntoIterator<Item = Contract>) -> Self {
        self.skipped.extend(contracts);
        self
    }

    /// Gives a way to break or silence the connections that are open, which
    /// [`Contract::BrokenLink`] needs. New connections must work afterwards.
    #[must_use]
    pub fn cut_link_with(self, cut: impl Fn() + Send + Sync + 'static) -> Self {
        Self { cut: Some(Box::new(cut)), ..self }
    }

    /// Checks the provider, up to the first contract that it breaks. The transport must be sound.
    pub async fn check_provider(&self) -> Result<Report, Breach> {
        let trial = Trial::new(self);
        trial.conclude(provider::check(&trial).await).await
    }

    /// Checks the transport, up to the first contract that it breaks, on one pod of the provider.
    pub async fn check_transport(&self) -> Result<Report, Breach> {
        let trial = Trial::new(self);
        trial.conclude(transport::check(&trial).await).await
    }

    /// The job, less whatever would keep a pod, and with a limit.
    fn guarded_job(&self) -> JobSpec {
        let mut job = self.job.clone();
        job.max_hours.get_or_insert(LIFE);
        (job.keep_pod, job.unattended, job.allow_unguarded) = (false, Unattended::Park, true);
        job.nodes = 1;
        job
    }
}

/// The `local` provider, which is its own transport, with its pods in `folder`. For trying a
/// wrapper around a provider or a transport.
pub fn local(folder: &std::path::Path) -> impl Provider + Transport + Clone + use<> {
    core::local(folder)
}
