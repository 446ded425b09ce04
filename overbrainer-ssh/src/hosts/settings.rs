//! The `[providers.hosts]` tables of a job and of the config file.

use std::collections::BTreeSet;

use overbrainer_core::{ParseError, Rate};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::destination::{Destination, is_word};

const KEYS: [&str; 5] = ["hosts", "only", "price", "gpus", "shared"];
const HOST_KEYS: [&str; 5] = ["host", "price", "gpus", "shared", "address"];

/// What the user says of one machine, or of all.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Terms {
    /// For each GPU of a pod, or for a pod without any.
    pub price: Option<Rate>,
    /// The indices of the GPUs that may be used.
    pub gpus: Option<BTreeSet<u32>>,
    /// Whether a GPU on which other programs run counts as free.
    pub shared: Option<bool>,
    /// Where the other pods of a job reach it.
    pub address: Option<String>,
}

/// A machine that a job may use.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Host {
    pub at: Destination,
    pub terms: Terms,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Settings {
    pub hosts: Vec<Host>,
    /// Takes the place of the list, whose terms still hold.
    only: Vec<Destination>,
    defaults: Terms,
}

impl Terms {
    fn or(self, other: &Self) -> Self {
        let other = other.clone();
        Self {
            price: self.price.or(other.price),
            gpus: self.gpus.or(other.gpus),
            shared: self.shared.or(other.shared),
            address: self.address.or(other.address),
        }
    }

    fn set(&mut self, key: &str, value: &Value) -> Result<(), String> {
        match key {
            "price" => {
                self.price = Some(word(value)?.parse().map_err(|ParseError { .. }| {
                    format!("{value} is not a price per hour, such as 0.50 or \"$0.50/h\"")
                })?);
            }
            "gpus" => self.gpus = Some(indices(value)?),
            "shared" => {
                let shared = overbrainer_core::kit::switch(&word(value)?);
                self.shared =
                    Some(shared.ok_or_else(|| format!("{value} is neither true nor false"))?);
            }
            _ => {
                let address = Some(word(value)?).filter(|text| match text.contains(':') {
                    true => text.parse::<std::net::Ipv6Addr>().is_ok(),
                    false => is_word(text, ""),
                });
                self.address = Some(address.ok_or(format!("{value} is no name or IP address"))?);
            }
        }
        Ok(())
    }

    /// The price of a pod with that many GPUs.
    pub fn price_of(&self, gpus: u32) -> Rate {
        self.price.unwrap_or_default().times(gpus.max(1).into())
    }
}

impl Settings {
    pub fn read(table: &Map<String, Value>) -> Result<Self, String> {
        let mut settings = Self::default();
        each_field(table, &KEYS, |key, value| {
            match key {
                "hosts" => {
                    settings.hosts = items(value).iter().map(host).collect::<Result<_, _>>()?
                }
                "only" => {
                    let named = items(value).into_iter().map(|item| word(&item)?.parse());
                    settings.only = named.collect::<Result<_, _>>()?;
                }
                _ => settings.defaults.set(key, value)?,
            }
            match key {
                "hosts" | "only" if items(value).is_empty() => Err("it names no host".into()),
                _ => Ok(()),
            }
        })?;
        let mut seen = BTreeSet::new();
        match settings.hosts.iter().find(|host| !seen.insert(&host.at)) {
            Some(twice) => Err(format!("`hosts`: {} is listed twice", twice.at)),
            None => Ok(settings),
        }
    }

    /// The machines of a job with these settings. The job's choice replaces that of the `config`,
    /// but what either says of a machine holds however that was chosen.
    pub fn chosen(&self, config: &Self) -> Vec<Host> {
        let listed = |settings: &Self| match settings.only.is_empty() {
            true => settings.hosts.iter().map(|host| host.at.clone()).collect(),
            false => settings.only.clone(),
        };
        let names = Some(listed(self)).filter(|names| !names.is_empty());
        let complete = |mut at: Destination| {
            let mut terms = Terms::default();
            for entry in
                [self, config].iter().filter_map(|settings| settings.entry(&at)).collect::<Vec<_>>()
            {
                terms = terms.or(&entry.terms);
                if at.is_short_for(&entry.at) {
                    at = entry.at.clone();
                }
            }
            Host { at, terms: terms.or(&self.defaults).or(&config.defaults) }
        };
        names.unwrap_or_else(|| listed(config)).into_iter().map(complete).collect()
    }

    fn entry(&self, at: &Destination) -> Option<&Host> {
        let is_alike = |host: &&Host| at.is_short_for(&host.at) || host.at.is_short_for(at);
        let exact = self.hosts.iter().find(|host| host.at == *at);
        exact.or_else(|| self.hosts.iter().find(is_alike))
    }
}

/// Hands `read` each field of a table, under its name among `names`.
fn each_field(
    table: &Map<String, Value>,
    names: &[&str],
    mut read: impl FnMut(&str, &Value) -> Result<(), String>,
) -> Result<(), String> {
    let mut seen = BTreeSet::new();
    table.iter().try_for_each(|(typed, value)| {
        let is_meant = |name: &&&str| {
            name.trim_end_matches('s')
                .eq_ignore_ascii_case(typed.trim().trim_end_matches(['s', 'S']))
                || name.eq_ignore_ascii_case(typed.trim())
        };
        let Some(key) = names.iter().find(is_meant) else {
            return Err(format!("unknown key `{typed}`; the keys are {}", names.join(", ")));
        };
        if !seen.insert(key) {
            return Err(format!("`{key}` is set twice"));
        }
        let flag = if *key == "only" { " (or `--host`)" } else { "" };
        read(key, value).map_err(|error| format!("`{key}`{flag}: {error}"))
    })
}

fn host(value: &Value) -> Result<Host, String> {
    let (mut at, mut terms) = (None, Terms::default());
    match value {
        Value::Object(table) => each_field(table, &HOST_KEYS, |key, value| match key {
            "host" => word(value)?.parse().map(|host| at = Some(host)),
            _ => terms.set(key, value),
        })?,
        _ => at = Some(word(value)?.parse()?),
    }
    Ok(Host { at: at.ok_or("each table needs a `host`, such as \"ada@lab1\"")?, terms })
}

fn indices(value: &Value) -> Result<BTreeSet<u32>, String> {
    let wrong = || format!("{value} is not a list of GPU indices, such as [0, 1]");
    let index = |item: &Value| word(item)?.parse().map_err(|_| wrong());
    match items(value).as_slice() {
        // It could be meant as a count.
        [_] if !value.is_array() => Err(wrong()),
        items => items.iter().map(index).collect(),
    }
}

/// The items of a list, which may also be one text with commas.
fn items(value: &Value) -> Vec<Value> {
    match value {
        Value::Array(values) => values.iter().flat_map(items).collect(),
        Value::String(text) => text
            .split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty())
            .map(Value::from)
            .collect(),
        other => vec![other.clone()],
    }
}

fn word(value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.trim().into()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err(format!("expected one value, not {value}")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(table: Value) -> Result<Settings, String> {
        Settings::read(table.as_object().unwrap())
    }

    #[test]
    fn settings_read_as_people_type_them() {
        let clean = json!({"hosts": [{"host": "a", "gpus": [0, 2]}, "b", "c"], "price": 2.5});
        let typed = json!({"Host": [{"HOST": " a", "GPUs": "0, 2"}, "b, c"], "Price": "$2.50/hr"});
        assert_eq!(read(typed).unwrap(), read(clean).unwrap());
    }

    #[test]
    fn what_is_wrong_is_refused_with_its_cause() {
        for (table, cause) in [
            (json!({"machines": []}), "unknown key `machines`; the keys are hosts, only"),
            (json!({"hosts": [{"price": 1}]}), "needs a `host`"),
            (json!({"hosts": [{"host": "a", "address": "b:22"}]}), "no name or IP address"),
            (json!({"hosts": ["a", "a"]}), "a is listed twice"),
            (json!({"only": [""]}), "names no host"),
            (json!({"price": "0,50"}), "not a price per hour"),
            (json!({"gpus": 2}), "not a list of GPU indices"),
        ] {
            let error = read(table).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_chosen_host_keeps_what_the_config_says_of_it() {
        let config =
            json!({"hosts": [{"host": "ada@a:7", "gpus": [1], "price": 3}, "b"], "price": 1});
        let config = read(config).unwrap();
        let chosen = read(json!({"only": ["a", "c"]})).unwrap().chosen(&config);
        assert_eq!(chosen[0], config.hosts[0]);
        assert_eq!(chosen[1].terms.price_of(2).to_string(), "$2.00/h");
        assert_eq!(
            (chosen.len(), Settings::default().chosen(&config)[1].at.name.as_str()),
            (2, "b")
        );
    }
}
