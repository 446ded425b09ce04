//! The provider's record of one pod, and what it costs.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::catalog::{Cpu, Gpu};
use super::mesh::Seat;
use super::sandbox::{Container, Disk, Network};
use super::{Actor, Bill, PodStatus, PodView};

const HOURS_PER_MONTH: u64 = 730;
/// Micro-dollars per GB-month.
const RUNNING_DISK: u64 = 100_000;
const STOPPED_DISK: u64 = 200_000;

/// A create call that was accepted.
#[derive(Clone)]
pub(super) struct Order {
    pub name: String,
    pub image: String,
    pub machine: Machine,
    pub community: bool,
    /// The data centers that would do; never empty.
    pub places: Vec<&'static str>,
    pub global_networking: bool,
    pub member: Option<Member>,
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub ports: Vec<String>,
    pub disk_gb: u64,
    /// Size in GB, and mount point.
    pub persistent: Option<(u64, String)>,
    /// Ids and mount points.
    pub volumes: Vec<(String, String)>,
    pub stop_at: Option<Timestamp>,
    pub body: Value,
}

/// A pod's place in its cluster.
#[derive(Clone)]
pub(super) struct Member {
    pub cluster: String,
    pub rank: usize,
    pub count: usize,
    /// The address of rank 0.
    pub primary: Ipv4Addr,
}

pub(super) struct Cluster {
    pub id: String,
    pub name: String,
    /// The indices of its pods.
    pub members: Range<usize>,
    pub deleted: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Machine {
    Gpu { gpu: &'static Gpu, count: u32, cuda: Option<&'static str> },
    Cpu { cpu: &'static Cpu, vcpus: u32 },
}

impl Machine {
    pub fn id(self) -> &'static str {
        match self {
            Self::Gpu { gpu, .. } => gpu.id,
            Self::Cpu { cpu, .. } => cpu.id,
        }
    }

    /// The catalog's price in micro-dollars per hour.
    pub fn quote(self, community: bool) -> u64 {
        match self {
            Self::Gpu { gpu, count, .. } => {
                gpu.cents(community).unwrap_or(0) * 10_000 * u64::from(count)
            }
            Self::Cpu { cpu, vcpus } => cpu.micros_per_vcpu * u64::from(vcpus),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    Container,
    System,
}

pub(super) struct LogLine {
    pub at: Timestamp,
    pub source: Source,
    pub text: String,
}

pub(super) struct Pod {
    pub id: String,
    pub key: String,
    /// The account key that made it.
    pub owner: String,
    pub order: Order,
    pub data_center: &'static str,
    pub seat: Option<Seat>,
    /// Its namespace, while that is linked to other pods.
    pub link: Option<Arc<Network>>,
    pub rank_lag: Duration,
    pub rate: u64,
    pub created: Instant,
    pub created_at: Timestamp,
    pub ended: Option<Instant>,
    /// Each status that it has had, and since when. Billing follows from this alone.
    pub history: Vec<(Timestamp, PodStatus)>,
    pub ended_by: Option<Actor>,
    pub stopped_by: Option<Actor>,
    /// Shown as `ERROR` while it is running.
    pub failed: bool,
    pub log: Vec<LogLine>,
    pub disk: Option<Arc<Disk>>,
    /// `None` for a pod that only exists in the API.
    pub setup: Option<Arc<super::supervisor::Setup>>,
    /// Asks the supervisor for a restart. Dropping it halts the supervisor.
    pub control: Option<mpsc::UnboundedSender<()>>,
    pub supervisor: Option<JoinHandle<()>>,
    pub container: Option<Arc<Container>>,
    pub container_starts: u32,
    pub ssh_port: Option<u16>,
}

impl Pod {
    pub fn status(&self) -> PodStatus {
        self.history.last().map_or(PodStatus::Running, |(_, status)| *status)
    }

    /// When it began to bill, each time.
    pub fn starts(&self) -> impl Iterator<Item = Timestamp> {
        self.history.iter().filter(|(_, status)| *status == PodStatus::Running).map(|(at, _)| *at)
    }

    /// How long it had `status` between two moments.
    fn time_in(&self, status: PodStatus, from: Timestamp, to: Timestamp) -> Duration {
        let ends = self.history.iter().skip(1).map(|(at, _)| *at).chain([to]);
        let spans = self.history.iter().zip(ends).filter(|((_, had), _)| *had == status);
        spans.map(|((start, _), end)| between(from.max(*start), to.min(end))).sum()
    }

    pub fn bill(&self, from: Timestamp, to: Timestamp) -> Bill {
        let running = self.time_in(PodStatus::Running, from, to);
        let stopped = self.time_in(PodStatus::Stopped, from, to);
        let persistent = self.order.persistent.as_ref().map_or(0, |(size, _)| *size);
        Bill {
            compute: charge(self.rate, running),
            storage: monthly_charge((self.order.disk_gb + persistent) * RUNNING_DISK, running)
                + monthly_charge(persistent * STOPPED_DISK, stopped),
        }
    }

    pub fn view(&self) -> PodView {
        let now = Timestamp::now();
        let log = |source| {
            self.log
                .iter()
                .filter(|line| line.source == source)
                .flat_map(|line| [&line.text, "\n"])
                .collect()
        };
        PodView {
            id: self.id.clone(),
            name: self.order.name.clone(),
            gpu_id: matches!(self.order.machine, Machine::Gpu { .. })
                .then(|| self.order.machine.id().to_owned()),
            data_center: self.data_center.to_owned(),
            address: self.seat.as_ref().map(|seat| seat.interfaces.address),
            rank: self.order.member.as_ref().map(|member| member.rank),
            status: self.status(),
            ended_by: self.ended_by,
            stopped_by: self.stopped_by,
            created: self.created,
            ended: self.ended,
            billed: self.time_in(PodStatus::Running, self.created_at, now),
            rate: self.rate,
            bill: self.bill(self.created_at, now),
            starts: self.starts().count() as u32,
            container_starts: self.container_starts,
            ssh_port: self.ssh_port,
            disk: self.disk.as_ref().map(|disk| disk.host_path()),
            create_body: self.order.body.clone(),
            container_log: log(Source::Container),
            system_log: log(Source::System),
        }
    }
}

/// A network volume.
pub(super) struct Volume {
    pub id: String,
    pub size: u64,
    pub data_center: String,
    pub path: std::path::PathBuf,
    pub created: Instant,
}

impl Volume {
    pub fn bill(&self) -> Bill {
        let per_month = self.size.min(1000) * 70_000 + self.size.saturating_sub(1000) * 50_000;
        Bill { compute: 0, storage: monthly_charge(per_month, self.created.elapsed()) }
    }
}

fn between(from: Timestamp, to: Timestamp) -> Duration {
    to.duration_since(from).try_into().unwrap_or_default()
}

fn charge(micros_per_hour: u64, time: Duration) -> u64 {
    (u128::from(micros_per_hour) * time.as_nanos() / 3_600_000_000_000) as u64
}

fn monthly_charge(micros_per_month: u64, time: Duration) -> u64 {
    charge(micros_per_month, time) / HOURS_PER_MONTH
}
