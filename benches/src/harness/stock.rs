//! A pod with its image's own sshd, rented with curl as a script would, for the peers.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use overbrainer_testkit::emulator::{Config, Emulator, Link, PodView};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::host::{output, shell};
use super::ours::DISK;

pub const LOGIN: &str = "root@127.0.0.1";

/// One pod in an emulator of its own, and a fresh folder at home.
pub struct StockPod {
    emulator: Emulator,
    id: String,
    pub port: u64,
    pub link: Link,
    folder: TempDir,
}

impl StockPod {
    /// Creates the pod, and polls until the API shows its port and a command runs on it. With
    /// `one_connection`, every later `ssh` goes over the connection of that command.
    pub fn rent(config: Config, one_connection: bool) -> Result<Self> {
        let (link, emulator, folder) =
            (config.link, Emulator::start(config)?, tempfile::tempdir()?);
        let mut pod = Self { emulator, id: String::new(), port: 0, link, folder };
        let key = shell(pod.home(), "ssh-keygen -q -t ed25519 -N '' -f key; cat key.pub")?;
        let order = json!({
            "name": "peer", "image": "ubuntu", "gpu": {"id": "NVIDIA A40"}, "ports": ["22/tcp"],
            "env": {"PUBLIC_KEY": key}, "mounts": {"persistent": {"size": 20, "path": DISK}},
        });
        let created = pod.call(&["--json", &order.to_string()])?;
        pod.id = created["id"].as_str().context("the pod has no id")?.into();
        // With the request's own time, this is about as fast as the API's quota allows.
        pod.port = poll(Duration::from_millis(170), || {
            pod.call(&[])?["ssh"]["direct"]["port"].as_u64().context("the pod has no port")
        })?;
        let sharing = "ControlMaster auto\nControlPath master\nControlPersist 30\n";
        let settings = format!(
            "Port {}\nIdentityFile key\nIdentityAgent none\nBatchMode yes\nLogLevel error\n\
             StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n{}",
            pod.port,
            if one_connection { sharing } else { "" }
        );
        std::fs::write(pod.home().join("ssh_config"), settings)?;
        poll(Duration::from_millis(20), || pod.ssh("true"))?;
        Ok(pod)
    }

    /// Where the peers run. It holds `key` and `ssh_config`.
    pub fn home(&self) -> &Path {
        self.folder.path()
    }

    pub fn view(&self) -> Result<PodView> {
        self.emulator.pod(&self.id).context("the pod is unknown")
    }

    /// The pod's disk, as seen from the host.
    pub fn disk(&self) -> Result<PathBuf> {
        self.view()?.disk.context("the pod has no disk")
    }

    /// What a script prints on the pod, run in its disk.
    pub fn ssh(&self, script: &str) -> Result<String> {
        let arguments = ["-F", "ssh_config", LOGIN, &format!("cd {DISK}; {script}")];
        output(Command::new("ssh").args(arguments).current_dir(self.home()))
    }

    pub fn delete(&self) -> Result<()> {
        self.call(&["-X", "DELETE"]).map(drop)
    }

    /// A request for the pod, or for `/pods` while there is none.
    fn call(&self, options: &[&str]) -> Result<Value> {
        let url = format!("{}/pods/{}", self.emulator.url(), self.id);
        let authorization = format!("Authorization: Bearer {}", self.emulator.api_key());
        let answer = output(
            Command::new("curl")
                .args(["-qfsS", "--noproxy", "*", "-A", "overbrainer-benches/1"])
                .args(["-H", &authorization, url.trim_end_matches('/')])
                .args(options),
        )?;
        Ok(if answer.is_empty() { Value::Null } else { serde_json::from_str(&answer)? })
    }
}

fn poll<T>(pause: Duration, ask: impl Fn() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match ask() {
            Ok(answer) => return Ok(answer),
            Err(error) => ensure!(began.elapsed().as_secs() < 60, error),
        }
        std::thread::sleep(pause);
    }
}
