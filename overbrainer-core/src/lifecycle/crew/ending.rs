//! Once the job runs: the first node to fail stops the others, and a lost one starts them all again.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Crew;
use crate::lifecycle::pod::Stage;
use crate::lifecycle::{Cancel, Lifecycle, Phase};
use crate::report::{EndCause, Event, Failure, JobEnd, Reason, Results};

/// The last that was published about the job of a whole group.
#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Told {
    #[default]
    Nothing,
    Started,
    Ended,
    Collected,
}

/// How a node's part ended. Each explains those before it: the peers of a pod that is lost or wound
/// down often crash before they are told to stop.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Outcome {
    Succeeded,
    Stopped,
    Failed,
    Lost,
    Cancelled,
    Limited,
}

impl Lifecycle {
    pub(super) fn end(&self) -> Option<JobEnd> {
        self.job.as_ref()?.end
    }

    pub(super) fn results(&self) -> Option<Results> {
        self.job.as_ref()?.results
    }

    /// `None` while its part may still be running.
    pub(super) fn outcome(&self) -> Option<Outcome> {
        let Some(end) = self.end() else {
            return self.failure.as_ref().map(|failure| match failure {
                Failure::PodLost(None) => Outcome::Lost,
                Failure::PodLost(Some(_)) | Failure::Limit(_) => Outcome::Limited,
                Failure::Interrupted | Failure::Removed => Outcome::Cancelled,
                _ => Outcome::Failed,
            });
        };
        Some(match end.cause {
            _ if end.is_success() => Outcome::Succeeded,
            EndCause::Peer => Outcome::Stopped,
            EndCause::Lost | EndCause::Evicted => Outcome::Lost,
            EndCause::Cancelled => Outcome::Cancelled,
            EndCause::Deadline | EndCause::CostCap | EndCause::Idle => Outcome::Limited,
            _ => Outcome::Failed,
        })
    }
}

impl Crew {
    pub(super) fn stand_together(&mut self, now: Timestamp) {
        if let Some(cause) = self.reason_to_stop() {
            self.command(now, |member| {
                let runs =
                    member.job.as_mut().filter(|job| job.end.is_none() && job.struck_by.is_none());
                if let Some(job) = runs.filter(|job| job.cancel == Cancel::No) {
                    (job.cancel, job.stopped_for) = (Cancel::Wanted, Some(cause));
                }
            });
        }
        if self.book.formation.is_group() {
            self.keep_all_or_none(now);
            self.publish_the_whole();
        }
        if self.is_round_over()
            && self.will_restart()
            && self.may_rent()
            && self.drive.lacks.is_none()
        {
            self.restart(now);
        }
    }

    /// A limit is passed on as what it is, since it leaves a job more time to checkpoint.
    fn reason_to_stop(&self) -> Option<EndCause> {
        let launcher = self.book.formation.launcher();
        let ends_the_job = |member: &&Lifecycle| match member.outcome() {
            Some(outcome) => outcome != Outcome::Succeeded || launcher == Some(member.rank()),
            None => member.job.as_ref().is_some_and(|job| job.struck_by.is_some()),
        };
        let cause = self.present().iter().find(ends_the_job)?.end().map(|end| end.cause);
        Some(cause.filter(|cause| cause.limit().is_some()).unwrap_or(EndCause::Peer))
    }

    pub(super) fn has_started(&self) -> bool {
        let is_past_start =
            |member: &Lifecycle| member.job.is_some() && member.stage() != Some(Stage::Starting);
        self.present().iter().all(is_past_start)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.present().iter().all(|member| member.outcome().is_some())
    }

    /// The node whose end is the job's, as far as is known.
    pub(super) fn culprit(&self) -> Option<(&Lifecycle, Outcome)> {
        let ended = self.present().iter().filter_map(|member| Some((member, member.outcome()?)));
        let launcher = self.book.formation.launcher();
        ended.min_by_key(|(member, outcome)| {
            let has_last_word = *outcome == Outcome::Succeeded && launcher == Some(member.rank());
            let ended_at = member.job.as_ref().and_then(|job| job.ended_at);
            (!has_last_word, std::cmp::Reverse(*outcome), ended_at.unwrap_or(Timestamp::MAX))
        })
    }

    /// How the whole job ended, once every part of it has.
    pub(super) fn end(&self) -> Option<JobEnd> {
        self.culprit().filter(|_| self.has_ended())?.0.end()
    }

    /// What the present round has brought home, once it has nothing more to bring.
    pub(super) fn results(&self) -> Option<Results> {
        let is_done =
            |member: &Lifecycle| member.results().is_some() || member.phase == Phase::Over;
        let all = self.present().iter().all(is_done).then(|| self.present())?;
        let complete = all.iter().all(Lifecycle::is_collected);
        all.iter()
            .filter_map(Lifecycle::results)
            .reduce(Results::plus)
            .map(|sum| Results { complete, ..sum })
    }

    /// Nodes that all stopped for each other's silence count as lost.
    pub(super) fn will_restart(&self) -> bool {
        let is_lost = |(_, outcome)| match outcome {
            Outcome::Stopped => self.has_ended(),
            outcome => outcome == Outcome::Lost,
        };
        self.book.restarts < self.book.most_restarts
            && !self.book.is_called_off
            && self.is_launched()
            && self.culprit().is_some_and(is_lost)
    }

    /// Why the job is to start again, and that in words.
    pub(super) fn loss(&self) -> (Reason, String) {
        let culprit = self.culprit().map(|(member, _)| member);
        let (reason, what) = match culprit.and_then(Lifecycle::end).map(|end| end.cause) {
            Some(EndCause::Evicted) => (Reason::Evicted, "was evicted"),
            Some(EndCause::Peer) => (Reason::PodLost, "lost touch with the others"),
            _ => (Reason::PodLost, "was lost"),
        };
        let node = culprit.and_then(Lifecycle::node);
        let who = node.map_or("the pod".into(), |node| format!("node {}", node.rank));
        (reason, format!("{who} {what}"))
    }

    fn restart(&mut self, now: Timestamp) {
        self.book.conditions = self.conditions(now);
        let ((_, cause), book) = (self.loss(), &mut self.book);
        book.restarts += 1;
        (book.start, book.tried, book.since) = (self.members.len(), 0, None);
        (book.seats, book.told) = Default::default();
        let restarting =
            Event::Restarting { restart: book.restarts, of: book.most_restarts, cause };
        self.events.push((None, restarting));
        self.begin_round(now);
    }

    fn publish_the_whole(&mut self) {
        let news = [
            (Told::Started, self.has_started().then_some(Event::JobStarted)),
            (Told::Ended, self.end().map(Event::JobEnded)),
            (Told::Collected, self.results().map(Event::Results)),
        ];
        for (told, event) in news {
            if let Some(event) = event.filter(|_| self.book.told < told) {
                self.book.told = told;
                self.events.push((None, event));
            }
        }
    }
}
