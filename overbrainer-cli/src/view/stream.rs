//! Shows a run's events as they come.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use jiff::Timestamp;
use overbrainer_core::{Event, Events, LogStream, RunEvent, RunId};
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::live::{Live, LiveLine};
use super::{Format, lines, local_time, say};

const FRAME: Duration = Duration::from_millis(125);

/// How often progress is reported where each report stays to be read.
const PROGRESS_PAUSE: Duration = Duration::from_secs(1);

/// Which of a run's events to show.
#[derive(Clone, Copy, PartialEq)]
pub enum Show {
    Everything,
    Log,
    /// What happens from that time on.
    Since(Timestamp),
}

pub struct Stream {
    id: RunId,
    format: Format,
    show: Show,
    live: Option<LiveLine>,
    /// Whether the job has left the cursor within a line of the place where our lines go.
    mid_line: bool,
    stdout_is_terminal: bool,
    progress_shown: Option<Instant>,
}

impl Stream {
    pub fn new(id: &RunId, format: Format, show: Show) -> Self {
        let is_live = format == Format::Text && show != Show::Log && io::stderr().is_terminal();
        let stdout_is_terminal = io::stdout().is_terminal();
        Self {
            id: id.clone(),
            format,
            show,
            live: is_live.then(LiveLine::default),
            mid_line: false,
            stdout_is_terminal,
            progress_shown: None,
        }
    }

    /// Shows events until they end. It has a thread of its own, so that a reader who stops reading
    /// holds up neither the run nor Ctrl-C.
    pub fn spawn(
        self,
        events: Events,
        live: impl Fn() -> Option<Live> + Send + 'static,
    ) -> tokio::task::JoinHandle<()> {
        let runtime = tokio::runtime::Handle::current();
        tokio::task::spawn_blocking(move || runtime.block_on(self.follow(events, live)))
    }

    async fn follow(mut self, mut events: Events, news: impl Fn() -> Option<Live>) {
        let mut frames = interval(FRAME);
        frames.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                event = events.next() => match event.map(|event| self.show(event)) {
                    None => break,
                    Some(Err(_)) if self.show == Show::Log => return,
                    // A run goes on when its output has nowhere to go.
                    Some(_) => {}
                },
                _ = frames.tick(), if self.live.is_some() && !self.mid_line => {
                    let asked = Instant::now();
                    self.live.iter_mut().zip(news()).for_each(|(line, live)| line.draw(live));
                    // The status of a large sweep takes a while to read.
                    frames.reset_after(FRAME.max(asked.elapsed() * 20));
                }
            }
        }
        if self.show != Show::Log {
            self.begin_line();
        }
    }

    fn show(&mut self, event: RunEvent) -> io::Result<()> {
        match (self.show, &event.event) {
            (Show::Log, Event::Log { .. }) | (Show::Everything, _) => {}
            (Show::Since(time), _) if event.at >= time => {}
            _ => return Ok(()),
        }
        match (self.format, &event.event) {
            (Format::Json, Event::Progress(progress)) => {
                if progress.done == progress.total
                    || self.progress_shown.is_none_or(|at| at.elapsed() >= PROGRESS_PAUSE)
                {
                    self.progress_shown = Some(Instant::now());
                    write_json([event])?;
                }
            }
            (Format::Json, Event::Log { stream, text }) => {
                let line = |text: &[u8]| Event::Log { stream: *stream, text: text.into() };
                let lines = text.split_inclusive(|byte| *byte == b'\n');
                write_json(lines.map(|text| RunEvent {
                    at: event.at,
                    run: event.run.clone(),
                    event: line(text),
                }))?;
            }
            (Format::Json, _) => write_json([event])?,
            (Format::Text, Event::Log { stream, text }) => self.pass_on(*stream, text)?,
            (Format::Text, Event::Progress(progress)) => {
                self.live.iter_mut().for_each(|live| live.progress = Some(*progress))
            }
            (Format::Text, other) => {
                if let Some(line) = lines::describe(other, event.run == self.id) {
                    self.begin_line();
                    say(format_args!(
                        "[{}] {}",
                        local_time(event.at),
                        line.replace(char::is_control, " ")
                    ));
                }
            }
        }
        Ok(())
    }

    fn pass_on(&mut self, stream: LogStream, text: &[u8]) -> io::Result<()> {
        if stream == LogStream::Stderr || self.stdout_is_terminal {
            self.live.iter_mut().for_each(LiveLine::clear);
            self.mid_line = !text.ends_with(b"\n");
        }
        match stream {
            LogStream::Stdout => io::stdout().write_all(text).and_then(|()| io::stdout().flush()),
            LogStream::Stderr => io::stderr().write_all(text),
        }
    }

    fn begin_line(&mut self) {
        self.live.iter_mut().for_each(LiveLine::clear);
        if std::mem::take(&mut self.mid_line) {
            say("");
        }
    }
}

fn write_json(events: impl IntoIterator<Item = RunEvent>) -> io::Result<()> {
    let mut lines = Vec::new();
    for event in events {
        serde_json::to_writer(&mut lines, &event)?;
        lines.push(b'\n');
    }
    io::stdout().write_all(&lines)
}
