//! Runs the real binary against an emulator, and records what it says and when.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use overbrainer_testkit::emulator::{Config, Emulator, Link, PodView};
use serde_json::Value;
use tempfile::TempDir;

use super::Bench;
use super::host::{self, Warm};

/// Where a pod's persistent disk is mounted.
pub const DISK: &str = "/workspace";

/// A line of script that prints `NAME=` and the time, for [`Trace::stamp`].
pub fn stamp(name: &str) -> String {
    format!("date +{name}=%s.%N")
}

pub fn over(link: Link) -> Config {
    Config { link, ..Config::default() }
}

/// An emulator, a run store and a results folder, all fresh, for one sample.
pub struct Ours<'a> {
    binary: &'a Path,
    pub emulator: Emulator,
    folder: TempDir,
}

impl<'a> Ours<'a> {
    pub fn new(bench: &'a Bench, config: Config) -> Result<Self> {
        let (emulator, folder) = (Emulator::start(config)?, tempfile::tempdir()?);
        Ok(Self { binary: &bench.binary, emulator, folder })
    }

    pub fn results(&self) -> PathBuf {
        self.folder.path().join("results")
    }

    /// The newest pod.
    pub fn pod(&self) -> Result<PodView> {
        self.emulator.all_pods().pop().context("no pod was made")
    }

    /// Runs `script` as a job, which must succeed, while `read` takes our stdout. Gives our peak
    /// resident memory in bytes: the kernel's high-water mark, read last within 20 ms of the exit.
    pub fn run(
        &self,
        project: &Path,
        script: &str,
        flags: &[&str],
        read: impl FnOnce(BufReader<ChildStdout>) -> Result<()>,
    ) -> Result<f64> {
        self.call("run", project, script, flags, read)
    }

    /// The same with any command that runs jobs.
    pub fn call(
        &self,
        command: &str,
        project: &Path,
        script: &str,
        flags: &[&str],
        read: impl FnOnce(BufReader<ChildStdout>) -> Result<()>,
    ) -> Result<f64> {
        let errors = self.folder.path().join("stderr");
        // It dies with the harness. Ctrl-C would make it leave a follower for a pod that is gone.
        let mut child = Command::new("setpriv")
            .args(["--pdeathsig", "KILL"])
            .arg(self.binary)
            .args([command, "--gpu", "A40", "--max-hours", "1", "--run", script, "--out"])
            .arg(self.results())
            .args(flags)
            .current_dir(project)
            .env("RUNPOD_API_KEY", self.emulator.api_key())
            .env("OVERBRAINER_RUNPOD_URL", self.emulator.url())
            .env("OVERBRAINER_HOME", self.folder.path().join("home"))
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(File::create(&errors)?)
            .process_group(0)
            .spawn()
            .context("starting setpriv")?;
        let stdout = BufReader::new(child.stdout.take().context("there is no stdout")?);
        let (status_file, mut peak) = (format!("/proc/{}/status", child.id()), 0.0);
        let read = std::thread::scope(|scope| {
            let (_reading, done) = mpsc::channel::<()>();
            let peak = &mut peak;
            scope.spawn(move || {
                while done.recv_timeout(Duration::from_millis(20)) == Err(RecvTimeoutError::Timeout)
                {
                    *peak = host::size_field(&status_file, "VmHWM").unwrap_or(*peak);
                }
            });
            read(stdout)
        });
        if read.is_err() {
            child.kill()?;
        }
        let status = child.wait()?;
        read?;
        ensure!(
            status.success(),
            "overbrainer ended with {status}: {}",
            fs::read_to_string(errors)?
        );
        Ok(peak)
    }

    /// [`run`](Self::run) with `--json`.
    pub fn trace(&self, project: &Path, script: &str, flags: &[&str]) -> Result<Trace> {
        self.trace_and(project, script, flags, || Ok(()))
    }

    /// Runs a job whose outputs are `files`. They are put on the pod's disk from outside, and all
    /// appear in the job's folder at once, just after the stamp `written`. Then `rest` runs.
    pub fn produce(&self, files: &Warm, rest: &str) -> Result<Trace> {
        let script = format!(
            "until [ -e {DISK}/placed ]; do sleep 0.05; done; {}; mv {DISK}/data .; {rest}",
            stamp("written")
        );
        let place = || {
            let disk = self.pod()?.disk.context("the pod has no disk")?;
            files.place(&disk)?;
            Ok(fs::write(disk.join("placed"), "")?)
        };
        let empty = tempfile::tempdir()?;
        let trace = self.trace_and(empty.path(), &script, &["--outputs", "data"], place)?;
        files.check(&self.results())?;
        Ok(trace)
    }

    fn trace_and(
        &self,
        project: &Path,
        script: &str,
        flags: &[&str],
        on_job_start: impl Fn() -> Result<()>,
    ) -> Result<Trace> {
        let (began, mut trace) = (host::now(), Trace::default());
        trace.peak_memory =
            self.run(project, script, &[flags, &["--json"]].concat(), |stdout| {
                stdout.lines().try_for_each(|line| {
                    let event: Value = serde_json::from_str(&line?)?;
                    trace.record(&event)?;
                    if event["event"] == "job_started" { on_job_start() } else { Ok(()) }
                })
            })?;
        let step = |(name, at): &(String, f64)| format!("{name} {:.2}", at - began);
        eprintln!("  {}", Vec::from_iter(trace.steps.iter().map(step)).join(", "));
        Ok(trace)
    }
}

/// What a run printed. Times are in seconds since 1970.
#[derive(Default)]
pub struct Trace {
    /// Each event but logs and progress, or each pod status, with its `at`.
    steps: Vec<(String, f64)>,
    /// The job's whole lines, each with the time at which the harness had read it.
    pub lines: Vec<(String, f64)>,
    unfinished: String,
    pub peak_memory: f64,
}

impl Trace {
    fn record(&mut self, event: &Value) -> Result<()> {
        let text = |key| event[key].as_str().unwrap_or_default();
        match text("event") {
            "log" if text("stream") == "stdout" => {
                self.unfinished += text("text");
                while let Some((line, rest)) = self.unfinished.split_once('\n') {
                    self.lines.push((line.into(), host::now()));
                    self.unfinished = rest.into();
                }
            }
            "log" => eprint!("  {}", text("text")),
            "notice" => eprintln!("  {}", text("message")),
            _ if text("event") == "progress" || text("at").is_empty() => {}
            name => {
                let name = if name == "pod_status" { text("status") } else { name };
                self.steps.push((name.into(), host::seconds(text("at").parse()?)));
            }
        }
        Ok(())
    }

    /// When that event, or that pod status, last came.
    pub fn at(&self, step: &str) -> Result<f64> {
        let found = self.steps.iter().rfind(|(name, _)| name == step);
        Ok(found.with_context(|| format!("there was no `{step}` event"))?.1)
    }

    /// The time that the job printed with [`stamp`].
    pub fn stamp(&self, name: &str) -> Result<f64> {
        stamped(self.lines.iter().map(|(line, _)| line.as_str()), name)
    }
}

/// The time in the first of the lines that is a [`stamp`] of that name.
pub fn stamped<'a>(lines: impl IntoIterator<Item = &'a str>, name: &str) -> Result<f64> {
    let time = lines.into_iter().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    Ok(time.with_context(|| format!("the job did not print `{name}`"))?.parse()?)
}
