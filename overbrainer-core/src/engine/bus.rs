//! Carries a run's events to any number of subscribers.
//!
//! Nothing is queued for a subscriber. Lifecycle events are few and are all kept, the log is in
//! files, and of progress only the latest counts. So each subscriber reads at its own pace, and
//! none can stall the driver or miss an event.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::{mpsc, watch};

use crate::report::{Progress, RunEvent};

/// All that has been published.
#[derive(Default)]
pub(super) struct Board {
    pub history: Vec<RunEvent>,
    /// The transfer that is under way, if it moved after the last event.
    pub progress: Option<Progress>,
    /// The last that each node said of its own transfer.
    parts: BTreeMap<u32, Progress>,
    /// Whether the past is all in `history`, so that the log can be put in its place.
    pub is_caught_up: bool,
    /// Whether nothing more will be.
    pub closed: bool,
}

/// The board, and the rank whose progress this handle reports.
#[derive(Clone, Default)]
pub(crate) struct Bus(Arc<watch::Sender<Board>>, u32);

/// Tells when anything was published, or the log grew.
pub(crate) struct Changes(pub(super) watch::Receiver<Board>);

impl Board {
    /// Returns whether there were any.
    fn append(&mut self, events: impl IntoIterator<Item = RunEvent>) -> bool {
        let before = self.history.len();
        self.history.extend(events);
        let grew = self.history.len() > before;
        self.progress = self.progress.filter(|_| !grew);
        grew
    }
}

impl Bus {
    pub(super) fn publish(&self, events: impl IntoIterator<Item = RunEvent>) {
        self.0.send_if_modified(|board| board.append(events));
    }

    /// Publishes the past and opens the log as one, or a reader could get to the job's end first.
    pub(super) fn catch_up(&self, events: impl IntoIterator<Item = RunEvent>) {
        self.0.send_modify(|board| {
            board.append(events);
            board.is_caught_up = true;
        });
    }

    pub fn progress(&self, progress: Progress) {
        self.0.send_modify(|board| {
            board.parts.insert(self.1, progress);
            let alike = board.parts.values().filter(|part| part.transfer == progress.transfer);
            let (done, total) =
                alike.fold((0, 0), |(done, total), part| (done + part.done, total + part.total));
            board.progress = Some(Progress { done, total, ..progress });
        });
    }

    /// Says that the log may have grown.
    pub fn wake(&self) {
        self.0.send_modify(|board| board.is_caught_up = true);
    }

    pub(super) fn close(&self) {
        self.0.send_modify(|board| board.closed = true);
    }

    pub fn changes(&self) -> Changes {
        Changes(self.0.subscribe())
    }
}

impl Changes {
    /// Waits for a change. False if there can be none.
    pub async fn next(&mut self) -> bool {
        self.0.changed().await.is_ok()
    }
}

/// How the work on a pod speaks to the user.
#[derive(Clone)]
pub(crate) struct Reporter {
    pub bus: Bus,
    /// To the driver, which stores and publishes them in order with its own events.
    notices: mpsc::UnboundedSender<String>,
    subject: String,
}

impl Reporter {
    pub(super) fn new(bus: Bus) -> (Self, mpsc::UnboundedReceiver<String>) {
        let (notices, inbox) = mpsc::unbounded_channel();
        (Self { bus, notices, subject: String::new() }, inbox)
    }

    /// The same, for a part of the run such as `job 3`.
    pub fn about(&self, part: std::fmt::Arguments) -> Self {
        Self { subject: format!("{part}: "), ..self.clone() }
    }

    /// The same, for one node of a group.
    pub fn about_node(&self, rank: u32) -> Self {
        Self { bus: Bus(self.bus.0.clone(), rank), ..self.about(format_args!("node {rank}")) }
    }

    pub fn notice(&self, message: String) {
        let _ = self.notices.send(format!("{}{message}", self.subject));
    }
}
