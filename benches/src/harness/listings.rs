//! The commands that must answer at once.

use std::process::Command;
use std::time::Instant;

use anyhow::Result;
use overbrainer_benches::data::scaled;
use overbrainer_benches::store;
use overbrainer_testkit::emulator::{Config, Emulator};

use super::host::output;
use super::table::{Row, Target, Unit};
use super::{Bench, median};

/// A single launch is too short to be steady, so each sample is the median of this many.
const LAUNCHES: usize = 7;

/// From starting the process to its exit, with its output read from a pipe.
pub fn commands(bench: &Bench) -> Result<Vec<Row>> {
    let (folder, runs) = (tempfile::tempdir()?, scaled(1e4, bench.scale));
    let filling = store::filled(folder.path(), runs);
    let (engine, run) = tokio::runtime::Runtime::new()?.block_on(filling)?;
    let (home, emulator) = (engine.home().to_owned(), Emulator::start(Config::default())?);
    // An open connection would spare each command the setting up of SQLite's log.
    drop(engine);
    let row = |what: String, arguments: &[&str], most| {
        let mut command = Command::new(&bench.binary);
        command.args(arguments).current_dir(&folder).env("OVERBRAINER_HOME", &home);
        command.env("RUNPOD_API_KEY", emulator.api_key());
        command.env("OVERBRAINER_RUNPOD_URL", emulator.url());
        let mut launch = |_| {
            let began = Instant::now();
            output(&mut command).map(|_| began.elapsed().as_secs_f64())
        };
        let time =
            bench.median(|_| (0..LAUNCHES).map(&mut launch).collect::<Result<_>>().map(median))?;
        Ok(Row::new(what, Unit::Milliseconds, time, Target::AtMost(most)))
    };
    let stored = |command| format!("`{command}` with {runs} runs");
    [
        row(stored("ls"), &["ls"], 0.05),
        row(stored("ls --all"), &["ls", "--all"], 0.05),
        row(stored("status"), &["status", run.as_str()], 0.05),
        row("`--help`".into(), &["--help"], 0.01),
    ]
    .into_iter()
    .collect()
}
