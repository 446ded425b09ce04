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
use crate::status::RunStatus;
use crate::store::{DriverLock, Seq, StoreError};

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

/// Copies what drivers in other processes publish to a bus in this one.
struct Relay<'a> {
    engine: &'a Engine,
    run: &'a RunId,
    bus: &'a Bus,
    seen: Seq,
}

impl Relay<'_> {
    fn catch_up(&mut self) -> Result<(), StoreError> {
        let events = self.engine.store.events(self.run, self.seen)?;
        self.seen = events.last().map_or(self.seen, |(seq, _)| *seq);
        self.bus.publish(events.into_iter().map(|(_, event)| event));
        self.bus.wake();
        Ok(())
    }

    /// Waits a moment and passes on what the handle asks. False if that is to let go.
    async fn pause(&mut self, inbox: &mut Inbox) -> Result<bool, StoreError> {
        tokio::select! {
            biased;
            Some(request) = inbox.recv() => match request {
                Request::Interrupt | Request::Yield => return Ok(false),
                request => self.engine.store.request(self.run, request)?,
            },
            () = sleep(self.engine.clock.beat()) => {}
        }
        Ok(true)
    }
}

impl Engine {
    /// Picks a run up where it was left, after a detach or a crash.
    ///
    /// A run has one driver. One in [`Mode::Background`] is asked to hand over; any other is
    /// observed until it lets go. `Background` and `Reconcile` themselves leave a driven run alone.
    pub fn attach(&self, run: &RunId, mode: Mode) -> Result<Run, Error> {
        let record = self.record(run)?;
        let meanwhile = match mode {
            Mode::WithinLimits | Mode::Collect => Meanwhile::Claim,
            Mode::Background | Mode::Reconcile => Meanwhile::Leave,
        };
        if meanwhile == Meanwhile::Claim
            && record.state.will_launch()
            && !self.summarise(&record.heading, &record.state).driven
        {
            secrets(&record.spec)?;
        }
        Ok(self.join(run, mode, meanwhile, None))
    }

    /// Attaches in order to [cancel](crate::Control::cancel) the run.
    pub fn cancel(&self, run: &RunId) -> Result<Run, Error> {
        self.record(run)?;
        Ok(self.join(run, Mode::WithinLimits, Meanwhile::Claim, Some(Request::Cancel)))
    }

    /// Attaches in order to delete the run's pod.
    pub fn remove(&self, run: &RunId, removal: Removal) -> Result<Run, Error> {
        let state = self.record(run)?.state;
        let request = match removal {
            Removal::Safe if state.holds_results() => return Err(Error::Uncollected(run.clone())),
            Removal::Safe => Request::Remove,
            Removal::Discard => Request::Discard,
            Removal::Forget => Request::Forget,
        };
        Ok(self.join(run, Mode::Reconcile, Meanwhile::Wait, Some(request)))
    }

    /// Follows a run without driving it, for as long as some other process does.
    pub fn observe(&self, run: &RunId) -> Result<Run, Error> {
        self.record(run)?;
        let (engine, id) = (self.clone(), run.clone());
        Ok(Run::spawn(self, run.clone(), |bus, mut inbox| async move {
            let (mut relay, mut driven_at) =
                (Relay { engine: &engine, run: &id, bus: &bus, seen: 0 }, Instant::now());
            loop {
                let status = engine.status(&id)?;
                relay.catch_up()?;
                if status.driven {
                    driven_at = Instant::now();
                }
                let is_left =
                    !status.driven && (!status.wants_driver() || driven_at.elapsed() > HANDOVER);
                if is_left || !relay.pause(&mut inbox).await? {
                    return Ok(status);
                }
            }
        }))
    }

    /// The events and the log of a run, as far as they are on this machine.
    pub fn history(&self, run: &RunId) -> Result<Events, Error> {
        let bus = Bus::default();
        Relay { engine: self, run, bus: &bus, seen: 0 }.catch_up()?;
        bus.close();
        Ok(Events::new(run.clone(), &self.store.folder(run), &bus))
    }

    pub(super) fn join(
        &self,
        run: &RunId,
        mode: Mode,
        meanwhile: Meanwhile,
        request: Option<Request>,
    ) -> Run {
        let (engine, id) = (self.clone(), run.clone());
        Run::spawn(self, run.clone(), move |bus, inbox| async move {
            engine.take_over(&id, mode, meanwhile, request, bus, inbox).await
        })
    }

    async fn take_over(
        &self,
        run: &RunId,
        mode: Mode,
        meanwhile: Meanwhile,
        mut request: Option<Request>,
        bus: Bus,
        mut inbox: Inbox,
    ) -> Result<RunStatus, Error> {
        let mut relay = Relay { engine: self, run, bus: &bus, seen: 0 };
        let (folder, began, mut asked) = (self.store.folder(run), Instant::now(), None);
        let lock = loop {
            let lock = DriverLock::try_take(&folder, mode).map_err(StoreError::from)?;
            relay.catch_up()?;
            if let Some(lock) = lock {
                break lock;
            }
            if let Some(request) = request.take() {
                self.store.request(run, request)?;
            }
            let yielding =
                DriverLock::yielding_holder(&folder).filter(|_| meanwhile == Meanwhile::Claim);
            if yielding.is_some() && yielding != asked {
                self.store.request(run, Request::Yield)?;
                asked = yielding;
            }
            let leaves = meanwhile == Meanwhile::Leave && began.elapsed() > HANDOVER;
            if leaves || !relay.pause(&mut inbox).await? {
                return self.status(run);
            }
        };
        let record = self.record(run)?;
        let launch = Launch { upload: None, secrets: secrets(&record.spec).ok() };
        let handover = Handover {
            lock,
            record,
            launch,
            mode,
            requests: request.into_iter().collect(),
            warnings: Vec::new(),
        };
        self.drive(handover, bus, inbox).await
    }
}
