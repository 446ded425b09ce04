//! This machine: its programs, its clock and its disk.

use std::fs;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use super::Bench;

/// Prints one digest of the names and contents of the files in `data`, here or on a pod.
pub const DIGEST: &str = "find data -type f -print0 | LC_ALL=C sort -z \
    | xargs -0 openssl dgst -sha256 -r | openssl dgst -sha256 -r";

/// What a command prints. It must succeed.
pub fn output(command: &mut Command) -> Result<String> {
    let output = attempt(command)?;
    succeeded(command, output)
}

pub fn attempt(command: &mut Command) -> Result<Output> {
    let output = command.stdin(Stdio::null()).output();
    output.with_context(|| format!("starting {:?}", command.get_program()))
}

pub fn succeeded(command: &Command, Output { status, stdout, stderr }: Output) -> Result<String> {
    let said = String::from_utf8_lossy(&stderr);
    ensure!(status.success(), "{:?} ended with {status}: {}", command.get_program(), said.trim());
    Ok(String::from_utf8_lossy(&stdout).trim().into())
}

pub fn shell(folder: &Path, script: &str) -> Result<String> {
    output(Command::new("sh").args(["-ec", script]).current_dir(folder))
}

/// Seconds since 1970. Pods share this clock, so their `date +%s.%N` can be compared with it.
pub fn seconds(time: Timestamp) -> f64 {
    time.as_duration().as_secs_f64()
}

pub fn now() -> f64 {
    seconds(Timestamp::now())
}

pub fn when(past: Instant) -> f64 {
    now() - past.elapsed().as_secs_f64()
}

/// A project's files, just before a sample: all in the page cache, and nothing left to write back.
pub struct Warm<'a> {
    pub project: &'a Path,
    digest: String,
}

impl<'a> Warm<'a> {
    pub fn new(project: &'a Path) -> Result<Self> {
        Ok(Self { project, digest: shell(project, &format!("{DIGEST}; sync -f ."))? })
    }

    /// Puts the files in `folder` as `data`, without the network. They are hard links if possible.
    pub fn place(&self, folder: &Path) -> Result<()> {
        let script = r#"cp -al "$0" . || { rm -rf data; cp -a "$0" .; }; sync -f ."#;
        let data = self.project.join("data");
        output(Command::new("sh").args(["-ec", script]).arg(data).current_dir(folder)).map(drop)
    }

    /// Checks what [`DIGEST`] printed for a copy.
    pub fn check_digest(&self, found: &str) -> Result<()> {
        ensure!(found == self.digest, "the data did not arrive intact");
        Ok(())
    }

    /// Checks the `data` in `folder`.
    pub fn check(&self, folder: &Path) -> Result<()> {
        self.check_digest(&shell(folder, DIGEST)?)
    }
}

pub fn require_room(folder: &Path, bytes: u64) -> Result<()> {
    let disk = rustix::fs::statvfs(folder)?;
    let free = disk.f_bavail * disk.f_frsize;
    ensure!(free >= bytes, "this needs {} MB of disk, and {} are free", bytes >> 20, free >> 20);
    Ok(())
}

/// The value of a `name: value` line in a file of `/proc`.
fn field(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let (_, value) = text.lines().find(|line| line.starts_with(name))?.split_once(':')?;
    Some(value.trim().into())
}

/// A size from a file of `/proc`, in bytes.
pub fn size_field(file: &str, name: &str) -> Option<f64> {
    Some(field(file, name)?.strip_suffix(" kB")?.parse::<f64>().ok()? * 1024.0)
}

/// The hardware and the versions, for above the table.
pub fn describe(bench: &Bench) -> Result<String> {
    let first_words = |script: &str, count| -> Result<String> {
        let said = shell(bench.projects.path(), script)?;
        Ok(Vec::from_iter(said.split_whitespace().take(count)).join(" "))
    };
    let mut versions = vec![output(Command::new(&bench.binary).arg("--version"))?];
    if bench.without.len() < 3 {
        for (script, count) in [("rsync --version", 3), ("ssh -V 2>&1", 1), ("rclone version", 2)] {
            versions.push(first_words(script, count)?);
        }
    }
    Ok(format!(
        "{} cores of {}, {:.0} GB of memory, {}, {}; client, link and pod share them. {}. Scale {}.",
        std::thread::available_parallelism()?,
        field("/proc/cpuinfo", "model name").unwrap_or(std::env::consts::ARCH.into()),
        size_field("/proc/meminfo", "MemTotal").unwrap_or_default() / 1e9,
        first_words("uname -sr", 2)?,
        first_words("df --output=fstype . | tail -n 1", 1)?,
        versions.join(", "),
        bench.scale,
    ))
}
