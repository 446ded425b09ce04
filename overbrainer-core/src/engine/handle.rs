//! The handle on a run that is being driven or observed.

use std::path::PathBuf;

use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{Bus, Engine, Error, Events};
use crate::ids::RunId;
use crate::lifecycle::Request;
use crate::report::RunStatus;

pub(super) type Inbox = mpsc::UnboundedReceiver<Request>;

/// A run in progress. Dropping it detaches: the job goes on, its watchdog keeps the limits, and
/// [`Engine::attach`] picks it up again.
#[must_use = "dropping a run detaches from it"]
pub struct Run<Status = RunStatus> {
    id: RunId,
    folder: PathBuf,
    bus: Bus,
    requests: mpsc::UnboundedSender<Request>,
    task: AbortOnDropHandle<Result<Status, Error>>,
}

/// Ends the subscribers' streams, however the task ends.
struct Closer(Bus);

impl Drop for Closer {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl<Status: Send + 'static> Run<Status> {
    pub(super) fn spawn<F>(engine: &Engine, id: RunId, work: impl FnOnce(Bus, Inbox) -> F) -> Self
    where
        F: Future<Output = Result<Status, Error>> + Send + 'static,
    {
        let (bus, (requests, inbox)) = (Bus::default(), mpsc::unbounded_channel());
        let (closer, work) = (Closer(bus.clone()), work(bus.clone(), inbox));
        let task = async move {
            let _closer = closer;
            work.await
        };
        let task =
            AbortOnDropHandle::new(tokio::spawn(task.instrument(tracing::info_span!("run", %id))));
        Self { folder: engine.store.folder(&id), id, bus, requests, task }
    }

    pub(super) fn with_log_in(self, folder: PathBuf) -> Self {
        Self { folder, ..self }
    }

    /// The run's id.
    pub fn id(&self) -> &RunId {
        &self.id
    }

    /// The run's events and log from their beginning, until this handle is done.
    pub fn events(&self) -> Events {
        Events::new(self.id.clone(), &self.folder, &self.bus)
    }

    /// A means of steering the run while it is waited for.
    pub fn control(&self) -> Control {
        Control(self.requests.clone())
    }

    /// Waits until the run is over, or can go no further, or has been let go of.
    pub async fn wait(self) -> Result<Status, Error> {
        crate::remote::link::joined(self.task).await
    }
}

/// Steers a [`Run`]. Once that is done, nothing has any effect.
#[derive(Debug, Clone)]
pub struct Control(mpsc::UnboundedSender<Request>);

impl Control {
    pub(super) fn send(&self, request: Request) {
        let _ = self.0.send(request);
    }

    /// Winds the job down and collects what it wrote. Before the job starts, deletes the pod.
    pub fn cancel(&self) {
        self.send(Request::Cancel);
    }

    /// What Ctrl-C means: before the job starts it deletes the pod, and afterwards it detaches.
    pub fn interrupt(&self) {
        self.send(Request::Interrupt);
    }

    /// Lets go of the run, so that [`Run::wait`] returns as soon as another driver can
    /// take over.
    pub fn detach(&self) {
        self.send(Request::Yield);
    }
}
