//! Spend, summed by run, type or day, and set beside the providers' bills.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::{Charge, Group, Usage};
use crate::contract::{Bill, ProviderError};
use crate::units::{Usd, seconds};

/// What the rows of a [`CostReport`] stand for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Grouping {
    /// A run or a whole sweep, oldest first.
    #[default]
    Run,
    /// A type of pod, dearest first.
    Gpu,
    /// A day, oldest first.
    Day,
}

/// Which spend to report, and how.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct CostQuery {
    /// Leaves out what was spent before.
    pub since: Option<Timestamp>,
    /// What the rows stand for.
    pub by: Grouping,
    /// Decides when days begin.
    pub zone: TimeZone,
}

impl CostQuery {
    /// All spend, with days in the system's time zone.
    pub fn new(by: Grouping) -> Self {
        Self { since: None, by, zone: TimeZone::system() }
    }

    fn start(&self) -> Timestamp {
        self.since.unwrap_or(Timestamp::MIN)
    }
}

/// What was spent, compute and storage.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct CostReport {
    /// The start of the period.
    pub since: Option<Timestamp>,
    /// What the rows stand for.
    pub by: Grouping,
    /// The spend by our reckoning.
    pub rows: Vec<CostRow>,
    /// The sum of the rows. For all time, it is the sum of every run's
    /// [`estimated_spend`](crate::RunStatus::estimated_spend).
    pub total_usd: Usd,
    /// The bills of the providers that were asked and have one.
    pub bills: Vec<ProviderBill>,
}

/// The spend of one run, type or day.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct CostRow {
    /// The id of the run or sweep, the type, or the date as `2026-11-01`.
    pub key: String,
    /// The run or sweep, in a report by run.
    pub group: Option<Group>,
    /// How many pods had a part in it.
    pub pods: u64,
    /// How long they ran; in JSON, seconds.
    #[serde(with = "seconds")]
    pub time: Duration,
    /// What they cost.
    pub usd: Usd,
    /// What the providers have billed for them. Never set for a day.
    pub billed_usd: Option<Usd>,
}

/// What a provider says that the period has cost.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
pub enum ProviderBill {
    /// It has answered.
    Known {
        /// The provider.
        provider: String,
        /// When its bill starts, which may be before the period does.
        from: Timestamp,
        /// For the pods on record here.
        usd: Usd,
        /// For the account's other pods.
        other_usd: Usd,
    },
    /// It could not be asked.
    Unknown {
        /// The provider.
        provider: String,
        /// Why.
        error: ProviderError,
    },
}

/// A charge, with whose it is.
pub(crate) struct Entry {
    pub provider: String,
    pub group: Group,
    pub charge: Charge,
}

impl Entry {
    /// When it began to cost money within the period, if it did.
    pub fn paid_from(&self, query: &CostQuery) -> Option<Timestamp> {
        let start = query.start();
        (self.charge.since(start).cost > Usd::ZERO).then_some(start.max(self.charge.from))
    }
}

impl CostReport {
    /// `entries` come oldest first.
    pub(crate) fn new(
        entries: &[Entry],
        query: &CostQuery,
        bills: BTreeMap<String, Result<Bill, ProviderError>>,
    ) -> Self {
        let (mut rows, mut places) = (Vec::<CostRow>::new(), HashMap::new());
        let mut ours = BTreeMap::<&str, Usd>::new();
        for Entry { provider, group, charge } in entries {
            let bill = bills.get(provider).and_then(|bill| bill.as_ref().ok());
            let billed = bill.and_then(|bill| bill.pods.get(&charge.pod).copied());
            let sum = ours.entry(provider).or_default();
            *sum = *sum + billed.unwrap_or_default();
            let parts = match query.by {
                Grouping::Run => vec![(group.id.to_string(), charge.since(query.start()))],
                Grouping::Gpu => vec![(charge.gpu.clone(), charge.since(query.start()))],
                Grouping::Day => (charge.by_day(query.start(), &query.zone).into_iter())
                    .map(|(day, usage)| (day.to_string(), usage))
                    .collect(),
            };
            for (key, usage) in parts.into_iter().filter(|(_, usage)| *usage != Usage::default()) {
                let place = *places.entry(key.clone()).or_insert_with(|| {
                    let group = (query.by == Grouping::Run).then(|| group.clone());
                    rows.push(CostRow { key, group, ..CostRow::default() });
                    rows.len() - 1
                });
                rows[place].add(usage, billed.filter(|_| query.by != Grouping::Day));
            }
        }
        match query.by {
            Grouping::Run => {}
            Grouping::Gpu => rows.sort_by_key(|row| std::cmp::Reverse(row.usd)),
            Grouping::Day => rows.sort_by(|a, b| a.key.cmp(&b.key)),
        }
        let bills = bills.into_iter().map(|(provider, bill)| match bill {
            Ok(Bill { from, pods }) => {
                let usd = ours.get(provider.as_str()).copied().unwrap_or_default();
                let other_usd = pods.into_values().sum::<Usd>().saturating_sub(usd);
                ProviderBill::Known { provider, from, usd, other_usd }
            }
            Err(error) => ProviderBill::Unknown { provider, error },
        });
        let total_usd = rows.iter().map(|row| row.usd).sum();
        Self { since: query.since, by: query.by, rows, total_usd, bills: bills.collect() }
    }
}

impl CostRow {
    fn add(&mut self, usage: Usage, billed: Option<Usd>) {
        self.pods += 1;
        self.time += usage.time;
        self.usd = self.usd + usage.cost;
        self.billed_usd = [self.billed_usd, billed].into_iter().flatten().reduce(|a, b| a + b);
    }
}
