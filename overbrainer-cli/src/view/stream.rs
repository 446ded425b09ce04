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
    /// The log of one node, as it is, or else that of all, with ranks where there are several.
    Log(Option<u32>),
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
        let is_live =
            format == Format::Text && !matches!(show, Show::Log(_)) && io::stderr().is_terminal();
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
                    Some(Err(_)) if matches!(self.show, Show::Log(_)) => return,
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
        if !matches!(self.show, Show::Log(_)) {
            self.begin_line();
        }
    }

    fn show(&mut self, event: RunEvent) -> io::Result<()> {
        match (self.show, &event.event) {
            (Show::Log(Some(rank)), _) if event.node.unwrap_or(0) != rank => return Ok(()),
            (Show::Log(_), Event::Log { .. }) | (Show::Everything, _) => {}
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
                    node: event.node,
                    event: line(text),
                }))?;
            }
            (Format::Json, _) => write_json([event])?,
            (Format::Text, Event::Log { stream, text }) => {
                match event.node.filter(|_| !matches!(self.show, Show::Log(Some(_)))) {
                    Some(rank) => self.pass_on(*stream, &ranked(rank, text))?,
                    None => self.pass_on(*stream, text)?,
                }
            }
            (Format::Text, Event::Progress(progress)) => {
                self.live.iter_mut().for_each(|live| live.progress = Some(*progress))
            }
            (Format::Text, other) if event.node.is_some() && lines::is_routine(other) => {}
            (Format::Text, other) => {
                if let Some(line) = lines::describe(other, event.run == self.id) {
                    let node = event.node.map(|rank| format!("node {rank}: ")).unwrap_or_default();
                    self.begin_line();
                    say(format_args!(
                        "[{}] {node}{}",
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

/// A node's lines, each with its rank. A progress bar that returns to the start of its line keeps
/// doing so, and any other text is ended, so that the next node's does not run on from it.
fn ranked(rank: u32, text: &[u8]) -> Vec<u8> {
    let (mut lines, prefix) = (Vec::new(), format!("[{rank}] "));
    for line in text.split_inclusive(|byte| b"\n\r".contains(byte)) {
        if !lines.ends_with(b"\r") || line != b"\n" {
            lines.extend(prefix.as_bytes());
        }
        lines.extend(line);
    }
    if !lines.ends_with(b"\n") && !lines.ends_with(b"\r") {
        lines.push(b'\n');
    }
    lines
}

fn write_json(events: impl IntoIterator<Item = RunEvent>) -> io::Result<()> {
    let mut lines = Vec::new();
    for event in events {
        serde_json::to_writer(&mut lines, &event)?;
        lines.push(b'\n');
    }
    io::stdout().write_all(&lines)
}
