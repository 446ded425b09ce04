//! Commands on a pod: they go through the host's own sshd, and the user's login shell.

use async_trait::async_trait;
use overbrainer_core::{Connection, Endpoint, Streams, Transport, TransportBoot, TransportError};
use secrecy::SecretString;

use super::destination::Place;
use super::{Hosts, quote, root};
use crate::connection::SshConnection;
use crate::handshake::{rejected, unreachable};
use crate::keys::{self, Keys};
use crate::mesh;

/// The machine is not ours to install on.
const NO_INSTALLS: &str = r#"echo "$(uname -n) lacks the package $1"; false"#;

struct PodConnection {
    host: SshConnection,
    place: Place,
}

#[async_trait]
impl Transport for Hosts {
    /// The user's own keys lead to a host. These are for the pods to reach each other.
    fn credentials(&self) -> Result<SecretString, TransportError> {
        keys::generate()
    }

    fn boot(&self, credentials: &SecretString) -> Result<TransportBoot, TransportError> {
        Ok(TransportBoot {
            script: r#"printf %s "$OB_PEERS" >"$OB_SCRATCH/mesh_users""#.into(),
            env: [("OB_SSH_CLIENT".into(), Keys::parse(credentials)?.client_public)].into(),
            ports: Vec::new(),
        })
    }

    fn mesh(&self, credentials: &SecretString) -> Result<Option<SecretString>, TransportError> {
        Ok(Some(mesh::script(&Keys::parse(credentials)?, NO_INSTALLS)))
    }

    async fn connect(
        &self,
        endpoint: &Endpoint,
        credentials: &SecretString,
    ) -> Result<Box<dyn Connection>, TransportError> {
        let place =
            Place::of(&endpoint.host).ok_or_else(|| unreachable("no host has such a pod"))?;
        let owner = Keys::parse(credentials)?.client_public;
        let mut host = self.0.calls.access.connect(&place.host).await?;
        // The host answers whether or not the pod runs.
        let check = format!(
            r#"cd {} && read -r keeper <keeper && grep -qF OB_KEEPER=/{}/ "/proc/$keeper/environ" || exit 3
            grep -qF {} env || exit 4"#,
            root(&place.pod),
            place.pod,
            quote(&owner)
        );
        let (input, output, errors) = (&mut tokio::io::empty(), &mut Vec::new(), &mut Vec::new());
        let streams = Streams { input, output, errors, terminal: None };
        match host.exec(&for_any_shell("", &check), streams).await? {
            0 => Ok(Box::new(PodConnection { host, place })),
            4 => Err(rejected(&format!("the pod {} is another run's", place.id()))),
            _ => Err(unreachable(&format!("the pod {} is not running", place.id()))),
        }
    }
}

#[async_trait]
impl Connection for PodConnection {
    async fn exec<'a>(
        &mut self,
        command: &str,
        streams: Streams<'a>,
    ) -> Result<i32, TransportError> {
        // Whatever the command starts is the pod's, and ends with it.
        let tag = format!("OVERBRAINER_POD_TAG=/{}/", self.place.pod);
        self.host.exec(&for_any_shell(&tag, command), streams).await
    }

    async fn forward<'a>(&mut self, port: u16, streams: Streams<'a>) -> Result<(), TransportError> {
        self.host.forward(port, streams).await
    }
}

/// A line by which sh, csh and fish alike have `/bin/sh` run `command`.
///
/// They agree on single quotes, but for four characters within them. Those travel as control
/// characters, since a request has no room for a command that grows by a third, as in base64.
fn for_any_shell(variables: &str, command: &str) -> String {
    const DECODE: &str = r#"eval "set --; $(printf %b "$(printf %s "$1" | LC_ALL=C tr "\016\017\020\021" "\047\012\041\134")")""#;
    let mut encoded = String::new();
    for character in command.chars() {
        match character {
            '\'' => encoded.push('\x0e'),
            '\n' => encoded.push('\x0f'),
            '!' => encoded.push('\x10'),
            '\\' => encoded.push_str("\x11\x11"),
            '\x0e'..='\x11' => encoded += &format!("\x110{:03o}", u32::from(character)),
            other => encoded.push(other),
        }
    }
    format!("exec /usr/bin/env {variables} /bin/sh -c '{DECODE}' sh '{encoded}'")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_passes_any_login_shell() {
        let text = String::from_iter(('\x01'..='\x7f').chain("é\\c\\n !! '\x0e1".chars()));
        let line = for_any_shell("A=b", &format!("printf %s {} \"$A$#\"\nexit 7", quote(&text)));
        for shell in ["sh", "bash", "tcsh", "fish"] {
            let home = tempfile::tempdir().unwrap();
            let mut command = std::process::Command::new(shell);
            let ran = command.args(["-c", &line]).env("HOME", home.path()).output().expect(shell);
            assert_eq!(
                String::from_utf8_lossy(&ran.stdout),
                format!("{text}b0"),
                "{shell}: {ran:?}"
            );
            assert_eq!(ran.status.code(), Some(7));
        }
    }
}
