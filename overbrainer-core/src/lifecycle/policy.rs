//! Turns limits into times. Pure; the client and the pod's watchdog both act on its result.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::units::{Rate, Usd, seconds};

/// The least time that is worth creating a pod for.
pub(crate) const SHORTEST_LIFE: Duration = Duration::from_secs(2);

/// One of the two limits of a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    /// `max_hours`.
    Deadline,
    /// `max_cost_usd`.
    CostCap,
}

impl std::fmt::Display for Limit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Deadline => "`max_hours`",
            Self::CostCap => "`max_cost_usd`",
        })
    }
}

/// The time and money that a run, or one of its pods, may use.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// The time limit.
    #[serde(with = "seconds::optional")]
    pub time: Option<Duration>,
    /// The cost limit.
    pub cost: Option<Usd>,
}

impl Limits {
    /// What is left after using that much.
    pub(crate) fn less(self, time: Duration, cost: Usd) -> Self {
        Self {
            time: self.time.map(|limit| limit.saturating_sub(time)),
            cost: self.cost.map(|limit| limit.saturating_sub(cost)),
        }
    }

    /// How long a pod at `rate` may live, and which limit says so. `None` if neither binds.
    pub(crate) fn life(self, rate: Rate) -> Option<(Duration, Limit)> {
        let by_time = self.time.map(|time| (time, Limit::Deadline));
        let by_cost = self.cost.and_then(|cost| rate.buys(cost)).map(|time| (time, Limit::CostCap));
        by_time.into_iter().chain(by_cost).min_by_key(|(time, _)| *time)
    }
}

/// The steps of a wind-down, as ages of the pod: time since its create call. Ages mean the same on
/// every clock, however far the client's and the pod's are apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Schedule {
    /// The job gets SIGTERM.
    pub term: Duration,
    /// The job gets SIGKILL, and collection begins at the latest.
    pub kill: Duration,
    /// The pod is parked.
    pub park: Duration,
    /// A pod that still runs is deleted.
    pub end: Duration,
}

impl Schedule {
    /// The wind-down of a pod that must stop billing at the age `life`, and whose outputs are
    /// expected to take `collection` to download.
    ///
    /// It takes a tenth of `life`, but at least 3 s and at most 10 minutes. Slow outputs can
    /// stretch it to half of `life`.
    pub fn new(life: Duration, collection: Duration) -> Self {
        let margin =
            (life / 10).clamp(Duration::from_secs(3), Duration::from_secs(600)).min(life / 2);
        // Short margins go mostly to the watchdog's tick, its call to the provider, and the half
        // second by which it can misjudge its age.
        let end = (margin / 16).max(Duration::from_millis(1000)).min(margin / 3);
        let park = (margin / 8).max(Duration::from_millis(1300)).min(margin / 2);
        let checkpoint = (margin - park) / 2;
        let collection = collection.min(life / 2 - park - checkpoint).max(checkpoint);
        let kill = life - park - collection;
        Self { term: kill - checkpoint, kill, park: life - park, end: life - end }
    }
}

/// All that a watchdog is told about the limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Orders {
    pub(crate) by_time: Option<Schedule>,
    /// Holds at `price`. A watchdog that reads a higher price shrinks it in proportion.
    pub(crate) by_cost: Option<Schedule>,
    pub(crate) price: Rate,
}

impl Orders {
    pub(crate) fn new(budget: Limits, price: Rate, storage: Rate, collection: Duration) -> Self {
        let schedule = |life| Schedule::new(life, collection);
        Self {
            by_time: budget.time.map(schedule),
            by_cost: budget.cost.and_then(|cost| (price + storage).buys(cost)).map(schedule),
            price,
        }
    }

    /// The schedule that comes due first.
    pub(crate) fn binding(&self) -> Option<(Schedule, Limit)> {
        let by_time = self.by_time.map(|schedule| (schedule, Limit::Deadline));
        let by_cost = self.by_cost.map(|schedule| (schedule, Limit::CostCap));
        by_time.into_iter().chain(by_cost).min_by_key(|(schedule, _)| schedule.end)
    }
}

impl std::fmt::Display for Orders {
    /// The nine words that the watchdog reads: the price in millionths of a dollar, then each
    /// schedule in milliseconds, with `-` where there is none.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.price.hourly().micros())?;
        for schedule in [self.by_time, self.by_cost] {
            match schedule {
                Some(Schedule { term, kill, park, end }) => {
                    [term, kill, park, end]
                        .iter()
                        .try_for_each(|age| write!(f, " {}", age.as_millis()))?;
                }
                None => f.write_str(" - - - -")?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;
    use crate::units::LONGEST;

    fn life() -> impl Strategy<Value = Duration> {
        prop_oneof![0..100_000u64, 0..LONGEST.as_millis() as u64].prop_map(Duration::from_millis)
    }

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn the_steps_come_in_order_and_within_the_limit(life in life(), collection in life()) {
            let Schedule { term, kill, park, end } = Schedule::new(life, collection);
            prop_assert!(life / 2 <= term && term <= kill && kill <= park && park <= end && end <= life);
        }

        #[test]
        fn no_more_than_a_tenth_is_given_away_unless_the_outputs_need_it(life in life()) {
            let life = life + Duration::from_secs(30);
            prop_assert!(life - Schedule::new(life, Duration::ZERO).term <= life / 10);
        }

        #[test]
        fn slow_outputs_get_their_time(life in life(), share in 5..100u32) {
            let life = life + Duration::from_secs(30);
            let schedule = Schedule::new(life, life / share);
            prop_assert!(schedule.park - schedule.kill >= life / share);
        }

        #[test]
        fn a_pod_that_ends_on_schedule_stays_within_both_limits(
            time in proptest::option::of(life()),
            cost in 1..10_000_000_000u64,
            price in 1..100_000_000u64,
            storage in 0..100_000u64,
        ) {
            let [price, storage] = [price, storage].map(|micros| Rate::per_hour(Usd::from_micros(micros)));
            let cost = Usd::from_micros(cost);
            let orders = Orders::new(Limits { time, cost: Some(cost) }, price, storage, Duration::ZERO);
            let (schedule, _) = orders.binding().unwrap();
            prop_assert!((price + storage).cost(schedule.end) <= cost);
            prop_assert!(time.is_none_or(|time| schedule.end <= time));
        }
    }

    #[test]
    fn the_margins_scale_from_seconds_to_days() {
        let before_limit = |secs| {
            let life = Duration::from_secs(secs);
            let Schedule { term, kill, park, end } = Schedule::new(life, Duration::ZERO);
            [term, kill, park, end].map(|age| (life - age).as_millis())
        };
        assert_eq!(before_limit(30), [3000, 2150, 1300, 1000]);
        assert_eq!(before_limit(30 * 3600), [600_000, 337_500, 75_000, 37_500]);
    }

    #[test]
    fn a_cost_cap_does_not_bind_a_free_pod() {
        let budget = Limits { time: None, cost: Some(Usd::from_cents(1)) };
        assert_eq!(
            Orders::new(budget, Rate::FREE, Rate::FREE, Duration::ZERO).to_string(),
            "0 - - - - - - - -"
        );
    }
}
