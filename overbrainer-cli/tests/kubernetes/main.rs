//! The real binary, and the conformance suites, against one real cluster.

#![allow(clippy::unwrap_used)]

mod access;
mod cluster;
mod conformance;
mod endings;
mod fleet;
mod groups;
mod running;
#[path = "../support/mod.rs"]
mod support;
