//! Whether a host's key is the one in `known_hosts`. OpenSSH looks the entries up, hashed or not.

use std::ffi::OsStr;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use sha2::{Digest, Sha256};

use super::route::{OpenSsh, Route};
use crate::hosts::destination::Destination;
use crate::hosts::{printable, quote};

/// Each type of key, best first, with the algorithms by which a server proves that it has one.
const TYPES: [(&str, &str); 5] = [
    ("ssh-ed25519", "ssh-ed25519"),
    ("ecdsa-sha2-nistp256", "ecdsa-sha2-nistp256"),
    ("ecdsa-sha2-nistp384", "ecdsa-sha2-nistp384"),
    ("ecdsa-sha2-nistp521", "ecdsa-sha2-nistp521"),
    ("ssh-rsa", "rsa-sha2-512,rsa-sha2-256"),
];

struct Entry {
    /// `@revoked` or `@cert-authority`.
    mark: Option<String>,
    kind: String,
    key: Vec<u8>,
    file: String,
}

/// What `known_hosts` says of one host.
pub(super) struct Known {
    /// As the files spell it.
    name: String,
    entries: Vec<Entry>,
    /// Those of the same name on port 22, which `ssh` accepts on any port that has none of its own.
    portless: Vec<Entry>,
}

async fn look_up(ssh: &OpenSsh, route: &Route, name: &str) -> Result<Vec<Entry>, String> {
    let mut entries = Vec::new();
    for file in route.known_hosts.iter().filter(|file| file.is_file()) {
        let arguments: [&OsStr; 4] = ["-F".as_ref(), name.as_ref(), "-f".as_ref(), file.as_ref()];
        let found = ssh.run("ssh-keygen", arguments).await?;
        if !matches!(found.status.code(), Some(0 | 1)) {
            return Err(format!("{} cannot be read: {}", file.display(), printable(&found.stderr)));
        }
        let entry = |line: &str| {
            let mut words = line.split_whitespace().peekable();
            let mark = words.next_if(|word| word.starts_with('@')).map(String::from);
            let (kind, key) = (words.nth(1)?.into(), STANDARD.decode(words.next()?).ok()?);
            Some(Entry { mark, kind, key, file: file.display().to_string() })
        };
        let text = String::from_utf8_lossy(&found.stdout);
        entries.extend(text.lines().filter(|line| !line.starts_with('#')).filter_map(entry));
    }
    Ok(entries)
}

impl Known {
    pub async fn read(ssh: &OpenSsh, route: &Route) -> Result<Self, String> {
        let host = route.host.to_lowercase();
        let (name, portless) = match (&route.key_alias, route.port) {
            (Some(alias), _) => (alias.to_lowercase(), Vec::new()),
            (None, 22) => (host, Vec::new()),
            (None, port) => (format!("[{host}]:{port}"), look_up(ssh, route, &host).await?),
        };
        Ok(Self { entries: look_up(ssh, route, &name).await?, name, portless })
    }

    fn own(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.mark.is_none())
    }

    fn trusted(&self) -> impl Iterator<Item = &Entry> {
        let entries = if self.own().next().is_some() { &self.entries } else { &self.portless };
        entries.iter().filter(|entry| entry.mark.is_none())
    }

    /// The algorithms to ask for. A server has keys of several types, of which only one may be known.
    pub fn algorithms(&self) -> String {
        let mut types = TYPES;
        types.sort_by_key(|(kind, _)| self.trusted().all(|entry| entry.kind != *kind));
        types.map(|(_, algorithms)| algorithms).join(",")
    }

    /// Fails unless `key` is known, and then says what to do.
    pub fn check(&self, key: &[u8], host: &Destination) -> Result<(), String> {
        let print = format!("SHA256:{}", STANDARD_NO_PAD.encode(Sha256::digest(key)));
        let marked = |mark| {
            let all = self.entries.iter().chain(&self.portless);
            all.filter(move |entry| entry.mark.as_deref() == Some(mark))
        };
        let (name, login) = (quote(&self.name), host.arguments().join(" "));
        if let Some(Entry { file, .. }) = marked("@revoked").find(|entry| entry.key == key) {
            Err(format!("its host key {print} is marked as revoked in {file}"))
        } else if self.trusted().any(|entry| entry.key == key) {
            Ok(())
        } else if let Some(Entry { file, .. }) = self.own().next() {
            Err(format!(
                "its host key has changed, so this may be another machine. If its administrator \
                 confirms {print}, run `ssh-keygen -R {name} -f {}` and then `ssh {login}`",
                quote(file)
            ))
        } else if marked("@cert-authority").next().is_some() {
            Err(format!(
                "it is known only by @cert-authority, which is not supported. Add its own key to \
                 known_hosts as {name}, having checked that the key is {print}"
            ))
        } else {
            Err(format!(
                "its host key {print} is not in known_hosts. Run `ssh {login}` once, and accept \
                 the key if it is the machine's"
            ))
        }
    }
}
