//! Runpod's quotas of requests, behind the budget that the real provider keeps.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use overbrainer_core::ProviderError;
use overbrainer_runpod::Pacer;
use tokio::time::sleep;

use super::{Cloud, DAY, HOUR, MINUTE, Ms, SECOND};

const WINDOWS: [(&str, u32, Ms); 3] =
    [("minute", 180, MINUTE), ("hour", 3600, HOUR), ("day", 43_200, DAY)];

const ROUND_TRIP: Duration = Duration::from_millis(120);

#[derive(Default)]
pub(super) struct Quotas {
    pacer: Pacer,
    meter: Mutex<Meter>,
}

#[derive(Default)]
pub(super) struct Meter {
    /// For each window, which one of its length it is, and the requests in it.
    windows: [(Ms, u32); 3],
    pub requests: u32,
    /// Those that Runpod would have refused.
    pub over_quota: u32,
}

impl Meter {
    /// Counts a request, and returns the `RateLimit` header of its reply.
    fn count(&mut self, now: Ms) -> String {
        let (mut items, mut is_over) = (Vec::new(), false);
        for ((name, quota, length), (number, used)) in WINDOWS.into_iter().zip(&mut self.windows) {
            *used = if *number == now / length { *used + 1 } else { 1 };
            *number = now / length;
            is_over |= *used > quota;
            let rest = (length - now % length).div_ceil(SECOND);
            items.push(format!("\"{name}\";r={};t={rest}", quota.saturating_sub(*used)));
        }
        self.requests += 1;
        self.over_quota += u32::from(is_over);
        items.join(", ")
    }
}

impl Quotas {
    pub fn meter(&self) -> MutexGuard<'_, Meter> {
        self.meter.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Cloud {
    /// Spends one request, if this cloud counts them. An urgent one starts or ends billing.
    pub(super) async fn request(&self, is_urgent: bool) -> Result<(), ProviderError> {
        let Some(quotas) = &self.quotas else { return Ok(()) };
        let reply = async {
            let header = quotas.meter().count(self.with(|world| world.now));
            sleep(ROUND_TRIP).await;
            header
        };
        quotas.pacer.send(is_urgent, reply).await
    }

    /// What it costs to read a console, or to make sure that a pod is gone.
    pub(super) async fn read_twice(&self) -> Result<(), ProviderError> {
        let (first, second) = tokio::join!(biased; self.request(false), self.request(false));
        first.and(second)
    }
}
