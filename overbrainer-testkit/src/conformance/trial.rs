//! One run of a suite: it bounds each check, keeps the score, and deletes what was made.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use futures_util::future::join_all;
use overbrainer_core::{PodId, PodInfo, PodName, ProviderError, RunId, span};
use tokio::time::{Instant, sleep, timeout};

use super::pod::Pod;
use super::server::Server;
use super::{Breach, Contract, Report, Suite};

/// The least time that each step of the clean-up gets, however short the suite's patience.
const CLEAN_UP: Duration = Duration::from_secs(60);

/// The error of a check that does not apply, with the reason.
#[derive(Debug)]
pub(super) struct Moot(pub &'static str);

impl fmt::Display for Moot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

/// One look at something that is waited for.
pub(super) enum Look<T> {
    Done(T),
    /// What was seen instead.
    NotYet(String),
}

/// What the clean-up has to see gone.
#[derive(Default)]
pub(super) struct Made {
    pub pods: Vec<Pod>,
    /// The names of create calls that have not said whether they made a pod.
    pub unsettled: Vec<PodName>,
    pub runs: Vec<RunId>,
    /// Where a pod is only a folder on a machine, its deletion would not end these.
    pub servers: Vec<(Pod, Server)>,
}

pub(super) struct Trial<'a> {
    pub suite: &'a Suite,
    pub made: RefCell<Made>,
    report: RefCell<Report>,
    /// What the present check waits for, to explain a timeout.
    awaited: RefCell<String>,
}

impl<'a> Trial<'a> {
    pub fn new(suite: &'a Suite) -> Self {
        let (made, report, awaited) = Default::default();
        Self { suite, made, report, awaited }
    }

    /// Runs a check, unless it is to be skipped.
    pub async fn check(
        &self,
        contract: Contract,
        check: impl Future<Output = Result<()>>,
    ) -> Result<(), Breach> {
        let outcome = match self.suite.skipped.contains(&contract) {
            true => Err(anyhow!(Moot("it was skipped"))),
            false => self.bounded(self.time_for(contract), check).await,
        };
        match outcome.as_ref().err().and_then(|error| error.downcast_ref::<Moot>()) {
            Some(why) => self.report.borrow_mut().unchecked.insert(contract, why.to_string()),
            None => return self.judge(contract, outcome),
        };
        Ok(())
    }

    /// Runs a check whose value the later ones need.
    pub async fn require<T>(
        &self,
        contract: Contract,
        check: impl Future<Output = Result<T>>,
    ) -> Result<T, Breach> {
        self.judge(contract, self.bounded(self.time_for(contract), check).await)
    }

    fn time_for(&self, contract: Contract) -> Duration {
        let Suite { patience, job, .. } = self.suite;
        match contract {
            Contract::Offers => job.boot_timeout,
            _ if contract.boots() => *patience + job.boot_timeout,
            _ => *patience,
        }
    }

    fn judge<T>(&self, contract: Contract, outcome: Result<T>) -> Result<T, Breach> {
        let breach = |error| Breach { contract, seen: format!("{error:#}"), left: Vec::new() };
        let value = outcome.map_err(breach)?;
        self.report.borrow_mut().kept.insert(contract);
        Ok(value)
    }

    /// Turns a hang or a panic into an error, so that the clean-up always follows.
    async fn bounded<T>(&self, time: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.awaiting("a call has not returned");
        match timeout(time, AssertUnwindSafe(Box::pin(work)).catch_unwind()).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(panic)) => {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref::<&str>().copied());
                Err(anyhow!("a panic: {}", text.unwrap_or("it has no message")))
            }
            Err(_) => Err(anyhow!("after {}, {}", span(time), self.awaited.borrow())),
        }
    }

    /// Sets what to report if the check's time runs out from here on.
    pub fn awaiting(&self, state: impl ToString) {
        self.awaited.replace(state.to_string());
    }

    /// Looks until it is done or fails. The check's own time bounds it.
    pub async fn until<T>(&self, mut look: impl AsyncFnMut() -> Result<Look<T>>) -> Result<T> {
        let (began, before) = (Instant::now(), self.awaited.borrow().clone());
        loop {
            match look().await? {
                Look::Done(value) => {
                    self.awaiting(before);
                    return Ok(value);
                }
                Look::NotYet(state) => self.awaiting(state),
            }
            let pause = began.elapsed() / 4;
            sleep(pause.clamp(Duration::from_millis(40), Duration::from_secs(5))).await;
        }
    }

    /// Repeats a call to the provider through passing faults, as the engine does.
    pub async fn ask<T>(
        &self,
        method: &str,
        mut call: impl AsyncFnMut() -> Result<T, ProviderError>,
    ) -> Result<T> {
        self.until(async || match call().await {
            Ok(answer) => Ok(Look::Done(answer)),
            Err(error) if error.is_transient() => {
                Ok(Look::NotYet(format!("`{method}` still fails: {error}")))
            }
            Err(error) => Err(anyhow::Error::new(error).context(format!("`{method}` failed"))),
        })
        .await
    }

    pub async fn inspect(&self, pod: &PodId) -> Result<Option<PodInfo>> {
        self.ask("inspect", async || self.suite.provider.inspect(pod).await).await
    }

    pub async fn list(&self) -> Result<Vec<PodInfo>> {
        self.ask("list", async || self.suite.provider.list().await).await
    }

    pub async fn delete(&self, pod: &PodId) -> Result<()> {
        self.ask("delete", async || self.suite.provider.delete(pod).await).await
    }

    pub async fn see_gone(&self, pod: &PodId) -> Result<()> {
        self.until(async || {
            Ok(self.inspect(pod).await?.map_or(Look::Done(()), |info| {
                Look::NotYet(format!("`inspect` still shows the pod, as {:?}", info.state))
            }))
        })
        .await
    }

    /// Deletes all that was made, and gives the verdict.
    pub async fn conclude(&self, outcome: Result<(), Breach>) -> Result<Report, Breach> {
        let (left, causes): (Vec<_>, Vec<_>) = self.clean_up().await.into_iter().unzip();
        match (outcome, causes.first()) {
            (Ok(()), None) => Ok(self.report.take()),
            (Ok(()), Some(cause)) => {
                Err(Breach { contract: Contract::Delete, seen: format!("{cause:#}"), left })
            }
            (Err(breach), _) => Err(Breach { left, ..breach }),
        }
    }

    /// Returns the pods that may remain, each with the cause.
    async fn clean_up(&self) -> Vec<(PodName, anyhow::Error)> {
        let Made { pods, mut unsettled, runs, servers } = self.made.take();
        let time = self.suite.patience.max(CLEAN_UP);
        join_all(servers.iter().map(|(pod, it)| self.bounded(time, it.stop(self, pod)))).await;
        join_all(pods.iter().map(|pod| self.bounded(time, pod.vacate_volume(self)))).await;

        let mut ours = BTreeMap::from_iter(pods.into_iter().map(|pod| (pod.id, pod.request.name)));
        let rented = runs.iter().filter_map(|run| self.suite.engine.status(run).ok()?.pod);
        ours.extend(rented.map(|pod| (pod.id, pod.name)));
        if !unsettled.is_empty() || !runs.is_empty() {
            // Names hold a random run id, so no pod of anyone else's has one of these.
            let is_ours = |pod: &PodInfo| {
                let is_of = |run| pod.name.as_str().starts_with(&format!("overbrainer-{run}-"));
                unsettled.contains(&pod.name) || runs.iter().any(is_of)
            };
            let listed = self.bounded(time, self.list()).await.unwrap_or_default();
            ours.extend(listed.into_iter().filter(is_ours).map(|pod| (pod.id, pod.name)));
        }
        unsettled.retain(|name| !ours.values().any(|found| found == name));

        let remove = async |id| {
            // A refusal counts only if the pod remains.
            let refusal = self.bounded(time, self.delete(id)).await.err();
            let gone = self.bounded(self.suite.patience, self.see_gone(id)).await;
            gone.map_err(|error| refusal.unwrap_or(error))
        };
        let fates = join_all(ours.keys().map(remove)).await;
        let left = ours.values().zip(fates);
        let left = left.filter_map(|(name, fate)| Some((name.clone(), fate.err()?)));
        let unknown = || anyhow!("`create` may have made a pod that `list` does not show");
        left.chain(unsettled.into_iter().map(|name| (name, unknown()))).collect()
    }
}
