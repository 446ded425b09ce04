//! What the user asks of a run.

use jiff::Timestamp;

use super::doubts::Doubts;
use super::{Cancel, Lifecycle, Phase, Request};
use crate::report::{DeleteReason, Failure, PodFate};
use crate::units::Usd;

impl Lifecycle {
    pub(super) fn on_request(&mut self, now: Timestamp, request: Request) {
        match (request, &mut self.job) {
            (Request::Forget, _) => self.forget(now),
            (Request::Grant(limit), _) => self.raise_cap(now, limit),
            (Request::Yield, _) | (Request::Interrupt, Some(_)) => self.drive.detached = true,
            (Request::Interrupt, None) => self.abort(now, DeleteReason::Interrupted),
            (_, None) => self.abort(now, DeleteReason::Requested),
            (Request::Cancel | Request::Remove, Some(job)) => {
                if job.cancel == Cancel::No {
                    job.cancel = Cancel::Wanted;
                }
                // A removal that raced with the job's start takes the safe way: collect first.
                if request == Request::Remove {
                    self.terms.keep_pod = false;
                    if self.is_collected() {
                        self.delete(now, DeleteReason::Requested);
                    }
                }
            }
            (Request::Discard, Some(_)) => {
                if !self.is_collected() && self.phase != Phase::Over {
                    self.failure.get_or_insert(Failure::Removed);
                }
                self.obstacle = None;
                self.delete(now, DeleteReason::Requested);
                if matches!(self.phase, Phase::Shelved | Phase::Shopping) {
                    self.move_on(now);
                }
            }
        }
    }

    /// It comes too late once the wind-down has begun.
    fn raise_cap(&mut self, now: Timestamp, limit: Usd) {
        let (collection, cap) = (self.collection(), self.terms.limits.cost);
        let extra = cap.map_or(Usd::ZERO, |cap| limit.saturating_sub(cap));
        self.terms.limits.cost = cap.map(|cap| cap + extra);
        self.drive.arming_failed = false;
        if let Some(pod) =
            self.pod_mut().filter(|pod| pod.is_due(now, |schedule| schedule.term).is_none())
        {
            pod.intent.budget.cost = pod.intent.budget.cost.map(|cost| cost + extra);
            pod.reconsider(collection);
        }
    }

    /// Ends a run whose job has not started. A create call in flight is waited for, since only its
    /// answer says what there is to delete.
    pub(super) fn abort(&mut self, now: Timestamp, reason: DeleteReason) {
        if self.phase != Phase::Over {
            self.failure.get_or_insert(Failure::Interrupted);
            self.delete(now, reason);
        }
    }

    /// Closes the record of a pod that cannot be seen, without claiming that it is gone.
    fn forget(&mut self, now: Timestamp) {
        if !self.is_collected() && self.phase != Phase::Over {
            self.failure.get_or_insert(Failure::Removed);
        }
        if let Phase::Holding(pod) = &self.phase {
            self.charges.push(pod.charge(now));
            self.former = Some(pod.summary(PodFate::Forgotten));
        }
        self.doubts = Doubts::default();
        self.drive.census_at = None;
        self.drive.must_look = false;
        self.obstacle = None;
        self.phase = Phase::Over;
    }
}
