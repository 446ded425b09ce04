//! A non-blocking libssh2 session on its socket: when to call it again, and when to give up.

use std::fmt::Display;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use overbrainer_core::TransportError;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, Shutdown, recv, shutdown};
use ssh2::{BlockDirections, ErrorCode, Session};
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep_until};

/// How long the pod may be quiet before it is asked for a sign of life.
const QUIET: Duration = Duration::from_secs(5);

/// How long it then has to give one. Together they stay within the 15 s that `Connection` allows.
const PATIENCE: Duration = Duration::from_millis(9500);

/// How often a stalled write or an unanswered question is tried again. A socket takes bytes long
/// before it reports room, which on a slow uplink is the only sign of life.
const TICK: Duration = Duration::from_secs(1);

const WOULD_BLOCK: ErrorCode = ErrorCode::Session(-37);

pub(crate) struct Wire {
    pub session: Session,
    /// It may be a TCP socket. Tokio only watches it, which it does alike for both.
    socket: Arc<UnixStream>,
    heard: Instant,
    /// When the present silence was first noticed. Patience counts from here, so that time in
    /// which nobody asked is not held against the pod.
    doubted: Option<Instant>,
    /// Whether the socket is being read. If not, bytes that lie in it may be old.
    reading: bool,
}

impl Wire {
    /// A session on a connected, non-blocking stream socket.
    pub fn new(socket: OwnedFd) -> Result<Self, TransportError> {
        let socket = Arc::new(UnixStream::from_std(socket.into()).map_err(lost)?);
        let mut session = Session::new().map_err(lost)?;
        session.set_blocking(false);
        session.set_tcp_stream(socket.clone());
        Ok(Self { session, socket, heard: Instant::now(), doubted: None, reading: true })
    }

    /// Notes a sign of life.
    pub fn hear(&mut self) {
        (self.heard, self.doubted) = (Instant::now(), None);
    }

    /// Copies the next bytes that libssh2 has not taken yet. `Some(0)` means that the socket is
    /// closed or broken.
    pub fn peek(&self, bytes: &mut [u8]) -> Option<usize> {
        match recv(&*self.socket, bytes, RecvFlags::PEEK) {
            Ok((count, _)) => Some(count),
            Err(Errno::AGAIN | Errno::INTR) => None,
            Err(_) => Some(0),
        }
    }

    /// Whether a packet is partly sent. Until the call that began it is repeated, libssh2 sends
    /// no other.
    pub fn is_sending(&self) -> bool {
        matches!(self.session.block_directions(), BlockDirections::Outbound | BlockDirections::Both)
    }

    /// Whether a small packet would go out whole. libssh2 builds keepalives and EOFs on its stack
    /// and knows a half-sent packet by its address, so it could never finish one of those.
    pub fn has_room(&self) -> bool {
        !self.is_sending() && writable(&self.socket).is_ok()
    }

    /// Asks for a sign of life, or just gives one. libssh2 skips it within 2 s of the last.
    pub fn keep_alive(&self, want_reply: bool) -> Result<(), TransportError> {
        if self.session.authenticated() && self.has_room() {
            self.session.set_keepalive(want_reply, 2);
            self.session.keepalive_send().map_err(lost)?;
        }
        Ok(())
    }

    /// Fails if the link has gone silent. It must come before each round of calls to libssh2,
    /// which swallows the replies to keepalives without a word.
    pub fn check(&mut self) -> Result<(), TransportError> {
        if self.reading && self.peek(&mut [0]) == Some(1) {
            self.hear();
        } else if self.heard.elapsed() >= QUIET {
            if self.doubted.get_or_insert_with(Instant::now).elapsed() >= PATIENCE {
                return Err(TransportError::Unreachable("the pod has been silent for 15 s".into()));
            }
            self.keep_alive(true)?;
        }
        Ok(())
    }

    /// Waits until it is worth calling libssh2 again: for bytes if it would `read` them, for room
    /// if it is sending or the caller has something to `write`, or until a check is due.
    pub async fn wait(&mut self, read: bool, write: bool) {
        self.reading = read;
        let write = write || self.is_sending();
        let tick = Instant::now() + TICK;
        let due = match self.doubted {
            Some(doubted) => tick.min(doubted + PATIENCE),
            None if write => tick.min(self.heard + QUIET),
            None => self.heard + QUIET,
        };
        let readable = || self.peek(&mut [0]).ok_or(io::ErrorKind::WouldBlock.into());
        // libssh2 uses the socket behind tokio's back, so readiness is confirmed, not trusted.
        tokio::select! {
            _ = self.socket.async_io(Interest::READABLE, readable), if read => {}
            _ = self.socket.async_io(Interest::WRITABLE, || writable(&self.socket)), if write => {}
            () = sleep_until(due) => {}
        }
    }

    /// Repeats `call` until it has an outcome. The outer error is the link's silence.
    pub async fn outcome<T>(
        &mut self,
        mut call: impl FnMut(&Session) -> Result<T, ssh2::Error>,
    ) -> Result<Result<T, ssh2::Error>, TransportError> {
        loop {
            self.check()?;
            if let Some(outcome) = ready(call(&self.session)).transpose() {
                return Ok(outcome);
            }
            let read = !self.is_sending();
            self.wait(read, false).await;
        }
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        // Whatever libssh2 tries from now on fails at once, farewells included.
        let _ = shutdown(&*self.socket, Shutdown::Both);
    }
}

fn writable(socket: &UnixStream) -> io::Result<()> {
    let mut sockets = [PollFd::new(socket, PollFlags::OUT)];
    match poll(&mut sockets, Some(&Timespec::default()))? {
        0 => Err(io::ErrorKind::WouldBlock.into()),
        _ => Ok(()),
    }
}

/// `None` if the call has to be repeated.
pub(crate) fn ready<T>(result: Result<T, ssh2::Error>) -> Result<Option<T>, ssh2::Error> {
    match result {
        Err(error) if error.code() == WOULD_BLOCK => Ok(None),
        result => result.map(Some),
    }
}

pub(crate) fn lost(cause: impl Display) -> TransportError {
    TransportError::Unreachable(format!("the SSH connection was lost: {cause}"))
}

/// A request that failed, because the pod said no to `what` or because the link broke.
pub(crate) fn refused(what: &str, error: ssh2::Error) -> TransportError {
    const CHANNEL_FAILURE: i32 = -21;
    const CHANNEL_REQUEST_DENIED: i32 = -22;
    match error.code() {
        ErrorCode::Session(CHANNEL_FAILURE | CHANNEL_REQUEST_DENIED) => {
            TransportError::Rejected(format!("the pod refused {what}: {}", error.message()))
        }
        _ => lost(error.message()),
    }
}
