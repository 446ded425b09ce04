//! Ending a pod's compute, for good or by parking, and starting it again.

use std::time::Duration;

use jiff::Timestamp;

use super::pod::Stage;
use super::{Lifecycle, Mode, Phase, Pod};
use crate::contract::{ProviderError, Retention};
use crate::report::{DeleteReason, Failure, Obstacle, PodFate, PodStatus};
use crate::units::{elapsed, span};

impl Lifecycle {
    pub(super) fn on_gone(&mut self, now: Timestamp) {
        let Phase::Holding(pod) = std::mem::replace(&mut self.phase, Phase::Queued) else { return };
        self.drive.must_look = false;
        self.bury(now, &pod);
        self.former = Some(pod.summary(PodFate::Deleted));
        let limit = pod.is_due(now, |schedule| schedule.term);
        self.outlived = self.outlived.or(pod.is_due(now, |schedule| schedule.end));
        match (&self.job, pod.stage) {
            (None, Stage::Deleting(_)) => {}
            (None, _) if limit.is_some() => self.failure = limit.map(Failure::Limit),
            (None, _) => self.set_back(
                &pod.intent.offer,
                "the pod was deleted before the job started".into(),
                true,
            ),
            (Some(_), _)
                if self.is_collected() || pod.intent.offer.retention == Retention::Volume => {}
            (Some(_), _) => drop(self.failure.get_or_insert(Failure::PodLost(limit))),
        }
        self.move_on(now);
    }

    pub(super) fn bury(&mut self, now: Timestamp, pod: &Pod) {
        let charge = pod.charge(now);
        let usage = charge.usage();
        self.charges.push(charge);
        self.buried.push(pod.id.clone());
        let estimated_spend = pod.intent.offer.bills().then_some(usage.cost);
        self.announce(PodStatus::Deleted {
            pod_id: pod.id.clone(),
            uptime: Some(usage.time),
            estimated_spend,
        });
    }

    pub(super) fn delete(&mut self, now: Timestamp, reason: DeleteReason) {
        if let Some(pod) = self.pod_mut().filter(|pod| !matches!(pod.stage, Stage::Deleting(_))) {
            pod.enter(now, Stage::Deleting(reason));
            let pod_id = pod.id.clone();
            self.announce(PodStatus::Deleting { pod_id, reason });
        }
    }

    /// Stops the pod's compute without losing what it holds, where that can be done.
    pub(super) fn set_aside(&mut self, now: Timestamp, reason: DeleteReason) {
        match self.pod().map(|pod| pod.intent.offer.retention) {
            Some(Retention::Parks(_)) => self.enter(now, Stage::Parking { not_before: now }),
            Some(Retention::Volume) => self.delete(now, reason),
            Some(Retention::None) | None => {}
        }
    }

    /// Only here does a limit win over results that parking should have kept: the pod was just
    /// seen to run, and the provider has said no.
    pub(super) fn on_park_refused(&mut self, now: Timestamp, reason: String) {
        // It may well be stopped already, so this refusal must not cost its results.
        if std::mem::take(&mut self.drive.reparking) {
            self.with_pod(|pod| pod.stopped(now));
            return self.enter(now, Stage::Parked);
        }
        let Some(pod) = self.pod() else { return };
        match (pod.is_due(now, |schedule| schedule.park), pod.due(|schedule| schedule.end)) {
            (Some(limit), Some((end, _))) if end <= now => self.delete(now, limit.into()),
            (Some(_), Some((end, _))) => {
                self.enter(
                    now,
                    Stage::Parking { not_before: end.min(now + Duration::from_secs(5)) },
                );
            }
            _ => {
                self.notice(format!("the pod could not be parked, and bills on: {reason}"));
                self.obstacle.get_or_insert(Obstacle::CannotResume(reason));
                self.enter(now, if self.is_collected() { Stage::Kept } else { Stage::Running });
            }
        }
    }

    pub(super) fn on_resumed(&mut self, now: Timestamp) {
        let collected = self.is_collected();
        self.with_pod(|pod| {
            pod.overtime |= pod.is_due(now, |schedule| schedule.park).is_some();
            // It bills from the call on, however long the provider takes to show that.
            if let Stage::Resuming { not_before } = pod.stage {
                pod.seen_running(not_before.min(now));
            }
            pod.seen_running(now);
            pod.waiting = None;
            pod.endpoint = None;
            pod.enter(now, if collected { Stage::Kept } else { Stage::Booting });
        });
    }

    pub(super) fn on_resume_refused(&mut self, now: Timestamp, error: &ProviderError) {
        let Some(pod) = self.pod() else { return };
        let waited = elapsed(pod.since, now);
        let pause = waited.clamp(Duration::from_secs(2), Duration::from_secs(60));
        let hopeful = matches!(error, ProviderError::NoCapacity(_) | ProviderError::Unavailable(_));
        let out_of_time = pod
            .is_due(now + pause, |schedule| schedule.term)
            .filter(|_| self.drive.mode != Mode::Collect);
        if hopeful && waited < self.terms.boot_timeout && out_of_time.is_none() {
            self.notice(format!(
                "the parked pod does not start: {error}; trying again in {}",
                span(pause)
            ));
            self.enter(now, Stage::Resuming { not_before: now + pause });
        } else {
            self.obstacle = Some(Obstacle::CannotResume(error.to_string()));
            self.enter(now, Stage::Parked);
        }
    }
}
