//! Stays with a run in the foreground: shows it, takes signals, forwards ports, and hands it to a
//! follower if it is left unfinished.

use overbrainer_core::{
    Engine, Error, Event, PortForward, Run, RunEvent, RunId, RunStatus, SweepStatus,
};
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;

use crate::follower;
use crate::problem::{BAD_USAGE, INTERRUPTED, Outcome, Problem};
use crate::view::live::Live;
use crate::view::stream::{Show, Stream};
use crate::view::{Format, print, say};

pub struct Session {
    pub format: Format,
    pub show: Show,
    /// Whether to let go once the job has started.
    pub detach: bool,
    signals: Signals,
    ports: Vec<(TcpListener, PortForward)>,
}

/// How a session ended.
pub struct Parting<Status = RunStatus> {
    pub status: Status,
    pub interrupted: bool,
}

/// The status of a run or of a sweep.
pub trait Attended: Send + 'static {
    /// What the live line says at the moment.
    fn live(engine: &Engine, id: &RunId) -> Option<Live>;

    /// Notes that a follower takes over, if it is left with work to do. Returns whether it is.
    fn hand_over(&mut self) -> bool;
}

impl Attended for RunStatus {
    fn live(engine: &Engine, id: &RunId) -> Option<Live> {
        engine.status(id).ok().as_ref().map(Live::of_run)
    }

    fn hand_over(&mut self) -> bool {
        self.wants_driver() && !std::mem::replace(&mut self.driven, true)
    }
}

impl Attended for SweepStatus {
    fn live(engine: &Engine, id: &RunId) -> Option<Live> {
        engine.sweep_status(id).ok().as_ref().map(Live::of_sweep)
    }

    fn hand_over(&mut self) -> bool {
        self.wants_driver() && !std::mem::replace(&mut self.driven, true)
    }
}

/// Says that a follower has taken over.
pub fn goes_on(id: &RunId, interrupted: bool) -> Outcome {
    say(format_args!(
        "The run goes on, and a background process collects its results.\n\
         hint: `overbrainer attach {id}` follows it again, and `overbrainer cancel {id}` stops it"
    ));
    Ok(if interrupted { INTERRUPTED } else { 0 })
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
    async fn signalled(&mut self) -> bool {
        tokio::select! {
            _ = self.signals.interrupt.recv() => true,
            _ = self.signals.terminate.recv() => true,
            Some(()) = async { self.signals.hang_up.as_mut()?.recv().await } => false,
        }
    }

    /// Waits for a launch, unless a signal comes first, while nothing is rented yet.
    pub async fn launch<S: Attended>(
        &mut self,
        launch: impl Future<Output = Result<Run<S>, Error>>,
    ) -> Result<Option<Run<S>>, Problem> {
        let run = tokio::select! {
            biased;
            _ = self.signalled() => return Ok(None),
            run = launch => run?,
        };
        if self.detach && self.format == Format::Text {
            print(run.id());
        }
        Ok(Some(run))
    }

    pub async fn attend<S: Attended>(
        mut self,
        engine: &Engine,
        run: Run<S>,
    ) -> Result<Parting<S>, Problem> {
        let (id, control) = (run.id().clone(), run.control());
        let events = if self.show == Show::Everything && !self.detach {
            run.events()
        } else {
            run.events().without_log()
        };
        let shown = (engine.clone(), id.clone());
        let mut showing = Stream::new(&id, self.format, self.show)
            .spawn(events, move || S::live(&shown.0, &shown.1));
        let mut helpers = JoinSet::new();
        for (listener, port) in std::mem::take(&mut self.ports) {
            say(format_args!("localhost:{} leads to port {} of the pod", port.local, port.remote));
            let (engine, id) = (engine.clone(), id.clone());
            helpers.spawn(async move { match engine.forward(&id, listener, port.remote).await {} });
        }
        if self.detach {
            let (mut events, control) = (run.events().without_log(), control.clone());
            let id = id.clone();
            // A worker's own start is only that of `setup`.
            let is_start = move |next: &RunEvent| {
                next.run == id
                    && next.node.is_none()
                    && matches!(next.event, Event::JobStarted | Event::Job(_))
            };
            helpers.spawn(async move {
                while events.next().await.is_some_and(|next| !is_start(&next)) {}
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
        if status.hand_over() {
            follower::spawn(engine, &id).await?;
        }
        tokio::select! {
            _ = &mut showing => {}
            _ = self.signalled() => interrupted = true,
            () = tokio::time::sleep(std::time::Duration::from_millis(500)), if interrupted => {}
        }
        Ok(Parting { status, interrupted })
    }
}
