//! The engine that rents a pod, runs a job on it and brings the results home.

mod engine;
mod event;
mod ids;
mod lifecycle;
mod local;
mod offer;
mod outcome;
mod planner;
mod policy;
mod provider;
mod remote;
mod spec;
mod status;
mod store;
#[cfg(test)]
mod testing;
mod transfer;
mod transport;
mod units;
mod workload;

pub use engine::{
    Cleanup, Control, Engine, Error, Events, FoundPod, Inventory, Plan, Removal, Run, Standing,
};
pub use event::{DeleteReason, Event, LogStream, PodStatus, Progress, RunEvent, Transfer};
pub use ids::{Marker, PodId, PodName, RunId};
pub use lifecycle::Mode;
pub use offer::{Accelerators, Gpus, Needs, Offer, Retention};
pub use outcome::{EndCause, Failure, JobEnd, Obstacle, Results, Setback};
pub use planner::Misfit;
pub use policy::{Limit, Limits};
#[cfg(feature = "mock")]
pub use provider::MockProvider;
pub use provider::{
    Console, CreateError, Endpoint, PodInfo, PodRequest, PodState, Provider, ProviderError, Site,
};
pub use spec::{Command, GpuSpec, JobSpec, Key, KeyKind, PortForward, SpecError, Unattended};
pub use status::{PodFate, PodSummary, RunPhase, RunStatus};
pub use store::StoreError;
pub use transfer::ProjectError;
pub use transport::{Connection, Streams, Terminal, Transport, TransportBoot, TransportError};
#[cfg(feature = "mock")]
pub use transport::{MockConnection, MockTransport};
pub use units::{ParseError, Rate, Size, Usd, span};

/// What a simulation implements to stand in for the work on pods; see [`Engine::simulate`].
#[cfg(feature = "simulation")]
pub mod simulation {
    pub use crate::policy::Orders;
    pub use crate::workload::{Fault, Greeting, Session, Target, Workload};
}
