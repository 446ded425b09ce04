//! A sweep's jobs, shared by its workers. Each change is on disk before it counts.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

use super::crowd::Crowd;
use super::{JobState, Scheme, SweepJob};
use crate::engine::Clock;
use crate::ids::RunId;
use crate::remote::workload::Task;
use crate::store::{Store, StoreError, SweepHeading};

/// A job that has been lost with this many pods may well be what brings them down.
const MOST_ATTEMPTS: u32 = 3;

pub(crate) struct Queue {
    pub heading: SweepHeading,
    pub scheme: Scheme,
    pub store: Store,
    pub clock: Clock,
    /// Rung when a class runs out of jobs or gets one back.
    pub bell: Notify,
    pub crowd: Arc<Crowd>,
    jobs: Mutex<Jobs>,
}

struct Jobs {
    all: Vec<SweepJob>,
    /// The numbers of the queued ones, by class.
    waiting: Vec<BTreeSet<usize>>,
    /// The workers that have been given any.
    served: HashSet<RunId>,
    /// Those that are to get none.
    dismissed: HashSet<RunId>,
    is_shut: bool,
}

/// Where the log of a job's latest attempt is.
pub(crate) fn log_folder(store: &Store, sweep: &RunId, job: &SweepJob) -> PathBuf {
    store.folder(sweep).join(format!("{}.{}", job.number, job.attempts))
}

impl Jobs {
    fn index(&mut self, scheme: &Scheme, job: &SweepJob) {
        let waiting = &mut self.waiting[scheme.class_of(job)];
        match &job.state {
            JobState::Queued => _ = waiting.insert(job.number),
            JobState::Dropped { .. } => _ = waiting.remove(&job.number),
            JobState::Running { worker, .. } | JobState::Ended { worker, .. } => {
                waiting.remove(&job.number);
                self.served.insert(worker.clone());
            }
        }
    }
}

impl Queue {
    pub fn new(
        heading: SweepHeading,
        scheme: Scheme,
        all: Vec<SweepJob>,
        store: Store,
        clock: Clock,
    ) -> Self {
        let waiting = vec![BTreeSet::new(); scheme.classes.len()];
        let mut jobs = Jobs {
            all: Vec::new(),
            waiting,
            served: HashSet::new(),
            dismissed: HashSet::new(),
            is_shut: false,
        };
        all.iter().for_each(|job| jobs.index(&scheme, job));
        Self {
            heading,
            scheme,
            store,
            clock,
            bell: Notify::new(),
            crowd: Arc::default(),
            jobs: Mutex::new(Jobs { all, ..jobs }),
        }
    }

    fn jobs(&self) -> MutexGuard<'_, Jobs> {
        self.jobs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn commit(&self, jobs: &mut Jobs, changed: Vec<SweepJob>) -> Result<(), StoreError> {
        if !changed.is_empty() {
            self.store.save_jobs(&self.heading.id, &changed, self.clock.now())?;
        }
        for job in changed {
            jobs.index(&self.scheme, &job);
            let at = job.number - 1;
            jobs.all[at] = job;
        }
        Ok(())
    }

    /// How many jobs of each class wait for a pod.
    pub fn waiting(&self) -> Vec<usize> {
        self.jobs().waiting.iter().map(BTreeSet::len).collect()
    }

    pub fn has_served(&self, worker: &RunId) -> bool {
        self.jobs().served.contains(worker)
    }

    pub fn has_begun(&self) -> bool {
        !self.jobs().served.is_empty()
    }

    /// Whether a pod has been given a job of that class.
    pub fn has_begun_class(&self, class: usize) -> bool {
        self.jobs().all.iter().any(|job| job.attempts > 0 && self.scheme.class_of(job) == class)
    }

    /// Gives no job to a worker that is being cancelled, since the job would be cancelled with it.
    pub fn dismiss(&self, worker: &RunId) {
        self.jobs().dismissed.insert(worker.clone());
    }

    /// Gives out no more jobs.
    pub fn shut(&self) {
        self.jobs().is_shut = true;
    }

    /// The jobs that are on a worker's pod.
    pub fn held_by(&self, worker: &RunId) -> Vec<SweepJob> {
        self.jobs().all.iter().filter(|job| job.worker() == Some(worker)).cloned().collect()
    }

    pub fn claim(&self, worker: &RunId, class: usize) -> Result<Option<SweepJob>, StoreError> {
        let mut jobs = self.jobs();
        let may_claim = !jobs.is_shut && !jobs.dismissed.contains(worker);
        let Some(number) = jobs.waiting[class].first().filter(|_| may_claim) else {
            return Ok(None);
        };
        let mut job = jobs.all[number - 1].clone();
        job.attempts += 1;
        job.state = JobState::Running { worker: worker.clone(), since: self.clock.now() };
        self.commit(&mut jobs, vec![job.clone()])?;
        if jobs.waiting[class].is_empty() {
            self.bell.notify_one();
        }
        Ok(Some(job))
    }

    pub fn update(&self, job: SweepJob) -> Result<(), StoreError> {
        self.commit(&mut self.jobs(), vec![job])
    }

    /// Queues jobs again whose work is lost.
    pub fn requeue(&self, mut lost: Vec<SweepJob>) -> Result<(), StoreError> {
        // The bell would prompt the very review that has called this.
        if lost.is_empty() {
            return Ok(());
        }
        for job in &mut lost {
            job.state = match job.attempts {
                MOST_ATTEMPTS.. => {
                    JobState::Dropped { reason: format!("it was lost {MOST_ATTEMPTS} times") }
                }
                _ => JobState::Queued,
            };
        }
        self.commit(&mut self.jobs(), lost).map(|()| self.bell.notify_one())
    }

    /// Drops the waiting jobs of a class.
    pub fn drop_waiting(&self, class: usize, reason: &str) -> Result<(), StoreError> {
        let mut jobs = self.jobs();
        let dropped = |number: &usize| SweepJob {
            state: JobState::Dropped { reason: reason.into() },
            ..jobs.all[number - 1].clone()
        };
        let dropped = jobs.waiting[class].iter().map(dropped).collect();
        self.commit(&mut jobs, dropped)
    }

    /// The dropped jobs that a pod had begun.
    pub fn abandoned(&self) -> Vec<SweepJob> {
        self.jobs()
            .all
            .iter()
            .filter(|job| job.attempts > 0 && matches!(job.state, JobState::Dropped { .. }))
            .cloned()
            .collect()
    }

    /// A job's present attempt, as work for a pod.
    pub fn task(&self, job: &SweepJob) -> Task {
        Task {
            sweep: self.heading.id.clone(),
            number: job.number,
            attempt: job.attempts,
            spec: self.scheme.spec_of(job),
            results_dir: self.heading.results_dir.join(&job.folder),
            log_folder: log_folder(&self.store, &self.heading.id, job),
        }
    }
}
