//! Asks providers for their sizes, and applies the user's settings to them.

use super::{Engine, Error};
use crate::spec::Config;

impl Engine {
    /// The settings in force: those of `config.toml` in the [home](Self::home) folder, as it is now.
    pub fn config(&self) -> Result<Config, Error> {
        Ok(Config::load(&self.home().join("config.toml"))?)
    }
}
