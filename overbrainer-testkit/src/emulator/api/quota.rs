//! One key's use of its request quota.

use std::time::{Duration, Instant};

use super::reply::Problem;
use crate::emulator::Quota;

const WINDOWS: [(&str, u64); 3] = [("minute", 60), ("hour", 3600), ("day", 86400)];

#[derive(Default)]
pub(in crate::emulator) struct Usage {
    /// For each window, when it closes and how many requests it has admitted.
    windows: [Option<(Instant, u32)>; 3],
}

impl Usage {
    /// Counts a request if every window has room. Also gives the headers that tell what is left.
    pub(super) fn admit(
        &mut self,
        quota: Quota,
        now: Instant,
    ) -> (Result<(), Problem>, [(&'static str, String); 2]) {
        let limits = [quota.minute, quota.hour, quota.day];
        let windows: [(Instant, u32); 3] = std::array::from_fn(|i| {
            self.windows[i]
                .filter(|(closes, _)| *closes > now)
                .unwrap_or((now + Duration::from_secs(WINDOWS[i].1), 0))
        });
        let full = (0..3).filter(|&i| windows[i].1 >= limits[i]).max_by_key(|&i| windows[i].0);
        let windows = windows.map(|(closes, used)| (closes, used + u32::from(full.is_none())));
        self.windows = windows.map(Some);

        let reset = |i: usize| (windows[i].0 - now).as_secs_f64().ceil() as u64;
        let left = [0, 1, 2]
            .map(|i| format!("\"{}\";r={};t={}", WINDOWS[i].0, limits[i] - windows[i].1, reset(i)));
        let policy =
            [0, 1, 2].map(|i| format!("\"{}\";q={};w={}", WINDOWS[i].0, limits[i], WINDOWS[i].1));
        let verdict = full.map_or(Ok(()), |i| Err(Problem::rate_limited(WINDOWS[i].0, reset(i))));
        (verdict, [("ratelimit", left.join(", ")), ("ratelimit-policy", policy.join(", "))])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_minute_reopens_but_the_hour_keeps_counting() {
        let quota = Quota { minute: 2, hour: 3, day: 100 };
        let (mut usage, start) = (Usage::default(), Instant::now());
        let admitted = [0, 1, 2, 60, 61, 3600]
            .map(|second| usage.admit(quota, start + Duration::from_secs(second)).0.is_ok());
        assert_eq!(admitted, [true, true, false, true, false, true]);
    }
}
