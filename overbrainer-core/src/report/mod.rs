//! What users are told about a run, as it goes and at a glance.

mod conditions;
mod event;
mod nodes;
mod outcome;
mod status;

pub use conditions::*;
pub use event::*;
pub use nodes::*;
pub use outcome::*;
pub use status::*;
