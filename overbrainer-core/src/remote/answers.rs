//! Reads the agent's short answers. What a pod sends is untrusted.

use std::time::Duration;

use crate::kit::printable;
use crate::remote::workload::{Fault, Greeting};
use crate::report::{DeleteReason, EndCause, JobEnd};
use crate::transfer::Codec;
use crate::units::{LONGEST, Rate, Usd};

/// The answer to `hello`.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Hello {
    pub greeting: Greeting,
    /// Differs from one start of the container to the next.
    pub boot: String,
    /// Whether an upload has been begun.
    pub has_project: bool,
    pub codec: Codec,
}

impl Hello {
    /// With `prove`, fails unless the boot, the watchdog and the GPUs are all known to be sound.
    pub fn parse(text: &str, prove: bool) -> Result<Self, Fault> {
        let fact =
            |key: &str| text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '));
        let number = |key| fact(key)?.parse::<u64>().ok();
        let unfit = |reason, detail: Option<&str>| {
            Err(Fault::Unfit(reason, printable(detail.unwrap_or("the pod did not say").as_bytes())))
        };
        if prove {
            match (fact("failed"), fact("proof"), fact("gpus")) {
                (None, Some("ok"), Some("ok")) => {}
                (None, Some("ok"), gpus) => return unfit(DeleteReason::NotReady, gpus),
                (None, proof, _) => {
                    return unfit(
                        DeleteReason::Refused,
                        proof.map(|p| p.trim_start_matches("no: ")),
                    );
                }
                (failed, ..) => return unfit(DeleteReason::BootstrapFailed, failed),
            }
        }
        Ok(Self {
            greeting: Greeting {
                price: number("price")
                    .and_then(|micros| Usd::try_from(micros as f64 / 1e6).ok())
                    .map(Rate::per_hour),
                started_here: fact("runner").is_some(),
                parked_at: number("parked")
                    .map(|millis| Duration::from_millis(millis).min(LONGEST)),
            },
            boot: fact("boot").unwrap_or_default().into(),
            has_project: fact("project").is_some(),
            codec: match fact("codec") {
                Some("zstd") => Codec::Zstd,
                Some("gzip") => Codec::Gzip,
                _ => Codec::None,
            },
        })
    }
}

/// The answer to `wait`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Ending {
    pub end: JobEnd,
    /// How long it ran.
    pub time: Option<Duration>,
    /// The final sizes of the standard output and error.
    pub log_sizes: [u64; 2],
    /// The pod's age when `run` ended.
    pub age: Option<Duration>,
}

impl Ending {
    pub fn parse(text: &str) -> Option<Self> {
        let mut words = text.split_whitespace();
        let exit_code = words.next()?.parse::<u8>().ok().map(i32::from);
        let cause =
            serde_json::from_value(words.next()?.into()).ok().filter(|_| exit_code.is_some());
        let end =
            JobEnd { exit_code: cause.and(exit_code), cause: cause.unwrap_or(EndCause::Lost) };
        let span = |word: &str| Some(Duration::from_millis(word.parse().ok()?).min(LONGEST));
        Some(Self {
            end,
            time: span(words.next()?),
            log_sizes: [words.next()?.parse().ok()?, words.next()?.parse().ok()?],
            age: words.next().and_then(span),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_pod_that_proves_everything_is_fit() {
        let reason = |text| match Hello::parse(text, true) {
            Err(Fault::Unfit(reason, _)) => Some(reason),
            _ => None,
        };
        assert_eq!(reason("proof ok\ngpus ok\n"), None);
        assert_eq!(reason(""), Some(DeleteReason::Refused));
        assert_eq!(reason("proof no: 403\ngpus ok\n"), Some(DeleteReason::Refused));
        assert_eq!(reason("proof ok\ngpus nvidia-smi failed\n"), Some(DeleteReason::NotReady));
        assert_eq!(
            reason("failed no curl\nproof ok\ngpus ok\n"),
            Some(DeleteReason::BootstrapFailed)
        );
    }

    #[test]
    fn a_record_without_a_sound_exit_code_is_never_a_success() {
        let end = |text| Ending::parse(text).map(|ending| (ending.end.exit_code, ending.end.cause));
        assert_eq!(end("3 exited 1500 10 0\n"), Some((Some(3), EndCause::Exited)));
        for text in ["- lost - 0 0", "256 exited 1 0 0", "0 nonsense 1 0 0"] {
            assert_eq!(end(text), Some((None, EndCause::Lost)), "{text}");
        }
        assert_eq!(end("0 exited"), None);
    }
}
