//! The scenarios that have several nodes, or restarts.

use std::time::Duration;

use fastrand::Rng;
use overbrainer_core::{GpuSpec, Network, Offer, Retention, Unattended, Usd};

use super::process::Command;
use super::scenario::{Act, PARKS, Scenario};
use super::weather::Spell;
use super::world::Failing;
use super::{HOUR, MINUTE, Ms, SECOND, spread};

const PLACES: [&str; 2] = ["east", "west"];

impl Scenario {
    /// Sells each offer in each place, to that many nodes.
    fn spread_over(&mut self, nodes: u32, indivisible: bool) {
        self.spec.nodes = nodes;
        let in_each_place = |offer: &Offer| {
            PLACES.map(|place| {
                let (mut offer, mut network) = (offer.clone(), Network::new(place));
                network.indivisible = indivisible;
                offer.network = Some(network);
                offer
            })
        };
        self.offers = self.offers.iter().flat_map(in_each_place).collect();
    }

    /// The groups that are worth [crashing](Self::with_crash) at every point. In each, the results
    /// come home.
    pub fn fixed_groups() -> Vec<Self> {
        let variant = |name, retention, indivisible, change: fn(&mut Self)| {
            let mut scenario = Self::calm(name, retention);
            scenario.offers.truncate(1);
            scenario.spec.max_cost_usd = Some(Usd::from_cents(300));
            scenario.spread_over(2, indivisible);
            // Each look at a pod that boots is two more points to crash at, and all are alike.
            scenario.pull = Some(100);
            change(&mut scenario);
            scenario
        };
        vec![
            variant("a group that restarts", PARKS, false, |scenario| {
                scenario.spec.restarts = 1;
                scenario.acts = vec![(MINUTE, Act::Evict { wipes: true })];
            }),
            variant("a launcher that fails where stock is short", PARKS, false, |scenario| {
                scenario.spec.launcher = true;
                scenario.weather.stock = Some((PLACES[0].into(), 1));
                scenario.job.failing = Some(Failing { rank: 0, after: Some(MINUTE) });
            }),
            variant("a cluster that restarts", Retention::None, true, |scenario| {
                (scenario.spec.restarts, scenario.spec.unattended) = (1, Unattended::Delete);
                scenario.acts = vec![(4 * MINUTE, Act::RestartContainer)];
                // The first node's download outlasts the grace of the second.
                scenario.spec.retrieve_grace = Duration::from_secs(20);
                (scenario.job.unevenness, scenario.job.download) = (50, 40 * SECOND);
            }),
            variant("a group that runs into its cap", PARKS, false, |scenario| {
                (scenario.spec.max_hours, scenario.job.run) = (None, HOUR);
            }),
        ]
    }

    /// A group, or one node with `restarts`, and a mix of faults that follow from `seed`.
    pub fn seeded_group(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed ^ 1 << 63);
        let (mut scenario, life) = Self::random_run(format!("group seed {seed}"), rng, 2 * MINUTE);
        let nodes = [1, 2, 2, 2, 3, 3, 4, 5][rng.usize(..8)];
        let is_cluster = nodes > 1 && rng.u8(..4) == 0;
        let (spec, job) = (&mut scenario.spec, &mut scenario.job);
        spec.restarts = if nodes == 1 || rng.bool() { rng.u32(1..=3) } else { 0 };
        spec.keep_pod &= spec.restarts == 0;
        if spec.max_cost_usd.is_none() && !spec.keep_pod {
            spec.max_hours = Some(Duration::from_millis(life));
        }
        spec.launcher = rng.u8(..3) == 0;
        if spec.launcher && !is_cluster && rng.bool() {
            spec.launcher_gpu = Some(if rng.bool() { GpuSpec::NONE } else { GpuSpec::ANY });
        }
        spec.nodes = nodes;
        let pods = spec.pods();
        spec.max_cost_usd =
            spec.max_cost_usd.map(|cap| Usd::from_micros(cap.micros() * u64::from(pods)));
        for offer in
            scenario.offers.iter_mut().filter(|offer| is_cluster && offer.retention == PARKS)
        {
            offer.retention = Retention::None;
        }
        // Such a group would be refused.
        if pods > 1 && scenario.offers.iter().all(|offer| offer.retention == Retention::None) {
            spec.unattended = Unattended::Delete;
        }

        (job.setup, job.unevenness) = (spread(rng, 100, life / 8), rng.u64(..100) * rng.u64(..2));
        job.outlives_peers = rng.bool().then(|| spread(rng, 20, SECOND));
        job.failing = (rng.u8(..4) == 0).then(|| Failing {
            rank: rng.usize(..pods as usize),
            after: (rng.u8(..4) > 0).then(|| spread(rng, 1, job.run)),
        });
        let busy = job.run.min(life);
        if pods > 1 {
            scenario.spread_over(nodes, is_cluster);
        }
        scenario.add_faults(rng, 2 * busy + 10 * MINUTE, life, 100 * pods);
        scenario.add_perils(rng, busy + MINUTE);
        if rng.u8(..3) > 0 {
            scenario.smooth_the_start(rng);
        }
        scenario
    }

    /// Or few groups would live to meet the faults that come after their start.
    fn smooth_the_start(&mut self, rng: &mut Rng) {
        let (pods, weather) = (self.spec.pods(), &mut self.weather);
        (weather.unplaced, weather.misplaced, weather.namesake) = (0, 0, 0);
        (weather.unclear_create, weather.flawed_pod) =
            (weather.unclear_create / 4, weather.flawed_pod / 4);
        self.pull = Some(SECOND);
        let started = 20 * SECOND + self.job.upload;
        self.acts.iter_mut().for_each(|(at, _)| *at += started);
        self.calm_at += started;
        if let Some(crash) = &mut self.crash {
            crash.number += rng.u32(..40 * pods);
            crash.pause = crash.pause.min(self.spec.boot_timeout * rng.u32(1..100) / 50);
        }
    }

    /// Adds the faults that only groups and restarts meet, mostly while the job is `busy`.
    fn add_perils(&mut self, rng: &mut Rng, busy: Ms) {
        let (pods, weather) = (self.spec.pods(), &mut self.weather);
        // Each of these can end a start, and there is a chance of it for each pod.
        weather.flawed_pod /= pods as u8;
        weather.slow_boot /= pods as u8;
        weather.no_capacity /= pods as u8;
        let mut chance = |most: u8| if rng.u8(..8) == 0 { rng.u8(1..=most) } else { 0 };
        (weather.unplaced, weather.misplaced, weather.namesake) =
            (chance(50), chance(20), chance(30));
        weather.stock = (rng.u8(..5) == 0).then(|| (PLACES[0].into(), rng.u32(..=pods)));
        if rng.u8(..5) == 0 {
            let from = spread(rng, 5 * SECOND, busy);
            weather.far_side = rng.u64(1..1 << pods);
            weather.spells.push((Spell::Partition, from, from + spread(rng, 10 * SECOND, HOUR)));
        }
        for _ in 0..rng.u8(..4) {
            let at = if rng.bool() { spread(rng, 5 * SECOND, busy) } else { rng.u64(..busy) };
            let loss = match rng.u8(..5) {
                0 => Act::ConsoleDelete,
                1 => Act::RestartContainer,
                2 => Act::ConsoleStop,
                _ => Act::Evict { wipes: rng.bool() },
            };
            self.acts.push((at, loss));
            if rng.u8(..5) == 0 {
                let back = [Command::Attach, Command::Follow][rng.usize(..2)];
                self.acts.push((at.saturating_sub(spread(rng, 1, MINUTE)), Act::PowerCut));
                self.acts.push((at + spread(rng, SECOND, 2 * HOUR), Act::Type(back)));
            }
        }
        self.acts.sort_by_key(|(at, _)| *at);
        let last = self.acts.last().map_or(0, |(at, _)| *at);
        self.calm_at = self.calm_at.max(last + MINUTE);
    }
}
