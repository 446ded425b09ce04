//! Runs many seeds side by side.

use std::num::NonZero;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Failure, Report, Scenario};

/// Plays each seed's `scenario` on one of `threads` threads, by default one for each core, and hands
/// its outcome to `judge`. No further seed is begun once that has returned false.
pub fn run_seeds(
    scenario: fn(u64) -> Scenario,
    seeds: Range<u64>,
    threads: Option<NonZero<usize>>,
    judge: impl Fn(Result<Report, Failure>) -> bool + Sync,
) {
    let threads = threads.or(std::thread::available_parallelism().ok()).map_or(1, NonZero::get);
    let next = AtomicU64::new(seeds.start);
    let take = || {
        let step = |seed: u64| (seed < seeds.end).then(|| seed + 1);
        next.fetch_update(Ordering::Relaxed, Ordering::Relaxed, step).ok()
    };
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                while let Some(seed) = take() {
                    if !judge(scenario(seed).run()) {
                        next.store(seeds.end, Ordering::Relaxed);
                    }
                }
            });
        }
    });
}
