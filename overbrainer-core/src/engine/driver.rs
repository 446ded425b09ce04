//! The loop that drives one run: step the lifecycle, save it, publish, and only then act.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::effects::Effects;
use super::handle::Inbox;
use super::{Bus, Engine, Error, Reporter};
use crate::event::{Event, RunEvent};
use crate::lifecycle::{Action, Input, Lifecycle, Mode, News, Request, Task, Work};
use crate::provider::{CreateError, ProviderError};
use crate::remote::{Dialer, Launch, Remote};
use crate::status::RunStatus;
use crate::store::{DriverLock, Heading, Record, Seq, StoreError};
use crate::sweep::shift::Shifts;

/// What a new driver starts from.
pub(super) struct Handover {
    pub lock: DriverLock,
    pub record: Record,
    pub launch: Launch,
    pub mode: Mode,
    pub requests: Vec<Request>,
    pub warnings: Vec<String>,
}

/// An input, with the number of the action that it ends, if it ends one. All go through one queue,
/// so what an action tells on its way always comes before its outcome.
pub(super) type Message = (Input, Option<u64>);

struct InFlight {
    number: u64,
    action: Action,
    work: Fuse<BoxFuture<'static, ()>>,
}

struct Driver<'a> {
    engine: &'a Engine,
    heading: Heading,
    state: Lifecycle,
    mode: Mode,
    bus: Bus,
    effects: Arc<Effects>,
    messages: mpsc::UnboundedSender<Message>,
    in_flight: Vec<InFlight>,
    started: u64,
    /// The last stored request that has been taken in.
    answered: Seq,
    /// The events that are not in the store yet, and why the last save failed.
    unsaved: Vec<RunEvent>,
    save_error: Option<StoreError>,
    /// Whether the store knows that the job may have started.
    job_is_saved: bool,
}

impl Engine {
    pub(super) async fn drive(
        &self,
        handover: Handover,
        bus: Bus,
        mut inbox: Inbox,
    ) -> Result<RunStatus, Error> {
        let Handover { lock: _lock, record, mut launch, mode, mut requests, warnings } = handover;
        let (heading, state) = (record.heading.clone(), record.state.clone());
        if !state.is_open() {
            return Ok(state.status(&heading, false, self.clock.now()));
        }
        let backend = self.backend(&heading.provider)?.clone();
        let ((reporter, mut notices), (messages, mut outcomes)) =
            (Reporter::new(bus.clone()), mpsc::unbounded_channel());
        let post = launch.post.take();
        let mut workload = self.stand_in.clone().unwrap_or_else(|| {
            let dialer = Dialer {
                transport: backend.transport.clone(),
                credentials: record.credentials.clone(),
            };
            Arc::new(Remote::new(record.clone(), &self.store, dialer, launch, reporter.clone()))
        });
        let crowd = post.as_ref().map(|post| post.queue.crowd.clone()).unwrap_or_default();
        if let Some(post) = post {
            workload = Arc::new(Shifts(post, workload));
        }
        let effects =
            Effects::new(self, backend, record, workload, mode, reporter, messages.clone());
        let effects = Arc::new(effects.among(crowd));
        let (in_flight, started, answered, unsaved, save_error) = Default::default();
        let mut driver = Driver {
            engine: self,
            heading,
            job_is_saved: state.home().is_some(),
            state,
            mode,
            bus,
            effects,
            messages,
            in_flight,
            started,
            answered,
            unsaved,
            save_error,
        };

        // A request to yield was meant for an earlier driver.
        requests.splice(
            ..0,
            driver.stored_requests().into_iter().filter(|request| *request != Request::Yield),
        );
        driver.step(Input::Begin(mode, requests), warnings);
        // Kept across rounds, so that a stream of news cannot hold requests back.
        let mut beat = Instant::now() + self.clock.beat();
        while !driver.in_flight.is_empty() {
            let wake_at = driver.state.wake_at();
            let in_flight = &mut driver.in_flight;
            let work = poll_fn(|context| {
                in_flight.iter_mut().for_each(|flight| _ = flight.work.poll_unpin(context));
                Poll::<()>::Pending
            });
            tokio::select! {
                biased;
                Some(request) = inbox.recv() => driver.step(Input::Request(request), None),
                Some(notice) = notices.recv() => driver.step(Input::Tick, Some(notice)),
                Some((input, ended)) = outcomes.recv() => {
                    driver.in_flight.retain(|flight| Some(flight.number) != ended);
                    driver.step(input, None);
                }
                () = self.clock.sleep_until(wake_at.unwrap_or_default()), if wake_at.is_some() => driver.step(Input::Tick, None),
                () = sleep_until(beat) => {
                    beat = Instant::now() + self.clock.beat();
                    driver.on_beat();
                }
                () = work => {}
            }
        }
        Ok(driver.state.status(&driver.heading, false, self.clock.now()))
    }
}

impl Driver<'_> {
    fn stored_requests(&mut self) -> Vec<Request> {
        self.engine.store.take_requests(&self.heading.id, &mut self.answered)
    }

    /// Takes in the requests of other processes, and lets a record that fell behind catch up.
    fn on_beat(&mut self) {
        if self.save_error.is_some() {
            self.save();
        }
        for request in self.stored_requests() {
            if request != Request::Yield || self.mode == Mode::Background {
                self.step(Input::Request(request), None);
            }
        }
    }

    fn step(&mut self, input: Input, notices: impl IntoIterator<Item = String>) {
        let (now, before) = (self.engine.clock.now(), self.state.clone());
        tracing::debug!(?input);
        let notices = notices.into_iter().map(|message| Event::Notice { message });
        let events = notices.chain(self.state.step(now, input));
        let mut events = Vec::from_iter(events.map(|event| RunEvent {
            at: now,
            run: self.heading.id.clone(),
            event,
        }));
        self.unsaved.extend(events.iter().cloned());
        if self.state != before || !self.unsaved.is_empty() || self.save_error.is_some() {
            // Ending a pod must not depend on room in the store, so the run goes on without it.
            let was_saved = self.save_error.is_none();
            self.save();
            if let Some(error) = self.save_error.as_ref().filter(|_| was_saved) {
                let message = format!("the run's record is falling behind: {error}");
                let event = Event::Notice { message };
                events.push(RunEvent { at: now, run: self.heading.id.clone(), event });
            }
        }
        self.bus.publish(events);
        self.act();
    }

    fn save(&mut self) {
        let store = &self.engine.store;
        self.save_error =
            store.save(&self.heading.id, &self.state, &self.unsaved, self.answered).err();
        if self.save_error.is_none() {
            self.unsaved.clear();
            self.job_is_saved = self.state.home().is_some();
        }
    }

    /// Makes what is in flight match what the state wants.
    fn act(&mut self) {
        let wanted = self.state.actions();
        self.in_flight.retain(|flight| wanted.contains(&flight.action));
        for action in wanted {
            if self.in_flight.iter().any(|flight| flight.action == action) {
                continue;
            }
            tracing::debug!(?action);
            let outcome = match (&action, &self.save_error) {
                // A pod that is not on record could be forgotten.
                (Action::Create(_), Some(error)) => {
                    let refusal = CreateError::Refused(ProviderError::Refused(error.to_string()));
                    std::future::ready(Input::Created(Err(refusal))).boxed()
                }
                // The next driver would delete a job that is not on record, or run it again.
                (Action::Pod(pod, Task::Work(Work::Start)), Some(error)) if !self.job_is_saved => {
                    let news = News::StartWithheld(error.to_string());
                    std::future::ready(Input::Pod(pod.clone(), news)).boxed()
                }
                _ => self.effects.clone().perform(action.clone(), self.state.clone()).boxed(),
            };
            self.started += 1;
            let (number, messages) = (self.started, self.messages.clone());
            let work = outcome.map(move |input| _ = messages.send((input, Some(number))));
            self.in_flight.push(InFlight { number, action, work: work.boxed().fuse() });
        }
    }
}
