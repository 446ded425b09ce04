//! A job's `[providers.runpod]` table.

use overbrainer_core::ProviderError::{self, Refused};
use serde_json::{Map, Value};

use crate::order::Cloud;

#[derive(Default)]
pub(crate) struct Settings {
    pub cloud: Cloud,
    pub registry: Option<String>,
}

impl Settings {
    pub fn read(table: &Map<String, Value>) -> Result<Self, ProviderError> {
        let mut settings = Self::default();
        for (key, value) in table {
            let text = value.as_str().unwrap_or_default().trim();
            let must_be =
                |what| Refused(format!("the Runpod setting `{key}` must be {what}, not {value}"));
            match key.to_lowercase().as_str() {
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
                _ => {
                    return Err(Refused(format!(
                        "Runpod has no setting `{key}`; its settings are `cloud` and `registry`"
                    )));
                }
            }
        }
        Ok(settings)
    }
}
