//! The scenarios that are sweeps.

use std::time::Duration;

use fastrand::Rng;
use overbrainer_core::{JobSpec, Rate, Retention, SweepSpec, Unattended, Usd};

use super::scenario::{PARKS, Scenario, offer};
use super::sweep_audit::AMPLE;
use super::world::Job;
use super::{HOUR, MINUTE, Ms, SECOND, spread};

/// A job file that stands for that many jobs.
pub(super) fn copies(spec: &JobSpec, jobs: usize) -> JobSpec {
    let mut spec = spec.clone();
    spec.matrix.insert("N".into(), (0..jobs).map(|n| n.to_string()).collect());
    spec
}

impl Scenario {
    /// The sweep that is worth [crashing](Self::with_crash) at every point: three jobs on two pods.
    pub fn fixed_sweep() -> Self {
        let mut scenario = Self::calm("a sweep", PARKS);
        scenario.offers.truncate(1);
        scenario.spec.max_hours = None;
        scenario.spec.max_cost_usd = Some(dearest_fleet(2).cost(Duration::from_millis(AMPLE)));
        scenario.sweep = Some(SweepSpec::new(vec![copies(&scenario.spec, 3)], 2));
        scenario
    }

    /// A sweep and a mix of faults that follow from `seed`.
    pub fn seeded_sweep(seed: u64) -> Self {
        let (rng, span) = (&mut Rng::with_seed(!seed), Duration::from_millis);
        let retention = [PARKS, PARKS, Retention::None, Retention::Volume][rng.usize(..4)];
        let mut scenario = Self::calm(&format!("sweep seed {seed}"), retention);
        (scenario.seed, scenario.has_timer) = (rng.u64(..), rng.bool());
        let names = ["a", "b", "c"][..rng.usize(1..=3)].iter();
        scenario.offers = names.map(|name| offer(name, spread(rng, 20, 3000), retention)).collect();
        let price = scenario.offers.iter().map(|offer| offer.price).min().unwrap_or_default();

        let (jobs, pods, run) = (spread(rng, 1, 30), rng.u64(1..=5), spread(rng, SECOND, 3 * HOUR));
        scenario.job = Job {
            upload: spread(rng, 100, MINUTE),
            run,
            to_exit: spread(rng, 100, 10 * MINUTE),
            download: spread(rng, 100, run.min(5 * MINUTE)),
            setup: spread(rng, 100, 2 * MINUTE),
            unevenness: rng.u64(..100),
            ..Job::default()
        };
        let needed = run * jobs.div_ceil(pods) + 2 * MINUTE;
        let (life, is_ample) = (spread(rng, needed / 4, 4 * needed), rng.u8(..3) == 0);
        let (spec, limits) = (&mut scenario.spec, rng.u8(1..4));
        let (time, rate) = match is_ample {
            true => (AMPLE, dearest_fleet(pods)),
            false => (life, price.times(pods.min(jobs))),
        };
        spec.max_hours = (limits & 1 != 0).then_some(span(time));
        spec.max_cost_usd = (limits & 2 != 0).then(|| rate.cost(span(rng.u64(time..2 * time))));
        spec.unattended = if rng.u8(..5) == 0 { Unattended::Delete } else { Unattended::Park };
        if rng.bool() {
            spec.boot_timeout = span(spread(rng, 30 * SECOND, 15 * MINUTE));
            spec.retrieve_grace = span(spread(rng, 10 * SECOND, 10 * MINUTE));
        }

        // Another `setup` takes another kind of pod.
        let others = if rng.bool() { rng.u64(..jobs) } else { 0 };
        let mut files = vec![copies(spec, (jobs - others) as usize)];
        if others > 0 {
            files.push(copies(spec, others as usize));
            files[1].setup = Some("make".into());
        }
        let mut sweep = SweepSpec::new(files, pods as u32);
        let fleet_price = price.hourly().micros() * rng.u64(100..600) / 100;
        sweep.bounds.max_fleet_price =
            (rng.u8(..3) == 0).then(|| Rate::per_hour(Usd::from_micros(fleet_price)));
        scenario.sweep = Some(sweep);
        let horizon = needed.min(life) + 5 * MINUTE;
        scenario.add_faults(rng, horizon, life, 60 * pods as u32 + 12 * jobs as u32);
        scenario
    }

    /// How long its jobs can take, one after another.
    pub(super) fn work(&self) -> Ms {
        let files = self.sweep.iter().flat_map(|sweep| &sweep.jobs);
        let jobs: usize = files.flat_map(|file| file.matrix.values()).map(Vec::len).sum();
        let tries = Ms::from(self.spec.restarts + 1);
        tries * (self.job.setup + self.job.run)
            + jobs as Ms * (self.job.run + self.job.download + MINUTE)
    }
}

/// More than that many pods of any scenario can cost.
pub(super) fn dearest_fleet(pods: u64) -> Rate {
    Rate::per_hour(Usd::from_cents(10_000)).times(pods)
}
