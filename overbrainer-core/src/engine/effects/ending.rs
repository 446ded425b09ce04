//! Deleting, parking and resuming a pod. None is believed until the provider shows it.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout};

use super::{Effects, Subject};
use crate::contract::{PodState, ProviderError};
use crate::ids::PodId;
use crate::lifecycle::{Mode, News, Pod};
use crate::remote::scripts::BACKSTOP_DELAY;
use crate::report::Obstacle;
use crate::units::elapsed;

/// How long a pod may take to clear its folder and note that it is released.
const RELEASE: Duration = Duration::from_secs(30);

/// How long the provider's own timer leaves a resumed pod for a download that no limit bounds.
const LONGEST_VISIT: Duration = Duration::from_secs(3600);

/// Paces the tries of one action, and says when to give up.
pub(crate) struct Patience {
    began: Instant,
    longest: Duration,
}

impl Patience {
    pub fn new(mode: Mode) -> Self {
        let seconds = match mode {
            Mode::Reconcile => 20,
            Mode::WithinLimits | Mode::Collect => 120,
            Mode::Background => 3600,
        };
        Self { began: Instant::now(), longest: Duration::from_secs(seconds) }
    }

    /// Waits before the next try. False if there is to be none.
    pub async fn pause(&mut self) -> bool {
        let waited = self.began.elapsed();
        if waited < self.longest {
            sleep((waited / 2).clamp(Duration::from_millis(200), Duration::from_secs(15))).await;
        }
        waited < self.longest
    }
}

impl Effects {
    pub(super) fn patience(&self) -> Patience {
        Patience::new(self.run.mode)
    }

    /// With `spent`, nothing in the job's folder is wanted, so the pod's own watchdog can be asked
    /// to do it if the provider will not.
    #[tracing::instrument(skip(self, spent))]
    pub(super) async fn delete(&self, id: &PodId, spent: Option<&Subject<'_>>) -> News {
        let release = async |subject| {
            let release = async { self.session(subject).await?.release().await };
            timeout(RELEASE, release).await.is_ok_and(|outcome| outcome.is_ok())
        };
        // A volume outlasts the pod, and would bill for the job's folder from now on.
        let mut released = match spent {
            Some(subject) if subject.on_volume() => release(subject).await,
            _ => false,
        };
        let mut patience = self.patience();
        loop {
            let refusal = self.run.backend.provider.delete(id).await.err();
            let queued_at = Instant::now();
            let turn = match refusal {
                None => self.run.crowd.confirmations.acquire().await.ok(),
                Some(_) => None,
            };
            patience.began += queued_at.elapsed();
            let news = self.look(id).await;
            drop(turn);
            let error = match news {
                News::Seen(info) => {
                    self.tell(id, News::Seen(info));
                    refusal
                }
                News::Unseen(error) => refusal.or(Some(error)),
                news => return news,
            };
            if let Some(subject) = spent.filter(|_| error.is_some() && !released) {
                released = release(subject).await;
            }
            let is_locked_out = matches!(
                error,
                Some(ProviderError::Unauthorized(_) | ProviderError::NotConfigured(_))
            );
            if is_locked_out || !patience.pause().await {
                let cause = error.map_or("it is still there".into(), |error| error.to_string());
                let message = format!("could not confirm that pod {id} was deleted: {cause}");
                return News::Blocked(if released {
                    Obstacle::LeftToWatchdog(message)
                } else {
                    Obstacle::Unconfirmed(message)
                });
            }
        }
    }

    #[tracing::instrument(skip(self))]
    pub(super) async fn park(&self, id: &PodId, not_before: Timestamp) -> News {
        self.clock.sleep_until(not_before).await;
        let (mut patience, mut accepted) = (self.patience(), false);
        loop {
            // Asked only until it is accepted, since a pod that is stopping may refuse to stop.
            let refusal =
                if accepted { None } else { self.run.backend.provider.park(id).await.err() };
            accepted = refusal.is_none();
            let error = match (self.look(id).await, refusal) {
                (News::Seen(info), _) if info.state == PodState::Stopped => {
                    return News::Seen(info);
                }
                (News::Seen(info), refusal) => {
                    self.tell(id, News::Seen(info));
                    if let Some(ProviderError::Refused(cause)) = refusal {
                        return News::ParkRefused(cause);
                    }
                    refusal
                }
                (News::Unseen(error), _) => Some(error),
                (news, _) => return news,
            };
            if error.as_ref().is_some_and(|error| !error.is_transient()) || !patience.pause().await
            {
                let cause = error.map_or("it still runs".into(), |error| error.to_string());
                return News::Blocked(Obstacle::Unconfirmed(format!(
                    "could not confirm that pod {id} was parked: {cause}"
                )));
            }
        }
    }

    #[tracing::instrument(skip_all, fields(pod = %pod.id))]
    pub(super) async fn resume(&self, pod: &Pod, not_before: Timestamp) -> News {
        self.clock.sleep_until(not_before).await;
        let now = self.clock.now();
        let backstop = match pod.parks_at().filter(|at| *at > now).and(pod.deadline()) {
            Some(deadline) => elapsed(now, deadline) + BACKSTOP_DELAY,
            None => self.run.record.spec.boot_timeout + LONGEST_VISIT,
        };
        let refusal = self.run.backend.provider.resume(&pod.id, backstop).await.err();
        let mut patience = Patience::new(Mode::Reconcile);
        loop {
            return match (self.look(&pod.id).await, &refusal) {
                (news @ (News::Gone | News::Blocked(_)), _) => news,
                (News::Seen(info), _) if !info.state.is_down() => News::Resumed,
                (_, Some(refusal)) => News::ResumeRefused(refusal.clone()),
                // A provider may show the old state for a moment.
                (News::Seen(_), None) if patience.pause().await => continue,
                (_, None) => News::Resumed,
            };
        }
    }
}
