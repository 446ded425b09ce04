//! A namespace of a cluster, and the way to it.

use std::path::PathBuf;

use kube::config::Kubeconfig;
use overbrainer_core::{PodId, ProviderError};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::settings::is_name;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Place {
    /// A digest of the server's URL and authority. A context's name proves nothing: it can be
    /// pointed at another cluster.
    pub cluster: String,
    pub namespace: String,
    pub context: String,
    /// The kubeconfig files, by absolute path.
    pub files: Vec<PathBuf>,
}

/// The parts of a pod's id, which is `NAMESPACE/NAME@CLUSTER`.
pub(super) struct Address<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub cluster: &'a str,
}

impl<'a> Address<'a> {
    pub fn parse(id: &'a str) -> Option<Self> {
        let (namespace, rest) = id.split_once('/')?;
        let (name, cluster) = rest.split_once('@')?;
        let address = Self { namespace, name, cluster };
        [namespace, name, cluster].into_iter().all(is_name).then_some(address)
    }
}

impl Place {
    /// Where that context leads, or else the current one. No login plugin is run.
    pub(super) fn find(
        files: Vec<PathBuf>,
        context: Option<&str>,
        namespace: Option<&str>,
    ) -> Result<(Self, kube::Config), ProviderError> {
        let unset =
            |what| ProviderError::NotConfigured(format!("Kubernetes is not set up: {what}"));
        let mut present = files.iter().filter(|file| file.exists()).peekable();
        if present.peek().is_none() {
            return Err(unset(format!("there is no kubeconfig at {files:?}; set KUBECONFIG")));
        }
        let mut kubeconfig = Kubeconfig::default();
        for file in present {
            let merged = Kubeconfig::read_from(file).and_then(|next| kubeconfig.merge(next));
            // The parser's message quotes the file, which holds credentials.
            kubeconfig =
                merged.map_err(|_| unset(format!("{file:?} is not a usable kubeconfig")))?;
        }
        let known = Vec::from_iter(kubeconfig.contexts.iter().map(|context| context.name.as_str()));
        let context = match context.or(kubeconfig.current_context.as_deref()) {
            Some(context) if known.contains(&context) => context.to_owned(),
            Some(context) if !context.is_empty() => {
                return Err(unset(format!("there is no context {context:?} among {known:?}")));
            }
            _ => return Err(unset(format!("no context is current; there are {known:?}"))),
        };
        kubeconfig.current_context = Some(context.clone());
        let config =
            kube::Config::try_from(kubeconfig).map_err(|error| unset(error.to_string()))?;

        let namespace = namespace.unwrap_or(&config.default_namespace);
        let namespace = if namespace.is_empty() { "default" } else { namespace }.to_owned();
        if !is_name(&namespace) {
            return Err(unset(format!("{namespace:?} cannot be a namespace")));
        }
        let mut digest = Sha256::new_with_prefix(config.cluster_url.to_string());
        config.root_cert.iter().flatten().for_each(|authority| digest.update(authority));
        let cluster = hex::encode(&digest.finalize()[..4]);
        Ok((Self { cluster, namespace, context, files }, config))
    }

    /// How to reach it now, provided that its context still leads to the same cluster.
    pub(super) fn config(&self) -> Result<kube::Config, ProviderError> {
        match Self::find(self.files.clone(), Some(&self.context), None)? {
            (found, config) if found.cluster == self.cluster => Ok(config),
            _ => Err(ProviderError::Unauthorized(
                self.sentence("it now leads to another cluster than the one that the pod is on"),
            )),
        }
    }

    pub fn id(&self, pod: &str) -> PodId {
        format!("{}/{pod}@{}", self.namespace, self.cluster).as_str().into()
    }

    /// The text of an error, without what could steer a terminal.
    pub fn sentence(&self, what: &str) -> String {
        format!("Kubernetes context `{}`: {what}", self.context).replace(char::is_control, " ")
    }
}
