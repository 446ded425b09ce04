//! Makes requests wait for the [`Budget`], in order of arrival.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use overbrainer_core::{ProviderError, span};
use reqwest::header::{HeaderMap, HeaderValue};
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::budget::{Budget, Priority, Report};

/// Long enough to sit out the minute window, but no other.
const PATIENCE: Duration = Duration::from_secs(70);

/// By Tokio's clock, which is the system's unless a test has paused it.
fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

pub(crate) struct Gate {
    budget: Mutex<Budget>,
    /// One per priority. Tokio's lock is fair, so no pod's polls starve.
    queues: [tokio::sync::Mutex<()>; 2],
    settled: Notify,
}

/// The right to send one request. Dropping it settles that request, with or without a reply.
pub(crate) struct Ticket<'a> {
    gate: &'a Gate,
    sent: Instant,
    report: Option<Report>,
}

impl Gate {
    pub fn new() -> Self {
        let budget = Mutex::new(Budget::new(now()));
        Self { budget, queues: Default::default(), settled: Notify::new() }
    }

    pub async fn enter(&self, priority: Priority) -> Result<Ticket<'_>, ProviderError> {
        let turn = async {
            let _head = self.queues[priority as usize].lock().await;
            loop {
                let (news, now) = (self.settled.notified(), now());
                let verdict = self.budget().admit(now, priority);
                match verdict {
                    Ok(()) => return Ok(Ticket { gate: self, sent: now, report: None }),
                    Err(wait) if wait > PATIENCE => return Err(format!("in {}", span(wait))),
                    Err(wait) => drop(timeout(wait, news).await),
                }
            }
        };
        timeout(PATIENCE, turn).await.unwrap_or_else(|_| Err("later".into())).map_err(|when| {
            ProviderError::Unavailable(format!(
                "too little is left of this account's quota of Runpod requests; try again {when}"
            ))
        })
    }

    fn budget(&self) -> MutexGuard<'_, Budget> {
        self.budget.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Ticket<'_> {
    pub fn answered(mut self, report: Report) {
        self.report = Some(report);
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.gate.budget().settle(self.sent, now(), self.report.as_ref());
        self.gate.settled.notify_waiters();
    }
}

/// The pacing of requests by itself, for a simulated cloud to stand behind.
#[doc(hidden)]
pub struct Pacer(Gate);

impl Default for Pacer {
    fn default() -> Self {
        Self(Gate::new())
    }
}

impl Pacer {
    /// Waits for its turn and then for `reply`, which gives a `RateLimit` header.
    pub async fn send(
        &self,
        is_urgent: bool,
        reply: impl Future<Output = String>,
    ) -> Result<(), ProviderError> {
        let ticket =
            self.0.enter(if is_urgent { Priority::Urgent } else { Priority::Poll }).await?;
        let mut headers = HeaderMap::new();
        if let Ok(left) = HeaderValue::from_str(&reply.await) {
            headers.insert("ratelimit", left);
        }
        ticket.answered(Report::read(200, &headers));
        Ok(())
    }
}
