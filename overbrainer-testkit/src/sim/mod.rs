//! A deterministic simulation: the real engine and run store, on virtual time, against a cloud
//! that lives in memory and judges the promises by what it sees. See `docs/simulation.md`.
//!
//! ```
//! use overbrainer_testkit::sim::Scenario;
//!
//! if let Err(failure) = Scenario::seeded(7).run() {
//!     panic!("{failure}");
//! }
//! ```

mod audit;
mod cloud;
mod fleet;
mod group_audit;
mod groups;
mod mesh;
mod placement;
mod pod;
mod process;
mod provider;
mod quotas;
mod scenario;
mod seeds;
mod session;
mod spin;
mod story;
mod sweep_audit;
mod sweeps;
mod verdict;
mod watchdog;
mod weather;
mod world;

pub use cloud::Cloud;
pub use fleet::{Fleet, FleetReport};
pub use scenario::{CrashPoint, Return, Scenario};
pub use seeds::run_seeds;
pub use verdict::{Failure, Report};

/// A span in milliseconds, or a time as the span since the cloud was made.
type Ms = u64;

const SECOND: Ms = 1000;
const MINUTE: Ms = 60 * SECOND;
const HOUR: Ms = 60 * MINUTE;
const DAY: Ms = 24 * HOUR;

fn millis(span: std::time::Duration) -> Ms {
    span.as_millis().try_into().unwrap_or(Ms::MAX)
}

/// A number in `low..=high`, with each order of magnitude about as likely as the next.
fn spread(rng: &mut fastrand::Rng, low: Ms, high: Ms) -> Ms {
    let (low, high) = (low.max(1), high.max(low).max(1));
    let floor = low << rng.u32(..=(high / low).ilog2());
    rng.u64(floor..=high.min(floor * 2))
}
