//! How the pods of a multi-node job are joined, and what rules each way out.

use overbrainer_core::ProviderError::{self, Refused};
use overbrainer_core::{Needs, Network};
use reqwest::Method;

use crate::api::Api;
use crate::order::{Cloud, Link};
use crate::reply::items;
use crate::settings::Settings;

const SLOW: &str = "Runpod's global network joins the pods at only 100 Mbit/s; for fast links, \
                    rent an Instant Cluster with `cluster = true` in `[providers.runpod]`";

const HOW_TO_SUPPLY_A_KEY: &str = "in Runpod's console, make a second API key with read and write \
                                   permission and save it as a secret, then set \
                                   `watchdog_secret = \"NAME\"` in `[providers.runpod]`";

impl Link {
    /// `None` for a single pod.
    pub(super) fn choose(
        needs: &Needs,
        settings: &Settings,
    ) -> Result<Option<Self>, ProviderError> {
        if needs.pods <= 1 {
            return Ok(None);
        }
        if !settings.cluster {
            return Ok(Some(Self::Global));
        }
        let demands = [
            ("`registry`", settings.registry.is_some()),
            ("`cloud = \"community\"`", settings.cloud == Cloud::Community),
            ("`min_cuda`", needs.min_cuda.is_some()),
            ("`cpus`", super::cores(needs).is_some()),
            ("`memory`", super::memory_gb(needs).is_some()),
        ];
        let unmet = Vec::from_iter(demands.iter().filter(|(_, made)| *made).map(|(name, _)| *name));
        if !unmet.is_empty() {
            return Err(Refused(format!(
                "a Runpod Instant Cluster cannot be rented with {}; remove that, or `cluster`",
                unmet.join(" or ")
            )));
        }
        let secret = settings.watchdog_secret.clone().ok_or_else(|| {
            Refused(format!(
                "the pods of a Runpod Instant Cluster cannot delete themselves, so the watchdog \
                 needs a key to hold the run to its limits; {HOW_TO_SUPPLY_A_KEY}"
            ))
        })?;
        Ok(Some(Self::Cluster { secret }))
    }

    pub(super) fn network(&self, place: String) -> Network {
        let mut network = Network::new(place);
        match self {
            Self::Global => network.caveat = Some(SLOW.into()),
            Self::Cluster { .. } => network.indivisible = true,
        }
        network
    }
}

/// Refuses a cluster whose secret is known to be missing.
pub(super) async fn check_secret(api: &Api, link: Option<&Link>) -> Result<(), ProviderError> {
    let Some(Link::Cluster { secret }) = link else { return Ok(()) };
    let call = api.call(Method::GET, &["account", "secrets"])?.query("name", Some(secret));
    let reply = api.ask(call).await?;
    // Secrets need a scope of their own. Without it, the pods find out as they boot.
    if reply.status == 403 && reply.is_problem {
        return Ok(());
    }
    if items(&reply.success("list secrets")?["secrets"]).iter().any(|own| own["name"] == **secret) {
        return Ok(());
    }
    Err(Refused(format!("Runpod has no secret `{secret}` in this account; {HOW_TO_SUPPLY_A_KEY}")))
}
