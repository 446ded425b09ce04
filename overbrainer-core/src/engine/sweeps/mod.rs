//! The engine's calls for sweeps.

mod foreman;
mod staffing;

use std::sync::Arc;

use self::foreman::Foreman;
use super::attach::Meanwhile;
use super::plan::{results_folder, secrets, storable};
use super::{Engine, Error, Run};
use crate::contract::Offer;
use crate::ids::RunId;
use crate::lifecycle::{Mode, Request};
use crate::planner::Misfit;
use crate::remote::link::blocking;
use crate::store::{SweepHeading, SweepRecord};
use crate::sweep::queue::log_folder;
use crate::sweep::roster::Roster;
use crate::sweep::{JobState, Scheme, SweepJob, SweepSpec, SweepStatus};
use crate::transfer::Upload;
use crate::units::{Rate, Size, Usd};

/// A pod holds the project, a spare copy, and one for the job that runs and each that is collected.
const COPIES: u64 = 5;

/// A sweep in progress. Dropping it detaches: each pod finishes the job that it has, and then parks.
pub type Sweep = Run<SweepStatus>;

/// A sweep that has passed every check. Nothing bills yet.
pub struct SweepPlan {
    scheme: Scheme,
    jobs: Vec<SweepJob>,
    /// For each class.
    uploads: Vec<Option<Upload>>,
    warnings: Vec<String>,
}

impl SweepPlan {
    /// The jobs. Those that no pod fits are [`JobState::Dropped`] already.
    pub fn jobs(&self) -> &[SweepJob] {
        &self.jobs
    }

    /// The pods that are rented first, if they can be had.
    pub fn pods(&self) -> Vec<&Offer> {
        let mut waiting = vec![0; self.scheme.classes.len()];
        self.jobs.iter().for_each(|job| waiting[self.scheme.class_of(job)] += 1);
        let hired = Roster::default().hire(&self.scheme, &waiting, jiff::Timestamp::UNIX_EPOCH);
        hired.iter().filter_map(|worker| self.scheme.classes[worker.class].offers.first()).collect()
    }

    /// The size of the largest project.
    pub fn upload_size(&self) -> Size {
        self.uploads.iter().flatten().map(Upload::size).max().unwrap_or_default()
    }

    /// The most that the sweep can cost, whichever offers it gets.
    pub fn max_cost(&self) -> Usd {
        let Scheme { classes, bounds, limits, .. } = &self.scheme;
        let dearest = classes
            .iter()
            .flat_map(|class| &class.offers)
            .map(Offer::total_price)
            .max()
            .unwrap_or(Rate::FREE);
        let pods = bounds.max_pods.map_or(u64::MAX, u64::from).min(self.jobs.len() as u64);
        let by_time = limits.time.map(|time| dearest.times(pods).cost(time));
        [by_time, limits.cost, (dearest == Rate::FREE).then_some(Usd::ZERO)]
            .into_iter()
            .flatten()
            .min()
            .unwrap_or_default()
    }

    /// What the user should know beforehand.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

impl Engine {
    /// Checks a sweep's jobs, and finds the offers for each kind of pod that they need. Jobs that
    /// no pod fits do not stop the rest.
    pub async fn plan_sweep(&self, mut spec: SweepSpec) -> Result<SweepPlan, Error> {
        spec.jobs
            .iter_mut()
            .try_for_each(|job| storable(&job.project).map(|path| job.project = path))?;
        spec.out = spec.out.as_deref().map(storable).transpose()?;
        let (mut scheme, mut jobs) = spec.divide()?;
        let (mut uploads, mut warnings, mut misfits) =
            (Vec::new(), Vec::new(), Vec::<Option<Misfit>>::new());
        for class in &mut scheme.classes {
            class.recipe.max_price =
                [class.recipe.max_price, scheme.bounds.max_fleet_price].into_iter().flatten().min();
            let (upload, misfit) = match self.plan_copies(class.recipe.clone(), COPIES).await {
                Ok(plan) => {
                    class.offers = plan.offers;
                    warnings.extend(plan.warnings);
                    (plan.upload, None)
                }
                Err(Error::Misfit(misfit)) => (None, Some(misfit)),
                Err(error) => return Err(error),
            };
            uploads.push(upload);
            misfits.push(misfit);
        }
        if let Some(Some(misfit)) = misfits.first().filter(|_| misfits.iter().all(Option::is_some))
        {
            return Err(misfit.clone().into());
        }
        for job in &mut jobs {
            if let Some(misfit) = &misfits[scheme.class_of(job)] {
                job.state = JobState::Dropped { reason: misfit.to_string() };
            }
        }
        warnings.extend(
            misfits.iter().flatten().map(|misfit| format!("some jobs are left out: {misfit}")),
        );
        warnings.sort();
        warnings.dedup();
        Ok(SweepPlan { scheme, jobs, uploads, warnings })
    }

    /// Packs the projects, records the sweep, and begins to drive it.
    pub async fn launch_sweep(&self, plan: SweepPlan) -> Result<Sweep, Error> {
        let SweepPlan { scheme, jobs, uploads, .. } = plan;
        let mut packed = Vec::new();
        for upload in uploads {
            packed.push(match upload {
                Some(upload) => Some(Arc::new(blocking(|| upload.packed()).await?)),
                None => None,
            });
        }
        let id = RunId::random();
        let mut names = scheme.templates.iter().map(|(spec, _)| spec.name.clone());
        let name =
            names.next().flatten().filter(|first| names.all(|name| name.as_ref() == Some(first)));
        let results_dir = results_folder(&scheme.classes[0].recipe, &id)?;
        let heading =
            SweepHeading { id: id.clone(), name, created_at: self.clock.now(), results_dir };
        let record = SweepRecord { heading, open: true, scheme, roster: Roster::default(), jobs };
        let lock = self.first_lock(&id, Mode::WithinLimits)?;
        self.store.insert_sweep(&record)?;
        let engine = self.clone();
        Ok(Run::spawn(self, id, |bus, inbox| async move {
            let _lock = lock;
            Foreman::new(&engine, record, Mode::WithinLimits, packed)
                .drive(None, engine.relay(&bus), inbox)
                .await
        }))
    }

    /// Picks a sweep up where it was left, as [`attach`](Self::attach) does a run. No job that has
    /// ended is run again.
    pub fn attach_sweep(&self, sweep: &RunId, mode: Mode) -> Result<Sweep, Error> {
        let SweepRecord { scheme, jobs, roster, .. } = self.sweep_record(sweep)?;
        if !roster.cancelled
            && jobs.iter().any(|job| job.state == JobState::Queued)
            && !self.is_driven(sweep)
        {
            scheme.classes.iter().try_for_each(|class| secrets(&class.recipe).map(drop))?;
        }
        Ok(self.join_sweep(sweep, mode, None))
    }

    /// Attaches in order to wind down the jobs that run, and to drop the others.
    pub fn cancel_sweep(&self, sweep: &RunId) -> Result<Sweep, Error> {
        self.sweep_record(sweep)?;
        Ok(self.join_sweep(sweep, Mode::WithinLimits, Some(Request::Cancel)))
    }

    fn join_sweep(&self, sweep: &RunId, mode: Mode, mut request: Option<Request>) -> Sweep {
        let (engine, id) = (self.clone(), sweep.clone());
        Run::spawn(self, sweep.clone(), move |bus, mut inbox| async move {
            let mut relay = engine.relay(&bus);
            match relay.acquire(&id, mode, Meanwhile::usual(mode), &mut request, &mut inbox).await?
            {
                Some(_lock) => {
                    Foreman::new(&engine, engine.sweep_record(&id)?, mode, Vec::new())
                        .drive(request, relay, inbox)
                        .await
                }
                None => engine.sweep_status(&id),
            }
        })
    }

    fn sweep_record(&self, sweep: &RunId) -> Result<SweepRecord, Error> {
        self.store.sweep(sweep)?.ok_or_else(|| Error::NoSuchRun(sweep.to_string()))
    }

    /// The sweep that has this id, or that this run is a worker of.
    pub fn sweep_of(&self, id: &RunId) -> Result<Option<RunId>, Error> {
        Ok(self.store.sweep_of(id)?)
    }

    /// A sweep, as its record has it.
    pub fn sweep_status(&self, sweep: &RunId) -> Result<SweepStatus, Error> {
        let SweepRecord { heading, open, scheme, roster, jobs } = self.sweep_record(sweep)?;
        let workers = Vec::from_iter(
            self.store
                .workers(sweep)?
                .iter()
                .map(|(heading, state)| self.summarise(heading, state)),
        );
        let mut queued = jobs.iter().filter(|job| job.state == JobState::Queued);
        Ok(SweepStatus {
            driven: open && self.is_driven(sweep),
            id: heading.id,
            name: heading.name,
            created_at: heading.created_at,
            open,
            cancelled: roster.cancelled,
            limits: scheme.limits,
            limit_reached: roster.limit_reached,
            held_up: queued.find_map(|job| roster.stall(scheme.class_of(job))).map(String::from),
            estimated_spend: workers.iter().map(|worker| worker.estimated_spend).sum(),
            results_dir: heading.results_dir,
            jobs,
            workers,
        })
    }

    /// Every open sweep and the `recent` newest, newest first.
    pub fn sweeps(&self, recent: usize) -> Result<Vec<SweepStatus>, Error> {
        self.store.sweeps(recent)?.iter().map(|sweep| self.sweep_status(sweep)).collect()
    }

    /// A handle whose [events](Run::events) are the log of a sweep's job, as far as it is on this
    /// machine; of several attempts, the last. With `follow` they go on while that attempt does.
    pub fn job_log(&self, sweep: &RunId, number: usize, follow: bool) -> Result<Run<()>, Error> {
        let (engine, id) = (self.clone(), sweep.clone());
        let job = move |engine: &Self| {
            engine.store.job(&id, number)?.ok_or_else(|| Error::NoSuchRun(format!("{id}/{number}")))
        };
        let (first, id) = (job(self)?, sweep.clone());
        let folder = log_folder(&self.store, sweep, &first);
        let run = Run::spawn(self, sweep.clone(), move |bus, _| async move {
            let runs = |job: SweepJob| job.attempts == first.attempts && job.worker().is_some();
            while follow && runs(job(&engine)?) && engine.is_driven(&id) {
                tokio::time::sleep(engine.clock.beat()).await;
                bus.wake();
            }
            Ok(())
        });
        Ok(run.with_log_in(folder))
    }
}
