//! The tools that we are compared with.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::Bench;
use super::host::{attempt, succeeded};
use super::ours::DISK;
use super::stock::{LOGIN, StockPod};
use super::table::{Score, Scores};

/// Enough requests at once to fill sshd's window, and several connections for the download of one
/// file. Larger chunks and 16 streams were slower. It retries the connections that
/// sshd drops, and neither verifies nor sets times, which would cost round trips for each file.
const RCLONE: &str = "rclone copy --config /dev/null --sftp-host 127.0.0.1 --sftp-user root \
    --sftp-key-file key --sftp-concurrency 128 --low-level-retries 100 \
    --multi-thread-streams 8 --multi-thread-cutoff 16M --no-check-dest --ignore-checksum \
    --sftp-disable-hashcheck --sftp-shell-type unix --sftp-set-modtime=false";

/// scp and rclone make requests for each file, and can need hours. They are stopped after this
/// many times rsync's time, but not before this many seconds times the scale, or 10 s.
const PATIENCE: (f64, f64) = (3.0, 60.0);

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Tool {
    Rsync,
    Scp,
    Rclone,
}

/// A tool and the seconds that it may take, where 0 is no limit.
#[derive(Clone, Copy)]
pub struct Peer {
    tool: Tool,
    limit: f64,
}

#[derive(Debug)]
struct OutOfTime;

impl std::fmt::Display for OutOfTime {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("it ran out of time")
    }
}

impl Peer {
    const RSYNC: Self = Self { tool: Tool::Rsync, limit: 0.0 };

    /// Copies the project's `data` to the pod's disk. Gives the seconds from the tool's start to
    /// its exit, which include connecting but neither verifying nor syncing to disk.
    pub fn upload(self, pod: &StockPod, project: &Path) -> Result<f64> {
        self.copy(pod, &project.to_string_lossy(), &self.remote())
    }

    /// Copies `data` from the pod's disk to its [`home`](StockPod::home), timed in the same way.
    pub fn download(self, pod: &StockPod) -> Result<f64> {
        self.copy(pod, &self.remote(), ".")
    }

    fn remote(self) -> String {
        match self.tool {
            Tool::Rsync | Tool::Scp => format!("{LOGIN}:{DISK}"),
            Tool::Rclone => format!(":sftp:{DISK}"),
        }
    }

    fn copy(self, pod: &StockPod, from: &str, to: &str) -> Result<f64> {
        let mut command = Command::new("timeout");
        command.args(["--foreground", &self.limit.to_string()]).current_dir(pod.home());
        let from = format!("{from}/data");
        match self.tool {
            Tool::Rsync => command.args(["rsync", "-az", "-e", "ssh -F ssh_config", &from, to]),
            Tool::Scp => command.args(["scp", "-qr", "-F", "ssh_config", &from, to]),
            Tool::Rclone => command.args(RCLONE.split_whitespace()).args([
                format!("--sftp-port={}", pod.port),
                // Many connections hide a delay. With none, those that sshd drops only cost time.
                format!("--transfers={}", if pod.link.round_trip.is_zero() { 8 } else { 128 }),
                from,
                format!("{to}/data"),
            ]),
        };
        let began = Instant::now();
        let output = attempt(&mut command)?;
        let took = began.elapsed().as_secs_f64();
        ensure!(output.status.code() != Some(124), OutOfTime);
        succeeded(&command, output).map(|_| took)
    }

    fn score(self, bench: &Bench, sample: impl Fn(Self, u32) -> Result<f64>) -> Score {
        if bench.without.contains(&self.tool) {
            return Score::NotRun;
        }
        match bench.median(|index| sample(self, index)) {
            Ok(time) => Score::Took(time),
            Err(error) if error.is::<OutOfTime>() => Score::StoppedAfter(self.limit),
            Err(error) => {
                eprintln!("  {:?}: {error:#}", self.tool);
                Score::Failed
            }
        }
    }
}

/// The median of rsync's samples. Each is told how many came before.
pub fn rsync_alone(bench: &Bench, sample: impl Fn(Peer, u32) -> Result<f64>) -> Scores {
    [Peer::RSYNC.score(bench, sample), Score::NotRun, Score::NotRun]
}

/// The median of each tool's samples.
pub fn each(bench: &Bench, sample: impl Fn(Peer) -> Result<f64>) -> Scores {
    let score = |peer: Peer| peer.score(bench, |peer, _| sample(peer));
    let rsync = score(Peer::RSYNC);
    let limit = (PATIENCE.0 * rsync.at_least().unwrap_or_default()).max(PATIENCE.1 * bench.scale);
    let other = |tool| score(Peer { tool, limit: limit.max(10.0).ceil() });
    [rsync, other(Tool::Scp), other(Tool::Rclone)]
}
