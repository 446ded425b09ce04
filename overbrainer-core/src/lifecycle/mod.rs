//! The life of a run and its pods, as a state machine that reads no clock and does no I/O. A run is
//! a [`Crew`], and each of its nodes a [`Lifecycle`].
//!
//! [`Crew::step`] is the only way in. After each step the driver saves the state, publishes the
//! step's events, and then makes sure that exactly [`Crew::actions`] are in flight. Since the
//! actions follow from the state alone, recovery from a crash is the same as carrying on.

mod action;
mod crew;
mod doubts;
mod ending;
mod holding;
mod input;
mod pod;
pub(crate) mod policy;
mod renting;
mod requests;
mod summary;
#[cfg(test)]
mod tests;
mod timers;

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub(crate) use action::{Action, Task, Work};
pub(crate) use crew::{Choice, Crew, Member};
pub use input::Mode;
pub(crate) use input::{Input, News, Request};
pub(crate) use pod::{Intent, Pod};

use self::doubts::Doubts;
use self::pod::Stage;
use crate::contract::{Node, Offer, PodInfo};
use crate::ids::{Marker, PodId, PodName, RunId};
use crate::lifecycle::policy::{Limit, Limits};
use crate::overview::Charge;
use crate::report::{
    DeleteReason, EndCause, Event, Failure, JobEnd, Obstacle, PodFate, PodStatus, PodSummary,
    Results, Setback,
};
use crate::spec::{JobSpec, Unattended};
use crate::units::{Rate, Usd};

/// All that is known about one node. It is stored as JSON, so its shape is part of the store's format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Lifecycle {
    terms: Terms,
    phase: Phase,
    /// The offers that have not been tried, best first.
    offers: VecDeque<Offer>,
    /// Where they are, for a node of a group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    place: Option<String>,
    /// Whether each of its create calls makes the pods of all nodes.
    #[serde(default)]
    rents_for_all: bool,
    /// The number in the name of the last pod that was asked for.
    attempts: u32,
    setbacks: Vec<Setback>,
    /// The time of the first create call, from which the limits count.
    began: Option<Timestamp>,
    /// What the pods that are gone have cost.
    charges: Vec<Charge>,
    /// The limit that a pod outlived unobserved. It may have billed for longer than its charge says.
    outlived: Option<Limit>,
    /// The pods that are gone, which a lagging list may still show.
    buried: Vec<PodId>,
    /// The last pod that mattered, once it is gone.
    former: Option<PodSummary>,
    doubts: Doubts,
    /// Set from the moment that the job may have started.
    job: Option<Job>,
    failure: Option<Failure>,
    obstacle: Option<Obstacle>,
    #[serde(skip)]
    drive: Drive,
    #[serde(skip)]
    events: Vec<Event>,
}

/// The parts of the job spec that decisions depend on.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Terms {
    run: RunId,
    marker: Marker,
    limits: Limits,
    max_price: Option<Rate>,
    keep_pod: bool,
    unattended: Unattended,
    boot_timeout: Duration,
    /// Set for a node of a group, whose `limits` hold its share of the money.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    node: Option<Node>,
    /// How often the run had been restarted when this node was begun.
    #[serde(default)]
    restart: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Phase {
    /// Nothing has been asked for yet.
    Queued,
    /// The create call may be on its way.
    Creating(Box<Intent>),
    /// The create call's outcome is unknown, and listing will tell.
    Settling(Box<Intent>),
    /// A pod exists.
    Holding(Box<Pod>),
    /// There is no pod, and the results wait on a network volume.
    Shelved,
    /// A pod is being sought that can mount that volume.
    Shopping,
    /// The pod went with the results, and what was mirrored is being put in place.
    Salvaging,
    Over,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Job {
    /// The pod in whose folder the job lives, even if another one collects.
    home: PodName,
    /// When that pod was asked for.
    #[serde(default)]
    born: Option<Timestamp>,
    cancel: Cancel,
    /// What it is wound down for, if not for the user.
    #[serde(default)]
    stopped_for: Option<EndCause>,
    /// When `run` ended, as nearly as its pod can tell.
    #[serde(default)]
    ended_at: Option<Timestamp>,
    /// How long the outputs are expected to take to download.
    collection: Duration,
    /// What stopped its pod, by the provider's word.
    #[serde(default)]
    struck_by: Option<EndCause>,
    end: Option<JobEnd>,
    results: Option<Results>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Cancel {
    No,
    Wanted,
    Sent,
}

/// What holds for the present driver only.
#[derive(Debug, Clone, Default, PartialEq)]
struct Drive {
    mode: Mode,
    /// The stored state may be days old, so nothing is done to the pod before a look at it.
    must_look: bool,
    detached: bool,
    /// How often this driver has started a pod in order to collect.
    revivals: u32,
    census_at: Option<Timestamp>,
    /// Whether the last listing failed in a way that waiting does not cure.
    cannot_list: bool,
    /// Whether a failed attempt to tighten the watchdog's orders is being left alone.
    arming_failed: bool,
    /// Whether a pod that was parked, and now shows as failed, is being stopped to make sure.
    reparking: bool,
    /// The strays whose deletion this driver has given up on.
    stuck_strays: Vec<PodId>,
}

impl Lifecycle {
    fn new(run: RunId, spec: &JobSpec, offers: Vec<Offer>) -> Self {
        let terms = Terms {
            marker: Marker::random(&run),
            run,
            limits: spec.limits(),
            max_price: spec.max_price,
            keep_pod: spec.keep_pod,
            unattended: spec.unattended,
            boot_timeout: spec.boot_timeout,
            node: None,
            restart: 0,
        };
        Self::on(terms, offers)
    }

    fn on(terms: Terms, offers: Vec<Offer>) -> Self {
        Self {
            terms,
            phase: Phase::Queued,
            offers: offers.into(),
            place: None,
            rents_for_all: false,
            attempts: 0,
            setbacks: Vec::new(),
            began: None,
            charges: Vec::new(),
            outlived: None,
            buried: Vec::new(),
            former: None,
            doubts: Doubts::default(),
            job: None,
            failure: None,
            obstacle: None,
            drive: Drive::default(),
            events: Vec::new(),
        }
    }

    /// Takes in what happened by `now`, and returns the events to publish.
    fn step(&mut self, now: Timestamp, input: Input) -> Vec<Event> {
        match input {
            Input::Begin(mode, requests) => self.begin(now, mode, requests),
            Input::Tick => {}
            Input::Request(request) => self.on_request(now, request),
            Input::Created(outcome) => self.on_created(now, outcome),
            Input::Listed(pods) => self.on_listed(now, pods),
            Input::Offers(offers) => self.on_offers(now, offers),
            Input::Pod(id, news) => self.on_news(now, &id, news),
            Input::Salvaged(results) => self.on_salvaged(now, results),
        }
        self.keep_time(now);
        self.revive(now);
        std::mem::take(&mut self.events)
    }

    fn begin(&mut self, now: Timestamp, mode: Mode, requests: Vec<Request>) {
        self.drive = Drive { mode, must_look: self.pod().is_some(), ..Drive::default() };
        self.obstacle = None;
        if let Phase::Creating(intent) = &self.phase {
            self.doubt(now, intent.clone());
        }
        self.drive.census_at = self.doubts.any_open().then_some(now);
        for request in requests {
            self.on_request(now, request);
        }
        if mode == Mode::Reconcile && self.job.is_none() {
            self.abort(now, DeleteReason::Requested);
        }
        if self.phase == Phase::Queued {
            self.rent_next(now);
        }
    }

    /// Decides what follows when there is no pod.
    fn move_on(&mut self, now: Timestamp) {
        match (&self.job, &self.failure) {
            (None, None) => self.rent_next(now),
            (None, Some(_)) => self.finish(now),
            (Some(job), _) if job.results.is_some() => self.finish(now),
            (Some(_), None) => self.phase = Phase::Shelved,
            (Some(_), Some(_)) => self.phase = Phase::Salvaging,
        }
    }

    fn on_salvaged(&mut self, now: Timestamp, results: Option<Results>) {
        if let (Phase::Salvaging, Some(job)) = (&self.phase, &mut self.job) {
            job.results = results;
            self.events.extend(results.map(Event::Results));
            self.finish(now);
        }
    }

    fn finish(&mut self, now: Timestamp) {
        self.phase = Phase::Over;
        self.offers.clear();
        self.drive.census_at = self.doubts.any_open().then_some(now);
    }

    fn announce(&mut self, status: PodStatus) {
        self.events.push(Event::PodStatus(status));
    }

    fn notice(&mut self, message: String) {
        self.events.push(Event::Notice { message });
    }

    pub fn pod(&self) -> Option<&Pod> {
        match &self.phase {
            Phase::Holding(pod) => Some(pod),
            _ => None,
        }
    }

    fn pod_mut(&mut self) -> Option<&mut Pod> {
        match &mut self.phase {
            Phase::Holding(pod) => Some(pod),
            _ => None,
        }
    }

    fn stage(&self) -> Option<Stage> {
        self.pod().map(|pod| pod.stage)
    }

    pub fn node(&self) -> Option<&Node> {
        self.terms.node.as_ref()
    }

    pub fn rank(&self) -> u32 {
        self.node().map_or(0, |node| node.rank)
    }

    /// How often the run had been restarted when this node was begun.
    pub fn restart(&self) -> u32 {
        self.terms.restart
    }

    /// What it has cost, with whatever pods unclear create calls may have made.
    fn most_spent(&self, now: Timestamp) -> Usd {
        self.usage(now).cost + self.doubts.reserve()
    }

    pub fn marker(&self) -> &Marker {
        &self.terms.marker
    }

    /// The pod in whose folder the job lives, once it may have started.
    pub fn home(&self) -> Option<&PodName> {
        self.job.as_ref().map(|job| &job.home)
    }

    fn is_collected(&self) -> bool {
        self.job.as_ref().and_then(|job| job.results).is_some_and(|results| results.complete)
    }

    /// Whether a pod or a volume may hold results that are not home.
    fn holds_results(&self) -> bool {
        self.job.is_some() && self.failure.is_none() && !self.is_collected()
    }

    /// Whether this record knows what that pod holds.
    fn vouches_for(&self, pod: &PodInfo) -> bool {
        let is_forgotten =
            |former: &PodSummary| former.id == pod.id && former.state == PodFate::Forgotten;
        pod.marker.as_ref() == Some(self.marker())
            && !self.former.as_ref().is_some_and(is_forgotten)
    }

    /// Whether a pod with the run's marker is not its own, and cannot become that.
    fn disowns(&self, id: &PodId) -> bool {
        !matches!(self.phase, Phase::Creating(_) | Phase::Settling(_))
            && self.pod().is_none_or(|pod| pod.id != *id)
    }

    /// Whether anything of this node may still exist at the provider, or remains to be done.
    fn is_open(&self) -> bool {
        self.phase != Phase::Over || !self.doubts.is_empty()
    }
}
