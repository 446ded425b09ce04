//! All that the simulated cloud holds. Nothing in it runs by itself: whoever looks at it first
//! plays out what has happened since the last look.

use std::fmt::Display;

use fastrand::Rng;
use overbrainer_core::{Offer, PodId, PodName, PodRequest, Rate, Retention, Usd};

use super::audit::{Actor, Audit};
use super::pod::{Attempt, Flaw, Folder, Pod, Power};
use super::watchdog::{Container, Settings};
use super::weather::{Spell, Weather};
use super::{MINUTE, Ms, SECOND, millis, spread};

/// How long the work on a pod takes.
#[derive(Debug, Clone, Copy)]
pub(super) struct Job {
    pub upload: Ms,
    pub run: Ms,
    /// From SIGTERM to its exit.
    pub to_exit: Ms,
    pub download: Ms,
    /// What a worker of a sweep runs before its first job, and a node before the barrier.
    pub setup: Ms,
    /// By how many percent the jobs of a sweep, or the nodes of a group, may fall short of `run`.
    pub unevenness: u64,
    pub failing: Option<Failing>,
    /// How long a node runs on without one of its peers, if it needs them.
    pub outlives_peers: Option<Ms>,
}

/// A rank that fails by itself.
#[derive(Debug, Clone, Copy)]
pub(super) struct Failing {
    pub rank: usize,
    /// How far into `run`; none for in `setup`.
    pub after: Option<Ms>,
}

impl Failing {
    const CODE: i32 = 77;
}

impl Job {
    fn uneven(&self, number: usize) -> Ms {
        self.run - self.run * Rng::with_seed(number as u64).u64(..=self.unevenness) / 100
    }

    /// How long a rank's `setup` takes, and its exit code.
    pub fn setup_of(&self, rank: usize) -> (Ms, i32) {
        let fails = self.failing.is_some_and(|it| it.rank == rank && it.after.is_none());
        (self.setup / (rank as Ms % 3 + 1), if fails { Failing::CODE } else { 0 })
    }

    /// The same for its `run`.
    pub fn part_of(&self, rank: usize) -> (Ms, i32) {
        match self.failing.and_then(|it| Some((it.rank, it.after?))) {
            Some((first, after)) if rank == first => (after, Failing::CODE),
            // A neighbour that needs it goes down with it, sooner than anyone could stop it.
            Some((first, after)) if rank + 1 == first && self.outlives_peers.is_some() => {
                (after + 20, 1)
            }
            _ => (self.uneven(rank), 0),
        }
    }
}

impl Default for Job {
    fn default() -> Self {
        Self {
            upload: 2 * SECOND,
            run: 10 * MINUTE,
            to_exit: SECOND,
            download: 5 * SECOND,
            setup: SECOND,
            unevenness: 0,
            failing: None,
            outlives_peers: None,
        }
    }
}

#[derive(Default)]
pub(super) struct World {
    pub now: Ms,
    pub rng: Rng,
    pub offers: Vec<Offer>,
    /// Whether the provider has a timer of its own.
    pub has_timer: bool,
    pub job: Job,
    /// How long each boot takes, if that is not left to chance.
    pub pull: Option<Ms>,
    pub weather: Weather,
    pub local_disk_full: bool,
    pub store_full: bool,
    /// Every pod that there ever was.
    pub pods: Vec<Pod>,
    pub folders: Vec<Folder>,
    /// Whether a node of a group has ever been started.
    pub has_meshes: bool,
    pub audit: Audit,
    /// The number of crash points passed, and the one at which to crash.
    pub points: u32,
    pub crash_at: Option<u32>,
    pub trace: Option<Vec<String>>,
}

/// The word of the boot script that says where the job lives.
pub(super) fn folder_of(request: &PodRequest) -> Option<&str> {
    request.script.split_whitespace().find(|word| word.starts_with("OB_FOLDER="))
}

impl World {
    pub fn note(&mut self, what: impl Display) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{:>12.3} {what}", self.now as f64 / 1e3));
        }
    }

    pub fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    pub fn find(&self, id: &PodId) -> Option<usize> {
        self.pods.iter().position(|pod| pod.id == *id)
    }

    /// How long a job that is alone takes, and its exit code. They are the same at each attempt.
    pub fn course_of(&self, task: Option<Attempt>) -> (Ms, i32) {
        match task {
            Some((number, _)) => (self.job.uneven(number), 0),
            None if self.audit.sweep.is_some() => (self.job.setup, 0),
            None => self.job.part_of(0),
        }
    }

    pub fn next_event(&self) -> Option<Ms> {
        let pods = self.pods.iter().filter_map(Pod::next_event);
        pods.chain(self.weather.next_change(self.now)).min()
    }

    pub fn advance(&mut self, to: Ms) {
        if to == self.now {
            return;
        }
        while let Some(next) = self.next_event().filter(|next| *next <= to) {
            self.bill_until(next);
            for at in 0..self.pods.len() {
                if self.pods[at].next_event().is_some_and(|event| event <= self.now) {
                    self.happen(at);
                }
            }
            self.stir();
        }
        self.bill_until(to);
    }

    fn happen(&mut self, at: usize) {
        let pod = &mut self.pods[at];
        match pod.power {
            Power::Unborn(_) | Power::Unplaced(_) => match pod.queues.take() {
                Some(wait) => pod.power = Power::Unplaced(wait.map(|wait| self.now + wait)),
                None => self.power_on(at),
            },
            _ if pod.backstop.is_some_and(|backstop| backstop <= self.now) => {
                self.stop(at, Actor::Timer);
            }
            Power::Pulling(_) => {
                pod.boots += 1;
                pod.power =
                    Power::Up(Container::boot(self.now, at, &self.folders[pod.folder]).into());
                self.audit.files[at].booted.get_or_insert(self.now);
                self.note(format_args!("pod-{at}: its container starts"));
            }
            _ => self.tick(at),
        }
    }

    /// Adds a pod that bills from `born` on.
    pub fn make(&mut self, request: &PodRequest, born: Ms, price: Rate) -> usize {
        let path = folder_of(request)
            .map(String::from)
            .filter(|_| request.offer.retention == Retention::Volume);
        let shared = self.folders.iter().position(|folder| path.is_some() && folder.path == path);
        let at = self.add(request.name.clone(), request.offer.clone(), shared, path);
        let lag = match self.chance(self.weather.list_lag) {
            true => spread(&mut self.rng, SECOND, 100 * SECOND),
            false => 0,
        };
        let run = self.audit.ledger_of(&request.marker, self.now);
        // What happens to one node is news to those who wait for another.
        let first = self.audit.ledgers[run].pods.first().filter(|_| request.node.is_some());
        let bell = self.pods[*first.unwrap_or(&at)].bell.clone();
        let pod = &mut self.pods[at];
        (pod.node, pod.bell) = (request.node.clone(), bell);
        pod.marker = Some(request.marker.clone());
        pod.run = Some(run);
        self.audit.ledgers[run].pods.push(at);
        pod.settings = Settings::parse(&request.env);
        (pod.price, pod.power, pod.listed) = (price, Power::Unborn(born), born + lag);
        (pod.blind, pod.age_error) = (self.rng.u8(..4) == 0, self.rng.u64(..500));
        pod.backstop =
            request.backstop.filter(|_| self.has_timer).map(|span| self.now + millis(span));
        let (blind, listed) = (pod.blind, pod.listed);
        self.note(format_args!(
            "pod-{at}: {} at {price}, born {born}, listed {listed}, blind {blind}, orders {:?}",
            request.name,
            request.env.get("OB_ORDERS")
        ));
        at
    }

    /// Adds a pod that is someone else's until it is given a run.
    pub fn add(
        &mut self,
        name: PodName,
        offer: Offer,
        folder: Option<usize>,
        path: Option<String>,
    ) -> usize {
        let folder = folder.unwrap_or_else(|| {
            self.folders.push(Folder { path, ..Folder::default() });
            self.folders.len() - 1
        });
        let at = self.pods.len();
        self.pods.push(Pod::new(
            format!("pod-{at}").as_str().into(),
            name,
            offer,
            folder,
            self.now,
        ));
        self.audit.files.push(Default::default());
        at
    }

    pub fn billed_price(&mut self, quote: Rate) -> Rate {
        let percent = if self.chance(self.weather.dearer) { self.rng.u64(101..300) } else { 100 };
        Rate::per_hour(Usd::from_micros(quote.hourly().micros() * percent / 100))
    }

    pub fn power_on(&mut self, at: usize) {
        use Flaw::*;
        // A pod that has run a job has passed the checks, which are not made again.
        let flaws: &[Flaw] = match self.folders[self.pods[at].folder].own.started {
            true => &[NeverBoots, HostFails, BootFails],
            false => {
                &[NeverBoots, HostFails, BootFails, Denied, BadGpus, RejectsSsh, TakesNoOrders]
            }
        };
        let flaw =
            self.chance(self.weather.flawed_pod).then(|| flaws[self.rng.usize(..flaws.len())]);
        let longest = if self.chance(self.weather.slow_boot) { 20 * MINUTE } else { 8 * SECOND };
        let up = self.now + self.pull.unwrap_or_else(|| spread(&mut self.rng, 2 * SECOND, longest));
        let up = (!matches!(flaw, Some(NeverBoots | HostFails))).then_some(up);
        self.audit.rebuffs += u32::from(flaw.is_some() || longest > MINUTE);
        let pod = &mut self.pods[at];
        (pod.power, pod.flaw, pod.lingers, pod.ended_by) = (Power::Pulling(up), flaw, 0, None);
        self.note(format_args!("pod-{at}: bills, flaw {flaw:?}"));
    }

    pub fn restart(&mut self, at: usize) {
        if self.pods[at].container().is_some() {
            self.note_down(at, Actor::Console);
            self.pods[at].power =
                Power::Pulling(Some(self.now + self.rng.u64(SECOND..20 * SECOND)));
            self.pods[at].bell.notify_waiters();
            self.note(format_args!("pod-{at}: its container dies"));
        }
    }

    /// False if the provider refuses.
    pub fn try_park(&mut self, at: usize, by: Actor) -> bool {
        let refused = self.pods[at].bills() && self.weather.has(Spell::StopsRefused, self.now);
        if refused {
            self.audit.files[at].stop_refused = Some(self.now);
            self.note(format_args!("pod-{at}: a stop by {by:?} is refused"));
        } else {
            self.stop(at, by);
        }
        !refused
    }

    pub fn stop(&mut self, at: usize, by: Actor) {
        if self.pods[at].bills() {
            self.note(format_args!("pod-{at}: stopped by {by:?}"));
            if self.pods[at].offer.retention == Retention::None {
                self.wipe(at, by);
            }
            self.power_off(at, Power::Stopped, by);
        }
    }

    pub fn delete(&mut self, at: usize, by: Actor) {
        if matches!(self.pods[at].power, Power::Unborn(_) | Power::Deleted) {
            return;
        }
        self.note(format_args!("pod-{at}: deleted by {by:?}"));
        let mates = self.mates(at);
        if self.pods[at].offer.retention != Retention::Volume {
            mates.iter().for_each(|mate| self.wipe_with(*mate, at, by));
        }
        mates.into_iter().for_each(|mate| self.power_off(mate, Power::Deleted, by));
    }

    pub fn power_off(&mut self, at: usize, power: Power, by: Actor) {
        self.note_down(at, by);
        let pod = &mut self.pods[at];
        let lingers = pod.bills() && self.rng.bool();
        pod.lingers = self.now + if lingers { self.rng.u64(..3 * SECOND) } else { 0 };
        (pod.power, pod.backstop) = (power, None);
        pod.bell.notify_waiters();
        self.audit.files[at].ended = Some(self.now);
    }

    /// Destroys the job's folder as that pod has it.
    pub fn wipe(&mut self, at: usize, by: Actor) {
        self.wipe_with(at, at, by);
    }

    /// The same, because of what was done to the pod `aim`.
    fn wipe_with(&mut self, at: usize, aim: usize, by: Actor) {
        self.judge_wipe(at, aim, by);
        let folder = &mut self.folders[self.pods[at].folder];
        if let Some(home) = folder.home {
            self.audit.files[home].lost_results |= folder.own.is_precious();
        }
        *folder = Folder { path: folder.path.take(), ..Folder::default() };
    }
}
