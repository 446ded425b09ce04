//! Which clusters are asked, and the clients that ask them.

mod api;
mod ledger;
mod place;

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use overbrainer_core::{ProviderConfig, ProviderError};

pub(crate) use self::api::{Api, Failure, unless};
use self::ledger::Ledger;
use self::place::Address;
pub(crate) use self::place::Place;
use crate::settings::Settings;

/// How long a login plugin may take. Some wait for the user at a browser.
const LOGIN: Duration = Duration::from_secs(120);

/// Locked while its client is made, so that a login plugin runs once.
type Slot = Arc<tokio::sync::Mutex<Option<Api>>>;

#[derive(Clone)]
pub(crate) struct Clusters {
    pub ledger: Ledger,
    pub kubeconfig: Option<PathBuf>,
    config: ProviderConfig,
    clients: Arc<Mutex<BTreeMap<Place, Slot>>>,
}

impl Clusters {
    pub fn new(folder: PathBuf, config: ProviderConfig) -> Self {
        Self { ledger: Ledger(folder), kubeconfig: None, config, clients: Arc::default() }
    }

    /// Where a job with these settings goes.
    pub fn chosen(&self, settings: &Settings) -> Result<Place, ProviderError> {
        let files = match (&self.kubeconfig, env::var_os("KUBECONFIG")) {
            (Some(file), _) => vec![file.clone()],
            (_, Some(list)) if !list.is_empty() => env::split_paths(&list).collect(),
            _ => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
        };
        let files = files.iter().filter_map(|file| std::path::absolute(file).ok()).collect();
        Ok(Place::find(files, settings.context.as_deref(), settings.namespace.as_deref())?.0)
    }

    /// The places to ask when no job names one, sorted: those where we may have pods, those that
    /// were used on the usual cluster, and the usual one if the config file has settings for us. So
    /// a cluster is never asked only because the kubeconfig has it.
    pub fn in_use(&self) -> Result<Vec<Place>, ProviderError> {
        // A fault in the config file must not keep pods from being cleaned up.
        let (table, mut places) = (self.config.read().unwrap_or_default(), self.ledger.places());
        if table.is_empty() && places.is_empty() {
            return Ok(places);
        }
        let usual = Settings::read([&table]).and_then(|settings| self.chosen(&settings));
        let is_usual = |place: &Place| usual.as_ref().is_ok_and(|it| it.cluster == place.cluster);
        places.retain(|place| self.ledger.has_pods(place) || is_usual(place));
        match usual {
            _ if table.is_empty() => {}
            Ok(usual) if places.iter().all(|it| it.id("") != usual.id("")) => places.push(usual),
            Err(error) if places.is_empty() => return Err(error),
            _ => {}
        }
        places.sort();
        Ok(places)
    }

    /// The client for a pod's id, and the pod's name.
    pub async fn locate<'a>(&self, id: &'a str) -> Result<(Api, &'a str), ProviderError> {
        let Address { namespace, name, cluster } = Address::parse(id)
            .ok_or_else(|| ProviderError::Refused(format!("{id:?} is no Kubernetes pod's id")))?;
        let is_it = |place: &Place| place.cluster == cluster && place.namespace == namespace;
        let place = self.ledger.places().into_iter().find(is_it);
        let place = place.or_else(|| self.usual_way(cluster, namespace)).ok_or_else(|| {
            ProviderError::Unauthorized(format!(
                "the Kubernetes pod {id} is not on the cluster of the current context"
            ))
        })?;
        Ok((self.open(&place).await?, name))
    }

    /// The way that a new job would take, if it leads to that cluster.
    fn usual_way(&self, cluster: &str, namespace: &str) -> Option<Place> {
        let settings = Settings::read([&self.config.read().unwrap_or_default()]).ok()?;
        let place = Place { namespace: namespace.into(), ..self.chosen(&settings).ok()? };
        (place.cluster == cluster).then_some(place)
    }

    pub async fn open(&self, place: &Place) -> Result<Api, ProviderError> {
        let slot = {
            let mut clients = self.clients.lock().unwrap_or_else(PoisonError::into_inner);
            clients.entry(place.clone()).or_default().clone()
        };
        let mut slot = slot.lock().await;
        if let Some(api) = slot.as_ref().filter(|api| api.is_usable()) {
            return Ok(api.clone());
        }
        // Its context may have been renamed, or its file moved.
        let mut config = place.config().or_else(|error| {
            self.usual_way(&place.cluster, &place.namespace).ok_or(error)?.config()
        })?;
        // The engine decides what is tried again.
        config.default_retry = false;
        // The program may have chosen one already.
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let login = tokio::task::spawn_blocking(|| kube::Client::try_from(config));
        let cause = match tokio::time::timeout(LOGIN, login).await {
            Ok(Ok(Ok(client))) => return Ok(slot.insert(Api::new(place.clone(), client)).clone()),
            Ok(Ok(Err(error))) => error.to_string(),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "its login plugin did not finish".into(),
        };
        Err(ProviderError::Unauthorized(place.sentence(&format!("no login: {cause}"))))
    }
}
