//! The inputs that the harness and the criterion benches share.

pub mod data;
pub mod store;
