//! One simulated `overbrainer` process, with an engine of its own on the shared run store.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use overbrainer_core::{Control, Engine, Error, JobSpec, Mode, Removal, RunStatus, SweepSpec};
use tokio::sync::watch;

use super::Cloud;
use super::pod::Pod;
use super::world::World;

/// What the user typed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Command {
    Run,
    Attach,
    Follow,
    Cancel,
    Remove(Removal),
    Gc,
}

pub(super) struct Process {
    command: Command,
    /// Whether it may spend past the limits in order to collect.
    pub collects: bool,
    /// Whether it was given the key of another account.
    pub is_stranger: bool,
    /// Whether it counts among the live clients. One that only waits for the lock does not.
    is_counted: AtomicBool,
    pub has_crashed: AtomicBool,
}

impl Process {
    pub fn show_up(&self, world: &mut World) {
        if !self.is_stranger && !self.is_counted.swap(true, Ordering::Relaxed) {
            world.audit.clients += 1;
        }
    }
}

impl std::fmt::Display for Process {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "`{:?}`{}", self.command, if self.is_stranger { " of a stranger" } else { "" })
    }
}

/// The user's machine.
#[derive(Clone)]
pub(super) struct Machine {
    pub cloud: Cloud,
    pub home: PathBuf,
    pub spec: JobSpec,
    /// Set if the commands are for this, and not for a single run.
    pub sweep: Option<SweepSpec>,
    /// Reads the store between processes, and drives nothing.
    pub reader: Engine,
    /// Where Ctrl-C goes.
    pub foreground: watch::Sender<Option<Control>>,
}

/// Takes a process off the books, however it ends.
struct Exit<'a>(&'a Machine, Arc<Process>);

impl Drop for Exit<'_> {
    fn drop(&mut self) {
        let Self(machine, process) = self;
        machine.cloud.with(|world| {
            world.audit.clients -= u32::from(process.is_counted.swap(true, Ordering::Relaxed));
            world.note(format_args!("{process} is gone"));
        });
        machine.judge_record();
    }
}

impl Machine {
    pub fn status(&self) -> Option<RunStatus> {
        self.reader.runs(1).ok()?.pop()
    }

    /// Whether anything is left to attach to or to clean up.
    pub fn is_open(&self) -> bool {
        self.reader.runs(0).is_ok_and(|open| !open.is_empty())
            || self.reader.sweeps(0).is_ok_and(|open| !open.is_empty())
    }

    /// Judges promise 3. A run closes only as its driver ends, and never opens again, so a look
    /// after each process covers every moment.
    pub fn judge_record(&self) {
        let open = self.reader.runs(0).unwrap_or_default();
        let is_forgotten = |pod: &&Pod| {
            let is_its_run = |run: &RunStatus| pod.name.as_str().contains(run.id.as_str());
            pod.run.is_some() && !pod.is_deleted() && !open.iter().any(is_its_run)
        };
        self.cloud.with(|world| {
            if let Some(pod) = world.pods.iter().find(is_forgotten) {
                world.violate(format!("promise 3: {} exists, and its run is not open", pod.id));
            }
        });
    }

    /// Runs a command and, as the command line does, a follower if it leaves work undone.
    pub async fn execute(self, command: Command, is_stranger: bool) {
        let wants_driver = self.process(command, is_stranger).await;
        let follows = matches!(command, Command::Run | Command::Attach | Command::Cancel);
        if follows && !is_stranger && wants_driver {
            self.process(Command::Follow, false).await;
        }
    }

    /// Returns whether it leaves work for a follower.
    pub async fn process(&self, command: Command, is_stranger: bool) -> bool {
        let collects = command == Command::Attach;
        let process = Arc::new(Process {
            command,
            collects,
            is_stranger,
            is_counted: false.into(),
            has_crashed: false.into(),
        });
        self.cloud.with(|world| world.note(format_args!("{process} starts")));
        let (_exit, mut cloud) = (Exit(self, process.clone()), self.cloud.clone());
        cloud.caller = Some(process);
        let outcome = async {
            let engine = cloud.engine(&self.home)?;
            if let Some(sweep) = &self.sweep {
                return self.perform_for_sweep(command, &engine, sweep).await;
            }
            let Some(run) = self.perform(command, &engine).await? else { return Ok(false) };
            let RunStatus { phase, failure, obstacle, .. } = &run;
            self.cloud.with(|world| {
                world.note(format_args!("`{command:?}` ends: {phase}, {failure:?}, {obstacle:?}"));
            });
            Ok(run.wants_driver())
        };
        outcome.await.unwrap_or_else(|error| {
            self.cloud.with(|world| world.note(format_args!("`{command:?}` fails: {error}")));
            false
        })
    }

    async fn perform_for_sweep(
        &self,
        command: Command,
        engine: &Engine,
        spec: &SweepSpec,
    ) -> Result<bool, Error> {
        let sweep = match (command, self.reader.sweeps(1)?.pop()) {
            (Command::Run, _) => {
                engine.launch_sweep(engine.plan_sweep(spec.clone()).await?).await?
            }
            (Command::Gc, _) => return engine.gc(false).await.map(|_| false),
            (_, None) => return Ok(false),
            (Command::Attach, Some(sweep)) => engine.attach_sweep(&sweep.id, Mode::Collect)?,
            (Command::Follow, Some(sweep)) => engine.attach_sweep(&sweep.id, Mode::Background)?,
            (Command::Cancel, Some(sweep)) => {
                self.cloud.with(World::note_cancel);
                engine.cancel_sweep(&sweep.id)?
            }
            (Command::Remove(_), _) => {
                self.perform(command, engine).await?;
                return Ok(false);
            }
        };
        if matches!(command, Command::Run | Command::Attach) {
            self.foreground.send_replace(Some(sweep.control()));
        }
        let sweep = sweep.wait().await?;
        let workers = sweep.workers.iter().map(|run| (run.phase, &run.failure, &run.obstacle));
        let workers = Vec::from_iter(workers);
        self.cloud.with(|world| world.note(format_args!("`{command:?}` ends: {workers:?}")));
        Ok(sweep.wants_driver())
    }

    async fn perform(&self, command: Command, engine: &Engine) -> Result<Option<RunStatus>, Error> {
        let run = match (command, self.status().map(|status| status.id)) {
            (Command::Run, _) => engine.start(self.spec.clone()).await?,
            (Command::Gc, _) => return engine.gc(false).await.map(|_| None),
            (_, None) => return Ok(None),
            (Command::Attach, Some(id)) => engine.attach(&id, Mode::Collect)?,
            (Command::Follow, Some(id)) => engine.attach(&id, Mode::Background)?,
            (Command::Cancel, Some(id)) => {
                self.cloud.with(World::note_cancel);
                engine.cancel(&id)?
            }
            (Command::Remove(removal), Some(id)) => {
                self.cloud.with(|world| {
                    world.audit.removed = true;
                    world.audit.discarded |= removal == Removal::Discard;
                });
                engine.remove(&id, removal)?
            }
        };
        if matches!(command, Command::Run | Command::Attach) {
            self.foreground.send_replace(Some(run.control()));
        }
        run.wait().await.map(Some)
    }
}
