//! Logs in with the keys that `ssh` would try: the agent's, and those of the identity files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use overbrainer_core::TransportError;
use ssh2::{Agent, ErrorCode, PublicKey, Session};

use super::route::Route;
use crate::handshake::{rejected, unreachable};

/// How long one step may take, in milliseconds.
const LONGEST_STEP: u32 = 15_000;

#[derive(Clone, PartialEq)]
pub(super) enum Key {
    Agent(Arc<PublicKey>),
    File { private: PathBuf, certificate: Option<PathBuf> },
}

/// Returns the key that worked. It blocks, since an agent may wait for the user.
///
/// The `favourite` comes first: many servers ban an address for a few refused keys.
pub(super) fn log_in(
    session: &Session,
    route: &Route,
    favourite: Option<&Key>,
) -> Result<Key, TransportError> {
    session.set_blocking(true);
    session.set_timeout(LONGEST_STEP);
    let outcome = try_keys(session, route, favourite);
    session.set_timeout(0);
    session.set_blocking(false);
    outcome
}

fn try_keys(
    session: &Session,
    route: &Route,
    favourite: Option<&Key>,
) -> Result<Key, TransportError> {
    const UNREADABLE: i32 = -16;
    const REFUSED: i32 = -18;
    const UNVERIFIED: i32 = -19;
    const UNSUPPORTED: i32 = -33;
    const AGENT_FAILED: i32 = -42;
    const NO_ALGORITHM: i32 = -51;

    let agent = route.agent.as_deref().and_then(|socket| open_agent(session, socket).ok());
    let held = agent.as_ref().and_then(|agent| agent.identities().ok()).unwrap_or_default();
    let mut keys = candidates(route, held);
    keys.sort_by_key(|key| Some(key) != favourite);
    let mut tried = Vec::new();
    for key in keys {
        let (outcome, name) = match (&key, &agent) {
            (Key::Agent(key), Some(agent)) => {
                (agent.userauth(&route.user, key), format!("the agent's {:?}", key.comment()))
            }
            (Key::Agent(_), None) => continue,
            (Key::File { private, certificate }, _) => (
                session.userauth_pubkey_file(&route.user, certificate.as_deref(), private, None),
                certificate.as_ref().unwrap_or(private).display().to_string(),
            ),
        };
        let Err(error) = outcome else { return Ok(key) };
        tried.push(match error.code() {
            ErrorCode::Session(UNREADABLE) => format!("{name} (unreadable, or needs `ssh-add`)"),
            ErrorCode::Session(
                REFUSED | UNVERIFIED | UNSUPPORTED | AGENT_FAILED | NO_ALGORITHM,
            ) => name,
            _ if tried.is_empty() => return Err(unreachable(error.message())),
            _ => {
                return Err(rejected(&format!(
                    "it hung up after refusing {} keys; name the right one in the SSH config, with \
                     IdentityFile and IdentitiesOnly",
                    tried.len()
                )));
            }
        });
    }
    Err(rejected(&match tried.is_empty() {
        true => "there is no key to log in with; `ssh-keygen` and `ssh-copy-id` set one up".into(),
        false => format!(
            "it let {} in with none of these keys: {}; `ssh-copy-id` installs one",
            route.user,
            tried.join(", ")
        ),
    }))
}

fn open_agent(session: &Session, socket: &Path) -> Result<Agent, ssh2::Error> {
    let mut agent = session.agent()?;
    agent.set_identity_path(socket)?;
    agent.connect()?;
    agent.list_identities().map(|()| agent)
}

/// In the order of `ssh`: the agent's keys that the config names, its others, and the files.
fn candidates(route: &Route, held: Vec<PublicKey>) -> Vec<Key> {
    let named = Vec::from_iter(route.identities.iter().map(|file| (file, public_half(file))));
    let is_named =
        |key: &PublicKey| named.iter().any(|(_, half)| half.as_deref() == Some(key.blob()));
    let (mut first, others): (Vec<_>, Vec<_>) = held.into_iter().partition(is_named);
    let mut files = Vec::new();
    for (file, half) in named.iter().filter(|(file, _)| file.is_file()) {
        let certificates =
            route.certificates.iter().cloned().chain([with_suffix(file, "-cert.pub")]);
        let is_held = first.iter().any(|key| half.as_deref() == Some(key.blob()));
        let ways = certificates.filter(|file| file.is_file()).map(Some);
        let ways = ways.chain((!is_held).then_some(None));
        files.extend(ways.map(|certificate| Key::File { private: file.into(), certificate }));
    }
    first.extend(others.into_iter().filter(|_| !route.identities_only));
    first.into_iter().map(|key| Key::Agent(key.into())).chain(files).collect()
}

/// The public key of an identity file, which may itself be the public key of one in the agent.
fn public_half(file: &Path) -> Option<Vec<u8>> {
    [with_suffix(file, ".pub"), file.into()].iter().find_map(|file| {
        let text = std::fs::read_to_string(file).ok()?;
        match ssh_key::PrivateKey::from_openssh(&text) {
            Ok(key) => key.public_key().to_bytes().ok(),
            Err(_) => STANDARD.decode(text.split_whitespace().nth(1)?).ok(),
        }
    })
}

fn with_suffix(file: &Path, suffix: &str) -> PathBuf {
    let mut name = file.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
