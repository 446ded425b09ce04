//! Assembles the shell scripts that run on a pod.

use std::time::Duration;

use crate::contract::{PodRequest, Retention, Site, TransportBoot};
use crate::ids::Marker;
use crate::kit::{REMOVE, compact, quote};
use crate::lifecycle::Intent;
use crate::spec::{JobSpec, Unattended};

const COMMON: &str = include_str!("scripts/common.sh");
pub(super) const INSTALL: &str = include_str!("scripts/install.sh");
const BOOT: [&str; 3] =
    [INSTALL, include_str!("scripts/boot.sh"), include_str!("scripts/watchdog.sh")];
const AGENT: [&str; 4] = [
    include_str!("scripts/runner.sh"),
    include_str!("scripts/control.sh"),
    include_str!("scripts/files.sh"),
    include_str!("scripts/agent.sh"),
];

/// What `boot.sh` prints to the console at each start, and before the cause of a failure.
pub(crate) const BOOT_BANNER: &str = "overbrainer: booting";
pub(crate) const BOOT_FAILED: &str = "overbrainer: boot failed: ";

/// How long a cancelled or idle job has between SIGTERM and SIGKILL.
const CHECKPOINT: Duration = Duration::from_secs(30);

/// The longest that a pod started for collection waits for first contact, beyond its grace.
const WINDOW: Duration = Duration::from_secs(120);

/// How long after our own deadline the provider's timer fires. It is well past the minute by which
/// the watchdog tells a resumed pod from a restarted one.
pub(crate) const BACKSTOP_DELAY: Duration = Duration::from_secs(90);

/// A path of a [`Site`] as one shell word.
pub(crate) fn quote_path(path: &str) -> String {
    path.strip_prefix("~/").map_or_else(|| quote(path), |rest| format!("\"$HOME\"/{}", quote(rest)))
}

/// The shell text that defines `ob_kill_job` for the job of `site`.
pub(crate) fn common(site: &Site) -> String {
    let Site { folder, scratch, cache, .. } = site;
    format!(
        "OB_FOLDER={} OB_SCRATCH={} OB_CACHE={}\n{}",
        quote_path(folder),
        quote_path(scratch),
        quote_path(cache),
        compact([COMMON, REMOVE])
    )
}

pub(super) fn agent(site: &Site) -> String {
    common(site) + &compact(AGENT)
}

/// The create call for `intent`, with the watchdog armed. A `collector` only visits a volume.
pub(crate) fn pod_request(
    spec: &JobSpec,
    marker: &Marker,
    intent: &Intent,
    site: &Site,
    transport: TransportBoot,
    collector: bool,
) -> PodRequest {
    let keep = spec.keep_pod && !collector;
    let parks = spec.unattended == Unattended::Park || keep;
    let (unattended, at_limit) = match intent.offer.retention {
        Retention::Parks(_) if parks => ("park", "park"),
        Retention::None if parks => ("hold", "delete"),
        _ => ("delete", "delete"),
    };
    let gpus = intent.offer.gpus().filter(|gpus| gpus.cuda).map_or(0, |gpus| gpus.count);
    let millis = |time: Duration| time.as_millis().to_string();
    let settings = [
        ("OB_POD", intent.name.to_string()),
        ("OB_ORDERS", intent.orders().to_string()),
        ("OB_ASKED", intent.at.as_millisecond().to_string()),
        ("OB_BOOT_TIMEOUT", millis(spec.boot_timeout)),
        ("OB_GRACE", millis(spec.retrieve_grace)),
        ("OB_WINDOW", millis(spec.boot_timeout.min(WINDOW))),
        ("OB_CHECKPOINT", millis(CHECKPOINT)),
        ("OB_UNATTENDED", if keep { "hold" } else { unattended }.into()),
        ("OB_AT_LIMIT", at_limit.into()),
        ("OB_GPUS", gpus.to_string()),
    ];
    let mut env = transport.env;
    env.extend(settings.map(|(name, value)| (name.to_owned(), value)));
    let functions = format!("{}\ntransport_boot() {{\n:\n{}\n}}\n", site.script, transport.script);
    PodRequest {
        name: intent.name.clone(),
        marker: marker.clone(),
        offer: intent.offer.clone(),
        script: common(site) + &functions + &compact(BOOT),
        env,
        ports: transport.ports,
        asked_at: intent.at,
        backstop: intent.life().map(|life| life + BACKSTOP_DELAY),
        node: None,
    }
}
