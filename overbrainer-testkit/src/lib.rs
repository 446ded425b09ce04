//! A Runpod emulator, a delay proxy and a simulated cloud for testing overbrainer.

#[cfg(target_os = "linux")]
pub mod emulator;
pub mod proxy;
pub mod sim;
