//! The `local` provider: a pod is a folder on this machine, with the same watchdog and runner as
//! a rented one. It costs nothing and isolates nothing.

mod shell;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use async_trait::async_trait;
use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};

use crate::contract::{
    CreateError, Endpoint, Needs, Network, Offer, PodInfo, PodRequest, PodState, Provider,
    ProviderError, Retention, Site,
};
use crate::ids::{Marker, PodId, PodName};
use crate::kit::{printable, quote};
use crate::remote::scripts::common;
use crate::store::private_folder;
use crate::units::Rate;

const KIND: &str = "this machine";

/// JSON: a [`Definition`].
const DEFINITION: &str = "pod.json";

/// Holds the watchdog's process id, and is locked for as long as that process lives.
const WATCHDOG: &str = "watchdog.pid";

#[derive(Clone)]
pub(crate) struct Local {
    pods: PathBuf,
}

/// What it takes to start a pod again.
#[derive(Serialize, Deserialize)]
struct Definition {
    marker: Marker,
    #[serde(default)]
    rank: u32,
    script: String,
    env: BTreeMap<String, String>,
}

fn refused(error: io::Error) -> ProviderError {
    ProviderError::Refused(format!("the local provider failed: {error}"))
}

impl Local {
    pub fn new(home: &Path) -> Self {
        Self { pods: home.join("local") }
    }

    fn definition(&self, pod: &str) -> io::Result<Definition> {
        Ok(serde_json::from_slice(&fs::read(self.pods.join(pod).join(DEFINITION))?)?)
    }

    fn is_running(&self, pod: &str) -> bool {
        crate::store::is_locked(&self.pods.join(pod).join(WATCHDOG))
    }

    fn info(&self, pod: &str) -> io::Result<Option<PodInfo>> {
        let definition = match self.definition(pod) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Ok(None);
            }
            definition => definition?,
        };
        let state = match self.is_running(pod) {
            true => {
                PodState::Reachable(Endpoint { host: pod.into(), port: 0, user: String::new() })
            }
            false => PodState::Stopped,
        };
        let info = PodInfo::new(pod.into(), pod.into(), Some(definition.marker), state);
        // Launchers take two hosts of one name for one host.
        let address = Some(format!("127.0.0.{}", definition.rank + 1));
        Ok(Some(PodInfo { gpu_type: Some(KIND.into()), address, ..info }))
    }

    fn boot(&self, pod: &str) -> io::Result<()> {
        let (root, Definition { script, env, .. }) = (self.pods.join(pod), self.definition(pod)?);
        // What an earlier boot left there would pass for this one's.
        let _ = fs::remove_dir_all(self.site(&pod.into()).scratch);
        let (lock, console) =
            (File::create(root.join(WATCHDOG))?, File::create(root.join("console.log"))?);
        lock.lock()?;
        fs::write(root.join("boot.sh"), script)?;
        let mut command = shell::sh();
        command.arg(root.join("boot.sh")).envs(env).process_group(0);
        let watchdog = command.stdin(lock).stdout(console.try_clone()?).stderr(console).spawn()?;
        fs::write(root.join(WATCHDOG), watchdog.id().unwrap_or_default().to_string())
    }

    /// Ends the watchdog, and calls one of the functions of `pod.sh` in its place.
    async fn end(&self, pod: &str, function: &str) -> io::Result<()> {
        let site = self.site(&pod.into());
        let watchdog = fs::read_to_string(self.pods.join(pod).join(WATCHDOG))
            .ok()
            .and_then(|pid| Pid::from_raw(pid.parse().ok()?));
        // Without a watchdog the machine may have restarted, and process ids mean other processes.
        let preamble = match watchdog.filter(|_| self.is_running(pod)) {
            Some(group) => kill_process_group(group, Signal::KILL).map(|()| "").unwrap_or_default(),
            None => "rm -f \"$OB_SCRATCH\"/group.*",
        };
        let script = format!("{}\n{}\n{preamble}\n{function}", common(&site), site.script);
        let ended = shell::sh()
            .args(["-c", &script])
            .env("OB_OUTSIDE", "1")
            .process_group(0)
            .stdin(Stdio::null())
            .output()
            .await?;
        if ended.status.success() {
            Ok(())
        } else {
            Err(io::Error::other(printable(&ended.stderr)))
        }
    }
}

#[async_trait]
impl Provider for Local {
    fn account(&self) -> Result<String, ProviderError> {
        Ok("local".into())
    }

    async fn offers(&self, needs: &Needs) -> Result<Vec<Offer>, ProviderError> {
        Ok(vec![Offer {
            retention: Retention::Parks(Rate::FREE),
            ends_itself: true,
            network: (needs.pods > 1).then(|| Network::new(KIND)),
            ..Offer::new(KIND, Rate::FREE)
        }])
    }

    fn site(&self, name: &PodName) -> Site {
        let root = self.pods.join(name.as_str()).to_string_lossy().into_owned();
        Site {
            folder: format!("{root}/disk"),
            scratch: format!("{root}/scratch"),
            cache: format!("{root}/cache"),
            script: format!("ob_root={}\n{}", quote(&root), include_str!("pod.sh")),
        }
    }

    async fn create(&self, request: &PodRequest) -> Result<PodInfo, CreateError> {
        let (pod, root) = (request.name.as_str(), self.pods.join(request.name.as_str()));
        let definition = Definition {
            marker: request.marker.clone(),
            rank: request.node.as_ref().map_or(0, |node| node.rank),
            script: request.script.clone(),
            env: request.env.clone(),
        };
        if root.symlink_metadata().is_ok() {
            return Err(CreateError::NameTaken("a folder".into()));
        }
        let create = || {
            private_folder(&root)?;
            let mut file = tempfile::NamedTempFile::new_in(&root)?;
            io::Write::write_all(&mut file, &serde_json::to_vec(&definition)?)?;
            file.persist(root.join(DEFINITION))?;
            self.boot(pod)?;
            self.info(pod)?.ok_or_else(|| io::Error::other("its folder vanished"))
        };
        match create() {
            Ok(info) => Ok(info),
            Err(error) => {
                let _ = self.end(pod, "pod_delete").await;
                Err(CreateError::Refused(refused(error)))
            }
        }
    }

    async fn inspect(&self, pod: &PodId) -> Result<Option<PodInfo>, ProviderError> {
        self.info(pod.as_str()).map_err(refused)
    }

    async fn list(&self) -> Result<Vec<PodInfo>, ProviderError> {
        let names =
            fs::read_dir(&self.pods).into_iter().flatten().flatten().map(|entry| entry.file_name());
        names.filter_map(|name| self.info(name.to_str()?).map_err(refused).transpose()).collect()
    }

    async fn delete(&self, pod: &PodId) -> Result<(), ProviderError> {
        self.end(pod.as_str(), "pod_delete").await.map_err(refused)
    }

    async fn park(&self, pod: &PodId) -> Result<(), ProviderError> {
        self.end(pod.as_str(), "pod_park").await.map_err(refused)
    }

    async fn resume(&self, pod: &PodId, _: Duration) -> Result<(), ProviderError> {
        if self.is_running(pod.as_str()) {
            return Ok(());
        }
        self.end(pod.as_str(), "pod_park")
            .await
            .and_then(|()| self.boot(pod.as_str()))
            .map_err(refused)
    }
}
