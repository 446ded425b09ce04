//! What a simulation plays out: a job, a cloud, and what befalls them.

use std::time::Duration;

use fastrand::Rng;
use overbrainer_core::{JobSpec, Offer, Rate, Removal, Retention, SweepSpec, Unattended, Usd};

use super::process::Command;
use super::weather::Weather;
use super::world::Job;
use super::{Cloud, DAY, HOUR, MINUTE, Ms, SECOND, spread};

/// One run or sweep, from its start until everything has settled. It plays out the same way each time.
#[derive(Debug, Clone)]
pub struct Scenario {
    pub(super) name: String,
    pub(super) seed: u64,
    pub(super) spec: JobSpec,
    /// Set for a sweep, whose jobs all have the limits and timeouts of `spec`.
    pub(super) sweep: Option<SweepSpec>,
    pub(super) offers: Vec<Offer>,
    pub(super) has_timer: bool,
    pub(super) job: Job,
    /// How long each boot takes, if that is not left to chance.
    pub(super) pull: Option<Ms>,
    pub(super) weather: Weather,
    /// In the order of their times.
    pub(super) acts: Vec<(Ms, Act)>,
    pub(super) crash: Option<CrashPoint>,
    /// When the faults stop, and the user comes to clean up.
    pub(super) calm_at: Ms,
}

/// A crash, and what follows it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct CrashPoint {
    /// Which of the places before and after each effect, counted from 1.
    pub number: u32,
    /// How long it takes for the next process to start.
    pub pause: Duration,
    /// What that process does.
    pub then: Return,
}

/// How the user comes back after a crash.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Return {
    /// With `attach`.
    Attach,
    /// With a background follower.
    Follow,
    /// With `gc`.
    Gc,
    /// Not until every limit is long past.
    Never,
}

/// Something that the user or fate does.
#[derive(Debug, Clone, Copy)]
pub(super) enum Act {
    Type(Command),
    /// With the key of another account.
    TypeAsStranger(Command),
    Interrupt,
    /// Every process dies.
    PowerCut,
    ConsoleDelete,
    ConsoleStop,
    RestartContainer,
    /// The provider takes a pod back, with or without its disk.
    Evict {
        wipes: bool,
    },
    /// Someone else makes pods with the name of ours.
    Impostors,
    /// The disk of the results fills up, with or without the run store on it.
    DiskFull {
        store: bool,
    },
    DiskFreed,
}

impl Act {
    /// Whether it can cost a worker its pod before that has run a job.
    pub fn harms_pods(self) -> bool {
        matches!(
            self,
            Self::ConsoleDelete
                | Self::ConsoleStop
                | Self::RestartContainer
                | Self::Evict { .. }
                | Self::DiskFull { store: true }
        )
    }
}

pub(super) fn offer(name: &str, cents: u64, retention: Retention) -> Offer {
    let mut offer = Offer::new(name, Rate::per_hour(Usd::from_cents(cents)));
    offer.storage_price = Rate::per_hour(Usd::from_micros(5000));
    offer.retention = retention;
    offer.ends_itself = true;
    offer
}

pub(super) const PARKS: Retention = Retention::Parks(Rate::per_hour(Usd::from_micros(10_000)));

impl Scenario {
    pub(super) fn calm(name: &str, retention: Retention) -> Self {
        let mut spec = JobSpec::new("/", "true");
        spec.provider = Cloud::NAME.into();
        spec.max_hours = Some(Duration::from_millis(HOUR));
        Self {
            name: name.into(),
            seed: 0,
            spec,
            sweep: None,
            offers: vec![offer("small", 200, retention), offer("large", 400, retention)],
            has_timer: false,
            job: Job::default(),
            pull: None,
            weather: Weather::default(),
            acts: Vec::new(),
            crash: None,
            calm_at: 3 * DAY,
        }
    }

    /// The scenarios that are worth [crashing](Self::with_crash) at every point.
    pub fn fixed() -> Vec<Self> {
        let variant = |name, retention, change: fn(&mut Self)| {
            let mut scenario = Self::calm(name, retention);
            change(&mut scenario);
            scenario
        };
        fn walk_away(scenario: &mut Scenario) {
            scenario.acts = vec![(MINUTE, Act::PowerCut), (2 * HOUR, Act::Type(Command::Attach))];
        }
        vec![
            Self::calm("a plain run", PARKS),
            Self::calm("a pod that cannot be parked", Retention::None),
            variant("collecting from a parked pod", PARKS, walk_away),
            variant("collecting from a volume", Retention::Volume, walk_away),
            variant("a cost cap at a dearer rate", PARKS, |scenario| {
                scenario.spec.max_cost_usd = Some(Usd::from_cents(20));
                scenario.weather.dearer = 100;
            }),
            variant("unclear create calls", PARKS, |scenario| {
                (scenario.weather.unclear_create, scenario.weather.always_twins) = (100, true);
                scenario.weather.list_lag = 100;
            }),
            variant("a kept pod that is cancelled", PARKS, |scenario| {
                scenario.spec.keep_pod = true;
                scenario.acts = vec![(MINUTE, Act::Type(Command::Cancel))];
            }),
        ]
    }

    /// The same with a crash. [`Report::crash_points`](super::Report) says how many there can be.
    #[must_use]
    pub fn with_crash(&self, crash: CrashPoint) -> Self {
        Self { name: format!("{} with {crash:?}", self.name), crash: Some(crash), ..self.clone() }
    }

    /// A job and a mix of faults that follow from `seed`.
    pub fn seeded(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let (mut scenario, life) = Self::random_run(format!("seed {seed}"), rng, 30 * SECOND);
        let horizon = 2 * scenario.job.run.min(life) + 10 * MINUTE;
        scenario.add_faults(rng, horizon, life, 120);
        scenario
    }

    /// A job without faults, and about how long its limits let one pod live: at least `shortest`.
    pub(super) fn random_run(name: String, rng: &mut Rng, shortest: Ms) -> (Self, Ms) {
        let kinds = [PARKS, PARKS, Retention::None, Retention::Volume];
        let retention = kinds[rng.usize(..4)];
        let mut scenario = Self::calm(&name, retention);
        scenario.seed = rng.u64(..);
        scenario.has_timer = rng.bool();
        scenario.offers = Vec::from_iter(["a", "b", "c"][..rng.usize(1..=3)].iter().map(|name| {
            let mixed = retention != Retention::Volume && rng.u8(..5) == 0;
            offer(
                name,
                spread(rng, 20, 3000),
                if mixed { kinds[rng.usize(..3)] } else { retention },
            )
        }));

        let life = spread(rng, shortest, 3 * DAY);
        let price = scenario.offers.iter().map(|offer| offer.price).min().unwrap_or_default();
        let (spec, span) = (&mut scenario.spec, Duration::from_millis);
        spec.keep_pod = rng.u8(..6) == 0;
        let limits = rng.u8(u8::from(!spec.keep_pod)..4);
        spec.max_hours = (limits & 1 != 0).then_some(span(life));
        spec.max_cost_usd = (limits & 2 != 0).then(|| price.cost(span(rng.u64(life..2 * life))));
        spec.max_price = (rng.u8(..4) == 0).then(|| price.times(rng.u64(1..3)));
        spec.unattended = if rng.u8(..5) == 0 { Unattended::Delete } else { Unattended::Park };
        if rng.bool() {
            spec.boot_timeout = span(spread(rng, 30 * SECOND, 15 * MINUTE));
            spec.retrieve_grace = span(spread(rng, 10 * SECOND, 10 * MINUTE));
        }
        scenario.job = Job {
            upload: spread(rng, 100, (life / 4).min(5 * MINUTE)),
            run: if rng.u8(..3) == 0 { 3 * life } else { spread(rng, life / 100, life) },
            to_exit: spread(rng, 100, 10 * MINUTE),
            download: spread(rng, 100, life.min(20 * MINUTE)),
            ..Job::default()
        };
        (scenario, life)
    }

    /// Adds weather, acts, and perhaps a crash at one of the first `points`.
    pub(super) fn add_faults(&mut self, rng: &mut Rng, horizon: Ms, life: Ms, points: u32) {
        self.weather = Weather::random(rng, horizon);
        self.acts = random_acts(rng, horizon, life);
        self.crash = rng.bool().then(|| CrashPoint {
            number: rng.u32(1..points),
            pause: Duration::from_millis(spread(rng, SECOND, 3 * DAY)),
            then: [Return::Attach, Return::Follow, Return::Gc, Return::Never][rng.usize(..4)],
        });
        let last = self.acts.last().map_or(0, |(at, _)| *at);
        self.calm_at = last + spread(rng, horizon / 4, 10 * DAY);
    }
}

fn random_acts(rng: &mut Rng, horizon: Ms, life: Ms) -> Vec<(Ms, Act)> {
    let mut acts = Vec::new();
    for _ in 0..rng.u8(..6) {
        let at = match rng.u8(..5) {
            0 => life - spread(rng, 100, life / 10),
            1 => rng.u64(..horizon),
            _ => spread(rng, 200, horizon),
        };
        let later = at + spread(rng, SECOND, 2 * horizon);
        let comeback = [Command::Attach, Command::Follow, Command::Gc][rng.usize(..3)];
        let (act, sequel) = match rng.u8(..24) {
            0..5 => (Act::PowerCut, Some(Act::Type(comeback))),
            5..7 => (Act::PowerCut, None),
            7..10 => (Act::Type(comeback), None),
            10..12 => (Act::Interrupt, None),
            12 => (Act::Type(Command::Cancel), None),
            13 => (Act::Type(Command::Remove(Removal::Safe)), None),
            14 => (Act::Type(Command::Remove(Removal::Discard)), None),
            15 => (Act::ConsoleDelete, None),
            16 => (Act::ConsoleStop, None),
            17..19 => (Act::RestartContainer, None),
            19 => (Act::Impostors, Some(Act::Type(Command::Gc))),
            20 => (Act::PowerCut, Some(Act::TypeAsStranger(comeback))),
            _ => (Act::DiskFull { store: rng.bool() }, Some(Act::DiskFreed)),
        };
        acts.push((at, act));
        acts.extend(sequel.map(|act| (later, act)));
    }
    acts.sort_by_key(|(at, _)| *at);
    acts
}
