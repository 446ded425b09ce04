//! The pods that providers really have, set beside the run store, and the clean-up of both.

use futures_util::future::join_all;
use serde::Serialize;

use super::attach::Meanwhile;
use super::effects::Patience;
use super::{Engine, Error};
use crate::contract::{PodInfo, ProviderError};
use crate::ids::RunId;
use crate::lifecycle::Mode;
use crate::report::RunStatus;

/// A pod that a provider lists.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FoundPod {
    /// The provider's name.
    pub provider: String,
    /// What the provider says of it.
    #[serde(flatten)]
    pub pod: PodInfo,
    /// The run that made it, by its marker.
    pub run: Option<RunId>,
    /// What it is to us.
    pub standing: Standing,
}

/// What a pod is to this run store.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Standing {
    /// Its run has a driver.
    Driven,
    /// Its run is open, and has no driver.
    Unattended,
    /// Its run has no use for it, and it holds no results.
    Leftover,
    /// overbrainer made it, but this store has no record of it. It may be another machine's.
    Unrecorded,
    /// overbrainer did not make it, and never touches it.
    Foreign,
    /// It has the name of a pod of a run on record, but no marker. It is never touched either.
    Namesake,
}

impl Standing {
    /// Whether overbrainer made the pod.
    pub fn is_ours(self) -> bool {
        !matches!(self, Self::Foreign | Self::Namesake)
    }
}

/// The pods of every registered provider.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Inventory {
    /// The pods, by provider and then by name.
    pub pods: Vec<FoundPod>,
    /// The providers that could not be asked, so that their pods are unknown.
    pub errors: Vec<(String, ProviderError)>,
}

/// What [`Engine::gc`] did and left.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Cleanup {
    /// The pods that were seen to go.
    pub deleted: Vec<FoundPod>,
    /// The pods of ours that remain.
    pub left: Inventory,
    /// The pods that are [`Standing::Namesake`], and were left alone.
    pub namesakes: Vec<FoundPod>,
    /// The runs that are still open.
    pub open_runs: Vec<RunStatus>,
}

impl Engine {
    /// Asks every provider for its pods.
    pub async fn pods(&self) -> Result<Inventory, Error> {
        let listings =
            join_all(self.backends.values().map(|backend| backend.provider.list())).await;
        let mut inventory = Inventory::default();
        for (provider, listing) in self.backends.keys().zip(listings) {
            match listing {
                Ok(mut pods) => {
                    pods.sort_by(|a, b| a.name.cmp(&b.name));
                    for pod in pods {
                        inventory.pods.push(self.identify(provider, pod)?);
                    }
                }
                Err(error) => inventory.errors.push((provider.clone(), error)),
            }
        }
        Ok(inventory)
    }

    /// The record is read after the pod was seen, so it knows at least of that pod's create call.
    fn identify(&self, provider: &str, pod: PodInfo) -> Result<FoundPod, Error> {
        let run = pod.marker.as_ref().and_then(|marker| marker.owner_of(&pod.name));
        let record = run.as_ref().map(|run| self.store.record(run)).transpose()?;
        let standing =
            match record.map(|record| record.filter(|record| record.state.vouches_for(&pod))) {
                None if self.is_named_by_a_run(&pod)? => Standing::Namesake,
                None => Standing::Foreign,
                Some(None) => Standing::Unrecorded,
                Some(Some(record)) if record.state.disowns(&pod.id) => Standing::Leftover,
                Some(Some(record)) if self.summarise(&record.heading, &record.state).driven => {
                    Standing::Driven
                }
                Some(Some(_)) => Standing::Unattended,
            };
        Ok(FoundPod { provider: provider.into(), pod, run, standing })
    }

    fn is_named_by_a_run(&self, pod: &PodInfo) -> Result<bool, Error> {
        Ok(pod.name.run().map(|run| self.store.record(&run)).transpose()?.flatten().is_some())
    }

    /// Brings every run without a driver up to date, and deletes the pods of ours that hold
    /// nothing of value. With `force`, [`Standing::Unrecorded`] pods go too, whatever they hold.
    pub async fn gc(&self, force: bool) -> Result<Cleanup, Error> {
        let Inventory { pods, errors } = self.pods().await?;
        let abandoned = self
            .runs(0)?
            .into_iter()
            .filter(|run| !run.driven && self.backends.contains_key(&run.provider));
        let reconciling = abandoned
            .map(|run| self.join(&run.id, Mode::Reconcile, Meanwhile::Leave, None, None).wait());
        join_all(reconciling).await.into_iter().try_for_each(|outcome| outcome.map(drop))?;

        let (ours, mut namesakes): (Vec<_>, Vec<_>) =
            pods.into_iter().partition(|found| found.standing.is_ours());
        namesakes.retain(|found| found.standing == Standing::Namesake);
        let fates = join_all(ours.iter().map(|found| self.sweep(found, force))).await;
        let mut cleanup = Cleanup {
            deleted: Vec::new(),
            left: Inventory { pods: Vec::new(), errors },
            namesakes,
            open_runs: self.runs(0)?,
        };
        for (found, fate) in ours.into_iter().zip(fates) {
            match fate {
                Ok(None) => cleanup.deleted.push(found),
                Ok(Some(left)) => cleanup.left.pods.push(left),
                Err(Error::Provider(error)) => {
                    cleanup.left.errors.push((found.provider.clone(), error));
                    cleanup.left.pods.push(found);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(cleanup)
    }

    /// Deletes a pod if it may go, and returns it as it then is.
    async fn sweep(&self, found: &FoundPod, force: bool) -> Result<Option<FoundPod>, Error> {
        let (provider, id) = (&self.backend(&found.provider)?.provider, &found.pod.id);
        let mut patience = Patience::new(Mode::Reconcile);
        let mut asked = false;
        loop {
            let Some(pod) = provider.inspect(id).await? else { return Ok(None) };
            let found = self.identify(&found.provider, pod)?;
            let may_go = found.standing == Standing::Leftover
                || (force && found.standing == Standing::Unrecorded);
            if !may_go || (asked && !patience.pause().await) {
                return Ok(Some(found));
            }
            provider.delete(id).await?;
            asked = true;
        }
    }
}
