//! Judges what a sweep promises beyond its workers, by what the cloud sees.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use overbrainer_core::{JobState, Rate, SweepJob, SweepSpec, Usd};

use super::audit::money;
use super::pod::Attempt;
use super::process::Machine;
use super::sweeps::dearest_fleet;
use super::verdict::{Fallible, Report};
use super::world::World;
use super::{DAY, Ms};

/// A limit that no scenario comes near, however long the user stays away.
pub(super) const AMPLE: Ms = 100 * DAY;

/// A job that was lost this often may be dropped.
const MOST_ATTEMPTS: u32 = 3;

#[derive(Default)]
pub(super) struct SweepAudit {
    max_pods: u32,
    max_fleet_price: Option<Rate>,
    /// Whether the bill goes unjudged, since that takes a look at each pod at each step.
    pub skips_bills: bool,
    /// What counts against the cap.
    pub counted: u128,
    /// The pod on which each job was last started.
    started: BTreeMap<usize, usize>,
    /// The jobs that a client has seen verified, with room in its store to note that.
    verified: BTreeSet<usize>,
}

impl SweepAudit {
    pub fn new(sweep: &SweepSpec) -> Self {
        let (max_pods, max_fleet_price) =
            (sweep.bounds.max_pods.unwrap_or(u32::MAX), sweep.bounds.max_fleet_price);
        Self { max_pods, max_fleet_price, ..Self::default() }
    }
}

impl World {
    pub(super) fn note_cancel(&mut self) {
        self.audit.may_be_cancelled = true;
    }

    pub(super) fn note_verified(&mut self, task: Option<Attempt>) {
        if let Some(sweep) = self.audit.sweep.as_mut().filter(|_| !self.store_full) {
            sweep.verified.extend(task.map(|(number, _)| number));
        }
    }

    fn runs(&self, at: usize) -> Option<Attempt> {
        self.pods[at].container().filter(|up| up.runs_until.is_some())?.runner?
    }

    /// Whether a folder has outputs that are not home. An attempt at a sweep's job that died with
    /// its container has none, since the job is queued again.
    pub(super) fn holds_results(&self, folder: usize) -> bool {
        let is_running = |task: &Attempt| {
            (0..self.pods.len())
                .any(|at| self.pods[at].folder == folder && self.runs(at) == Some(*task))
        };
        let folder = &self.folders[folder];
        folder.own.is_precious()
            || folder.tasks.iter().any(|(task, records)| {
                records.is_precious() && (records.exit.is_some() || is_running(task))
            })
    }

    pub(super) fn judge_start(&mut self, at: usize, task: Option<Attempt>, was_busy: bool) {
        if was_busy {
            self.violate(format!("pod-{at} runs two jobs at once"));
        }
        let (Some((number, _)), Some(sweep)) = (task, &mut self.audit.sweep) else { return };
        let (is_home, before) =
            (sweep.verified.contains(&number), sweep.started.insert(number, at));
        let still_runs =
            |other: usize| other != at && self.runs(other).is_some_and(|task| task.0 == number);
        if is_home {
            self.violate(format!("job {number} was started again after its results were verified"));
        } else if before.is_some_and(still_runs) {
            self.violate(format!("job {number} runs on two pods at once"));
        }
    }

    /// Whether it came of an unclear create call, and no client has put it to use.
    fn is_extra(&self, at: usize) -> bool {
        self.audit.files[at].is_unclear && !self.audit.files[at].contacted
    }

    /// At a listing: a create call whose answer died with its client is unclear from now on, and
    /// the budget cannot allow for more than the reserve for what its pod has cost.
    pub(super) fn note_lost_answers(&mut self) {
        let Some(sweep) = &mut self.audit.sweep else { return };
        for file in self.audit.files.iter_mut().filter(|file| !file.is_on_record) {
            let forgiven = std::mem::take(&mut file.unforeseeable).min(file.counted);
            (file.is_unclear, file.counted) = (true, file.counted - forgiven);
            sweep.counted -= forgiven;
        }
    }

    /// What its orders let a pod cost in all, if they bound that.
    pub(super) fn allowance(&self, at: usize) -> Option<u128> {
        let pod = &self.pods[at];
        let orders = pod.orders(at, &self.folders[pod.folder])?;
        let rate = Rate::per_hour(Usd::from_micros(orders.price)) + pod.offer.storage_price;
        Some(money(rate, orders.by_cost?[3]))
    }

    /// When each step of a pod's wind-down is due, by its orders and at its real price.
    fn wind_down(&self, at: usize) -> Option<[Ms; 4]> {
        let pod = &self.pods[at];
        let orders = pod.orders(at, &self.folders[pod.folder])?;
        Some(orders.schedule_at(pod, pod.price.hourly().micros())?.0.map(|at| at - pod.age_error))
    }

    /// What a pod with a share of the cap costs from now until `to`. What it is excused for past its
    /// own orders is left out, since the others cannot make up for it without a client.
    pub(super) fn within_share(&self, at: usize, to: Ms) -> u128 {
        let (rate, excused) = (self.pods[at].rate(), self.excused_until(at).clamp(self.now, to));
        let allowed = self.allowance(at).unwrap_or(0).saturating_sub(self.audit.files[at].billed);
        money(rate, excused - self.now).min(allowed) + money(rate, to - excused)
    }

    /// Adds a span of one pod to the sweep's bill.
    pub(super) fn bill_sweep(&mut self, at: usize, to: Ms) {
        if self.audit.sweep.is_none() {
            return;
        }
        let is_asked_for = self.audit.files[at].visit.as_ref().is_some_and(|visit| visit.asked_for);
        let counted = if self.is_extra(at) || is_asked_for { 0 } else { self.within_share(at, to) };
        self.audit.files[at].counted += counted;
        self.audit.sweep.iter_mut().for_each(|sweep| sweep.counted += counted);
    }

    /// What its orders let a pod cost from now on.
    pub(super) fn still_allowed(&self, at: usize) -> u128 {
        let file = &self.audit.files[at];
        if file.visit.as_ref().is_some_and(|visit| visit.asked_for) {
            return 0;
        }
        let by_cost = self.allowance(at).map(|allowance| allowance.saturating_sub(file.billed));
        let by_time = self
            .wind_down(at)
            .map(|[.., end]| money(self.pods[at].rate(), end.saturating_sub(self.now)));
        by_cost.zip(by_time).map_or(u128::MAX, |(by_cost, by_time)| by_cost.min(by_time))
    }

    /// Judges the pods that bill, each given with its run, against the sweep's bounds and its cap.
    pub(super) fn judge_fleet(&mut self, billing: &[(usize, usize)]) {
        let Some(sweep) = &self.audit.sweep else { return };
        let pods = || billing.iter().map(|(at, _)| *at).filter(|at| !self.is_extra(*at));
        // A rate above the quote is only known once the pod exists.
        let price = pods().map(|at| {
            match self.audit.files[at].visit.is_none()
                && self.pods[at].container().is_some_and(|up| up.started)
            {
                true => self.pods[at].price,
                false => self.pods[at].offer.price,
            }
        });
        let promised =
            pods().map(|at| self.still_allowed(at)).fold(sweep.counted, u128::saturating_add);
        if pods().count() > sweep.max_pods as usize {
            self.violate("more than `max_pods` pods bill".into());
        } else if sweep.max_fleet_price.is_some_and(|max| price.sum::<Rate>() > max) {
            self.violate("the pods cost more than `max_fleet_price`".into());
        } else if let Some(cap) = self.audit.cap().filter(|cap| promised > *cap) {
            self.violate(format!(
                "promise 1: the spend and the watchdogs' orders come to {promised} of {cap}"
            ));
        }
    }

    /// Whether a job may have ended in any other way than with its results home.
    fn may_fail(&self, job: &SweepJob, jobs: &[SweepJob]) -> bool {
        let (Some(sweep), spec) = (&self.audit.sweep, &self.audit.spec) else { return false };
        let ample = Duration::from_millis(AMPLE);
        let is_tight = spec.max_hours.is_some_and(|time| time < ample)
            || spec
                .max_cost_usd
                .is_some_and(|cap| cap < dearest_fleet(sweep.max_pods.into()).cost(ample));
        let has_run = |other: &SweepJob| {
            other.template == job.template && sweep.started.contains_key(&other.number)
        };
        let had_no_pod = self.audit.rebuffs > 0 && !jobs.iter().any(has_run);
        is_tight
            || self.audit.may_be_cancelled
            || (matches!(job.state, JobState::Dropped { .. })
                && (job.attempts >= MOST_ATTEMPTS || had_no_pod))
    }
}

impl Machine {
    pub(super) fn judge_sweep_end(&self, crash_points: u32) -> Fallible<Report> {
        let (sweep, bill) = (self.reader.sweeps(1)?.pop(), self.cloud.bill());
        let (jobs, is_open) = (sweep.map(|sweep| sweep.jobs).unwrap_or_default(), self.is_open());
        self.cloud.with(|world| {
            let ours = || world.pods.iter().filter(|pod| pod.run.is_some());
            if let Some(pod) = ours().find(|pod| !pod.is_deleted()) {
                return Err(format!("{} is left at the end", pod.id).into());
            } else if is_open {
                return Err("the sweep or a worker is still open at the end".into());
            } else if !world.audit.discarded
                && (0..world.folders.len()).any(|at| world.holds_results(at))
            {
                return Err("promise 2: results are left uncollected at the end".into());
            }
            for job in &jobs {
                let is_home = world
                    .audit
                    .sweep
                    .as_ref()
                    .is_some_and(|sweep| sweep.verified.contains(&job.number));
                let is_right = match job.state {
                    JobState::Ended { results: Some(_), .. } => is_home,
                    JobState::Dropped { .. } => !is_home,
                    _ => false,
                };
                if !is_right || !(job.succeeded() || world.may_fail(job, &jobs)) {
                    return Err(format!("job {} ends as {:?}", job.number, job.state).into());
                }
            }
            let collected = !jobs.is_empty() && jobs.iter().all(SweepJob::succeeded);
            let (pods, starts) = (ours().count(), world.audit.starts());
            Ok(Report { crash_points, pods, starts, collected, bill })
        })
    }
}
