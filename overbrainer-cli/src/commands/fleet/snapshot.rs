//! All that the server shows, taken at most once in a while.

use std::sync::Arc;
use std::time::{Duration, Instant};

use overbrainer_core::overview::{CostQuery, CostReport, Counters, Grouping, Overview};
use overbrainer_core::{Engine, Error, RunStatus};
use tokio::sync::Mutex;

/// One list in this time is a tenth of Runpod's hourly allowance, which runs need too.
const FRESH_FOR: Duration = Duration::from_secs(10);

const RECENT_RUNS: usize = 20;

pub struct Snapshot {
    pub overview: Overview,
    pub runs: Vec<RunStatus>,
    /// All spend, by day.
    pub spend: CostReport,
    pub counters: Counters,
}

/// A snapshot, or why there is none.
pub type Taken = Result<Arc<Snapshot>, String>;

#[derive(Clone)]
pub struct Cache {
    engine: Engine,
    last: Arc<Mutex<Option<(Instant, Taken)>>>,
}

impl Cache {
    pub fn new(engine: Engine) -> Self {
        Self { engine, last: Arc::default() }
    }

    /// Requests that come at once share one answer, and a failure is kept as long as a success.
    pub async fn get(self) -> Taken {
        // In a task of its own, so that a client that hangs up does not waste the provider's answer.
        let task = tokio::spawn(async move {
            let mut last = self.last.lock().await;
            if let Some((_, taken)) = last.as_ref().filter(|(at, _)| at.elapsed() < FRESH_FOR) {
                return taken.clone();
            }
            let taken = take(&self.engine).await.map(Arc::new).map_err(|error| error.to_string());
            *last = Some((Instant::now(), taken.clone()));
            taken
        });
        task.await.map_err(|error| error.to_string())?
    }
}

async fn take(engine: &Engine) -> Result<Snapshot, Error> {
    Ok(Snapshot {
        overview: engine.overview().await?,
        runs: engine.runs(RECENT_RUNS)?,
        spend: engine.spend(&CostQuery::new(Grouping::Day))?,
        counters: engine.counters()?,
    })
}
