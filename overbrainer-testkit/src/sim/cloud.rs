//! The handle on a simulated cloud.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use overbrainer_core::{Engine, Error, Marker, Offer, PodId, PodName, Rate, Usd};
use tokio::time::{Instant, timeout};

use super::process::Process;
use super::quotas::Quotas;
use super::session::NoTransport;
use super::world::World;
use super::{DAY, HOUR, Ms, millis};

/// The time of day at which each cloud is made.
const EPOCH: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// A [`Provider`](overbrainer_core::Provider) whose pods live in memory, on Tokio's clock, which
/// is best paused. Clones share one account, which can hold any number of runs and pods.
///
/// A pod boots within seconds. One that an engine made has a model of the real watchdog, and its
/// job takes ten minutes.
///
/// ```
/// use std::time::Duration;
/// use overbrainer_core::{JobSpec, Offer, Rate, Usd};
/// use overbrainer_testkit::sim::Cloud;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> anyhow::Result<()> {
/// # let home = tempfile::tempdir()?;
/// let mut offer = Offer::new("H100", Rate::per_hour(Usd::from_cents(300)));
/// offer.ends_itself = true;
/// let cloud = Cloud::new(vec![offer]);
///
/// let mut spec = JobSpec::new(".", "python train.py");
/// spec.provider = Cloud::NAME.into();
/// spec.max_hours = Some(Duration::from_secs(3600));
/// let status = cloud.engine(home.path())?.start(spec).await?.wait().await?;
///
/// assert!(status.succeeded());
/// assert_eq!(cloud.billing_pods(), []);
/// assert!(cloud.bill() < Usd::from_cents(55));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Cloud {
    shared: Arc<Shared>,
    /// The simulated process that calls through this handle.
    pub(super) caller: Option<Arc<Process>>,
    /// Set if its requests are counted and paced.
    pub(super) quotas: Option<Arc<Quotas>>,
}

struct Shared {
    world: Mutex<World>,
    epoch: Instant,
}

/// What a crashing process unwinds with.
pub(super) struct Crash;

impl Cloud {
    /// The name under which [`engine`](Self::engine) registers the cloud.
    pub const NAME: &str = "sim";

    /// A cloud without faults that sells `offers`.
    pub fn new(offers: Vec<Offer>) -> Self {
        Self::of(World { offers, rng: fastrand::Rng::with_seed(0), ..World::default() })
    }

    pub(super) fn of(world: World) -> Self {
        let shared = Shared { world: Mutex::new(world), epoch: Instant::now() };
        Self { shared: Arc::new(shared), caller: None, quotas: None }
    }

    /// An engine on the run store in `home` that rents from this cloud, and lives by its clock.
    pub fn engine(&self, home: &Path) -> Result<Engine, Error> {
        let engine = Engine::open_at(home)?.register(Self::NAME, self.clone(), NoTransport);
        Ok(engine.simulate(
            Instant::now(),
            EPOCH + self.shared.epoch.elapsed(),
            Arc::new(self.clone()),
        ))
    }

    /// Adds a pod that was made by other means.
    pub fn add_foreign_pod(&self, name: PodName, marker: Option<Marker>) -> PodId {
        self.with(|world| {
            let at = world.add(name, Offer::new("foreign", Rate::FREE), None, None);
            world.pods[at].marker = marker;
            world.pods[at].id.clone()
        })
    }

    /// The pods made through [`create`](overbrainer_core::Provider::create) that bill compute.
    pub fn billing_pods(&self) -> Vec<PodId> {
        self.with(|world| {
            let billing = world.pods.iter().filter(|pod| pod.run.is_some() && pod.bills());
            billing.map(|pod| pod.id.clone()).collect()
        })
    }

    /// What those pods, and their forerunners, have cost while they ran.
    pub fn bill(&self) -> Usd {
        let billed: u128 =
            self.with(|world| world.audit.ledgers.iter().map(|run| run.billed).sum());
        Usd::from_micros((billed / u128::from(HOUR)).try_into().unwrap_or(u64::MAX))
    }

    pub(super) fn time_of(at: Timestamp) -> Ms {
        millis(at.duration_since(EPOCH).unsigned_abs())
    }

    /// Looks at the world as it is now, and perhaps changes it.
    pub(super) fn with<T>(&self, change: impl FnOnce(&mut World) -> T) -> T {
        let mut world = self.shared.world.lock().unwrap_or_else(PoisonError::into_inner);
        world.advance(millis(self.shared.epoch.elapsed()));
        let outcome = change(&mut world);
        world.stir();
        outcome
    }

    /// Waits until `find` finds something about that pod, or about the way to it.
    pub(super) async fn until<T>(&self, pod: usize, find: impl Fn(&mut World) -> Option<T>) -> T {
        let bell = self.with(|world| world.pods[pod].bell.clone());
        loop {
            let (found, pause) = self.with(|world| {
                let own = if world.has_meshes {
                    world.next_event()
                } else {
                    world.pods[pod].next_event()
                };
                let events = [own, world.weather.next_change(world.now)];
                let next = events.into_iter().flatten().min();
                (find(world), next.map_or(DAY, |at| at.saturating_sub(world.now).clamp(1, DAY)))
            });
            if let Some(found) = found {
                return found;
            }
            let _ = timeout(Duration::from_millis(pause), bell.notified()).await;
        }
    }

    /// A place before or after an effect, at which the caller may crash. Unwinding ends its driver
    /// on the spot, whereas an aborted task could still take another step.
    pub(super) fn crash_point(&self, side: &str, effect: &str) {
        let Some(caller) = &self.caller else { return };
        let crashes = caller.has_crashed.load(Relaxed)
            || self.with(|world| {
                caller.show_up(world);
                world.points += 1;
                let crashes = world.crash_at == Some(world.points);
                if crashes {
                    world.note(format_args!("{caller} crashes {side} {effect}"));
                }
                crashes
            });
        if crashes {
            // Its other tasks live on until the unwinding reaches their owner.
            caller.has_crashed.store(true, Relaxed);
            std::panic::resume_unwind(Box::new(Crash));
        }
    }
}
