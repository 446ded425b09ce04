//! All or nothing: renting round after round, until every node of one is ready.

use std::time::Duration;

use jiff::Timestamp;

use super::{Choice, Crew, cluster};
use crate::contract::{Node, Offer};
use crate::ids::PodName;
use crate::lifecycle::pod::Stage;
use crate::lifecycle::policy::Limits;
use crate::lifecycle::renting::MOST_FAILED_PODS;
use crate::lifecycle::summary::CONNECTING;
use crate::lifecycle::{Input, Lifecycle, Mode, Phase, Terms};
use crate::remote::workload::Seat;
use crate::report::{DeleteReason, Event, Failure, Muster, PodStatus, Setback, WaitingNode};
use crate::units::span;

impl Crew {
    /// Whether a round that has not been launched may still lead to one that is.
    pub(super) fn is_starting(&self) -> bool {
        let is_sound = || self.present().iter().all(|member| member.failure.is_none());
        self.book.failure.is_none() && (self.book.is_given_up || is_sound())
    }

    pub(super) fn is_round_over(&self) -> bool {
        self.present().iter().all(|member| member.phase == Phase::Over)
    }

    pub(super) fn may_rent(&self) -> bool {
        !self.drive.detached && self.drive.mode != Mode::Reconcile
    }

    /// Whether another round, or the rest of this one, can still be called for.
    pub(super) fn may_rent_again(&self) -> bool {
        let is_forming = self.book.formation.is_group() && !self.is_launched();
        self.is_open() && (is_forming || self.book.restarts < self.book.most_restarts)
    }

    pub(super) fn assemble(&mut self, now: Timestamp) {
        if self.book.failure.is_some() {
            return;
        }
        self.book.since.get_or_insert(now);
        let is_late = self.start_is_due().is_some_and(|due| due <= now);
        let failure = self.present().iter().find_map(|member| member.failure.clone());
        self.publish_muster();
        if self.book.is_given_up {
            if self.book.is_called_off || self.drive.mode == Mode::Reconcile {
                self.book.failure = Some(Failure::Interrupted);
            } else if is_late {
                self.fail_to_start(now);
            } else if self.is_round_over() && self.may_rent() {
                self.begin_round(now);
            }
        } else if let Some(failure) = failure {
            match failure {
                Failure::NoPod(_) if self.may_try_elsewhere() => self.give_round_up(now),
                Failure::NoPod(_) => self.fail_to_start(now),
                failure => self.call_off(now, failure),
            }
        } else if self.book.formation.is_group() && self.is_hopeless() {
            self.fail_to_start(now);
        } else if is_late {
            self.blame_latecomers();
            self.fail_to_start(now);
        } else if self.present().len() < self.book.formation.count() as usize {
            self.follow_the_lead(now);
        } else if self.present().iter().all(|member| member.is_at(Stage::StandingBy)) {
            match self.take_seats() {
                Ok(()) => self.command(now, |member| member.launch(now)),
                Err(cause) => self.call_off(now, Failure::Launch(cause)),
            }
        }
    }

    /// When a group that is still incomplete has waited for long enough. A pod that is alone has a
    /// timer of its own, after which another is tried.
    pub(super) fn start_is_due(&self) -> Option<Timestamp> {
        let count = self.book.formation.count() as usize;
        let is_complete =
            || self.present().iter().filter(|member| member.is_ready()).count() == count;
        let is_blind =
            self.drive.detached || self.present().iter().any(|member| member.drive.must_look);
        let waits = count > 1 && !self.is_launched() && self.is_starting() && !is_complete();
        let since = self.book.since.filter(|_| waits && !is_blind)?;
        Some(since + self.members[0].terms.boot_timeout)
    }

    /// What went wrong since the last restart.
    fn setbacks(&self) -> impl Iterator<Item = Setback> {
        self.members[self.book.start..].iter().flat_map(|member| {
            member.setbacks.iter().cloned().map(move |mut setback| {
                let place = member.place.as_ref().map(|place| format!(" in {place}"));
                if let Some((node, place)) = member.node().zip(place) {
                    setback.gpu_type += &format!("{place} for node {}", node.rank);
                }
                setback
            })
        })
    }

    /// Some bad hosts are to be expected among many, but not this many.
    fn is_hopeless(&self) -> bool {
        let most = MOST_FAILED_PODS.max(self.book.formation.count() as usize / 4);
        self.setbacks().filter(|setback| setback.rented).count() >= most
    }

    /// A round whose lead got a pod has cost money, so only a few of those are made.
    fn may_try_elsewhere(&self) -> bool {
        let leads = self.members[self.book.start..]
            .iter()
            .filter(|member| member.node().is_some_and(|node| node.is_lead) && member.has_rented());
        self.book.tried < self.book.choices.len()
            && leads.count() < MOST_FAILED_PODS
            && !self.is_hopeless()
    }

    fn give_round_up(&mut self, now: Timestamp) {
        self.book.is_given_up = true;
        self.withdraw_unsent(now);
        self.command(now, |member| member.abort(now, DeleteReason::Requested));
        self.assemble(now);
    }

    /// A node that decided in this very step to replace its pod has made no call yet, and none is
    /// needed any more.
    fn withdraw_unsent(&mut self, now: Timestamp) {
        for member in &mut self.members[self.book.round..] {
            let Phase::Creating(intent) = &member.phase else { continue };
            let announces_it = |(_, event): &(_, Event)| matches!(event, Event::PodStatus(PodStatus::Creating { name, .. }) if *name == intent.name);
            if let Some(at) = self.events.iter().position(announces_it) {
                self.events.remove(at);
                member.failure.get_or_insert(Failure::Interrupted);
                member.finish(now);
            }
        }
    }

    fn fail_to_start(&mut self, now: Timestamp) {
        self.call_off(now, Failure::NoPod(self.setbacks().collect()));
    }

    fn call_off(&mut self, now: Timestamp, failure: Failure) {
        self.book.failure = Some(failure);
        self.withdraw_unsent(now);
        self.command(now, |member| {
            let is_late = member.setbacks.len() > member.buried.len() && !member.is_ready();
            member
                .abort(now, if is_late { DeleteReason::NotReady } else { DeleteReason::Requested })
        });
    }

    /// Pods that are merely slow are not at fault while another has found no room.
    fn blame_latecomers(&mut self) {
        let timeout = span(self.members[0].terms.boot_timeout);
        let is_unplaced = |member: &Lifecycle| member.pod().is_none_or(|pod| pod.is_unplaced);
        let lacks_room = self.present().iter().any(is_unplaced);
        for member in &mut self.members[self.book.round..] {
            let blamed = member.waiting().filter(|_| is_unplaced(member) == lacks_room);
            if let Some((why, offer)) = blamed.zip(member.offer()) {
                let reason = format!("it was not ready within {timeout}: {why}");
                let gpu_type = offer.gpu_type.clone();
                member.setbacks.push(Setback { gpu_type, reason, rented: !lacks_room });
            }
        }
    }

    pub(super) fn begin_round(&mut self, now: Timestamp) {
        (self.book.round, self.book.is_given_up) = (self.members.len(), false);
        let lead = self.next_lead(now);
        self.enlist(now, lead);
    }

    fn enlist(&mut self, now: Timestamp, member: Lifecycle) {
        self.members.push(member);
        self.tell(now, self.members.len() - 1, Input::Begin(self.drive.mode, Vec::new()));
    }

    /// A pod that is alone goes through all the offers by itself, and a group gets one a round.
    pub(super) fn next_lead(&mut self, now: Timestamp) -> Lifecycle {
        let Self { members, book, .. } = self;
        let attempts = members.iter().map(|member| member.attempts).max().unwrap_or(0);
        let taken = if book.formation.is_group() { 1 } else { book.choices.len() };
        let choices = book.choices.iter().skip(book.tried).take(taken);
        let offers = Vec::from_iter(choices.map(|choice| choice.worker.clone()));
        book.tried += taken;
        let node = book.formation.is_group().then(|| Node {
            group: PodName::new(&members[0].terms.run, attempts + 1).to_string(),
            rank: book.formation.lead(),
            count: book.formation.count(),
            is_lead: true,
        });
        let limits = self.share(now, offers.first().filter(|_| node.is_some()));
        let terms =
            Terms { limits, node, restart: self.book.restarts, ..self.members[0].terms.clone() };
        self.recruit(terms, offers, attempts)
    }

    /// What earlier rounds have left of the limits. In a group the money is shared out by price, so
    /// that it lasts equally long on each pod.
    fn share(&self, now: Timestamp, offer: Option<&Offer>) -> Limits {
        let spent = cluster::most_spent(&self.members[..self.book.round], now);
        let mut limits = self.limits().less(Duration::ZERO, spent);
        if let Some((offer, choice)) = offer.zip(self.choice()) {
            let whole = choice.price(self.book.formation.workers());
            limits.cost = limits.cost.map(|cost| offer.total_price().share(whole, cost));
        }
        limits
    }

    fn recruit(&self, terms: Terms, offers: Vec<Offer>, attempts: u32) -> Lifecycle {
        Lifecycle {
            attempts,
            place: offers.first().and_then(|offer| Some(offer.network.as_ref()?.place.clone())),
            rents_for_all: terms.node.as_ref().is_some_and(|node| node.is_lead)
                && offers.iter().any(Offer::is_indivisible),
            began: self.members[0].began,
            outlived: self.members.iter().find_map(|member| member.outlived),
            ..Lifecycle::on(terms, offers)
        }
    }

    fn choice(&self) -> Option<&Choice> {
        self.book.choices.get(self.book.tried.checked_sub(1)?)
    }

    /// The others are asked for once the lead's pod has shown that there is stock.
    fn follow_the_lead(&mut self, now: Timestamp) {
        let (lead, formation) = (self.present()[0].clone(), self.book.formation);
        let has_pod = lead.may_work() && lead.holds_its_group();
        let Some((choice, node)) = self.choice().cloned().zip(lead.node()).filter(|_| has_pod)
        else {
            return;
        };
        for rank in (0..node.count).filter(|rank| *rank != node.rank) {
            let own = choice.launcher.clone().filter(|_| !formation.is_worker(rank));
            let offer = own.unwrap_or_else(|| choice.worker.clone());
            let node = Some(Node { rank, is_lead: false, ..node.clone() });
            let terms = Terms { node, limits: self.share(now, Some(&offer)), ..lead.terms.clone() };
            self.enlist(now, self.recruit(terms, vec![offer], lead.attempts - 1));
            self.members.last_mut().into_iter().for_each(|member| member.date_from(&lead));
        }
    }

    /// Notes where each node of a group is, for the others.
    fn take_seats(&mut self) -> Result<(), String> {
        if !self.book.formation.is_group() {
            return Ok(());
        }
        let mut pods = Vec::from_iter(
            self.present().iter().filter_map(|member| Some((member.rank(), member.pod()?))),
        );
        pods.sort_by_key(|(rank, _)| *rank);
        let mut places = pods.iter().filter_map(|(_, pod)| pod.data_center.as_ref());
        if let Some(first) = places.next()
            && let Some(other) = places.find(|place| *place != first)
        {
            return Err(format!("the provider put the pods in both {first} and {other}"));
        }
        let seats = pods.into_iter().map(|(rank, pod)| {
            let unknown = || format!("the provider gave pod {} no address for the others", pod.id);
            Ok(Seat {
                pod: pod.intent.name.clone(),
                address: pod.address.clone().ok_or_else(unknown)?,
                slots: pod.intent.offer.slots() * u32::from(self.book.formation.has_slots(rank)),
            })
        });
        self.book.seats = seats.collect::<Result<_, String>>()?;
        Ok(())
    }

    /// Messages change all the time, so only counts make news, and the provider's reasons that come
    /// with a message. Of a pod that is alone, the news is only that it has found no room.
    fn publish_muster(&mut self) {
        let (present, expected) = (self.present(), self.book.formation.count());
        let waiting = Vec::from_iter(present.iter().filter_map(|member| {
            Some(WaitingNode { node: member.rank(), why: member.waiting()? })
        }));
        let running = present.iter().filter(|member| member.is_ready()).count() as u32;
        let failed = present.len() as u32 - running - waiting.len() as u32;
        let muster =
            Muster { expected, running, pending: expected - running - failed, failed, waiting };
        let gist = |muster: &Muster| {
            let explained = muster
                .waiting
                .iter()
                .filter(|node| !node.why.message.is_empty() && node.why.reason != CONNECTING);
            let reasons = explained.map(|node| (node.node, node.why.reason.clone()));
            (muster.running, muster.pending, Vec::from_iter(reasons))
        };
        let is_of_note = match expected {
            1 => present[0].pod().is_some_and(|pod| pod.is_unplaced),
            _ => present.len() > 1 && !self.book.is_given_up && !self.book.is_called_off,
        };
        if is_of_note && gist(&muster) != gist(&self.drive.muster) {
            self.drive.muster = muster.clone();
            self.events.push((None, Event::Muster(muster)));
        }
    }
}
