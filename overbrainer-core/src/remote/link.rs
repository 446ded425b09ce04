//! A pool of connections to one pod, and calls to the agent over them.

use std::collections::VecDeque;
use std::future::Future;
use std::io::{self, BufRead};
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};

use futures_util::future::join_all;
use secrecy::SecretString;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, BufReader, DuplexStream};
use tokio::sync::RwLock;
use tokio::task::JoinError;
use tokio_util::io::{InspectReader, InspectWriter, SyncIoBridge};
use tokio_util::task::AbortOnDropHandle;

use super::scripts::quote_path;
use crate::contract::{Connection, Endpoint, Streams, Transport, TransportError};
use crate::kit::{printable, quote};
use crate::remote::workload::Fault;

/// What `agent.sh` prints before anything else.
const MARK: &[u8] = b"\x01overbrainer\n";

/// How much a command's output may run ahead of its reader.
pub(crate) const PIPE: usize = 1 << 20;

/// The most of a short answer, of a login banner, or of an error message that is read.
const LONGEST_ANSWER: u64 = 64 << 20;
const LONGEST_ERROR: usize = 2000;

/// The most input that goes within a command. An SSH request holds 32 kB.
const LONGEST_INLINE: usize = 24_000;

type Connected = Result<Box<dyn Connection>, TransportError>;
pub(crate) type Reply = BufReader<DuplexStream>;

/// Why a call failed.
#[derive(Debug)]
pub(crate) enum Hitch {
    Fault(Fault),
    /// The answer is not what was asked for. Another try may do better.
    Garbled(String),
}

impl From<Fault> for Hitch {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

/// An error in reading an answer.
impl From<io::Error> for Hitch {
    fn from(error: io::Error) -> Self {
        Self::Garbled(format!("the pod's answer cannot be read: {error}"))
    }
}

impl From<Hitch> for Fault {
    fn from(hitch: Hitch) -> Self {
        match hitch {
            Hitch::Fault(fault) => fault,
            Hitch::Garbled(what) => Self::Failed(what),
        }
    }
}

enum Slot {
    Ready(Box<dyn Connection>),
    Opening(AbortOnDropHandle<Connected>),
}

pub(crate) struct Link {
    pool: Arc<Pool>,
    /// The command that runs the agent.
    agent: String,
    /// Read-locked by each blocking reader, which can outlive a dropped call.
    readers: Arc<RwLock<()>>,
}

struct Pool {
    transport: Arc<dyn Transport>,
    endpoint: Endpoint,
    credentials: SecretString,
    idle: Mutex<VecDeque<Slot>>,
    busy: AtomicUsize,
    /// Bytes sent and received, by which the watchdog's patience is renewed.
    moved: AtomicU64,
}

/// Counts a connection as in use.
struct Busy<'a>(&'a AtomicUsize);

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Link {
    pub fn new(
        transport: Arc<dyn Transport>,
        endpoint: Endpoint,
        credentials: SecretString,
        agent: String,
        readers: Arc<RwLock<()>>,
    ) -> Self {
        let (idle, busy, moved) = Default::default();
        let pool = Arc::new(Pool { transport, endpoint, credentials, idle, busy, moved });
        Self { pool, agent: format!("sh {}", quote_path(&agent)), readers }
    }

    /// The same connections, for calls about one task.
    pub fn for_task(&self, name: &str, readers: Arc<RwLock<()>>) -> Self {
        let agent = format!("env OB_TASK={} {}", quote(name), self.agent);
        Self { pool: self.pool.clone(), agent, readers }
    }

    fn idle(&self) -> MutexGuard<'_, VecDeque<Slot>> {
        self.pool.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn open(&self) -> Slot {
        let (transport, endpoint, credentials) = (
            self.pool.transport.clone(),
            self.pool.endpoint.clone(),
            self.pool.credentials.clone(),
        );
        let opening = tokio::spawn(async move { transport.connect(&endpoint, &credentials).await });
        Slot::Opening(AbortOnDropHandle::new(opening))
    }

    /// Starts opening connections until there are `count`, so that none is waited for later.
    pub fn warm(&self, count: usize) {
        let mut idle = self.idle();
        let missing = count.saturating_sub(idle.len() + self.pool.busy.load(Relaxed));
        idle.extend((0..missing).map(|_| self.open()));
    }

    /// The connection that has rested longest, and so is most likely to be set for a command.
    pub async fn take(&self) -> Connected {
        let slot = {
            let mut idle = self.idle();
            let usable = idle
                .iter()
                .position(|slot| !matches!(slot, Slot::Opening(task) if !task.is_finished()));
            idle.remove(usable.unwrap_or(0))
        };
        match slot.unwrap_or_else(|| self.open()) {
            Slot::Ready(connection) => Ok(connection),
            Slot::Opening(task) => {
                task.await.unwrap_or_else(|error| Err(TransportError::Rejected(error.to_string())))
            }
        }
    }

    /// Waits until one connection is open.
    pub async fn connect(&self) -> Result<(), TransportError> {
        let connection = self.take().await?;
        self.idle().push_front(Slot::Ready(connection));
        Ok(())
    }

    /// Uses each idle connection once, so that routers keep it and a dead one is found early.
    pub async fn refresh(&self) {
        let idle = self.idle().len();
        join_all((0..idle).map(|_| self.ask(&["beat"], b""))).await;
    }

    pub fn moved(&self) -> u64 {
        self.pool.moved.load(Relaxed)
    }

    /// Waits until no reader of a dropped call can still write to a file.
    pub async fn quiesce(&self) {
        drop(self.readers.write().await);
    }

    /// The command that runs the agent with these words.
    pub fn command(&self, words: &[&str]) -> String {
        words.iter().fold(self.agent.clone(), |line, word| format!("{line} {}", quote(word)))
    }

    /// A command and its input. A short text goes within the command, since a stream has to wait a
    /// round trip for the command to start. So secrets must go through [`run`](Self::run) instead.
    fn call<'a>(&self, words: &[&str], input: &'a [u8]) -> (String, &'a [u8]) {
        let is_short = (1..=LONGEST_INLINE).contains(&input.len()) && !input.contains(&0);
        let text = is_short.then(|| str::from_utf8(input).ok()).flatten().map(quote);
        match text.filter(|text| text.len() <= LONGEST_INLINE) {
            Some(text) => (format!("printf %s {text} | {}", self.command(words)), b""),
            None => (self.command(words), input),
        }
    }

    /// Calls the agent for a short text.
    pub async fn ask(&self, words: &[&str], input: &[u8]) -> Result<String, Hitch> {
        let (command, input) = self.call(words, input);
        self.run(&command, input, read_text).await
    }

    /// Calls the agent, and reads its answer on a thread that may block.
    pub async fn read<T: Send + 'static>(
        &self,
        words: &[&str],
        input: &[u8],
        read: impl FnOnce(&mut dyn BufRead) -> Result<T, Hitch> + Send + 'static,
    ) -> Result<T, Hitch> {
        let reading = |reply| async {
            let guard = self.readers.clone().read_owned().await;
            let mut reply = SyncIoBridge::new(reply);
            blocking(move || (read(&mut reply), guard).0).await
        };
        let (command, input) = self.call(words, input);
        self.run(&command, input, reading).await
    }

    /// Runs a command that ends in the agent, with `read` taking the answer to its end.
    pub async fn run<T, F: Future<Output = Result<T, Hitch>>>(
        &self,
        command: &str,
        input: impl AsyncRead + Send + Unpin,
        read: impl FnOnce(Reply) -> F,
    ) -> Result<T, Hitch> {
        self.pool.busy.fetch_add(1, Relaxed);
        let _busy = Busy(&self.pool.busy);
        let (sender, receiver) = tokio::io::duplex(PIPE);
        let count = |bytes: &[u8]| _ = self.pool.moved.fetch_add(bytes.len() as u64, Relaxed);
        let executing = async {
            let mut connection = self.take().await?;
            let mut errors = Head::default();
            let (input, output) =
                (&mut InspectReader::new(input, count), &mut InspectWriter::new(sender, count));
            let code = connection
                .exec(command, Streams { input, output, errors: &mut errors, terminal: None })
                .await?;
            self.idle().push_back(Slot::Ready(connection));
            Ok::<_, TransportError>((code, printable(&errors.0)))
        };
        let reading = async {
            let mut reply = BufReader::with_capacity(128 << 10, receiver);
            match skip_to_mark(&mut reply).await? {
                true => read(reply).await.map(Some),
                false => Ok(None),
            }
        };
        tokio::pin!(executing, reading);
        // The reader sees the end of its input only once the command is over. So if it fails
        // first, the fault is its own and not that of a lost connection.
        let (exit, answer) = tokio::select! {
            biased;
            exit = &mut executing => (exit, reading.await),
            answer = &mut reading => {
                let answer = answer?;
                (executing.await, Ok(answer))
            }
        };
        match (exit, answer) {
            (Err(error), _) => {
                // What broke one connection has most likely broken the idle ones.
                self.idle().clear();
                Err(Fault::Link(error).into())
            }
            // After a restart of the container, the agent has to be installed again.
            (Ok((_, said)), Ok(None)) => Err(Fault::Link(TransportError::Unreachable(format!(
                "the pod is not set up: {said}"
            )))
            .into()),
            (Ok((0, _)), Ok(Some(answer))) => Ok(answer),
            (Ok((0, said)), Err(Hitch::Garbled(what))) if !said.is_empty() => {
                Err(Hitch::Garbled(format!("{what} ({said})")))
            }
            (Ok((0, _)), Err(hitch)) => Err(hitch),
            // Killed, as when its container goes down.
            (Ok((code @ 128.., _)), _) => Err(Fault::Link(TransportError::Unreachable(format!(
                "a command was killed ({code})"
            )))
            .into()),
            (Ok((code, said)), _) if said.is_empty() => {
                Err(Fault::Failed(format!("a command on the pod exited with {code}")).into())
            }
            (Ok((_, said)), _) => Err(Fault::Failed(format!("on the pod: {said}")).into()),
        }
    }
}

/// Runs blocking work off the async threads.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(tokio::task::spawn_blocking(work)).await
}

/// The value of a task, whose panic is passed on.
pub(crate) async fn joined<T>(task: impl Future<Output = Result<T, JoinError>>) -> T {
    match task.await.map_err(JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and will drop this future too.
        Err(Err(_)) => std::future::pending().await,
    }
}

pub(crate) async fn read_text(reply: Reply) -> Result<String, Hitch> {
    let mut bytes = Vec::new();
    reply.take(LONGEST_ANSWER).read_to_end(&mut bytes).await?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

async fn skip_to_mark(reply: &mut Reply) -> io::Result<bool> {
    let (mut banner, mut line) = (reply.take(LONGEST_ANSWER), Vec::new());
    while banner.read_until(b'\n', &mut line).await? > 0 {
        if line.ends_with(MARK) {
            return Ok(true);
        }
        line.clear();
    }
    Ok(false)
}

/// Keeps the start of what is written to it, and takes the rest without keeping it.
#[derive(Default)]
struct Head(Vec<u8>);

impl AsyncWrite for Head {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let room = LONGEST_ERROR.saturating_sub(self.0.len());
        self.0.extend(bytes.iter().take(room));
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
