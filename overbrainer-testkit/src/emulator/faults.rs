//! Everything that can be made to go wrong.

use std::time::Duration;

use crate::proxy::Direction;

/// Injected faults. The default is a healthy service.
///
/// Faults of a pod's machine (rate, clock, disk, memory) are read when the pod is created.
#[derive(Clone, Debug, Default)]
pub struct Faults {
    /// GPU and CPU ids that have no capacity.
    pub sold_out: Vec<String>,
    /// Limits on single types. A type that is named here has no capacity in any other place.
    pub stock: Vec<Stock>,
    /// The catalog shows sold-out types as available.
    pub stale_catalog: bool,
    /// GPU and CPU ids that the account may not rent (403).
    pub barred: Vec<String>,
    /// Creates and starts get a 402.
    pub no_credit: bool,
    /// The account key gets a 401. Pod keys still work.
    pub key_expired: bool,
    /// Every connection that carries the account key is reset without effect.
    pub api_down: bool,
    /// Mishaps for the account key's next requests. The first entry that matches applies.
    pub requests: Vec<RequestFault>,
    /// Taken from the front, one by each create that would otherwise succeed.
    pub creates: Vec<CreateFault>,
    /// Taken from the front, one by each new pod.
    pub boots: Vec<BootFault>,
    /// For each new pod whose name ends in the text, ahead of `boots`. It singles out one of several
    /// pods that are asked for side by side.
    pub boots_by_name: Vec<(String, BootFault)>,
    /// Applies to each new pod while `boots` is empty.
    pub every_boot: Option<BootFault>,
    /// How long after its creation a pod is missing from lists.
    pub list_lag: Duration,
    /// How long a new member of a cluster shows neither its rank nor its address.
    pub rank_lag: Duration,
    /// Of a new cluster's members, only rank 0 gets a published port.
    pub ssh_on_primary_only: bool,
    /// Listing secrets gets a 403.
    pub secrets_hidden: bool,
    /// The billed rate is the catalog's price times this.
    pub rate_factor: Option<f64>,
    /// Replies to a pod key have no `cost`.
    pub hide_cost_from_pod: bool,
    /// The reply to a create has no `cost`.
    pub hide_cost_on_create: bool,
    /// Pod keys get a 403 for everything.
    pub pod_key_refused: bool,
    /// Pod keys get a 403 for `stop`.
    pub pod_key_cannot_stop: bool,
    /// Every `stop` gets a 409.
    pub stop_refused: bool,
    /// This many of the next `start`s get a 400, because the host's GPUs are taken.
    pub starts_refused: u32,
    /// `stopAt` gets the 422 for an unknown field.
    pub stop_at_rejected: bool,
    /// `stopAt` is accepted but never fires.
    pub stop_at_ignored: bool,
    /// Seconds by which `date` in a pod is ahead (behind, if negative).
    pub clock_offset_seconds: i64,
    /// The persistent disk's real size in bytes.
    pub disk_limit: Option<u64>,
    /// No file in a pod can be given to another owner.
    pub refuse_chown: bool,
    /// A pod's memory limit in bytes.
    pub memory_limit: Option<u64>,
}

/// How many pods of one type can run at once in one data center.
#[derive(Clone, Debug)]
pub struct Stock {
    /// The GPU or CPU id.
    pub kind: String,
    /// The data center's id.
    pub data_center: String,
    /// The most pods, of any size. One that is stopped or terminated makes room.
    pub pods: usize,
}

impl Stock {
    /// Room for `pods` pods of `kind` in `data_center`.
    pub fn new(kind: &str, data_center: &str, pods: usize) -> Self {
        Self { kind: kind.to_owned(), data_center: data_center.to_owned(), pods }
    }
}

/// A mishap for the next `times` requests to a route.
#[derive(Clone, Copy, Debug)]
pub struct RequestFault {
    /// The requests that it applies to.
    pub route: Route,
    /// How many are left to hit.
    pub times: u32,
    /// What happens to them.
    pub mishap: Mishap,
}

/// A kind of request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// `POST /pods` and `POST /clusters`.
    Create,
    /// `GET /pods/{id}`.
    Get,
    /// `GET /pods`.
    List,
    /// `DELETE /pods/{id}` and `DELETE /clusters/{id}`.
    Delete,
    /// `POST /pods/{id}/action`.
    Action,
    /// Any request.
    Any,
}

/// What happens to a request instead of its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// It has no effect and gets this status; a 429 comes with `Retry-After: 1`.
    Status(u16),
    /// It has no effect, and the connection is reset.
    DropBefore,
    /// It takes effect, and the connection is reset.
    DropAfter,
    /// It has no effect and is never answered.
    Hang,
}

/// How one create goes. The default is an ordinary one.
#[derive(Clone, Copy, Debug)]
pub struct CreateFault {
    /// The wait before any pod is made. It runs on even if the client hangs up.
    pub before: Duration,
    /// How many pods, or clusters, are made, all with the same name and environment.
    pub pods: u8,
    /// The wait between making them and answering.
    pub delay: Duration,
    /// What the client gets then.
    pub answer: CreateAnswer,
}

impl Default for CreateFault {
    fn default() -> Self {
        Self {
            before: Duration::ZERO,
            pods: 1,
            delay: Duration::ZERO,
            answer: CreateAnswer::Normal,
        }
    }
}

/// The answer to a create.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CreateAnswer {
    /// A 201 with the first pod, or the 400 for no capacity if none was made.
    Normal,
    /// An error with this status.
    Status(u16),
    /// A 201 whose body is not JSON.
    Unreadable,
    /// A reset connection.
    Reset,
    /// None, ever.
    Hang,
}

/// What is wrong with one pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BootFault {
    /// Nothing: lets a later entry of [`Faults::boots`] hit a later pod.
    Healthy,
    /// The container never starts, and the system log gives this reason.
    NeverStarts(String),
    /// The container exits at once, again and again, without running the pod's command.
    RestartLoop,
    /// The status becomes `ERROR`.
    Error,
    /// The published port accepts connections and says nothing.
    PortSilent,
    /// The published port leads to an SSH server with another host key.
    PortWrongServer,
    /// The published port answers with something that is not SSH.
    PortGarbage,
    /// `nvidia-smi` fails.
    GpuBroken,
    /// `nvidia-smi` lists one GPU too few.
    GpuMissing,
}

/// A fault of the path to the published ports. Bytes are counted over all connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SshFault {
    /// Open connections swallow everything from now on, and neither end sees them close.
    Silence {
        /// If false, connections opened before [`SshFault::Restore`] are silent too.
        new_connections_work: bool,
    },
    /// Open connections are cut, and new ones are closed at once until [`SshFault::Restore`].
    Refuse,
    /// New connections work again.
    Restore,
    /// Once, after this many more bytes, every open connection is cut.
    Cut(Direction, u64),
    /// Once, after this many more bytes, the connection carrying the next one stops for good.
    Stall(Direction, u64),
    /// Once, after this many more bytes, the next one is inverted.
    Flip(Direction, u64),
}
