//! Judges the promises by what the cloud sees, and never by the run's record. Every exemption is
//! in this file, [`sweep_audit`](super::sweep_audit) or [`group_audit`](super::group_audit), and is
//! listed in `docs/simulation.md`.

use overbrainer_core::{JobEnd, JobSpec, Marker, Rate, Unattended};

use super::group_audit::Launch;
use super::pod::{Flaw, Pod};
use super::sweep_audit::SweepAudit;
use super::weather::Spell;
use super::world::World;
use super::{HOUR, MINUTE, Ms, SECOND, millis};

/// How long a client may take to act once it can: its longest pause between tries, and a few calls.
pub(super) const CLIENT_DELAY: Ms = 20 * SECOND;

/// The longest pause between a client's searches for the pod of an unclear create call.
const SEARCH_DELAY: Ms = 40 * SECOND;

/// How long a watchdog may take to act once it can: its pause between tries, and a tick.
pub(super) const WATCHDOG_DELAY: Ms = 3500;

/// Who ends a pod.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Actor {
    Client,
    Watchdog,
    /// The provider's own timer.
    Timer,
    /// The user, in the provider's console, or a fault of the provider's own.
    Console,
}

#[derive(Default)]
pub(super) struct Audit {
    /// What the user asked for, for each of the cloud's runs.
    pub spec: JobSpec,
    /// Set if those runs are the workers of one sweep, so that the limits are for all together.
    pub sweep: Option<SweepAudit>,
    /// How often a pod could not be had as it was offered, or reached, or was taken away.
    pub rebuffs: u32,
    /// Whether the user has asked for the pod's removal, and has given up its results.
    pub removed: bool,
    pub discarded: bool,
    pub may_be_cancelled: bool,
    /// The live clients that can see the account.
    pub clients: u32,
    /// Until when the provider's errors hold the clients up.
    pub thwarted_until: Ms,
    pub ledgers: Vec<Ledger>,
    /// One for each pod.
    pub files: Vec<PodFile>,
    /// The first broken promise.
    pub violation: Option<String>,
}

/// One run's bill. Money is in millionths of a dollar per hour, times milliseconds.
pub(super) struct Ledger {
    marker: Marker,
    began: Ms,
    pub billed: u128,
    /// The part of that which counts against the cap.
    pub counted: u128,
    /// What a client must hold back for unclear create calls.
    pub doubted: u128,
    pub launches: Vec<Launch>,
    pub pods: Vec<usize>,
}

#[derive(Default)]
pub(super) struct PodFile {
    /// When a client was first told of it, and that it is gone.
    pub revealed: Option<Ms>,
    pub seen_gone: Option<Ms>,
    /// Whether a client was told of it that could note that down.
    pub is_on_record: bool,
    pub contacted: bool,
    pub is_twin: bool,
    /// Whether its create call had no clear answer.
    pub is_unclear: bool,
    /// When its container first started, and when it last stopped billing.
    pub booted: Option<Ms>,
    pub ended: Option<Ms>,
    /// What it has cost, and the part of that which counts against a sweep's cap.
    pub billed: u128,
    pub counted: u128,
    pub was_uploaded: bool,
    /// When the run's own job was started on it, and whether that got past the barrier.
    pub started: Option<Ms>,
    pub has_gathered: bool,
    /// When and how that job ended, and whether its runner then left a record.
    pub end: Option<(Ms, JobEnd)>,
    pub has_exited: bool,
    /// When its container went down before that.
    pub struck: Option<Ms>,
    /// Whether it gave a silent peer up.
    pub gave_up: bool,
    /// Whether its results came home verified, and whether they were destroyed first.
    pub delivered: bool,
    pub lost_results: bool,
    /// What has been counted for it beyond the reserve for an unclear create call.
    pub unforeseeable: u128,
    pub stop_refused: Option<Ms>,
    /// Set if it was last started to be collected from.
    pub visit: Option<Visit>,
    /// Until when its watchdog, and the clients, cannot be expected to have ended it.
    pub unguarded_until: Ms,
    unattended_until: Ms,
    /// Until when no client could have told its watchdog to wait.
    pub out_of_reach_until: Ms,
}

pub(super) struct Visit {
    pub since: Ms,
    /// Whether the user asked for it, with `attach`.
    pub asked_for: bool,
}

pub(super) fn money(rate: Rate, span: Ms) -> u128 {
    u128::from(rate.hourly().micros()) * u128::from(span)
}

impl Audit {
    pub fn ledger_of(&mut self, marker: &Marker, now: Ms) -> usize {
        self.ledgers.iter().position(|ledger| ledger.marker == *marker).unwrap_or_else(|| {
            let marker = marker.clone();
            self.ledgers.push(Ledger {
                marker,
                began: now,
                billed: 0,
                counted: 0,
                doubted: 0,
                launches: Vec::new(),
                pods: Vec::new(),
            });
            self.ledgers.len() - 1
        })
    }

    pub fn starts(&self) -> usize {
        self.ledgers.iter().map(|ledger| ledger.launches.len()).sum()
    }

    fn deadline(&self, run: usize) -> Option<Ms> {
        let first = if self.sweep.is_some() { 0 } else { run };
        self.spec.max_hours.map(|time| self.ledgers[first].began + millis(time))
    }

    pub fn cap(&self) -> Option<u128> {
        self.spec.max_cost_usd.map(|cap| money(Rate::per_hour(cap), HOUR))
    }

    pub fn is_past_deadline(&self, run: usize, now: Ms) -> bool {
        self.deadline(run).is_some_and(|deadline| now > deadline)
    }

    pub fn is_past_cap(&self, run: usize) -> bool {
        let counted = self.sweep.as_ref().map_or(self.ledgers[run].counted, |sweep| sweep.counted);
        self.cap().is_some_and(|cap| counted > cap)
    }
}

impl World {
    pub(super) fn violate(&mut self, what: String) {
        if self.audit.violation.is_none() {
            self.note(format_args!("BROKEN: {what}"));
            self.audit.violation = Some(what);
        }
    }

    /// Moves the time on through a span in which nothing changes, and judges promise 1 over it.
    pub(super) fn bill_until(&mut self, to: Ms) {
        if to <= self.now {
            return;
        }
        if self.audit.sweep.as_ref().is_some_and(|sweep| sweep.skips_bills) {
            return self.now = to;
        }
        let billing = Vec::from_iter(self.billing());
        self.judge_fleet(&billing);
        for &(at, run) in &billing {
            self.track_guards(at, to);
            let (rate, uncounted) = (self.pods[at].rate(), self.uncounted_until(at, run));
            let (pod, from) = (&self.pods[at], uncounted.clamp(self.now, to));
            let reserved_until = (pod.asked + millis(self.audit.spec.boot_timeout)).clamp(from, to);
            let (counted, reserved) =
                (money(rate, to - from), money(pod.offer.total_price(), reserved_until - from));
            let counted =
                if pod.node.is_some() { counted.min(self.within_share(at, to)) } else { counted };
            let file = &mut self.audit.files[at];
            file.unforeseeable +=
                if file.is_twin { counted } else { counted.saturating_sub(reserved) };
            self.audit.ledgers[run].billed += money(rate, to - self.now);
            self.audit.ledgers[run].counted += counted;
            self.bill_sweep(at, to);
            self.audit.files[at].billed += money(rate, to - self.now);
        }
        self.now = to;
        for (at, run) in billing {
            // The cap is for the run's own pod to keep, out of what the spare ones leave it.
            let is_beyond_reach =
                self.is_spare(at, run) && to <= self.audit.files[at].unattended_until;
            let is_over = self.audit.is_past_deadline(run, to)
                || (self.audit.is_past_cap(run) && !is_beyond_reach);
            if is_over && to > self.excused_until(at) {
                self.violate(format!("promise 1: pod-{at} bills past a limit"));
            }
            self.judge_lingering(at);
        }
    }

    /// At a create call: its budget cannot allow for more than the reserve for pods that no
    /// client has ever seen, or could note down.
    pub(super) fn forgive_unseen(&mut self, run: usize) {
        for (pod, file) in self.pods.iter().zip(&mut self.audit.files) {
            if pod.run == Some(run) && !file.is_on_record {
                self.audit.ledgers[run].counted -= std::mem::take(&mut file.unforeseeable);
            }
        }
    }

    /// Our pods that bill compute, each with its run.
    fn billing(&self) -> impl Iterator<Item = (usize, usize)> {
        let pods = self.pods.iter().enumerate().filter(|(_, pod)| pod.bills());
        pods.filter_map(|(at, pod)| Some((at, pod.run?)))
    }

    /// Whether its watchdog runs, can reach the provider, and knows what the pod costs.
    fn is_guarded(&self, pod: &Pod) -> bool {
        let orders = pod
            .container()
            .and_then(|container| container.orders)
            .or(pod.settings.map(|settings| settings.orders));
        let misled = orders.is_some_and(|orders| {
            pod.blind && orders.by_cost.is_some() && orders.price < pod.price.hourly().micros()
        });
        pod.container().is_some()
            && pod.flaw != Some(Flaw::Denied)
            && !self.weather.has(Spell::Outage, self.now)
            && !misled
    }

    fn track_guards(&mut self, at: usize, to: Ms) {
        let (pod, guarded) = (&self.pods[at], self.is_guarded(&self.pods[at]));
        let absent = self.audit.clients == 0 || self.weather.blocks_clients(self.now);
        let file = &mut self.audit.files[at];
        if !guarded {
            file.unguarded_until = to + WATCHDOG_DELAY;
        }
        if self.audit.clients == 0 || self.weather.blocks_ssh(self.now) || pod.container().is_none()
        {
            file.out_of_reach_until = file.out_of_reach_until.max(to);
        }
        let hidden = if file.revealed.is_none() { to.min(pod.listed + SEARCH_DELAY) } else { 0 };
        let held_up = if absent { to } else { hidden.max(self.audit.thwarted_until) };
        if held_up > 0 {
            file.unattended_until = file.unattended_until.max(held_up + CLIENT_DELAY);
        }
    }

    /// Until when a pod may bill past a limit.
    pub(super) fn excused_until(&self, at: usize) -> Ms {
        let (pod, file, spec) = (&self.pods[at], &self.audit.files[at], &self.audit.spec);
        let nobody_can_end_it = file.unguarded_until.min(file.unattended_until);
        let Some(visit) = &file.visit else { return nobody_can_end_it };
        let (grace, window) =
            (millis(spec.retrieve_grace), millis(spec.boot_timeout).min(2 * MINUTE));
        let refusal = if file.stop_refused > Some(visit.since) { grace + window } else { 0 };
        let closes = match pod.container() {
            Some(container) => {
                container.heard.unwrap_or(container.booted + window)
                    + grace
                    + refusal
                    + WATCHDOG_DELAY
            }
            None => file.unguarded_until,
        };
        let closes = closes.max(file.unguarded_until);
        nobody_can_end_it.max(if visit.asked_for {
            closes
        } else {
            closes.min(file.unattended_until)
        })
    }

    /// Whether its node has gone on to a later create call, or to its twin, or its group has.
    fn is_spare(&self, at: usize, run: usize) -> bool {
        let rank = |at: usize| (self.audit.files[at].contacted, at);
        let is_peer = |pod: &Pod| match (&pod.node, &self.pods[at].node) {
            (Some(its), Some(own)) => its.group == own.group && its.rank != own.rank,
            (its, own) => its.is_some() || own.is_some(),
        };
        let own = self.audit.ledgers[run].pods.iter().map(|&at| (at, &self.pods[at]));
        own.filter(|(_, pod)| !is_peer(pod)).any(|(other, pod)| {
            rank(other) > rank(at)
                && (pod.bills() || (other > at && pod.name != self.pods[at].name))
        })
    }

    /// Until when what a pod costs is left out of its run's total. That is for a pod beside the
    /// run's own which no client can reach, if no reserve could have foreseen its cost.
    fn uncounted_until(&self, at: usize, run: usize) -> Ms {
        let (pod, file) = (&self.pods[at], &self.audit.files[at]);
        match self.is_spare(at, run) {
            false => 0,
            true if file.is_twin || pod.price > pod.offer.price => file.unattended_until,
            true => file.unattended_until.min(file.unguarded_until),
        }
    }

    /// Whether the last tenth of a limit has begun, by the most that a client must take the run to
    /// have cost: each pod at its full rate until it was seen gone, and each unclear create call.
    fn is_near_limit(&self, at: usize, run: usize) -> bool {
        let audit = &self.audit;
        let by_time =
            audit.spec.max_hours.zip(audit.deadline(run)).is_some_and(|(time, deadline)| {
                self.now + (millis(time) / 10).min(10 * MINUTE) >= deadline
            });
        // Of a worker's or a node's share, the cloud knows what the pod's orders allow.
        let node = &self.pods[at].node;
        let cap =
            if audit.sweep.is_some() || node.is_some() { self.allowance(at) } else { audit.cap() };
        let shares_it = |pod: &Pod| pod.run == Some(run) && pod.node == *node;
        let pods = self.pods.iter().zip(&audit.files).filter(|(pod, _)| shares_it(pod));
        let feared = pods
            .map(|(pod, file)| money(pod.rate(), file.seen_gone.unwrap_or(self.now) - pod.asked))
            .fold(audit.ledgers[run].doubted, |sum, cost| sum + cost);
        let last_seconds = money(self.pods[at].rate(), 3 * SECOND);
        by_time || cap.is_some_and(|cap| feared + (cap / 10).max(last_seconds) >= cap)
    }

    /// Judges promise 2, and `keep_pod`, as a job's folder is destroyed with the pod `aim`.
    pub(super) fn judge_wipe(&mut self, at: usize, aim: usize, by: Actor) {
        let (pod, audit) = (&self.pods[at], &self.audit);
        let (Some(run), folder) = (pod.run, &self.folders[pod.folder]) else { return };
        if by == Actor::Console || audit.discarded {
            return;
        }
        let opted_out = audit.spec.unattended == Unattended::Delete && !audit.spec.keep_pod;
        let just_refused =
            audit.files[at].stop_refused.is_some_and(|at| self.now <= at + CLIENT_DELAY);
        // A stop from the console can overtake the delete call that follows a refusal.
        let overtaken = audit.files[at].stop_refused.is_some_and(|at| self.now <= at + SECOND / 2);
        let unparkable = overtaken || pod.bills() && (!pod.can_park() || just_refused);
        let limit_wins =
            folder.path.is_none() && (unparkable || opted_out) && self.is_near_limit(aim, run);
        let is_idle = self.pods[aim].container().is_some_and(|up| up.runs_until.is_none())
            && (aim == at || self.is_abandoned(aim));
        let lapsed = opted_out && by == Actor::Watchdog && is_idle && folder.path.is_none();
        let is_kept = audit.spec.keep_pod
            && !audit.removed
            && self.is_whole(at)
            && folder.own.has_outputs
            && folder.path.is_none();
        if self.holds_results(pod.folder) && !limit_wins && !lapsed {
            self.violate(format!(
                "promise 2: {by:?} destroyed the uncollected results of pod-{at}"
            ));
        } else if is_kept && !limit_wins {
            self.violate(format!("keep_pod: {by:?} deleted pod-{at}"));
        }
    }
}
