//! Judges that the nodes of a job start together and fail together, by what the cloud sees. A run
//! of one pod is a group of one.

use overbrainer_core::simulation::Lineup;
use overbrainer_core::{ConditionKind, EndCause, JobEnd, Reason, Role, RunStatus};

use super::audit::{Actor, CLIENT_DELAY, PodFile, WATCHDOG_DELAY};
use super::mesh::PATIENCE;
use super::weather::Spell;
use super::world::World;
use super::{MINUTE, Ms, SECOND, millis};

/// From SIGTERM to SIGKILL, for a node that is stopped because of another.
const CHECKPOINT: Ms = 30 * SECOND;

/// One start of a run's job.
pub(super) struct Launch {
    /// By rank.
    pods: Vec<usize>,
    /// Whether the user's `cancel` has reached one of them, with room in the store to note that.
    is_cancelled: bool,
}

impl World {
    /// The pods of a lineup, by rank.
    pub(super) fn seated(&self, lineup: &Lineup) -> Vec<usize> {
        let find = |address: &str| self.find(&address.into());
        lineup.seats.iter().filter_map(|(seat, _)| find(&seat.address)).collect()
    }

    fn launch_of(&self, at: usize) -> Option<&Launch> {
        let launches = &self.audit.ledgers[self.pods[at].run?].launches;
        launches.iter().find(|launch| launch.pods.contains(&at))
    }

    fn files<'a>(&'a self, launch: &'a Launch) -> impl Iterator<Item = &'a PodFile> {
        launch.pods.iter().map(|at| &self.audit.files[*at])
    }

    /// Judges the start of a run's own job on one of `pods`.
    pub(super) fn judge_launch(&mut self, at: usize, rank: usize, pods: &[usize]) {
        let (Some(run), file) = (self.pods[at].run, &mut self.audit.files[at]) else { return };
        file.struck = None;
        let is_again = file.started.replace(self.now).is_some();
        let last = self.audit.ledgers[run].launches.last();
        if is_again {
            self.violate("the job was started twice".into());
        } else if pods.get(rank) != Some(&at) {
            self.violate(format!("pod-{at} was given the rank of another"));
        } else if last.is_none_or(|last| last.pods != pods) {
            let fault = self
                .unready(pods)
                .or(last.and_then(|last| self.bar_to_restart(run, last)))
                .or(self.overdraft(run, pods));
            fault.into_iter().for_each(|fault| self.violate(fault));
            let launch = Launch { pods: pods.into(), is_cancelled: false };
            self.audit.ledgers[run].launches.push(launch);
        }
    }

    fn unready(&self, pods: &[usize]) -> Option<String> {
        let first = &self.pods[pods[0]];
        let fault = |at: usize| match &self.pods[at] {
            _ if !self.audit.files[at].was_uploaded => Some("was not ready"),
            _ if self.launch_of(at).is_some() => Some("belongs to an earlier start"),
            pod if pod.place != first.place => Some("is in another data center"),
            pod if pod.cluster != first.cluster => Some("is of another cluster"),
            _ => None,
        };
        if pods.len() != self.audit.spec.pods() as usize {
            return Some(format!("the job was started on {} pods", pods.len()));
        }
        pods.iter().find_map(|&at| Some(format!("the job started, but pod-{at} {}", fault(at)?)))
    }

    /// The client may die now, so the spend and the nodes' orders must be within the cap.
    fn overdraft(&self, run: usize, pods: &[usize]) -> Option<String> {
        let (ledger, cap) = (&self.audit.ledgers[run], self.audit.cap()?);
        // What a twin costs comes off the orders only once it is seen gone.
        let has_twin = ledger.pods.iter().any(|at| self.audit.files[*at].is_twin);
        let allowed = pods.iter().map(|at| self.still_allowed(*at));
        let promised = allowed.fold(ledger.counted, u128::saturating_add);
        (promised > cap && !has_twin).then(|| {
            format!("promise 1: the spend and the nodes' orders come to {promised} of {cap}")
        })
    }

    fn bar_to_restart(&self, run: usize, last: &Launch) -> Option<String> {
        let is_lost = |file: &PodFile| {
            file.struck.is_some() || file.lost_results || file.gave_up || file.started.is_none()
        };
        let is_busy = |at: &usize| {
            let pod = &self.pods[*at];
            pod.container().is_some_and(|container| container.runs_until.is_some())
                || self.holds_results(pod.folder)
        };
        let why = if self.audit.ledgers[run].launches.len() > self.audit.spec.restarts as usize {
            "more often than `restarts` allows"
        } else if !self.files(last).any(is_lost) {
            "although no pod was lost"
        } else if last.is_cancelled {
            "after it was cancelled"
        } else if last.pods.iter().any(is_busy) {
            "before its last start was collected"
        } else {
            return None;
        };
        Some(format!("the job was started twice, {why}"))
    }

    pub(super) fn note_stop(&mut self, at: usize, cause: EndCause) {
        let Some(run) = self.pods[at].run else { return };
        let launches = self.audit.ledgers[run].launches.iter_mut();
        for launch in launches.filter(|launch| launch.pods.contains(&at)) {
            launch.is_cancelled |= cause == EndCause::Cancelled && !self.store_full;
        }
    }

    /// Notes that a pod's container goes down, which is a loss before its job has left a record.
    pub(super) fn note_down(&mut self, at: usize, by: Actor) {
        let file = &mut self.audit.files[at];
        if !file.has_exited && by != Actor::Client {
            file.struck.get_or_insert(self.now);
        }
    }

    /// When the group of a pod could no longer succeed, or its launcher was done.
    fn broken_at(&self, launch: &Launch) -> Option<Ms> {
        let ends_all = |end: JobEnd| !end.is_success() || self.audit.spec.launcher;
        let broke = |file: &PodFile| match file.end {
            Some((at, end)) => ends_all(end).then_some(at),
            None => file.struck.or(file.ended),
        };
        self.files(launch).filter_map(broke).min()
    }

    /// Judges that a pod of a broken group does not bill on, whether or not there is a client.
    pub(super) fn judge_lingering(&mut self, at: usize) {
        let (spec, file) = (&self.audit.spec, &self.audit.files[at]);
        let launch = self.launch_of(at).filter(|launch| launch.pods.len() > 1 && !spec.keep_pod);
        let Some(((launch, started), container)) =
            launch.zip(file.started).zip(self.pods[at].container().filter(|up| up.started))
        else {
            return;
        };
        let Some(broken_at) = self.broken_at(launch) else { return };
        let (arrival, grace) = (millis(spec.boot_timeout), millis(spec.retrieve_grace));
        // A node watches only its neighbour. If that leaves without bad news, the wait starts over.
        let may_start_over = self.files(launch).any(|file| file.gave_up)
            || self.files(launch).any(|file| file.end.is_some_and(|(_, end)| end.is_success()));
        let left = |other: &usize| self.audit.files[*other].end.filter(|_| *other != at);
        let last_left = launch.pods.iter().filter_map(left).map(|(at, _)| at).max();
        let since = broken_at.max(last_left.filter(|_| may_start_over).unwrap_or(0));
        let stops = match self.files(launch).all(|file| file.has_gathered) {
            true => since + arrival.min(PATIENCE),
            false => since.max(started + self.job.setup) + arrival,
        };
        // A limit leaves a job more time to checkpoint, and is judged by itself.
        let is_limited = matches!(container.stop, Some(EndCause::Deadline | EndCause::CostCap));
        let killed = file.end.map_or(self.now, |(at, _)| at);
        let idles = (stops + CHECKPOINT)
            .max(if is_limited { killed + SECOND } else { 0 })
            .max(container.heard.unwrap_or(container.booted + arrival.min(2 * MINUTE)));
        let refused = file.stop_refused.map_or(0, |at| at + WATCHDOG_DELAY);
        let due = (idles + grace + WATCHDOG_DELAY).max(file.unguarded_until).max(refused);
        if self.now > due && !self.weather.has(Spell::StopsRefused, self.now - 1) {
            self.violate(format!("pod-{at} bills on, though its group broke at {broken_at} ms"));
        }
    }

    /// False for a cluster of which a member has ever been stopped or evicted.
    pub(super) fn is_whole(&self, at: usize) -> bool {
        let is_up = |mate: &usize| self.audit.files[*mate].ended.is_none();
        self.pods[at].cluster.is_none() || self.mates(at).iter().all(is_up)
    }

    /// Whether the watchdog of a cluster's member may take the other members with it: not while a
    /// client that could keep it waiting is collecting from one of them.
    pub(super) fn is_abandoned(&self, at: usize) -> bool {
        let grace = millis(self.audit.spec.retrieve_grace);
        let is_heard = |mate: usize| {
            let heard = self.pods[mate].container().and_then(|container| container.heard);
            mate != at && heard.is_some_and(|heard| self.now < heard + grace / 2)
        };
        self.now <= self.audit.files[at].out_of_reach_until + CLIENT_DELAY + grace
            || self.local_disk_full
            || !self.mates(at).into_iter().any(is_heard)
    }

    /// What is wrong with how a run that is over is reported.
    pub(super) fn misreport(&self, status: &RunStatus) -> Option<String> {
        use ConditionKind::{Failed, Restarting, Running, Succeeded};
        let spec = &self.audit.spec;
        let holds = |kind| status.conditions.iter().find(|it| it.kind == kind && it.status);
        let succeeded = holds(Succeeded).is_some();
        if succeeded == holds(Failed).is_some()
            || succeeded != status.succeeded()
            || holds(Running).or(holds(Restarting)).is_some()
        {
            return Some(format!("the conditions end as {:?}", status.conditions));
        }

        let launches = self.audit.ledgers.first().map_or(&[][..], |ledger| &ledger.launches);
        let is_last = |launch: &&Launch| {
            let shown = status.nodes.iter().map(|node| node.pod.as_ref().map(|pod| &pod.id));
            shown.eq(launch.pods.iter().map(|at| Some(&self.pods[*at].id)))
                || launches.len() > status.restarts as usize
        };
        let launch = launches.last().filter(is_last);
        for (role, counts) in &status.roles {
            let all = if *role == Role::Worker { spec.nodes } else { 1 };
            let ended = counts.succeeded + counts.failed + counts.stopped;
            if counts.active > 0
                || ended > all
                || (launch.is_some() && ended < all)
                || (succeeded && !spec.launcher && counts.succeeded < ended)
            {
                return Some(format!("the roles end as {:?}", status.roles));
            }
        }
        if status.restarts > spec.restarts || launches.len() > status.restarts as usize + 1 {
            return Some(format!("{} restarts are shown", status.restarts));
        }
        let Some(launch) = launch else {
            return succeeded.then(|| "a job that never ran has succeeded".into());
        };
        let is_lost = |reason| matches!(reason, Reason::PodLost | Reason::Evicted);
        let was_due = status.restarts < spec.restarts
            && !self.audit.may_be_cancelled
            && !self.audit.removed
            && self.files(launch).all(|file| file.end.is_none_or(|(_, end)| !end.is_success()))
            && self.files(launch).any(|file| file.struck.is_some() && file.end.is_none());
        if was_due && holds(Failed).is_some_and(|failed| is_lost(failed.reason)) {
            return Some("a lost job was not restarted".into());
        }
        self.wrong_end(launch, status)
    }

    fn wrong_end(&self, launch: &Launch, status: &RunStatus) -> Option<String> {
        let ends = Vec::from_iter(self.files(launch).map(|file| file.end));
        let has_succeeded =
            |end: &Option<(Ms, JobEnd)>| end.is_some_and(|(_, end)| end.is_success());
        // Of a launcher's nodes, only the launcher's can succeed.
        let has_succeeded = match self.audit.spec.launcher {
            true => ends.iter().any(has_succeeded),
            false => ends.iter().all(has_succeeded),
        };
        let is_home = self.files(launch).all(|file| !file.lost_results);
        if status.succeeded() && !(has_succeeded && is_home) {
            return Some(format!("the run has succeeded, but its nodes ended as {ends:?}"));
        }
        // What follows is for a job of which the client has heard all, and which nothing else ended.
        let is_own = |end: JobEnd| matches!(end.cause, EndCause::Exited | EndCause::SetupFailed);
        let is_plain = |file: &PodFile| {
            let is_plain = |(_, end): (Ms, JobEnd)| is_own(end) || end.cause == EndCause::Peer;
            file.delivered && file.has_exited && file.end.is_some_and(is_plain)
        };
        if !self.files(launch).all(is_plain) || self.audit.discarded {
            return None;
        }
        let ended = ends.iter().flatten().zip(0..);
        let failures = ended.filter(|((_, end), _)| is_own(*end) && !end.is_success());
        let first_at = failures.clone().map(|((at, _), _)| *at).min();
        let mut firsts = failures.filter(|((at, _), _)| Some(*at) == first_at);
        let is_blamed = |((_, end), rank): (&(Ms, JobEnd), u32)| {
            status.job == Some(*end) && (ends.len() == 1 || status.failed_node == Some(rank))
        };
        let is_right = match first_at {
            _ if has_succeeded => status.job.is_some_and(JobEnd::is_success),
            Some(_) => firsts.any(is_blamed),
            None => true,
        };
        let (end, node) = (status.job, status.failed_node);
        (!is_right)
            .then(|| format!("the run ends as {end:?} of {node:?}, but its nodes as {ends:?}"))
    }
}
