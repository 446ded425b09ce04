//! A user's machine and a Runpod emulator, for one test.

// Each test binary uses its own share of this.
#![allow(dead_code, clippy::unwrap_used)]

mod client;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use overbrainer_testkit::emulator::{Config, Emulator, PodStatus, PodView};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

pub use self::client::{Client, Finished, isolated, with_words};

pub const BINARY: &str = env!("CARGO_BIN_EXE_overbrainer");

/// How long anything may take before a test gives up on it.
pub const PATIENCE: Duration = Duration::from_secs(150);

/// A line of a job that says "waiting", and waits for [`World::release_job`].
pub const GATE: &str = "echo waiting; until [ -e /tmp/go ]; do sleep 0.1; done";

/// Whether `condition` came to hold.
pub fn wait_until(mut condition: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !condition() {
        if began.elapsed() > PATIENCE {
            return false;
        }
        // Many conditions start a process.
        std::thread::sleep(
            (began.elapsed() / 8).clamp(Duration::from_millis(20), Duration::from_millis(250)),
        );
    }
    true
}

/// Bytes that do not compress.
pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

pub struct World {
    pub cloud: Emulator,
    pub project: PathBuf,
    pub home: PathBuf,
    pub out: PathBuf,
    pub root: tempfile::TempDir,
}

impl World {
    /// A project whose job, named `job`, runs `script` with these further keys. Unless they set a
    /// limit, it has one of an hour.
    pub fn new(keys: &str, script: &str) -> Self {
        Self::with(Config::default(), keys, script)
    }

    pub fn with(config: Config, keys: &str, script: &str) -> Self {
        let root = tempfile::tempdir().unwrap();
        let [project, home, out] = ["my project", "home", "out"].map(|name| root.path().join(name));
        let world = Self { cloud: Emulator::start(config).unwrap(), project, home, out, root };
        let limit = if keys.contains("max_hours") { "" } else { "max_hours = 1" };
        world.write(
            "overbrainer.toml",
            format!("name = 'job'\n{limit}\nrun = '''\n{script}\n'''\n{keys}\n"),
        );
        world
    }

    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.project.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// `program` in the project's folder, knowing of nothing but this world.
    pub fn program(&self, program: &str) -> Command {
        let mut command = isolated(program, self.root.path(), &self.home, &self.project);
        command
            .env("OVERBRAINER_RUNPOD_URL", self.cloud.url())
            .env("RUNPOD_API_KEY", self.cloud.api_key());
        command
    }

    /// `overbrainer` with these words. A run's results go to [`out`](Self::out).
    pub fn command(&self, words: &str) -> Command {
        with_words(self.program(BINARY), words, &self.out)
    }

    pub fn spawn(&self, words: &str) -> Client {
        Client::spawn(&mut self.command(words))
    }

    #[track_caller]
    pub fn run(&self, words: &str) -> Finished {
        self.spawn(words).finish()
    }

    /// Starts the job, and waits until it stands at its [`GATE`].
    #[track_caller]
    pub fn start(&self, words: &str) -> Client {
        let client = self.spawn(words);
        client.wait_for("waiting");
        client
    }

    #[track_caller]
    pub fn on_pod(&self, script: &str) -> String {
        String::from_utf8(self.cloud.exec(&self.pod().id, script).unwrap().stdout).unwrap()
    }

    pub fn release_job(&self) {
        self.on_pod("touch /tmp/go");
    }

    /// The newest pod.
    #[track_caller]
    pub fn pod(&self) -> PodView {
        self.cloud.all_pods().pop().unwrap()
    }

    #[track_caller]
    pub fn wait_for_pod(&self, status: PodStatus) -> PodView {
        let has_it =
            |cloud: &Emulator| cloud.all_pods().last().is_some_and(|pod| pod.status == status);
        self.cloud.wait_until(&format!("the pod is {status:?}"), PATIENCE, has_it);
        self.pod()
    }

    #[track_caller]
    pub fn assert_no_pod(&self) {
        assert_eq!(Vec::from_iter(self.cloud.pods().into_iter().map(|pod| pod.name)), [""; 0]);
    }

    pub fn status(&self) -> Value {
        self.run("status job --json").exited(0).json()
    }

    #[track_caller]
    pub fn wait_until_closed(&self) {
        assert!(wait_until(|| self.status()["open"] == false), "{}", self.status());
    }

    #[track_caller]
    pub fn result(&self, path: &str) -> String {
        fs::read_to_string(self.out.join(path)).unwrap()
    }

    /// The paths of all results but folders, sorted.
    pub fn results(&self) -> Vec<String> {
        let found = Command::new("find")
            .arg(&self.out)
            .args(["!", "-type", "d", "-printf", "%P\\0"])
            .output()
            .unwrap();
        let mut paths = Vec::from_iter(
            String::from_utf8_lossy(&found.stdout).split_terminator('\0').map(String::from),
        );
        paths.sort();
        paths
    }

    /// Kills the drivers of this world's runs, background followers included.
    pub fn kill_drivers(&self) {
        for run in fs::read_dir(self.home.join("runs")).into_iter().flatten().flatten() {
            let Ok(lock) = fs::File::open(run.path().join("driver.lock")) else { continue };
            if lock.try_lock_shared().is_err() {
                let holder = fs::read_to_string(run.path().join("driver.lock")).unwrap();
                let pid = holder.split(' ').next().and_then(|pid| Pid::from_raw(pid.parse().ok()?));
                pid.map(|pid| kill_process(pid, Signal::KILL));
                wait_until(|| lock.try_lock_shared().is_ok());
            }
            lock.unlock().unwrap();
        }
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.kill_drivers();
        if fs::read_dir(self.home.join("local")).is_ok_and(|mut pods| pods.next().is_some()) {
            let _ = self.command("pod rm job --force").output();
        }
    }
}
