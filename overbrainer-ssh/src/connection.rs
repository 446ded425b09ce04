//! Commands and forwarded ports on one authenticated session.

use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use overbrainer_core::{Connection, Streams, TransportError};
use ssh2::{Channel, Session};
use tokio::sync::{Mutex, MutexGuard};
use tokio::task::AbortHandle;

use crate::pump::{Pump, Until};
use crate::wire::{Wire, lost, ready, refused};

/// How much the pod may send ahead. More makes libssh2 slow on fast links.
const WINDOW: u32 = 4 << 20;
const PACKET: u32 = 32 << 10;

/// How often a resting connection speaks up. sshd drops a client that is quiet for three minutes.
const REST: Duration = Duration::from_secs(30);

pub(crate) struct SshConnection {
    state: Arc<Mutex<State>>,
    keeper: AbortHandle,
}

struct State {
    /// First, so that its socket is shut before a channel is dropped and tries to say goodbye.
    wire: Wire,
    /// The channel for the next command. Without one, it has been asked for.
    spare: Option<Channel>,
    /// Still set after a call that failed or was dropped, which leaves libssh2 midway.
    in_call: bool,
}

impl SshConnection {
    pub fn new(wire: Wire) -> Result<Self, TransportError> {
        let mut spare = None;
        open_spare(&wire, &mut spare)?;
        let state = Arc::new(Mutex::new(State { wire, spare, in_call: false }));
        let keeper = tokio::spawn(keep(Arc::downgrade(&state))).abort_handle();
        Ok(Self { state, keeper })
    }

    async fn begin(&self) -> Result<MutexGuard<'_, State>, TransportError> {
        let mut state = self.state.lock().await;
        if std::mem::replace(&mut state.in_call, true) {
            return Err(lost("an earlier call on it did not finish"));
        }
        // A rest is not silence.
        state.wire.hear();
        Ok(state)
    }
}

impl Drop for SshConnection {
    fn drop(&mut self) {
        self.keeper.abort();
    }
}

#[async_trait]
impl Connection for SshConnection {
    async fn exec<'a>(
        &mut self,
        command: &str,
        mut streams: Streams<'a>,
    ) -> Result<i32, TransportError> {
        let mut state = self.begin().await?;
        let mut channel = state.take_spare().await?;
        let State { wire, spare, in_call } = &mut *state;
        if let Some(terminal) = &mut streams.terminal {
            let (columns, rows) = *terminal.size.borrow_and_update();
            let size = Some((columns.into(), rows.into(), 0, 0));
            let outcome = wire.outcome(|_| channel.request_pty(&terminal.kind, None, size)).await?;
            outcome.map_err(|error| refused("a terminal", error))?;
        }

        let not_run = |error| refused("to run a command", error);
        let mut started = match channel.exec(command) {
            // Held up, as by a change of keys. The end of the input must not overtake it.
            Err(error) if error.message().starts_with("Would block sending") => {
                wire.outcome(|_| channel.exec(command)).await?.map_err(not_run)?;
                true
            }
            result => ready(result).map_err(not_run)?.is_some(),
        };
        let requests = |wire: &Wire, channel: &mut Channel| {
            started = started || ready(channel.exec(command)).map_err(not_run)?.is_some();
            // Beside this command, so that even one that follows at once finds its channel open.
            open_spare(wire, spare)
        };
        let mut pump = Pump::new(streams);
        pump.run(wire, &mut channel, Until::Closed, requests).await?;
        let code = exit_code(&channel).map_err(lost)?;
        *in_call = false;
        // In this order, since dropping a channel does not take the session's lock.
        drop(channel);
        drop(state);
        pump.finish().await?;
        Ok(code)
    }

    async fn forward<'a>(&mut self, port: u16, streams: Streams<'a>) -> Result<(), TransportError> {
        let mut state = self.begin().await?;
        // libssh2 opens one channel at a time.
        state.spare = Some(state.take_spare().await?);
        let opening = |session: &Session| session.channel_direct_tcpip("127.0.0.1", port, None);
        let outcome = state.wire.outcome(opening).await?;
        let mut channel = outcome.map_err(|error| refused(&format!("port {port}"), error))?;
        let mut pump = Pump::new(Streams { terminal: None, ..streams });
        pump.run(&mut state.wire, &mut channel, Until::Eof, |_, _| Ok(())).await?;
        state.in_call = false;
        drop(channel);
        drop(state);
        pump.finish().await
    }
}

impl State {
    async fn take_spare(&mut self) -> Result<Channel, TransportError> {
        match self.spare.take() {
            Some(channel) => Ok(channel),
            None => self.wire.outcome(open).await?.map_err(|error| refused("a session", error)),
        }
    }
}

fn open(session: &Session) -> Result<Channel, ssh2::Error> {
    session.channel_open("session", WINDOW, PACKET, None)
}

/// Asks for the next command's channel, or collects the answer, without waiting.
fn open_spare(wire: &Wire, spare: &mut Option<Channel>) -> Result<(), TransportError> {
    if spare.is_none() {
        *spare = ready(open(&wire.session)).map_err(|error| refused("a session", error))?;
    }
    Ok(())
}

/// Keeps sshd and routers from forgetting a connection between calls.
async fn keep(state: Weak<Mutex<State>>) {
    loop {
        tokio::time::sleep(REST).await;
        let Some(state) = state.upgrade() else { return };
        if let Ok(state) = state.try_lock()
            && !state.in_call
        {
            // The next call finds out for itself if the link is broken.
            let _ = state.wire.keep_alive(false);
        }
    }
}

/// The code that a shell would report. It means something only once the pod has closed the channel.
fn exit_code(channel: &Channel) -> Result<i32, ssh2::Error> {
    let Some(signal) = channel.exit_signal()?.exit_signal else { return channel.exit_status() };
    // The signals that SSH has names for, by their numbers on Linux.
    let number = match signal.as_str() {
        "HUP" => 1,
        "INT" => 2,
        "QUIT" => 3,
        "ILL" => 4,
        "ABRT" => 6,
        "FPE" => 8,
        "KILL" => 9,
        "USR1" => 10,
        "SEGV" => 11,
        "USR2" => 12,
        "PIPE" => 13,
        "ALRM" => 14,
        "TERM" => 15,
        _ => return Ok(255),
    };
    Ok(128 + number)
}
