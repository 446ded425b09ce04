//! The Runpod provider for overbrainer, on Runpod's REST API v2.
//!
//! `docs/runpod.md` describes its settings, defaults and limits.
//!
//! ```no_run
//! use overbrainer_core::{Provider, ProviderError};
//! use overbrainer_runpod::Runpod;
//!
//! # async fn show() -> Result<(), ProviderError> {
//! for pod in Runpod::from_env().list().await? {
//!     println!("{} costs {}", pod.name, pod.cost_per_hour());
//! }
//! # Ok(())
//! # }
//! ```

mod access;
mod api;
mod billing;
mod budget;
mod clock;
mod cluster;
mod console;
mod create;
mod gate;
mod offers;
mod order;
mod pod;
mod pods;
mod reply;
mod settings;
mod site;

#[doc(hidden)]
pub use gate::Pacer;

use std::fmt;
use std::sync::OnceLock;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use overbrainer_core::overview::Bill;
use overbrainer_core::{
    Console, CreateError, Needs, Offer, PodId, PodInfo, PodName, PodRequest, Provider,
    ProviderConfig, ProviderError, Site,
};
use secrecy::SecretString;

use crate::access::{Access, Environment};
use crate::api::Api;
use crate::settings::Settings;

/// One Runpod account. All calls share one request budget, so use one value per process.
pub struct Runpod {
    environment: Environment,
    config: Option<ProviderConfig>,
    api: OnceLock<Result<Api, ProviderError>>,
}

impl Runpod {
    /// The account of `RUNPOD_API_KEY`, or else of the key that runpodctl saved, at
    /// `OVERBRAINER_RUNPOD_URL` or else Runpod's own URL.
    ///
    /// It reads no file until first use. Without a key, or with a bad URL, each call fails with
    /// [`ProviderError::NotConfigured`].
    pub fn from_env() -> Self {
        Self { environment: Environment::read(), config: None, api: OnceLock::new() }
    }

    /// The account of `key` at `url`, such as `https://api.runpod.io/v2`. Plain `http` is
    /// accepted on loopback only.
    pub fn new(url: &str, key: SecretString) -> Result<Self, ProviderError> {
        let api = Api::new(Access::new(url, &key)?);
        let environment = Environment { url: url.to_owned(), key: Some(key), home: None };
        Ok(Self { environment, config: None, api: OnceLock::from(Ok(api)) })
    }

    /// Takes the settings that a job leaves out from that table of the config file.
    #[must_use]
    pub fn with_config(self, config: ProviderConfig) -> Self {
        Self { config: Some(config), ..self }
    }

    fn api(&self) -> Result<&Api, ProviderError> {
        let api = self.api.get_or_init(|| self.environment.access().map(Api::new));
        api.as_ref().map_err(Clone::clone)
    }
}

impl fmt::Debug for Runpod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runpod").finish_non_exhaustive()
    }
}

#[async_trait]
impl Provider for Runpod {
    fn account(&self) -> Result<String, ProviderError> {
        Ok(self.api()?.access.fingerprint())
    }

    async fn offers(&self, needs: &Needs) -> Result<Vec<Offer>, ProviderError> {
        let config =
            self.config.as_ref().map(ProviderConfig::read).transpose()?.unwrap_or_default();
        offers::offers(self.api()?, needs, Settings::read([&config, &needs.settings])?).await
    }

    fn site(&self, name: &PodName) -> Site {
        // With a bad URL no pod is ever made, so its script needs none.
        let url = access::base_url(&self.environment.url).map(String::from).unwrap_or_default();
        site::site(&url, name)
    }

    async fn create(&self, request: &PodRequest) -> Result<PodInfo, CreateError> {
        create::create(self.api().map_err(CreateError::Refused)?, request).await
    }

    async fn inspect(&self, pod: &PodId) -> Result<Option<PodInfo>, ProviderError> {
        pods::inspect(self.api()?, pod).await
    }

    async fn list(&self) -> Result<Vec<PodInfo>, ProviderError> {
        pods::list(self.api()?).await
    }

    async fn delete(&self, pod: &PodId) -> Result<(), ProviderError> {
        pods::delete(self.api()?, pod).await
    }

    async fn park(&self, pod: &PodId) -> Result<(), ProviderError> {
        pods::park(self.api()?, pod).await
    }

    async fn resume(&self, pod: &PodId, backstop: Duration) -> Result<(), ProviderError> {
        pods::resume(self.api()?, pod, backstop).await
    }

    async fn postpone(&self, pod: &PodId, backstop: Duration) -> Result<(), ProviderError> {
        pods::postpone(self.api()?, pod, backstop).await
    }

    async fn console(&self, pod: &PodId) -> Result<Console, ProviderError> {
        console::console(self.api()?, pod).await
    }

    async fn bill(&self, since: Timestamp) -> Result<Option<Bill>, ProviderError> {
        billing::bill(self.api()?, since).await.map(Some)
    }
}
