//! The user's settings, which hold for every job.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::Serialize;
use toml::Value;

use super::{SpecError, file, keys, values};
use crate::contract::ProviderError;
use crate::units::{ParseError, Rate, Size};

const MILLION: u32 = 1_000_000;

/// The settings of `config.toml`. They hold no secrets.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Config {
    /// How much of a size's memory a job can use.
    pub usable_memory: Share,
    /// What the user states about sizes, by provider and then by id.
    pub sizes: BTreeMap<String, BTreeMap<String, Override>>,
    /// Each provider's own settings, by provider name.
    pub providers: BTreeMap<String, serde_json::Map<String, serde_json::Value>>,
}

/// One provider's `[providers.<name>]` table of a config file. It is read when it is needed, so a
/// fault in the file holds up only what depends on it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ProviderConfig {
    file: PathBuf,
    name: String,
}

impl ProviderConfig {
    /// The table of the provider `name` in `file`.
    pub fn new(file: impl Into<PathBuf>, name: impl Into<String>) -> Self {
        Self { file: file.into(), name: name.into() }
    }

    /// The table as it is now; empty if there is none, or no file.
    pub fn read(&self) -> Result<serde_json::Map<String, serde_json::Value>, ProviderError> {
        let config = Config::load(&self.file);
        let mut config = config.map_err(|error| ProviderError::Refused(error.to_string()))?;
        Ok(config.providers.remove(&self.name).unwrap_or_default())
    }
}

/// What the user states about one size. Where the provider sells it with various numbers of GPUs,
/// `price`, `cpus` and `memory` are those of a pod with `gpus` of them, or one, and scale.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Override {
    /// Its compute price.
    pub price: Option<Rate>,
    /// Its CPU cores.
    pub cpus: Option<u32>,
    /// Its memory.
    pub memory: Option<Size>,
    /// Its disk.
    pub disk: Option<Size>,
    /// The number of its GPUs.
    pub gpus: Option<u32>,
    /// The memory of each GPU.
    pub vram: Option<Size>,
}

/// A part of a size's memory, 95% by default. Written as `0.95` or `95%`, and serialised as the first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(into = "f64")]
pub struct Share(u32);

impl Share {
    /// All of it.
    pub const WHOLE: Self = Self(MILLION);

    /// The least memory of which this share is `part`.
    pub(crate) fn whole_for(self, part: Size) -> Size {
        let bytes = (u128::from(part.bytes()) * u128::from(MILLION)).div_ceil(self.0.into());
        Size::from_bytes(bytes.try_into().unwrap_or(u64::MAX))
    }
}

impl Default for Share {
    fn default() -> Self {
        Self(950_000)
    }
}

impl From<Share> for f64 {
    fn from(share: Share) -> f64 {
        f64::from(share.0) / f64::from(MILLION)
    }
}

impl FromStr for Share {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
        match number.trim().parse::<f64>().map(|number| number / whole) {
            Ok(share @ 0.01..=1.0) => Ok(Self((share * f64::from(MILLION)).round() as u32)),
            _ => Err(ParseError(format!(
                "`{text}` is not a share from 0.01 to 1, such as 0.95 or \"95%\""
            ))),
        }
    }
}

impl Config {
    /// The settings of the file at `path`, or the defaults if there is none.
    pub(crate) fn load(path: &Path) -> Result<Self, SpecError> {
        // A link that leads nowhere is an error: the user meant there to be settings.
        if path.symlink_metadata().is_err() {
            return Ok(Self::default());
        }
        parse(&file::read(path, "config file")?, &path.display().to_string())
    }
}

impl FromStr for Config {
    type Err = SpecError;

    /// Reads the text of a config file.
    fn from_str(text: &str) -> Result<Self, SpecError> {
        parse(text, "config file")
    }
}

fn parse(text: &str, name: &str) -> Result<Config, SpecError> {
    let mut config = Config::default();
    let document = Value::Table(file::document(text, name)?);
    each_field(&document, &["usable_memory", "sizes", "providers"], |key, value| {
        match key {
            "usable_memory" => config.usable_memory = values::parsed(value)?,
            "providers" => config.providers = values::provider_settings(value)?,
            _ => config.sizes = sizes(value)?,
        }
        Ok(())
    })
    .map_err(|error| SpecError { place: Some(name.into()), message: error.0 })?;
    Ok(config)
}

fn table(value: &Value) -> Result<&toml::Table, ParseError> {
    let expected = || ParseError("expected tables such as [sizes.runpod.\"NVIDIA A40\"]".into());
    value.as_table().ok_or_else(expected)
}

/// Hands `read` each field of a table, under its name among `names`.
fn each_field(
    value: &Value,
    names: &[&str],
    mut read: impl FnMut(&str, &Value) -> Result<(), ParseError>,
) -> Result<(), ParseError> {
    let mut seen = BTreeSet::new();
    table(value)?.iter().try_for_each(|(typed, value)| {
        let key = keys::normal(typed);
        if !names.contains(&key.as_str()) {
            Err(ParseError(keys::unknown(typed, None, names)))
        } else if !seen.insert(key.clone()) {
            Err(ParseError(format!("`{key}` is set twice")))
        } else {
            read(&key, value).map_err(|error| ParseError(format!("`{key}`: {error}")))
        }
    })
}

fn sizes(value: &Value) -> Result<BTreeMap<String, BTreeMap<String, Override>>, ParseError> {
    let mut sizes = BTreeMap::<_, BTreeMap<String, _>>::new();
    for (provider, ids) in table(value)? {
        let known = sizes.entry(provider.trim().to_lowercase()).or_default();
        for (id, fields) in table(ids)? {
            let here = |error| ParseError(format!("{provider}.{id:?}: {error}"));
            let id = values::word(&id.as_str().into()).map_err(here)?;
            if known.keys().any(|other| other.eq_ignore_ascii_case(&id)) {
                return Err(here(ParseError("it is set twice".into())));
            }
            known.insert(id, size(fields).map_err(here)?);
        }
    }
    Ok(sizes)
}

fn size(fields: &Value) -> Result<Override, ParseError> {
    let mut size = Override::default();
    each_field(fields, &["price", "cpus", "memory", "disk", "gpus", "vram"], |key, value| {
        match key {
            "price" => size.price = Some(values::price(value)?),
            "cpus" => size.cpus = Some(values::count(value)?),
            "memory" => size.memory = Some(values::parsed(value)?),
            "disk" => size.disk = Some(values::parsed(value)?),
            "gpus" if values::switch(value) == Ok(false) => size.gpus = Some(0),
            "gpus" => size.gpus = Some(values::count(value)?),
            _ => size.vram = Some(values::vram(value)?),
        }
        Ok(())
    })?;
    Ok(size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_read_as_people_type_them() {
        let clean = "usable_memory = 0.9\n[sizes.runpod.big]\nprice = 0.4\nvram = '48GB'";
        let typed =
            "Usable-Memory = '90 %'\n[sizes.RunPod.big]\nPRICE = '$0.40/hr'\nvram = '48GiB'";
        assert_eq!(typed.parse::<Config>().unwrap(), clean.parse().unwrap());
    }

    #[test]
    fn what_is_wrong_is_refused_with_its_cause() {
        for (text, cause) in [
            ("usable_memory = 95", "not a share"),
            ("usable_memory = nan", "not a share"),
            ("usable_mem = 1", "did you mean `usable_memory`?"),
            ("[sizes.runpod.a]\nprize = 1", "runpod.\"a\": unknown key `prize`; did you mean"),
            ("[sizes.runpod.a]\nprice = 0", "more than zero"),
            ("[sizes.runpod.a]\nmemory = 4", "has no unit"),
            ("[sizes.runpod.a]\n[sizes.runpod.A]", "set twice"),
            ("[sizes.a]\nprice = 1", "expected tables"),
            ("\n[", "config file:2: not valid TOML"),
        ] {
            let error = text.parse::<Config>().unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
