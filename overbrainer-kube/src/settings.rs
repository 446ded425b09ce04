//! The `[providers.kubernetes]` tables of the config file and of a job.

use std::collections::BTreeMap;

use overbrainer_core::{ProviderError, Usd};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

type Table = BTreeMap<String, String>;
type Parsed<T> = Result<T, &'static str>;

/// An offer carries these, so they are stored with its run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Settings {
    pub context: Option<String>,
    pub namespace: Option<String>,
    pub storage: Storage,
    /// For a gigabyte and a month.
    pub disk_price: Usd,
    pub autoscale: bool,
    pub node_selector: Table,
    /// The keys of taints.
    pub tolerations: Vec<String>,
    pub labels: Table,
    pub annotations: Table,
    pub image_pull_secrets: Vec<String>,
    pub service_account: Option<String>,
    pub priority_class: Option<String>,
    pub runtime_class: Option<String>,
    pub run_as_user: Option<u32>,
    pub gang: Option<Gang>,
    pub queue: Option<String>,
}

/// Where a job's folder is kept.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Storage {
    /// On a claim of the default class, if the cluster has one.
    #[default]
    Default,
    Class(String),
    /// On the node, for as long as the pod runs.
    None,
}

/// What starts the pods of a group together.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Gang {
    Volcano,
    Kueue,
}

type Setter = fn(&mut Settings, &Value) -> Parsed<()>;

const KEYS: &[(&str, Setter)] = &[
    ("context", |to, value| text(value).map(|text| to.context = Some(text))),
    ("namespace", |to, value| name(value).map(|name| to.namespace = Some(name))),
    ("storage_class", |to, value| storage(value).map(|storage| to.storage = storage)),
    ("disk_price", |to, value| dollars(value).map(|price| to.disk_price = price)),
    ("autoscale", |to, value| switch(value).map(|is_on| to.autoscale = is_on)),
    ("node_selector", |to, value| table(value).map(|table| to.node_selector.extend(table))),
    ("tolerations", |to, value| list(value).map(|keys| to.tolerations = keys)),
    ("labels", |to, value| table(value).map(|table| to.labels.extend(table))),
    ("annotations", |to, value| table(value).map(|table| to.annotations.extend(table))),
    ("image_pull_secrets", |to, value| list(value).map(|names| to.image_pull_secrets = names)),
    ("service_account", |to, value| name(value).map(|name| to.service_account = Some(name))),
    ("priority_class", |to, value| name(value).map(|name| to.priority_class = Some(name))),
    ("runtime_class", |to, value| name(value).map(|name| to.runtime_class = Some(name))),
    ("run_as_user", |to, value| user(value).map(|user| to.run_as_user = Some(user))),
    ("gang", |to, value| gang(value).map(|gang| to.gang = gang)),
    ("queue", |to, value| name(value).map(|name| to.queue = Some(name))),
];

impl Settings {
    /// Later tables win, key by key.
    pub fn read<'a>(
        tables: impl IntoIterator<Item = &'a Map<String, Value>>,
    ) -> Result<Self, ProviderError> {
        let mut settings = Self::default();
        for (typed, value) in tables.into_iter().flatten() {
            let key = typed.trim().to_lowercase().replace('-', "_");
            let Some((_, set)) = KEYS.iter().find(|(name, _)| *name == key) else {
                let names = Vec::from_iter(KEYS.iter().map(|(name, _)| *name)).join(", ");
                return Err(ProviderError::Refused(format!(
                    "Kubernetes has no setting `{typed}`; its settings are {names}"
                )));
            };
            set(&mut settings, value).map_err(|what| {
                ProviderError::Refused(format!(
                    "the Kubernetes setting `{key}` must be {what}, not {value}"
                ))
            })?;
        }
        Ok(settings)
    }

    /// What is wrong only once every table has had its say.
    pub fn check(&self) -> Result<(), ProviderError> {
        let fault = match (self.gang, &self.queue) {
            (Some(Gang::Kueue), None) => "`gang = \"kueue\"` needs the `queue` to submit to",
            (None, Some(_)) => "`queue` needs `gang`, which is \"volcano\" or \"kueue\"",
            _ => return Ok(()),
        };
        Err(ProviderError::Refused(format!("the Kubernetes setting {fault}")))
    }
}

/// Whether Kubernetes could give that name to an object. Such a name is safe in a URL and a path.
pub(crate) fn is_name(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 253
        && text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || c == '-' || c == '.')
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().into()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    }
}

fn word(value: &Value) -> String {
    scalar(value).unwrap_or_default().to_lowercase()
}

fn text(value: &Value) -> Parsed<String> {
    scalar(value).filter(|text| !text.is_empty()).ok_or("a name")
}

fn name(value: &Value) -> Parsed<String> {
    Some(word(value)).filter(|name| is_name(name)).ok_or("a name of letters, digits, `-` and `.`")
}

fn switch(value: &Value) -> Parsed<bool> {
    let word = word(value);
    overbrainer_core::kit::switch(&word)
        .or((word == "none").then_some(false))
        .ok_or("true or false")
}

fn storage(value: &Value) -> Parsed<Storage> {
    match switch(value) {
        Ok(true) => Ok(Storage::Default),
        Ok(false) => Ok(Storage::None),
        Err(_) => name(value).map(Storage::Class),
    }
}

fn gang(value: &Value) -> Parsed<Option<Gang>> {
    match word(value).as_str() {
        "volcano" => Ok(Some(Gang::Volcano)),
        "kueue" => Ok(Some(Gang::Kueue)),
        _ if switch(value) == Ok(false) => Ok(None),
        _ => Err("\"volcano\", \"kueue\" or \"none\""),
    }
}

fn dollars(value: &Value) -> Parsed<Usd> {
    word(value).parse().map_err(|_| "the dollars for a GB and a month, such as 0.10")
}

fn user(value: &Value) -> Parsed<u32> {
    word(value).parse().ok().filter(|id| *id > 0).ok_or("a user id above 0")
}

fn list(value: &Value) -> Parsed<Vec<String>> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().map(text).collect::<Parsed<_>>().map_err(|_| "a list of names")
}

fn table(value: &Value) -> Parsed<Table> {
    let entry = |(key, value): (&String, _)| Some((key.clone(), scalar(value)?));
    let table = value.as_object().and_then(|table| table.iter().map(entry).collect());
    table.ok_or("a table with its keys in quotes, such as { \"example.com/team\" = \"vision\" }")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(tables: &[Value]) -> Result<Settings, ProviderError> {
        let settings = Settings::read(tables.iter().filter_map(Value::as_object))?;
        settings.check().map(|()| settings)
    }

    #[test]
    fn values_read_as_people_type_them_and_the_job_wins() {
        let config = json!({"namespace": "a", "labels": {"team": "x", "n": 1}, "Gang": "Kueue"});
        let job = json!({"NAMESPACE": "B", "labels": {"team": "y"}, "queue": "q",
            "storage-class": false, "disk_price": "$0.10", "tolerations": "spot"});
        let clean = json!({"namespace": "b", "labels": {"team": "y", "n": "1"}, "gang": "kueue",
            "queue": "q", "storage_class": "none", "disk_price": 0.1, "tolerations": ["spot"]});
        assert_eq!(read(&[config, job]).unwrap(), read(&[clean]).unwrap());
    }

    #[test]
    fn what_is_wrong_is_refused_with_its_cause() {
        for (table, cause) in [
            (
                json!({"namespce": "a"}),
                "no setting `namespce`; its settings are context, namespace",
            ),
            (json!({"namespace": "a/../b"}), "`namespace` must be a name"),
            (json!({"labels": {"example": {"com/team": "x"}}}), "keys in quotes"),
            (json!({"gang": "slurm"}), "\"volcano\", \"kueue\""),
            (json!({"gang": "kueue"}), "needs the `queue`"),
            (json!({"queue": "q"}), "needs `gang`"),
            (json!({"run_as_user": 0}), "above 0"),
        ] {
            let error = read(&[table]).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
