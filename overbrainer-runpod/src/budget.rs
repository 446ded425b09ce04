//! When the next request may be sent. Pure: the time is passed in.

use std::time::{Duration, Instant};

use reqwest::header::HeaderMap;

/// The quotas in Runpod's documentation, which hold until a reply states the account's own.
const USUAL: [(&str, u32, u32); 3] =
    [("minute", 180, 60), ("hour", 3600, 3600), ("day", 43_200, 86_400)];

/// How many requests may be under way before any reply has told what is left.
const BLIND: u32 = 8;

/// Enough to create, stop and delete a hundred pods.
const LARGEST_RESERVE: u32 = 300;

/// Whether a request may use the reserve.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Priority {
    /// It only reads, and can wait.
    Poll,
    /// It starts or ends billing.
    Urgent,
}

struct Window {
    name: String,
    quota: u32,
    length: Duration,
    /// Not counting the requests that are under way.
    left: u32,
    resets: Instant,
    /// When a reply last stated `left`. Until one does, it is our own count.
    reported: Option<Instant>,
}

impl Window {
    fn new(name: &str, quota: u32, seconds: u32, now: Instant) -> Self {
        let length = Duration::from_secs(seconds.into());
        Self { name: name.into(), quota, length, left: quota, resets: now + length, reported: None }
    }

    fn wait(&self, now: Instant, priority: Priority, flying: u32, idle: Duration) -> Duration {
        let left = self.left.saturating_sub(flying);
        let rest = self.resets.saturating_duration_since(now);
        let reserve = self.quota.div_ceil(5).min(LARGEST_RESERVE).min(self.quota / 2);
        match (priority, left.saturating_sub(reserve)) {
            // A mere guess never keeps a pod billing.
            (Priority::Urgent, _) if left > 0 || self.reported.is_none() => Duration::ZERO,
            (_, 0) => rest,
            _ if left > self.quota / 2 => Duration::ZERO,
            // Spread evenly, the spare requests last until the window resets.
            (_, spare) => (rest / spare).saturating_sub(idle),
        }
    }
}

/// What is left of the account's quotas.
pub(crate) struct Budget {
    windows: Vec<Window>,
    flying: u32,
    answered: bool,
    last_poll: Instant,
    barred_until: Instant,
}

impl Budget {
    pub fn new(now: Instant) -> Self {
        let windows = USUAL.map(|(name, quota, seconds)| Window::new(name, quota, seconds, now));
        Self {
            windows: windows.into(),
            flying: 0,
            answered: false,
            last_poll: now,
            barred_until: now,
        }
    }

    /// Counts a request as under way, or says how long to wait before asking again.
    pub fn admit(&mut self, now: Instant, priority: Priority) -> Result<(), Duration> {
        let idle = now.saturating_duration_since(self.last_poll);
        let mut wait = self.barred_until.saturating_duration_since(now);
        for window in &mut self.windows {
            if now >= window.resets {
                (window.left, window.resets) = (window.quota, now + window.length);
            }
            wait = wait.max(window.wait(now, priority, self.flying, idle));
        }
        if priority == Priority::Poll && !self.answered && self.flying >= BLIND {
            wait = wait.max(Duration::from_secs(1));
        }
        if !wait.is_zero() {
            return Err(wait);
        }
        self.flying += 1;
        if priority == Priority::Poll {
            self.last_poll = now;
        }
        Ok(())
    }

    /// Ends a request that was admitted at `sent`. One without a reply costs nothing, or an outage
    /// would empty the budget; if Runpod did count it, the next reply says so.
    pub fn settle(&mut self, sent: Instant, now: Instant, report: Option<&Report>) {
        self.flying = self.flying.saturating_sub(1);
        let Some(report) = report else { return };
        self.answered = true;
        self.barred_until = self.barred_until.max(now + report.retry_after);
        if !report.policy.is_empty() {
            self.adopt(&report.policy, now);
        }
        for window in &mut self.windows {
            match report.left.iter().find(|(name, ..)| *name == window.name) {
                Some(&(_, left, seconds)) => {
                    // Of requests that overlap, the one with the lowest count was the last.
                    let overlaps = Some(sent) < window.reported;
                    window.left = if overlaps { window.left.min(left) } else { left };
                    window.resets = now + Duration::from_secs(seconds.max(1).into());
                    window.reported = Some(now);
                }
                None if window.reported.is_none() => window.left = window.left.saturating_sub(1),
                None => {}
            }
        }
    }

    fn adopt(&mut self, policy: &[Item], now: Instant) {
        let mut known = std::mem::take(&mut self.windows);
        for (name, quota, seconds) in policy {
            let stated = Window::new(name, *quota, *seconds, now);
            let same = known.iter().position(|window| {
                (&window.name, window.quota, window.length) == (name, *quota, stated.length)
            });
            self.windows.push(same.map_or(stated, |index| known.swap_remove(index)));
        }
    }
}

/// A window's name, a number of requests and a number of seconds.
type Item = (String, u32, u32);

/// What one reply says about the quotas.
#[derive(Default)]
pub(crate) struct Report {
    policy: Vec<Item>,
    left: Vec<Item>,
    retry_after: Duration,
}

impl Report {
    pub fn read(status: u16, headers: &HeaderMap) -> Self {
        let values = |name| headers.get_all(name).into_iter().filter_map(|v| v.to_str().ok());
        let items = |name, keys| {
            let items = values(name).flat_map(|value| value.split(','));
            items.filter_map(|text| item(text, keys)).collect()
        };
        let asked = values("retry-after").find_map(|text| text.trim().parse::<u32>().ok());
        let retry_after = if status == 429 { asked.unwrap_or(2).max(1) } else { 0 };
        Self {
            policy: items("ratelimit-policy", ["q=", "w="]),
            left: items("ratelimit", ["r=", "t="]),
            retry_after: Duration::from_secs(retry_after.into()),
        }
    }
}

fn item(text: &str, [count, seconds]: [&str; 2]) -> Option<Item> {
    let (name, rest) = text.split_once(';')?;
    let number = |key| rest.split(';').find_map(|part| part.trim().strip_prefix(key)?.parse().ok());
    Some((name.trim().trim_matches('"').to_owned(), number(count)?, number(seconds)?))
}

#[cfg(test)]
mod tests;
