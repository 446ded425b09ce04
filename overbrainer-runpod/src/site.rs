//! The places and the shell functions on a Runpod pod.

use overbrainer_core::kit::{compact, quote};
use overbrainer_core::{PodName, Site};

use crate::api::USER_AGENT;

/// Where the persistent disk or the network volume is mounted.
pub(crate) const MOUNT: &str = "/workspace";

/// The variable that gives `pod.sh` the time of the create call on Runpod's clock.
pub(crate) const ASKED: &str = "OB_RUNPOD_ASKED";

pub(crate) fn site(url: &str, name: &PodName) -> Site {
    let url = quote(url.trim_end_matches('/'));
    let functions = compact([include_str!("pod.sh"), include_str!("cluster.sh")]);
    let script = format!("runpod_url={url} runpod_agent={USER_AGENT}\n{functions}");
    Site {
        folder: format!("{MOUNT}/overbrainer/{name}"),
        scratch: "/dev/shm/.overbrainer".into(),
        cache: format!("{MOUNT}/overbrainer/cache"),
        script,
    }
}
