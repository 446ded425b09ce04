//! What a test can see from the provider's side.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::Value;

/// A snapshot of one pod.
#[derive(Clone, Debug)]
pub struct PodView {
    /// The id in the API.
    pub id: String,
    /// The name from the create call.
    pub name: String,
    /// The GPU type; `None` for a CPU pod.
    pub gpu_id: Option<String>,
    /// Where it is.
    pub data_center: String,
    /// Its address on the network that it shares with other pods, if any.
    pub address: Option<Ipv4Addr>,
    /// Its rank, if it is a member of a cluster.
    pub rank: Option<usize>,
    /// Whether it bills for compute, for storage only, or not at all.
    pub status: PodStatus,
    /// Who terminated it.
    pub ended_by: Option<Actor>,
    /// Who stopped it last, even if it was started again.
    pub stopped_by: Option<Actor>,
    /// When it was created.
    pub created: Instant,
    /// When it was terminated.
    pub ended: Option<Instant>,
    /// For how long it has billed for compute.
    pub billed: Duration,
    /// Its billed compute rate, in micro-dollars per hour.
    pub rate: u64,
    /// What it has cost so far.
    pub bill: Bill,
    /// How often it began to bill: its creation and each `start`.
    pub starts: u32,
    /// How often its container has started, restarts included.
    pub container_starts: u32,
    /// The loopback port that `ssh.direct` shows.
    pub ssh_port: Option<u16>,
    /// Its persistent disk on the host. The folder goes when the pod is terminated.
    pub disk: Option<PathBuf>,
    /// The body of the create call.
    pub create_body: Value,
    /// What its containers wrote on stdout and stderr.
    pub container_log: String,
    /// What the provider logged about it.
    pub system_log: String,
}

/// Where a pod is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodStatus {
    /// Billing for compute, whether or not its container works.
    Running,
    /// Billing for its persistent disk only.
    Stopped,
    /// Gone.
    Terminated,
}

/// Who stopped or terminated a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Actor {
    /// A request with the account's key.
    AccountKey,
    /// A request with a key from [`Emulator::add_key`](super::Emulator::add_key).
    ExtraKey,
    /// A request with the key injected into the pod.
    PodKey,
    /// The provider's own timer.
    StopAt,
    /// A call on the [`Emulator`](super::Emulator), standing for a person in the web console.
    Console,
}

/// Charges in micro-dollars.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bill {
    /// GPUs and CPUs.
    pub compute: u64,
    /// Container disks, persistent disks and network volumes.
    pub storage: u64,
}

impl Bill {
    /// Compute and storage together.
    pub fn total(self) -> u64 {
        self.compute + self.storage
    }
}

impl std::iter::Sum for Bill {
    fn sum<I: Iterator<Item = Self>>(bills: I) -> Self {
        bills.fold(Self::default(), |sum, bill| Self {
            compute: sum.compute + bill.compute,
            storage: sum.storage + bill.storage,
        })
    }
}

/// One request to the API.
#[derive(Clone, Debug)]
pub struct Request {
    /// The HTTP method.
    pub method: String,
    /// The path as sent, `/v2` included.
    pub path: String,
    /// The query string, or nothing.
    pub query: String,
    /// The answer; `None` while there is none, or if the connection was dropped.
    pub status: Option<u16>,
    /// The kind of key that it carried.
    pub key: KeyKind,
    /// When it arrived.
    pub at: Instant,
    /// Its body.
    pub body: String,
}

/// Whose key a request carried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyKind {
    /// The account's.
    Account,
    /// One from [`Emulator::add_key`](super::Emulator::add_key).
    Extra,
    /// Another account's.
    OtherAccount,
    /// A pod's.
    Pod,
    /// Nobody's, or none at all.
    Unknown,
}
