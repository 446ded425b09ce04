//! The pods that a queue of jobs calls for.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Bounds, Catalog, Misfit, PodSize};
use crate::contract::Needs;
use crate::spec::JobSpec;
use crate::units::{Rate, Usd};

/// A job that waits for pods.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Job {
    /// What it is reported as.
    pub name: String,
    /// The name of the provider whose sizes it gets.
    pub provider: String,
    /// What it needs of each pod.
    pub needs: Needs,
    /// How many pods it needs at once. Zero counts as one.
    pub nodes: u32,
    /// How many such jobs there are. Each can get its pods without the others.
    pub copies: u32,
}

impl Job {
    /// One job on one pod.
    pub fn new(name: impl Into<String>, provider: impl Into<String>, needs: Needs) -> Self {
        Self { name: name.into(), provider: provider.into(), needs, nodes: 1, copies: 1 }
    }

    /// The job of a job file, once for each combination of its matrix.
    pub fn from_spec(name: impl Into<String>, spec: &JobSpec) -> Self {
        let copies = spec.combinations().try_into().unwrap_or(u32::MAX);
        Self { copies, nodes: spec.nodes, ..Self::new(name, &spec.provider, spec.into()) }
    }
}

/// The pods to rent for a queue, and the jobs that get none.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Wishlist {
    /// By provider, then by id.
    pub pods: Vec<Wish>,
    /// In the order of the queue.
    pub unsatisfied: Vec<Unsatisfied>,
}

/// Some pods of one size.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Wish {
    /// The name of its provider.
    pub provider: String,
    /// The size. Pods that differ only in their disks are listed together, as the first of them.
    pub size: Arc<PodSize>,
    /// How many.
    pub count: u64,
}

/// A job that gets no pods.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Unsatisfied {
    /// Its name.
    pub job: String,
    /// How many of its copies get none.
    pub copies: u32,
    /// Why.
    pub reason: Reason,
    /// The size that it would get but for a limit, or else the one that lacks least.
    pub nearest: Option<Arc<PodSize>>,
}

/// Why a job gets no pods.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Reason {
    /// No size fits it.
    #[error(transparent)]
    Misfit(Misfit),
    /// Its nodes alone are more than `max_pods`.
    #[error("it needs {nodes} pods, above `max_pods` of {max_pods}")]
    TooManyPods {
        /// Its nodes.
        nodes: u32,
        /// The bound.
        max_pods: u32,
    },
    /// Its nodes alone cost more than `max_fleet_price`.
    #[error("it costs {price}, above `max_fleet_price` of {max_fleet_price}")]
    TooDear {
        /// The least that its nodes cost together.
        price: Rate,
        /// The bound.
        max_fleet_price: Rate,
    },
    /// The jobs before it leave too few of `max_pods`.
    #[error("the jobs before it leave too little of `max_pods`")]
    NoPodsLeft,
    /// The jobs before it leave too little of `max_fleet_price`.
    #[error("the jobs before it leave too little of `max_fleet_price`")]
    NoMoneyLeft,
}

impl Wish {
    /// The compute price of all of these pods.
    pub fn price(&self) -> Rate {
        self.size.price.times(self.count)
    }
}

impl Wishlist {
    /// Gives each job in turn the size that a run of it would try first, while `bounds` leave room.
    /// A job that gets none does not hold up those after it.
    pub fn plan(jobs: &[Job], catalog: &Catalog, bounds: Bounds) -> Self {
        Self::gather(jobs.iter().map(|job| (job, Ok(catalog))), bounds)
    }

    /// The compute price of all pods.
    pub fn price(&self) -> Rate {
        self.pods.iter().map(Wish::price).sum()
    }

    /// Plans each job with a catalog of its own. An `Err` is one of sizes that are known to be too
    /// small, and serves only to name the nearest.
    pub(crate) fn gather<'a>(
        jobs: impl Iterator<Item = (&'a Job, Result<&'a Catalog, &'a Catalog>)>,
        bounds: Bounds,
    ) -> Self {
        let (mut room, mut unsatisfied) = (bounds, Vec::new());
        // By address, since comparing sizes for each job would take longer than choosing them.
        let mut counts = BTreeMap::new();
        for (turn, (job, catalog)) in jobs.enumerate().filter(|(_, (job, _))| job.copies > 0) {
            let (Ok(sizes) | Err(sizes)) = catalog;
            let nodes = job.nodes.max(1);
            let chosen = match catalog {
                Ok(catalog) => choose(&job.needs, nodes, catalog, bounds),
                Err(smaller) => {
                    let misfit = Misfit::TooLarge(super::misfit::describe(&job.needs));
                    Err((Reason::Misfit(misfit), smaller.nearest(&job.needs)))
                }
            };
            let (copies, reason, nearest) = match chosen {
                Ok(place) => {
                    let size = &sizes.sizes[place];
                    let served = room.take_groups(job.copies, nodes, size.offer.price);
                    if served > 0 {
                        let key = (Arc::as_ptr(size), job.provider.as_str());
                        let (_, _, count) = counts.entry(key).or_insert((turn, size, 0_u64));
                        *count = count.saturating_add(u64::from(served) * u64::from(nodes));
                    }
                    let has_pods = room.max_pods.is_none_or(|pods| pods >= nodes);
                    let reason = if has_pods { Reason::NoMoneyLeft } else { Reason::NoPodsLeft };
                    (job.copies - served, reason, Some(place))
                }
                Err((reason, nearest)) => (job.copies, reason, nearest),
            };
            if copies > 0 {
                let nearest = nearest.map(|place| sizes.sizes[place].clone());
                unsatisfied.push(Unsatisfied { job: job.name.clone(), copies, reason, nearest });
            }
        }
        let mut counts = Vec::from_iter(counts);
        counts.sort_by_key(|(_, (turn, ..))| *turn);
        let wishes = counts.into_iter().map(|((_, provider), (_, size, count))| Wish {
            provider: provider.into(),
            size: size.clone(),
            count,
        });
        Self { pods: merged(wishes.collect()), unsatisfied }
    }
}

/// The place of a job's size if it had the fleet to itself, or why it has none and the nearest.
fn choose(
    needs: &Needs,
    nodes: u32,
    catalog: &Catalog,
    bounds: Bounds,
) -> Result<usize, (Reason, Option<usize>)> {
    let each = |fleet: Rate| Usd::from_micros(fleet.hourly().micros() / u64::from(nodes));
    let share = bounds.max_fleet_price.map(each).map(Rate::per_hour);
    if let Some(place) = catalog.best(needs, needs.max_price.into_iter().chain(share).min()) {
        return match bounds.max_pods.filter(|max_pods| nodes > *max_pods) {
            Some(max_pods) => Err((Reason::TooManyPods { nodes, max_pods }, Some(place))),
            None => Ok(place),
        };
    }
    if let Some(max_fleet_price) = bounds.max_fleet_price
        && let Some(place) = catalog.least_dear(needs)
        && let price = catalog.sizes[place].offer.price
        && needs.max_price.is_none_or(|max_price| price <= max_price)
    {
        let price = price.times(nodes.into());
        return Err((Reason::TooDear { price, max_fleet_price }, Some(place)));
    }
    let (misfit, nearest) = catalog.misfit(needs);
    Err((Reason::Misfit(misfit), nearest))
}

/// One line for each size, though several catalogs hold it.
fn merged(mut wishes: Vec<Wish>) -> Vec<Wish> {
    fn key(wish: &Wish) -> impl Ord + use<'_> {
        let offer = &wish.size.offer;
        let gpus = offer.gpus().map(|gpus| gpus.count);
        (&wish.provider, &offer.gpu_type, gpus, offer.cpus, offer.memory, offer.price)
    }
    wishes.sort_by(|a, b| key(a).cmp(&key(b)));
    wishes.dedup_by(|next, kept| {
        let is_same = key(next) == key(kept);
        if is_same {
            kept.count = kept.count.saturating_add(next.count);
        }
        is_same
    });
    wishes
}
