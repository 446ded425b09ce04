//! Create calls with an unclear outcome, and the stray pods that they leave.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::pod::Stage;
use super::{Intent, Lifecycle, Phase, Pod};
use crate::contract::{PodInfo, ProviderError};
use crate::ids::PodId;
use crate::overview::{Charge, Usage};
use crate::report::{DeleteReason, Failure, Obstacle, PodStatus};
use crate::units::{Usd, elapsed};

/// When to list, in seconds after the outcome was found to be unclear. A pod that the last listing
/// does not show is taken never to have been made.
const LOOKS: [u64; 8] = [1, 3, 6, 12, 20, 45, 80, 120];
const SETTLED: Duration = Duration::from_secs(LOOKS[LOOKS.len() - 1]);

/// How long to look before another create call is made.
const PATIENCE: Duration = Duration::from_secs(20);

/// No provider is still working on a create call this long after it was made.
const LONGEST_CREATE: Duration = Duration::from_secs(120);

/// After this many unclear calls in a run, the provider is taken to be down.
const MOST_UNCLEAR: u32 = 3;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Doubts {
    open: Vec<Doubt>,
    /// Pods of ours besides the run's own, all being deleted.
    pub strays: Vec<Pod>,
    /// What may have been spent by pods that could have come and gone unseen.
    written_off: Usd,
    raised: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Doubt {
    intent: Intent,
    since: Timestamp,
    /// How long its pod would live if nobody found it; zero once somebody has.
    unseen_life: Duration,
}

impl Doubt {
    fn worst_cost(&self) -> Usd {
        self.intent.offer.total_price().cost(self.unseen_life)
    }

    fn next_look(&self, now: Timestamp) -> Timestamp {
        let mut looks = LOOKS.iter().map(|secs| self.since + Duration::from_secs(*secs));
        looks.find(|look| *look > now).unwrap_or(now + PATIENCE)
    }
}

impl Doubts {
    pub fn any_open(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty() && self.strays.is_empty()
    }

    /// The money to hold back for pods that may exist, or may have.
    pub fn reserve(&self) -> Usd {
        self.written_off + self.open.iter().map(Doubt::worst_cost).sum()
    }
}

impl Lifecycle {
    pub(super) fn doubt(&mut self, now: Timestamp, intent: Box<Intent>) {
        let boot_timeout = self.terms.boot_timeout;
        let unseen_life = intent.life().map_or(boot_timeout, |life| life.min(boot_timeout));
        let doubt = Doubt {
            since: now.min(intent.at + LONGEST_CREATE),
            intent: (*intent).clone(),
            unseen_life,
        };
        self.doubts.open.push(doubt);
        self.doubts.raised += 1;
        self.drive.census_at = Some(now);
        self.phase = Phase::Settling(intent);
    }

    pub(super) fn on_listed(
        &mut self,
        now: Timestamp,
        listing: Result<Vec<PodInfo>, ProviderError>,
    ) {
        self.drive.census_at = None;
        self.drive.cannot_list = listing.as_ref().is_err_and(|error| !error.is_transient());
        let settling = matches!(self.phase, Phase::Settling(_));
        match listing {
            Ok(pods) => {
                let marker = Some(self.terms.marker.clone());
                pods.iter()
                    .filter(|info| info.marker == marker)
                    .for_each(|info| self.claim(now, info));
                self.close_doubts(now);
                self.beware_of_namesakes(now, &pods);
                self.try_again(now);
            }
            Err(error) if settling || self.phase == Phase::Over => {
                let message = format!(
                    "could not find out whether an unclear create call made a pod: {error}"
                );
                self.obstacle = Some(Obstacle::Unconfirmed(message));
                return;
            }
            Err(_) => {}
        }
        let waits =
            self.phase != Phase::Over || settling || self.drive.mode == super::Mode::Background;
        if waits && self.drive.census_at.is_none() {
            self.drive.census_at = self.doubts.open.iter().map(|doubt| doubt.next_look(now)).min();
        }
    }

    /// Takes charge of a listed pod that bears the run's marker.
    fn claim(&mut self, now: Timestamp, info: &PodInfo) {
        let known = self.pod().into_iter().chain(&self.doubts.strays).any(|pod| pod.id == info.id);
        // Without a doubt of its name, it is the answer to a create call that is still on its way.
        let doubt = self.doubts.open.iter_mut().find(|doubt| doubt.intent.name == info.name);
        let Some(doubt) = doubt.filter(|_| !known && !self.buried.contains(&info.id)) else {
            return;
        };
        doubt.unseen_life = Duration::ZERO;
        let intent = doubt.intent.clone();
        if matches!(&self.phase, Phase::Settling(awaited) if awaited.name == info.name) {
            return self.adopt(now, intent, info);
        }
        let mut stray = Pod::new(intent, info);
        stray.seen_running(now);
        stray.enter(now, Stage::Deleting(DeleteReason::Duplicate));
        self.doubts.strays.push(stray);
        self.announce(PodStatus::Deleting {
            pod_id: info.id.clone(),
            reason: DeleteReason::Duplicate,
        });
    }

    /// Somebody else's pod under the awaited name is never taken for ours. Our own may still show.
    fn beware_of_namesakes(&mut self, now: Timestamp, pods: &[PodInfo]) {
        let Phase::Settling(intent) = &self.phase else { return };
        let is_namesake =
            |pod: &&PodInfo| pod.name == intent.name && pod.marker.as_ref() != Some(self.marker());
        if let Some(pod) = pods.iter().find(is_namesake) {
            let what = format!("pod {}", pod.id);
            self.failure.get_or_insert(Failure::NameTaken { what, name: pod.name.clone() });
            self.finish(now);
        }
    }

    fn close_doubts(&mut self, now: Timestamp) {
        let closed = self.doubts.open.extract_if(.., |doubt| elapsed(doubt.since, now) >= SETTLED);
        // No listing proves that there never was a pod: it may have billed until a moment ago, and
        // then have been ended by its watchdog or in the console.
        let unprovable = closed.map(|Doubt { intent, unseen_life, .. }| {
            intent.offer.total_price().cost(unseen_life.min(elapsed(intent.at, now)))
        });
        self.doubts.written_off = self.doubts.written_off + unprovable.sum();
    }

    /// Goes on without the awaited pod, once that is unlikely to appear and affordable if it does.
    fn try_again(&mut self, now: Timestamp) {
        let Phase::Settling(intent) = self.phase.clone() else { return };
        if let Some(doubt) = self.doubts.open.iter().find(|doubt| doubt.intent.name == intent.name)
        {
            let affordable = self.failure.is_some()
                || self.budget(now).cost.is_none_or(|left| left >= doubt.worst_cost());
            if elapsed(doubt.since, now) < PATIENCE || !affordable {
                return;
            }
        }
        self.set_back(&intent.offer, "the create call failed, and no pod appeared".into(), false);
        if self.doubts.raised < MOST_UNCLEAR && !intent.offer.is_indivisible() {
            self.offers.push_front(intent.offer);
        } else {
            self.offers.clear();
        }
        self.rent_next(now);
    }

    pub(super) fn on_stray_gone(&mut self, now: Timestamp, id: &PodId) {
        let Some(stray) = self.doubts.strays.extract_if(.., |stray| stray.id == *id).next() else {
            return;
        };
        self.bury(now, &stray);
        // What the stray cost is no longer there for the run's own pod.
        let spent: Usd = self.charges.iter().map(|charge| charge.usage().cost).sum();
        let left = self.terms.limits.less(Duration::ZERO, spent + self.doubts.reserve()).cost;
        let collection = self.collection();
        if let Some(pod) = self.pod_mut() {
            pod.intent.budget.cost = pod.intent.budget.cost.min(left);
            pod.reconsider(collection);
        }
    }

    /// All that it has used by `now`.
    pub(super) fn usage(&self, now: Timestamp) -> Usage {
        self.charges(now).map(|charge| charge.usage()).sum()
    }

    /// The charge of each pod that it has had by `now`.
    pub(super) fn charges(&self, now: Timestamp) -> impl Iterator<Item = Charge> {
        let present = self.pod().into_iter().chain(&self.doubts.strays);
        self.charges.iter().cloned().chain(present.map(move |pod| pod.charge(now)))
    }
}
