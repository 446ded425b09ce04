//! Many jobs on a few warm pods, under one budget.
//!
//! Each pod is an ordinary run, a *worker*, with a share of the budget as its own limit. So every
//! promise of a run holds for it, with or without a client. Its job is only `setup`; after that,
//! [`shift`] has it work through the sweep's [`queue`]. The [`roster`] says which workers to have.

pub(crate) mod crowd;
pub(crate) mod queue;
pub(crate) mod roster;
pub(crate) mod shift;
mod spec;
mod status;

pub(crate) use spec::Scheme;
pub use spec::SweepSpec;
pub use status::{JobState, SweepJob, SweepStatus};
