//! The SSH transport for overbrainer, and the provider for your own machines.
//!
//! [`Ssh`] starts an sshd of its own on each pod and talks to it through libssh2. It needs no `ssh`
//! program, agent or files on the client.
//!
//! [`Hosts`] is a provider and a transport for the user's own machines, which it reaches as `ssh` would.

mod connection;
mod handshake;
mod hosts;
mod keys;
mod mesh;
mod pipes;
mod pump;
mod wire;

use async_trait::async_trait;
use overbrainer_core::{Connection, Endpoint, Transport, TransportBoot, TransportError};
use secrecy::SecretString;

use crate::connection::SshConnection;
pub use crate::hosts::Hosts;
use crate::keys::Keys;

/// Reaches pods over SSH, with a fresh client key and a pinned host key for each run.
///
/// Its connections belong to the tokio runtime that opened them.
#[derive(Debug, Clone, Copy, Default)]
pub struct Ssh;

#[async_trait]
impl Transport for Ssh {
    fn credentials(&self) -> Result<SecretString, TransportError> {
        keys::generate()
    }

    fn boot(&self, credentials: &SecretString) -> Result<TransportBoot, TransportError> {
        let keys = Keys::parse(credentials)?;
        let env = [("OB_SSH_CLIENT", keys.client_public), ("OB_SSH_HOST", keys.host_private)];
        Ok(TransportBoot {
            script: overbrainer_core::kit::compact([include_str!("boot.sh")]),
            env: env.map(|(name, value)| (name.to_owned(), value)).into(),
            ports: vec![22],
        })
    }

    fn mesh(&self, credentials: &SecretString) -> Result<Option<SecretString>, TransportError> {
        Ok(Some(mesh::script(&Keys::parse(credentials)?, r#"ob_install "$1""#)))
    }

    async fn connect(
        &self,
        endpoint: &Endpoint,
        credentials: &SecretString,
    ) -> Result<Box<dyn Connection>, TransportError> {
        let wire = handshake::connect(endpoint, &Keys::parse(credentials)?).await?;
        Ok(Box::new(SshConnection::new(wire)?))
    }
}
