//! The binary against machines that the tests start: real sshds, unprivileged users, and a stand-in
//! for `nvidia-smi`.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

mod access;
mod conformance;
mod gpus;
mod jobs;
mod lab;
mod machine;
mod nodes;
#[path = "../support/mod.rs"]
mod support;
