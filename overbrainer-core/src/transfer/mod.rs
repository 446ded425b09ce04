//! Moves the project to a pod and the outputs back, verified, over several connections at once.
//!
//! Small files travel in batches and large ones in pieces. Each batch or piece is one command with
//! one SHA-256 check, so it is also the unit that is striped, retried and resumed.

mod codec;
mod download;
mod fetch;
mod lanes;
pub(crate) mod listing;
mod path;
mod patterns;
mod piece;
mod publish;
mod restarts;
mod scan;
pub(crate) mod select;
mod staging;
mod upload;

pub(crate) use codec::Codec;
pub(crate) use download::Downloads;
pub(crate) use lanes::LANES;
pub(crate) use piece::Digest;
pub(crate) use restarts::Restarts;
pub use scan::ProjectError;
pub(crate) use scan::RESULTS_FOLDER;
pub(crate) use upload::{Destination, Sent, Upload};
