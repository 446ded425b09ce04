//! One function for each command.

pub mod doctor;
pub mod fleet;
pub mod init;
pub mod listings;
pub mod plan;
pub mod pods;
pub mod runs;
pub mod ssh;
pub mod sweeps;
