//! Runpod's clock, as its `Date` headers show it. Ours may be hours off.

use jiff::{SignedDuration, Timestamp};

/// The least and the most that Runpod's clock can be ahead of ours.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Clock(Option<(SignedDuration, SignedDuration)>);

impl Clock {
    /// Takes in the `Date` of a reply. That is cut to the second, so it only narrows the range.
    pub fn observe(&mut self, date: &str, sent: Timestamp, received: Timestamp) {
        let Ok(date) = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date) else {
            return;
        };
        let most = date.duration_since(sent) + SignedDuration::from_secs(1);
        let seen = (date.duration_since(received).min(most), most);
        let both = self.0.map(|(least, most)| (least.max(seen.0), most.min(seen.1)));
        // Ranges that do not meet mean that a clock was set.
        self.0 = both.filter(|(least, most)| least <= most).or(Some(seen));
    }

    /// Our time `ours` on Runpod's clock, once that has been seen. A right clock is left alone.
    pub fn translate(self, ours: Timestamp) -> Option<Timestamp> {
        let (least, most) = self.0?;
        ours.checked_add(SignedDuration::ZERO.clamp(least, most)).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_right_clock_is_left_alone_and_one_that_was_set_back_is_corrected() {
        let at = |time: &str| format!("2027-01-04T{time}Z").parse::<Timestamp>().unwrap();
        let mut clock = Clock::default();
        assert_eq!(clock.translate(at("12:00:00")), None);
        clock.observe("Mon, 04 Jan 2027 12:00:00 GMT", at("12:00:00.4"), at("12:00:00.5"));
        assert_eq!(clock.translate(at("12:30:00")), Some(at("12:30:00")));
        clock.observe("Mon, 04 Jan 2027 12:01:00 GMT", at("11:01:00"), at("11:01:00"));
        assert_eq!(clock.translate(at("11:30:00")), Some(at("12:30:00")));
    }
}
