//! The time of day, which a simulation can replace.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use crate::units::elapsed;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Clock {
    System,
    /// Tokio's own clock, which stood at that instant at that time.
    #[cfg_attr(not(any(test, feature = "simulation")), expect(dead_code))]
    Virtual(Instant, Timestamp),
}

impl Clock {
    pub fn now(self) -> Timestamp {
        match self {
            Self::System => Timestamp::now(),
            Self::Virtual(instant, time) => time + instant.elapsed(),
        }
    }

    /// How often to look for what other processes have put into the store.
    pub fn beat(self) -> Duration {
        match self {
            Self::System => Duration::from_millis(100),
            // Ever more seldom, or simulated days would go on these looks.
            Self::Virtual(instant, _) => (instant.elapsed() / 8).max(Duration::from_secs(1)),
        }
    }

    /// In short naps, since timers stand still while a laptop sleeps and the time of day does not.
    pub async fn sleep_until(self, time: Timestamp) {
        while self.now() < time {
            sleep(elapsed(self.now(), time).min(self.beat() * 10)).await;
        }
    }
}
