//! A Slurm cluster as a queue.

use std::process::Stdio;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;

use super::{QueueError, Source, squeue};
use crate::planner::Job;

const TIMEOUT: Duration = Duration::from_secs(30);

/// The jobs that a Slurm cluster holds pending for want of resources, by the `squeue` on `PATH`.
#[derive(Debug, Clone)]
pub struct Slurm {
    provider: String,
}

impl Slurm {
    /// A queue whose jobs get the sizes of that provider.
    pub fn new(provider: impl Into<String>) -> Self {
        Self { provider: provider.into() }
    }

    /// The jobs in what `squeue` printed at `now`.
    #[cfg(feature = "fuzzing")]
    #[doc(hidden)]
    pub fn parse(&self, text: &str, now: Timestamp) -> Result<Vec<Job>, QueueError> {
        squeue::parse(text, &self.provider, now)
    }
}

#[async_trait]
impl Source for Slurm {
    async fn jobs(&self) -> Result<Vec<Job>, QueueError> {
        let mut command = tokio::process::Command::new("squeue");
        command
            .args(["--all", "--array", "--noheader", "--states=PENDING", "--sort=-p,i"])
            .arg(format!("--Format={}:", squeue::FIELDS.join(":|,")))
            .env("SLURM_TIME_FORMAT", "%s")
            .env_remove("SQUEUE_FORMAT")
            .env_remove("SQUEUE_FORMAT2")
            .stdin(Stdio::null())
            .kill_on_drop(true);
        let output = tokio::time::timeout(TIMEOUT, command.output())
            .await
            .map_err(|_| format!("`squeue` did not answer in {}", crate::span(TIMEOUT)))
            .and_then(|ended| ended.map_err(|error| format!("cannot run `squeue`: {error}")))
            .map_err(QueueError::new)?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            return Err(QueueError::new(format!(
                "`squeue` failed ({}): {said:.500}",
                output.status
            )));
        }
        squeue::parse(&String::from_utf8_lossy(&output.stdout), &self.provider, Timestamp::now())
    }
}
