//! One pod: what was asked for, how far it has come, and what it has cost.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::contract::{Endpoint, Offer, PodInfo, Retention, Waiting};
use crate::ids::{PodId, PodName};
use crate::lifecycle::policy::{Limit, Limits, Orders, Schedule};
use crate::overview::Charge;
use crate::report::DeleteReason;
use crate::units::Rate;

/// A create call, on record before it is made.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Intent {
    pub name: PodName,
    pub offer: Offer,
    pub at: Timestamp,
    /// What was left of the run's limits.
    pub budget: Limits,
}

impl Intent {
    /// The orders that travel in the create call.
    pub fn orders(&self) -> Orders {
        Orders::new(self.budget, self.offer.price, self.offer.storage_price, Duration::ZERO)
    }

    /// How long the pod may live at the quoted price.
    pub fn life(&self) -> Option<Duration> {
        self.budget.life(self.offer.total_price()).map(|(life, _)| life)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pod {
    pub id: PodId,
    pub intent: Intent,
    /// Where it last answered, so that it can be reached while the provider cannot.
    pub endpoint: Option<Endpoint>,
    pub(super) stage: Stage,
    pub(super) since: Timestamp,
    pub(super) data_center: Option<String>,
    /// The compute price that is billed.
    pub(super) price: Rate,
    /// What the pod should obey, and what its watchdog is known to have.
    pub(super) orders: Orders,
    pub(super) armed: Orders,
    /// Whether it runs past the limits, to be collected from.
    pub(super) overtime: bool,
    /// The last reason given for a slow boot.
    pub(super) waiting: Option<String>,
    /// The provider's own reason, which counts for more.
    #[serde(default)]
    pub(super) held_up: Option<Waiting>,
    #[serde(default)]
    pub(super) is_unplaced: bool,
    /// Where the other pods of its group reach it.
    #[serde(default)]
    pub(super) address: Option<String>,
    /// The spans in which it ran and then stopped.
    ran: Vec<(Timestamp, Timestamp)>,
    running_since: Option<Timestamp>,
    /// When it was last seen to run although its time was up.
    seen_late: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stage {
    Booting,
    /// Its watchdog must get tighter orders before the job may start.
    Arming {
        /// Whether the watchdog's own reading of the price has the same effect.
        covered: bool,
    },
    Uploading,
    /// It has the project, and waits for the other nodes.
    StandingBy,
    Starting,
    Running,
    Collecting,
    Kept,
    Parking {
        not_before: Timestamp,
    },
    Parked,
    Resuming {
        not_before: Timestamp,
    },
    Deleting(DeleteReason),
}

impl Pod {
    pub(super) fn new(intent: Intent, info: &PodInfo) -> Self {
        Self {
            id: info.id.clone(),
            endpoint: None,
            stage: Stage::Booting,
            since: intent.at,
            data_center: info.data_center.clone(),
            price: info.price.unwrap_or(intent.offer.price),
            orders: intent.orders(),
            armed: intent.orders(),
            overtime: false,
            waiting: None,
            held_up: None,
            is_unplaced: false,
            address: None,
            ran: Vec::new(),
            running_since: Some(intent.at),
            seen_late: None,
            intent,
        }
    }

    pub(super) fn enter(&mut self, now: Timestamp, stage: Stage) {
        if std::mem::discriminant(&stage) != std::mem::discriminant(&self.stage) {
            self.since = now;
        }
        self.stage = stage;
    }

    /// When a step of the wind-down is due, and for which limit. `None` if no limit binds.
    pub(super) fn due(&self, step: fn(Schedule) -> Duration) -> Option<(Timestamp, Limit)> {
        let (schedule, limit) = self.orders.binding().filter(|_| !self.overtime)?;
        Some((self.intent.at + step(schedule), limit))
    }

    /// The limit for which that step is due by `now`.
    pub(super) fn is_due(&self, now: Timestamp, step: fn(Schedule) -> Duration) -> Option<Limit> {
        self.due(step).filter(|(at, _)| *at <= now).map(|(_, limit)| limit)
    }

    /// When its compute billing ends at the latest.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.due(|schedule| schedule.end).map(|(at, _)| at)
    }

    /// When its watchdog parks it.
    pub fn parks_at(&self) -> Option<Timestamp> {
        self.due(|schedule| schedule.park).map(|(at, _)| at)
    }

    /// When the job gets SIGTERM.
    pub fn wind_down_at(&self) -> Option<Timestamp> {
        self.due(|schedule| schedule.term).map(|(at, _)| at)
    }

    /// Whether it has been granted more money than its watchdog knows of.
    pub fn has_grant(&self) -> bool {
        self.orders
            .by_cost
            .zip(self.armed.by_cost)
            .is_some_and(|(wanted, armed)| wanted.end > armed.end)
    }

    /// Whether the watchdog's orders leave it more time than it should have.
    pub(super) fn needs_arming(&self) -> bool {
        let sooner = |wanted: Option<Schedule>, armed: Option<Schedule>| {
            wanted
                .zip(armed)
                .is_some_and(|(wanted, armed)| wanted.term < armed.term || wanted.end < armed.end)
        };
        sooner(self.orders.by_time, self.armed.by_time)
            || sooner(self.orders.by_cost, self.armed.by_cost)
    }

    /// Brings the orders in line with the billed price, the budget and the size of the outputs.
    pub(super) fn reconsider(&mut self, collection: Duration) {
        let price = self.price.max(self.intent.offer.price);
        self.orders =
            Orders::new(self.intent.budget, price, self.intent.offer.storage_price, collection);
    }

    pub(super) fn is_running(&self) -> bool {
        self.running_since.is_some()
    }

    pub(super) fn was_ever_parked(&self) -> bool {
        !self.ran.is_empty()
    }

    pub(super) fn seen_running(&mut self, now: Timestamp) {
        self.running_since.get_or_insert(now);
        if self.is_due(now, |schedule| schedule.end).is_some() {
            self.seen_late = Some(now);
        }
    }

    pub(super) fn stopped(&mut self, now: Timestamp) {
        self.ran.extend(self.present_span(now));
        self.running_since = None;
    }

    /// Corrects the span that ended while nobody looked, from the pod's own record.
    pub(super) fn was_parked_at(&mut self, age: Duration) {
        let parked = self.intent.at.saturating_add(age).unwrap_or(Timestamp::MAX);
        if let Some((_, until)) = self.ran.last_mut().filter(|(from, _)| *from < parked) {
            *until = parked.min(*until);
        }
    }

    /// Unless it was seen to run later, a pod is taken to have obeyed its watchdog.
    fn present_span(&self, now: Timestamp) -> Option<(Timestamp, Timestamp)> {
        let end = self.due(|schedule| schedule.end).map_or(now, |(end, _)| end);
        Some((self.running_since?, now.min(self.seen_late.map_or(end, |seen| seen.max(end)))))
    }

    pub(super) fn parked_price(&self) -> Rate {
        match self.intent.offer.retention {
            Retention::Parks(price) => price,
            Retention::None | Retention::Volume => Rate::FREE,
        }
    }

    pub fn running_price(&self) -> Rate {
        self.price + self.intent.offer.storage_price
    }

    /// What it has cost by `now`.
    pub(super) fn charge(&self, now: Timestamp) -> Charge {
        let present = self.present_span(now);
        Charge {
            pod: self.id.clone(),
            gpu: self.intent.offer.to_string(),
            from: self.intent.at,
            until: present.map_or(now, |(_, until)| until),
            ran: self.ran.iter().copied().chain(present).collect(),
            running: self.running_price(),
            parked: self.parked_price(),
        }
    }
}
