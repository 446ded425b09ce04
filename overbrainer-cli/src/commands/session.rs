//! Stays with a run in the foreground: shows it, takes signals, forwards ports, and hands it to a
//! follower if it is left unfinished.

use overbrainer_core::{Engine, Event, PortForward, Run, RunStatus};
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;

use crate::follower;
use crate::problem::{BAD_USAGE, Problem};
use crate::view::stream::{Show, Stream};
use crate::view::{Format, say};

pub struct Session {
    pub format: Format,
    pub show: Show,
    /// Whether to let go once the job has started.
    pub detach: bool,
    signals: Signals,
    ports: Vec<(TcpListener, PortForward)>,
}

/// How a session ended.
pub struct Parting {
    pub status: RunStatus,
    pub interrupted: bool,
}

struct Signals {
    interrupt: Signal,
    terminate: Signal,
    /// None under `nohup`.
    hang_up: Option<Signal>,
}

#[expect(unsafe_code, reason = "no safe wrapper reads a signal's disposition")]
fn ignores_hang_up() -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and without a new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

impl Session {
    /// From here on, signals no longer end the process by themselves.
    pub fn new(format: Format, show: Show) -> Result<Self, Problem> {
        std::sync::LazyLock::force(&follower::PROGRAM);
        let listen = |kind| signal(kind).map_err(Problem::failed);
        let (interrupt, terminate) =
            (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
        let hang_up = (!ignores_hang_up()).then(|| listen(SignalKind::hangup())).transpose()?;
        let signals = Signals { interrupt, terminate, hang_up };
        Ok(Self { format, show, detach: false, signals, ports: Vec::new() })
    }

    pub async fn listen(&mut self, port: PortForward) -> Result<(), Problem> {
        let listener = TcpListener::bind(("127.0.0.1", port.local)).await.map_err(|error| {
            Problem::new(BAD_USAGE, format_args!("cannot listen on port {}: {error}", port.local))
                .hint(format_args!("choose another with `--ports LOCAL:{}`", port.remote))
        })?;
        self.ports.push((listener, port));
        Ok(())
    }

    /// Waits for Ctrl-C or the like. False if the terminal has merely gone.
    pub async fn signalled(&mut self) -> bool {
        tokio::select! {
            _ = self.signals.interrupt.recv() => true,
            _ = self.signals.terminate.recv() => true,
            Some(()) = async { self.signals.hang_up.as_mut()?.recv().await } => false,
        }
    }

    pub async fn attend(mut self, engine: &Engine, run: Run) -> Result<Parting, Problem> {
        let (id, control) = (run.id().clone(), run.control());
        let events = if self.show == Show::Everything && !self.detach {
            run.events()
        } else {
            run.events().without_log()
        };
        let mut showing = Stream::new(self.format, self.show).spawn(engine, &id, events);
        let mut helpers = JoinSet::new();
        for (listener, port) in std::mem::take(&mut self.ports) {
            say(format_args!("localhost:{} leads to port {} of the pod", port.local, port.remote));
            let (engine, id) = (engine.clone(), id.clone());
            helpers.spawn(async move { match engine.forward(&id, listener, port.remote).await {} });
        }
        if self.detach {
            let (mut events, control) = (run.events().without_log(), control.clone());
            helpers.spawn(async move {
                while events.next().await.is_some_and(|next| next.event != Event::JobStarted) {}
                control.detach();
            });
        }

        let (mut waiting, mut interrupted) = (std::pin::pin!(run.wait()), false);
        let mut status = loop {
            tokio::select! {
                status = &mut waiting => break status?,
                // A second signal leaves even the clean-up to the follower.
                on_purpose = self.signalled() => match std::mem::replace(&mut interrupted, true) {
                    false if on_purpose => control.interrupt(),
                    _ => control.detach(),
                },
            }
        };
        drop(helpers);
        let needs_follower = status.wants_driver() && !status.driven;
        if needs_follower {
            follower::spawn(engine, &id).await?;
        }
        tokio::select! {
            _ = &mut showing => {}
            _ = self.signalled() => interrupted = true,
            () = tokio::time::sleep(std::time::Duration::from_millis(500)), if interrupted => {}
        }
        status.driven |= needs_follower;
        Ok(Parting { status, interrupted })
    }
}
