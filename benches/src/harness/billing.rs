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
/// With several `nodes` it is the mean over their pods.
///
/// The peer is a script: curl to create, poll and delete, and rsync, ssh and rsync over one shared
/// connection, for all pods side by side. It sets up no watchdog, and verifies no host key.
pub fn overhead(bench: &Bench, nodes: u32) -> Result<Vec<Row>> {
    let project = bench.project(Data::Project)?;
    let files = Warm::new(&project)?;
    let (began, ended) = (stamp("began"), stamp("ended"));
    let job = format!("{began}; sleep 1; find data -type f -exec touch {{}} +; {ended}");
    // Each sample's pull ends at another point between two polls.
    let pull = |index| Duration::from_secs(5) + Duration::from_millis(370) * index;
    let config = |index| Config { pull: pull(index), ..over(FAR) };
    let unused = |pod: PodView, index, job: f64| (pod.billed - pull(index)).as_secs_f64() - job;
    let mean = |times: Vec<f64>| times.iter().sum::<f64>() / f64::from(nodes);

    let time = bench.median(|index| {
        let ours = Ours::new(bench, config(index))?;
        let trace = ours.trace(&project, &job, &["--nodes", &nodes.to_string()])?;
        for rank in 0..nodes {
            let folder = if nodes > 1 { format!("node-{rank}") } else { String::new() };
            files.check(&ours.results().join(folder))?;
        }
        let job = trace.stamp("ended")? - trace.stamp("began")?;
        Ok(mean(ours.emulator.all_pods().into_iter().map(|pod| unused(pod, index, job)).collect()))
    })?;
    let peers = peers::rsync_alone(bench, |rsync, index| {
        let pods = side_by_side(0..nodes, |_| {
            let pod = StockPod::rent(config(index), true)?;
            rsync.upload(&pod, &project).map(|_| pod)
        })?;
        let times = side_by_side(pods, |pod| {
            let said = pod.ssh(&job)?;
            rsync.download(&pod)?;
            pod.delete()?;
            files.check(pod.home())?;
            let stamp = |name| stamped(said.lines(), name);
            Ok(unused(pod.view()?, index, stamp("ended")? - stamp("began")?))
        });
        times.map(mean)
    });
    let what = "a small job, for each pod; the peer is a script of curl, ssh and rsync";
    Ok(vec![Row::new(what, Unit::Seconds, time, Target::AtMost(2.5)).beside(peers)])
}

fn side_by_side<T: Send, U: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(items.into_iter().map(|item| scope.spawn(|| work(item))));
        threads.into_iter().map(|thread| thread.join().ok().context("a peer panicked")?).collect()
    })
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
