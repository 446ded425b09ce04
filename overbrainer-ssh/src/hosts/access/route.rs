//! What the user's SSH config says of a destination. OpenSSH itself reads it.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::time::Duration;

use overbrainer_core::kit::{printable, quote, write_whole};
use tokio::process::Command;

use crate::hosts::destination::Destination;

/// How long a host may take to say its first word, unless `ConnectTimeout` says otherwise.
const GREETING: Duration = Duration::from_secs(5);

/// A `Match exec` runs whatever the user wrote.
const LONGEST_READING: Duration = Duration::from_secs(15);

/// The user's OpenSSH programs and files.
pub(super) struct OpenSsh {
    home: PathBuf,
    /// Ours, which includes the user's.
    config: PathBuf,
}

/// The way to a host, and the keys for it.
pub(super) struct Route {
    pub host: String,
    pub port: u16,
    pub user: String,
    /// A shell command whose input and output lead to the host.
    pub proxy: Option<String>,
    /// What takes the first connection, and so limits how many may start at once.
    pub first_hop: String,
    pub patience: Duration,
    pub key_alias: Option<String>,
    pub known_hosts: Vec<PathBuf>,
    pub identities: Vec<PathBuf>,
    pub identities_only: bool,
    pub certificates: Vec<PathBuf>,
    pub agent: Option<PathBuf>,
}

impl OpenSsh {
    /// `ssh` finds its files by the password database, where every other program goes by `HOME`.
    /// So it gets a config of ours, which also holds a jump host to our rules.
    pub fn new(home: &Path, folder: &Path) -> io::Result<Self> {
        let ssh = home.join(".ssh");
        let ssh = ssh.display();
        let text = format!(
            "BatchMode yes\nStrictHostKeyChecking yes\nControlMaster no\n\
             Include \"{ssh}/config\"\nInclude /etc/ssh/ssh_config\n\
             UserKnownHostsFile \"{ssh}/known_hosts\" \"{ssh}/known_hosts2\"\n"
        );
        let config = folder.join("ssh_config");
        // Not written again, so that a full disk keeps nobody from deleting a pod.
        if !std::fs::read(&config).is_ok_and(|old| old == text.as_bytes()) {
            write_whole(&config, text.as_bytes())?;
        }
        Ok(Self { home: home.into(), config })
    }

    /// In a group of its own, so that Ctrl-C in the user's terminal does not reach it.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("HOME", &self.home).process_group(0).kill_on_drop(true);
        command
    }

    pub async fn run(
        &self,
        program: &str,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<Output, String> {
        let running = self.command(program).args(arguments).stdin(Stdio::null()).output();
        match tokio::time::timeout(LONGEST_READING, running).await {
            Ok(Ok(output)) => Ok(output),
            Ok(Err(error)) => Err(format!("OpenSSH's `{program}` cannot be run: {error}")),
            Err(_) => Err(format!("`{program}` hangs while it reads its files")),
        }
    }

    pub async fn route(&self, to: &Destination) -> Result<Route, String> {
        let options = ["-G".into(), "-F".into(), self.config.to_string_lossy().into_owned()];
        let output = self.run("ssh", options.into_iter().chain(to.arguments())).await?;
        match output.status.success() {
            true => self.parse(to, &String::from_utf8_lossy(&output.stdout)),
            false => Err(format!("the SSH config cannot be read: {}", printable(&output.stderr))),
        }
    }

    fn parse(&self, to: &Destination, text: &str) -> Result<Route, String> {
        let lines = Vec::from_iter(text.lines().filter_map(|line| line.split_once(' ')));
        let all = |key: &'static str| {
            let values = lines.iter().filter(move |(name, _)| *name == key);
            values.map(|(_, value)| *value).filter(|value| *value != "none")
        };
        let one = |key| all(key).next();
        let needed = |key| one(key).ok_or(format!("`ssh -G` gives no {key}"));
        let unsupported = |option| Err(format!("the SSH option {option} is not supported"));
        if one("proxyusefdpass") == Some("yes") {
            return unsupported("ProxyUseFdpass");
        }
        if one("revokedhostkeys").is_some() {
            return unsupported("RevokedHostKeys");
        }

        let (host, port, user) = (needed("hostname")?, needed("port")?, needed("user")?);
        let home = self.home.to_string_lossy();
        let local_user = std::env::var("USER").unwrap_or_default();
        let tokens = [
            ('%', "%"),
            ('d', &home),
            ('h', host),
            ('k', one("hostkeyalias").unwrap_or(&to.name)),
            ('n', &to.name),
            ('p', port),
            ('r', user),
            ('u', &local_user),
        ];
        let path = |text: &str| {
            let text = expand(text, &tokens)?;
            Ok(text.strip_prefix("~/").map_or(PathBuf::from(&text), |rest| self.home.join(rest)))
        };
        let paths = |texts: Vec<&str>| texts.into_iter().map(path).collect::<Result<_, String>>();
        let (proxy, first_hop) = match (one("proxyjump"), one("proxycommand")) {
            (Some(jumps), _) => {
                let jumps = expand(jumps, &tokens)?;
                let first = jumps.split(',').next().unwrap_or_default().to_owned();
                (Some(self.jump(&jumps, &format!("[{host}]:{port}"))), first)
            }
            (None, command) => {
                let command = command.map(|command| expand(command, &tokens)).transpose()?;
                (command, format!("{host}:{port}"))
            }
        };
        let agent = match lines.iter().find(|(name, _)| *name == "identityagent").map(|line| line.1)
        {
            None | Some("SSH_AUTH_SOCK") => std::env::var_os("SSH_AUTH_SOCK").map(PathBuf::from),
            Some("none") => None,
            Some(text) => match text.strip_prefix('$') {
                Some(name) => std::env::var_os(name.trim_matches(['{', '}'])).map(PathBuf::from),
                None => Some(path(text)?),
            },
        };
        let patience = one("connecttimeout").and_then(|seconds| seconds.parse().ok());
        let usual = if proxy.is_some() { 2 * GREETING } else { GREETING };
        let files = all("userknownhostsfile").chain(all("globalknownhostsfile"));
        Ok(Route {
            host: host.into(),
            port: port.parse().map_err(|_| format!("`ssh -G` gives the port {port}"))?,
            user: user.into(),
            patience: patience.filter(|seconds| *seconds > 0).map_or(usual, Duration::from_secs),
            key_alias: one("hostkeyalias").map(String::from),
            known_hosts: paths(files.flat_map(split_paths).collect())?,
            identities: paths(all("identityfile").collect())?,
            identities_only: one("identitiesonly") == Some("yes"),
            certificates: paths(all("certificatefile").collect())?,
            proxy,
            first_hop,
            agent,
        })
    }

    /// The command that `ProxyJump` stands for.
    fn jump(&self, jumps: &str, target: &str) -> String {
        let (earlier, last) = match jumps.rsplit_once(',') {
            Some((earlier, last)) => (format!("-J {} ", quote(earlier)), last),
            None => (String::new(), jumps),
        };
        let last = format!("ssh://{}", last.trim_start_matches("ssh://"));
        let config = quote(&self.config.to_string_lossy());
        format!("ssh -F {config} {earlier}-W {} {}", quote(target), quote(&last))
    }
}

/// Fills in tokens such as `%h`.
fn expand(text: &str, tokens: &[(char, &str)]) -> Result<String, String> {
    let (mut expanded, mut characters) = (String::new(), text.chars());
    while let Some(character) = characters.next() {
        if character != '%' {
            expanded.push(character);
            continue;
        }
        let token = characters.next().unwrap_or(' ');
        let found = tokens.iter().find(|(name, _)| *name == token);
        expanded += found.ok_or(format!("%{token} in the SSH config is not supported: {text}"))?.1;
    }
    Ok(expanded)
}

/// `ssh -G` joins paths by spaces, and quotes none of those within them.
fn split_paths(mut text: &str) -> Vec<&str> {
    let mut paths = Vec::new();
    while let Some(at) = [" /", " ~/"].iter().filter_map(|start| text.find(start)).min() {
        paths.push(&text[..at]);
        text = &text[at + 1..];
    }
    paths.push(text);
    paths
}
