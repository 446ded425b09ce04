//! A Runpod emulator whose pods are real containers on this machine.
//!
//! It needs Linux and root. `docs/emulator.md` says what is real and what is pretend.
//!
//! ```no_run
//! use overbrainer_testkit::emulator::{Config, Emulator};
//!
//! let emulator = Emulator::start(Config::default())?;
//! emulator.faults(|faults| faults.sold_out.push("NVIDIA A40".into()));
//! // Point a client at `emulator.url()` with `emulator.api_key()`, then:
//! assert!(emulator.pods().is_empty());
//! # anyhow::Ok(())
//! ```

mod api;
mod catalog;
mod cloud;
mod config;
mod environment;
mod faults;
mod mesh;
mod pod;
mod sandbox;
mod ssh_link;
mod supervisor;
mod view;

use std::path::PathBuf;
use std::process::{Child, Output};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

pub use self::config::{Config, Permission, Quota};
pub use self::faults::{
    BootFault, CreateAnswer, CreateFault, Faults, Mishap, RequestFault, Route, SshFault, Stock,
};
pub use self::view::{Actor, Bill, KeyKind, PodStatus, PodView, Request};
pub use crate::proxy::{Direction, Link};

use self::cloud::{Cloud, random_id};
use self::pod::{Pod, Volume};
use crate::proxy::{Background, Wire, listen};

/// A running emulator. Dropping it ends its pods and removes their files.
pub struct Emulator {
    cloud: Arc<Cloud>,
    runtime: Background,
    janitor: Child,
}

impl Emulator {
    /// Starts serving the API on loopback.
    pub fn start(mut config: Config) -> Result<Self> {
        ensure!(
            rustix::process::geteuid().is_root(),
            "the Runpod emulator needs root, because its pods are made of namespaces and mounts"
        );
        let runtime = Background::new()?;
        let _context = runtime.handle.enter();
        let mut listener =
            listen(config.port).with_context(|| format!("listening on port {}", config.port))?;
        config.port = listener.local_addr()?.port();
        let wire = Wire::new(config.link);
        if config.link != Link::default() {
            let public = std::mem::replace(&mut listener, listen(0)?);
            tokio::spawn(wire.clone().forward(public, listener.local_addr()?));
        }
        let (host, janitor) = sandbox::Host::new()?;
        let cloud = Arc::new(Cloud {
            config,
            key: format!("rpa_{}", random_id(40)),
            other_key: format!("rpa_{}", random_id(40)),
            host: Arc::new(host),
            wire,
            ssh: Default::default(),
            runtime: runtime.handle.clone(),
            switches: Default::default(),
            state: Default::default(),
        });
        tokio::spawn(api::serve(cloud.clone(), listener));
        Ok(Self { cloud, runtime, janitor })
    }

    /// The API's base, `http://127.0.0.1:PORT/v2`. It is the same inside every pod.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/v2", self.cloud.config.port)
    }

    /// The account's key.
    pub fn api_key(&self) -> &str {
        &self.cloud.key
    }

    /// A valid key of another account, which sees none of this account's pods and volumes.
    pub fn other_api_key(&self) -> &str {
        &self.cloud.other_key
    }

    /// Makes a further key of this account. The faults of the account's key spare it.
    pub fn add_key(&self, permission: Permission) -> String {
        let key = format!("rpa_{}", random_id(40));
        self.cloud.state().extra_keys.insert(key.clone(), permission);
        key
    }

    /// Saves a secret. A container that starts gets it for `{{ RUNPOD_SECRET_name }}`.
    pub fn add_secret(&self, name: &str, value: &str) {
        self.cloud.state().secrets.insert(name.to_owned(), value.to_owned());
    }

    /// The ids of the clusters that have not been deleted, oldest first.
    pub fn clusters(&self) -> Vec<String> {
        let state = self.cloud.state();
        let present = state.clusters.iter().filter(|cluster| !cluster.deleted);
        present.map(|cluster| cluster.id.clone()).collect()
    }

    /// The pods that are running or stopped, oldest first.
    pub fn pods(&self) -> Vec<PodView> {
        let state = self.cloud.state();
        state
            .pods
            .iter()
            .filter(|pod| pod.status() != PodStatus::Terminated)
            .map(Pod::view)
            .collect()
    }

    /// Every pod ever made, oldest first.
    pub fn all_pods(&self) -> Vec<PodView> {
        self.cloud.state().pods.iter().map(Pod::view).collect()
    }

    /// One pod, even if it is terminated.
    pub fn pod(&self, id: &str) -> Option<PodView> {
        self.cloud.state().pods.iter().find(|pod| pod.id == id).map(Pod::view)
    }

    /// What all pods and volumes have cost until now.
    pub fn bill(&self) -> Bill {
        let state = self.cloud.state();
        let now = jiff::Timestamp::now();
        let pods = state.pods.iter().map(|pod| pod.bill(pod.created_at, now));
        pods.chain(state.volumes.iter().map(Volume::bill)).sum()
    }

    /// Every request so far, in order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.cloud.state().requests.clone()
    }

    /// How many requests got a 429.
    pub fn rate_limited(&self) -> usize {
        self.cloud.state().requests.iter().filter(|request| request.status == Some(429)).count()
    }

    /// Reads or changes the injected faults. `change` must not call the emulator.
    pub fn faults<T>(&self, change: impl FnOnce(&mut Faults) -> T) -> T {
        change(&mut self.cloud.state().faults)
    }

    /// Injects a fault into the path to every pod's published port, present or future.
    pub fn ssh_fault(&self, fault: SshFault) {
        self.cloud.ssh.inject(fault);
    }

    /// How many cuts, stalls and flips still wait for their byte.
    pub fn ssh_faults_pending(&self) -> usize {
        self.cloud.ssh.armed()
    }

    /// The bytes that published ports have carried one way.
    pub fn ssh_bytes(&self, direction: Direction) -> u64 {
        self.cloud.ssh.carried(direction)
    }

    /// Blocks until `condition` holds.
    ///
    /// # Panics
    /// After `timeout`, naming `what` and showing each pod's logs.
    #[track_caller]
    pub fn wait_until(
        &self,
        what: &str,
        timeout: Duration,
        mut condition: impl FnMut(&Self) -> bool,
    ) {
        let deadline = Instant::now() + timeout;
        while !condition(self) {
            if Instant::now() > deadline {
                let describe = |pod: &PodView| {
                    format!(
                        "pod {} ({:?})\n{}{}",
                        pod.id, pod.status, pod.system_log, pod.container_log
                    )
                };
                let pods: String = self.all_pods().iter().map(describe).collect();
                panic!("timed out after {timeout:?} waiting until {what}\n{pods}");
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Runs a script with `/bin/sh` in the pod's container, in the container's environment.
    ///
    /// Fails if no container is running. A process left in the background must redirect its
    /// output, or this waits for it.
    pub fn exec(&self, pod: &str, script: &str) -> Result<Output> {
        let container = self.with_pod(pod, |pod| pod.container.clone())?;
        container.with_context(|| format!("pod {pod} has no running container"))?.exec(script)
    }

    /// Kills the pod's container, which starts again with its files and a new port.
    pub fn restart_container(&self, pod: &str) -> Result<()> {
        self.with_pod(pod, |pod| self.cloud.restart(pod))
    }

    /// Stops a pod as from the console.
    pub fn stop(&self, pod: &str) -> Result<()> {
        self.with_pod(pod, |pod| self.cloud.stop(pod, Actor::Console))
    }

    /// Terminates a pod as from the console. A member of a cluster goes alone, as if its host had.
    pub fn terminate(&self, pod: &str) -> Result<()> {
        self.with_pod(pod, |pod| self.cloud.terminate(pod, Actor::Console))
    }

    /// Adds an A40 pod that something else made in this account, and gives its id.
    /// It is listed and billed, but has no container.
    pub fn add_foreign_pod(&self, name: &str, env: &[(&str, &str)]) -> Result<String> {
        let env: std::collections::BTreeMap<_, _> = env.iter().copied().collect();
        let body = serde_json::json!({"name": name, "image": "ubuntu:24.04", "gpu": {"id": "NVIDIA A40"}, "env": env});
        let order =
            api::parse_order(body, &[], false).map_err(|problem| anyhow::anyhow!("{problem:?}"))?;
        let mut state = self.cloud.state();
        let index = self.cloud.record(&mut state, &self.cloud.key, order);
        Ok(state.pods[index].id.clone())
    }

    /// Adds a network volume, and gives its folder on the host.
    pub fn add_volume(&self, id: &str, size_gb: u32, data_center: &str) -> Result<PathBuf> {
        let known: Vec<_> = catalog::DATA_CENTERS.iter().map(|place| place.id).collect();
        ensure!(
            known.contains(&data_center),
            "no data center is called {data_center}; there are {}",
            known.join(", ")
        );
        let mut state = self.cloud.state();
        ensure!(state.volumes.iter().all(|volume| volume.id != id), "volume {id} already exists");
        let path = self.cloud.host.fresh_path("volume");
        std::fs::create_dir(&path)?;
        state.volumes.push(Volume {
            id: id.to_owned(),
            size: size_gb.into(),
            data_center: data_center.to_owned(),
            path: path.clone(),
            created: Instant::now(),
        });
        Ok(path)
    }

    fn with_pod<T>(&self, id: &str, act: impl FnOnce(&mut Pod) -> T) -> Result<T> {
        let mut state = self.cloud.state();
        let index = state.find(id).with_context(|| format!("there is no pod {id}"))?;
        Ok(act(&mut state.pods[index]))
    }
}

impl Drop for Emulator {
    fn drop(&mut self) {
        self.cloud.host.close();
        for pod in &mut self.cloud.state().pods {
            if pod.status() != PodStatus::Terminated {
                self.cloud.terminate(pod, Actor::Console);
            }
        }
        self.runtime.stop();
        // It starts to clean once the last container has gone.
        let _ = self.janitor.wait();
    }
}
