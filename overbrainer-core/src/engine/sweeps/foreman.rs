//! Drives a sweep: it starts and resumes the workers' own drivers, as the roster says.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

use crate::engine::attach::{Meanwhile, Relay};
use crate::engine::driver::Handover;
use crate::engine::handle::Inbox;
use crate::engine::plan::secrets;
use crate::engine::{Bus, Control, Engine, Error, Reporter, Run};
use crate::ids::RunId;
use crate::lifecycle::{Mode, Request};
use crate::remote::Launch;
use crate::remote::link::blocking;
use crate::spec::JobSpec;
use crate::status::RunPhase;
use crate::store::{Seq, SweepRecord};
use crate::sweep::SweepStatus;
use crate::sweep::queue::Queue;
use crate::sweep::roster::{Roster, Worker};
use crate::sweep::shift::Post;
use crate::transfer::{Downloads, Upload};
use crate::units::elapsed;

/// How many beats pass between reviews that nothing has prompted, which is when shares grow.
const REVIEW: u32 = 10;

pub(super) struct Foreman<'a> {
    engine: &'a Engine,
    queue: Arc<Queue>,
    roster: Roster,
    /// The roster and the last request as the store has them.
    saved: (Roster, Seq),
    answered: Seq,
    is_open: bool,
    mode: Mode,
    detached: bool,
    /// When a review is due at the latest.
    review_at: Option<Timestamp>,
    /// The packed project of each class, once there is one.
    uploads: Vec<Option<Arc<Upload>>>,
    controls: BTreeMap<RunId, Control>,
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
            if self.drivers.is_empty() {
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

    fn save(&mut self) -> Result<(), Error> {
        let now = (self.roster.clone(), self.answered);
        if now != self.saved || !self.is_open {
            self.engine.store.save_roster(&self.queue.heading.id, &now.0, self.is_open, now.1)?;
            self.saved = now;
        }
        Ok(())
    }

    fn launch_of(&self, worker: &Worker) -> Launch {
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

    fn watch(&mut self, run: Run) {
        let id = run.id().clone();
        self.controls.insert(id.clone(), run.control());
        self.drivers.push(run.wait().map(|_| id).boxed());
    }

    /// Drives the workers that an earlier driver hired.
    fn resume(&mut self) -> Result<(), Error> {
        for worker in self.roster.open.clone() {
            if self.engine.store.record(&worker.run)?.is_some() {
                let request = self.roster.cancelled.then_some(Request::Cancel);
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

    /// Closes the books on workers that are done, hires and dismisses others, and shares out money.
    async fn review(&mut self) -> Result<(), Error> {
        let (queue, now) = (self.queue.clone(), self.engine.clock.now());
        let (mut working, mut coming) = (Vec::new(), vec![Vec::new(); queue.scheme.classes.len()]);
        for worker in self.roster.open.clone() {
            let Some(record) = self.engine.store.record(&worker.run)? else {
                // It was hired, and then never begun.
                self.roster.open.retain(|other| other.run != worker.run);
                continue;
            };
            let run = record.state.status(&record.heading, false, now);
            match run.phase {
                RunPhase::Done => {
                    queue.requeue(queue.held_by(&run.id))?;
                    self.roster.settle(
                        &run,
                        record.state.most_spent(now),
                        queue.has_served(&run.id),
                    );
                }
                _ if !self.controls.contains_key(&run.id) => {}
                RunPhase::Running if queue.has_served(&run.id) => working.push(run),
                RunPhase::Creating
                | RunPhase::Booting
                | RunPhase::Uploading
                | RunPhase::Running
                    if !queue.has_served(&run.id) =>
                {
                    coming[worker.class].push(run.id);
                }
                _ => {}
            }
        }
        // Once a job has started, its pod is never replaced by a dearer one.
        for worker in &mut self.roster.open {
            let pod =
                working.iter().find(|run| run.id == worker.run).and_then(|run| run.pod.as_ref());
            worker.price = pod.map_or(worker.price, |pod| pod.price);
        }

        let waiting = queue.waiting();
        let unserved = Vec::from_iter(
            waiting.iter().zip(&coming).map(|(jobs, pods)| jobs.saturating_sub(pods.len())),
        );
        let idle =
            waiting.iter().zip(&coming).filter(|(jobs, _)| **jobs == 0).flat_map(|(_, pods)| pods);
        idle.filter(|run| !queue.has_served(run))
            .filter_map(|run| self.controls.get(run))
            .for_each(Control::cancel);
        let may_hire = self.mode != Mode::Reconcile;
        let hired =
            if may_hire { self.roster.hire(&queue.scheme, &unserved, now) } else { Vec::new() };
        // Money must reach a worker well before its share ends, however seldom the beats come.
        let soonest = working.iter().filter_map(|run| run.deadline).min();
        self.review_at =
            soonest.map(|end| now + (elapsed(now, end) / 4).max(Duration::from_secs(1)));
        let grants = self.roster.top_up(&queue.scheme, &working);
        if let Err(error) = self.save() {
            let unsaved = std::mem::replace(&mut self.roster, self.saved.0.clone());
            self.roster.cancelled = unsaved.cancelled;
            return Err(error);
        }
        for (run, share) in grants {
            self.controls.get(&run).inspect(|control| control.send(Request::Grant(share)));
        }
        for worker in hired {
            let run = self.begin(&worker).await?;
            self.watch(run);
        }
        Ok(())
    }

    async fn begin(&mut self, worker: &Worker) -> Result<Run, Error> {
        let (engine, queue) = (self.engine.clone(), self.queue.clone());
        let class = &queue.scheme.classes[worker.class];
        secrets(&class.recipe)?;
        if self.uploads[worker.class].is_none() && engine.stand_in.is_none() {
            let (spec, home) = (class.recipe.clone(), engine.home().to_owned());
            self.uploads[worker.class] =
                Some(Arc::new(blocking(move || Upload::scan(&spec, &home)?.packed()).await?));
        }
        let reserved = queue.scheme.bounds.max_fleet_price.map(|_| worker.price);
        let max_price = [class.recipe.max_price, reserved].into_iter().flatten().min();
        let offers = class
            .offers
            .iter()
            .filter(|offer| max_price.is_none_or(|max| offer.price <= max))
            .cloned()
            .collect();
        let spec = JobSpec { max_price, max_cost_usd: worker.share, ..class.recipe.clone() };
        let mut record = engine.new_record(worker.run.clone(), spec, offers)?;
        record.heading.sweep = Some(queue.heading.id.clone());
        record.heading.results_dir.clone_from(&queue.heading.results_dir);
        record.state.count_time_from(self.roster.began);
        let lock = engine.first_lock(&worker.run, self.mode)?;
        engine.store.insert(&record)?;
        let handover = Handover {
            lock,
            record,
            launch: self.launch_of(worker),
            mode: self.mode,
            requests: Vec::new(),
            warnings: Vec::new(),
        };
        Ok(Run::spawn(self.engine, worker.run.clone(), |bus, inbox| async move {
            engine.drive(handover, bus, inbox).await
        }))
    }

    /// No worker is being driven, and none could be hired. Unless one still holds jobs or money,
    /// the sweep is over.
    async fn conclude(&mut self) -> Result<(), Error> {
        if !self.roster.open.is_empty() || self.mode == Mode::Reconcile {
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
