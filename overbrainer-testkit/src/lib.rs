//! Conformance suites for providers and transports, a Runpod emulator, a delay proxy and a
//! simulated cloud.
//!
//! The emulator and the simulation are default features, which the suites do not need.

pub mod conformance;
#[cfg(all(feature = "emulator", target_os = "linux"))]
pub mod emulator;
pub mod proxy;
#[cfg(feature = "simulation")]
pub mod sim;
