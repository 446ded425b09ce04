//! What the passing of time does to a pod.

use jiff::Timestamp;

use super::Lifecycle;
use super::pod::Stage;
use crate::lifecycle::policy::Limit;
use crate::report::{DeleteReason, Failure};
use crate::units::span;

/// What a timer does when it fires.
enum Alarm {
    BootTimeout,
    /// A limit leaves no time to start the job.
    TooLate(Limit),
    Park,
    Delete(Limit),
}

impl Lifecycle {
    /// The timers of the present stage.
    fn alarms(&self) -> Vec<(Timestamp, Alarm)> {
        let Some(pod) = self.pod().filter(|_| !self.drive.must_look && !self.drive.detached) else {
            return Vec::new();
        };
        let limit = match pod.stage {
            Stage::Parking { .. } | Stage::Parked | Stage::Resuming { .. } | Stage::Deleting(_) => {
                None
            }
            _ if self.job.is_none() => {
                pod.due(|schedule| schedule.term).map(|(at, limit)| (at, Alarm::TooLate(limit)))
            }
            _ if self.can_park(pod) => {
                pod.due(|schedule| schedule.park).map(|(at, _)| (at, Alarm::Park))
            }
            _ => pod.due(|schedule| schedule.end).map(|(at, limit)| (at, Alarm::Delete(limit))),
        };
        // The start of a group has one timer for all.
        let is_alone = self.node().is_none() || self.job.is_some();
        let booting = pod.stage == Stage::Booting && self.obstacle.is_none() && is_alone;
        limit
            .into_iter()
            .chain(booting.then(|| (pod.since + self.terms.boot_timeout, Alarm::BootTimeout)))
            .collect()
    }

    /// When the next [`Input::Tick`](super::Input::Tick) is due.
    pub(super) fn wake_at(&self) -> Option<Timestamp> {
        self.alarms().into_iter().map(|(at, _)| at).min()
    }

    pub(super) fn keep_time(&mut self, now: Timestamp) {
        let Some((_, alarm)) = self.alarms().into_iter().find(|(at, _)| *at <= now) else { return };
        match alarm {
            Alarm::BootTimeout => {
                let waiting = self.pod().and_then(|pod| {
                    pod.held_up.as_ref().map(ToString::to_string).or(pod.waiting.clone())
                });
                let reason = waiting.map(|reason| format!(": {reason}")).unwrap_or_default();
                let detail =
                    format!("it was not ready within {}{reason}", span(self.terms.boot_timeout));
                self.give_back(now, DeleteReason::NotReady, detail);
            }
            Alarm::TooLate(limit) => {
                self.failure = Some(Failure::Limit(limit));
                self.delete(now, limit.into());
            }
            Alarm::Park => self.enter(now, Stage::Parking { not_before: now }),
            Alarm::Delete(limit) => self.delete(now, limit.into()),
        }
    }
}
