//! The provider against the emulator, which needs Linux and root, and against canned replies.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

mod clusters;
mod create;
mod groups;
mod offers;
mod on_pod;
mod pods;
mod strangers;
mod support;
