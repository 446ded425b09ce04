//! The ways to say when a period starts.

use jiff::civil::{DateTime, Time};
use jiff::{Span, Timestamp, ZonedDateTime};

use crate::units::ParseError;

/// The moment that `text` names: a date (`2026-11-01`), a time (`2026-11-01T14:00`, or `14:00` for
/// the last time that the clock showed that), or a span before `now` (`7d`, `12h`). Without an
/// offset it is read in the time zone of `now`.
pub fn parse_since(text: &str, now: &ZonedDateTime) -> Result<Timestamp, ParseError> {
    let text = text.trim();
    let local = |time: DateTime| time.to_zoned_datetime(now.time_zone().clone());
    let moment = if let Ok(moment) = text.parse::<Timestamp>() {
        return Ok(moment);
    } else if let Ok(time) = text.parse::<DateTime>() {
        local(time)
    } else if let Some(time) = text.parse::<Time>().ok().filter(|_| text.contains(':')) {
        let day = if time <= now.time() { Ok(now.date()) } else { now.date().yesterday() };
        day.and_then(|day| local(day.to_datetime(time)))
    } else {
        text.parse::<Span>().and_then(|span| now.checked_sub(span.abs()))
    };
    moment.map(|moment| moment.timestamp()).map_err(|_| {
        ParseError(format!(
            "`{text}` is not a date, a time or a span, such as 2026-11-01, 14:00 or 7d"
        ))
    })
}
