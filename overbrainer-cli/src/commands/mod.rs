//! One function for each command.

pub mod doctor;
pub mod init;
pub mod listings;
pub mod pods;
pub mod runs;
mod session;
pub mod ssh;
