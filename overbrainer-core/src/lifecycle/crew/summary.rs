//! A run as users see it.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::Crew;
use super::ending::Outcome;
use crate::lifecycle::Lifecycle;
use crate::overview::Usage;
use crate::report::{
    ConditionKind, Conditions, EndCause, Failure, NodeStatus, Obstacle, Reason, Results, Role,
    RoleCounts, RunPhase, RunStatus,
};
use crate::store::Heading;

/// A run is in the first of these phases that any of its nodes is in.
const PRECEDENCE: [RunPhase; 10] = [
    RunPhase::Creating,
    RunPhase::Booting,
    RunPhase::Uploading,
    RunPhase::Running,
    RunPhase::Collecting,
    RunPhase::Resuming,
    RunPhase::Parking,
    RunPhase::Deleting,
    RunPhase::Parked,
    RunPhase::Kept,
];

impl Crew {
    fn phase(&self) -> RunPhase {
        let is_reached =
            |phase: &RunPhase| self.present().iter().any(|member| member.run_phase() == *phase);
        let idle = match self.will_launch() {
            true if self.is_launched() => RunPhase::Restarting,
            true => RunPhase::Creating,
            false => RunPhase::Done,
        };
        PRECEDENCE.into_iter().find(is_reached).unwrap_or(idle)
    }

    fn failure(&self) -> Option<&Failure> {
        let is_final = match self.is_launched() {
            true => self.has_ended() && !self.will_restart(),
            false => !self.is_starting(),
        };
        let nodes = self.culprit().map(|(member, _)| member).into_iter().chain(self.present());
        let mut failures = nodes.filter_map(|member| member.failure.as_ref());
        self.book.failure.as_ref().or_else(|| failures.next()).filter(|_| is_final)
    }

    /// One node's obstacle is the run's once no other node can go on either.
    fn obstacle(&self) -> Option<Obstacle> {
        let goes_on = |member: &Lifecycle| {
            let is_at_work = matches!(member.run_phase(), RunPhase::Running | RunPhase::Collecting);
            is_at_work && member.obstacle.is_none()
        };
        let own = self.members.iter().find_map(|member| member.obstacle.clone());
        let lack = self.drive.lacks.clone().filter(|_| self.phase() == RunPhase::Restarting);
        own.filter(|_| !self.present().iter().any(goes_on)).or(lack.map(Obstacle::MissingSecret))
    }

    /// A run whose restart came to nothing still has what it brought home before.
    fn last_results(&self) -> Option<Results> {
        if self.is_launched() {
            return self.results().filter(|_| !self.will_restart());
        }
        let last = self.book.restarts.checked_sub(1).filter(|_| !self.is_starting())?;
        let earlier = self.members.iter().filter(|member| member.terms.restart == last);
        let sum = earlier.filter_map(Lifecycle::results).reduce(Results::plus)?;
        Some(Results { complete: false, ..sum })
    }

    /// Why the run has failed, if it has.
    fn downfall(&self) -> Option<(Reason, String)> {
        let end = self.end().filter(|end| !end.is_success() && !self.will_restart());
        let (reason, message) = match (self.failure(), end) {
            (_, Some(end)) if end.cause == EndCause::Evicted => (Reason::Evicted, end.to_string()),
            (Some(failure), _) => (failure.reason(), failure.to_string()),
            (None, end) => (end?.cause.reason(), end?.to_string()),
        };
        let node = self.blamed().map(|rank| format!("node {rank}: ")).unwrap_or_default();
        Some((reason, node + &message))
    }

    /// The node of a group that failed first, or was lost.
    fn blamed(&self) -> Option<u32> {
        let (member, outcome) = self.culprit().filter(|_| self.is_launched())?;
        Some(member.node().filter(|_| matches!(outcome, Outcome::Failed | Outcome::Lost))?.rank)
    }

    /// The conditions on record, brought up to date.
    pub(super) fn conditions(&self, now: Timestamp) -> Conditions {
        use ConditionKind::{Created, Failed, Restarting, Running, Succeeded};
        let mut conditions = self.book.conditions.clone();
        let mut hold =
            |kind, reason, message: &str| conditions.set(now, kind, true, reason, message);
        hold(Created, Reason::Accepted, "the run is on record");
        if self.will_restart() {
            let (reason, message) = self.loss();
            hold(Restarting, reason, &message);
        } else if let Some((reason, message)) = self.downfall() {
            hold(Failed, reason, &message);
        } else if self.end().is_some() && self.results().is_some_and(|results| results.complete) {
            hold(Succeeded, Reason::JobSucceeded, "the job succeeded, and its results are home");
        } else if self.has_started() {
            hold(Running, Reason::JobStarted, "the job has started");
        }
        conditions
    }

    fn roles(&self) -> BTreeMap<Role, RoleCounts> {
        let formation = self.book.formation;
        let launcher = formation.launcher().and_then(|rank| self.node(Some(rank))?.outcome());
        let all = (0..formation.count()).flat_map(|rank| formation.roles(rank));
        let mut roles = BTreeMap::from_iter(all.map(|role| (role, RoleCounts::default())));
        for member in self.present() {
            let outcome = match member.outcome() {
                Some(Outcome::Stopped) if launcher == Some(Outcome::Succeeded) => launcher,
                // Given back only because of another node.
                Some(Outcome::Cancelled) if member.job.is_none() && member.setbacks.is_empty() => {
                    continue;
                }
                outcome => outcome,
            };
            for role in formation.roles(member.rank()) {
                let counts = roles.entry(role).or_default();
                match outcome {
                    None => counts.active += u32::from(member.pod().is_some()),
                    Some(Outcome::Succeeded) => counts.succeeded += 1,
                    Some(Outcome::Stopped) => counts.stopped += 1,
                    Some(_) => counts.failed += 1,
                }
            }
        }
        roles
    }

    pub fn status(&self, heading: &Heading, driven: bool, now: Timestamp) -> RunStatus {
        let usage: Usage = self.members.iter().map(|member| member.usage(now)).sum();
        let mut nodes = Vec::from_iter(self.present().iter().map(|member| NodeStatus {
            rank: member.rank(),
            roles: self.book.formation.roles(member.rank()),
            phase: member.run_phase(),
            pod: member.pod_summary(),
            waiting: member.waiting(),
            job: member.end(),
            results: member.results(),
        }));
        nodes.sort_by_key(|node| node.rank);
        let conditions = match self.book.conditions.0.is_empty() {
            // No driver has noted any, so they date from the last that is known to have happened.
            true => self.conditions(heading.created_at + usage.time),
            false => self.book.conditions.clone(),
        };
        let holds = |member: &&Lifecycle| member.pod().is_some();
        let shown = self.present().iter().filter(holds).chain(self.present()).chain(&self.members);
        RunStatus {
            id: heading.id.clone(),
            name: heading.name.clone(),
            sweep: heading.sweep.clone(),
            provider: heading.provider.clone(),
            created_at: heading.created_at,
            phase: self.phase(),
            driven,
            open: self.is_open(),
            pod: shown.filter_map(Lifecycle::pod_summary).next(),
            cost_per_hour: self.members.iter().map(Lifecycle::cost_per_hour).sum(),
            billed: usage.time,
            estimated_spend: usage.cost,
            limits: self.limits(),
            deadline: self.present().iter().filter_map(Lifecycle::deadline).max(),
            job: self.end().filter(|_| !self.will_restart()),
            results: self.last_results(),
            results_dir: heading.results_dir.clone(),
            failure: self.failure().cloned(),
            obstacle: self.obstacle(),
            conditions: conditions.0,
            roles: self.roles(),
            nodes,
            failed_node: self.blamed(),
            restarts: self.book.restarts,
        }
    }
}
