//! The fleet at a glance: what runs now, and what has been spent.
//!
//! See [`Engine::overview`](crate::Engine::overview), [`Engine::cost`](crate::Engine::cost) and
//! [`Engine::counters`](crate::Engine::counters).

mod charge;
mod fleet;
pub(crate) mod join;
mod machine;
pub(crate) mod prices;
mod resources;
mod since;
mod spend;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::Serialize;

pub(crate) use self::charge::{Charge, Usage};
pub use self::fleet::{Activity, FleetJob, FleetPod, Group, Overview, Settings, UnknownProvider};
pub use self::machine::{FleetMachine, Machine};
pub use self::resources::{Cores, Resources};
pub use self::since::parse_since;
pub(crate) use self::spend::Entry;
pub use self::spend::{CostQuery, CostReport, CostRow, Grouping, ProviderBill};
pub use crate::contract::Bill;
use crate::report::DeleteReason;

/// What has happened over the whole life of the run store. No count ever falls.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Counters {
    /// The pods that a driver set out to delete. Those that ended themselves are not among them.
    pub deletes: BTreeMap<DeleteReason, u64>,
    /// The create calls that failed for lack of resources, by the type asked for.
    pub failed_starts: BTreeMap<String, u64>,
    /// The runs that have failed, by their error code.
    pub failed_runs: BTreeMap<crate::Reason, u64>,
}
