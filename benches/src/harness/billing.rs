//! The billed time in which no job runs, as the emulator bills it.

use std::time::Duration;

use anyhow::{Context, Result};
use overbrainer_benches::data::Data;
use overbrainer_testkit::emulator::{Config, PodView};

use super::host::{self, Warm};
use super::measures::FAR;
use super::ours::{Ours, over, stamp, stamped};
use super::stock::StockPod;
use super::table::{Row, Target, Unit};
use super::{Bench, peers};

/// The pod's billed time, less its image pull and the time between the job's first and last
/// commands. The job is sent 20 files and touches them, so that they all come home again.
///
/// The peer is a script: curl to create, poll and delete, and rsync, ssh and rsync over one shared
/// connection. It sets up no watchdog, and verifies no host key.
pub fn overhead(bench: &Bench) -> Result<Vec<Row>> {
    let project = bench.project(Data::Project)?;
    let files = Warm::new(&project)?;
    let (began, ended) = (stamp("began"), stamp("ended"));
    let job = format!("{began}; sleep 1; find data -type f -exec touch {{}} +; {ended}");
    // Each sample's pull ends at another point between two polls.
    let pull = |index| Duration::from_secs(5) + Duration::from_millis(370) * index;
    let config = |index| Config { pull: pull(index), ..over(FAR) };
    let unused = |pod: PodView, index, job: f64| (pod.billed - pull(index)).as_secs_f64() - job;

    let time = bench.median(|index| {
        let ours = Ours::new(bench, config(index))?;
        let trace = ours.trace(&project, &job, &[])?;
        files.check(&ours.results())?;
        Ok(unused(ours.pod()?, index, trace.stamp("ended")? - trace.stamp("began")?))
    })?;
    let peers = peers::rsync_alone(bench, |rsync, index| {
        let pod = StockPod::rent(config(index), true)?;
        rsync.upload(&pod, &project)?;
        let said = pod.ssh(&job)?;
        rsync.download(&pod)?;
        pod.delete()?;
        files.check(pod.home())?;
        let stamp = |name| stamped(said.lines(), name);
        Ok(unused(pod.view()?, index, stamp("ended")? - stamp("began")?))
    });
    let what = "a small job; the peer is a script of curl, ssh and rsync";
    Ok(vec![Row::new(what, Unit::Seconds, time, Target::AtMost(2.5)).beside(peers)])
}

/// From the job's last command to the end of the pod's bill, when 1 GB of incompressible outputs
/// appeared 30 s earlier. A peer starts its download at the job's end, and then deletes with curl.
pub fn end_to_delete(bench: &Bench) -> Result<Vec<Row>> {
    let project = bench.project(Data::Random)?;
    let lead = 5.0 + 25.0 * bench.scale;
    let deleted = |pod: PodView| pod.ended.map(host::when).context("the pod was not deleted");
    let time = bench.median(|_| {
        let (files, ours) = (Warm::new(&project)?, Ours::new(bench, over(FAR))?);
        let trace = ours.produce(&files, &format!("sleep {lead}; {}", stamp("ended")))?;
        Ok(deleted(ours.pod()?)? - trace.stamp("ended")?)
    })?;
    let peers = peers::each(bench, |peer| {
        let (files, pod) = (Warm::new(&project)?, StockPod::rent(over(FAR), false)?);
        files.place(&pod.disk()?)?;
        let ended = host::now();
        peer.download(&pod)?;
        pod.delete()?;
        files.check(pod.home())?;
        Ok(deleted(pod.view()?)? - ended)
    });
    let what = format!("checkpoints written {lead:.0} s before the end");
    Ok(vec![Row::new(what, Unit::Seconds, time, Target::AtMost(2.0)).beside(peers)])
}
