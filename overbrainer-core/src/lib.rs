//! The engine that rents a pod, runs a job on it and brings the results home.
//!
//! Start from [`Engine`]. It knows the `local` provider, and others are
//! [registered](Engine::register) as a [`Provider`] with a [`Transport`].
//!
//! ```
//! use overbrainer_core::{Engine, JobSpec};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folders = [tempfile::tempdir()?, tempfile::tempdir()?, tempfile::tempdir()?];
//! # let [home, project, out] = folders.each_ref().map(|folder| folder.path());
//! let mut job = JobSpec::new(project, "echo 42 > answer");
//! job.provider = "local".into();
//! job.out = Some(out.into());
//!
//! let status = Engine::open_at(home)?.start(job).await?.wait().await?;
//! assert!(status.succeeded());
//! assert_eq!(std::fs::read_to_string(status.results_dir.join("answer"))?, "42\n");
//! # Ok(())
//! # }
//! ```

mod conditions;
mod engine;
mod event;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod ids;
mod lifecycle;
mod local;
mod nodes;
mod offer;
mod outcome;
pub mod overview;
pub mod planner;
mod policy;
mod provider;
mod queue;
mod remote;
pub mod shell;
mod spec;
mod status;
mod store;
mod sweep;
#[cfg(test)]
mod testing;
mod transfer;
mod transport;
mod units;
mod workload;

pub use conditions::{Condition, ConditionKind, Reason};
#[cfg(feature = "conformance")]
#[doc(hidden)]
pub use engine::conformance;
pub use engine::{
    Cleanup, Control, Engine, Error, Events, FoundPod, Inventory, Plan, Removal, Run, Standing,
    Sweep, SweepPlan,
};
pub use event::{DeleteReason, Event, LogStream, PodStatus, Progress, RunEvent, Transfer};
pub use ids::{Marker, PodId, PodName, RunId};
pub use lifecycle::Mode;
pub use nodes::{Muster, NodeStatus, Role, RoleCounts, WaitingNode};
pub use offer::{Accelerators, Gpus, Needs, Network, Offer, Retention};
pub use outcome::{EndCause, Failure, JobEnd, Obstacle, Results, Setback};

pub use policy::{Limit, Limits};
#[cfg(feature = "mock")]
pub use provider::MockProvider;
pub use provider::{
    Console, CreateError, Endpoint, Node, PodInfo, PodRequest, PodState, Provider, ProviderError,
    Site, Waiting,
};
pub use spec::{
    Command, GpuSpec, JobSpec, Key, KeyKind, PortForward, ProviderConfig, SpecError, Unattended,
};
pub use status::{PodFate, PodSummary, RunPhase, RunStatus};
pub use store::StoreError;
pub use sweep::{JobState, SweepJob, SweepSpec, SweepStatus};
pub use transfer::ProjectError;
pub use transport::{Connection, Streams, Terminal, Transport, TransportBoot, TransportError};
#[cfg(feature = "mock")]
pub use transport::{MockConnection, MockTransport};
pub use units::{ParseError, Rate, Size, Usd, span};

/// What a simulation implements to stand in for the work on pods; see [`Engine::simulate`].
#[cfg(feature = "simulation")]
pub mod simulation {
    pub use crate::policy::Orders;
    pub use crate::workload::{Fault, Greeting, Lineup, Seat, Session, Target, Task, Workload};
}
