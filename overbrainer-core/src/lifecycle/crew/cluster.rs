//! Pods that come and go as one. A node that ended its own pod would end the others with it.

use jiff::Timestamp;

use super::Crew;
use crate::lifecycle::pod::Stage;
use crate::lifecycle::{Action, Lifecycle, Phase, Pod, Task, Work};
use crate::report::{DeleteReason, Obstacle};
use crate::units::Usd;

/// The most that the nodes of whole rounds have cost. The pods of a cluster cost as much as its
/// lead's, whether or not their nodes ever found them.
pub(super) fn most_spent(members: &[Lifecycle], now: Timestamp) -> Usd {
    let rounds = members.chunk_by(|_, next| next.node().is_some_and(|node| !node.is_lead));
    let cost = |round: &[Lifecycle]| {
        let count = round[0].node().filter(|_| round[0].rents_for_all).map_or(0, |node| node.count);
        let by_lead: Usd = std::iter::repeat_n(round[0].most_spent(now), count as usize).sum();
        by_lead.max(round.iter().map(|member| member.most_spent(now)).sum())
    };
    rounds.map(cost).sum()
}

impl Lifecycle {
    /// The pod that it is about to ask for has billed, and has had its orders, since the lead's call.
    pub(super) fn date_from(&mut self, lead: &Self) {
        if let (Phase::Creating(intent), Some(pod)) = (&mut self.phase, lead.clustered()) {
            (intent.at, intent.budget) = (pod.intent.at, pod.intent.budget);
        }
    }

    /// Its pod, if that is part of a cluster.
    fn clustered(&self) -> Option<&Pod> {
        self.pod().filter(|pod| pod.intent.offer.is_indivisible())
    }

    /// What keeps the watchdog of a pod waiting on which there is no other work.
    fn heartbeat(&self) -> Option<Action> {
        let pod = self.pod().filter(|pod| pod.endpoint.is_some())?;
        let is_blind = self.drive.must_look || self.obstacle == Some(Obstacle::OtherAccount);
        (!is_blind).then(|| Action::Pod(pod.id.clone(), Task::Work(Work::StandBy)))
    }
}

impl Crew {
    /// The nodes that cannot do without the cluster yet.
    fn holders(&self) -> impl Iterator<Item = &Lifecycle> {
        self.present().iter().filter(|it| it.clustered().is_some() && it.holds_its_group())
    }

    /// What a node wants done, as far as the others can bear it. Its pod stays while they need
    /// theirs, and so its watchdog must not take the client for gone.
    pub(super) fn actions_of(&self, member: &Lifecycle) -> Vec<Action> {
        let mut actions = member.actions();
        let Some(pod) = member.clustered().filter(|_| self.holders().next().is_some()) else {
            return actions;
        };
        let task_in = |action: &Action| match action {
            Action::Pod(id, task) if *id == pod.id => Some(task.clone()),
            _ => None,
        };
        actions.retain(|action| !matches!(task_in(action), Some(Task::Delete { .. })));
        let is_at_work = |other: &Lifecycle| {
            other.may_work() && !matches!(other.stage(), Some(Stage::Kept | Stage::Parked))
        };
        if actions.iter().find_map(task_in).is_none() && self.holders().any(is_at_work) {
            actions.extend(member.heartbeat());
        }
        actions
    }

    /// `keep_pod` keeps a cluster only whole, or a node that is done with its pod would wait for
    /// good, perhaps with its results still on a volume.
    pub(super) fn keep_all_or_none(&mut self, now: Timestamp) {
        let leaves = |member: &Lifecycle| member.clustered().is_some() && !member.holds_its_group();
        if self.present().iter().any(leaves) && self.holders().any(|member| member.terms.keep_pod) {
            self.command(now, |member| {
                member.terms.keep_pod = false;
                if member.is_collected() {
                    member.delete(now, DeleteReason::Retrieved);
                }
            });
        }
    }
}
