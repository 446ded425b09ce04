//! Connections to the user's machines, made as the user's `ssh` would make them.

mod known;
mod login;
mod route;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use overbrainer_core::TransportError;
use tokio::io::AsyncReadExt;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use self::known::Known;
use self::login::{Key, log_in};
use self::route::{OpenSsh, Route};
use super::destination::Destination;
use super::{locked, printable};
use crate::connection::SshConnection;
use crate::handshake::{self, rejected, unreachable};
use crate::wire::Wire;

/// By default sshd begins to drop connections once ten, of all its users, have yet to log in.
const AT_ONCE: usize = 4;

/// How often a connection that sshd drops at once is tried.
const TRIES: u64 = 4;

const IN_ALL: Duration = Duration::from_secs(20);

pub(super) struct Access {
    home: Option<PathBuf>,
    folder: PathBuf,
    ssh: OnceLock<OpenSsh>,
    /// An entry goes when a connection is rejected, since the user may then put the files right.
    ways: Mutex<BTreeMap<Destination, Arc<OnceCell<Arc<Way>>>>>,
    gates: Mutex<BTreeMap<String, Arc<Semaphore>>>,
}

struct Way {
    route: Route,
    known: Known,
    favourite: Mutex<Option<Key>>,
}

/// What a proxy command has said by the time that it ends.
type LastWords = AbortOnDropHandle<String>;

impl Access {
    /// With the SSH files of the user whose home is `home`.
    pub fn new(home: Option<PathBuf>, folder: PathBuf) -> Self {
        let (ssh, ways, gates) = Default::default();
        Self { home, folder, ssh, ways, gates }
    }

    /// Each error names the host.
    pub async fn connect(&self, host: &Destination) -> Result<SshConnection, TransportError> {
        let opened = timeout(IN_ALL, self.open(host)).await;
        let about = |cause| format!("SSH to {host} failed: {cause}");
        opened.unwrap_or_else(|_| Err(unreachable("timed out"))).map_err(|error| match error {
            TransportError::Rejected(cause) => {
                locked(&self.ways).remove(host);
                TransportError::Rejected(about(cause))
            }
            error => TransportError::Unreachable(about(error.to_string())),
        })
    }

    fn ssh(&self) -> Result<&OpenSsh, String> {
        if let Some(ssh) = self.ssh.get() {
            return Ok(ssh);
        }
        let ssh = OpenSsh::new(self.home.as_deref().ok_or("HOME is not set")?, &self.folder);
        let ssh = ssh.map_err(|error| format!("cannot write to {:?}: {error}", self.folder))?;
        Ok(self.ssh.get_or_init(|| ssh))
    }

    async fn open(&self, host: &Destination) -> Result<SshConnection, TransportError> {
        let ssh = self.ssh().map_err(TransportError::Rejected)?;
        let read = async || {
            let route = ssh.route(host).await?;
            let known = Known::read(ssh, &route).await?;
            Ok(Arc::new(Way { route, known, favourite: Mutex::default() }))
        };
        let cell = locked(&self.ways).entry(host.clone()).or_default().clone();
        let way = cell.get_or_try_init(read).await.map_err(TransportError::Rejected)?.clone();
        let gate = locked(&self.gates)
            .entry(way.route.first_hop.clone())
            .or_insert_with(|| Arc::new(Semaphore::new(AT_ONCE)))
            .clone();

        let mut tries = 0;
        let (wire, key, _turn) = loop {
            tries += 1;
            let turn = gate.acquire().await;
            let (mut wire, proxy) = greeted(ssh, &way.route).await?;
            match handshake::exchange_keys(&mut wire, &way.known.algorithms()).await {
                Ok(key) => {
                    proxy.map(AbortOnDropHandle::detach);
                    break (wire, key, turn);
                }
                // Other clients are starting theirs.
                Err(TransportError::Unreachable(_)) if tries < TRIES => {}
                Err(error) => return Err(error),
            }
            drop((wire, turn));
            sleep(Duration::from_millis(fastrand::u64(50..400) * tries)).await;
        };
        way.known.check(&key, host).map_err(TransportError::Rejected)?;

        let session = wire.session.clone();
        let logging_in = tokio::task::spawn_blocking(move || {
            let favourite = locked(&way.favourite).clone();
            let key = log_in(&session, &way.route, favourite.as_ref())?;
            *locked(&way.favourite) = Some(key);
            Ok(())
        });
        logging_in.await.unwrap_or_else(|error| Err(unreachable(&error.to_string())))?;
        SshConnection::new(wire)
    }
}

/// A wire on which something has answered. A machine that is switched off is given up on here.
async fn greeted(
    ssh: &OpenSsh,
    route: &Route,
) -> Result<(Wire, Option<LastWords>), TransportError> {
    let opening = async {
        let (mut wire, proxy) = match &route.proxy {
            None => (handshake::dial(&route.host, route.port).await?, None),
            Some(command) => {
                let started = start_proxy(ssh, command);
                let (socket, proxy) = started.map_err(|error| rejected(&error.to_string()))?;
                (Wire::new(socket)?, Some(proxy))
            }
        };
        while wire.peek(&mut [0]).is_none() {
            wire.hear();
            wire.wait(true, false).await;
        }
        match proxy {
            Some(proxy) if wire.peek(&mut [0]) == Some(0) => {
                let said = proxy.await.unwrap_or_default();
                Err(unreachable(&format!("its ProxyJump or ProxyCommand ended: {said}")))
            }
            proxy => Ok((wire, proxy)),
        }
    };
    let silence = || unreachable(&format!("no answer within {} s", route.patience.as_secs()));
    timeout(route.patience, opening).await.map_err(|_| silence())?
}

/// The command ends when the socket is closed, or else is killed if its handle is dropped.
fn start_proxy(ssh: &OpenSsh, command: &str) -> io::Result<(OwnedFd, LastWords)> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    let theirs = OwnedFd::from(theirs);
    let mut child = ssh
        .command("/bin/sh")
        .args(["-c", &format!("exec {command}")])
        .stdin(theirs.try_clone()?)
        .stdout(theirs)
        .stderr(Stdio::piped())
        .spawn()?;
    let listening = tokio::spawn(async move {
        let mut said = Vec::new();
        if let Some(errors) = &mut child.stderr {
            let _ = errors.take(4096).read_to_end(&mut said).await;
            let _ = tokio::io::copy(errors, &mut tokio::io::sink()).await;
        }
        let _ = child.wait().await;
        printable(&said)
    });
    Ok((ours.into(), AbortOnDropHandle::new(listening)))
}
