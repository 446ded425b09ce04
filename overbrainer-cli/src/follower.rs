//! The background process that drives a run after its user has left.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::LazyLock;
use std::time::Duration;

use overbrainer_core::{Engine, Mode, RunId};
use tokio::time::{sleep, timeout};

use crate::problem::{Outcome, Problem};

/// This program's path. Once an upgrade has replaced the file, the system no longer tells it.
pub static PROGRAM: LazyLock<PathBuf> =
    LazyLock::new(|| std::env::current_exe().unwrap_or("overbrainer".into()));

/// Starts a follower, and waits until it has the run or has nothing to do.
pub async fn spawn(engine: &Engine, run: &RunId) -> Result<(), Problem> {
    let start = || {
        tokio::process::Command::new(&*PROGRAM)
            .args(["follow", run.as_str()])
            .env("OVERBRAINER_HOME", engine.home())
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
    };
    let mut follower = start().map_err(|error| {
        Problem::failed(format_args!("cannot start a background process: {error}"))
            .cost("The pod's watchdog keeps the limits.")
            .hint(format_args!("`overbrainer attach {run}` collects the results"))
    })?;
    let taken_over = async {
        while follower.try_wait().is_ok_and(|exit| exit.is_none()) && !engine.is_driven(run) {
            sleep(Duration::from_millis(5)).await;
        }
    };
    let _ = timeout(Duration::from_secs(5), taken_over).await;
    Ok(())
}

/// The follower itself.
pub async fn follow(engine: &Engine, run: &str) -> Outcome {
    // A session of its own outlives the terminal.
    let _ = rustix::process::setsid();
    let id = engine.find(run)?;
    match engine.sweep_of(&id)? {
        Some(sweep) => drop(engine.attach_sweep(&sweep, Mode::Background)?.wait().await?),
        None => drop(engine.attach(&id, Mode::Background)?.wait().await?),
    }
    Ok(0)
}
