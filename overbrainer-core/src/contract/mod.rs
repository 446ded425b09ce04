//! What a provider and a transport implement, and what they and the engine tell each other.

mod offer;
mod pod;
mod provider;
mod request;
mod transport;

pub use offer::*;
pub use pod::*;
pub use provider::*;
pub use request::*;
pub use transport::*;
