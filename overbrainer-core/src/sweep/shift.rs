//! Makes a worker's job last for as long as the queue has work for its pod.
//!
//! To the lifecycle it is one job. It ends when the last of the sweep's jobs on this pod does, and
//! its results are home when all of theirs are.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::stream::{FuturesUnordered, StreamExt};

use super::queue::Queue;
use super::{JobState, SweepJob};
use crate::ids::RunId;
use crate::lifecycle::policy::Orders;
use crate::remote::workload::{Fault, Greeting, Lineup, Session, Target, Task, Workload};
use crate::report::{EndCause, JobEnd, Results};
use crate::store::StoreError;
use crate::units::elapsed;

/// How many ended jobs may wait for their download before the next is held back. Each has a copy
/// of the project on the pod's disk.
const MOST_UNCOLLECTED: usize = 2;

/// A worker's place in a sweep.
#[derive(Clone)]
pub(crate) struct Post {
    pub queue: Arc<Queue>,
    pub worker: RunId,
    pub class: usize,
}

pub(crate) struct Shifts(pub Post, pub Arc<dyn Workload>);

struct Shift {
    post: Post,
    pod: Arc<dyn Session>,
    /// Whether `setup` ran in this boot. What it installed may not have outlasted an earlier one.
    is_set_up: AtomicBool,
}

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        Self::LocalDiskFull(error.to_string())
    }
}

#[async_trait]
impl Workload for Shifts {
    async fn open(&self, target: Target) -> Result<(Arc<dyn Session>, Greeting), Fault> {
        let (pod, greeting) = self.1.open(target).await?;
        Ok((
            Arc::new(Shift { post: self.0.clone(), pod, is_set_up: greeting.started_here.into() }),
            greeting,
        ))
    }

    async fn salvage(&self) -> Option<Results> {
        None
    }
}

/// Whether the pod was restarted under a job, or could not give it its copy of the project.
fn is_the_pods_fault(end: JobEnd) -> bool {
    matches!(end.cause, EndCause::Lost | EndCause::SetupFailed)
}

fn ends_the_shift(end: JobEnd) -> bool {
    is_the_pods_fault(end) || end.cause.limit().is_some() || end.cause == EndCause::Cancelled
}

impl Shift {
    /// Follows a job to its end. Returns that, and the job if it has results to collect.
    async fn run(
        &self,
        mut job: SweepJob,
        backlog: &(dyn Fn(Duration) + Sync),
    ) -> Result<(JobEnd, Option<SweepJob>), Fault> {
        let Post { queue, worker, .. } = &self.post;
        let since = match job.state {
            JobState::Running { since, .. } => since,
            _ => queue.clock.now(),
        };
        let session = self.pod.task(&queue.task(&job));
        // After any other fault it may have started all the same, and only the pod can tell.
        if self.is_set_up.load(Relaxed)
            && let Err(fault @ Fault::Link(_)) = session.start(None).await
        {
            return Err(fault);
        }
        let end = session.watch(backlog).await?;
        if is_the_pods_fault(end) {
            queue.requeue(vec![job])?;
            return Ok((end, None));
        }
        let time = session.run_time().unwrap_or_else(|| elapsed(since, queue.clock.now()));
        let price = queue
            .store
            .record(worker)?
            .and_then(|record| Some(record.state.node(None)?.pod()?.running_price()));
        job.state = JobState::Ended {
            worker: worker.clone(),
            end,
            time,
            cost: price.unwrap_or_default().cost(time),
            results: None,
        };
        queue.update(job.clone())?;
        Ok((end, Some(job)))
    }

    async fn bring_home(&self, mut job: SweepJob) -> Result<(), Fault> {
        let session = self.pod.task(&self.post.queue.task(&job));
        if let JobState::Ended { results, .. } = &mut job.state {
            *results = Some(session.collect().await?);
            self.post.queue.update(job)?;
            // Only to make room; the folder goes with the pod in any case.
            let _ = session.release().await;
        }
        Ok(())
    }
}

#[async_trait]
impl Session for Shift {
    async fn arm(&self, orders: Orders) -> Result<(), Fault> {
        self.pod.arm(orders).await
    }

    async fn upload(&self, time_left: Option<Duration>) -> Result<(), Fault> {
        self.pod.upload(time_left).await
    }

    async fn beat(&self) -> Result<(), Fault> {
        self.pod.beat().await
    }

    async fn start(&self, group: Option<&Lineup>) -> Result<(), Fault> {
        self.pod.start(group).await.map(|()| self.is_set_up.store(true, Relaxed))
    }

    async fn watch(&self, backlog: &(dyn Fn(Duration) + Sync)) -> Result<JobEnd, Fault> {
        let Post { queue, worker, class } = &self.post;
        let mut outcome = self.pod.watch(backlog).await?;
        let (mut running, ended): (Vec<_>, Vec<_>) = queue
            .held_by(worker)
            .into_iter()
            .partition(|job| matches!(job.state, JobState::Running { .. }));
        let mut downloads =
            FuturesUnordered::from_iter(ended.into_iter().map(|job| self.bring_home(job)));
        // A download that fails ends the shift, and is then tried again as the run's collection.
        let mut takes_more = outcome.is_success() && self.is_set_up.load(Relaxed);
        let note = |downloaded: Result<(), Fault>| match downloaded {
            Err(fault @ Fault::Link(_)) => Err(fault),
            downloaded => Ok(downloaded.is_ok()),
        };
        loop {
            while downloads.len() > MOST_UNCOLLECTED
                && let Some(downloaded) = downloads.next().await
            {
                takes_more &= note(downloaded)?;
            }
            let claim =
                || if takes_more { queue.claim(worker, *class).ok().flatten() } else { None };
            let Some(job) = running.pop().or_else(claim) else { break };
            let mut job = std::pin::pin!(self.run(job, backlog));
            let (end, ended) = loop {
                tokio::select! {
                    biased;
                    ran = &mut job => break ran?,
                    Some(downloaded) = downloads.next() => takes_more &= note(downloaded)?,
                }
            };
            downloads.extend(ended.map(|job| self.bring_home(job)));
            if ends_the_shift(end) {
                (outcome, takes_more) = (end, false);
            }
        }
        while let Some(downloaded) = downloads.next().await {
            note(downloaded)?;
        }
        Ok(outcome)
    }

    async fn cancel(&self, cause: EndCause) -> Result<(), Fault> {
        self.pod.cancel(cause).await
    }

    async fn collect(&self) -> Result<Results, Fault> {
        for job in self.post.queue.held_by(&self.post.worker) {
            self.bring_home(job).await?;
        }
        Ok(Results { complete: true, ..Results::default() })
    }

    async fn release(&self) -> Result<(), Fault> {
        self.pod.release().await
    }

    fn task(&self, task: &Task) -> Arc<dyn Session> {
        self.pod.task(task)
    }
}
