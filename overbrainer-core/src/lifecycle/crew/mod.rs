//! A run as a crew of nodes that start together and fail together. Most crews have one node.
//!
//! Each node is a [`Lifecycle`] with its own pod, watchdog and share of the money, so each keeps
//! the promises by itself. The crew decides only what no node can: when to rent, when to start,
//! when to stop the others, and whether to begin again. A *round* is one try at a whole set of
//! nodes. The nodes of earlier rounds stay on record, with what they cost and may have left behind.

mod cluster;
mod ending;
mod formation;
mod starting;
mod summary;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::ending::Told;
pub(crate) use self::formation::{Choice, Formation};
use super::{Action, Input, Lifecycle, Mode, Pod, Request};
use crate::contract::PodInfo;
use crate::ids::{PodId, RunId};
use crate::lifecycle::policy::Limits;
use crate::overview::Charge;
use crate::remote::workload::Seat;
use crate::report::{Conditions, Event, Failure, Muster};
use crate::spec::JobSpec;
use crate::units::Usd;

/// A node's place among all that a run has had. It never changes.
pub(crate) type Member = usize;

/// All that is known about a run.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Crew {
    /// Never empty.
    members: Vec<Lifecycle>,
    book: Book,
    drive: Drive,
    /// Each with the rank that it is about, if the crew has several.
    events: Vec<(Option<u32>, Event)>,
}

/// What is stored beside the nodes. The default is that of one node that is never restarted.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Book {
    formation: Formation,
    /// The whole cost limit, where the nodes have shares of it.
    cap: Option<Usd>,
    /// What a round can be made of, best first, and how many of those this start has tried.
    choices: Vec<Choice>,
    tried: usize,
    /// The first member since the last restart, and the first of the present round.
    start: Member,
    round: Member,
    /// When this start's first pod was asked for.
    since: Option<Timestamp>,
    /// Whether the present round has been given up for another.
    is_given_up: bool,
    /// By rank, from the moment that a job of several nodes may have started.
    seats: Vec<Seat>,
    told: Told,
    restarts: u32,
    most_restarts: u32,
    /// Whether the user has ended the run, so that nothing more is rented for its job.
    is_called_off: bool,
    /// Why the job could not be started.
    failure: Option<Failure>,
    conditions: Conditions,
}

/// What holds for the present driver only.
#[derive(Debug, Clone, Default, PartialEq)]
struct Drive {
    mode: Mode,
    detached: bool,
    /// A secret of the job that this driver does not have.
    lacks: Option<String>,
    /// The last one that was published.
    muster: Muster,
}

impl Crew {
    pub fn new(run: RunId, spec: &JobSpec, choices: Vec<Choice>) -> Self {
        let formation = Formation::of(spec);
        let book = Book {
            cap: spec.max_cost_usd.filter(|_| formation.is_group()),
            formation,
            choices,
            most_restarts: spec.restarts,
            ..Book::default()
        };
        let pattern = Lifecycle::new(run, spec, Vec::new());
        let mut crew = Self::from_parts(pattern, book, Vec::new());
        crew.members = vec![crew.next_lead(Timestamp::UNIX_EPOCH)];
        crew
    }

    fn from_parts(first: Lifecycle, book: Book, others: Vec<Lifecycle>) -> Self {
        let members = std::iter::once(first).chain(others).collect();
        Self { members, book, drive: Drive::default(), events: Vec::new() }
    }

    /// The JSON of its first node, and that of all the rest.
    pub fn encode(&self) -> serde_json::Result<[String; 2]> {
        let rest = (&self.book, &self.members[1..]);
        Ok([serde_json::to_string(&self.members[0])?, serde_json::to_string(&rest)?])
    }

    pub fn decode([first, rest]: [&str; 2]) -> serde_json::Result<Self> {
        let (book, others) = serde_json::from_str(rest)?;
        Ok(Self::from_parts(serde_json::from_str(first)?, book, others))
    }

    /// Takes in what happened by `now` to one member, or else to all, and returns the events to
    /// publish.
    pub fn step(
        &mut self,
        now: Timestamp,
        member: Option<Member>,
        input: Input,
    ) -> Vec<(Option<u32>, Event)> {
        let input = match input {
            Input::Begin(mode, requests) => {
                self.drive = Drive { mode, lacks: self.drive.lacks.take(), ..Drive::default() };
                Input::Begin(mode, requests.into_iter().map(|request| self.hear(request)).collect())
            }
            Input::Request(request) => Input::Request(self.hear(request)),
            input => input,
        };
        match member {
            Some(member) => self.tell(now, member, input),
            None => {
                (0..self.members.len()).for_each(|member| self.tell(now, member, input.clone()))
            }
        }
        // A round that ends at once is followed by another, which may end at once as well.
        loop {
            let members = self.members.len();
            if !self.is_launched() {
                self.assemble(now);
            }
            if self.is_launched() {
                self.stand_together(now);
            }
            if self.members.len() == members {
                break;
            }
        }
        self.book.conditions = self.conditions(now);
        if !self.may_rent_again() {
            self.book.choices.clear();
        }
        std::mem::take(&mut self.events)
    }

    /// Notes a request, and returns what it means for each node.
    fn hear(&mut self, request: Request) -> Request {
        let has_begun = self.members.iter().any(|member| member.job.is_some());
        let request =
            if request == Request::Interrupt && has_begun { Request::Yield } else { request };
        match request {
            Request::Yield => self.drive.detached = true,
            Request::Grant(_) => {}
            _ => self.book.is_called_off = true,
        }
        request
    }

    fn tell(&mut self, now: Timestamp, member: Member, input: Input) {
        let member = &mut self.members[member];
        let node = member.node().map(|node| node.rank);
        self.events.extend(member.step(now, input).into_iter().map(|event| (node, event)));
    }

    /// Changes each node of the present round.
    fn command(&mut self, now: Timestamp, mut change: impl FnMut(&mut Lifecycle)) {
        for member in self.book.round..self.members.len() {
            change(&mut self.members[member]);
            self.tell(now, member, Input::Tick);
        }
    }

    /// The nodes of the present round, the lead first.
    fn present(&self) -> &[Lifecycle] {
        &self.members[self.book.round..]
    }

    fn is_launched(&self) -> bool {
        self.present().iter().any(|member| member.job.is_some())
    }

    /// Everything that should be in flight. When that is nothing, the driver is done.
    pub fn actions(&self) -> Vec<(Member, Action)> {
        let of = |(index, member)| self.actions_of(member).into_iter().map(move |it| (index, it));
        self.members.iter().enumerate().flat_map(of).collect()
    }

    /// When the next [`Input::Tick`] is due.
    pub fn wake_at(&self) -> Option<Timestamp> {
        self.members.iter().filter_map(Lifecycle::wake_at).chain(self.start_is_due()).min()
    }

    pub fn member(&self, member: Member) -> &Lifecycle {
        &self.members[member]
    }

    /// The present node of that rank, or else the one whose log and ports speak for the job.
    pub fn node(&self, rank: Option<u32>) -> Option<&Lifecycle> {
        let rank = rank.unwrap_or(self.book.formation.head());
        self.present().iter().find(|member| member.rank() == rank)
    }

    pub fn pod(&self, id: &PodId) -> Option<&Pod> {
        self.members.iter().filter_map(Lifecycle::pod).find(|pod| pod.id == *id)
    }

    /// The last member whose job may have started.
    pub fn last_launched(&self) -> Option<Member> {
        self.members.iter().rposition(|member| member.job.is_some())
    }

    pub fn formation(&self) -> Formation {
        self.book.formation
    }

    pub fn seats(&self) -> &[Seat] {
        &self.book.seats
    }

    fn limits(&self) -> Limits {
        let limits = self.members[0].terms.limits;
        Limits { cost: self.book.cap.or(limits.cost), ..limits }
    }

    /// Has the time limit count from before the first create call.
    pub fn count_time_from(&mut self, began: Option<Timestamp>) {
        self.members[0].began = began;
    }

    /// Notes that the coming driver could not start the job, for want of this secret.
    pub fn lack(&mut self, secret: Option<String>) {
        self.drive.lacks = secret;
    }

    /// What the run has cost, with whatever pods unclear create calls may have made.
    pub fn most_spent(&self, now: Timestamp) -> Usd {
        cluster::most_spent(&self.members, now)
    }

    /// The charge of each pod that the run has had by `now`.
    pub fn charges(&self, now: Timestamp) -> impl Iterator<Item = Charge> {
        self.members.iter().flat_map(move |member| member.charges(now))
    }

    /// Whether a pod or a volume may hold results that are not home.
    pub fn holds_results(&self) -> bool {
        self.members.iter().any(Lifecycle::holds_results)
    }

    /// Whether this record knows what that pod holds.
    pub fn vouches_for(&self, pod: &PodInfo) -> bool {
        self.members.iter().all(|member| member.vouches_for(pod))
    }

    /// Whether a pod with the run's marker is not its own, and cannot become that.
    pub fn disowns(&self, id: &PodId) -> bool {
        // The lead's create call may have made the pods of nodes that have not been begun.
        let is_awaited = self.present().len() < self.book.formation.count() as usize
            && self.present()[0].pod().is_some_and(|pod| pod.intent.offer.is_indivisible());
        !is_awaited && self.members.iter().all(|member| member.disowns(id))
    }

    /// Whether the job has yet to be started, which takes the project and the secrets.
    pub fn will_launch(&self) -> bool {
        match self.is_launched() {
            true => self.is_round_over() && self.will_restart(),
            false => self.is_starting(),
        }
    }

    /// Whether anything of this run may still exist at the provider, or remains to be done.
    pub fn is_open(&self) -> bool {
        self.members.iter().any(Lifecycle::is_open) || self.will_launch()
    }
}
