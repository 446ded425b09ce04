//! The emulator, driven from outside with curl and ssh.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "a helper's panic fails its test")]

mod api;
mod binary;
mod clusters;
mod faults;
mod networks;
mod pods;
mod ssh;
mod support;
