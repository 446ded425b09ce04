//! One subscriber's view of a run: the bus and the log files, merged.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::Bus;
use super::bus::Changes;
use crate::ids::RunId;
use crate::report::{Event, LogStream, Progress, RunEvent};
use crate::store::log_folder;

const CHUNK: u64 = 256 << 10;

/// A run's events in order, with the whole log before the news of the job's end. A slow reader
/// holds nothing up and misses nothing but [`Event::Progress`].
pub struct Events {
    run: RunId,
    changes: Changes,
    /// How much of the history has been given out.
    seen: usize,
    progress: Option<Progress>,
    /// The run's folder, unless the log is left out.
    folder: Option<PathBuf>,
    /// The logs since the last restart, of the nodes that have been heard of.
    logs: Vec<Tail>,
    restart: u32,
}

struct Tail {
    node: Option<u32>,
    stream: LogStream,
    path: PathBuf,
    file: Option<File>,
    offset: u64,
}

impl Events {
    pub(super) fn new(run: RunId, folder: &Path, bus: &Bus) -> Self {
        let (changes, folder) = (bus.changes(), Some(folder.into()));
        let mut events =
            Self { run, changes, seen: 0, progress: None, folder, logs: Vec::new(), restart: 0 };
        events.follow(None);
        events
    }

    fn follow(&mut self, node: Option<u32>) {
        let is_new = self.logs.iter().all(|log| log.node != node);
        let Some(folder) = self.folder.as_ref().filter(|_| is_new) else { return };
        let folder = log_folder(folder, node, self.restart);
        self.logs.extend(LogStream::BOTH.map(|stream| Tail {
            node,
            stream,
            path: folder.join(stream.file_name()),
            file: None,
            offset: 0,
        }));
    }

    /// Leaves out the job's log.
    #[must_use]
    pub fn without_log(self) -> Self {
        Self { folder: None, logs: Vec::new(), ..self }
    }

    /// The next event, or `None` once there will be no more. Safe to cancel.
    pub async fn next(&mut self) -> Option<RunEvent> {
        tokio::task::consume_budget().await;
        loop {
            let (next, progress, closed, has_log) = {
                let board = self.changes.0.borrow_and_update();
                (
                    board.history.get(self.seen).cloned(),
                    board.progress,
                    board.closed,
                    board.is_caught_up || board.closed,
                )
            };
            let follows_log = next.as_ref().is_none_or(|next| {
                matches!(next.event, Event::JobEnded(_) | Event::Restarting { .. })
            });
            let is_final = |node| match &next {
                Some(next) => next.node.is_none() || next.node == node,
                None => closed,
            };
            if has_log
                && follows_log
                && let Some(log) = self.read_log(is_final)
            {
                return Some(log);
            }
            if let Some(next) = next {
                self.seen += 1;
                if let Event::Restarting { restart, .. } = next.event {
                    (self.restart, self.logs) = (restart, Vec::new());
                }
                self.follow(next.node);
                return Some(next);
            }
            if let Some(progress) =
                progress.filter(|progress| self.progress.replace(*progress) != Some(*progress))
            {
                return Some(self.stamped(Event::Progress(progress)));
            }
            if closed || !self.changes.next().await {
                return None;
            }
        }
    }

    fn stamped(&self, event: Event) -> RunEvent {
        RunEvent { at: Timestamp::now(), run: self.run.clone(), node: None, event }
    }

    /// The streams take turns, so that a flood on one does not hide the other.
    fn read_log(&mut self, is_final: impl Fn(Option<u32>) -> bool) -> Option<RunEvent> {
        let (at, text) = self
            .logs
            .iter_mut()
            .enumerate()
            .find_map(|(at, log)| Some((at, log.read(is_final(log.node))?)))?;
        let Tail { node, stream, .. } = self.logs[at];
        if text.len() as u64 > CHUNK / 2 {
            self.logs.rotate_left(at + 1);
        }
        Some(RunEvent { node, ..self.stamped(Event::Log { stream, text }) })
    }
}

impl Tail {
    fn read(&mut self, is_final: bool) -> Option<Vec<u8>> {
        if self.file.is_none() {
            self.file = File::open(&self.path).ok();
        }
        let file = self.file.as_ref()?;
        let unread = file.metadata().ok()?.len().saturating_sub(self.offset);
        let mut text = vec![0; unread.min(CHUNK) as usize];
        file.read_exact_at(&mut text, self.offset).ok()?;
        if !is_final || unread > CHUNK {
            // Lines of several nodes must not run into each other.
            let lines = text.iter().rposition(|byte| b"\n\r".contains(byte)).map(|end| end + 1);
            let is_short = self.node.is_some() && unread <= CHUNK;
            let lines = lines.filter(|_| self.node.is_some()).or(is_short.then_some(0));
            text.truncate(lines.unwrap_or_else(|| whole_characters(&text)));
        }
        self.offset += text.len() as u64;
        Some(text).filter(|text| !text.is_empty())
    }
}

/// The length of `text` without a last character of which bytes are still to come.
fn whole_characters(text: &[u8]) -> usize {
    let is_begun = |at: &usize| {
        str::from_utf8(&text[*at..])
            .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    (text.len().saturating_sub(3)..text.len()).find(is_begun).unwrap_or(text.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{EndCause, JobEnd};

    #[tokio::test]
    async fn a_late_reader_gets_the_whole_log_in_whole_characters_before_the_end() {
        let (folder, bus) = (tempfile::tempdir().unwrap(), Bus::default());
        let log = "€".repeat(200_000);
        std::fs::write(folder.path().join("stdout.log"), &log).unwrap();
        let ended = Event::JobEnded(JobEnd { exit_code: Some(0), cause: EndCause::Exited });
        let mut events = Events::new("r".into(), folder.path(), &bus);
        bus.publish([Event::JobStarted, ended.clone()].map(|event| events.stamped(event)));
        bus.close();

        assert_eq!(events.next().await.unwrap().event, Event::JobStarted);
        let mut read = String::new();
        let last = loop {
            match events.next().await.unwrap().event {
                Event::Log { text, .. } => read += str::from_utf8(&text).unwrap(),
                other => break other,
            }
        };
        assert!(read == log);
        assert_eq!((last, events.next().await), (ended, None));
    }

    #[test]
    fn bytes_that_are_not_text_are_not_held_back() {
        assert_eq!([b"a\xe2\x82", b"a\xff\xfe", "€".as_bytes()].map(whole_characters), [1, 3, 3]);
    }
}
