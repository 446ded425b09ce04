//! A run's two keys, and the forms in which the store, the pod and libssh2 take them.

use std::fmt::Display;

use overbrainer_core::TransportError;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use ssh_key::private::Ed25519Keypair;
use ssh_key::{LineEnding, PrivateKey, getrandom};

/// Both private keys, in OpenSSH's format.
#[derive(Serialize, Deserialize)]
struct Stored {
    client: String,
    host: String,
}

pub(crate) struct Keys {
    pub client_private: SecretString,
    /// A line for `authorized_keys`.
    pub client_public: String,
    /// The base64 between the key file's first and last lines, as one line.
    pub host_private: String,
    /// As a server presents it.
    pub host_public: Vec<u8>,
    /// The same, as `known_hosts` has it.
    pub host_line: String,
}

/// Fresh credentials.
pub(crate) fn generate() -> Result<SecretString, TransportError> {
    let stored = Stored { client: fresh_key()?, host: fresh_key()? };
    Ok(serde_json::to_string(&stored).map_err(not_made)?.into())
}

fn fresh_key() -> Result<String, TransportError> {
    let mut seed = [0; 32];
    getrandom::fill(&mut seed).map_err(not_made)?;
    let key = PrivateKey::from(Ed25519Keypair::from_seed(&seed));
    Ok(key.to_openssh(LineEnding::LF).map_err(not_made)?.as_str().to_owned())
}

fn not_made(cause: impl Display) -> TransportError {
    TransportError::Rejected(format!("cannot make an SSH key: {cause}"))
}

impl Keys {
    pub fn parse(credentials: &SecretString) -> Result<Self, TransportError> {
        // A parser's own message could quote a key.
        Self::read(credentials.expose_secret())
            .ok_or_else(|| TransportError::Rejected("the run's SSH keys are damaged".into()))
    }

    fn read(text: &str) -> Option<Self> {
        let Stored { client, host } = serde_json::from_str(text).ok()?;
        let host_key = PrivateKey::from_openssh(&host).ok()?;
        Some(Self {
            client_public: PrivateKey::from_openssh(&client)
                .ok()?
                .public_key()
                .to_openssh()
                .ok()?,
            client_private: client.into(),
            host_public: host_key.public_key().to_bytes().ok()?,
            host_line: host_key.public_key().to_openssh().ok()?,
            host_private: host.lines().filter(|line| !line.starts_with('-')).collect(),
        })
    }
}
