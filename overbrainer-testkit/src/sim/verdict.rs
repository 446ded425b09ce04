//! Judges what is left once a scenario has settled.

use std::error::Error;

use overbrainer_core::{Event, PodStatus, RunPhase, Usd};

use super::Cloud;
use super::process::Machine;

/// How a scenario went that kept every promise.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// The number of places before and after an effect that it passed before the faults stopped.
    pub crash_points: u32,
    /// The number of pods that it made.
    pub pods: usize,
    /// How often its job was started, on however many nodes.
    pub starts: usize,
    /// Whether the results came home, verified; of a sweep, those of every job.
    pub collected: bool,
    /// What the cloud billed.
    pub bill: Usd,
}

/// A scenario that broke a promise, or could not be played.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Failure {
    /// Its name, which for a seeded one is `seed N`.
    pub scenario: String,
    /// What went wrong first.
    pub cause: String,
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.scenario, self.cause)
    }
}

impl Error for Failure {}

pub(super) type Fallible<T> = Result<T, Box<dyn Error>>;

impl Machine {
    pub(super) async fn judge_end(&self, crash_points: u32) -> Fallible<Report> {
        let (Machine { cloud, reader, spec, .. }, status) = (self, self.status());
        self.judge_record();
        if self.sweep.is_some() {
            return self.judge_sweep_end(crash_points);
        }
        if let Some(status) = &status {
            let mut history = reader.history(&status.id)?.without_log();
            while let Some(event) = history.next().await {
                let Event::PodStatus(PodStatus::Deleted { pod_id, .. }) = event.event else {
                    continue;
                };
                let was_gone = cloud.with(|world| {
                    let pod = world.find(&pod_id).map(|at| &world.pods[at]);
                    pod.is_some_and(|pod| {
                        pod.is_deleted() && pod.lingers <= Cloud::time_of(event.at)
                    })
                });
                if !was_gone {
                    return Err(format!("{pod_id} was shown as deleted while it existed").into());
                }
            }
        }
        let bill = cloud.bill();
        cloud.with(|world| {
            let ours = Vec::from_iter(world.pods.iter().filter(|pod| pod.run.is_some()));
            let left = Vec::from_iter(ours.iter().filter(|pod| !pod.is_deleted()));
            let is_kept = spec.keep_pod
                && (1..=spec.pods() as usize).contains(&left.len())
                && world.audit.files.iter().any(|file| file.delivered);
            if let Some(pod) = left.first().filter(|_| !is_kept) {
                return Err(format!("{} is left at the end", pod.id).into());
            }
            if !world.audit.discarded && (0..world.folders.len()).any(|at| world.holds_results(at))
            {
                return Err("promise 2: results are left uncollected at the end".into());
            }
            if let Some(fault) = status
                .as_ref()
                .filter(|run| !run.open || is_kept)
                .and_then(|run| world.misreport(run))
            {
                return Err(fault.into());
            }
            let resting = [RunPhase::Kept, RunPhase::Parked];
            match &status {
                Some(run) if run.open && !(is_kept && resting.contains(&run.phase)) => {
                    Err(format!("the run is still {} at the end", run.phase).into())
                }
                _ => Ok(Report {
                    crash_points,
                    pods: ours.len(),
                    starts: world.audit.starts(),
                    collected: status
                        .as_ref()
                        .and_then(|run| run.results)
                        .is_some_and(|results| results.complete),
                    bill,
                }),
            }
        })
    }
}
