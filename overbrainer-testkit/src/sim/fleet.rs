//! A sweep without faults under Runpod's quotas of requests, to be measured.

use std::sync::Arc;
use std::time::Duration;

use overbrainer_core::{SweepSpec, SweepStatus, Usd};

use super::audit::Audit;
use super::quotas::Quotas;
use super::scenario::{PARKS, Scenario, offer};
use super::sweep_audit::SweepAudit;
use super::sweeps::copies;
use super::verdict::{Failure, Fallible};
use super::world::{Job, World};
use super::{Cloud, Ms, SECOND, millis};

/// Equal jobs on pods of $2 an hour, whose provider has a timer of its own.
#[derive(Debug, Clone, Copy)]
pub struct Fleet {
    /// How many jobs there are.
    pub jobs: usize,
    /// How long each runs.
    pub job: Duration,
    /// How many pods may run at once.
    pub pods: u32,
    /// How long a pod takes to pull its image.
    pub pull: Duration,
    /// The sweep's `max_cost_usd`.
    pub cap: Usd,
}

/// How a [`Fleet`] did.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct FleetReport {
    /// The sweep at its end.
    pub status: SweepStatus,
    /// How long it took.
    pub time: Duration,
    /// The pods that were made.
    pub pods: usize,
    /// Those of them that still exist.
    pub pods_left: usize,
    /// What they cost.
    pub bill: Usd,
    /// The requests to the provider.
    pub requests: u32,
    /// Those of them that were over a quota.
    pub over_quota: u32,
    /// The share of the billed time after boot that pods spent in jobs.
    pub busy: f64,
}

impl Fleet {
    /// Plays it out on this thread, which must not be in a Tokio runtime.
    pub fn run(&self) -> Result<FleetReport, Failure> {
        let play = || {
            let home = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir())?;
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            fastrand::seed(0);
            runtime.enable_time().start_paused(true).build()?.block_on(self.play(home.path()))
        };
        play().map_err(|cause| Failure { scenario: format!("{self:?}"), cause: cause.to_string() })
    }

    async fn play(&self, home: &std::path::Path) -> Fallible<FleetReport> {
        let mut spec = Scenario::calm("", PARKS).spec;
        (spec.max_hours, spec.max_cost_usd) = (None, Some(self.cap));
        let mut sweep = SweepSpec::new(vec![copies(&spec, self.jobs)], self.pods);
        sweep.out = Some(home.join("results"));
        let mut audit = SweepAudit::new(&sweep);
        audit.skips_bills = self.pods > 20;
        let (job, quotas) = (millis(self.job), Arc::new(Quotas::default()));
        let mut cloud = Cloud::of(World {
            rng: fastrand::Rng::with_seed(0),
            offers: vec![offer("small", 200, PARKS)],
            has_timer: true,
            job: Job { run: job, download: SECOND, ..Job::default() },
            pull: Some(millis(self.pull)),
            audit: Audit { spec, sweep: Some(audit), ..Audit::default() },
            ..World::default()
        });
        cloud.quotas = Some(quotas.clone());
        let engine = cloud.engine(home)?;
        let status = engine.launch_sweep(engine.plan_sweep(sweep).await?).await?.wait().await?;
        let done = status.jobs.iter().filter(|job| job.succeeded()).count();
        cloud.with(|world| {
            world.audit.violation.take().map_or(Ok(()), Err)?;
            let pods = || world.pods.iter().zip(&world.audit.files);
            let until = |ended: Option<Ms>, from: Ms| ended.unwrap_or(world.now) - from;
            let up: Ms = pods().filter_map(|(_, file)| Some(until(file.ended, file.booted?))).sum();
            let bill = pods().map(|(pod, file)| {
                pod.rate().cost(Duration::from_millis(until(file.ended, pod.asked)))
            });
            let meter = quotas.meter();
            Ok(FleetReport {
                status,
                time: Duration::from_millis(world.now),
                pods: world.pods.len(),
                pods_left: world.pods.iter().filter(|pod| !pod.is_deleted()).count(),
                bill: bill.sum(),
                requests: meter.requests,
                over_quota: meter.over_quota,
                busy: (done as u64 * job) as f64 / up as f64,
            })
        })
    }
}
