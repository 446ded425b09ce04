//! The loop that drives one run: step the lifecycle, save it, publish, and only then act.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::effects::Effects;
use super::handle::Inbox;
use super::{Backend, Bus, Engine, Error, Reporter};
use crate::contract::{CreateError, ProviderError};
use crate::lifecycle::{Action, Crew, Input, Member, Mode, News, Request, Task, Work};
use crate::remote::Launch;
use crate::report::{Event, RunEvent, RunPhase, RunStatus};
use crate::store::{DriverLock, Heading, Record, Seq, StoreError};
use crate::sweep::crowd::Crowd;

/// What a new driver starts from.
pub(super) struct Handover {
    pub lock: DriverLock,
    pub record: Record,
    pub launch: Launch,
    pub mode: Mode,
    pub requests: Vec<Request>,
    pub warnings: Vec<String>,
}

/// A node's input, with the number of the action that it ends, if it ends one. All go through one
/// queue, so what an action tells on its way always comes before its outcome.
pub(super) type Message = (Member, Input, Option<u64>);

/// What the effects of all nodes of a run share.
pub(super) struct Shared {
    pub engine: Engine,
    pub backend: Backend,
    /// As it was when the driver began.
    pub record: Record,
    pub account: Mutex<String>,
    pub launch: Launch,
    pub crowd: Arc<Crowd>,
    pub mode: Mode,
    pub reporter: Reporter,
    pub messages: mpsc::UnboundedSender<Message>,
}

struct InFlight {
    number: u64,
    action: (Member, Action),
    work: Fuse<BoxFuture<'static, ()>>,
}

struct Driver<'a> {
    engine: &'a Engine,
    heading: Heading,
    state: Crew,
    bus: Bus,
    shared: Arc<Shared>,
    /// Those of the nodes that are at work.
    effects: BTreeMap<Member, Arc<Effects>>,
    in_flight: Vec<InFlight>,
    started: u64,
    /// The last stored request that has been taken in.
    answered: Seq,
    /// The events that are not in the store yet, and why the last save failed.
    unsaved: Vec<RunEvent>,
    save_error: Option<StoreError>,
    /// The last member of which the store knows that its job may have started.
    launch_on_record: Option<Member>,
}

impl Engine {
    pub(super) async fn drive(
        &self,
        handover: Handover,
        bus: Bus,
        mut inbox: Inbox,
    ) -> Result<RunStatus, Error> {
        let Handover { lock: _lock, record, launch, mode, mut requests, warnings } = handover;
        let (heading, mut state) = (record.heading.clone(), record.state.clone());
        if !state.is_open() {
            return Ok(state.status(&heading, false, self.clock.now()));
        }
        let is_unset = |name: &&String| std::env::var(name).unwrap_or_default().is_empty();
        let unset = record.spec.secrets.iter().find(is_unset);
        state.lack(unset.filter(|_| launch.secrets.is_none()).cloned());
        let ((reporter, mut notices), (messages, mut outcomes)) =
            (Reporter::new(bus.clone()), mpsc::unbounded_channel());
        let shared = Arc::new(Shared {
            engine: self.clone(),
            backend: self.backend(&heading.provider)?.clone(),
            account: Mutex::new(record.account.clone()),
            record,
            crowd: launch.post.as_ref().map(|post| post.queue.crowd.clone()).unwrap_or_default(),
            launch,
            mode,
            reporter,
            messages,
        });
        let (effects, in_flight, started, answered, unsaved, save_error) = Default::default();
        let mut driver = Driver {
            engine: self,
            heading,
            launch_on_record: state.last_launched(),
            state,
            bus,
            shared,
            effects,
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
        driver.step(None, Input::Begin(mode, requests), warnings);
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
                Some(request) = inbox.recv() => driver.step(None, Input::Request(request), None),
                Some(notice) = notices.recv() => driver.step(None, Input::Tick, Some(notice)),
                Some((member, input, ended)) = outcomes.recv() => {
                    driver.in_flight.retain(|flight| Some(flight.number) != ended);
                    driver.step(Some(member), input, None);
                }
                () = self.clock.sleep_until(wake_at.unwrap_or_default()), if wake_at.is_some() => driver.step(None, Input::Tick, None),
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
            if request != Request::Yield || self.shared.mode == Mode::Background {
                self.step(None, Input::Request(request), None);
            }
        }
    }

    fn step(
        &mut self,
        member: Option<Member>,
        input: Input,
        notices: impl IntoIterator<Item = String>,
    ) {
        let (now, before) = (self.engine.clock.now(), self.state.clone());
        tracing::debug!(member, ?input);
        let notices = notices.into_iter().map(|message| (None, Event::Notice { message }));
        let events = notices.chain(self.state.step(now, member, input));
        let mut events = Vec::from_iter(events.map(|(node, event)| RunEvent {
            at: now,
            run: self.heading.id.clone(),
            node,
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
                events.push(RunEvent { at: now, run: self.heading.id.clone(), node: None, event });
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
            self.launch_on_record = self.state.last_launched();
        }
    }

    /// Makes what is in flight match what the state wants.
    fn act(&mut self) {
        let wanted = self.state.actions();
        self.in_flight.retain(|flight| wanted.contains(&flight.action));
        self.effects.retain(|member, _| self.state.member(*member).run_phase() != RunPhase::Done);
        for wanted in wanted {
            if self.in_flight.iter().any(|flight| flight.action == wanted) {
                continue;
            }
            let (member, action) = wanted.clone();
            tracing::debug!(member, ?action);
            let outcome = match (&action, &self.save_error) {
                // A pod that is not on record could be forgotten.
                (Action::Create(_), Some(error)) => {
                    let refusal = CreateError::Refused(ProviderError::Refused(error.to_string()));
                    std::future::ready(Input::Created(Err(refusal))).boxed()
                }
                // The next driver would delete a job that is not on record, or run it again.
                (Action::Pod(pod, Task::Work(Work::Start)), Some(error))
                    if self.launch_on_record < Some(member) =>
                {
                    let news = News::StartWithheld(error.to_string());
                    std::future::ready(Input::Pod(pod.clone(), news)).boxed()
                }
                _ => {
                    let new =
                        || Effects::new(&self.shared, member, self.state.member(member)).into();
                    let effects = self.effects.entry(member).or_insert_with(new).clone();
                    effects.perform(action, self.state.clone()).boxed()
                }
            };
            self.started += 1;
            let (number, messages) = (self.started, self.shared.messages.clone());
            let work = outcome.map(move |input| _ = messages.send((member, input, Some(number))));
            self.in_flight.push(InFlight { number, action: wanted, work: work.boxed().fuse() });
        }
    }
}
