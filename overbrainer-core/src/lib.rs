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

mod contract;
mod engine;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod ids;
pub mod kit;
mod lifecycle;
mod local;
pub mod overview;
pub mod planner;
mod remote;
mod report;
mod spec;
mod store;
mod sweep;
#[cfg(test)]
mod testing;
mod transfer;
mod units;

pub use contract::{
    Accelerators, Connection, Console, CreateError, Endpoint, Gpus, Needs, Network, Node, Offer,
    PodInfo, PodRequest, PodState, Provider, ProviderError, Retention, Site, Streams, Terminal,
    Transport, TransportBoot, TransportError, Waiting,
};
#[cfg(feature = "conformance")]
#[doc(hidden)]
pub use engine::conformance;
pub use engine::{
    Cleanup, Control, Engine, Error, Events, FoundPod, Inventory, Plan, Removal, Run, Standing,
    Sweep, SweepPlan,
};
pub use ids::{Marker, PodId, PodName, RunId};
pub use lifecycle::Mode;
pub use report::{
    Condition, ConditionKind, DeleteReason, EndCause, Event, Failure, JobEnd, LogStream, Muster,
    NodeStatus, Obstacle, PodFate, PodStatus, PodSummary, Progress, Reason, Results, Role,
    RoleCounts, RunEvent, RunPhase, RunStatus, Setback, Transfer, WaitingNode,
};

#[cfg(feature = "mock")]
pub use contract::MockProvider;
#[cfg(feature = "mock")]
pub use contract::{MockConnection, MockTransport};
pub use lifecycle::policy::{Limit, Limits};
pub use spec::{
    Command, GpuSpec, JobSpec, Key, KeyKind, PortForward, ProviderConfig, SpecError, Unattended,
};
pub use store::StoreError;
pub use sweep::{JobState, SweepJob, SweepSpec, SweepStatus};
pub use transfer::ProjectError;
pub use units::{ParseError, Rate, Size, Usd, span};

/// What a simulation implements to stand in for the work on pods; see [`Engine::simulate`].
#[cfg(feature = "simulation")]
pub mod simulation {
    pub use crate::lifecycle::policy::Orders;
    pub use crate::remote::workload::{
        Fault, Greeting, Lineup, Seat, Session, Target, Task, Workload,
    };
}
