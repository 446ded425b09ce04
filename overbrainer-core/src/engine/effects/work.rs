//! Work on a pod that answers, carried on over new connections when one is lost.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Effects, Subject};
use crate::contract::{Endpoint, PodState, TransportError};
use crate::ids::PodId;
use crate::lifecycle::{News, Work};
use crate::remote::scripts::BACKSTOP_DELAY;
use crate::remote::workload::{Fault, Session};
use crate::report::Obstacle;
use crate::units::elapsed;

/// How often work is tried that fails although the pod answers.
const TRIES: u32 = 3;

/// How often a connection may be lost in the work that comes before the job. After its start there
/// are results to wait for, and only the limits end the trying.
const LOSSES_BEFORE_THE_JOB: u32 = 30;

/// The way to the run's pod, shared by the actions that run side by side.
#[derive(Default)]
pub(super) struct Contact {
    /// Newer than the one in an action's copy of the state.
    endpoint: Option<(PodId, Endpoint)>,
    session: Option<Arc<dyn Session>>,
    is_lost: bool,
}

impl Contact {
    pub fn open(pod: PodId, endpoint: Endpoint, session: Arc<dyn Session>) -> Self {
        Self { endpoint: Some((pod, endpoint)), session: Some(session), is_lost: false }
    }
}

impl Effects {
    pub(super) async fn session(&self, subject: &Subject<'_>) -> Result<Arc<dyn Session>, Fault> {
        let mut contact = self.contact.lock().await;
        if contact.endpoint.as_ref().is_none_or(|(pod, _)| *pod != subject.pod.id) {
            let endpoint =
                subject.pod.endpoint.clone().map(|endpoint| (subject.pod.id.clone(), endpoint));
            *contact = Contact { endpoint, ..Contact::default() };
        }
        if let Some(session) = &contact.session {
            return Ok(session.clone());
        }
        let (_, endpoint) = contact
            .endpoint
            .clone()
            .ok_or_else(|| TransportError::Unreachable("it has no address yet".into()))?;
        let (session, _) = self.workload.open(self.target(subject, endpoint, false)).await?;
        if std::mem::take(&mut contact.is_lost) {
            self.reporter.notice("connected to the pod again".into());
        }
        Ok(contact.session.insert(session).clone())
    }

    #[tracing::instrument(skip(self, subject), fields(pod = %subject.pod.id))]
    pub(super) async fn work(&self, subject: &Subject<'_>, work: Work) -> News {
        let (mut failures, mut losses, mut worked_at) = (0, 0, Instant::now());
        loop {
            let began = Instant::now();
            let (session, outcome) = match self.session(subject).await {
                Ok(session) => {
                    (Some(session.clone()), self.attempt(subject, work, session.as_ref()).await)
                }
                Err(fault) => (None, Err(fault)),
            };
            let fault = match outcome {
                Ok(news) => return news,
                Err(Fault::LocalDiskFull(cause)) => {
                    return News::Blocked(Obstacle::LocalDiskFull(cause));
                }
                Err(fault) => fault,
            };
            tracing::debug!(%fault);
            if session.is_some() && began.elapsed() > Duration::from_secs(60) {
                (failures, worked_at) = (0, Instant::now());
            } else if session.is_some() && losses == 0 {
                worked_at = Instant::now();
            }
            let is_link = matches!(fault, Fault::Link(_));
            *(if is_link { &mut losses } else { &mut failures }) +=
                u32::from(!is_link || session.is_some());
            // A pod that went down explains any fault, so that is looked into first.
            if let Some(news) = self.recover(subject, session, &fault).await {
                return news;
            }
            let (cause, is_hopeless) = (fault.to_string(), failures >= TRIES);
            match work {
                // The sender has tried each part again already.
                Work::Upload if failures > 0 || losses >= LOSSES_BEFORE_THE_JOB => {
                    return News::LaunchFailed(cause);
                }
                Work::StandBy if losses >= LOSSES_BEFORE_THE_JOB => {
                    return News::LaunchFailed(cause);
                }
                Work::StandBy | Work::Start if is_hopeless => return News::LaunchFailed(cause),
                Work::Arm(_) if is_hopeless || losses >= LOSSES_BEFORE_THE_JOB => {
                    return News::ArmingFailed(cause);
                }
                Work::Watch | Work::Collect if is_hopeless => {
                    return News::Blocked(Obstacle::Collection(cause));
                }
                _ => {
                    sleep(
                        (worked_at.elapsed() / 2)
                            .clamp(Duration::from_millis(100), Duration::from_secs(10)),
                    )
                    .await
                }
            }
        }
    }

    async fn attempt(
        &self,
        subject: &Subject<'_>,
        work: Work,
        session: &dyn Session,
    ) -> Result<News, Fault> {
        Ok(match work {
            Work::Arm(orders) => {
                // First, or the provider would stop a pod whose watchdog lets the job run on.
                if let Some(end) = subject.pod.deadline().filter(|_| subject.pod.has_grant()) {
                    let (provider, mut patience) = (&self.run.backend.provider, self.patience());
                    let backstop = || elapsed(self.clock.now(), end) + BACKSTOP_DELAY;
                    while let Err(error) = provider.postpone(&subject.pod.id, backstop()).await {
                        if !error.is_transient() || !patience.pause().await {
                            return Err(Fault::Failed(error.to_string()));
                        }
                    }
                }
                session.arm(orders).await.map(|()| News::Armed(orders))?
            }
            Work::Upload => {
                let time_left = subject.pod.wind_down_at().map(|at| elapsed(self.clock.now(), at));
                session.upload(time_left).await.map(|()| News::Uploaded)?
            }
            Work::StandBy => loop {
                let spec = &self.run.record.spec;
                let patience = spec.boot_timeout.min(spec.retrieve_grace);
                sleep((patience / 4).clamp(Duration::from_millis(100), Duration::from_secs(5)))
                    .await;
                session.beat().await?;
            },
            Work::Start => {
                session.start(self.lineup(subject).as_ref()).await.map(|()| News::Started)?
            }
            Work::Watch => {
                let tell = |news| self.tell(&subject.pod.id, news);
                let end = session.watch(&|time| tell(News::Backlog(time))).await?;
                session.ended_at().map(News::EndedAt).into_iter().for_each(tell);
                News::JobEnded(end)
            }
            Work::Cancel(cause) => session.cancel(cause).await.map(|()| News::CancelSent)?,
            Work::Collect => News::Collected(session.collect().await?),
        })
    }

    /// Drops a session that failed, and asks the provider where the pod is now. Returns the news
    /// if it no longer runs. A provider that cannot be asked changes nothing: the pod may well
    /// answer where it did.
    async fn recover(
        &self,
        subject: &Subject<'_>,
        failed: Option<Arc<dyn Session>>,
        fault: &Fault,
    ) -> Option<News> {
        let id = &subject.pod.id;
        let mut contact = self.contact.lock().await;
        contact
            .session
            .take_if(|session| failed.is_some_and(|failed| Arc::ptr_eq(session, &failed)));
        match self.look(id).await {
            News::Seen(info) if info.state.is_down() => {
                *contact = Contact::default();
                return Some(News::Seen(info));
            }
            News::Seen(info) => {
                if let PodState::Reachable(endpoint) = &info.state {
                    contact.endpoint = Some((id.clone(), endpoint.clone()));
                }
                self.tell(id, News::Seen(info));
            }
            News::Unseen(_) => {}
            news => return Some(news),
        }
        if matches!(fault, Fault::Link(_))
            && contact.session.is_none()
            && !std::mem::replace(&mut contact.is_lost, true)
        {
            self.reporter.notice(format!("lost the connection to the pod ({fault}); trying again"));
        }
        None
    }
}
