//! Money and sizes as integers, with the spellings that people type.

use std::fmt;
use std::iter::Sum;
use std::ops::Add;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

const MICROS_PER_DOLLAR: f64 = 1e6;
const MILLIS_PER_HOUR: u128 = 3_600_000;

/// The longest span that any limit or timeout can have. It keeps all time arithmetic, the pod's
/// included, far from overflow.
pub(crate) const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);

/// Text that is not a value of the expected kind. The message says what would be.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(pub(crate) String);

/// An amount of US dollars, exact to a millionth. Serialised as a number of dollars.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "f64", try_from = "f64")]
pub struct Usd(u64);

impl Usd {
    /// No money.
    pub const ZERO: Self = Self(0);

    /// An amount in millionths of a dollar.
    pub const fn from_micros(micros: u64) -> Self {
        Self(micros)
    }

    /// An amount in cents.
    pub const fn from_cents(cents: u64) -> Self {
        Self(cents.saturating_mul(10_000))
    }

    /// The amount in millionths of a dollar.
    pub const fn micros(self) -> u64 {
        self.0
    }

    pub(crate) fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Add for Usd {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sum for Usd {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

impl From<Usd> for f64 {
    fn from(amount: Usd) -> f64 {
        amount.0 as f64 / MICROS_PER_DOLLAR
    }
}

impl TryFrom<f64> for Usd {
    type Error = ParseError;

    fn try_from(dollars: f64) -> Result<Self, ParseError> {
        if (0.0..=1e9).contains(&dollars) {
            Ok(Self((dollars * MICROS_PER_DOLLAR).round() as u64))
        } else {
            Err(ParseError(format!("{dollars} is not between 0 and a billion dollars")))
        }
    }
}

impl FromStr for Usd {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let lower = text.to_lowercase();
        let number = lower.trim().trim_end_matches("usd").trim_matches(['$', ' ']);
        number
            .parse::<f64>()
            .map_err(|_| {
                ParseError(format!("`{text}` is not an amount of dollars, such as 25 or 0.50"))
            })?
            .try_into()
    }
}

impl fmt::Display for Usd {
    /// Cents, or up to four decimals for an amount that cents would blur.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let blurred = *self < Self::from_cents(10) && !self.0.is_multiple_of(10_000);
        // What costs anything must not look free.
        let shown = if self.0 == 0 { *self } else { Self(self.0.max(100)) };
        write!(f, "${:.*}", if blurred { 4 } else { 2 }, f64::from(shown))
    }
}

/// A price per hour. Serialised as a number of dollars.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rate(Usd);

impl Rate {
    /// Free of charge.
    pub const FREE: Self = Self(Usd::ZERO);

    /// The rate at which an hour costs `amount`.
    pub const fn per_hour(amount: Usd) -> Self {
        Self(amount)
    }

    /// What an hour costs.
    pub const fn hourly(self) -> Usd {
        self.0
    }

    /// The rate of `count` such things.
    pub const fn times(self, count: u64) -> Self {
        Self(Usd(self.0.0.saturating_mul(count)))
    }

    /// What `time` costs, rounded up.
    pub fn cost(self, time: Duration) -> Usd {
        let micros =
            u128::from(self.0.0).saturating_mul(time.as_millis()).div_ceil(MILLIS_PER_HOUR);
        Usd(u64::try_from(micros).unwrap_or(u64::MAX))
    }

    /// Its part of `amount`, as a part of the rate `whole`, rounded down.
    pub(crate) fn share(self, whole: Self, amount: Usd) -> Usd {
        let part = (u128::from(amount.0) * u128::from(self.0.0)).checked_div(whole.0.0.into());
        part.and_then(|part| part.try_into().ok()).map_or(amount, Usd)
    }

    /// How long `amount` lasts, rounded down; `None` when nothing is charged.
    pub(crate) fn buys(self, amount: Usd) -> Option<Duration> {
        let millis = (u128::from(amount.0) * MILLIS_PER_HOUR).checked_div(self.0.0.into())?;
        Some(Duration::from_millis(millis.min(LONGEST.as_millis()) as u64))
    }
}

impl FromStr for Rate {
    type Err = ParseError;

    /// Reads `0.40` or `$0.40/h`.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim().to_lowercase();
        let amount = ["/h", "/hr", "/hour"].iter().find_map(|unit| text.strip_suffix(unit));
        amount.unwrap_or(&text).parse().map(Self)
    }
}

impl Add for Rate {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl Sum for Rate {
    fn sum<I: Iterator<Item = Self>>(rates: I) -> Self {
        rates.fold(Self::FREE, Add::add)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/h", self.0)
    }
}

/// A number of bytes. `GB` and `g` mean 10⁹ bytes, `GiB` 2³⁰.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Size(u64);

impl Size {
    /// A size in bytes.
    pub const fn from_bytes(bytes: u64) -> Self {
        Self(bytes)
    }

    /// A size in gigabytes.
    pub const fn from_gb(gb: u64) -> Self {
        Self(gb.saturating_mul(bytesize::GB))
    }

    /// The size in bytes.
    pub const fn bytes(self) -> u64 {
        self.0
    }

    /// The size in gigabytes, rounded up.
    pub const fn gb(self) -> u64 {
        self.0.div_ceil(bytesize::GB)
    }
}

impl FromStr for Size {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim();
        if text.parse::<f64>().is_ok_and(f64::is_finite) {
            return Err(ParseError(format!(
                "`{text}` has no unit; write \"{text}GB\" for gigabytes"
            )));
        }
        match text.parse::<bytesize::ByteSize>() {
            Ok(size) if size.0 <= bytesize::EB => Ok(Self(size.0)),
            _ => Err(ParseError(format!("`{text}` is not a size, such as \"64GB\" or \"1.5TB\""))),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = bytesize::ByteSize(self.0).display().si().to_string();
        f.write_str(&text.replace(".0 ", " "))
    }
}

/// A span in words, to the second unless it is shorter than a minute: `1h 2m 3s`, `4.5s`.
pub fn span(time: Duration) -> String {
    if time < Duration::from_secs(60) {
        format!("{:.1}s", time.as_secs_f64()).replace(".0s", "s")
    } else {
        humantime::format_duration(Duration::from_secs(time.as_secs())).to_string()
    }
}

/// Serde for a `Duration` as a number of seconds, exact to the millisecond.
pub(crate) mod seconds {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    #[derive(Serialize, Deserialize)]
    struct Seconds(f64);

    impl From<Duration> for Seconds {
        fn from(time: Duration) -> Self {
            Self(time.as_millis() as f64 / 1000.0)
        }
    }

    impl From<Seconds> for Duration {
        fn from(seconds: Seconds) -> Self {
            Self::from_millis((seconds.0 * 1000.0).round() as u64)
        }
    }

    pub fn serialize<S: Serializer>(time: &Duration, to: S) -> Result<S::Ok, S::Error> {
        Seconds::from(*time).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        Seconds::deserialize(from).map(Duration::from)
    }

    pub mod optional {
        use super::{Deserialize, Deserializer, Duration, Seconds, Serialize, Serializer};

        pub fn serialize<S: Serializer>(time: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
            time.map(Seconds::from).serialize(to)
        }

        pub fn deserialize<'de, D: Deserializer<'de>>(
            from: D,
        ) -> Result<Option<Duration>, D::Error> {
            Ok(Option::<Seconds>::deserialize(from)?.map(Duration::from))
        }
    }
}

/// The time from `earlier` to `later`; zero if the clock went backwards.
pub(crate) fn elapsed(earlier: jiff::Timestamp, later: jiff::Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for text in ["64GB", "64 GB", "64g", "64gb", " 64 G ", "0.064TB", "64000MB"] {
            assert_eq!(text.parse(), Ok(Size::from_gb(64)), "{text}");
        }
        assert_eq!("1GiB".parse(), Ok(Size::from_bytes(1 << 30)));
    }

    #[test]
    fn an_ambiguous_size_is_refused_with_the_cause() {
        assert!("64".parse::<Size>().unwrap_err().0.contains("no unit"));
        for text in ["", "GB", "1,5GB", "-1GB", "64 gigs", "99999999PB", "inf"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn money_is_read_exactly() {
        for text in ["0.29", "$0.29", "0.29 USD", "0.29$"] {
            assert_eq!(text.parse(), Ok(Usd::from_cents(29)), "{text}");
        }
        for text in ["-1", "nan", "inf", "1,000", "0,29", ""] {
            assert!(text.parse::<Usd>().is_err(), "{text}");
        }
    }

    #[test]
    fn small_amounts_do_not_print_as_zero() {
        assert_eq!(Usd::from_micros(1_234).to_string(), "$0.0012");
        assert_eq!(Usd::from_micros(7).to_string(), "$0.0001");
        assert_eq!(Usd::from_cents(5).to_string(), "$0.05");
        assert_eq!(Rate::per_hour(Usd::from_cents(269)).to_string(), "$2.69/h");
    }
}
