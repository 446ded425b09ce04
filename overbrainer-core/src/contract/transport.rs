//! The contract between the engine and a way of running commands on a pod.

use std::collections::BTreeMap;

use async_trait::async_trait;
use secrecy::SecretString;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;

use super::Endpoint;

/// Reaches pods. Job control and transfers are built on top of it, by the engine.
#[cfg_attr(any(test, feature = "mock"), mockall::automock)]
#[async_trait]
pub trait Transport: Send + Sync {
    /// Fresh credentials for one run, in a form of the transport's own. They are kept in the run
    /// store, readable by the user alone, until the run's last pod is gone.
    fn credentials(&self) -> Result<SecretString, TransportError> {
        Ok(SecretString::default())
    }

    /// What a pod must do at each boot to accept these credentials.
    fn boot(&self, credentials: &SecretString) -> Result<TransportBoot, TransportError> {
        let _ = credentials;
        Ok(TransportBoot::default())
    }

    /// How the pods of a multi-node job run commands on each other, which they need in order to
    /// start and fail together without a client, and for `mpirun`. `None` if they cannot, which
    /// rules such jobs out.
    ///
    /// It is POSIX sh that defines the functions below, and reaches the pod over a connection, so it
    /// may hold the run's keys. They can keep files in the private folder `$OB_MESH`.
    ///
    /// | Function | Does |
    /// |---|---|
    /// | `mesh_prepare` | Runs once, before the others. It can call `ob_install PACKAGE...`. On failure it prints the cause and returns non-zero. |
    /// | `mesh_listen PORT` | Replaces its process, by `exec`, with a server on that port for the other pods of this run alone. It is ended with SIGTERM. Where `mesh_run` needs no server, it just returns. |
    /// | `mesh_run ADDRESS PORT COMMAND` | Runs COMMAND through a shell on that pod, with its input and output streamed, and returns its exit code. It fails within 15 s if nothing answers. |
    fn mesh(&self, credentials: &SecretString) -> Result<Option<SecretString>, TransportError> {
        let _ = credentials;
        Ok(None)
    }

    /// Opens a connection, having made sure that the other end is the run's own pod. The engine
    /// opens up to a dozen at once. Ends within about 20 s.
    async fn connect(
        &self,
        endpoint: &Endpoint,
        credentials: &SecretString,
    ) -> Result<Box<dyn Connection>, TransportError>;
}

/// One connection to a pod, used for one thing at a time.
///
/// A method must fail within 15 s of the link going silent, even while the command prints
/// nothing. After an error, or if a method's future is dropped, the connection is dropped too.
#[cfg_attr(any(test, feature = "mock"), mockall::automock)]
#[async_trait]
pub trait Connection: Send {
    /// Runs `command` through a shell, and returns its exit code once its output has ended. The
    /// command need not read its input to the end. A lost connection is never an exit code.
    async fn exec<'a>(
        &mut self,
        command: &str,
        streams: Streams<'a>,
    ) -> Result<i32, TransportError>;

    /// Connects the input and output to `port` on the pod's loopback, until that side closes.
    async fn forward<'a>(&mut self, port: u16, streams: Streams<'a>) -> Result<(), TransportError>;
}

/// The client's side of a remote command's standard streams.
pub struct Streams<'a> {
    /// Sent to the command, whose input is closed when this ends.
    pub input: &'a mut (dyn AsyncRead + Send + Unpin),
    /// Receives its standard output.
    pub output: &'a mut (dyn AsyncWrite + Send + Unpin),
    /// Receives its standard error.
    pub errors: &'a mut (dyn AsyncWrite + Send + Unpin),
    /// Set if the command should run on a terminal.
    pub terminal: Option<Terminal>,
}

/// The terminal of an interactive command.
#[derive(Debug, Clone)]
pub struct Terminal {
    /// Its type, as in `TERM`.
    pub kind: String,
    /// Its columns and rows, as they change.
    pub size: watch::Receiver<(u16, u16)>,
}

/// A transport's share of a pod's boot.
#[derive(Debug, Clone, Default)]
pub struct TransportBoot {
    /// POSIX sh, run in a subshell at each boot. It starts what it needs in the background and
    /// returns, or prints the cause and fails. It can call `ob_install PACKAGE...`, and keep files
    /// in the private folder `$OB_SCRATCH`.
    pub script: String,
    /// Variables for the script. Names that start with `OB_` are hidden from the job.
    pub env: BTreeMap<String, String>,
    /// TCP ports that the client must reach.
    pub ports: Vec<u16>,
}

/// Why a transport failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TransportError {
    /// Nothing answers there, or the connection broke or went silent.
    #[error("{0}")]
    Unreachable(String),
    /// Something answers, but no trusted connection can be made with it.
    #[error("{0}")]
    Rejected(String),
}
