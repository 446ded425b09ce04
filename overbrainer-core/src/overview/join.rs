//! Sets a pod that a provider lists beside what the store knows of its run.

use super::{Activity, FleetJob, FleetPod, Group, Resources};
use crate::contract::{Offer, PodInfo, PodState};
use crate::engine::{FoundPod, Standing};
use crate::report::{RunPhase, RunStatus};
use crate::spec::JobSpec;
use crate::sweep::{JobState, SweepStatus};
use crate::units::Rate;

/// What the store knows of the run that made a pod.
pub(crate) struct Known {
    pub status: RunStatus,
    pub group: Group,
    pub spec: JobSpec,
    /// The offer of that very pod, if it is the run's present one.
    pub offer: Option<Offer>,
}

impl Known {
    /// The price that the pod was last seen to have.
    pub fn price_of(&self, pod: &PodInfo) -> Option<Rate> {
        self.status.pod.as_ref().filter(|own| own.id == pod.id).map(|own| own.price)
    }

    fn jobs(&self, sweeps: &[SweepStatus]) -> Vec<FleetJob> {
        if !self.group.sweep {
            return vec![FleetJob { group: self.group.clone(), number: None }];
        }
        let is_here = |state: &JobState| matches!(state, JobState::Running { worker, .. } if *worker == self.status.id);
        let sweep = sweeps.iter().find(|sweep| sweep.id == self.group.id);
        sweep.map(|sweep| jobs_of(sweep, is_here)).unwrap_or_default()
    }
}

fn jobs_of(sweep: &SweepStatus, wanted: impl Fn(&JobState) -> bool) -> Vec<FleetJob> {
    let group = Group { id: sweep.id.clone(), name: sweep.name.clone(), sweep: true };
    let jobs = sweep.jobs.iter().filter(|job| wanted(&job.state));
    jobs.map(|job| FleetJob { group: group.clone(), number: Some(job.number) }).collect()
}

/// The provider's word comes first, since a run that nobody drives may have moved on.
fn activity(found: &FoundPod, run: Option<&RunStatus>) -> Activity {
    match (&found.pod.state, run) {
        (PodState::Stopped, _) => Activity::Parked,
        (PodState::Failed(_) | PodState::Dead(_), _) => Activity::Failed,
        (PodState::Unplaced, _) => Activity::Pending,
        (_, None) => Activity::Unrecorded,
        _ if found.standing == Standing::Leftover => Activity::Leftover,
        (_, Some(run)) => match run.phase {
            RunPhase::Parking | RunPhase::Deleting | RunPhase::Done => Activity::Stopping,
            _ if run.results.is_some_and(|results| results.complete) => Activity::Kept,
            _ if run.job.is_some() => Activity::Collecting,
            RunPhase::Creating | RunPhase::Restarting | RunPhase::Booting | RunPhase::Uploading => {
                Activity::Starting
            }
            RunPhase::Running => Activity::Running,
            RunPhase::Kept => Activity::Kept,
            RunPhase::Collecting | RunPhase::Parked | RunPhase::Resuming => Activity::Collecting,
        },
    }
}

pub(crate) fn describe(found: FoundPod, known: Option<Known>, sweeps: &[SweepStatus]) -> FleetPod {
    let state = activity(&found, known.as_ref().map(|known| &known.status));
    let offer = known.as_ref().and_then(|known| known.offer.as_ref());
    let working = known.as_ref().filter(|_| state.is_work());
    let jobs = working.map(|known| known.jobs(sweeps)).unwrap_or_default();
    let capacity = Resources::capacity(&found.pod, offer);
    // A pod runs one job at a time, and all jobs of a sweep's pod ask for the same.
    let requested = match working {
        Some(known) if !jobs.is_empty() => Resources::requested(&known.spec, offer),
        _ if state == Activity::Unrecorded => Resources::UNKNOWN,
        _ => Resources::NONE,
    };
    let is_down = matches!(state, Activity::Pending | Activity::Parked | Activity::Failed);
    let FoundPod { provider, pod, run, .. } = found;
    FleetPod {
        cost_per_hour: pod.cost_per_hour(),
        gpu_type: pod.gpu_type.or(offer.map(|offer| offer.gpu_type.clone())),
        name: pod.name,
        id: pod.id,
        provider,
        run,
        group: known.map(|known| known.group),
        spot: pod.spot,
        state,
        waiting: pod.waiting,
        price: pod.price,
        jobs,
        capacity,
        requested,
        available: if is_down { Resources::NONE } else { capacity.less(requested) },
    }
}

/// The jobs of open runs and sweeps that are on none of `pods`, oldest first.
pub(crate) fn pending(
    runs: &[RunStatus],
    sweeps: &[SweepStatus],
    pods: &[FleetPod],
) -> Vec<FleetJob> {
    let waits = |run: &RunStatus| {
        let mut own = pods.iter().filter(|pod| pod.run.as_ref() == Some(&run.id));
        match run.phase {
            RunPhase::Creating => !own.any(|pod| pod.state.is_work()),
            RunPhase::Booting => own.any(|pod| pod.state == Activity::Pending),
            _ => false,
        }
    };
    let waiting = runs.iter().rev().filter(|run| run.sweep.is_none() && waits(run));
    let single = waiting.map(|run| FleetJob {
        group: Group { id: run.id.clone(), name: run.name.clone(), sweep: false },
        number: None,
    });
    let queued = |sweep| jobs_of(sweep, |state| *state == JobState::Queued);
    single.chain(sweeps.iter().rev().flat_map(queued)).collect()
}
