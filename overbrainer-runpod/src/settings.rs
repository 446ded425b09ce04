//! The `[providers.runpod]` tables of the config file and of a job.

use overbrainer_core::ProviderError::{self, Refused};
use overbrainer_core::kit::switch;
use serde_json::{Map, Value};

use crate::order::Cloud;

#[derive(Default)]
pub(crate) struct Settings {
    pub cloud: Cloud,
    pub registry: Option<String>,
    pub cluster: bool,
    /// The name of the Runpod secret with the key by which a cluster deletes itself.
    pub watchdog_secret: Option<String>,
}

impl Settings {
    /// A later table replaces what an earlier one has set.
    pub fn read(tables: [&Map<String, Value>; 2]) -> Result<Self, ProviderError> {
        let mut settings = Self::default();
        for (key, value) in tables.into_iter().flatten() {
            let text = value.as_str().unwrap_or_default().trim();
            let must_be =
                |what| Refused(format!("the Runpod setting `{key}` must be {what}, not {value}"));
            match key.to_lowercase().replace('-', "_").as_str() {
                "cloud" => {
                    settings.cloud = [Cloud::Secure, Cloud::Community]
                        .into_iter()
                        .find(|cloud| text.eq_ignore_ascii_case(cloud.name()))
                        .ok_or_else(|| must_be("\"secure\" or \"community\""))?;
                }
                "registry" if text.is_empty() => {
                    return Err(must_be("the id of a registry login saved at Runpod"));
                }
                "registry" => settings.registry = Some(text.to_owned()),
                "cluster" => {
                    let flag = switch(value.to_string().trim_matches('"'));
                    settings.cluster = flag.ok_or_else(|| must_be("true or false"))?;
                }
                "watchdog_secret" if is_secret_name(text) => {
                    settings.watchdog_secret = Some(text.to_owned());
                }
                "watchdog_secret" => {
                    return Err(Refused(format!(
                        "the Runpod setting `{key}` must be the bare name of a secret saved at \
                         Runpod, never the key that it holds"
                    )));
                }
                _ => {
                    return Err(Refused(format!(
                        "Runpod has no setting `{key}`; its settings are `cluster`, \
                         `watchdog_secret`, `cloud` and `registry`"
                    )));
                }
            }
        }
        Ok(settings)
    }
}

/// Runpod's keys would pass for names, and one that was pasted here must go no further.
fn is_secret_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_./-".contains(c))
        && !text.starts_with("rpa_")
}
