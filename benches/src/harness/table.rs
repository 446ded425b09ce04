//! The Markdown table, and whether a row meets its target.

pub const HEADER: &str = "\
| Measure | Ours | rsync -az | scp | rclone | rsync ÷ ours | Target | Verdict |
|---|--:|--:|--:|--:|--:|---|---|";

const NOTHING: &str = "–";

#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    Milliseconds,
    Megabytes,
    Percent,
}

impl Unit {
    /// Values are seconds, bytes or fractions.
    fn show(self, value: f64) -> String {
        match self {
            Self::Seconds => format!("{value:.2} s"),
            Self::Milliseconds => format!("{:.1} ms", value * 1e3),
            Self::Percent => format!("{:.1}%", value * 100.0),
            Self::Megabytes => format!("{:.2} MB", value / 1e6),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Target {
    None,
    AtMost(f64),
    /// At least this many times as fast as rsync.
    TimesRsync(f64),
    TimesRsyncAndAheadOfRclone(f64),
    /// At most this many times as slow as rsync.
    WithinRsync(f64),
}

/// How a peer did, in seconds.
#[derive(Clone, Copy, Default)]
pub enum Score {
    #[default]
    NotRun,
    Took(f64),
    StoppedAfter(f64),
    Failed,
}

impl Score {
    /// The time that it is known to need.
    pub fn at_least(self) -> Option<f64> {
        match self {
            Self::Took(time) | Self::StoppedAfter(time) => Some(time),
            Self::NotRun | Self::Failed => None,
        }
    }

    fn show(self, unit: Unit) -> String {
        match self {
            Self::NotRun => NOTHING.into(),
            Self::Took(time) => unit.show(time),
            Self::StoppedAfter(time) => format!("> {time:.0} s"),
            Self::Failed => "failed".into(),
        }
    }
}

/// The scores of rsync, scp and rclone.
pub type Scores = [Score; 3];

pub struct Row {
    what: String,
    unit: Unit,
    ours: f64,
    target: Target,
    peers: Scores,
}

impl Row {
    pub fn new(what: impl Into<String>, unit: Unit, ours: f64, target: Target) -> Self {
        Self { what: what.into(), unit, ours, target, peers: Scores::default() }
    }

    pub fn beside(self, peers: Scores) -> Self {
        Self { peers, ..self }
    }

    pub fn line(&self, measure: &str) -> String {
        let [rsync, _, rclone] = self.peers.map(|peer| Some(peer.at_least()? / self.ours));
        let (target, met) = match self.target {
            Target::None => (NOTHING.into(), None),
            Target::AtMost(most) => {
                (format!("≤ {}", self.unit.show(most)), Some(self.ours <= most))
            }
            Target::TimesRsync(least) => (format!("{least}× rsync"), rsync.map(|by| by >= least)),
            Target::TimesRsyncAndAheadOfRclone(least) => (
                format!("{least}× rsync, ahead of rclone"),
                rsync.zip(rclone).map(|(rsync, rclone)| rsync >= least && rclone > 1.0),
            ),
            Target::WithinRsync(most) => {
                (format!("within {most}× of rsync"), rsync.map(|by| by * most >= 1.0))
            }
        };
        format!(
            "| `{measure}`: {} | {} | {} | {} | {target} | {} |",
            self.what,
            self.unit.show(self.ours),
            self.peers.map(|peer| peer.show(self.unit)).join(" | "),
            rsync.map_or(NOTHING.into(), |by| format!("{by:.2}×")),
            met.map_or(NOTHING, |met| if met { "met" } else { "**missed**" }),
        )
    }
}

/// The line of a measure that gave no figure.
pub fn failure(measure: &str) -> String {
    format!("| `{measure}` | | | | | | | **failed** |")
}
