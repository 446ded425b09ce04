//! Drives a sweep: it starts and resumes the workers' own drivers, as the roster says.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

use crate::engine::attach::{Meanwhile, Relay};
use crate::engine::handle::Inbox;
use crate::engine::plan::secrets;
use crate::engine::{Bus, Control, Engine, Error, Reporter, Run};
use crate::ids::RunId;
use crate::lifecycle::{Mode, Request};
use crate::remote::Launch;
use crate::store::{Seq, SweepRecord};
use crate::sweep::SweepStatus;
use crate::sweep::queue::Queue;
use crate::sweep::roster::{Roster, Worker};
use crate::sweep::shift::Post;
use crate::transfer::{Downloads, Upload};

/// How many beats pass between reviews that nothing has prompted, which is when shares grow.
const REVIEW: u32 = 10;

pub(super) struct Foreman<'a> {
    pub engine: &'a Engine,
    pub queue: Arc<Queue>,
    pub roster: Roster,
    /// The roster and the last request as the store has them.
    pub saved: (Roster, Seq),
    answered: Seq,
    is_open: bool,
    pub mode: Mode,
    detached: bool,
    /// The workers that an earlier driver began.
    pub inherited: BTreeSet<RunId>,
    /// Those that wait for their turn to begin, and when the turns that were taken run out.
    pub hired: VecDeque<Worker>,
    pub begins_until: Timestamp,
    /// When a review is due at the latest.
    pub review_at: Option<Timestamp>,
    /// The packed project of each class, once there is one.
    pub uploads: Vec<Option<Arc<Upload>>>,
    pub controls: BTreeMap<RunId, Control>,
    drivers: FuturesUnordered<BoxFuture<'static, RunId>>,
}

impl<'a> Foreman<'a> {
    pub fn new(
        engine: &'a Engine,
        record: SweepRecord,
        mode: Mode,
        mut uploads: Vec<Option<Arc<Upload>>>,
    ) -> Self {
        let SweepRecord { heading, open, scheme, roster, jobs } = record;
        uploads.resize(scheme.classes.len(), None);
        let queue = Arc::new(Queue::new(heading, scheme, jobs, engine.store.clone(), engine.clock));
        let (controls, drivers) = Default::default();
        Self {
            engine,
            queue,
            saved: (roster.clone(), 0),
            roster,
            answered: 0,
            is_open: open,
            mode,
            detached: false,
            inherited: BTreeSet::new(),
            hired: VecDeque::new(),
            begins_until: engine.clock.now(),
            review_at: None,
            uploads,
            controls,
            drivers,
        }
    }

    pub async fn drive(
        mut self,
        request: Option<Request>,
        mut relay: Relay<'_>,
        mut inbox: Inbox,
    ) -> Result<SweepStatus, Error> {
        let (id, queue) = (self.queue.heading.id.clone(), self.queue.clone());
        // A request to yield was meant for an earlier driver.
        let cancelled = self
            .stored_requests()
            .into_iter()
            .chain(request)
            .any(|request| request == Request::Cancel);
        if self.is_open && (cancelled || self.roster.cancelled) {
            self.take(Request::Cancel);
        }
        self.resume()?;
        let clock = self.engine.clock;
        let (mut next_beat, mut beat, mut is_due, mut fault) =
            (Instant::now() + clock.beat(), 0, true, None);
        while self.is_open {
            // A fault here stops the hiring. The workers that there are must still be seen to their end.
            if std::mem::take(&mut is_due) && !self.detached {
                fault = self.review().await.err();
            }
            if self.drivers.is_empty()
                && (self.hired.is_empty() || self.detached || fault.is_some())
            {
                break;
            }
            tokio::select! {
                biased;
                Some(request) = inbox.recv() => is_due = self.take(request),
                Some(worker) = self.drivers.next() => is_due = self.controls.remove(&worker).is_some(),
                () = queue.bell.notified() => is_due = true,
                () = clock.sleep_until(self.review_at.unwrap_or_default()), if self.review_at.is_some() => {
                    (self.review_at, is_due) = (None, true);
                }
                () = sleep_until(next_beat) => {
                    (next_beat, beat) = (Instant::now() + clock.beat(), beat + 1);
                    is_due = beat % REVIEW == 0;
                    for request in self.stored_requests() {
                        is_due |= (request != Request::Yield || self.mode == Mode::Background) && self.take(request);
                    }
                    let _ = relay.catch_up(&id);
                }
            }
        }
        if self.is_open && !self.detached && fault.is_none() {
            self.conclude().await?;
        }
        relay.catch_up(&id)?;
        fault.map_or(Ok(()), Err)?;
        Ok(SweepStatus { driven: false, ..self.engine.sweep_status(&id)? })
    }

    fn stored_requests(&mut self) -> Vec<Request> {
        self.engine.store.take_requests(&self.queue.heading.id, &mut self.answered)
    }

    /// Returns whether it calls for a review.
    fn take(&mut self, request: Request) -> bool {
        if request == Request::Yield || (request == Request::Interrupt && self.queue.has_begun()) {
            self.detached = true;
            self.controls.values().for_each(Control::detach);
            return false;
        }
        self.roster.cancelled = true;
        self.queue.shut();
        self.controls.values().for_each(Control::cancel);
        true
    }

    pub fn save(&mut self) -> Result<(), Error> {
        let now = (self.roster.clone(), self.answered);
        if now != self.saved || !self.is_open {
            self.engine.store.save_roster(&self.queue.heading.id, &now.0, self.is_open, now.1)?;
            self.saved = now;
        }
        Ok(())
    }

    pub fn launch_of(&self, worker: &Worker) -> Launch {
        Launch {
            upload: self.uploads[worker.class].clone(),
            secrets: secrets(&self.queue.scheme.classes[worker.class].recipe).ok(),
            post: Some(Post {
                queue: self.queue.clone(),
                worker: worker.run.clone(),
                class: worker.class,
            }),
        }
    }

    pub fn watch(&mut self, run: Run) {
        let id = run.id().clone();
        self.controls.insert(id.clone(), run.control());
        self.drivers.push(run.wait().map(|_| id).boxed());
    }

    /// Drives the workers that an earlier driver hired.
    fn resume(&mut self) -> Result<(), Error> {
        self.roster.forgive();
        for worker in self.roster.open.clone() {
            if worker.is_dismissed {
                self.queue.dismiss(&worker.run);
            }
            if self.engine.store.record(&worker.run)?.is_some() {
                self.inherited.insert(worker.run.clone());
                let request =
                    (self.roster.cancelled || worker.is_dismissed).then_some(Request::Cancel);
                self.watch(self.engine.join(
                    &worker.run,
                    self.mode,
                    Meanwhile::Wait,
                    request,
                    Some(self.launch_of(&worker)),
                ));
            }
        }
        Ok(())
    }

    /// No worker is being driven, and none could be hired. Unless one still holds jobs or money,
    /// the sweep is over. It also stays open if it has run out of pods of a kind that has worked,
    /// since a later driver may get some, and a new sweep would run the finished jobs again.
    async fn conclude(&mut self) -> Result<(), Error> {
        let is_held_up = |(class, jobs): (usize, usize)| {
            jobs > 0 && self.roster.stall(class).is_some() && self.queue.has_begun_class(class)
        };
        let may_go_on =
            !self.roster.cancelled && self.queue.waiting().into_iter().enumerate().any(is_held_up);
        if may_go_on || !self.roster.open.is_empty() || self.mode == Mode::Reconcile {
            return Ok(());
        }
        for class in 0..self.queue.scheme.classes.len() {
            let reason = match (self.roster.stall(class), self.roster.limit_reached) {
                _ if self.roster.cancelled => "the sweep was cancelled".into(),
                (Some(cause), _) => cause.into(),
                (None, Some(limit)) => format!("{limit} was reached"),
                (None, None) => "no pod can be rented for it".into(),
            };
            self.queue.drop_waiting(class, &reason)?;
        }
        for job in self.queue.abandoned().iter().filter(|_| self.engine.stand_in.is_none()) {
            let (task, (reporter, _)) = (self.queue.task(job), Reporter::new(Bus::default()));
            Downloads::new(&task.sweep, &task.results_dir, &task.spec, reporter).salvage().await;
        }
        self.is_open = false;
        self.save()
    }
}
