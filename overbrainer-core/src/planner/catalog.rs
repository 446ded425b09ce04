//! The one rule for which sizes fit a job, and in which order.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use super::misfit::{Misfit, describe};
use super::set::{Axis, Set};
use super::size::PodSize;
use crate::contract::{Accelerators, Needs, Offer};
use crate::spec::{GpuSpec, Label, Share, closest};
use crate::units::{Rate, Size, Usd};

/// Sizes, indexed for choosing among them many times.
pub struct Catalog {
    /// Those in stock first, and then by price.
    pub(super) sizes: Vec<Arc<PodSize>>,
    usable_memory: Share,
    labels: Vec<Option<Label>>,
    /// For each size, those that have fewer of the same GPU, if there are any.
    smaller: Vec<Option<Set>>,
    cpus: Axis,
    memory: Axis,
    disk: Axis,
    gpus: Axis,
    vram: Axis,
    /// Counts down from the highest price, so that cheaper is more.
    thrift: Axis,
    /// Matching names is slow, and a queue names few GPUs.
    matches: Mutex<BTreeMap<GpuSpec, Arc<Matches>>>,
}

/// What one GPU choice finds in a catalog.
struct Matches {
    /// The sizes with that model, in any number.
    model: Set,
    /// Those of them that have enough.
    enough: Set,
    unknown: Option<Misfit>,
}

fn thrift(price: Rate) -> u64 {
    u64::MAX - price.hourly().micros()
}

impl Catalog {
    /// A catalog in which jobs can use that share of each size's memory.
    pub fn new(sizes: impl IntoIterator<Item = impl Into<PodSize>>, usable_memory: Share) -> Self {
        let mut sizes = Vec::from_iter(sizes.into_iter().map(|size| Arc::new(size.into())));
        sizes.sort_by_key(|size: &Arc<PodSize>| (!size.offer.in_stock, size.total_price()));
        let offers = || sizes.iter().map(|size| &size.offer);
        let axis = |amount: fn(&Offer) -> Option<u64>| Axis::new(offers().map(amount));
        let gpus = axis(|offer| match &offer.accelerators {
            Accelerators::Unstated => None,
            Accelerators::None => Some(0),
            Accelerators::Gpus(gpus) => Some(gpus.count.into()),
        });
        Self {
            usable_memory,
            labels: offers().map(|offer| offer.gpus().map(Label::from)).collect(),
            smaller: smaller(&sizes),
            cpus: axis(|offer| offer.cpus.map(u64::from)),
            memory: axis(|offer| offer.memory.map(Size::bytes)),
            disk: axis(|offer| offer.disk.map(Size::bytes)),
            vram: axis(|offer| Some(offer.gpus().map_or(0, |gpus| gpus.vram.bytes()))),
            thrift: axis(|offer| Some(thrift(offer.price))),
            gpus,
            matches: Mutex::default(),
            sizes,
        }
    }

    /// The cheapest size, in stock or not.
    pub fn cheapest(&self) -> Option<&PodSize> {
        self.all().min_by_key(|size| size.total_price())
    }

    /// The size with that id, in any letter case. Of several, it is the cheapest.
    pub fn by_id(&self, id: &str) -> Option<&PodSize> {
        self.all().filter(|size| size.offer.goes_by(id)).min_by_key(|size| size.total_price())
    }

    fn all(&self) -> impl Iterator<Item = &PodSize> {
        self.sizes.iter().map(Arc::as_ref)
    }

    /// The sizes that fit, in the order to try them: by the job's order of GPU choices, then those
    /// in stock, then the cheapest. There is at least one.
    pub fn rank(&self, needs: &Needs) -> Result<Vec<&PodSize>, Misfit> {
        let mut is_ranked = vec![false; self.sizes.len()];
        let mut ranked = Vec::new();
        self.search(needs, needs.max_price, |place| {
            if !std::mem::replace(&mut is_ranked[place], true) {
                ranked.push(self.sizes[place].as_ref());
            }
            false
        });
        if ranked.is_empty() { Err(self.misfit(needs).0) } else { Ok(ranked) }
    }

    /// What a run tries.
    pub(crate) fn offers(&self, needs: &Needs) -> Result<Vec<Offer>, Misfit> {
        Ok(self.rank(needs)?.into_iter().map(|size| size.offer.clone()).collect())
    }

    /// The first of [`rank`](Self::rank) under that limit on the price.
    pub(super) fn best(&self, needs: &Needs, limit: Option<Rate>) -> Option<usize> {
        self.search(needs, limit, |_| true)
    }

    /// Goes through the sizes that fit, in order, to the first that is `taken`.
    fn search(
        &self,
        needs: &Needs,
        limit: Option<Rate>,
        mut taken: impl FnMut(usize) -> bool,
    ) -> Option<usize> {
        choices(needs).iter().find_map(|choice| {
            let mut fitting = self.matches(choice).enough.clone();
            self.demands(needs).for_each(|(axis, wanted)| fitting.keep(axis.at_least(wanted)));
            let mut affordable = limit.map(|limit| self.thrift.at_least(thrift(limit)).clone());
            affordable.iter_mut().for_each(|affordable| affordable.keep(&fitting));
            // More GPUs than were asked for are only for a model that does not come in fewer.
            let is_excess =
                |place: usize| self.smaller[place].as_ref().is_some_and(|set| set.meets(&fitting));
            let mut places = affordable.as_ref().unwrap_or(&fitting).places();
            places.find(|place| !is_excess(*place) && taken(*place))
        })
    }

    fn demands(&self, needs: &Needs) -> impl Iterator<Item = (&Axis, u64)> {
        let memory = needs.memory.map(|memory| self.usable_memory.whole_for(memory));
        [
            (&self.cpus, needs.cpus.map(u64::from)),
            (&self.memory, memory.map(Size::bytes)),
            (&self.disk, needs.disk.map(Size::bytes)),
        ]
        .into_iter()
        .filter_map(|(axis, wanted)| Some((axis, wanted?)))
    }

    fn matches(&self, choice: &GpuSpec) -> Arc<Matches> {
        let mut known = self.matches.lock().unwrap_or_else(PoisonError::into_inner);
        match known.get(choice) {
            Some(matches) => matches.clone(),
            None => known.entry(choice.clone()).or_insert(Arc::new(self.find(choice))).clone(),
        }
    }

    fn find(&self, choice: &GpuSpec) -> Matches {
        let is_id = self.labels.iter().flatten().any(|label| choice.is_id_of(label));
        let model = Set::of(self.sizes.len(), |place| match &self.labels[place] {
            Some(label) if is_id => choice.is_id_of(label),
            Some(label) => choice.accepts(label),
            None => {
                choice.count() == 0 || self.sizes[place].offer.accelerators != Accelerators::None
            }
        });
        let mut enough = model.clone();
        enough.keep(self.gpus.at_least(choice.count().into()));
        let unknown = (choice.is_named() && model.first().is_none()).then(|| {
            let names = self
                .all()
                .filter_map(|size| size.offer.gpus())
                .flat_map(|gpus| gpus.short_name.split(' ').chain([gpus.short_name.as_str()]));
            let model = choice.times(1).to_string();
            let meant = match model.parse::<Size>() {
                Ok(_) => Some(format!("{model}..")),
                Err(_) => closest(&model, names).map(String::from),
            };
            Misfit::UnknownGpu { name: model, meant }
        });
        Matches { model, enough, unknown }
    }

    /// The first GPU choice whose name matches no size at all.
    pub(crate) fn unknown_gpu(&self, needs: &Needs) -> Option<Misfit> {
        needs.gpu.iter().find_map(|choice| self.matches(choice).unknown.clone())
    }

    /// The size that fits at the lowest price, whatever the job's limit on that.
    pub(super) fn least_dear(&self, needs: &Needs) -> Option<usize> {
        // Each step asks for one that is cheaper still. In order of price, the steps are few.
        let cheaper = |place: &usize| {
            let below = self.sizes[*place].offer.price.hourly().micros().checked_sub(1)?;
            self.best(needs, Some(Rate::per_hour(Usd::from_micros(below))))
        };
        std::iter::successors(self.best(needs, None), cheaper).last()
    }

    /// Why no size fits within the job's `max_price`, and the one that comes nearest.
    pub(super) fn misfit(&self, needs: &Needs) -> (Misfit, Option<usize>) {
        match needs.max_price.and_then(|max_price| Some((self.least_dear(needs)?, max_price))) {
            Some((place, max_price)) => {
                let offer = &self.sizes[place].offer;
                let nearest = offer.to_string();
                (Misfit::TooDear { nearest, price: offer.price, max_price }, Some(place))
            }
            None => {
                let misfit = self.unknown_gpu(needs);
                (misfit.unwrap_or_else(|| Misfit::TooLarge(describe(needs))), self.nearest(needs))
            }
        }
    }

    /// The size that comes closest to the first GPU choice, then to the cores, memory and disk.
    pub(super) fn nearest(&self, needs: &Needs) -> Option<usize> {
        let choice = choices(needs).first()?;
        let mut near = self.matches(choice).model.clone();
        if near.first().is_none() {
            near = self.gpus.at_least(0).clone();
            self.vram.approach(choice.least_vram().map_or(0, Size::bytes), &mut near);
        }
        self.gpus.approach(choice.count().into(), &mut near);
        self.demands(needs).for_each(|(axis, wanted)| axis.approach(wanted, &mut near));
        near.first()
    }
}

/// A job that names no GPU gets one of any kind.
fn choices(needs: &Needs) -> &[GpuSpec] {
    static ANY: [GpuSpec; 1] = [GpuSpec::ANY];
    if needs.gpu.is_empty() { &ANY } else { &needs.gpu }
}

fn smaller(sizes: &[Arc<PodSize>]) -> Vec<Option<Set>> {
    let mut models = BTreeMap::<_, Vec<_>>::new();
    for (place, size) in sizes.iter().enumerate() {
        if let Some(gpus) = size.offer.gpus() {
            models.entry(&gpus.model).or_default().push((gpus.count, place));
        }
    }
    let mut smaller = vec![None; sizes.len()];
    for kin in models.values_mut() {
        kin.sort_unstable();
        let mut fewer = None;
        for equals in kin.chunk_by(|a, b| a.0 == b.0) {
            equals.iter().for_each(|(_, place)| smaller[*place].clone_from(&fewer));
            let fewer = fewer.get_or_insert_with(|| Set::empty(sizes.len()));
            equals.iter().for_each(|(_, place)| fewer.insert(*place));
        }
    }
    smaller
}
