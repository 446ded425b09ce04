//! The foreman's reviews: which workers to settle, hire, begin and dismiss, and who gets money.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::foreman::Foreman;
use crate::contract::Retention;
use crate::engine::driver::Handover;
use crate::engine::plan::secrets;
use crate::engine::{Control, Error, Run};
use crate::ids::RunId;
use crate::lifecycle::{Mode, Request};
use crate::remote::link::blocking;
use crate::report::{RunPhase, RunStatus};
use crate::spec::JobSpec;
use crate::sweep::roster::Worker;
use crate::transfer::Upload;
use crate::units::elapsed;

/// How many workers may begin at once, and how often one more may after that. Each create call
/// brings looks at its pod with it, and all must fit a provider's quota for a minute.
const BURST: u32 = 32;
const SPACING: Duration = Duration::from_millis(1500);

/// The open workers that matter to a review.
struct Staff {
    /// Those that run jobs.
    working: Vec<RunStatus>,
    /// For each class, those that are on their way to their first job.
    coming: Vec<Vec<RunId>>,
}

impl Foreman<'_> {
    /// Closes the books on workers that are done, hires and dismisses others, and shares out money.
    pub(super) async fn review(&mut self) -> Result<(), Error> {
        let (queue, now) = (self.queue.clone(), self.engine.clock.now());
        self.review_at = None;
        let Staff { working, coming } = self.muster(now)?;
        let (waiting, mut unserved) = (queue.waiting(), Vec::new());
        for (jobs, pods) in waiting.iter().zip(&coming) {
            unserved.push(jobs.saturating_sub(pods.len()));
        }
        for worker in &mut self.roster.open {
            worker.is_dismissed |=
                waiting[worker.class] == 0 && coming[worker.class].contains(&worker.run);
        }
        if self.mode != Mode::Reconcile {
            let hired = self.roster.hire(&queue.scheme, &unserved, now);
            self.hired.extend(hired);
        }
        let grants = self.roster.top_up(&queue.scheme, &working);
        if let Err(error) = self.save() {
            let unsaved = std::mem::replace(&mut self.roster, self.saved.0.clone());
            self.roster.cancelled = unsaved.cancelled;
            self.hired.clear();
            return Err(error);
        }
        for worker in self.roster.open.iter().filter(|worker| worker.is_dismissed) {
            queue.dismiss(&worker.run);
            self.controls.get(&worker.run).into_iter().for_each(Control::cancel);
        }
        for (run, share) in grants {
            self.controls.get(&run).inspect(|control| control.send(Request::Grant(share)));
        }
        // Money must reach a worker well before its share ends, however seldom the beats come.
        let soonest = working.iter().filter_map(|run| run.deadline).filter(|end| *end > now).min();
        self.review_at =
            soonest.map(|end| now + (elapsed(now, end) / 4).max(Duration::from_secs(1)));
        self.begin_hired(now).await
    }

    /// Reads each open worker's record, and settles those that are done.
    fn muster(&mut self, now: Timestamp) -> Result<Staff, Error> {
        let queue = self.queue.clone();
        let (waiting, mut working) = (queue.waiting(), Vec::new());
        let mut coming = vec![Vec::new(); waiting.len()];
        let roster = &self.roster;
        self.hired.retain(|worker| {
            !roster.cancelled && waiting[worker.class] > 0 && roster.stall(worker.class).is_none()
        });
        for worker in self.roster.open.clone() {
            if self.hired.iter().any(|hired| hired.run == worker.run) {
                coming[worker.class].push(worker.run);
                continue;
            }
            let Some(record) = self.engine.store.record(&worker.run)? else {
                // It was hired, and then never begun.
                self.roster.open.retain(|other| other.run != worker.run);
                continue;
            };
            let run = record.state.status(&record.heading, false, now);
            let has_served = queue.has_served(&run.id);
            match run.phase {
                RunPhase::Done => {
                    queue.requeue(queue.held_by(&run.id))?;
                    let was_left = self.inherited.contains(&run.id);
                    self.roster.settle(&run, record.state.most_spent(now), has_served, was_left);
                }
                _ if worker.is_dismissed || !self.controls.contains_key(&run.id) => {}
                RunPhase::Running if has_served => working.push(run),
                RunPhase::Creating
                | RunPhase::Booting
                | RunPhase::Uploading
                | RunPhase::Running
                    if !has_served =>
                {
                    coming[worker.class].push(run.id);
                }
                _ => {}
            }
        }
        // Once a job has started, its pod is only replaced in order to collect from a volume.
        for worker in &mut self.roster.open {
            let pod =
                working.iter().find(|run| run.id == worker.run).and_then(|run| run.pod.as_ref());
            let offers = &queue.scheme.classes[worker.class].offers;
            if offers.iter().all(|offer| offer.retention != Retention::Volume) {
                worker.price = pod.map_or(worker.price, |pod| pod.price);
            }
        }
        Ok(Staff { working, coming })
    }

    /// Begins as many of the hired workers as the pace allows, and has the rest come up for review.
    async fn begin_hired(&mut self, now: Timestamp) -> Result<(), Error> {
        while self.begins_until < now + SPACING * BURST
            && let Some(worker) = self.hired.pop_front()
        {
            self.begins_until = self.begins_until.max(now) + SPACING;
            let run = self.begin(&worker).await.inspect_err(|_| self.hired.clear())?;
            self.watch(run);
        }
        if !self.hired.is_empty() {
            self.review_at = Some(now + SPACING);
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
            .map(|offer| offer.clone().into())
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
}
