//! The faults of the cloud and of the way to it.

use fastrand::Rng;

use super::{HOUR, MINUTE, Ms, SECOND, spread};

/// A fault that lasts for a while.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Spell {
    /// The provider answers nobody, not even watchdogs.
    Outage,
    /// The client reaches neither the provider nor its pods.
    Offline,
    /// The client reaches the provider only.
    NoSsh,
    ExpiredKey,
    StopsRefused,
    StartsRefused,
    /// The nodes on the far side and the others cannot reach each other.
    Partition,
}

/// The chance of each fault, in percent, and the spells. The default is calm.
#[derive(Debug, Clone, Default)]
pub(super) struct Weather {
    pub no_capacity: u8,
    pub unclear_create: u8,
    /// Whether each unclear call makes two pods, where it could make none, one or two.
    pub always_twins: bool,
    pub list_lag: u8,
    pub api_error: u8,
    pub dearer: u8,
    pub flawed_pod: u8,
    pub slow_boot: u8,
    pub lost_link: u8,
    pub bad_download: u8,
    pub spells: Vec<(Spell, Ms, Ms)>,
    /// The rest befalls only the nodes of groups.
    pub unplaced: u8,
    pub misplaced: u8,
    pub namesake: u8,
    /// A data center that has only that many pods.
    pub stock: Option<(String, u32)>,
    /// A bit for each rank that a partition cuts off.
    pub far_side: u64,
}

impl Weather {
    /// Most faults are absent from any one mix, or no run would get far enough to meet the rest.
    pub fn random(rng: &mut Rng, horizon: Ms) -> Self {
        use Spell::*;
        let mut chance = |most: u8| if rng.u8(..3) == 0 { rng.u8(1..=most) } else { 0 };
        let mut weather = Self {
            no_capacity: chance(60),
            unclear_create: chance(90),
            always_twins: false,
            list_lag: chance(100),
            api_error: chance(30),
            dearer: chance(100),
            flawed_pod: chance(60),
            slow_boot: chance(80),
            lost_link: chance(30),
            bad_download: chance(80),
            ..Self::default()
        };
        for spell in [Outage, Offline, NoSsh, ExpiredKey, StopsRefused, StartsRefused] {
            if rng.u8(..6) == 0 {
                let from =
                    if rng.bool() { spread(rng, SECOND, horizon) } else { rng.u64(..horizon) };
                weather.spells.push(match spell {
                    StopsRefused | StartsRefused if rng.bool() => (spell, 0, Ms::MAX),
                    StopsRefused | StartsRefused => {
                        (spell, from, from + spread(rng, MINUTE, horizon))
                    }
                    _ => (spell, from, from + spread(rng, 5 * SECOND, HOUR)),
                });
            }
        }
        weather
    }

    pub fn has(&self, wanted: Spell, now: Ms) -> bool {
        self.spells.iter().any(|&(spell, from, to)| spell == wanted && (from..to).contains(&now))
    }

    /// Whether no call of a client's can succeed.
    pub fn blocks_clients(&self, now: Ms) -> bool {
        [Spell::Outage, Spell::Offline, Spell::ExpiredKey].iter().any(|spell| self.has(*spell, now))
    }

    pub fn blocks_ssh(&self, now: Ms) -> bool {
        self.has(Spell::Offline, now) || self.has(Spell::NoSsh, now)
    }

    pub fn next_change(&self, now: Ms) -> Option<Ms> {
        self.spells.iter().flat_map(|&(_, from, to)| [from, to]).filter(|at| *at > now).min()
    }
}
