//! The contract between the engine and whatever rents out pods.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Console, Needs, Offer, PodInfo, PodRequest, Site};
use crate::ids::{PodId, PodName};
use crate::overview::Machine;
use crate::units::{Rate, Usd};

/// Rents out pods.
///
/// Any future may be dropped at any point. Every method but [`create`](Self::create) must be safe
/// to repeat, and every call must end in bounded time.
#[cfg_attr(any(test, feature = "mock"), mockall::automock)]
#[async_trait]
pub trait Provider: Send + Sync {
    /// Identifies the endpoint and credentials in use, without revealing a secret.
    ///
    /// A run stores it. A pod that cannot be seen under another value counts as unknown, not gone.
    fn account(&self) -> Result<String, ProviderError>;

    /// What is for sale. The engine picks, so offers that do not fit may be among them.
    async fn offers(&self, needs: &Needs) -> Result<Vec<Offer>, ProviderError>;

    /// Where the job of the pod `name` lives, and how that pod ends itself. Always the same for
    /// the same name.
    fn site(&self, name: &PodName) -> Site;

    /// Creates one pod. Never repeated for a name, and never retried by the provider unless it is
    /// certain that nothing was made. If the future is dropped, a pod may exist. Something of that
    /// name without the request's marker is left alone, and is [`CreateError::NameTaken`].
    async fn create(&self, request: &PodRequest) -> Result<PodInfo, CreateError>;

    /// The pod's present state. `None` means that it is gone for good and bills no more, so answer
    /// that only when sure.
    async fn inspect(&self, pod: &PodId) -> Result<Option<PodInfo>, ProviderError>;

    /// Every pod of the account, ours or not. New pods may be missing for up to two minutes, and
    /// endpoints may be left out.
    async fn list(&self) -> Result<Vec<PodInfo>, ProviderError>;

    /// Asks for the pod and its disks to be deleted. Succeeds if there is no such pod. The engine
    /// believes it only once [`inspect`](Self::inspect) agrees.
    async fn delete(&self, pod: &PodId) -> Result<(), ProviderError>;

    /// Stops the pod, which ends compute billing and keeps [`Site::folder`].
    async fn park(&self, pod: &PodId) -> Result<(), ProviderError> {
        Err(ProviderError::Refused(format!("pod {pod} cannot be parked")))
    }

    /// Starts a parked pod, which runs its boot script again. A provider with a timer of its own
    /// sets it to stop the pod after `backstop`.
    async fn resume(&self, pod: &PodId, backstop: Duration) -> Result<(), ProviderError> {
        let _ = backstop;
        Err(ProviderError::Refused(format!("pod {pod} cannot be resumed")))
    }

    /// Moves the provider's own timer of a running pod to `backstop` from now. Succeeds if there is
    /// no such timer.
    async fn postpone(&self, pod: &PodId, backstop: Duration) -> Result<(), ProviderError> {
        let _ = (pod, backstop);
        Ok(())
    }

    /// The last lines that a pod and its host printed, to explain a boot that goes wrong.
    async fn console(&self, pod: &PodId) -> Result<Console, ProviderError> {
        let _ = pod;
        Ok(Console::default())
    }

    /// The present compute price of a spot pod like this one; `None` if the provider does not say.
    async fn spot_price(&self, pod: &PodInfo) -> Result<Option<Rate>, ProviderError> {
        let _ = pod;
        Ok(None)
    }

    /// What the account's pods have been billed from `since` until now, deleted ones included;
    /// `None` if the provider keeps no bill. It may lag, so no limit relies on it.
    async fn bill(&self, since: Timestamp) -> Result<Option<Bill>, ProviderError> {
        let _ = since;
        Ok(None)
    }

    /// The machines that it places pods on, if the user has a say in them, as in a cluster. Empty
    /// if there are none to show.
    async fn machines(&self) -> Result<Vec<Machine>, ProviderError> {
        Ok(Vec::new())
    }

    /// False while the user has neither set this provider up nor used it, so that reports leave it
    /// out. Its [`list`](Self::list) is then empty. It must not connect to anything.
    fn is_in_use(&self) -> bool {
        true
    }
}

/// A provider's own bill.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Bill {
    /// When it starts: at the time asked for, or before if the provider bills in whole periods.
    pub from: Timestamp,
    /// The amount for each pod, compute and storage.
    pub pods: BTreeMap<PodId, Usd>,
}

/// Why a call to a provider failed. Each text is a sentence for the user that names the provider.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[serde(tag = "kind", content = "detail", rename_all = "snake_case")]
#[non_exhaustive]
pub enum ProviderError {
    /// No credentials are set up.
    #[error("{0}")]
    NotConfigured(String),
    /// The credentials are wrong, have expired or lack a permission.
    #[error("{0}")]
    Unauthorized(String),
    /// The account cannot pay.
    #[error("{0}")]
    NoCredit(String),
    /// There is no hardware for it at the moment.
    #[error("{0}")]
    NoCapacity(String),
    /// The request itself is unacceptable; repeating it will not help.
    #[error("{0}")]
    Refused(String),
    /// A passing fault, such as a timeout. The request may or may not have taken effect.
    #[error("{0}")]
    Unavailable(String),
}

impl ProviderError {
    /// Whether the same call may succeed if it is simply made again.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable(_))
    }
}

/// Why a create call gave no pod.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CreateError {
    /// Nothing was made, and another offer may work.
    #[error("{0}")]
    NoCapacity(String),
    /// Nothing was made, and no other offer would work either.
    #[error(transparent)]
    Refused(ProviderError),
    /// Nothing was made, since something that is not ours has the pod's name. The text says what it
    /// is, such as `a volume claim`.
    #[error("{0} of that name exists without our marker")]
    NameTaken(String),
    /// A pod may have been made. The engine finds out by listing.
    #[error("{0}")]
    OutcomeUnknown(String),
}
