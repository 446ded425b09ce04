//! Where waiting jobs come from.

mod slurm;
mod squeue;
mod watch;

use async_trait::async_trait;
use futures_util::future::try_join_all;

pub use slurm::Slurm;
pub use watch::{Update, Watch};

use crate::planner::Job;

/// A queue of jobs. A `Vec<Job>` is one that never changes, and a `Vec<Box<dyn Source>>` combines
/// several, in order.
#[async_trait]
pub trait Source: Send + Sync {
    /// The jobs that wait now, the most urgent first. It is called again and again, may be dropped
    /// at any point, and must end in bounded time.
    async fn jobs(&self) -> Result<Vec<Job>, QueueError>;
}

/// Why a [`Source`] could not be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct QueueError(String);

impl QueueError {
    /// An error that says this, on one line.
    pub fn new(message: impl AsRef<str>) -> Self {
        Self(message.as_ref().trim().replace(char::is_control, " "))
    }
}

#[async_trait]
impl Source for Vec<Job> {
    async fn jobs(&self) -> Result<Vec<Job>, QueueError> {
        Ok(self.clone())
    }
}

#[async_trait]
impl Source for Vec<Box<dyn Source>> {
    /// Fails if any does: a part of the queue would pass for less demand.
    async fn jobs(&self) -> Result<Vec<Job>, QueueError> {
        let queues = try_join_all(self.iter().map(|source| source.jobs())).await?;
        Ok(queues.into_iter().flatten().collect())
    }
}
