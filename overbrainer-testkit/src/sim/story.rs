//! Plays a scenario out, lets it settle, and judges what is left.

use std::error::Error;
use std::time::Duration;

use overbrainer_core::{Event, PodStatus, RunPhase, Usd};
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::audit::{Actor, Audit};
use super::cloud::Crash;
use super::process::{Command, Machine};
use super::scenario::{Act, Return, Scenario};
use super::weather::Weather;
use super::world::World;
use super::{Cloud, DAY, HOUR, MINUTE, Ms};

/// How often the user attaches and cleans up once the faults have stopped. A pod that was already
/// broken uses one round up, and so does the wait for an unclear create call.
const ROUNDS: u32 = 3;

/// How a scenario went that kept every promise.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// The number of places before and after an effect that it passed.
    pub crash_points: u32,
    /// The number of pods that it made.
    pub pods: usize,
    /// Whether the results came home, verified.
    pub collected: bool,
    /// What the cloud billed.
    pub bill: Usd,
}

/// A scenario that broke a promise, or could not be played.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Failure {
    /// Its name, which for a seeded one is `seed N`.
    pub scenario: String,
    /// What went wrong first.
    pub cause: String,
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.scenario, self.cause)
    }
}

impl Error for Failure {}

type Fallible<T> = Result<T, Box<dyn Error>>;

impl Scenario {
    /// Plays it out on this thread, which must not be in a Tokio runtime.
    pub fn run(&self) -> Result<Report, Failure> {
        self.play(false).0
    }

    /// The same, with a line for each thing that happened.
    pub fn trace(&self) -> (Result<Report, Failure>, Vec<String>) {
        self.play(true)
    }

    fn play(&self, traced: bool) -> (Result<Report, Failure>, Vec<String>) {
        let mut trace = Vec::new();
        let mut play = || -> Fallible<Report> {
            // The store syncs each save, which costs nothing in memory.
            let home = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir())?;
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_time()
                .start_paused(true)
                .build()?;
            // For the ids of runs.
            fastrand::seed(self.seed);
            runtime.block_on(async {
                let cloud = Cloud::of(self.world(traced));
                let mut spec = self.spec.clone();
                spec.out = Some(home.path().join("results"));
                let (reader, home) = (cloud.engine(home.path())?, home.path().into());
                let machine = Machine {
                    cloud: cloud.clone(),
                    home,
                    spec,
                    reader,
                    foreground: Default::default(),
                };
                let story = Story {
                    scenario: self,
                    machine,
                    processes: JoinSet::new(),
                    acts: self.acts.clone(),
                    began: Instant::now(),
                };
                let report = story.tell().await;
                trace = cloud.with(|world| world.trace.take()).unwrap_or_default();
                cloud
                    .with(|world| world.audit.violation.take())
                    .map_or(report, |cause| Err(cause.into()))
            })
        };
        let outcome = play();
        (
            outcome
                .map_err(|cause| Failure { scenario: self.name.clone(), cause: cause.to_string() }),
            trace,
        )
    }

    fn world(&self, traced: bool) -> World {
        World {
            rng: fastrand::Rng::with_seed(self.seed),
            offers: self.offers.clone(),
            has_timer: self.has_timer,
            job: self.job,
            weather: self.weather.clone(),
            audit: Audit { spec: self.spec.clone(), ..Audit::default() },
            crash_at: self.crash.map(|crash| crash.number),
            trace: traced.then(Vec::new),
            ..World::default()
        }
    }
}

struct Story<'a> {
    scenario: &'a Scenario,
    machine: Machine,
    processes: JoinSet<()>,
    /// Those still to come.
    acts: Vec<(Ms, Act)>,
    began: Instant,
}

impl Story<'_> {
    async fn tell(mut self) -> Fallible<Report> {
        self.perform(Act::Type(Command::Run))?;
        let mut calm_at = self.scenario.calm_at;
        loop {
            let next = self.acts.first().map_or(calm_at, |(at, _)| *at);
            tokio::select! {
                biased;
                Some(exit) = self.processes.join_next() => {
                    if crashed(exit)? {
                        calm_at = calm_at.max(self.plan_return());
                    }
                }
                () = sleep_until(self.began + Duration::from_millis(next)) => {
                    if self.acts.is_empty() {
                        break;
                    }
                    let (_, act) = self.acts.remove(0);
                    self.perform(act)?;
                }
            }
        }
        self.settle().await?;
        self.judge().await
    }

    /// Returns the time before which the faults must not stop.
    fn plan_return(&mut self) -> Ms {
        let Some(crash) = self.scenario.crash else { return 0 };
        let at = super::millis(self.began.elapsed() + crash.pause);
        let command = match crash.then {
            Return::Attach => Command::Attach,
            Return::Follow => Command::Follow,
            Return::Gc => Command::Gc,
            Return::Never => return at + 10 * DAY,
        };
        self.acts
            .insert(self.acts.partition_point(|(time, _)| *time <= at), (at, Act::Type(command)));
        at + HOUR
    }

    fn perform(&mut self, act: Act) -> Fallible<()> {
        let (machine, cloud) = (&self.machine, &self.machine.cloud);
        let pod = cloud.with(|world| {
            world.note(format_args!("-- {act:?}"));
            world.pods.iter().rposition(|pod| pod.run.is_some() && !pod.is_deleted())
        });
        match (act, pod) {
            (Act::Type(command), _) => {
                drop(self.processes.spawn(machine.clone().execute(command, false)))
            }
            (Act::TypeAsStranger(command), _) => {
                drop(self.processes.spawn(machine.clone().execute(command, true)))
            }
            (Act::Interrupt, _) => {
                machine.foreground.borrow().iter().for_each(|run| run.interrupt())
            }
            (Act::PowerCut, _) => self.processes.abort_all(),
            (Act::DiskFull { store }, _) => self.fill_disk(true, store)?,
            (Act::DiskFreed, _) => self.fill_disk(false, false)?,
            (_, None) => {}
            (Act::ConsoleDelete, Some(at)) => cloud.with(|world| world.delete(at, Actor::Console)),
            (Act::ConsoleStop, Some(at)) => cloud.with(|world| world.stop(at, Actor::Console)),
            (Act::RestartContainer, Some(at)) => cloud.with(|world| world.restart(at)),
            (Act::Impostors, Some(at)) => {
                let name = cloud.with(|world| world.pods[at].name.clone());
                let forged =
                    machine.status().map(|run| format!("{}:other", run.id).as_str().into());
                cloud.add_foreign_pod(name.clone(), None);
                cloud.add_foreign_pod(name, forged);
            }
        }
        Ok(())
    }

    /// A trigger makes the store's saves fail as a full disk would, while reads go on.
    fn fill_disk(&self, results: bool, store: bool) -> Fallible<()> {
        if !self.machine.cloud.with(|world| std::mem::replace(&mut world.local_disk_full, results))
            && !results
        {
            return Ok(());
        }
        let sql = match store {
            true => {
                "CREATE TRIGGER IF NOT EXISTS no_room BEFORE UPDATE ON runs BEGIN SELECT RAISE(ABORT, 'disk full'); END"
            }
            false => "DROP TRIGGER IF EXISTS no_room",
        };
        Ok(rusqlite::Connection::open(self.machine.home.join("runs.db"))?.execute_batch(sql)?)
    }

    async fn settle(&mut self) -> Fallible<()> {
        self.machine.cloud.with(|world| {
            world.note("-- the faults stop");
            (world.weather, world.crash_at) = (Weather::default(), None);
        });
        self.fill_disk(false, false)?;
        let longest = Duration::from_millis(self.scenario.job.run + 3 * HOUR);
        for round in 0..ROUNDS {
            if round > 0 {
                sleep(Duration::from_millis(3 * MINUTE)).await;
            }
            for command in [Command::Attach, Command::Gc] {
                self.processes.spawn(self.machine.clone().execute(command, false));
                let ended = async {
                    while let Some(exit) = self.processes.join_next().await {
                        crashed(exit)?;
                    }
                    Fallible::Ok(())
                };
                timeout(longest, ended)
                    .await
                    .map_err(|_| format!("`{command:?}` never ends"))??;
            }
            if self.machine.status().is_none_or(|status| !status.open) {
                break;
            }
        }
        Ok(())
    }

    async fn judge(&self) -> Fallible<Report> {
        let (Machine { cloud, reader, spec, .. }, status) = (&self.machine, self.machine.status());
        self.machine.judge_record();
        if let Some(status) = &status {
            let mut history = reader.history(&status.id)?.without_log();
            while let Some(event) = history.next().await {
                let Event::PodStatus(PodStatus::Deleted { pod_id, .. }) = event.event else {
                    continue;
                };
                let was_gone = cloud.with(|world| {
                    let pod = world.find(&pod_id).map(|at| &world.pods[at]);
                    pod.is_some_and(|pod| {
                        pod.is_deleted() && pod.lingers <= Cloud::time_of(event.at)
                    })
                });
                if !was_gone {
                    return Err(format!("{pod_id} was shown as deleted while it existed").into());
                }
            }
        }
        let bill = cloud.bill();
        cloud.with(|world| {
            let ours = Vec::from_iter(world.pods.iter().filter(|pod| pod.run.is_some()));
            let left = Vec::from_iter(ours.iter().filter(|pod| !pod.is_deleted()));
            let is_kept = spec.keep_pod
                && left.len() == 1
                && !world.audit.discarded
                && world.folders[left[0].folder].collected;
            if let Some(pod) = left.first().filter(|_| !is_kept) {
                return Err(format!("{} is left at the end", pod.id).into());
            }
            if !world.audit.discarded && world.folders.iter().any(|folder| folder.is_precious()) {
                return Err("promise 2: results are left uncollected at the end".into());
            }
            let resting = [RunPhase::Kept, RunPhase::Parked];
            match &status {
                Some(run) if run.open && !(is_kept && resting.contains(&run.phase)) => {
                    Err(format!("the run is still {} at the end", run.phase).into())
                }
                _ => Ok(Report {
                    crash_points: world.points,
                    pods: ours.len(),
                    collected: status
                        .as_ref()
                        .and_then(|run| run.results)
                        .is_some_and(|results| results.complete),
                    bill,
                }),
            }
        })
    }
}

/// Whether a process ended at the scenario's crash point. Any other panic is a failure.
fn crashed(exit: Result<(), JoinError>) -> Fallible<bool> {
    match exit.map_err(JoinError::try_into_panic) {
        Ok(()) | Err(Err(_)) => Ok(false),
        Err(Ok(panic)) if panic.is::<Crash>() => Ok(true),
        Err(Ok(_)) => Err("a process panicked".into()),
    }
}
