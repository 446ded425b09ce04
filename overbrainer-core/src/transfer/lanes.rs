//! Runs the parts of a transfer side by side, retries them, and reports how far they are.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::stream::{FuturesUnordered, StreamExt};

use crate::engine::Bus;
use crate::remote::link::Hitch;
use crate::remote::workload::Fault;
use crate::report::{Progress, Transfer};

/// How many connections carry a transfer. sshd lets each have 2 MiB under way, so eight fill
/// 1 Gbit/s at a round trip of 80 ms.
pub(crate) const LANES: usize = 8;

/// How often a part is tried before its fault becomes the transfer's.
const TRIES: u32 = 3;

/// Does `work` for each part, [`LANES`] at a time, stopping at the first fault.
pub async fn each<'a, P, F>(parts: &'a [P], work: impl Fn(&'a P) -> F) -> Result<(), Fault>
where
    F: Future<Output = Result<(), Hitch>>,
{
    let (mut waiting, mut running) = (parts.iter(), FuturesUnordered::new());
    loop {
        while let Some(part) = (running.len() < LANES).then(|| waiting.next()).flatten() {
            running.push(insist(part, &work));
        }
        match running.next().await {
            Some(outcome) => outcome?,
            None => return Ok(()),
        }
    }
}

/// Puts the smallest of the last parts at the very end, so that no lane is left alone with a large one.
pub fn taper<P>(parts: &mut [P], size: impl Fn(&P) -> u64) {
    let from = parts.len().saturating_sub(2 * LANES);
    parts[from..].sort_by_key(|part| std::cmp::Reverse(size(part)));
}

/// One broken connection or flipped bit costs one part, and the other lanes go on.
async fn insist<'a, P, F>(part: &'a P, work: &impl Fn(&'a P) -> F) -> Result<(), Fault>
where
    F: Future<Output = Result<(), Hitch>>,
{
    let mut left = TRIES;
    loop {
        match work(part).await {
            Err(hitch @ Hitch::Garbled(_)) if left > 1 => {
                tracing::debug!(?hitch, "trying a part again");
                left -= 1;
            }
            // Only once: if the whole link is down, the driver should hear of it soon.
            Err(hitch @ Hitch::Fault(Fault::Link(_))) if left == TRIES => {
                tracing::debug!(?hitch, "trying a part again");
                left -= 1;
            }
            outcome => return Ok(outcome?),
        }
    }
}

/// Counts the bytes of a transfer that are in place.
#[derive(Clone)]
pub struct Meter {
    done: Arc<AtomicU64>,
    total: u64,
    shown: Option<(Transfer, Bus)>,
}

impl Meter {
    pub fn new(total: u64, shown: Option<(Transfer, Bus)>) -> Self {
        let meter = Self { done: Arc::default(), total, shown };
        meter.add(0);
        meter
    }

    pub fn done(&self) -> u64 {
        self.done.load(Relaxed)
    }

    pub fn add(&self, bytes: u64) {
        let done = self.done.fetch_add(bytes, Relaxed) + bytes;
        if let Some((transfer, bus)) = &self.shown {
            bus.progress(Progress {
                transfer: *transfer,
                done: done.min(self.total),
                total: self.total,
            });
        }
    }

    /// Counts bytes that are taken back unless they turn out to be right.
    pub fn tentative(&self) -> Tentative {
        Tentative { meter: self.clone(), bytes: 0 }
    }
}

pub struct Tentative {
    meter: Meter,
    bytes: u64,
}

impl Tentative {
    pub fn add(&mut self, bytes: usize) {
        self.bytes += bytes as u64;
        self.meter.add(bytes as u64);
    }

    pub fn confirm(mut self) {
        self.bytes = 0;
    }
}

impl Drop for Tentative {
    fn drop(&mut self) {
        self.meter.done.fetch_sub(self.bytes, Relaxed);
    }
}
