//! A provider for Nimbus, an imaginary cloud. `docs/providers.md` describes its API.

use std::sync::LazyLock;
use std::time::Duration;

use async_trait::async_trait;
use overbrainer_core::{
    Accelerators, CreateError, Endpoint, Gpus, Marker, Needs, Offer, PodId, PodInfo, PodName,
    PodRequest, PodState, Provider, ProviderError, Rate, Retention, Site, Size, Usd,
};
use reqwest::{Client, Method, StatusCode};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// How a server ends itself, with no client. Each has `nimbusctl`, which acts on that server alone.
const SELF_CONTROL: &str = r#"
pod_prepare() { :; }
pod_inspect() { nimbus_age=$(nimbusctl age) && echo "$nimbus_age -"; }
pod_park() { nimbusctl stop; }
pod_delete() { nimbusctl destroy; }
"#;

/// Made at first use, so that commands which do not need Nimbus do not wait for it.
static HTTP: LazyLock<reqwest::Result<Client>> = LazyLock::new(|| {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder().timeout(Duration::from_secs(30)).build()
});

/// One Nimbus account.
pub struct Nimbus {
    /// The API's URL and a token.
    pub login: Option<(String, String)>,
}

#[derive(Deserialize)]
struct Flavor {
    gpu: String,
    vram_gb: u64,
    cents_per_hour: u64,
}

#[derive(Deserialize)]
struct Server {
    id: PodId,
    name: PodName,
    tag: Option<Marker>,
    stopped: bool,
    ssh: Option<(String, u16)>,
}

impl From<Server> for PodInfo {
    fn from(server: Server) -> Self {
        let state = match server.ssh {
            _ if server.stopped => PodState::Stopped,
            Some((host, port)) => PodState::Reachable(Endpoint { host, port, user: "root".into() }),
            None => PodState::Active,
        };
        Self::new(server.id, server.name, server.tag, state)
    }
}

impl Nimbus {
    /// The account of `NIMBUS_URL` and `NIMBUS_TOKEN`.
    pub fn from_env() -> Self {
        Self { login: std::env::var("NIMBUS_URL").ok().zip(std::env::var("NIMBUS_TOKEN").ok()) }
    }

    fn login(&self) -> Result<&(String, String), ProviderError> {
        let unset = || ProviderError::NotConfigured("NIMBUS_URL or NIMBUS_TOKEN is unset".into());
        self.login.as_ref().ok_or_else(unset)
    }

    /// One call, with its status turned into a meaning. `None` is for a server that is gone.
    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Value,
    ) -> Result<Option<T>, ProviderError> {
        let (url, token) = self.login()?;
        let lost = |error: &reqwest::Error| ProviderError::Unavailable(format!("Nimbus: {error}"));
        let request = HTTP.as_ref().map_err(lost)?.request(method, format!("{url}/{path}"));
        let reply = request.bearer_auth(token).json(&body).send().await.map_err(|e| lost(&e))?;
        let said = format!("Nimbus answered {}", reply.status());
        match reply.status() {
            status if status.is_success() => reply.json().await.map(Some).map_err(|e| lost(&e)),
            // Not a 404, which any proxy on the way might send while the server bills on.
            StatusCode::GONE => Ok(None),
            StatusCode::UNAUTHORIZED => Err(ProviderError::Unauthorized(said)),
            StatusCode::CONFLICT => Err(ProviderError::NoCapacity("Nimbus is sold out".into())),
            status if status.is_client_error() => Err(ProviderError::Refused(said)),
            _ => Err(ProviderError::Unavailable(said)),
        }
    }

    async fn all<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>, ProviderError> {
        let all = self.call(Method::GET, path, Value::Null).await?;
        all.ok_or_else(|| ProviderError::Unavailable(format!("Nimbus did not list its {path}")))
    }

    async fn act(&self, pod: &PodId, action: &str) -> Result<(), ProviderError> {
        let path = format!("servers/{pod}/{action}");
        self.call::<Value>(Method::POST, &path, Value::Null).await.map(drop)
    }
}

#[async_trait]
impl Provider for Nimbus {
    fn account(&self) -> Result<String, ProviderError> {
        let (url, token) = self.login()?;
        Ok(hex::encode(Sha256::digest(format!("{url} {token}"))))
    }

    async fn offers(&self, needs: &Needs) -> Result<Vec<Offer>, ProviderError> {
        let offer = |Flavor { gpu, vram_gb, cents_per_hour }| {
            let mut offer = Offer::new(&gpu, Rate::per_hour(Usd::from_cents(cents_per_hour)));
            let (short_name, vram) = (gpu.clone(), Size::from_gb(vram_gb));
            offer.accelerators =
                Accelerators::Gpus(Gpus { model: gpu, short_name, count: 1, vram, cuda: true });
            offer.retention = Retention::Parks(Rate::FREE);
            offer.ends_itself = true;
            // `create` sees the offer and not the job, so the job's choices travel in here.
            offer.details = json!({"image": needs.image.as_deref().unwrap_or("ubuntu:24.04")});
            offer
        };
        Ok(self.all("flavors").await?.into_iter().map(offer).collect())
    }

    fn site(&self, name: &PodName) -> Site {
        Site {
            folder: format!("/workspace/{name}"),
            scratch: "/dev/shm/overbrainer".into(),
            cache: "/workspace/cache".into(),
            script: SELF_CONTROL.into(),
        }
    }

    async fn create(&self, request: &PodRequest) -> Result<PodInfo, CreateError> {
        let PodRequest { name, marker, offer, script, env, ports, .. } = request;
        let body = json!({
            "name": name, "tag": marker, "gpu": offer.gpu_type, "image": offer.details["image"],
            "script": script, "env": env, "ports": ports,
        });
        match self.call::<Server>(Method::POST, "servers", body).await {
            Ok(Some(server)) => Ok(server.into()),
            Err(ProviderError::NoCapacity(cause)) => Err(CreateError::NoCapacity(cause)),
            // A server may exist, so the call is not repeated: the engine finds out by listing.
            Err(ProviderError::Unavailable(cause)) => Err(CreateError::OutcomeUnknown(cause)),
            Ok(None) => Err(CreateError::OutcomeUnknown("Nimbus lost the new server".into())),
            Err(refusal) => Err(CreateError::Refused(refusal)),
        }
    }

    async fn inspect(&self, pod: &PodId) -> Result<Option<PodInfo>, ProviderError> {
        let path = format!("servers/{pod}");
        Ok(self.call::<Server>(Method::GET, &path, Value::Null).await?.map(PodInfo::from))
    }

    async fn list(&self) -> Result<Vec<PodInfo>, ProviderError> {
        Ok(self.all::<Server>("servers").await?.into_iter().map(PodInfo::from).collect())
    }

    async fn delete(&self, pod: &PodId) -> Result<(), ProviderError> {
        self.act(pod, "destroy").await
    }

    async fn park(&self, pod: &PodId) -> Result<(), ProviderError> {
        self.act(pod, "stop").await
    }

    async fn resume(&self, pod: &PodId, _backstop: Duration) -> Result<(), ProviderError> {
        self.act(pod, "start").await
    }
}
