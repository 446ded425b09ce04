//! Keeps one pod's container running, from a create or start until a stop or delete.

use std::io::PipeReader;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::Instant;

use super::cloud::Cloud;
use super::pod::{LogLine, Machine, Pod, Source, Volume};
use super::sandbox::{self, Blueprint, Gpus, Image, Network};
use super::{BootFault, Faults, api, environment, ssh_link};
use crate::proxy::{listen, wait_for};

/// Keeps a container that exits at once from taking a whole core.
const RESTART_PAUSE: Duration = Duration::from_millis(300);
const LONGEST_LOG_LINE: u64 = 16 << 10;

/// What every start of a pod needs, fixed when it is created.
pub(super) struct Setup {
    blueprint: Blueprint,
    fault: BootFault,
    publishes_ssh: bool,
}

impl Setup {
    pub fn new(pod: &Pod, fault: Option<BootFault>, faults: &Faults, volumes: &[Volume]) -> Self {
        let order = &pod.order;
        let fault = fault.unwrap_or(BootFault::Healthy);
        let gpus = match order.machine {
            Machine::Gpu { gpu, count, .. } if gpu.is_nvidia() => Some(Gpus {
                name: gpu.id,
                count: count - u32::from(fault == BootFault::GpuMissing),
                broken: fault == BootFault::GpuBroken,
            }),
            _ => None,
        };
        let persistent = pod
            .disk
            .iter()
            .zip(&order.persistent)
            .map(|(disk, (_, at))| (disk.path.clone(), at.into()));
        let network = order.volumes.iter().filter_map(|(id, at)| {
            let volume = volumes.iter().find(|volume| volume.id == *id)?;
            Some((volume.path.clone(), at.into()))
        });
        let command = match fault {
            BootFault::RestartLoop => vec!["false".to_owned()],
            _ => order.command.clone(),
        };
        let blueprint = Blueprint {
            hostname: environment::hostname(pod).to_owned(),
            eth0: pod.seat.as_ref().map(|seat| seat.interfaces.eth0),
            image: Image {
                name: order.image.clone(),
                gpus,
                clock_offset: faults.clock_offset_seconds,
            },
            command,
            env: environment::of(pod),
            mounts: persistent.chain(network).collect(),
            disk: pod.disk.clone(),
            memory_limit: faults.memory_limit,
            refuse_chown: faults.refuse_chown,
        };
        let is_shut = faults.ssh_on_primary_only
            && order.member.as_ref().is_some_and(|member| member.rank > 0);
        let publishes_ssh = !is_shut && order.ports.iter().any(|port| port == "22/tcp");
        Self { blueprint, fault, publishes_ssh }
    }
}

/// Runs until the sender of `restarts` is dropped, then throws the container disk away.
pub(super) async fn run(
    cloud: Arc<Cloud>,
    index: usize,
    setup: Arc<Setup>,
    restarts: mpsc::UnboundedReceiver<()>,
    previous: Option<JoinHandle<()>>,
) {
    let pull = if previous.is_some() { Duration::ZERO } else { cloud.config.pull };
    if let Some(previous) = previous {
        // Two containers must never share the persistent disk.
        let _ = previous.await;
    }
    let folder = cloud.host.fresh_path("container");
    let mut supervisor = Supervisor { cloud, index, setup, restarts };
    if let Err(error) = supervisor.keep_running(&folder, pull).await {
        supervisor.note(format!("error starting container: {error:#}"));
    }
    tokio::task::spawn_blocking(move || std::fs::remove_dir_all(folder));
}

struct Supervisor {
    cloud: Arc<Cloud>,
    index: usize,
    setup: Arc<Setup>,
    restarts: mpsc::UnboundedReceiver<()>,
}

impl Supervisor {
    /// Changes the pod's record, unless it was stopped or terminated meanwhile.
    fn update(&self, change: impl FnOnce(&mut Pod)) {
        let mut state = self.cloud.state();
        if !self.restarts.is_closed() {
            change(&mut state.pods[self.index]);
        }
    }

    fn note(&self, text: String) {
        self.update(|pod| self.cloud.note(pod, text));
    }

    fn reveal_secrets(&self, blueprint: &mut Blueprint) {
        let state = self.cloud.state();
        if state.pods[self.index].owner == self.cloud.key {
            environment::reveal(&mut blueprint.env, &state.secrets);
        }
    }

    /// Waits, and says whether the pod is still wanted.
    async fn pause(&mut self, time: Duration) -> bool {
        tokio::select! {
            biased;
            () = async { while self.restarts.recv().await.is_some() {} } => false,
            () = wait_for(Instant::now() + time) => true,
        }
    }

    async fn keep_running(&mut self, folder: &Path, pull: Duration) -> Result<()> {
        self.note(format!("pull image {}", self.setup.blueprint.image.name));
        if !self.pause(pull).await {
            return Ok(());
        }
        match &self.setup.fault {
            BootFault::NeverStarts(reason) => anyhow::bail!("{reason}"),
            BootFault::Error => {
                self.update(|pod| pod.failed = true);
                anyhow::bail!("the host failed");
            }
            _ => {}
        }
        let (network, api_listener) =
            Network::new(self.cloud.config.port).await.context("making the pod's network")?;
        let network = Arc::new(network);
        let mut services = JoinSet::new();
        services.spawn(api::serve(self.cloud.clone(), api_listener));
        let seat = self.cloud.state().pods[self.index].seat.clone();
        if let Some(seat) = seat {
            services.spawn(seat.take(self.cloud.clone(), network.clone()).await?);
            self.update(|pod| pod.link = Some(network.clone()));
        }
        while !self.restarts.is_closed() {
            self.run_container(folder, &network).await?;
        }
        Ok(())
    }

    async fn run_container(&mut self, folder: &Path, network: &Arc<Network>) -> Result<()> {
        let listener = self.setup.publishes_ssh.then(|| listen(0)).transpose()?;
        let port = listener
            .as_ref()
            .map(|listener| listener.local_addr())
            .transpose()?
            .map(|address| address.port());
        let mut blueprint = self.setup.blueprint.clone();
        blueprint.env.extend(port.map(|port| ("RUNPOD_TCP_PORT_22".to_owned(), port.to_string())));
        self.reveal_secrets(&mut blueprint);

        let (output, log) = std::io::pipe()?;
        tokio::spawn(collect_log(self.cloud.clone(), self.index, output));
        let (container, mut exit) = sandbox::launch(
            self.cloud.host.clone(),
            blueprint,
            folder.to_owned(),
            network.clone(),
            log,
        )
        .await?;
        let container = Arc::new(container);
        self.update(|pod| {
            pod.container = Some(container.clone());
            pod.container_starts += 1;
            self.cloud.note(pod, "start container".into());
        });

        let mut published = JoinSet::new();
        if let Some(listener) = listener {
            let fault = self.setup.fault.clone();
            published.spawn(ssh_link::publish(
                self.cloud.clone(),
                listener,
                network.clone(),
                container.clone(),
                fault,
            ));
        }
        let code = self.watch(port, &mut exit).await;
        drop(published);
        match code {
            Some(code) => {
                self.update(|pod| pod.container = None);
                self.note(format!("container exited with code {code}"));
                self.pause(RESTART_PAUSE).await;
            }
            None => {
                container.kill();
                let _ = exit.await;
            }
        }
        Ok(())
    }

    /// The container's exit code, or `None` once it is to be killed.
    async fn watch(&mut self, port: Option<u16>, exit: &mut oneshot::Receiver<i32>) -> Option<i32> {
        let show_at = Instant::now() + self.cloud.config.port_lag;
        let mut shown = false;
        loop {
            tokio::select! {
                biased;
                _ = self.restarts.recv() => return None,
                () = wait_for(show_at), if !shown => {
                    // Until now the previous container's port has shown, as it does on Runpod.
                    self.update(|pod| pod.ssh_port = port);
                    shown = true;
                }
                code = &mut *exit => return Some(code.unwrap_or(-1)),
            }
        }
    }
}

async fn collect_log(cloud: Arc<Cloud>, index: usize, output: PipeReader) -> std::io::Result<()> {
    let mut output =
        BufReader::new(tokio::net::unix::pipe::Receiver::from_owned_fd(output.into())?);
    let mut line = Vec::new();
    while (&mut output).take(LONGEST_LOG_LINE).read_until(b'\n', &mut line).await? > 0 {
        let text = String::from_utf8_lossy(&line).trim_end_matches(['\r', '\n']).to_owned();
        cloud.state().pods[index].log.push(LogLine {
            at: Timestamp::now(),
            source: Source::Container,
            text,
        });
        line.clear();
    }
    Ok(())
}
