//! Waits for a pod to answer: asks its provider, dials it and reads its console, side by side.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::work::Contact;
use super::{Effects, Subject};
use crate::contract::{Endpoint, PodState, TransportError};
use crate::ids::PodId;
use crate::kit::printable;
use crate::lifecycle::News;
use crate::remote::scripts::{BOOT_BANNER, BOOT_FAILED};
use crate::remote::workload::Fault;
use crate::report::DeleteReason;

const SECOND: Duration = Duration::from_secs(1);

/// A container that has been started this often without getting ready is in a loop.
const MOST_STARTS: usize = 3;

/// Whatever answers in a pod's place gets this many tries, over at least this long, to go away.
const REJECTIONS: (u32, Duration) = (5, Duration::from_secs(10));

/// The pause before the next look. It is a share of the time waited, so that the time which it
/// wastes is small beside that.
fn pace(waited: Duration, longest: Duration) -> Duration {
    (waited / 8).clamp(Duration::from_millis(20), longest)
}

impl Effects {
    #[tracing::instrument(skip_all, fields(pod = %subject.pod.id))]
    pub(super) async fn boot(&self, subject: &Subject<'_>, first: bool) -> News {
        *self.contact.lock().await = Contact::default();
        let _booting = self.run.crowd.boot();
        let (found, endpoint) = watch::channel(subject.pod.endpoint.clone());
        tokio::select! {
            biased;
            news = self.dial(subject, first, endpoint) => news,
            news = self.poll(&subject.pod.id, &found) => news,
            news = self.read_console(&subject.pod.id, first) => news,
        }
    }

    /// Waits for `least`, and then for as long as `times` the crowd's pause. That is read
    /// again and again, since the crowd may thin out meanwhile.
    async fn give_way(&self, least: Duration, times: u32) {
        let (began, longest) = (Instant::now(), self.run.record.spec.boot_timeout / 8);
        if !least.is_zero() {
            sleep(least).await;
        }
        while began.elapsed() < self.run.crowd.pause().min(longest) * times {
            sleep(SECOND).await;
        }
    }

    async fn poll(&self, pod: &PodId, found: &watch::Sender<Option<Endpoint>>) -> News {
        let began = Instant::now();
        self.give_way(Duration::ZERO, 1).await;
        loop {
            let mut pause = pace(began.elapsed(), 5 * SECOND).max(Duration::from_millis(100));
            match self.look(pod).await {
                News::Seen(info) => {
                    match &info.state {
                        PodState::Stopped | PodState::Failed(_) | PodState::Dead(_) => {
                            return News::Seen(info);
                        }
                        PodState::Unplaced | PodState::Active => {}
                        PodState::Starting => pause = pause.min(SECOND),
                        PodState::Reachable(endpoint) => {
                            found.send_if_modified(|known| {
                                known.replace(endpoint.clone()).as_ref() != Some(endpoint)
                            });
                            pause = pause.max(2 * SECOND);
                        }
                    }
                    self.tell(pod, News::Seen(info));
                }
                News::Unseen(error) => {
                    self.tell(pod, News::Waiting(error.to_string()));
                    pause = pause.max(SECOND);
                }
                news => return news,
            }
            self.give_way(pause, 1).await;
        }
    }

    async fn dial(
        &self,
        subject: &Subject<'_>,
        prove: bool,
        mut endpoints: watch::Receiver<Option<Endpoint>>,
    ) -> News {
        let (mut since, mut rejections) = (Instant::now(), 0);
        loop {
            let endpoint = endpoints.borrow_and_update().clone();
            let attempt = async {
                let Some(endpoint) = endpoint else { return std::future::pending().await };
                match self.workload.open(self.target(subject, endpoint.clone(), prove)).await {
                    Ok((session, greeting)) => {
                        *self.contact.lock().await =
                            Contact::open(subject.pod.id.clone(), endpoint, session);
                        return Some(News::Booted(greeting));
                    }
                    Err(Fault::Unfit(reason, detail)) => {
                        return Some(News::BootFailed(reason, detail));
                    }
                    Err(Fault::Link(TransportError::Rejected(cause))) => {
                        rejections += 1;
                        if rejections >= REJECTIONS.0 && since.elapsed() >= REJECTIONS.1 {
                            return Some(News::BootFailed(DeleteReason::LocalSsh, cause));
                        }
                        self.tell(&subject.pod.id, News::Waiting(cause));
                    }
                    Err(fault) => self.tell(&subject.pod.id, News::Waiting(fault.to_string())),
                }
                sleep(pace(since.elapsed(), SECOND)).await;
                None
            };
            tokio::select! {
                biased;
                news = attempt => if let Some(news) = news { return news },
                Ok(()) = endpoints.changed() => (since, rejections) = (Instant::now(), 0),
            }
        }
    }

    /// Only the console can say why a pod never answers.
    async fn read_console(&self, pod: &PodId, first: bool) -> News {
        let mut pause = (self.run.record.spec.boot_timeout / 3).min(4 * SECOND);
        loop {
            self.give_way(pause, 4).await;
            pause = (pause * 3 / 2).min(60 * SECOND);
            let Ok(console) = self.run.backend.provider.console(pod).await else { continue };
            let boots = Vec::from_iter(console.container.split(|line| line.contains(BOOT_BANNER)));
            let failure = boots
                .last()
                .into_iter()
                .copied()
                .flatten()
                .find_map(|line| Some(line.split_once(BOOT_FAILED)?.1));
            if let Some(cause) = failure {
                return News::BootFailed(DeleteReason::BootstrapFailed, printable(cause));
            }
            let last_words = Vec::from_iter(
                [console.system.last(), console.container.last()]
                    .into_iter()
                    .flatten()
                    .map(String::as_str),
            );
            let reason = printable(last_words.join("; ").as_bytes());
            if first && console.starts.max(boots.len() - 1) >= MOST_STARTS {
                return News::BootFailed(
                    DeleteReason::NotReady,
                    format!("its container keeps restarting: {reason}"),
                );
            }
            if !reason.is_empty() {
                self.tell(pod, News::Waiting(reason));
            }
        }
    }
}
