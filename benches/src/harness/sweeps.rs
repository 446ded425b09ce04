//! How well a sweep uses the pods that it pays for.

use std::time::Duration;

use anyhow::{Result, ensure};
use overbrainer_benches::data::{Data, scaled};
use overbrainer_testkit::emulator::Config;

use super::Bench;
use super::measures::FAR;
use super::ours::{Ours, over};
use super::table::{Row, Target, Unit};

const JOB: Duration = Duration::from_secs(10);
const PULL: Duration = Duration::from_secs(30);

/// 60 jobs of 10 s on 4 pods, each of which brings a small file home. All billed time but the pull
/// and the jobs' sleep counts as idle, so connecting and uploading do too. Separate runs are all
/// alike, so one of them stands for each.
pub fn sweep(bench: &Bench) -> Result<Vec<Row>> {
    let (project, jobs) = (bench.project(Data::Project)?, scaled(60.0, bench.scale));
    let script = format!("sleep {}; echo $N > result", JOB.as_secs());
    let matrix = format!("N={}", Vec::from_iter((0..jobs).map(|n| n.to_string())).join(","));
    let fresh = || Ours::new(bench, Config { pull: PULL, ..over(FAR) });

    let together = fresh()?;
    let flags = ["--max-pods", "4", "--matrix", &matrix];
    together.call("sweep", &project, &script, &flags, |mut table| {
        Ok(std::io::copy(&mut table, &mut std::io::sink()).map(drop)?)
    })?;
    ensure!(std::fs::read_dir(together.results())?.count() == jobs, "results are missing");
    let after_pull: Duration =
        together.emulator.all_pods().iter().map(|pod| pod.billed - PULL).sum();
    let idle = 1.0 - JOB.as_secs_f64() * jobs as f64 / after_pull.as_secs_f64();

    let alone = fresh()?;
    alone.trace(&project, &script, &[])?;
    let cost = together.emulator.bill().total() as f64
        / (alone.emulator.bill().total() as f64 * jobs as f64);
    Ok(vec![
        Row::new(
            format!("billed time after the pull that {jobs} jobs leave idle"),
            Unit::Percent,
            idle,
            Target::AtMost(0.05),
        ),
        Row::new(
            format!("its cost beside {jobs} separate runs"),
            Unit::Percent,
            cost,
            Target::AtMost(0.5),
        ),
    ])
}
