//! What the conformance suites need in order to treat a pod as the engine does. Not a stable
//! interface.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::Engine;
use crate::contract::{Offer, PodRequest, Provider, Site, Transport, TransportBoot};
use crate::ids::{Marker, PodName, RunId};
use crate::lifecycle::Intent;
use crate::lifecycle::policy::{Orders, Schedule};
use crate::local::Local;
use crate::remote::scripts;
use crate::spec::JobSpec;
use crate::units::{LONGEST, Rate};

/// Shell text that defines `ob_install`.
pub const INSTALL: &str = include_str!("../remote/scripts/install.sh");

/// The `local` provider and its transport, with their pods in `home`.
pub fn local(home: &Path) -> impl Provider + Transport + Clone + use<> {
    Local::new(home)
}

/// What is registered under `name`.
pub fn backend(engine: &Engine, name: &str) -> Option<(Arc<dyn Provider>, Arc<dyn Transport>)> {
    let backend = engine.backends.get(name)?;
    Some((backend.provider.clone(), backend.transport.clone()))
}

/// The name and marker of a new run's first pod.
pub fn identity() -> (PodName, Marker) {
    let run = RunId::random();
    (PodName::new(&run, 1), Marker::random(&run))
}

/// The create call that a run of `job` would make at `at`, with the real boot script and watchdog.
pub fn pod_request(
    job: &JobSpec,
    (name, marker): (PodName, Marker),
    offer: Offer,
    site: &Site,
    boot: TransportBoot,
    at: Timestamp,
) -> PodRequest {
    let intent = Intent { name, offer, at, budget: job.limits() };
    scripts::pod_request(job, &marker, &intent, site, boot, false)
}

/// Shell text that sets `$OB_FOLDER` and `$OB_SCRATCH`, and defines what our scripts share.
pub fn preamble(site: &Site) -> String {
    scripts::common(site)
}

/// Shell text, to follow [`preamble`], that has the watchdog call `pod_park`.
pub fn order_to_park() -> String {
    let now = Duration::ZERO;
    let by_time = Some(Schedule { term: now, kill: now, park: now, end: LONGEST });
    let orders = Orders { by_time, by_cost: None, price: Rate::FREE };
    format!(r#"true >"$OB_SCRATCH/started" && ob_write "$OB_SCRATCH/orders" '{orders}'"#)
}

/// Shell text, to follow [`preamble`], that has the watchdog call `pod_delete`.
pub fn order_to_delete() -> String {
    r#"rm -rf "$OB_FOLDER"; true >"$OB_SCRATCH/released""#.into()
}
