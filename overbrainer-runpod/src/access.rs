//! Where the API is, and the key to it.

use std::io::ErrorKind;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use overbrainer_core::ProviderError::{self, NotConfigured};
use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};

const DEFAULT_URL: &str = "https://api.runpod.io/v2";

/// What the process was told, not yet checked.
pub(crate) struct Environment {
    pub url: String,
    pub key: Option<SecretString>,
    pub home: Option<PathBuf>,
}

impl Environment {
    pub fn read() -> Self {
        let variable = |name| {
            let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
            Some(value).filter(|value| !value.is_empty())
        };
        Self {
            url: variable("OVERBRAINER_RUNPOD_URL").unwrap_or_else(|| DEFAULT_URL.into()),
            key: variable("RUNPOD_API_KEY").map(Into::into),
            home: std::env::home_dir(),
        }
    }

    pub fn access(&self) -> Result<Access, ProviderError> {
        let key = match (&self.key, &self.home) {
            (None, Some(home)) => saved_key(&home.join(".runpod/config.toml"))?,
            (key, _) => key.clone(),
        };
        Access::new(&self.url, &key.unwrap_or_default())
    }
}

fn saved_key(file: &Path) -> Result<Option<SecretString>, ProviderError> {
    let unusable = |cause: String| {
        NotConfigured(format!(
            "the saved Runpod key in {} cannot be read: {cause}; set RUNPOD_API_KEY instead",
            file.display()
        ))
    };
    let text = match std::fs::read_to_string(file) {
        Ok(text) => text,
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(unusable(error.to_string())),
    };
    // The parser's own message quotes the file, and so may quote the key.
    let table: toml::Table = text.parse().map_err(|_| unusable("it is not valid TOML".into()))?;
    let named = table.iter().filter(|(name, _)| name.eq_ignore_ascii_case("apiKey"));
    let mut keys = named.filter_map(|(_, value)| value.as_str());
    Ok(keys.find(|key| !key.trim().is_empty()).map(Into::into))
}

/// A URL and a key that are fit to be sent.
pub(crate) struct Access {
    pub url: Url,
    pub key: SecretString,
}

impl Access {
    pub fn new(url: &str, key: &SecretString) -> Result<Self, ProviderError> {
        let url = base_url(url)?;
        match key.expose_secret().trim() {
            "" => Err(NotConfigured(
                "no Runpod API key was found; create one in Runpod's console and set \
                 RUNPOD_API_KEY to it"
                    .into(),
            )),
            key if key.bytes().all(|byte| byte.is_ascii_graphic()) => {
                Ok(Self { url, key: key.into() })
            }
            _ => Err(NotConfigured(
                "the Runpod API key holds a space or another character that no key has; set \
                 RUNPOD_API_KEY to the key alone"
                    .into(),
            )),
        }
    }

    pub fn fingerprint(&self) -> String {
        let hash = Sha256::new()
            .chain_update(self.url.as_str())
            .chain_update("\n")
            .chain_update(self.key.expose_secret());
        hex::encode(&hash.finalize()[..16])
    }
}

/// The API's base in one spelling. An error does not quote `text`, which may hold a password.
pub(crate) fn base_url(text: &str) -> Result<Url, ProviderError> {
    let refuse = |why: &str| {
        NotConfigured(format!(
            "the Runpod URL {why}; unset OVERBRAINER_RUNPOD_URL to use {DEFAULT_URL}"
        ))
    };
    let url = Url::parse(text.trim().trim_end_matches('/'))
        .map_err(|error| refuse(&format!("is not valid ({error})")))?;
    if url.scheme() != "https" && !(url.scheme() == "http" && is_loopback(&url)) {
        return Err(refuse("must use https, or http on loopback, because it is sent the API key"));
    }
    if !url.username().is_empty() || url.password().or(url.query()).or(url.fragment()).is_some() {
        return Err(refuse("must not hold a user, password, query or fragment"));
    }
    Ok(url)
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key_with(variable: Option<&str>, file: Option<&str>) -> Result<String, ProviderError> {
        let home = tempfile::tempdir().unwrap();
        if let Some(text) = file {
            std::fs::create_dir(home.path().join(".runpod")).unwrap();
            std::fs::write(home.path().join(".runpod/config.toml"), text).unwrap();
        }
        let environment = Environment {
            url: "http://127.0.0.1:1/v2".into(),
            key: variable.map(Into::into),
            home: Some(home.path().into()),
        };
        environment.access().map(|access| access.key.expose_secret().to_owned())
    }

    #[test]
    fn the_variable_beats_the_saved_key_which_is_found_in_any_letter_case() {
        assert_eq!(key_with(Some("a"), Some("apiKey = 'b'")).unwrap(), "a");
        assert_eq!(key_with(None, Some("apiKey = ''\napikey = ' b '")).unwrap(), "b");
    }

    #[test]
    fn a_missing_or_broken_key_names_the_variable_and_is_never_quoted() {
        for file in [None, Some("apiKey = rpa_secret"), Some("apiKey = 'rpa_secret x'")] {
            let Err(NotConfigured(text)) = key_with(None, file) else { panic!("{file:?}") };
            assert!(text.contains("RUNPOD_API_KEY") && !text.contains("rpa_secret"), "{text}");
        }
    }

    #[test]
    fn plain_http_is_for_loopback_only() {
        for url in ["http://127.0.0.1:8/v2", "http://localhost/v2/", "http://[::1]", DEFAULT_URL] {
            assert!(base_url(url).is_ok(), "{url}");
        }
        for url in ["http://a.test", "http://localhost.a.test", "https://u:p@a.test", "a.test", ""]
        {
            assert!(matches!(base_url(url), Err(NotConfigured(_))), "{url}");
        }
    }

    #[test]
    fn the_fingerprint_follows_the_url_and_the_key_but_not_their_spelling() {
        let of = |url, key: &str| Access::new(url, &key.into()).unwrap().fingerprint();
        assert_eq!(of("https://a.test/v2", "k"), of("https://A.test/v2/", "k\n"));
        assert_ne!(of("https://a.test/v2", "k"), of("https://b.test/v2", "k"));
        assert_ne!(of("https://a.test/v2", "k"), of("https://a.test/v2", "l"));
    }
}
