//! Why the engine could not do what was asked.

use std::path::PathBuf;

use crate::contract::{ProviderError, TransportError};
use crate::ids::RunId;
use crate::planner::{Misfit, QueueError};
use crate::spec::SpecError;
use crate::store::StoreError;
use crate::transfer::ProjectError;

/// Why a call to the [`Engine`](crate::Engine) failed. Nothing was rented by it. What goes wrong
/// in a run that has begun is in its [`RunStatus`](crate::RunStatus) instead.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The job is not valid.
    #[error(transparent)]
    Spec(#[from] SpecError),
    /// A paid run has neither a limit nor `keep_pod`.
    #[error("a paid run needs a limit: set `max_hours` or `max_cost_usd`, or else `keep_pod`")]
    NoLimit,
    /// A variable named in `secrets` is not in the environment.
    #[error("the secret `{0}` is not set in your environment")]
    MissingSecret(String),
    /// The project cannot be uploaded.
    #[error(transparent)]
    Project(#[from] ProjectError),
    /// The results could not be written where they are to go.
    #[error("results cannot be written to {}: {cause}", .path.display())]
    ResultsFolder {
        /// The folder.
        path: PathBuf,
        /// Why.
        cause: std::io::Error,
    },
    /// No offer fits the job.
    #[error(transparent)]
    Misfit(#[from] Misfit),
    /// A queue of jobs could not be read.
    #[error(transparent)]
    Queue(#[from] QueueError),
    /// The provider could not be asked, or said no.
    #[error(transparent)]
    Provider(#[from] ProviderError),
    /// The pod could not be reached.
    #[error(transparent)]
    Transport(#[from] TransportError),
    /// The run store cannot be used.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// No run has that id, prefix or name.
    #[error("there is no run called `{0}`")]
    NoSuchRun(String),
    /// Several runs have that prefix or name.
    #[error("`{0}` could mean any of {ids}", ids = Vec::from_iter(.1.iter().map(RunId::as_str)).join(", "))]
    AmbiguousRun(String, Vec<RunId>),
    /// It is a sweep, or can only be driven as a part of one.
    #[error("that cannot be done to sweep {0} or its pods as to a single run")]
    Sweep(RunId),
    /// A single run was asked of a job with a `matrix`.
    #[error("the job has a `matrix`, so it is a sweep")]
    Matrix,
    /// Removing the pod would lose results.
    #[error("the results of run {run} have not been collected")]
    Uncollected {
        /// The run.
        run: RunId,
        /// What to cancel in order to collect them: its sweep, or else the run itself.
        whole: RunId,
    },
    /// The run has no pod that is up.
    #[error("run {0} has no pod that can be connected to at the moment")]
    NoPod(RunId),
}
