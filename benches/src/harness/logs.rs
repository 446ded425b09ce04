//! The job's log on its way to our stdout.

use std::{fs, io};

use anyhow::{Result, ensure};
use overbrainer_benches::data::{Data, scaled};

use super::measures::FAR;
use super::ours::{Ours, over, stamp, stamped};
use super::table::{Row, Target, Unit};
use super::{Bench, median};

/// Both jobs print once a tick, for ten seconds at scale 1.
const TICK: f64 = 0.1;
const FLOOD_PER_TICK: usize = 5_000_000;

fn ticks(bench: &Bench) -> usize {
    scaled(100.0, bench.scale).max(20)
}

/// From the time that a job prints to the harness reading that line from our stdout, with `--json`.
/// Every line counts, the job's very first too.
pub fn latency(bench: &Bench) -> Result<Vec<Row>> {
    let ticks = ticks(bench);
    let job = format!("for _ in $(seq {ticks}); do {}; sleep {TICK}; done", stamp("now"));
    let [middle, worst] = bench.medians(|_| {
        let trace =
            Ours::new(bench, over(FAR))?.trace(&bench.project(Data::Project)?, &job, &[])?;
        let delay = |(line, read): &(String, f64)| Ok(read - stamped([line.as_str()], "now")?);
        let delays: Vec<_> = trace.lines.iter().map(delay).collect::<Result<_>>()?;
        ensure!(delays.len() == ticks, "{} of {ticks} lines arrived", delays.len());
        Ok([median(delays.clone()), delays.into_iter().fold(0.0, f64::max)])
    })?;
    let row = |what, delay| Row::new(what, Unit::Milliseconds, delay, Target::AtMost(0.2));
    Ok(vec![row("median line", middle), row("worst line", worst)])
}

/// A job prints 5 MB of lines in each tick, which is 50 MB/s, and times its own writes. It is never
/// slowed if even the longest fits in a tick. All of the bytes must reach our stdout.
pub fn flood(bench: &Bench) -> Result<Vec<Row>> {
    let (ticks, tick_ns) = (ticks(bench), (TICK * 1e9) as u64);
    let job = format!(
        r#"awk 'BEGIN {{ srand(1); while (1) print "step", n++, "loss", rand(), "grad_norm", rand() }}' |
            head -c {FLOOD_PER_TICK} >/tmp/lines
        due=$(date +%s%N)
        for _ in $(seq {ticks}); do
            began=$(date +%s%N); cat /tmp/lines; ended=$(date +%s%N)
            echo $((ended - began)) >>writes
            due=$((due + {tick_ns}))
            [ "$ended" -ge "$due" ] || sleep "$((due - ended))e-9"
        done"#
    );
    let [middle, longest] = bench.medians(|_| {
        let (ours, mut arrived) = (Ours::new(bench, over(FAR))?, 0);
        ours.run(&bench.project(Data::Project)?, &job, &[], |mut stdout| {
            arrived = io::copy(&mut stdout, &mut io::sink())?;
            Ok(())
        })?;
        let printed = (ticks * FLOOD_PER_TICK) as u64;
        ensure!(arrived == printed, "{arrived} of {printed} bytes arrived");
        let writes = fs::read_to_string(ours.results().join("writes"))?;
        let seconds = |line: &str| Ok(line.parse::<f64>()? / 1e9);
        let writes: Vec<_> = writes.lines().map(seconds).collect::<Result<_>>()?;
        Ok([median(writes.clone()), writes.into_iter().fold(0.0, f64::max)])
    })?;
    let row = |what, time| Row::new(what, Unit::Milliseconds, time, Target::AtMost(TICK));
    Ok(vec![row("median 5 MB write at 50 MB/s", middle), row("longest such write", longest)])
}
