//! The lifecycle as users see it.

use jiff::Timestamp;

use super::pod::Stage;
use super::{Lifecycle, Phase, Pod};
use crate::status::{PodFate, PodSummary, RunPhase, RunStatus};
use crate::store::Heading;
use crate::units::Rate;

impl Pod {
    pub(super) fn summary(&self, state: PodFate) -> PodSummary {
        PodSummary {
            id: self.id.clone(),
            name: self.intent.name.clone(),
            gpu: self.intent.offer.to_string(),
            data_center: self.data_center.clone(),
            price: self.price,
            state,
        }
    }

    fn present_state(&self) -> (PodFate, Rate) {
        if self.is_running() {
            (PodFate::Running, self.running_price())
        } else {
            (PodFate::Parked, self.parked_price())
        }
    }
}

impl Lifecycle {
    fn run_phase(&self) -> RunPhase {
        match &self.phase {
            Phase::Queued | Phase::Creating(_) | Phase::Settling(_) => RunPhase::Creating,
            Phase::Shelved => RunPhase::Parked,
            Phase::Shopping => RunPhase::Resuming,
            Phase::Salvaging => RunPhase::Collecting,
            Phase::Over => RunPhase::Done,
            Phase::Holding(pod) => match pod.stage {
                Stage::Booting | Stage::Arming { .. } => RunPhase::Booting,
                Stage::Uploading => RunPhase::Uploading,
                Stage::Starting | Stage::Running => RunPhase::Running,
                Stage::Collecting => RunPhase::Collecting,
                Stage::Kept => RunPhase::Kept,
                Stage::Parking { .. } => RunPhase::Parking,
                Stage::Parked => RunPhase::Parked,
                Stage::Resuming { .. } => RunPhase::Resuming,
                Stage::Deleting(_) => RunPhase::Deleting,
            },
        }
    }

    pub fn status(&self, heading: &Heading, driven: bool, now: Timestamp) -> RunStatus {
        let usage = self.usage(now);
        let pods = self.pod().into_iter().chain(&self.doubts.strays);
        RunStatus {
            id: heading.id.clone(),
            name: heading.name.clone(),
            sweep: heading.sweep.clone(),
            provider: heading.provider.clone(),
            created_at: heading.created_at,
            phase: self.run_phase(),
            driven,
            open: self.is_open(),
            pod: self
                .pod()
                .map(|pod| pod.summary(pod.present_state().0))
                .or_else(|| self.former.clone()),
            cost_per_hour: pods.map(|pod| pod.present_state().1).sum(),
            billed: usage.time,
            estimated_spend: usage.cost,
            limits: self.terms.limits,
            deadline: self.pod().filter(|pod| pod.is_running()).and_then(Pod::deadline),
            job: self.job.as_ref().and_then(|job| job.end),
            results: self.job.as_ref().and_then(|job| job.results),
            results_dir: heading.results_dir.clone(),
            failure: self.failure.clone(),
            obstacle: self.obstacle.clone(),
        }
    }
}
