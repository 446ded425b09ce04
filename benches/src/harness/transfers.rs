//! Moving files: the time and the memory that it takes.

use anyhow::{Context, Result};
use overbrainer_benches::data::Data;
use overbrainer_testkit::emulator::{Direction, Link};

use super::Bench;
use super::host::{DIGEST, Warm, shell};
use super::measures::FAR;
use super::ours::{Ours, over};
use super::peers::{self, Peer};
use super::stock::StockPod;
use super::table::{Row, Target, Unit};

#[derive(Clone, Copy)]
pub struct Transfer {
    pub data: Data,
    pub link: Link,
    pub direction: Direction,
}

impl Transfer {
    /// An upload lasts from the `created` event to `job_started`. That includes the pod's boot,
    /// which the peers are spared, as well as connecting and verifying. It leaves out the scanning
    /// and packing before the create call, which is not billed.
    ///
    /// A download lasts from the moment before the outputs appear, in the job's last command, to
    /// the `results` event, so mirroring gets no head start. That includes hearing of the job's
    /// end, verifying and syncing to disk. Connections that the run has open by then are used.
    pub fn time(self, bench: &Bench, target: Target) -> Result<Vec<Row>> {
        let [time, _] = bench.medians(|_| self.ours(bench))?;
        let peers = peers::each(bench, |peer| self.peer(bench, peer));
        Ok(vec![Row::new(self.describe(bench)?, Unit::Seconds, time, target).beside(peers)])
    }

    /// The peak resident memory of our process over the whole run.
    pub fn memory(self, bench: &Bench) -> Result<Vec<Row>> {
        let [_, peak] = bench.medians(|_| self.ours(bench))?;
        Ok(vec![Row::new(self.describe(bench)?, Unit::Megabytes, peak, Target::AtMost(200e6))])
    }

    fn describe(self, bench: &Bench) -> Result<String> {
        let script = r#"find data -type f -printf '%s\n' |
            awk '{ size += $1 } END { printf "%.1f MB in %d file%s", size / 1e6, NR, (NR > 1 ? "s" : "") }'"#;
        let links = if self.data == Data::Huge { " (hard links to one)" } else { "" };
        Ok(shell(&bench.project(self.data)?, script)? + links)
    }

    /// Our time and our peak memory.
    fn ours(self, bench: &Bench) -> Result<[f64; 2]> {
        let project = bench.project(self.data)?;
        let (files, ours) = (Warm::new(&project)?, Ours::new(bench, over(self.link))?);
        if self.direction == Direction::Up {
            return upload(&ours, &files, &[]);
        }
        let trace = ours.produce(&files, "")?;
        Ok([trace.at("results")? - trace.stamp("written")?, trace.peak_memory])
    }

    fn peer(self, bench: &Bench, peer: Peer) -> Result<f64> {
        let project = bench.project(self.data)?;
        let (files, pod) = (Warm::new(&project)?, StockPod::rent(over(self.link), false)?);
        let (time, copy) = match self.direction {
            Direction::Up => (peer.upload(&pod, &project)?, pod.disk()?),
            Direction::Down => {
                files.place(&pod.disk()?)?;
                (peer.download(&pod)?, pod.home().into())
            }
        };
        files.check(&copy).map(|()| time)
    }
}

/// The time and the peak memory of an upload. The job checks the files, after a pause that keeps
/// its hashing out of the timed part.
fn upload(ours: &Ours, files: &Warm, flags: &[&str]) -> Result<[f64; 2]> {
    let trace = ours.trace(files.project, &format!("sleep 0.5; {DIGEST}"), flags)?;
    files.check_digest(&trace.lines.last().context("the job printed no digest")?.0)?;
    Ok([trace.at("job_started")? - trace.at("created")?, trace.peak_memory])
}

/// A second upload to a network volume, timed as any other, and the bytes that its whole run sends
/// over SSH. rsync goes over its own first copy, and trusts sizes and times where we hash.
pub fn volume(bench: &Bench) -> Result<Vec<Row>> {
    let project = bench.project(Data::Random)?;
    let [time, sent] = bench.medians(|_| {
        let ours = Ours::new(bench, over(FAR))?;
        ours.emulator.add_volume("bench", 100, "EU-RO-1")?;
        let run = || upload(&ours, &Warm::new(&project)?, &["--volume", "bench"]);
        run()?;
        let before = ours.emulator.ssh_bytes(Direction::Up);
        let [time, _] = run()?;
        Ok([time, (ours.emulator.ssh_bytes(Direction::Up) - before) as f64])
    })?;
    let peers = peers::rsync_alone(bench, |rsync, _| {
        let pod = StockPod::rent(over(FAR), false)?;
        rsync.upload(&pod, &project)?;
        let (files, time) = (Warm::new(&project)?, rsync.upload(&pod, &project)?);
        files.check(&pod.disk()?).map(|()| time)
    });
    let hundredth = Target::AtMost(Data::Random.footprint(bench.scale) as f64 / 100.0);
    Ok(vec![
        Row::new("second upload", Unit::Seconds, time, Target::None).beside(peers),
        Row::new("sent again", Unit::Megabytes, sent, hundredth),
    ])
}
