//! Lets the workers of a large sweep share a provider's quota of requests.
//!
//! Runpod takes one request a second over an hour. A pod by itself is looked at some twenty times
//! while it boots, which two hundred cannot be.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::Semaphore;

/// This many pods are treated as if each were alone.
const FEW: u32 = 4;

/// What each further booting pod adds to the pause between looks at any of them.
const PAUSE_PER_POD: Duration = Duration::from_millis(750);

pub(crate) struct Crowd {
    booting: AtomicU32,
    /// Turns to see that a deleted pod is gone. Its billing has ended, so that can wait here, where
    /// no request times out.
    pub confirmations: Semaphore,
}

/// Counts a pod as booting until it is dropped.
pub(crate) struct Booting<'a>(&'a Crowd);

impl Default for Crowd {
    fn default() -> Self {
        Self { booting: 0.into(), confirmations: Semaphore::new(FEW as usize) }
    }
}

impl Crowd {
    pub fn boot(&self) -> Booting<'_> {
        self.booting.fetch_add(1, Relaxed);
        Booting(self)
    }

    /// The least pause between two looks at a booting pod.
    pub fn pause(&self) -> Duration {
        PAUSE_PER_POD * self.booting.load(Relaxed).saturating_sub(FEW)
    }
}

impl Drop for Booting<'_> {
    fn drop(&mut self) {
        self.0.booting.fetch_sub(1, Relaxed);
    }
}
