//! Plans for a queue as it changes.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::broadcast::{self, error::RecvError};
use tokio_util::task::AbortOnDropHandle;

use super::Source;
use crate::engine::{Engine, Error};
use crate::planner::{Bounds, Wishlist};

/// How many updates a subscriber may fall behind before it misses the oldest.
const BACKLOG: usize = 64;

/// A new wishlist, or why there is none at the moment.
pub type Update = Result<Arc<Wishlist>, Arc<Error>>;

/// A subscription to the wishlists of a queue. The polling ends when the last one is dropped.
pub struct Watch {
    updates: broadcast::Receiver<Update>,
    /// The newest update. Whoever sends or subscribes holds its lock, so none is seen twice or missed.
    latest: Arc<Mutex<Option<Update>>>,
    /// What was in force when this subscription began.
    first: Option<Update>,
    poller: Arc<AbortOnDropHandle<()>>,
}

impl Watch {
    /// Another subscription, which begins with the newest update.
    pub fn subscribe(&self) -> Self {
        let latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        Self {
            updates: self.updates.resubscribe(),
            latest: self.latest.clone(),
            first: latest.clone(),
            poller: self.poller.clone(),
        }
    }

    /// The next update that differs from the last; `None` only if the source panicked. A subscriber
    /// that is more than 64 behind misses the oldest. Dropping the future loses none.
    pub async fn next(&mut self) -> Option<Update> {
        if let Some(first) = self.first.take() {
            return Some(first);
        }
        loop {
            match self.updates.recv().await {
                Ok(update) => return Some(update),
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return None,
            }
        }
    }
}

fn is_same(earlier: &Update, later: &Update) -> bool {
    match (earlier, later) {
        (Ok(earlier), Ok(later)) => earlier == later,
        (Err(earlier), Err(later)) => earlier.to_string() == later.to_string(),
        _ => false,
    }
}

impl Engine {
    /// Plans for `source` now, and again after each pause of `interval`. A failure is an update like
    /// any other, and does not end the watch. It must be called within a Tokio runtime.
    pub fn watch(
        &self,
        source: impl Source + 'static,
        bounds: Bounds,
        interval: Duration,
    ) -> Watch {
        let (sender, updates) = broadcast::channel(BACKLOG);
        let latest = Arc::new(Mutex::new(None));
        let (engine, shared) = (self.clone(), latest.clone());
        let poller = tokio::spawn(async move {
            loop {
                let planned = async { engine.wishlist(&source.jobs().await?, bounds).await };
                let update = planned.await.map(Arc::new).map_err(Arc::new);
                {
                    let mut latest = shared.lock().unwrap_or_else(PoisonError::into_inner);
                    if !latest.as_ref().is_some_and(|latest| is_same(latest, &update)) {
                        *latest = Some(update.clone());
                        let _ = sender.send(update);
                    }
                }
                tokio::time::sleep(interval).await;
            }
        });
        Watch { updates, latest, first: None, poller: Arc::new(AbortOnDropHandle::new(poller)) }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;
    use crate::planner::{Job, QueueError};

    /// Holds so many jobs at each poll in turn, or fails.
    struct Script(&'static [Option<usize>], AtomicUsize);

    #[async_trait::async_trait]
    impl Source for Script {
        async fn jobs(&self) -> Result<Vec<Job>, QueueError> {
            let turn = self.1.fetch_add(1, Ordering::Relaxed).min(self.0.len() - 1);
            let count = self.0[turn].ok_or_else(|| QueueError::new("down"))?;
            Ok(vec![Job::new("job", "local", Default::default()); count])
        }
    }

    async fn pods(watch: &mut Watch) -> Option<u64> {
        watch.next().await.unwrap().ok().map(|list| list.pods[0].count)
    }

    #[tokio::test(start_paused = true)]
    async fn each_subscriber_gets_each_change_and_a_failure_ends_nothing() {
        let home = tempfile::tempdir().unwrap();
        let changing = Script(&[Some(1), Some(1), None, None, Some(2)], AtomicUsize::new(0));
        let fixed = vec![Job::new("job", "local", Default::default())];
        let both: Vec<Box<dyn Source>> = vec![Box::new(changing), Box::new(fixed)];
        let engine = Engine::open_at(home.path()).unwrap();
        let mut first = engine.watch(both, Bounds::default(), Duration::from_secs(30));
        assert_eq!(pods(&mut first).await, Some(2));
        let mut late = first.subscribe();
        assert_eq!([pods(&mut first).await, pods(&mut first).await], [None, Some(3)]);
        drop(first);
        for expected in [Some(2), None, Some(3)] {
            assert_eq!(pods(&mut late).await, expected);
        }
        assert!(tokio::time::timeout(Duration::from_secs(300), late.next()).await.is_err());
    }
}
