//! The simulated cloud's API, with its faults.

use std::fmt::Debug;
use std::time::Duration;

use async_trait::async_trait;
use overbrainer_core::{
    Console, CreateError, GpuSpec, Needs, Offer, PodId, PodInfo, PodName, PodRequest, Provider,
    ProviderError, Rate, Site, Usd,
};
use tokio::time::sleep;

use super::audit::{Actor, Visit, money};
use super::placement::size_of;
use super::pod::Power;
use super::weather::Spell;
use super::world::{World, folder_of};
use super::{Cloud, Ms, SECOND, millis, spread};

/// The time that a request, and its answer, are on their way.
const LATENCY: Duration = Duration::from_millis(60);

/// What becomes of a call.
enum Fate {
    Answered,
    /// It fails after that long, with or without having taken effect.
    TimesOut {
        after: Ms,
        takes_effect: bool,
    },
    Unauthorized,
}

fn expired() -> ProviderError {
    ProviderError::Unauthorized("the key has expired".into())
}

impl World {
    fn fate(&mut self, error_chance: u8) -> Fate {
        self.audit.rebuffs += u32::from(self.weather.blocks_clients(self.now));
        let cut_off =
            [Spell::Outage, Spell::Offline].iter().any(|spell| self.weather.has(*spell, self.now));
        if cut_off || self.chance(error_chance) {
            let after = spread(&mut self.rng, 100, 15 * SECOND);
            self.audit.thwarted_until = self.audit.thwarted_until.max(self.now + after);
            Fate::TimesOut { after, takes_effect: !cut_off && self.rng.bool() }
        } else if self.weather.has(Spell::ExpiredKey, self.now) {
            Fate::Unauthorized
        } else {
            Fate::Answered
        }
    }

    /// The pod that a client wants to change.
    fn touch(&mut self, id: &PodId) -> Option<usize> {
        let at = self.find(id)?;
        if self.pods[at].run.is_none() {
            self.violate(format!("promise 3: someone else's {id} was touched"));
        }
        Some(at).filter(|at| !self.pods[*at].is_deleted())
    }

    fn reveal(&mut self, at: usize) -> Option<PodInfo> {
        let info = self.pods[at].info(self.now);
        // Whoever knows of one member of a cluster knows of all.
        for mate in self.mates(at) {
            let file = &mut self.audit.files[mate];
            file.is_on_record |= info.is_some() && !self.store_full;
            file.revealed = file.revealed.or(info.as_ref().map(|_| self.now));
        }
        if info.is_none() && !self.store_full {
            self.audit.files[at].seen_gone.get_or_insert(self.now);
        }
        info
    }

    /// Notes that compute is about to be billed for that pod.
    fn begin_spending(&mut self, at: usize, asked_for: bool) {
        let Some(run) = self.pods[at].run else { return };
        let is_visit =
            self.folders[self.pods[at].folder].own.started || self.pods[at].boots > 0 || asked_for;
        self.audit.files[at].visit = is_visit.then_some(Visit { since: self.now, asked_for });
        if (self.audit.is_past_deadline(run, self.now) || self.audit.is_past_cap(run)) && !asked_for
        {
            self.violate(format!("promise 1: pod-{at} was started past a limit, unasked"));
        }
    }

    /// Takes a create call. Returns how long its answer takes, and the pod that it names.
    fn take_order(
        &mut self,
        request: &PodRequest,
        collects: bool,
    ) -> (Ms, Result<usize, CreateError>) {
        let run = self.audit.ledger_of(&request.marker, self.now);
        if size_of(request) == 0 {
            let (delay, found) = match self.fate(self.weather.api_error) {
                Fate::Answered => (300, self.member(request)),
                Fate::Unauthorized => (100, None),
                // The provider tries again by itself.
                Fate::TimesOut { after, .. } => {
                    (after, self.member(request).filter(|_| !self.weather.blocks_clients(self.now)))
                }
            };
            return (delay, found.ok_or_else(|| CreateError::NoCapacity("no such member".into())));
        }
        self.forgive_unseen(run);
        if let Some(refusal) = self.refusal(request) {
            return (300, Err(refusal));
        }
        let price = self.billed_price(request.offer.price);
        let (delay, pods, error) = match self.fate(self.weather.unclear_create) {
            Fate::Unauthorized => (100, 0, Some(CreateError::Refused(expired()))),
            Fate::TimesOut { after, takes_effect } => {
                let pods = if takes_effect { self.rng.u8(1..=2) } else { 0 };
                let pods = if self.weather.always_twins { 2 } else { pods };
                (after, pods, Some(CreateError::OutcomeUnknown("the create call timed out".into())))
            }
            Fate::Answered if self.chance(self.weather.no_capacity) => {
                (300, 0, Some(CreateError::NoCapacity("sold out".into())))
            }
            Fate::Answered => (self.rng.u64(200..2 * SECOND), 1, None),
        };
        // A call that timed out can still be at work.
        let latest = if error.is_some() { delay + 10 * SECOND } else { delay };
        let is_collector =
            folder_of(request).is_some_and(|it| !it.ends_with(request.name.as_str()));
        let first = self.pods.len();
        for _ in 0..pods {
            let born = self.now + self.rng.u64(1..=latest);
            self.make_all(request, born, price);
        }
        for at in first..self.pods.len() {
            self.audit.files[at].is_twin = pods > 1;
            self.audit.files[at].is_unclear = error.is_some();
            self.begin_spending(at, collects && is_collector);
        }
        self.audit.rebuffs += u32::from(error.is_some() || price > request.offer.price);
        (delay, error.map_or_else(|| Ok(first), Err))
    }
}

impl Cloud {
    fn is_stranger(&self) -> bool {
        self.caller.as_ref().is_some_and(|caller| caller.is_stranger)
    }

    fn collects(&self) -> bool {
        self.caller.as_ref().is_none_or(|caller| caller.collects)
    }

    /// Makes one call, which has its effect halfway.
    async fn call<T: Debug>(
        &self,
        name: &str,
        effect: impl FnOnce(&mut World) -> Result<T, ProviderError>,
    ) -> Result<T, ProviderError> {
        self.crash_point("before", name);
        self.request(matches!(name, "delete" | "park" | "resume" | "postpone")).await?;
        sleep(LATENCY).await;
        let (delay, answer) = self.with(|world| {
            let (delay, answer) = match world.fate(world.weather.api_error) {
                Fate::Answered => (0, effect(world)),
                Fate::Unauthorized => (0, Err(expired())),
                Fate::TimesOut { after, takes_effect } => {
                    takes_effect.then(|| effect(world));
                    (after, Err(ProviderError::Unavailable("the cloud timed out".into())))
                }
            };
            world.note(format_args!("{name}: {answer:?}"));
            (delay, answer)
        });
        sleep(LATENCY.max(Duration::from_millis(delay))).await;
        self.crash_point("after", name);
        answer
    }
}

#[async_trait]
impl Provider for Cloud {
    fn account(&self) -> Result<String, ProviderError> {
        Ok(if self.is_stranger() { "another account" } else { "the account" }.into())
    }

    async fn offers(&self, needs: &Needs) -> Result<Vec<Offer>, ProviderError> {
        self.call("offers", |_| Ok(())).await?;
        let mut offers = self.with(|world| world.offers.clone());
        for offer in &mut offers {
            offer.network.take_if(|_| needs.pods < 2);
            // So that a launcher's share of the money differs from a worker's.
            if needs.pods > 1 && needs.gpu == [GpuSpec::NONE] {
                offer.price = Rate::per_hour(Usd::from_micros(offer.price.hourly().micros() / 10));
            }
        }
        Ok(offers)
    }

    fn site(&self, name: &PodName) -> Site {
        let [folder, scratch, cache] =
            ["work", "scratch", "cache"].map(|top| format!("/{top}/{name}"));
        Site { folder, scratch, cache, script: String::new() }
    }

    async fn create(&self, request: &PodRequest) -> Result<PodInfo, CreateError> {
        if self.is_stranger() {
            self.with(|world| world.audit.rebuffs += 1);
            return Err(CreateError::Refused(ProviderError::NoCredit("no credit".into())));
        }
        // From here until a clear answer, the client must take it that the call made a pod.
        let (run, reserve) = self.with(|world| {
            let run = world.audit.ledger_of(&request.marker, world.now);
            let price = request.offer.total_price().times(size_of(request).max(1).into());
            let reserve = money(price, millis(world.audit.spec.boot_timeout));
            world.audit.ledgers[run].doubted += reserve;
            (run, reserve)
        });
        self.crash_point("before", "create");
        self.request(true).await.map_err(CreateError::Refused)?;

        let (delay, outcome) = self.with(|world| world.take_order(request, self.collects()));
        self.crash_point("during", "create");
        sleep(Duration::from_millis(delay)).await;
        self.crash_point("after", "create");
        self.with(|world| {
            world.note(format_args!("create {}: {outcome:?}", request.name));
            if !matches!(outcome, Err(CreateError::OutcomeUnknown(_))) {
                world.audit.ledgers[run].doubted -= reserve;
            }
            let vanished = || CreateError::OutcomeUnknown("the pod vanished".into());
            world.reveal(outcome?).ok_or_else(vanished)
        })
    }

    async fn inspect(&self, pod: &PodId) -> Result<Option<PodInfo>, ProviderError> {
        let find = |world: &World| world.find(pod).filter(|_| !self.is_stranger());
        let look = |world: &mut World| Ok(find(world).and_then(|at| world.reveal(at)).map(Brief));
        let info = self.call("inspect", look).await?;
        if info.is_none() {
            self.read_twice().await?;
        }
        Ok(info.map(|Brief(info)| info))
    }

    async fn console(&self, _: &PodId) -> Result<Console, ProviderError> {
        self.read_twice().await.map(|()| Console::default())
    }

    async fn postpone(&self, pod: &PodId, backstop: Duration) -> Result<(), ProviderError> {
        self.call("postpone", |world| {
            let at = world.touch(pod).filter(|_| !self.is_stranger());
            let at = at.ok_or_else(|| ProviderError::Refused(format!("{pod} is unknown")))?;
            let pod = &mut world.pods[at];
            pod.backstop = pod.backstop.map(|_| world.now + millis(backstop));
            pod.bell.notify_waiters();
            Ok(())
        })
        .await
    }

    async fn list(&self) -> Result<Vec<PodInfo>, ProviderError> {
        let list = |world: &mut World| {
            world.note_lost_answers();
            let is_listed = |at: &usize| world.pods[*at].listed <= world.now && !self.is_stranger();
            let listed = Vec::from_iter((0..world.pods.len()).filter(is_listed));
            Ok(Vec::from_iter(
                listed
                    .into_iter()
                    .filter_map(|at| world.pods[at].info(world.now).and_then(|_| world.reveal(at)))
                    .map(Brief),
            ))
        };
        Ok(self.call("list", list).await?.into_iter().map(|Brief(info)| info).collect())
    }

    async fn delete(&self, pod: &PodId) -> Result<(), ProviderError> {
        self.call("delete", |world| {
            if let Some(at) = world.touch(pod).filter(|_| !self.is_stranger()) {
                world.delete(at, Actor::Client);
            }
            Ok(())
        })
        .await
    }

    async fn park(&self, pod: &PodId) -> Result<(), ProviderError> {
        self.call("park", |world| {
            let at = world.touch(pod).filter(|_| !self.is_stranger());
            match at.is_some_and(|at| world.try_park(at, Actor::Client)) {
                true => Ok(()),
                false => Err(ProviderError::Refused(format!("{pod} cannot be stopped"))),
            }
        })
        .await
    }

    async fn resume(&self, pod: &PodId, backstop: Duration) -> Result<(), ProviderError> {
        self.call("resume", |world| {
            let at = world.touch(pod).filter(|_| !self.is_stranger());
            let at = at.filter(|at| matches!(world.pods[*at].power, Power::Stopped));
            let at = at.ok_or_else(|| ProviderError::Refused(format!("{pod} is not stopped")))?;
            if world.weather.has(Spell::StartsRefused, world.now) {
                return Err(ProviderError::NoCapacity("its host's GPUs are taken".into()));
            }
            world.begin_spending(at, self.collects());
            world.power_on(at);
            world.pods[at].backstop = world.has_timer.then(|| world.now + millis(backstop));
            Ok(())
        })
        .await
    }
}

/// A pod as the trace shows it.
struct Brief(PodInfo);

impl Debug for Brief {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let state = format!("{:?}", self.0.state);
        write!(f, "{} {}", self.0.id, state.split('(').next().unwrap_or_default())
    }
}
