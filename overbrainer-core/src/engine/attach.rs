//! Joining a run that exists: as its driver if it has none, and as an observer until then.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::driver::Handover;
use super::handle::Inbox;
use super::plan::secrets;
use super::{Bus, Engine, Error, Events, Run};
use crate::ids::RunId;
use crate::lifecycle::{Mode, Request};
use crate::remote::Launch;
use crate::store::{DriverLock, Record, Seq, StoreError};

/// How long a lock must stay taken, or free, to be believed. Drivers hand over within that time.
const HANDOVER: Duration = Duration::from_secs(1);

/// How to get rid of a run's pod.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Removal {
    /// Only if it holds no results that have not been collected.
    Safe,
    /// Results and all.
    Discard,
    /// Close the record and leave the provider alone, for a pod that can no longer be seen.
    Forget,
}

/// What to do while another process drives the run.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Meanwhile {
    /// Observe, and ask a background driver to hand over.
    Claim,
    /// Observe until it is done.
    Wait,
    /// Leave the run to it.
    Leave,
}

impl Meanwhile {
    pub fn usual(mode: Mode) -> Self {
        match mode {
            Mode::WithinLimits | Mode::Collect => Self::Claim,
            Mode::Background | Mode::Reconcile => Self::Leave,
        }
    }
}

/// Copies what is published through the store to a bus in this process.
pub(super) struct Relay<'a> {
    engine: &'a Engine,
    bus: &'a Bus,
    seen: Seq,
}

impl Relay<'_> {
    pub fn catch_up(&mut self, run: &RunId) -> Result<(), StoreError> {
        let events = self.engine.store.events(run, self.seen)?;
        self.seen = events.last().map_or(self.seen, |(seq, _)| *seq);
        self.bus.catch_up(events.into_iter().map(|(_, event)| event));
        Ok(())
    }

    /// Waits a moment and passes on what the handle asks. False if that is to let go.
    async fn pause(&mut self, run: &RunId, inbox: &mut Inbox) -> Result<bool, StoreError> {
        tokio::select! {
            biased;
            Some(request) = inbox.recv() => match request {
                Request::Interrupt | Request::Yield => return Ok(false),
                request => self.engine.store.request(run, request)?,
            },
            () = sleep(self.engine.clock.beat()) => {}
        }
        Ok(true)
    }

    /// Observes until the lock can be taken, or is no longer wanted. If another process holds it,
    /// `request` is left for that one.
    pub async fn acquire(
        &mut self,
        run: &RunId,
        mode: Mode,
        meanwhile: Meanwhile,
        request: &mut Option<Request>,
        inbox: &mut Inbox,
    ) -> Result<Option<DriverLock>, StoreError> {
        let store = &self.engine.store;
        let (folder, began, mut asked) = (store.folder(run), Instant::now(), None);
        loop {
            let lock = DriverLock::try_take(&folder, mode)?;
            self.catch_up(run)?;
            if lock.is_some() {
                return Ok(lock);
            }
            if let Some(request) = request.take() {
                store.request(run, request)?;
            }
            let yielding =
                DriverLock::yielding_holder(&folder).filter(|_| meanwhile == Meanwhile::Claim);
            if yielding.is_some() && yielding != asked {
                store.request(run, Request::Yield)?;
                asked = yielding;
            }
            let leaves = meanwhile == Meanwhile::Leave && began.elapsed() > HANDOVER;
            if leaves || !self.pause(run, inbox).await? {
                return Ok(None);
            }
        }
    }
}

impl Engine {
    /// Picks a run up where it was left, after a detach or a crash.
    ///
    /// A run has one driver. One in [`Mode::Background`] is asked to hand over; any other is
    /// observed until it lets go. `Background` and `Reconcile` themselves leave a driven run alone.
    pub fn attach(&self, run: &RunId, mode: Mode) -> Result<Run, Error> {
        let (record, meanwhile) = (self.single(run)?, Meanwhile::usual(mode));
        if meanwhile == Meanwhile::Claim
            && record.state.will_launch()
            && !self.summarise(&record.heading, &record.state).driven
        {
            secrets(&record.spec)?;
        }
        Ok(self.join(run, mode, meanwhile, None, None))
    }

    /// Attaches in order to [cancel](crate::Control::cancel) the run.
    pub fn cancel(&self, run: &RunId) -> Result<Run, Error> {
        self.single(run)?;
        Ok(self.join(run, Mode::WithinLimits, Meanwhile::Claim, Some(Request::Cancel), None))
    }

    /// Attaches in order to delete the run's pod.
    pub fn remove(&self, run: &RunId, removal: Removal) -> Result<Run, Error> {
        let Record { state, heading, .. } = self.record(run)?;
        let request = match removal {
            Removal::Safe if state.holds_results() => {
                return Err(Error::Uncollected {
                    run: run.clone(),
                    whole: heading.sweep.unwrap_or(heading.id),
                });
            }
            Removal::Safe => Request::Remove,
            Removal::Discard => Request::Discard,
            Removal::Forget => Request::Forget,
        };
        Ok(self.join(run, Mode::Reconcile, Meanwhile::Wait, Some(request), None))
    }

    /// Follows a run without driving it, for as long as some other process does.
    pub fn observe(&self, run: &RunId) -> Result<Run, Error> {
        self.record(run)?;
        let (engine, id) = (self.clone(), run.clone());
        Ok(Run::spawn(self, run.clone(), |bus, mut inbox| async move {
            let (mut relay, mut driven_at) = (engine.relay(&bus), Instant::now());
            loop {
                let status = engine.status(&id)?;
                relay.catch_up(&id)?;
                if status.driven {
                    driven_at = Instant::now();
                }
                let is_left =
                    !status.driven && (!status.wants_driver() || driven_at.elapsed() > HANDOVER);
                if is_left || !relay.pause(&id, &mut inbox).await? {
                    return Ok(status);
                }
            }
        }))
    }

    /// The events and the log of a run, as far as they are on this machine.
    pub fn history(&self, run: &RunId) -> Result<Events, Error> {
        let bus = Bus::default();
        self.relay(&bus).catch_up(run)?;
        bus.close();
        Ok(Events::new(run.clone(), &self.store.folder(run), &bus))
    }

    pub(super) fn relay<'a>(&'a self, bus: &'a Bus) -> Relay<'a> {
        Relay { engine: self, bus, seen: 0 }
    }

    /// The record of a run that is no sweep's worker.
    fn single(&self, run: &RunId) -> Result<Record, Error> {
        let record = self.record(run)?;
        record.heading.sweep.clone().map_or(Ok(record), |sweep| Err(Error::Sweep(sweep)))
    }

    pub(super) fn join(
        &self,
        run: &RunId,
        mode: Mode,
        meanwhile: Meanwhile,
        mut request: Option<Request>,
        launch: Option<Launch>,
    ) -> Run {
        let (engine, id) = (self.clone(), run.clone());
        Run::spawn(self, run.clone(), move |bus, mut inbox| async move {
            let Some(lock) =
                engine.relay(&bus).acquire(&id, mode, meanwhile, &mut request, &mut inbox).await?
            else {
                return engine.status(&id);
            };
            let record = engine.record(&id)?;
            let launch = launch.unwrap_or_else(|| Launch {
                secrets: secrets(&record.spec).ok(),
                ..Launch::default()
            });
            let handover = Handover {
                lock,
                record,
                launch,
                mode,
                requests: request.into_iter().collect(),
                warnings: Vec::new(),
            };
            engine.drive(handover, bus, inbox).await
        })
    }
}
