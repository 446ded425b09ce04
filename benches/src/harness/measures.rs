//! The list of measures, with their links and targets.

use std::time::Duration;

use anyhow::Result;
use overbrainer_benches::data::Data;
use overbrainer_testkit::emulator::{Direction, Link};

use super::table::{Row, Target};
use super::transfers::Transfer;
use super::{Bench, billing, listings, logs, sweeps, transfers};

/// The link of every measure whose name gives no other.
pub const FAR: Link = link(80, 1000);
const SLOW: Link = link(20, 100);

const fn link(round_trip_ms: u64, megabits: u64) -> Link {
    let round_trip = Duration::from_millis(round_trip_ms);
    Link { round_trip, bits_per_second: Some(megabits * 1_000_000) }
}

type Run = dyn Fn(&Bench) -> Result<Vec<Row>>;

pub struct Measure {
    pub name: String,
    /// Whether a sample, with its peers, takes minutes.
    pub is_long: bool,
    pub run: Box<Run>,
}

fn measure(
    name: &str,
    is_long: bool,
    run: impl Fn(&Bench) -> Result<Vec<Row>> + 'static,
) -> Measure {
    Measure { name: name.into(), is_long, run: Box::new(run) }
}

pub fn all() -> Vec<Measure> {
    let ways = [("up", Direction::Up), ("down", Direction::Down)];
    let (direct, near) = (Link::default(), Target::WithinRsync(1.5));
    let mut all = vec![
        measure("overhead", false, |bench| billing::overhead(bench, 1)),
        measure("overhead-3-nodes", false, |bench| billing::overhead(bench, 3)),
    ];
    for (name, data, link, target, is_long) in [
        ("80ms-random", Data::Random, FAR, Target::TimesRsyncAndAheadOfRclone(4.0), true),
        ("100mbit-weights", Data::Weights, SLOW, Target::TimesRsync(1.0), true),
        ("80ms-sources", Data::Sources, FAR, Target::TimesRsync(2.0), false),
        ("80ms-small", Data::Small, FAR, Target::TimesRsync(2.0), true),
        ("direct-random", Data::Random, direct, near, false),
        ("direct-weights", Data::Weights, direct, near, false),
        ("direct-sources", Data::Sources, direct, near, false),
        ("direct-small", Data::Small, direct, near, true),
    ] {
        all.extend(ways.map(|(way, direction)| {
            let transfer = Transfer { data, link, direction };
            measure(&format!("{name}-{way}"), is_long, move |bench| transfer.time(bench, target))
        }));
    }
    all.extend([
        measure("end-to-delete", true, billing::end_to_delete),
        measure("sweep", true, sweeps::sweep),
        measure("volume", true, transfers::volume),
        measure("log-latency", false, logs::latency),
        measure("log-flood", false, logs::flood),
    ]);
    for (name, data) in [("huge", Data::Huge), ("small", Data::Small)] {
        all.extend(ways.map(|(way, direction)| {
            let transfer = Transfer { data, link: FAR, direction };
            measure(&format!("memory-{name}-{way}"), true, move |bench| transfer.memory(bench))
        }));
    }
    all.push(measure("commands", false, listings::commands));
    all
}
