//! Plays a scenario out, lets it settle, and judges what is left.

use std::time::Duration;

use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::audit::{Actor, Audit};
use super::cloud::Crash;
use super::process::{Command, Machine};
use super::scenario::{Act, Return, Scenario};
use super::spin::SpinGuard;
use super::sweep_audit::SweepAudit;
use super::verdict::{Failure, Fallible, Report};
use super::weather::Weather;
use super::world::World;
use super::{Cloud, DAY, HOUR, MINUTE, Ms};

/// How often the user attaches and cleans up once the faults have stopped. A pod that was already
/// broken uses one round up, and so does the wait for an unclear create call.
const ROUNDS: u32 = 3;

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
                let _guard = SpinGuard::install();
                let cloud = Cloud::of(self.world(traced));
                let mut spec = self.spec.clone();
                spec.out = Some(home.path().join("results"));
                let mut sweep = self.sweep.clone();
                sweep.iter_mut().for_each(|sweep| sweep.out.clone_from(&spec.out));
                let (reader, home) = (cloud.engine(home.path())?, home.path().into());
                let machine = Machine {
                    cloud: cloud.clone(),
                    home,
                    spec,
                    sweep,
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
            pull: self.pull,
            weather: self.weather.clone(),
            audit: Audit {
                spec: self.spec.clone(),
                sweep: self.sweep.as_ref().map(SweepAudit::new),
                ..Audit::default()
            },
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
        let crash_points = self.machine.cloud.with(|world| world.points);
        self.settle().await?;
        self.machine.judge_end(crash_points).await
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
            world.audit.rebuffs += u32::from(act.harms_pods());
            let is_live =
                |at: &usize| world.pods[*at].run.is_some() && !world.pods[*at].is_deleted();
            let live = Vec::from_iter((0..world.pods.len()).filter(is_live));
            match world.audit.spec.pods() {
                1 => live.last().copied(),
                _ => world.rng.choice(live),
            }
        });
        match (act, pod) {
            (Act::Type(command), _) => {
                drop(self.processes.spawn(machine.clone().execute(command, false)))
            }
            (Act::TypeAsStranger(command), _) => {
                drop(self.processes.spawn(machine.clone().execute(command, true)))
            }
            (Act::Interrupt, _) => {
                cloud.with(World::note_cancel);
                machine.foreground.borrow().iter().for_each(|run| run.interrupt())
            }
            (Act::PowerCut, _) => self.processes.abort_all(),
            (Act::DiskFull { store }, _) => self.fill_disk(true, store)?,
            (Act::DiskFreed, _) => self.fill_disk(false, false)?,
            (_, None) => {}
            (Act::ConsoleDelete, Some(at)) => cloud.with(|world| world.delete(at, Actor::Console)),
            (Act::ConsoleStop, Some(at)) => cloud.with(|world| world.stop(at, Actor::Console)),
            (Act::RestartContainer, Some(at)) => cloud.with(|world| world.restart(at)),
            (Act::Evict { wipes }, Some(at)) => cloud.with(|world| world.evict(at, wipes)),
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
        let was_full = self.machine.cloud.with(|world| {
            world.local_disk_full = results;
            std::mem::replace(&mut world.store_full, store)
        });
        if was_full == store {
            return Ok(());
        }
        let db = rusqlite::Connection::open(self.machine.home.join("runs.db"))?;
        for (change, table) in [("UPDATE", "runs"), ("UPDATE", "sweeps"), ("INSERT", "jobs")] {
            db.execute_batch(&match store {
                true => format!(
                    "CREATE TRIGGER IF NOT EXISTS no_room_{table} BEFORE {change} ON {table} \
                     BEGIN SELECT RAISE(ABORT, 'disk full'); END"
                ),
                false => format!("DROP TRIGGER IF EXISTS no_room_{table}"),
            })?;
        }
        Ok(())
    }

    async fn settle(&mut self) -> Fallible<()> {
        self.machine.cloud.with(|world| {
            world.note("-- the faults stop");
            (world.weather, world.crash_at) = (Weather::default(), None);
        });
        self.fill_disk(false, false)?;
        let longest = Duration::from_millis(self.scenario.work() + 3 * HOUR);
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
            if !self.machine.is_open() {
                break;
            }
        }
        Ok(())
    }
}

/// Whether a process ended at the scenario's crash point. Any other panic is a failure.
fn crashed(exit: Result<(), JoinError>) -> Fallible<bool> {
    match exit.map_err(JoinError::try_into_panic) {
        Ok(()) | Err(Err(_)) => Ok(false),
        Err(Ok(panic)) if panic.is::<Crash>() => Ok(true),
        Err(Ok(panic)) => {
            let words = panic.downcast_ref::<String>().map_or("", String::as_str);
            Err(format!("a process panicked: {words}").into())
        }
    }
}
