//! The transport of the `local` provider: commands are child processes.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};

use async_trait::async_trait;
use rustix::termios::{Winsize, tcsetwinsize};
use secrecy::SecretString;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, copy};
use tokio::net::TcpStream;
use tokio::process::Command;

use super::Local;
use crate::contract::{Connection, Endpoint, Streams, Terminal, Transport, TransportError};

/// The variables that stand in for an image's. The others stay out, as they would on a rented pod:
/// so a rehearsal shows what is missing, and no key of the user's ends up in a file.
const INHERITED: &[&str] = &[
    "CONDA_DEFAULT_ENV",
    "CONDA_PREFIX",
    "CUDA_HOME",
    "CUDA_VISIBLE_DEVICES",
    "HF_HOME",
    "HOME",
    "LANG",
    "LC_CTYPE",
    "LD_LIBRARY_PATH",
    "LOGNAME",
    "PATH",
    "SHELL",
    "SSL_CERT_FILE",
    "TMPDIR",
    "TZ",
    "USER",
    "VIRTUAL_ENV",
];

const SH: &str = "/bin/sh";

fn inherited() -> impl Iterator<Item = (&'static str, std::ffi::OsString)> {
    INHERITED.iter().filter_map(|name| Some((*name, std::env::var_os(name)?)))
}

pub(super) fn sh() -> Command {
    let mut command = Command::new(SH);
    command.env_clear().envs(inherited()).current_dir("/");
    command
}

struct Shell;

#[async_trait]
impl Transport for Local {
    /// The other nodes are on this machine too, so nothing has to listen.
    fn mesh(&self, _: &SecretString) -> Result<Option<SecretString>, TransportError> {
        Ok(Some("mesh_prepare() { :; }\nmesh_listen() { :; }\nmesh_run() { sh -c \"$3\"; }".into()))
    }

    async fn connect(
        &self,
        endpoint: &Endpoint,
        _: &SecretString,
    ) -> Result<Box<dyn Connection>, TransportError> {
        match self.is_running(&endpoint.host) {
            true => Ok(Box::new(Shell)),
            false => Err(TransportError::Unreachable("it is not running".into())),
        }
    }
}

fn lost(error: impl ToString) -> TransportError {
    TransportError::Unreachable(error.to_string())
}

fn code(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0))
}

/// Sends the input, for as long as `receiving` lasts. The other side need not read it all.
async fn feeding<T>(
    input: &mut (dyn AsyncRead + Send + Unpin),
    mut to: impl AsyncWrite + Unpin,
    receiving: impl Future<Output = io::Result<T>>,
) -> Result<T, TransportError> {
    let feed = async move {
        let _ = copy(input, &mut to).await;
        let _ = to.shutdown().await;
        drop(to);
        std::future::pending().await
    };
    tokio::select! {
        outcome = receiving => outcome.map_err(lost),
        never = feed => never,
    }
}

async fn exec_on_terminal(
    command: &str,
    terminal: Terminal,
    streams: Streams<'_>,
) -> Result<i32, TransportError> {
    let (pty, side) = pty_process::open().map_err(lost)?;
    let (window, mut size) = (pty.as_fd().try_clone_to_owned().map_err(lost)?, terminal.size);
    let resize = |(ws_col, ws_row)| {
        tcsetwinsize(&window, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).map_err(lost)
    };
    resize(*size.borrow_and_update())?;
    let shell =
        pty_process::Command::new(SH).env_clear().envs(inherited()).env("TERM", &terminal.kind);
    let mut child = shell.args(["-c", command]).kill_on_drop(true).spawn(side).map_err(lost)?;
    let (mut from, to) = pty.into_split();
    let mut running = std::pin::pin!(feeding(streams.input, to, async {
        // A terminal whose last user has gone reports an error, not an end.
        let _ = copy(&mut from, streams.output).await;
        child.wait().await.map(code)
    }));
    loop {
        tokio::select! {
            code = &mut running => return code,
            Ok(()) = size.changed() => resize(*size.borrow_and_update())?,
        }
    }
}

#[async_trait]
impl Connection for Shell {
    async fn exec<'a>(
        &mut self,
        command: &str,
        mut streams: Streams<'a>,
    ) -> Result<i32, TransportError> {
        if let Some(terminal) = streams.terminal.take() {
            return exec_on_terminal(command, terminal, streams).await;
        }
        // In a group of its own, so that Ctrl-C in the user's terminal does not reach the job.
        let mut shell = sh();
        shell.args(["-c", command]).process_group(0).kill_on_drop(true);
        let mut child = shell
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(lost)?;
        let (Some(to), Some(out), Some(mut err)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(lost("the shell has no pipes"));
        };
        feeding(streams.input, to, async {
            let mut out = tokio::io::BufReader::with_capacity(64 << 10, out);
            tokio::try_join!(
                tokio::io::copy_buf(&mut out, streams.output),
                copy(&mut err, streams.errors)
            )?;
            child.wait().await.map(code)
        })
        .await
    }

    async fn forward<'a>(&mut self, port: u16, streams: Streams<'a>) -> Result<(), TransportError> {
        let (mut from, to) =
            TcpStream::connect(("127.0.0.1", port)).await.map_err(lost)?.into_split();
        feeding(streams.input, to, copy(&mut from, streams.output)).await.map(drop)
    }
}
