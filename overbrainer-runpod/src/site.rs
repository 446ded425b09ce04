//! The places and the shell functions on a Runpod pod.

use overbrainer_core::{PodName, Site};

use crate::api::USER_AGENT;

/// Where the persistent disk or the network volume is mounted.
pub(crate) const MOUNT: &str = "/workspace";

/// The variable that gives `pod.sh` the time of the create call on Runpod's clock.
pub(crate) const ASKED: &str = "OB_RUNPOD_ASKED";

pub(crate) fn site(url: &str, name: &PodName) -> Site {
    // Quoting fails only on a NUL, which a parsed URL does not hold.
    let url = shlex::try_quote(url.trim_end_matches('/')).unwrap_or_default();
    let mut script = format!("runpod_url={url} runpod_agent={USER_AGENT}\n");
    // Every reply about the pod echoes its script, so the comments stay here.
    let scripts = [include_str!("pod.sh"), include_str!("cluster.sh")];
    let lines = scripts.into_iter().flat_map(str::lines).map(str::trim_start);
    let code = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
    script.extend(code.flat_map(|line| [line, "\n"]));
    Site {
        folder: format!("{MOUNT}/overbrainer/{name}"),
        scratch: "/dev/shm/.overbrainer".into(),
        cache: format!("{MOUNT}/overbrainer/cache"),
        script,
    }
}
