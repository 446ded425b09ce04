//! The engine's calls for the fleet view.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;

use super::{Engine, Error, FoundPod, Inventory, Standing};
use crate::contract::ProviderError;
use crate::ids::RunId;
use crate::overview::join::{self, Known};
use crate::overview::prices::Prices;
use crate::overview::{
    CostQuery, CostReport, Counters, Entry, FleetMachine, FleetPod, Group, Overview, Resources,
    Settings, UnknownProvider,
};
use crate::report::RunStatus;
use crate::store::Heading;

type SweepNames = BTreeMap<RunId, Option<String>>;

fn group(run: &Heading, sweeps: &SweepNames) -> Group {
    match &run.sweep {
        Some(id) => Group { id: id.clone(), name: sweeps.get(id).cloned().flatten(), sweep: true },
        None => Group { id: run.id.clone(), name: run.name.clone(), sweep: false },
    }
}

impl Engine {
    /// Asks every provider for its pods, and joins them with the runs and sweeps on record. It
    /// changes nothing.
    pub async fn overview(&self) -> Result<Overview, Error> {
        let at = self.clock.now();
        let machines = join_all(self.backends.values().map(|backend| backend.provider.machines()));
        let (inventory, machines) = tokio::join!(self.pods(), machines);
        let mut inventory = inventory?;
        let (runs, sweeps, names) = (self.runs(0)?, self.sweeps(0)?, self.store.sweep_names()?);
        self.add_unlisted(&mut inventory, &runs).await;
        let (foreign, ours): (Vec<_>, Vec<_>) =
            inventory.pods.into_iter().partition(|found| !found.standing.is_ours());

        let (mut pods, mut prices) = (Vec::new(), Prices::default());
        for mut found in ours {
            let known = self.known(&found, &names)?;
            if found.pod.price.is_none() && found.pod.state.bills() {
                let provider = (found.provider.as_str(), &*self.backend(&found.provider)?.provider);
                let job = known.as_ref().map(|known| &known.spec);
                found.pod.price = prices.look_up(provider, &found.pod, job).await;
            }
            found.pod.price = found.pod.price.or_else(|| known.as_ref()?.price_of(&found.pod));
            pods.push(join::describe(found, known, &sweeps));
        }
        pods.sort_by(|a, b| a.name.cmp(&b.name));

        let settings = self.settings()?;
        let (mut nodes, mut unknown_nodes) = (Vec::new(), BTreeMap::new());
        for (provider, machines) in self.backends.keys().zip(machines) {
            let describe = |machine| FleetMachine::new(provider, machine, &settings.config);
            match machines {
                Ok(machines) => nodes.extend(machines.into_iter().map(describe)),
                // A provider that cannot be asked at all is reported once.
                Err(_) if inventory.errors.iter().any(|(name, _)| name == provider) => {}
                Err(error) => _ = unknown_nodes.insert(provider.clone(), error),
            }
        }
        nodes.sort_by(|a, b| a.machine.name.cmp(&b.machine.name));

        let (unknown, not_configured) = self.unasked(inventory.errors, &runs);
        Ok(Overview {
            at,
            pending: join::pending(&runs, &sweeps, &pods),
            foreign_pods: foreign.len(),
            total_per_hour: pods.iter().map(|pod| pod.cost_per_hour).sum(),
            total_is_complete: unknown.is_empty() && pods.iter().all(FleetPod::is_priced),
            pods,
            unknown,
            not_configured,
            nodes,
            unknown_nodes,
            settings,
        })
    }

    /// A list may lag behind a new pod, so one that a driver is working with is asked for by id.
    async fn add_unlisted(&self, inventory: &mut Inventory, runs: &[RunStatus]) {
        let driven = runs.iter().filter(|run| run.driven);
        let nodes = driven.flat_map(|run| run.nodes.iter().map(move |node| (run, node)));
        for (run, node) in Vec::from_iter(nodes) {
            let (Some(pod), Some(backend)) = (&node.pod, self.backends.get(&run.provider)) else {
                continue;
            };
            if pod.state == crate::PodFate::Deleted
                || inventory.errors.iter().any(|(provider, _)| *provider == run.provider)
                || inventory.pods.iter().any(|found| found.pod.id == pod.id)
            {
                continue;
            }
            let provider = run.provider.clone();
            match backend.provider.inspect(&pod.id).await {
                Ok(pod) => inventory.pods.extend(pod.map(|pod| FoundPod {
                    provider,
                    pod,
                    run: Some(run.id.clone()),
                    standing: Standing::Driven,
                })),
                Err(error) => inventory.errors.push((provider, error)),
            }
        }
    }

    fn known(&self, found: &FoundPod, sweeps: &SweepNames) -> Result<Option<Known>, Error> {
        let run = found.run.as_ref().filter(|_| found.standing != Standing::Unrecorded);
        let record = run.map(|run| self.store.record(run)).transpose()?.flatten();
        Ok(record.map(|record| Known {
            status: self.summarise(&record.heading, &record.state).seen_from(&found.pod.id),
            group: group(&record.heading, sweeps),
            offer: record.state.pod(&found.pod.id).map(|pod| pod.intent.offer.clone()),
            spec: record.spec,
        }))
    }

    /// The providers whose pods are unknown, and those that were never set up and so have none.
    fn unasked(
        &self,
        mut errors: Vec<(String, ProviderError)>,
        runs: &[RunStatus],
    ) -> (Vec<UnknownProvider>, Vec<String>) {
        let in_use = BTreeSet::from_iter(runs.iter().map(|run| &run.provider));
        errors.extend(in_use.iter().filter_map(|name| {
            let error = self.backend(name).err()?;
            Some((name.to_string(), ProviderError::NotConfigured(error.to_string())))
        }));
        let (mut unknown, mut not_configured) = (Vec::new(), Vec::new());
        for (provider, error) in errors {
            if matches!(error, ProviderError::NotConfigured(_)) && !in_use.contains(&provider) {
                not_configured.push(provider);
            } else {
                let there = runs.iter().filter(|run| run.provider == provider);
                let recorded_per_hour = there.map(|run| run.cost_per_hour).sum();
                unknown.push(UnknownProvider { provider, error, recorded_per_hour });
            }
        }
        (unknown, not_configured)
    }

    /// The names of the providers that are [in use](crate::Provider::is_in_use).
    pub fn providers_in_use(&self) -> impl Iterator<Item = &str> {
        let in_use = self.backends.iter().filter(|(_, backend)| backend.provider.is_in_use());
        in_use.map(|(name, _)| name.as_str())
    }

    fn settings(&self) -> Result<Settings, Error> {
        Ok(Settings {
            home: self.home().into(),
            providers: self.providers_in_use().map(String::from).collect(),
            overhead: Resources::OVERHEAD,
            config: self.config()?,
        })
    }

    /// The spend on record, of every pod that any run has had. No provider is asked.
    pub fn spend(&self, query: &CostQuery) -> Result<CostReport, Error> {
        Ok(CostReport::new(&self.entries()?, query, BTreeMap::new()))
    }

    /// [`spend`](Self::spend), beside the bill of each provider at which money was spent. A bill
    /// that cannot be had is reported as unknown, and is no error.
    pub async fn cost(&self, query: &CostQuery) -> Result<CostReport, Error> {
        let entries = self.entries()?;
        let bills = join_all(self.backends.iter().map(async |(name, backend)| {
            let there = entries.iter().filter(|entry| entry.provider == *name);
            let from = there.filter_map(|entry| entry.paid_from(query)).min()?;
            Some((name.clone(), backend.provider.bill(from).await.transpose()?))
        }))
        .await;
        Ok(CostReport::new(&entries, query, bills.into_iter().flatten().collect()))
    }

    fn entries(&self) -> Result<Vec<Entry>, Error> {
        let (now, sweeps) = (self.clock.now(), self.store.sweep_names()?);
        let mut entries = Vec::new();
        for (run, state) in self.store.list(usize::MAX, |run, state| (run, state))?.iter().rev() {
            entries.extend(state.charges(now).map(|charge| Entry {
                provider: run.provider.clone(),
                group: group(run, &sweeps),
                charge,
            }));
        }
        Ok(entries)
    }

    /// Counts from the events on record, so they are the same in every process.
    pub fn counters(&self) -> Result<Counters, Error> {
        Ok(self.store.counters()?)
    }
}
