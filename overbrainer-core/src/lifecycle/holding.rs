//! From a pod's creation until its results are home: boot, job and collection.

use std::time::Duration;

use jiff::Timestamp;

use super::pod::Stage;
use super::{Cancel, Intent, Job, Lifecycle, Mode, News, Phase, Pod};
use crate::contract::{PodInfo, PodState, ProviderError, Retention};
use crate::ids::PodId;
use crate::remote::workload::Greeting;
use crate::report::{DeleteReason, EndCause, Event, Failure, JobEnd, Obstacle, PodStatus, Results};
use crate::spec::Unattended;
use crate::units::elapsed;

impl Lifecycle {
    pub(super) fn on_news(&mut self, now: Timestamp, id: &PodId, news: News) {
        let Some(stage) = self.pod().filter(|pod| pod.id == *id).map(|pod| pod.stage) else {
            match news {
                News::Gone => self.on_stray_gone(now, id),
                News::Blocked(obstacle) => self.on_stray_blocked(id, obstacle),
                _ => {}
            }
            return;
        };
        match (stage, news) {
            (_, News::Gone) => self.on_gone(now),
            (_, News::Seen(info)) => self.on_seen(now, &info),
            (_, News::Unseen(error)) => self.on_unseen(error),
            (_, News::Blocked(obstacle)) => self.on_blocked(now, obstacle),
            (_, News::Armed(orders)) => self.with_pod(|pod| pod.armed = orders),

            (Stage::Booting, News::Waiting(reason)) => {
                self.with_pod(|pod| pod.waiting = Some(reason))
            }
            (Stage::Booting, News::Booted(greeting)) => self.on_booted(now, greeting),
            (Stage::Booting, News::BootFailed(reason, detail)) => {
                self.give_back(now, reason, detail)
            }
            (Stage::Arming { covered: true }, News::ArmingFailed(_)) => {
                self.drive.arming_failed = true;
                self.ready(now);
            }
            (Stage::Arming { .. }, News::ArmingFailed(detail)) => {
                self.give_back(now, DeleteReason::CostCapUnset, detail)
            }
            (_, News::ArmingFailed(_)) => self.drive.arming_failed = true,

            (Stage::Uploading, News::Uploaded) => self.enter(now, Stage::StandingBy),
            (Stage::Uploading | Stage::StandingBy, News::LaunchFailed(detail)) => {
                self.failure = Some(Failure::Launch(detail));
                self.delete(now, DeleteReason::Requested);
            }
            (Stage::Starting, News::StartWithheld(detail)) => {
                self.job = None;
                self.failure = Some(Failure::Launch(format!("the job was not started: {detail}")));
                self.delete(now, DeleteReason::Requested);
            }
            (Stage::Starting, News::Started) => {
                self.events.push(Event::JobStarted);
                self.enter(now, Stage::Running);
            }
            // An earlier driver may have started it, and only the pod can tell.
            (Stage::Starting, News::LaunchFailed(detail)) => {
                self.notice(detail);
                self.enter(now, Stage::Running);
            }

            (Stage::Running, News::Backlog(time)) => self.on_backlog(time),
            (Stage::Running, News::CancelSent) => self.with_job(|job| job.cancel = Cancel::Sent),
            (Stage::Running, News::EndedAt(age)) => self.with_job(|job| {
                job.ended_at = job.born.and_then(|born| born.checked_add(age).ok())
            }),
            (Stage::Running, News::JobEnded(end)) => {
                self.end_job(end);
                self.enter(now, Stage::Collecting);
            }
            (Stage::Collecting, News::Collected(results)) => self.on_collected(now, results),

            (Stage::Parking { .. }, News::ParkRefused(reason)) => self.on_park_refused(now, reason),
            (Stage::Resuming { .. }, News::Resumed) => self.on_resumed(now),
            (Stage::Resuming { .. }, News::ResumeRefused(error)) => {
                self.on_resume_refused(now, &error)
            }
            // The answer of an action that has been overtaken.
            _ => {}
        }
        if matches!(self.stage(), Some(Stage::Arming { .. }))
            && self.pod().is_some_and(|pod| !pod.needs_arming())
        {
            self.ready(now);
        }
    }

    /// Only the provider knows what became of a job that left no record.
    fn end_job(&mut self, end: JobEnd) {
        let Some(job) = self.job.as_mut().filter(|job| job.end.is_none()) else { return };
        let cause = job.struck_by.filter(|_| end.cause == EndCause::Lost).unwrap_or(end.cause);
        self.events.push(Event::JobEnded(*job.end.insert(JobEnd { cause, ..end })));
    }

    /// The pod is still on the provider's books, but the job's folder is gone.
    fn on_dead(&mut self, now: Timestamp, reason: &str, cause: Option<EndCause>) {
        let Some(pod) = self.pod() else { return };
        let limit = pod.is_due(now, |schedule| schedule.term);
        if !self.is_collected() && pod.intent.offer.retention != Retention::Volume {
            self.notice(format!("pod {} has ended: {reason}", pod.id));
            cause.into_iter().for_each(|cause| self.end_job(JobEnd { exit_code: None, cause }));
            self.failure.get_or_insert(Failure::PodLost(limit));
        }
        self.delete(now, limit.map_or(DeleteReason::Requested, DeleteReason::from));
    }

    pub(super) fn with_pod(&mut self, change: impl FnOnce(&mut Pod)) {
        self.pod_mut().map(change);
    }

    fn with_job(&mut self, change: impl FnOnce(&mut Job)) {
        self.job.as_mut().map(change);
    }

    pub(super) fn enter(&mut self, now: Timestamp, stage: Stage) {
        self.with_pod(|pod| pod.enter(now, stage));
    }

    pub(super) fn collection(&self) -> Duration {
        self.job.as_ref().map_or(Duration::ZERO, |job| job.collection)
    }

    pub(super) fn can_park(&self, pod: &Pod) -> bool {
        let wanted = self.terms.unattended == Unattended::Park || self.terms.keep_pod;
        wanted && matches!(pod.intent.offer.retention, Retention::Parks(_))
    }

    pub(super) fn on_seen(&mut self, now: Timestamp, info: &PodInfo) {
        self.drive.must_look = false;
        let (collection, launched, max_price) =
            (self.collection(), self.job.is_some(), self.terms.max_price);
        let Some(pod) = self.pod_mut() else { return };
        pod.price = info.price.unwrap_or(pod.price);
        pod.data_center = info.data_center.clone().or(pod.data_center.take());
        pod.address = info.address.clone().or(pod.address.take());
        pod.endpoint.take_if(|_| info.state.is_down());
        pod.held_up = info.waiting.clone();
        pod.is_unplaced = info.state == PodState::Unplaced;
        pod.reconsider(collection);
        let (stage, price) = (pod.stage, pod.price);
        match (&info.state, stage) {
            (PodState::Stopped, _) => {
                pod.stopped(now);
                self.drive.reparking = false;
            }
            // A start that failed unobserved may have left it billing.
            (PodState::Failed(_), Stage::Parked | Stage::Resuming { .. }) => {
                self.on_resumed(now);
                self.drive.reparking = true;
                return self.enter(now, Stage::Parking { not_before: now });
            }
            // Started by a driver that died before it could note that, or by the user.
            (_, Stage::Parked | Stage::Resuming { .. }) => self.on_resumed(now),
            _ => pod.seen_running(now),
        }
        match (&info.state, stage) {
            (_, Stage::Deleting(_))
            | (PodState::Stopped, Stage::Parked)
            | (PodState::Failed(_), Stage::Parking { .. }) => {}
            (PodState::Stopped, Stage::Resuming { .. }) => self.enter(now, Stage::Parked),
            (PodState::Dead(reason), _) if launched => self.on_dead(now, reason, info.ended_by),
            (PodState::Stopped, _) if launched => {
                self.with_job(|job| job.struck_by = job.struck_by.or(info.ended_by));
                self.enter(now, Stage::Parked);
                self.announce(PodStatus::Parked { pod_id: info.id.clone() });
            }
            (PodState::Stopped, _) => {
                self.give_back(now, DeleteReason::NotReady, "it was stopped".into())
            }
            (PodState::Failed(reason) | PodState::Dead(reason), _) => {
                self.give_back(now, DeleteReason::NotReady, reason.clone())
            }
            _ if !launched && max_price.is_some_and(|max| price > max) => {
                self.give_back(
                    now,
                    DeleteReason::Requested,
                    format!("it is billed at {price}, above `max_price`"),
                );
            }
            (PodState::Reachable(endpoint), _) => {
                self.with_pod(|pod| pod.endpoint = Some(endpoint.clone()))
            }
            (PodState::Unplaced | PodState::Active | PodState::Starting, _) => {}
        }
    }

    /// A pod may well answer while its provider does not, so only a driver with nothing else to do
    /// stops here.
    fn on_unseen(&mut self, error: ProviderError) {
        self.drive.must_look = false;
        if self.drive.mode == Mode::Reconcile && !matches!(self.stage(), Some(Stage::Deleting(_))) {
            self.obstacle =
                Some(Obstacle::Unconfirmed(format!("could not look at the pod: {error}")));
        }
    }

    /// Gives up on a pod that cannot be worked with.
    pub(super) fn give_back(&mut self, now: Timestamp, reason: DeleteReason, detail: String) {
        let Some(offer) = self.pod().map(|pod| pod.intent.offer.clone()) else { return };
        if self.job.is_some() {
            self.obstacle = Some(Obstacle::CannotResume(detail));
            // Even without a lasting disk, a pod that was stopped before has nothing more to lose.
            if offer.retention == Retention::None && self.pod().is_some_and(Pod::was_ever_parked) {
                return self.enter(now, Stage::Parking { not_before: now });
            }
            return self.set_aside(now, reason);
        }
        if self.pod().is_some_and(|pod| pod.is_unplaced) {
            // It has waited for all of `boot_timeout`, and the others were less likely to find room.
            self.set_back(&offer, detail, false);
            self.offers.clear();
        } else if matches!(reason, DeleteReason::NotReady | DeleteReason::Requested) {
            self.set_back(&offer, detail, true);
            // Another host of the same type may be sound, and that type is the best one.
            if reason == DeleteReason::NotReady && self.offers.is_empty() {
                self.offers.push_back(offer.clone());
            }
        } else {
            self.failure = Some(Failure::Boot { reason, detail });
        }
        // It can neither be replaced nor go before the others do, so they must hear of it now.
        if offer.is_indivisible() {
            self.failure.get_or_insert(Failure::NoPod(self.setbacks.clone()));
        }
        self.delete(now, reason);
    }

    fn on_booted(&mut self, now: Timestamp, greeting: Greeting) {
        let (launched, collected, max_price) =
            (self.job.is_some(), self.is_collected(), self.terms.max_price);
        let Some(pod) = self.pod_mut() else { return };
        if let Some(age) = greeting.parked_at {
            pod.was_parked_at(age);
        }
        if launched {
            return pod.enter(now, if collected { Stage::Kept } else { Stage::Running });
        }
        pod.price = pod.price.max(greeting.price.unwrap_or_default());
        pod.reconsider(Duration::ZERO);
        let price = pod.price;
        if max_price.is_some_and(|max| price > max) {
            self.give_back(
                now,
                DeleteReason::Requested,
                format!("it is billed at {price}, above `max_price`"),
            );
        } else if pod.needs_arming() {
            let covered = greeting.price == Some(price) && pod.intent.orders() == pod.armed;
            pod.enter(now, Stage::Arming { covered });
        } else {
            self.ready(now);
        }
    }

    fn ready(&mut self, now: Timestamp) {
        let Some(pod) = self.pod_mut() else { return };
        pod.enter(now, Stage::Uploading);
        let ready = PodStatus::Ready {
            pod_id: pod.id.clone(),
            after: elapsed(pod.intent.at, now),
            deadline: pod.deadline(),
        };
        self.announce(ready);
    }

    pub(super) fn launch(&mut self, now: Timestamp) {
        let Some(Intent { name, at, .. }) = self.pod().map(|pod| pod.intent.clone()) else {
            return;
        };
        self.job = Some(Job {
            home: name,
            born: Some(at),
            cancel: Cancel::No,
            collection: Duration::ZERO,
            stopped_for: None,
            ended_at: None,
            struck_by: None,
            end: None,
            results: None,
        });
        self.offers.clear();
        self.enter(now, Stage::Starting);
    }

    /// The estimate only grows, and in steps, so that the watchdog is seldom given new orders.
    fn on_backlog(&mut self, time: Duration) {
        if time > self.collection() * 5 / 4 {
            self.with_job(|job| job.collection = time);
            self.with_pod(|pod| pod.reconsider(time));
            self.drive.arming_failed = false;
        }
    }

    fn on_collected(&mut self, now: Timestamp, results: Results) {
        self.with_job(|job| job.results = Some(results));
        self.events.push(Event::Results(results));
        let limit = self.job.as_ref().and_then(|job| job.end?.cause.limit());
        let reason = limit.map_or(DeleteReason::Retrieved, DeleteReason::from);
        let Some(pod) = self.pod() else { return };
        // A pod that was started only to be collected from goes back to how it was.
        let revived = pod.was_ever_parked() || self.home() != Some(&pod.intent.name);
        let can_rest = pod.intent.offer.retention != Retention::None;
        if !self.terms.keep_pod {
            self.delete(now, reason);
        } else if (revived && can_rest) || (limit.is_some() && self.can_park(pod)) {
            self.set_aside(now, reason);
        } else {
            let pod_id = pod.id.clone();
            self.enter(now, Stage::Kept);
            self.announce(PodStatus::Kept { pod_id });
        }
    }

    fn on_blocked(&mut self, now: Timestamp, obstacle: Obstacle) {
        self.drive.must_look = false;
        let was_wiped =
            |pod: &Pod| pod.intent.offer.retention == Retention::None && pod.was_ever_parked();
        // No later try would find the folder, and the pod would bill on until a limit.
        if matches!(obstacle, Obstacle::Collection(_)) && self.pod().is_some_and(was_wiped) {
            return self.on_dead(now, "it was stopped, and has no lasting disk", None);
        }
        let stops_collection =
            matches!(obstacle, Obstacle::LocalDiskFull(_) | Obstacle::Collection(_));
        self.obstacle = Some(obstacle);
        if stops_collection && self.stage() == Some(Stage::Collecting) && !self.terms.keep_pod {
            self.set_aside(now, DeleteReason::Requested);
        }
    }

    fn on_stray_blocked(&mut self, id: &PodId, obstacle: Obstacle) {
        // The run's own pod must not wait on a stray, whose watchdog will end it.
        self.drive.stuck_strays.push(id.clone());
        if self.phase == Phase::Over {
            self.obstacle = Some(obstacle);
        }
    }
}
