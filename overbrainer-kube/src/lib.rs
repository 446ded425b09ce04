//! Runs overbrainer's jobs on a Kubernetes cluster.
//!
//! [`Kubernetes`] is both the provider and its transport, which is exec and port-forward.
//!
//! ```no_run
//! use overbrainer_core::Engine;
//! use overbrainer_kube::Kubernetes;
//!
//! let engine = Engine::open()?;
//! let cluster = Kubernetes::new(engine.home(), engine.provider_config("kubernetes"));
//! let engine = engine.register("kubernetes", cluster.clone(), cluster);
//! # Ok::<(), overbrainer_core::Error>(())
//! ```

mod catalog;
mod cluster;
mod objects;
mod pods;
mod settings;
mod transport;

use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use overbrainer_core::overview::Machine;
use overbrainer_core::{
    Console, CreateError, Needs, Offer, PodId, PodInfo, PodName, PodRequest, Provider,
    ProviderConfig, ProviderError, Site,
};

use crate::catalog::Order;
use crate::cluster::Clusters;
use crate::settings::Settings;

/// The clusters of the user's kubeconfig. Cheap to clone, and clones share their connections.
#[derive(Clone)]
pub struct Kubernetes {
    clusters: Clusters,
    config: ProviderConfig,
}

impl Kubernetes {
    /// It notes which clusters it has pods on in a folder under `home`, which is the run store's.
    /// Nothing is read until it is used.
    pub fn new(home: &Path, config: ProviderConfig) -> Self {
        Self { clusters: Clusters::new(home.join("kubernetes"), config.clone()), config }
    }

    /// Uses this file in place of `KUBECONFIG` and `~/.kube/config`.
    #[must_use]
    pub fn with_kubeconfig(mut self, file: impl Into<PathBuf>) -> Self {
        self.clusters.kubeconfig = Some(file.into());
        self
    }
}

#[async_trait]
impl Provider for Kubernetes {
    /// Always the same: a pod's id names its cluster, and only that cluster can say it is gone.
    fn account(&self) -> Result<String, ProviderError> {
        Ok("kubernetes".into())
    }

    async fn offers(&self, needs: &Needs) -> Result<Vec<Offer>, ProviderError> {
        let settings = Settings::read([&self.config.read()?, &needs.settings])?;
        let api = self.clusters.open(&self.clusters.chosen(&settings)?).await?;
        catalog::offers(&api, &settings, needs).await
    }

    fn site(&self, name: &PodName) -> Site {
        pods::site(name)
    }

    async fn create(&self, request: &PodRequest) -> Result<PodInfo, CreateError> {
        let order = Order::of(&request.offer).map_err(CreateError::Refused)?;
        let api = self.clusters.open(&order.place).await.map_err(CreateError::Refused)?;
        let (ledger, name) = (&self.clusters.ledger, request.name.as_str());
        ledger.note(&api.place, name).map_err(CreateError::Refused)?;
        let created = pods::create(&api, &order, request).await;
        if matches!(created, Err(CreateError::NoCapacity(_) | CreateError::Refused(_))) {
            ledger.strike(&api.place, name);
        }
        created
    }

    async fn inspect(&self, pod: &PodId) -> Result<Option<PodInfo>, ProviderError> {
        let (api, name) = self.clusters.locate(pod.as_str()).await?;
        let info = pods::find(&api, name).await?.info(&api.place);
        if info.is_none() {
            self.clusters.ledger.strike(&api.place, name);
        }
        Ok(info)
    }

    /// Only pods with our label: the others of a namespace are not the user's rentals.
    async fn list(&self) -> Result<Vec<PodInfo>, ProviderError> {
        let lists = try_join_all(self.clusters.in_use()?.into_iter().map(async |place| {
            let listed = async { pods::list(&self.clusters.open(&place).await?).await }.await;
            let pods = listed.map_err(|error| self.clusters.ledger.explain(&place, error))?;
            self.clusters.ledger.keep_only(&place, &pods);
            Ok::<_, ProviderError>(pods)
        }));
        Ok(lists.await?.concat())
    }

    async fn delete(&self, pod: &PodId) -> Result<(), ProviderError> {
        let (api, name) = self.clusters.locate(pod.as_str()).await?;
        pods::delete(&api, name).await
    }

    async fn park(&self, pod: &PodId) -> Result<(), ProviderError> {
        let (api, name) = self.clusters.locate(pod.as_str()).await?;
        pods::park(&api, name).await
    }

    async fn resume(&self, pod: &PodId, backstop: Duration) -> Result<(), ProviderError> {
        let (api, name) = self.clusters.locate(pod.as_str()).await?;
        pods::resume(&api, name, backstop).await
    }

    async fn postpone(&self, pod: &PodId, backstop: Duration) -> Result<(), ProviderError> {
        let (api, name) = self.clusters.locate(pod.as_str()).await?;
        pods::check_deadline(&api, name, backstop).await
    }

    async fn console(&self, pod: &PodId) -> Result<Console, ProviderError> {
        let (api, name) = self.clusters.locate(pod.as_str()).await?;
        Ok(pods::console(&api, name).await)
    }

    async fn machines(&self) -> Result<Vec<Machine>, ProviderError> {
        let places = self.clusters.in_use()?;
        let settings = Settings::read([&self.config.read().unwrap_or_default()])?;
        let lists = places.chunk_by(|a, b| a.cluster == b.cluster).map(async |there| {
            let api = self.clusters.open(&there[0]).await?;
            catalog::machines(&api, &settings, there).await
        });
        Ok(try_join_all(lists).await?.concat())
    }

    fn is_in_use(&self) -> bool {
        !self.clusters.in_use().is_ok_and(|places| places.is_empty())
    }
}
