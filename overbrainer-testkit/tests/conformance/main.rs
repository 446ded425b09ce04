//! The conformance suites: our providers and transports pass, and broken ones fail as they should.
#![allow(clippy::unwrap_used)]

mod broken_providers;
mod broken_transports;
mod ours;
mod support;
