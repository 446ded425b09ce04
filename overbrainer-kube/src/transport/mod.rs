//! Reaches pods through the API server, by exec and port-forward.

mod exec;
mod forward;
mod marks;
mod socket;

use std::time::Duration;

use async_trait::async_trait;
use overbrainer_core::kit::quote;
use overbrainer_core::{
    Connection, Endpoint, ProviderError, Streams, Transport, TransportBoot, TransportError,
};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::io::{empty, sink};
use tokio::time::timeout;

use crate::Kubernetes;
use crate::cluster::{Api, Clusters};
use crate::pods::{CONTAINER, PODS, SCRIPT};

/// What shows a pod to be a run's own. Whoever reads it from the pod does not learn the token.
fn proof(token: &SecretString) -> String {
    hex::encode(Sha256::digest(format!("pod of {}", token.expose_secret())))
}

fn unreached(error: impl Into<ProviderError>) -> TransportError {
    match error.into() {
        ProviderError::Unauthorized(cause) | ProviderError::NotConfigured(cause) => {
            TransportError::Rejected(cause)
        }
        error => TransportError::Unreachable(error.to_string()),
    }
}

/// Runs a command if the pod answers at once, whatever comes of it.
pub(crate) async fn tell(api: &Api, pod: &str, command: &str) {
    let (input, output, errors) = (&mut empty(), &mut sink(), &mut sink());
    let streams = Streams { input, output, errors, terminal: None };
    let _ = timeout(Duration::from_secs(5), exec::piped(api, pod, command, streams)).await;
}

#[async_trait]
impl Transport for Kubernetes {
    /// A token. The cluster does the client's login; this is for the pods among themselves.
    fn credentials(&self) -> Result<SecretString, TransportError> {
        let mut token = [0; 32];
        getrandom::fill(&mut token)
            .map_err(|_| TransportError::Rejected("the system gives no random numbers".into()))?;
        Ok(hex::encode(token).into())
    }

    fn boot(&self, token: &SecretString) -> Result<TransportBoot, TransportError> {
        let env = [("OB_KUBE_RUN".into(), proof(token))].into();
        Ok(TransportBoot { env, ..TransportBoot::default() })
    }

    fn mesh(&self, token: &SecretString) -> Result<Option<SecretString>, TransportError> {
        let file = |name: &str, text: &str| format!("printf %s {} >{name} &&\n", quote(text));
        let files = [
            file("token", &format!("{}\n", token.expose_secret())),
            file("serve.sh", include_str!("mesh/serve.sh")),
            file("netcat.py", include_str!("mesh/netcat.py")),
        ];
        let functions = include_str!("mesh/functions.sh");
        Ok(Some(format!("mesh_files() {{\n{}:\n}}\n{functions}", files.concat()).into()))
    }

    async fn connect(
        &self,
        endpoint: &Endpoint,
        token: &SecretString,
    ) -> Result<Box<dyn Connection>, TransportError> {
        let (api, name) = self.clusters.locate(&endpoint.host).await.map_err(unreached)?;
        let pod: Option<Value> = api.get(&api.ours(PODS), name).await.map_err(unreached)?;
        let pod =
            pod.ok_or_else(|| TransportError::Unreachable(format!("there is no pod {name}")))?;
        let named = |list: &Value, name: &str| {
            list.as_array()?.iter().find(|item| item["name"] == name).cloned()
        };
        let script =
            named(&pod["spec"]["containers"], CONTAINER).and_then(|it| named(&it["env"], SCRIPT));
        if !script
            .is_some_and(|it| it["value"].as_str().is_some_and(|it| it.contains(&proof(token))))
        {
            return Err(TransportError::Rejected(format!("pod {name} is not this run's own")));
        }
        if pod["status"]["phase"] != "Running" {
            return Err(TransportError::Unreachable(format!("pod {name} is not running")));
        }
        Ok(Box::new(Line { clusters: self.clusters.clone(), pod: endpoint.host.clone() }))
    }
}

/// Each use opens a WebSocket of its own, with the credentials that are valid then.
struct Line {
    clusters: Clusters,
    pod: String,
}

#[async_trait]
impl Connection for Line {
    async fn exec<'a>(
        &mut self,
        command: &str,
        streams: Streams<'a>,
    ) -> Result<i32, TransportError> {
        let (api, name) = self.clusters.locate(&self.pod).await.map_err(unreached)?;
        match streams.terminal.clone() {
            Some(terminal) => exec::on_terminal(&api, name, command, terminal, streams).await,
            None => exec::piped(&api, name, command, streams).await,
        }
    }

    async fn forward<'a>(&mut self, port: u16, streams: Streams<'a>) -> Result<(), TransportError> {
        let (api, name) = self.clusters.locate(&self.pod).await.map_err(unreached)?;
        forward::forward(&api, name, port, streams).await
    }
}
