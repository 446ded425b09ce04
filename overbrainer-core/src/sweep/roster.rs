//! Which workers a sweep has, and what each may spend. Pure.
//!
//! The shares of the open workers and the spend of the closed ones never add up to more than the
//! cost limit. A share is on record before its worker learns of it.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Scheme;
use crate::ids::RunId;
use crate::lifecycle::policy::{Limit, Limits, SHORTEST_LIFE};
use crate::report::{EndCause, Failure, RunStatus};
use crate::units::{Rate, Usd, elapsed};

/// Unless it would be the only one, no pod is rented that could live no longer than this.
const WORTHWHILE: Duration = Duration::from_secs(60);

/// A class is given up after one pod that could not be had or set up, or two that were lost first.
const STRIKES: u32 = 2;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Roster {
    /// When the first worker was hired, from which the time limit counts.
    pub began: Option<Timestamp>,
    pub cancelled: bool,
    pub limit_reached: Option<Limit>,
    pub open: Vec<Worker>,
    /// The most that the closed workers can have cost.
    spent: Usd,
    /// For each class, its strikes since a worker of it last ran a job, and the latest cause.
    strikes: BTreeMap<usize, (u32, String)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Worker {
    pub run: RunId,
    pub class: usize,
    /// What it counts for in the fleet's price.
    pub price: Rate,
    pub share: Option<Usd>,
    /// Whether it was sent away because no job was left for it.
    #[serde(default)]
    pub is_dismissed: bool,
}

/// `amount` times `part` over `whole`, rounded down.
fn portion(amount: Usd, part: Rate, whole: Rate) -> Usd {
    let [amount, part, whole] =
        [amount, part.hourly(), whole.hourly()].map(|usd| u128::from(usd.micros()));
    Usd::from_micros((amount * part).checked_div(whole).unwrap_or(0) as u64)
}

impl Roster {
    /// What no worker has spent or may spend.
    fn unallotted(&self, scheme: &Scheme) -> Option<Usd> {
        let shares: Usd = self.open.iter().filter_map(|worker| worker.share).sum();
        scheme.limits.cost.map(|cap| cap.saturating_sub(self.spent + shares))
    }

    /// Why a class gets no more pods, if it does not.
    pub fn stall(&self, class: usize) -> Option<&str> {
        self.strikes
            .get(&class)
            .filter(|(strikes, _)| *strikes >= STRIKES)
            .map(|(_, cause)| cause.as_str())
    }

    /// Gives each class new tries. What kept an earlier driver from getting pods may be over.
    pub fn forgive(&mut self) {
        self.strikes.clear();
    }

    /// Takes on workers for the jobs of each class that no pod is on its way for, in order, and
    /// returns them. What is left of the money goes to them in proportion to their prices, so that
    /// it lasts equally long for each.
    pub fn hire(&mut self, scheme: &Scheme, unserved: &[usize], now: Timestamp) -> Vec<Worker> {
        let left = Limits {
            time: scheme
                .limits
                .less(self.began.map_or(Duration::ZERO, |began| elapsed(began, now)), Usd::ZERO)
                .time,
            cost: self.unallotted(scheme),
        };
        // What a wind-down leaves over would only start jobs in order to stop them.
        let crumbs = left
            .cost
            .zip(scheme.limits.cost)
            .is_some_and(|(left, cap)| left.micros() < cap.micros() / 5);
        if self.cancelled
            || self.limit_reached.is_some_and(|limit| limit == Limit::Deadline || crumbs)
        {
            return Vec::new();
        }
        let mut room = scheme.bounds;
        self.open.iter().for_each(|worker| room = room.less(1, worker.price));
        let mut wanted = Vec::new();
        for (class, jobs) in
            unserved.iter().enumerate().filter(|(class, _)| self.stall(*class).is_none())
        {
            let Some(offer) = scheme.classes[class].offers.first() else { continue };
            wanted.extend(
                (0..*jobs).map_while(|_| room.take(1, offer.price).then_some((class, offer))),
            );
        }
        let mut rate: Rate = wanted.iter().map(|(_, offer)| offer.total_price()).sum();
        while let Some((_, offer)) = wanted.last() {
            let is_alone = wanted.len() + self.open.len() == 1;
            let by_time =
                left.time.is_some_and(|time| time < SHORTEST_LIFE).then_some(Limit::Deadline);
            let bought = left.cost.and_then(|cost| rate.buys(cost));
            let by_cost = bought
                .is_some_and(|time| time < if is_alone { SHORTEST_LIFE } else { WORTHWHILE })
                .then_some(Limit::CostCap);
            let Some(limit) = by_time.or(by_cost) else { break };
            self.limit_reached = self.limit_reached.or(is_alone.then_some(limit));
            rate = Rate::per_hour(rate.hourly().saturating_sub(offer.total_price().hourly()));
            wanted.pop();
        }
        // Room in the fleet's price lets a worker fall back on a dearer offer.
        let slack = room
            .max_fleet_price
            .map_or(0, |price| price.hourly().micros() / wanted.len().max(1) as u64);
        let hired = Vec::from_iter(wanted.into_iter().map(|(class, offer)| Worker {
            run: RunId::random(),
            class,
            price: offer.price + Rate::per_hour(Usd::from_micros(slack)),
            share: left.cost.map(|cost| portion(cost, offer.total_price(), rate)),
            is_dismissed: false,
        }));
        self.began = self.began.or((!hired.is_empty()).then_some(now));
        self.open.extend(hired.iter().cloned());
        hired
    }

    /// Hands money that others have left to the `working` ones who may come to need it, and
    /// returns their new shares. Each is a call to the provider, so small ones are not made.
    pub fn top_up(&mut self, scheme: &Scheme, working: &[RunStatus]) -> Vec<(RunId, Usd)> {
        let Some(free) = self.unallotted(scheme) else { return Vec::new() };
        let rate = working.iter().map(|run| run.cost_per_hour).sum();
        let mut grants = Vec::new();
        for run in working {
            let Some(share) = self
                .open
                .iter_mut()
                .find(|worker| worker.run == run.id)
                .and_then(|worker| worker.share.as_mut())
            else {
                continue;
            };
            let (extra, used) =
                (portion(free, run.cost_per_hour, rate), run.estimated_spend.micros());
            if used >= share.micros() / 4
                && extra.micros() > share.micros().saturating_sub(used) / 2
            {
                *share = *share + extra;
            }
            if run.limits.cost < Some(*share) {
                grants.push((run.id.clone(), *share));
            }
        }
        grants
    }

    /// Closes the books on a worker whose pods are gone, and which has cost `spent` at most. One
    /// that `was_left` by an earlier driver may have failed only for want of one.
    pub fn settle(&mut self, run: &RunStatus, spent: Usd, has_served: bool, was_left: bool) {
        let Some(worker) = self.open.extract_if(.., |worker| worker.run == run.id).next() else {
            return;
        };
        self.spent = self.spent + spent;
        let (strikes, cause) = match (&run.failure, run.job) {
            (Some(Failure::Limit(limit) | Failure::PodLost(Some(limit))), _) => {
                return self.limit_reached = Some(*limit);
            }
            (_, Some(end)) if end.cause.limit().is_some() => {
                return self.limit_reached = end.cause.limit();
            }
            (_, Some(end)) if has_served && end.cause == EndCause::SetupFailed => {
                (STRIKES, "its pod has no room for a copy of the project; raise `disk`".into())
            }
            _ if has_served => return drop(self.strikes.remove(&worker.class)),
            _ if was_left => return,
            (Some(Failure::Interrupted | Failure::Removed), _) | (None, None) => return,
            (Some(lost @ Failure::PodLost(_)), _) => (1, lost.to_string()),
            (Some(failure), _) => (STRIKES, failure.to_string()),
            (None, Some(end)) if end.is_success() || end.cause == EndCause::Cancelled => {
                (0, String::new())
            }
            (None, Some(end)) if end.cause == EndCause::Lost => {
                (1, "its pod was restarted during `setup`".into())
            }
            (None, Some(end)) => (STRIKES, format!("{end} in run {}", run.id)),
        };
        if strikes > 0 {
            let record = self.strikes.entry(worker.class).or_default();
            *record = (record.0 + strikes, cause);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::planner::Bounds;
    use crate::sweep::spec::Class;
    use crate::{JobSpec, Offer};

    proptest! {
        #![proptest_config(crate::testing::seeded(500))]

        #[test]
        fn hiring_never_passes_a_bound_or_hands_out_more_than_the_cap(
            classes in proptest::collection::vec((1..1000u64, 0..20usize), 1..4),
            (cap, fleet, pods) in (1..10_000u64, 1..5000u64, 1..12u32),
            leavers in proptest::collection::vec((0..12usize, 0..=100u64), 0..20),
        ) {
            let rate = |cents| Rate::per_hour(Usd::from_cents(cents));
            let class = |(cents, _): &(u64, usize)| Class { recipe: JobSpec::default(), offers: vec![Offer::new("x", rate(*cents))] };
            let scheme = Scheme {
                bounds: Bounds { max_pods: Some(pods), max_fleet_price: Some(rate(fleet)) },
                limits: Limits { time: None, cost: Some(Usd::from_cents(cap)) },
                classes: classes.iter().map(class).collect(),
                templates: Vec::new(),
            };
            let (mut roster, jobs) = (Roster::default(), Vec::from_iter(classes.iter().map(|(_, jobs)| *jobs)));
            for (leaver, percent) in leavers {
                roster.hire(&scheme, &jobs, Timestamp::UNIX_EPOCH);
                prop_assert!(roster.open.len() <= pods as usize);
                prop_assert!(roster.open.iter().map(|worker| worker.price).sum::<Rate>() <= rate(fleet));
                prop_assert!(roster.spent + roster.open.iter().filter_map(|worker| worker.share).sum() <= Usd::from_cents(cap));
                if leaver < roster.open.len() {
                    roster.spent = roster.spent + Usd::from_micros(roster.open.remove(leaver).share.unwrap().micros() * percent / 100);
                }
            }
        }
    }
}
