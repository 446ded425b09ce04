//! What one pod has cost, and when.

use std::ops::Add;
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::ids::PodId;
use crate::units::{Rate, Usd, elapsed};

/// Billed time and money.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Usage {
    pub time: Duration,
    pub cost: Usd,
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { time: self.time + other.time, cost: self.cost + other.cost }
    }
}

impl std::iter::Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}

impl Usage {
    fn less(self, other: Self) -> Self {
        Self {
            time: self.time.saturating_sub(other.time),
            cost: self.cost.saturating_sub(other.cost),
        }
    }
}

/// One pod's part of a run's spend. It is stored with the run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Charge {
    pub pod: PodId,
    /// Its type, with the number of GPUs if there are several.
    pub gpu: String,
    pub from: Timestamp,
    pub until: Timestamp,
    /// The spans in which it ran. For the rest of its life it was parked.
    pub ran: Vec<(Timestamp, Timestamp)>,
    /// Compute and storage.
    pub running: Rate,
    pub parked: Rate,
}

impl Charge {
    pub fn usage(&self) -> Usage {
        self.before(Timestamp::MAX)
    }

    /// Every part is a difference of two of these, so that rounding cannot make the parts add up
    /// to more or less than the whole.
    fn before(&self, end: Timestamp) -> Usage {
        let time = self.ran.iter().map(|(from, until)| elapsed(*from, end.min(*until))).sum();
        let parked = elapsed(self.from, end.min(self.until)).saturating_sub(time);
        Usage { time, cost: self.running.cost(time) + self.parked.cost(parked) }
    }

    pub fn since(&self, start: Timestamp) -> Usage {
        self.usage().less(self.before(start))
    }

    /// What it used from `start` on, for each day in `zone`.
    pub fn by_day(&self, start: Timestamp, zone: &TimeZone) -> Vec<(Date, Usage)> {
        let (mut days, mut counted) = (Vec::new(), self.before(start));
        let mut at = start.max(self.from).to_zoned_datetime(zone.clone());
        loop {
            let next = at.tomorrow().and_then(|day| day.start_of_day()).ok();
            let next = next.filter(|midnight| midnight.timestamp() < self.until);
            let end = next.as_ref().map_or(Timestamp::MAX, |midnight| midnight.timestamp());
            let part = self.before(end).less(counted);
            counted = counted + part;
            days.push((at.date(), part));
            let Some(next) = next else { return days };
            at = next;
        }
    }
}
