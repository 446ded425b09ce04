//! The built binary against the Runpod emulator, over real SSH. Safety is judged by the
//! emulator's state, never by the client's record.

#![allow(clippy::unwrap_used)]

mod booting;
mod clusters;
mod commands;
mod files;
mod handover;
mod nodes;
mod refusals;
mod renting;
mod running;
#[path = "../support/mod.rs"]
mod support;
mod sweeps;
mod transfers;
mod unattended;
