//! The transport against a real sshd, started by the real boot script in the emulator's containers.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

mod boot;
mod commands;
mod faults;
mod support;
