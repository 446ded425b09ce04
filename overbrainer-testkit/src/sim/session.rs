//! The work on a simulated pod: a model of the agent's verbs and of the transfers.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use overbrainer_core::simulation::{self, Fault, Greeting, Target, Workload};
use overbrainer_core::{
    Connection, DeleteReason, EndCause, Endpoint, JobEnd, Results, Transport, TransportError,
};
use secrecy::SecretString;
use tokio::time::sleep;

use super::audit::Actor;
use super::pod::{Attempt, Flaw, Folder, Power, Records};
use super::watchdog::{Container, Orders};
use super::world::World;
use super::{Cloud, Ms, SECOND, millis, spread};

const ROUND_TRIP: Duration = Duration::from_millis(100);

/// Never asked to connect, since the cloud stands in for all work on pods.
pub(super) struct NoTransport;

#[async_trait]
impl Transport for NoTransport {
    async fn connect(
        &self,
        _: &Endpoint,
        _: &SecretString,
    ) -> Result<Box<dyn Connection>, TransportError> {
        Err(TransportError::Unreachable("a simulated pod has no shell".into()))
    }

    fn mesh(&self, _: &SecretString) -> Result<Option<SecretString>, TransportError> {
        Ok(Some(SecretString::default()))
    }
}

/// Contact with one boot of one pod.
struct Session {
    cloud: Cloud,
    pod: usize,
    boot: u16,
    /// Set for a job of a sweep.
    task: Option<Attempt>,
}

fn broken() -> Fault {
    TransportError::Unreachable("the connection broke".into()).into()
}

#[async_trait]
impl Workload for Cloud {
    async fn open(
        &self,
        target: Target,
    ) -> Result<(Arc<dyn simulation::Session>, Greeting), Fault> {
        let pod = self.with(|world| world.find(&target.endpoint.host.as_str().into()));
        let session = Session {
            cloud: self.clone(),
            pod: pod.ok_or_else(broken)?,
            boot: target.endpoint.port,
            task: None,
        };
        let hello = |world: &mut World| {
            let (now, pod) = (world.now, &world.pods[session.pod]);
            let (flaw, price) = (pod.flaw, (!pod.blind).then_some(pod.price));
            if flaw == Some(Flaw::RejectsSsh) {
                return Err(TransportError::Rejected("wrong host key".into()).into());
            }
            world.audit.files[session.pod].contacted = true;
            let (container, folder) = session.parts(world)?;
            container.heard = Some(now);
            container.origin.get_or_insert(now.saturating_sub(millis(target.age)));
            let unfit = match flaw {
                Some(Flaw::BootFails) => Some(DeleteReason::BootstrapFailed),
                Some(Flaw::Denied) => Some(DeleteReason::Refused),
                Some(Flaw::BadGpus) => Some(DeleteReason::NotReady),
                _ => None,
            };
            match unfit.filter(|_| target.prove) {
                Some(reason) => Err(Fault::Unfit(reason, format!("{flaw:?}"))),
                None => Ok(Greeting {
                    price,
                    parked_at: folder.parked.map(Duration::from_millis),
                    started_here: container.runner.is_some(),
                }),
            }
        };
        let greeting = session.verb("hello", hello).await?;
        Ok((Arc::new(session), greeting))
    }

    async fn salvage(&self) -> Option<Results> {
        self.crash_point("before", "salvage");
        let mirrored = self.with(|world| world.rng.bool());
        mirrored.then_some(Results { files: 1, bytes: 1, complete: false })
    }
}

impl Session {
    fn is_up(&self, world: &World) -> bool {
        let pod = &world.pods[self.pod];
        pod.container().is_some() && pod.boots == self.boot && !world.weather.blocks_ssh(world.now)
    }

    fn parts<'a>(
        &self,
        world: &'a mut World,
    ) -> Result<(&'a mut Container, &'a mut Folder), Fault> {
        let is_up = self.is_up(world);
        let pod = &mut world.pods[self.pod];
        let Power::Up(container) = &mut pod.power else { return Err(broken()) };
        container.nudge(world.now);
        pod.bell.notify_waiters();
        is_up.then_some((container.as_mut(), &mut world.folders[pod.folder])).ok_or_else(broken)
    }

    /// Runs one command on the pod. The connection can break before or after its effect.
    async fn verb<T: std::fmt::Debug>(
        &self,
        name: &str,
        effect: impl FnOnce(&mut World) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        self.cloud.crash_point("before", name);
        sleep(ROUND_TRIP / 2).await;
        let (delay, outcome) = self.cloud.with(|world| {
            let (is_up, is_cut) = (self.is_up(world), world.chance(world.weather.lost_link));
            let outcome = (is_up && (!is_cut || world.rng.bool())).then(|| effect(world));
            world.audit.rebuffs += u32::from(is_cut || world.weather.blocks_ssh(world.now));
            let (delay, outcome) = match outcome.filter(|_| !is_cut) {
                Some(outcome) => (0, outcome),
                None => (spread(&mut world.rng, 100, 15 * SECOND), Err(broken())),
            };
            // A restart gives a pod another port, which only the provider can tell.
            if is_cut || (!is_up && world.weather.blocks_clients(world.now)) {
                world.audit.files[self.pod].out_of_reach_until = world.now + delay;
            }
            world.note(format_args!("{name} {:?} on pod-{}: {outcome:?}", self.task, self.pod));
            (delay, outcome)
        });
        sleep(ROUND_TRIP / 2 + Duration::from_millis(delay)).await;
        self.cloud.crash_point("after", name);
        outcome
    }

    /// Moves bytes, and tells the watchdog so. `left` is told how long they moved, and answers how
    /// long they still must.
    async fn transfer(&self, mut left: impl FnMut(&mut Records, Ms) -> Ms) -> Result<(), Fault> {
        let mut moved = 0;
        loop {
            moved = self.cloud.with(|world| {
                let (now, spec) = (world.now, &world.audit.spec);
                let beat =
                    (millis(spec.retrieve_grace.min(spec.boot_timeout)) / 4).min(10 * SECOND);
                let (container, folder) = self.parts(world)?;
                if moved == beat {
                    container.heard = Some(now);
                }
                Ok::<_, Fault>(left(folder.records(self.task), moved).min(beat))
            })?;
            if moved == 0 {
                return Ok(());
            }
            sleep(Duration::from_millis(moved)).await;
        }
    }

    /// `verb_wait`.
    async fn ending(&self) -> Result<JobEnd, Fault> {
        self.verb("wait", |world| {
            let (container, folder) = self.parts(world)?;
            container.started |= !std::mem::replace(&mut folder.records(self.task).started, true);
            Ok(())
        })
        .await?;
        self.cloud
            .until(self.pod, |world| {
                let pod = &world.pods[self.pod];
                let Some(container) = pod.container().filter(|_| self.is_up(world)) else {
                    return Some(Err(broken()));
                };
                let runs = container.runs_until.is_some() && container.runner == Some(self.task);
                let exit = world.folders[pod.folder].records(self.task).exit;
                (!runs)
                    .then(|| Ok(exit.unwrap_or(JobEnd { exit_code: None, cause: EndCause::Lost })))
            })
            .await
    }
}

#[async_trait]
impl simulation::Session for Session {
    async fn arm(&self, orders: simulation::Orders) -> Result<(), Fault> {
        let words = orders.to_string();
        let arm = |world: &mut World| {
            if world.pods[self.pod].flaw == Some(Flaw::TakesNoOrders) {
                return Err(Fault::Failed("cannot write the orders".into()));
            }
            let (container, folder) = self.parts(world)?;
            container.orders = Orders::parse(&words);
            folder.orders.extend(container.orders.map(|orders| (self.pod, orders)));
            Ok(words)
        };
        self.verb("arm", arm).await.map(drop)
    }

    async fn upload(&self, time_left: Option<Duration>) -> Result<(), Fault> {
        let mut left = self.verb("upload", |world| Ok(world.job.upload)).await?;
        if time_left.is_some_and(|time| millis(time) < left) {
            return Err(Fault::Failed("the upload cannot finish within the limits".into()));
        }
        self.transfer(|_, moved| {
            left -= moved;
            left
        })
        .await?;
        self.verb("unpack", |world| {
            self.parts(world)?.1.home = Some(self.pod);
            world.audit.files[self.pod].was_uploaded = true;
            Ok(())
        })
        .await
    }

    async fn beat(&self) -> Result<(), Fault> {
        self.verb("beat", |world| {
            self.parts(world)?.0.heard = Some(world.now);
            Ok(())
        })
        .await
    }

    async fn start(&self, group: Option<&simulation::Lineup>) -> Result<(), Fault> {
        self.verb("start", |world| {
            let (now, rank) = (world.now, group.map_or(0, |group| group.rank as usize));
            let (takes, code) =
                group.map_or(world.course_of(self.task), |_| world.job.setup_of(rank));
            let has_outputs = self.task.is_some() || world.audit.sweep.is_none();
            let (container, folder) = self.parts(world)?;
            if folder.records(self.task).started {
                return Ok(());
            } else if folder.home.is_none() {
                return Err(Fault::Failed("the project is no longer on the pod".into()));
            }
            let (records, was_busy) = (folder.records(self.task), container.runs_until.is_some());
            (records.started, records.has_outputs) = (true, has_outputs);
            container.follow(self.task, now, takes);
            container.code = code;
            world.judge_start(self.pod, self.task, was_busy);
            let pods = group.map_or(vec![self.pod], |group| world.seated(group));
            if self.task.is_none() {
                world.judge_launch(self.pod, rank, &pods);
            }
            if let Some(group) = group {
                world.open_mesh(self.pod, group, &pods);
            }
            Ok(())
        })
        .await
    }

    async fn watch(&self, backlog: &(dyn Fn(Duration) + Sync)) -> Result<JobEnd, Fault> {
        backlog(Duration::from_millis(self.cloud.with(|world| world.job.download)));
        let end = self.ending().await?;
        self.cloud.crash_point("after", "the job's end");
        Ok(end)
    }

    async fn cancel(&self, cause: EndCause) -> Result<(), Fault> {
        self.verb("cancel", |world| {
            self.parts(world)?.0.stop.get_or_insert(cause);
            world.note_stop(self.pod, cause);
            Ok(())
        })
        .await
    }

    async fn collect(&self) -> Result<Results, Fault> {
        self.ending().await?;
        let room = |world: &mut World| match world.local_disk_full {
            true => Err(Fault::LocalDiskFull("no room for the results".into())),
            // As a rule, the first node has written the most.
            false => {
                Ok(world.job.download / Ms::from(4 * world.pods[self.pod].rank().unwrap_or(0) + 1))
            }
        };
        let whole = self.cloud.with(room)?;
        let is_wiped = self.cloud.with(|world| {
            let folder = &world.folders[world.pods[self.pod].folder];
            folder.home.is_none() && folder.path.is_none()
        });
        if is_wiped {
            return Err(Fault::Failed("the job's folder cannot be read".into()));
        }
        self.transfer(|records, moved| {
            records.fetched += moved;
            whole.saturating_sub(records.fetched)
        })
        .await?;
        let results = self
            .verb("verify", |world| {
                room(world)?;
                let is_corrupt = world.chance(world.weather.bad_download);
                let records = self.parts(world)?.1.records(self.task);
                if is_corrupt {
                    records.fetched -= records.fetched / 4;
                    return Err(Fault::Failed("a checksum differs".into()));
                }
                records.collected = true;
                let home = world.folders[world.pods[self.pod].folder].home;
                world.audit.files[home.unwrap_or(self.pod)].delivered = true;
                Ok(Results { files: 1, bytes: whole, complete: true })
            })
            .await?;
        self.cloud.with(|world| world.note_verified(self.task));
        Ok(results)
    }

    fn task(&self, task: &simulation::Task) -> Arc<dyn simulation::Session> {
        let task = Some((task.number, task.attempt));
        Arc::new(Self { cloud: self.cloud.clone(), task, ..*self })
    }

    fn ended_at(&self) -> Option<Duration> {
        let age = self.cloud.with(|world| {
            let folder = &world.folders[world.pods[self.pod].folder];
            folder.own.ended_at.filter(|_| world.has_meshes)
        });
        age.map(Duration::from_millis)
    }

    async fn release(&self) -> Result<(), Fault> {
        self.verb("release", |world| {
            let (container, folder) = self.parts(world)?;
            let Some(task) = self.task else {
                container.released = true;
                world.wipe(self.pod, Actor::Client);
                return Ok(());
            };
            if folder.tasks.remove(&task).is_some_and(|records| records.is_precious()) {
                world.violate(format!("promise 2: job {task:?} was removed uncollected"));
            }
            Ok(())
        })
        .await
    }
}
