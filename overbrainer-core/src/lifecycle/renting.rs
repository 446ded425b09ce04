//! Getting a pod: offer after offer, within what is left of the limits.

use std::time::Duration;

use jiff::Timestamp;

use super::pod::Stage;
use super::{Intent, Lifecycle, Mode, Phase, Pod};
use crate::contract::{CreateError, Offer, PodInfo};
use crate::ids::PodName;
use crate::lifecycle::policy::{Limits, SHORTEST_LIFE};
use crate::report::{DeleteReason, Failure, Obstacle, PodStatus, Setback};
use crate::units::elapsed;

/// A fault that three pods in a row share is the job's, and a fourth would only cost more.
pub(super) const MOST_FAILED_PODS: usize = 3;

/// How often one driver starts a pod to collect from.
const MOST_REVIVALS: u32 = 3;

/// A pod with less time than this before its limit could not boot and deliver within it.
const SHORTEST_REVIVAL: Duration = Duration::from_secs(30);

impl Lifecycle {
    /// What is left of the limits, with room for pods that unclear create calls may have made.
    pub(super) fn budget(&self, now: Timestamp) -> Limits {
        let time = self.began.map_or(Duration::ZERO, |began| elapsed(began, now));
        self.terms.limits.less(time, self.most_spent(now))
    }

    pub(super) fn rent_next(&mut self, now: Timestamp) {
        let failed_pods = self.setbacks.iter().filter(|setback| setback.rented).count();
        if self.failure.is_some() {
            return self.move_on(now);
        }
        if failed_pods >= MOST_FAILED_PODS {
            self.offers.clear();
        }
        let collects_past_limits = self.job.is_some() && self.drive.mode == Mode::Collect;
        let budget = if collects_past_limits { Limits::default() } else { self.budget(now) };
        let mut exhausted = self.outlived.filter(|_| !collects_past_limits);
        if exhausted.is_some() {
            self.offers.clear();
        }
        let shortest = if self.job.is_some() { SHORTEST_REVIVAL } else { SHORTEST_LIFE };
        while let Some(offer) = self.offers.pop_front() {
            match budget.life(offer.total_price()) {
                Some((life, limit)) if life < shortest => exhausted = Some(limit),
                _ => return self.create(now, offer, budget),
            }
        }
        match exhausted {
            Some(limit) if self.job.is_some() => self.shelve(Obstacle::PastLimit(limit)),
            Some(limit) => self.give_up(now, Failure::Limit(limit)),
            None => self.give_up(now, Failure::NoPod(self.setbacks.clone())),
        }
    }

    fn create(&mut self, now: Timestamp, offer: Offer, budget: Limits) {
        if self.job.is_some() {
            self.notice(format!(
                "renting {offer} at {} to collect the results from the volume",
                offer.total_price()
            ));
        }
        self.attempts += 1;
        self.began.get_or_insert(now);
        let name = PodName::new(&self.terms.run, self.attempts).of(self.node());
        self.announce(PodStatus::Creating { name: name.clone(), gpu_type: offer.gpu_type.clone() });
        self.phase = Phase::Creating(Box::new(Intent { name, offer, at: now, budget }));
    }

    /// Stops renting. That is final, unless results wait on a volume.
    fn give_up(&mut self, now: Timestamp, failure: Failure) {
        if self.job.is_some() && self.failure.is_none() {
            self.shelve(Obstacle::CannotResume(failure.to_string()));
        } else {
            self.failure.get_or_insert(failure);
            self.move_on(now);
        }
    }

    fn shelve(&mut self, obstacle: Obstacle) {
        self.phase = Phase::Shelved;
        self.obstacle = Some(obstacle);
    }

    pub(super) fn set_back(&mut self, offer: &Offer, reason: String, rented: bool) {
        let gpu_type = offer.gpu_type.clone();
        self.announce(PodStatus::Unavailable {
            gpu_type: gpu_type.clone(),
            reason: reason.clone(),
        });
        self.setbacks.push(Setback { gpu_type, reason, rented });
    }

    pub(super) fn on_created(&mut self, now: Timestamp, outcome: Result<PodInfo, CreateError>) {
        let Phase::Creating(intent) = self.phase.clone() else { return };
        match outcome {
            Ok(info) => self.adopt(now, *intent, &info),
            Err(CreateError::NoCapacity(reason)) => {
                self.set_back(&intent.offer, reason, false);
                self.rent_next(now);
            }
            Err(CreateError::Refused(error)) => self.give_up(now, Failure::Provider(error)),
            Err(CreateError::NameTaken(what)) => {
                self.give_up(now, Failure::NameTaken { what, name: intent.name })
            }
            Err(CreateError::OutcomeUnknown(reason)) => {
                self.notice(format!("{reason}; looking whether it made a pod all the same"));
                self.doubt(now, intent);
            }
        }
    }

    pub(super) fn adopt(&mut self, now: Timestamp, intent: Intent, info: &PodInfo) {
        self.announce(PodStatus::Created {
            pod_id: info.id.clone(),
            gpu_type: intent.offer.gpu_type.clone(),
            data_center: info.data_center.clone(),
            cost_per_hour: info.price,
        });
        self.phase = Phase::Holding(Box::new(Pod::new(intent, info)));
        self.drive.arming_failed = false;
        match (&self.failure, self.drive.mode) {
            (Some(Failure::Interrupted), Mode::WithinLimits) => {
                self.delete(now, DeleteReason::Interrupted)
            }
            (Some(_), _) => self.delete(now, DeleteReason::Requested),
            (None, _) => self.on_seen(now, info),
        }
    }

    pub(super) fn on_offers(&mut self, now: Timestamp, offers: Result<Vec<Offer>, String>) {
        match offers {
            _ if self.phase != Phase::Shopping => {}
            Ok(offers) => {
                self.offers = offers.into();
                self.setbacks.clear();
                self.rent_next(now);
            }
            Err(reason) => self.shelve(Obstacle::CannotResume(reason)),
        }
    }

    /// Starts compute again if results wait on a parked pod or a volume, and this driver may.
    pub(super) fn revive(&mut self, now: Timestamp) {
        let dormant = self.phase == Phase::Shelved || self.stage() == Some(Stage::Parked);
        if !dormant || self.is_collected() || !self.may_work() {
            return;
        }
        if self.drive.revivals >= MOST_REVIVALS {
            let reason = format!("{MOST_REVIVALS} starts in a row ended before the download did");
            self.obstacle = Some(Obstacle::CannotResume(reason));
            return;
        }
        let mode = self.drive.mode;
        let Phase::Holding(pod) = &mut self.phase else {
            self.drive.revivals += 1;
            self.phase = Phase::Shopping;
            return;
        };
        pod.overtime = false;
        if let Some(limit) = pod
            .is_due(now + SHORTEST_REVIVAL, |schedule| schedule.park)
            .filter(|_| mode != Mode::Collect)
        {
            self.obstacle = Some(Obstacle::PastLimit(limit));
            return;
        }
        pod.enter(now, Stage::Resuming { not_before: now });
        let message = format!(
            "starting parked pod {} at {} to collect the results",
            pod.id,
            pod.running_price()
        );
        self.drive.revivals += 1;
        self.notice(message);
    }
}
