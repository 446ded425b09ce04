//! One node as users, and its crew, see it.

use jiff::Timestamp;

use super::pod::Stage;
use super::{Lifecycle, Phase, Pod};
use crate::contract::{Offer, Waiting};
use crate::report::{PodFate, PodSummary, RunPhase};
use crate::units::Rate;

/// Why a pod is waited for that has an address. The first tries at it fail as a matter of course.
pub(super) const CONNECTING: &str = "Connecting";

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
    pub fn run_phase(&self) -> RunPhase {
        match &self.phase {
            Phase::Queued | Phase::Creating(_) | Phase::Settling(_) => RunPhase::Creating,
            Phase::Shelved => RunPhase::Parked,
            Phase::Shopping => RunPhase::Resuming,
            Phase::Salvaging => RunPhase::Collecting,
            Phase::Over => RunPhase::Done,
            Phase::Holding(pod) => match pod.stage {
                Stage::Booting | Stage::Arming { .. } => RunPhase::Booting,
                Stage::Uploading | Stage::StandingBy => RunPhase::Uploading,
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

    /// Its present pod, or else its last.
    pub(super) fn pod_summary(&self) -> Option<PodSummary> {
        self.pod().map(|pod| pod.summary(pod.present_state().0)).or_else(|| self.former.clone())
    }

    pub(super) fn cost_per_hour(&self) -> Rate {
        self.pod().into_iter().chain(&self.doubts.strays).map(|pod| pod.present_state().1).sum()
    }

    pub(super) fn deadline(&self) -> Option<Timestamp> {
        self.pod().filter(|pod| pod.is_running())?.deadline()
    }

    /// What it has, or is asking for.
    pub(super) fn offer(&self) -> Option<&Offer> {
        match &self.phase {
            Phase::Creating(intent) | Phase::Settling(intent) => Some(&intent.offer),
            _ => self.pod().map(|pod| &pod.intent.offer),
        }
    }

    /// Why its pod is not up yet, in the provider's words if there are any.
    pub(super) fn waiting(&self) -> Option<Waiting> {
        let (reason, message) = match &self.phase {
            _ if self.failure.is_some() => return None,
            Phase::Creating(_) => ("Creating", None),
            Phase::Settling(_) => ("Creating", Some("the create call got no clear answer".into())),
            Phase::Holding(pod) if self.run_phase() == RunPhase::Booting => match &pod.held_up {
                Some(stated) => return Some(stated.clone()),
                None if pod.is_unplaced => ("Unplaced", None),
                None if pod.endpoint.is_some() => (CONNECTING, pod.waiting.clone()),
                None => ("Starting", pod.waiting.clone()),
            },
            _ => return None,
        };
        Some(Waiting { reason: reason.into(), message: message.unwrap_or_default() })
    }

    /// Whether its pod has passed its checks, and is still before the job.
    pub(super) fn is_ready(&self) -> bool {
        matches!(self.stage(), Some(Stage::Uploading | Stage::StandingBy))
    }

    /// Whether it is at that stage, and this driver can take it further.
    pub(super) fn is_at(&self, stage: Stage) -> bool {
        self.stage() == Some(stage) && self.may_work()
    }

    pub(super) fn has_rented(&self) -> bool {
        self.pod().is_some() || !self.charges.is_empty()
    }

    /// Whether it has a pod that it still needs.
    pub(super) fn holds_its_group(&self) -> bool {
        self.stage().is_some_and(|stage| !matches!(stage, Stage::Deleting(_)))
    }
}
