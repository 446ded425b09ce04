//! The provider's state, and each change in a pod's life.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use jiff::Timestamp;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::api::Usage;
use super::mesh::Seat;
use super::pod::{Cluster, LogLine, Order, Pod, Source, Volume};
use super::sandbox::{Disk, Host, Switch};
use super::ssh_link::SshLink;
use super::supervisor::{self, Setup};
use super::{Actor, Config, Faults, Permission, PodStatus, Request};
use crate::proxy::Wire;

pub(super) struct Cloud {
    /// Its `port` is the one in use, never 0.
    pub config: Config,
    pub key: String,
    pub other_key: String,
    pub host: Arc<Host>,
    pub wire: Arc<Wire>,
    pub ssh: SshLink,
    pub runtime: Handle,
    /// By [`Seat::network`].
    pub switches: Mutex<HashMap<String, Arc<Switch>>>,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    /// Oldest first. None is ever removed, so an index names a pod for good.
    pub pods: Vec<Pod>,
    pub volumes: Vec<Volume>,
    pub clusters: Vec<Cluster>,
    /// The account's secrets, by name.
    pub secrets: BTreeMap<String, String>,
    pub extra_keys: HashMap<String, Permission>,
    pub faults: Faults,
    pub requests: Vec<Request>,
    pub usage: HashMap<String, Usage>,
}

impl State {
    /// The index of a pod that has not been terminated.
    pub fn find(&self, id: &str) -> Option<usize> {
        self.pods.iter().position(|pod| pod.id == id && pod.status() != PodStatus::Terminated)
    }

    /// Whether `count` more pods of a GPU or CPU type can run in a data center.
    pub fn has_room(&self, kind: &str, place: &str, count: usize) -> bool {
        let Faults { sold_out, stock, .. } = &self.faults;
        let mut limits = stock.iter().filter(|stock| stock.kind == kind).peekable();
        let running = self.pods.iter().filter(|pod| {
            (pod.order.machine.id(), pod.data_center, pod.status())
                == (kind, place, PodStatus::Running)
        });
        let wanted = running.count() + count;
        sold_out.iter().all(|id| id != kind)
            && (limits.peek().is_none()
                || limits.any(|stock| stock.data_center == place && stock.pods >= wanted))
    }

    /// The first of an order's data centers that has room for `count` such pods.
    pub fn place(&self, order: &Order, count: usize) -> Option<&'static str> {
        order.places.iter().copied().find(|place| self.has_room(order.machine.id(), place, count))
    }
}

pub(super) fn random_id(length: usize) -> String {
    (0..length).map(|_| fastrand::digit(36)).collect()
}

/// Takes the front of a queue of faults.
pub(super) fn take_next<T>(queue: &mut Vec<T>) -> Option<T> {
    (!queue.is_empty()).then(|| queue.remove(0))
}

impl Cloud {
    pub fn state(&self) -> MutexGuard<'_, State> {
        // A test that panics inside `faults` must still be able to tear down.
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds a pod that bills but has no container, and gives its index.
    pub fn record(&self, state: &mut State, owner: &str, order: Order) -> usize {
        let quote = order.machine.quote(order.community);
        let created_at = Timestamp::now();
        let mut pod = Pod {
            id: random_id(14),
            key: format!("rpa_pod_{}", random_id(32)),
            owner: owner.to_owned(),
            rate: (quote as f64 * state.faults.rate_factor.unwrap_or(1.0)).round() as u64,
            data_center: state.place(&order, 1).unwrap_or(order.places[0]),
            seat: Seat::new(&order, owner, state.pods.len()),
            link: None,
            rank_lag: state.faults.rank_lag,
            order,
            created: Instant::now(),
            created_at,
            ended: None,
            history: vec![(created_at, PodStatus::Running)],
            ended_by: None,
            stopped_by: None,
            failed: false,
            log: Vec::new(),
            disk: None,
            setup: None,
            control: None,
            supervisor: None,
            container: None,
            container_starts: 0,
            ssh_port: None,
        };
        let event = format!("create pod {} on {}", pod.order.name, pod.order.machine.id());
        self.note(&mut pod, event);
        state.pods.push(pod);
        state.pods.len() - 1
    }

    /// Makes a real pod, and gives its index.
    pub fn create(
        self: &Arc<Self>,
        state: &mut State,
        owner: &str,
        order: Order,
    ) -> io::Result<usize> {
        let disk = order
            .persistent
            .as_ref()
            .map(|_| Disk::new(&self.host, state.faults.disk_limit))
            .transpose()?;
        let Faults { boots_by_name, boots, every_boot, .. } = &mut state.faults;
        let named = boots_by_name.iter().find(|(end, _)| order.name.ends_with(end));
        let boot = named.map(|(_, fault)| fault.clone());
        let boot = boot.or_else(|| take_next(boots)).or_else(|| every_boot.clone());
        let index = self.record(state, owner, order);
        let pod = &mut state.pods[index];
        pod.disk = disk.map(Arc::new);
        pod.setup = Some(Arc::new(Setup::new(pod, boot, &state.faults, &state.volumes)));
        self.supervise(pod, index);
        self.arm_stop_at(pod, index);
        Ok(index)
    }

    pub fn start(self: &Arc<Self>, pod: &mut Pod, index: usize) {
        pod.history.push((Timestamp::now(), PodStatus::Running));
        pod.failed = false;
        self.note(pod, "start pod".into());
        self.supervise(pod, index);
    }

    pub fn restart(&self, pod: &mut Pod) {
        self.note(pod, "restart container".into());
        pod.container = None;
        if let Some(control) = &pod.control {
            // A supervisor that has given up has no container to restart.
            let _ = control.send(());
        }
    }

    pub fn stop(&self, pod: &mut Pod, actor: Actor) {
        self.halt(pod, PodStatus::Stopped);
        pod.stopped_by = Some(actor);
        self.note(pod, format!("stop pod ({actor:?})"));
    }

    pub fn terminate(&self, pod: &mut Pod, actor: Actor) {
        self.halt(pod, PodStatus::Terminated);
        pod.ended = Some(Instant::now());
        pod.ended_by = Some(actor);
        self.note(pod, format!("terminate pod ({actor:?})"));
        pod.setup = None;
        let (supervisor, disk) = (pod.supervisor.take(), pod.disk.take());
        self.runtime.spawn(async move {
            if let Some(supervisor) = supervisor {
                let _ = supervisor.await;
            }
            if let Some(disk) = disk {
                tokio::task::spawn_blocking(move || disk.erase());
            }
        });
    }

    fn halt(&self, pod: &mut Pod, status: PodStatus) {
        pod.history.push((Timestamp::now(), status));
        if let Some(link) = pod.link.take() {
            link.unplug();
        }
        if let Some(container) = pod.container.take() {
            container.kill();
        }
        pod.control = None;
        pod.ssh_port = None;
    }

    fn supervise(self: &Arc<Self>, pod: &mut Pod, index: usize) {
        let Some(setup) = pod.setup.clone() else { return };
        let (control, restarts) = mpsc::unbounded_channel();
        pod.control = Some(control);
        let previous = pod.supervisor.take();
        pod.supervisor = Some(self.runtime.spawn(supervisor::run(
            self.clone(),
            index,
            setup,
            restarts,
            previous,
        )));
    }

    /// Sets a timer for the pod's present `stopAt`. It does nothing if that has moved by then.
    pub fn arm_stop_at(self: &Arc<Self>, pod: &Pod, index: usize) {
        let Some(at) = pod.order.stop_at else { return };
        let cloud = self.clone();
        self.runtime.spawn(async move {
            tokio::time::sleep(at.duration_since(Timestamp::now()).try_into().unwrap_or_default())
                .await;
            let state = &mut *cloud.state();
            let pod = &mut state.pods[index];
            if pod.order.stop_at == Some(at) && !state.faults.stop_at_ignored {
                pod.order.stop_at = None;
                if pod.status() == PodStatus::Running {
                    cloud.stop(pod, Actor::StopAt);
                }
            }
        });
    }

    /// Adds a line to the pod's system log.
    pub fn note(&self, pod: &mut Pod, text: String) {
        if self.config.verbose {
            eprintln!("{}: {text}", pod.id);
        }
        pod.log.push(LogLine { at: Timestamp::now(), source: Source::System, text });
    }
}
