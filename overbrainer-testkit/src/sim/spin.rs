//! Notices a driver that spins. That takes no virtual time, so it would hang the simulation.

use std::cell::Cell;

use tokio::time::Instant;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use super::{Ms, SECOND, millis};

/// Far more steps and actions than the drivers of any scenario have in a second.
const MOST_A_SECOND: u32 = 2000;

thread_local! {
    /// The present second, and the steps in it.
    static STEPS: Cell<(Ms, u32)> = const { Cell::new((0, 0)) };
}

/// Counts what the drivers on this thread trace, and panics in one that does too much.
pub(super) struct SpinGuard(Instant);

impl SpinGuard {
    pub fn install() -> tracing::subscriber::DefaultGuard {
        STEPS.set((0, 0));
        tracing::subscriber::set_default(Self(Instant::now()))
    }
}

impl Subscriber for SpinGuard {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && metadata.target().ends_with("::driver")
    }

    fn event(&self, _: &Event<'_>) {
        let (now, (second, steps)) = (millis(self.0.elapsed()) / SECOND, STEPS.get());
        let steps = if second == now { steps + 1 } else { 1 };
        STEPS.set((now, steps));
        assert!(steps <= MOST_A_SECOND, "a driver spins in second {now}");
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
