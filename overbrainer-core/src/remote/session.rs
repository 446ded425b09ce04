//! The steps of a job, as calls to the agent on its pod.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::{join, try_join};
use secrecy::ExposeSecret;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep};

use super::Job;
use super::answers::{Ending, Hello};
use super::launch::Script;
use super::link::{Link, read_text};
use super::log::Log;
use crate::contract::TransportError;
use crate::lifecycle::policy::Orders;
use crate::remote::workload::{Fault, Lineup, Seat, Session, Target, Task};
use crate::report::{EndCause, JobEnd, LogStream, Results};
use crate::transfer::{Destination, LANES};

/// A transfer whose connections live but move nothing for this long is begun again.
const STALL: Duration = Duration::from_secs(300);

/// How often idle connections are used while a job runs.
const REFRESH: Duration = Duration::from_secs(30);

pub(super) struct ShellSession {
    job: Arc<Job>,
    link: Link,
    hello: Hello,
    target: Target,
    logs: [Log; 2],
    ending: OnceCell<Ending>,
    /// For a task: the pod's own job, and the task's name.
    within: Option<(Arc<Job>, String)>,
}

impl ShellSession {
    pub fn new(job: Arc<Job>, link: Link, hello: Hello, target: Target) -> Self {
        let logs =
            LogStream::BOTH.map(|stream| Log::new(&job.folder, stream, job.reporter.bus.clone()));
        Self { job, link, hello, target, logs, ending: OnceCell::new(), within: None }
    }

    async fn tell(&self, words: &[&str], input: &[u8]) -> Result<(), Fault> {
        Ok(self.link.ask(words, input).await.map(drop)?)
    }

    /// Runs a transfer, and renews the watchdog's patience for as long as bytes move.
    async fn while_moving<T>(
        &self,
        transfer: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let spec = &self.job.spec;
        let pause = (spec.retrieve_grace.min(spec.boot_timeout) / 4).min(Duration::from_secs(10));
        let beat = async {
            let (mut moved, mut moved_at) = (self.link.moved(), Instant::now());
            while moved_at.elapsed() < STALL {
                sleep(pause).await;
                if self.link.moved() != moved {
                    let _ = self.beat().await;
                    (moved, moved_at) = (self.link.moved(), Instant::now());
                }
            }
            Err(TransportError::Unreachable("the transfer has stalled".into()).into())
        };
        tokio::select! {
            biased;
            outcome = transfer => outcome,
            stalled = beat => stalled,
        }
    }

    async fn ending(&self) -> Result<Ending, Fault> {
        let wait = || async {
            let answer = self.link.ask(&["wait"], b"").await?;
            Ending::parse(&answer)
                .ok_or_else(|| Fault::Failed("the job's record cannot be read".into()))
        };
        self.ending.get_or_try_init(wait).await.copied()
    }

    /// Follows a log. Only a lost connection ends the watch: anything else is made up for when
    /// the job is over.
    async fn follow(&self, log: &Log) -> Result<Infallible, Fault> {
        match log.follow(&self.link).await {
            fault @ Fault::Link(_) => Err(fault),
            fault => {
                self.job.reporter.notice(format!("the log is not followed for now: {fault}"));
                std::future::pending().await
            }
        }
    }

    async fn keep_connections(&self) -> Result<Infallible, Fault> {
        loop {
            // The download takes over the control connections when the job ends.
            self.link.warm(LANES + 1);
            sleep(REFRESH).await;
            self.link.refresh().await;
        }
    }

    async fn finish_logs(&self, ending: Ending) -> Result<(), Fault> {
        let [out, err] =
            [0, 1].map(|n| self.logs[n].finish(&self.link, ending.log_sizes[n], self.hello.codec));
        try_join(out, err).await.map(drop)
    }
}

#[async_trait]
impl Session for ShellSession {
    async fn arm(&self, orders: Orders) -> Result<(), Fault> {
        self.tell(&["arm", &orders.to_string()], b"").await
    }

    #[tracing::instrument(skip_all)]
    async fn upload(&self, time_left: Option<Duration>) -> Result<(), Fault> {
        let destination = Destination {
            link: &self.link,
            sent: &self.job.sent,
            codec: self.hello.codec,
            identity: format!("{} {}", self.target.site.folder, self.hello.boot),
            has_project: self.hello.has_project,
            has_cache: self.target.on_volume,
        };
        self.while_moving(async {
            self.job.upload().await?.send(destination, time_left, &self.job.reporter).await
        })
        .await
    }

    async fn beat(&self) -> Result<(), Fault> {
        self.tell(&["beat"], b"").await
    }

    #[tracing::instrument(skip_all)]
    async fn start(&self, group: Option<&Lineup>) -> Result<(), Fault> {
        let Job { run, marker, spec, secrets, has_tasks, restart, dialer, .. } = &*self.job;
        let missing = || {
            Fault::Failed("the job cannot be started from here, as its secrets are not set".into())
        };
        let seat = Seat { pod: "".into(), address: "127.0.0.1".into(), slots: self.target.slots };
        let seats = vec![(seat, self.target.site.clone())];
        let alone = Lineup { rank: 0, seats, launcher: None, is_indivisible: false };
        let mesh = group.map(|_| dialer.transport.mesh(&dialer.credentials)).transpose()?.flatten();
        let (secrets, lineup) = (secrets.as_ref().ok_or_else(missing)?, group.unwrap_or(&alone));
        let (has_tasks, restart) = (*has_tasks, *restart);
        let launch = Script { spec, run, marker, has_tasks, restart, secrets, lineup, mesh }.text();
        let launch = launch.expose_secret().as_bytes();
        match spec.secrets.is_empty() && group.is_none() {
            true => self.tell(&["start"], launch).await,
            false => Ok(self
                .link
                .run(&self.link.command(&["start"]), launch, read_text)
                .await
                .map(drop)?),
        }
    }

    #[tracing::instrument(skip_all)]
    async fn watch(&self, backlog: &(dyn Fn(Duration) + Sync)) -> Result<JobEnd, Fault> {
        let [out, err] = &self.logs;
        let ended = async {
            let ending = self.ending().await?;
            join(out.catch_up(ending.log_sizes[0]), err.catch_up(ending.log_sizes[1])).await;
            Ok::<_, Fault>(ending)
        };
        let mirror = async {
            self.job.downloads.lock().await.mirror(&self.link, self.hello.codec, backlog).await
        };
        let ending = tokio::select! {
            biased;
            ending = ended => ending?,
            Err(fault) = self.follow(out) => return Err(fault),
            Err(fault) = self.follow(err) => return Err(fault),
            Err(fault) = self.keep_connections() => return Err(fault),
            never = mirror => match never {},
        };
        // So that the whole log comes before the news of the end. Collection deals with a failure.
        match self.while_moving(self.finish_logs(ending)).await {
            Err(fault @ Fault::Link(_)) => Err(fault),
            _ => Ok(ending.end),
        }
    }

    async fn cancel(&self, cause: EndCause) -> Result<(), Fault> {
        let cause = serde_json::json!(cause);
        self.tell(&["cancel", cause.as_str().unwrap_or_default()], b"").await
    }

    #[tracing::instrument(skip_all)]
    async fn collect(&self) -> Result<Results, Fault> {
        self.while_moving(async {
            let ending = self.ending().await?;
            self.finish_logs(ending).await?;
            let outputs = async {
                self.job.downloads.lock().await.collect(&self.link, self.hello.codec).await
            };
            let (results, ..) =
                tokio::try_join!(outputs, self.logs[0].sync(), self.logs[1].sync())?;
            let is_alone = self.within.is_none() && self.job.spec.pods() == 1;
if results.files == 0 && is_alone && ending.end.is_success() {
                self.job.reporter.notice("the job wrote no outputs; only what is in the folder that it starts in is collected".into());
            }
            Ok(results)
        })
        .await
    }

    async fn release(&self) -> Result<(), Fault> {
        if let Some((job, name)) = &self.within {
            job.tasks().remove(name);
        }
        self.tell(&["release"], b"").await
    }

    fn task(&self, task: &Task) -> Arc<dyn Session> {
        let name = format!("{}.{}", task.number, task.attempt);
        let job = self
            .job
            .tasks()
            .entry(name.clone())
            .or_insert_with(|| self.job.for_task(task).into())
            .clone();
        let link = self.link.for_task(&name, job.readers.clone());
        Arc::new(Self {
            within: Some((self.job.clone(), name)),
            ..Self::new(job, link, self.hello.clone(), self.target.clone())
        })
    }

    fn run_time(&self) -> Option<Duration> {
        self.ending.get()?.time
    }

    fn ended_at(&self) -> Option<Duration> {
        self.ending.get()?.age
    }
}
