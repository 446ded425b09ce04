//! Holds the planner against a search through every size.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;
use crate::{Accelerators, Gpus, Rate, Size, Usd};

const MODELS: [(&str, u64); 4] = [("L4", 24), ("A40", 48), ("H100", 80), ("H200", 141)];

fn maybe<T>(rng: &mut Rng, make: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    (rng.u8(..4) > 0).then(|| make(rng))
}

fn price(rng: &mut Rng, most: u64) -> Rate {
    Rate::per_hour(Usd::from_cents(rng.u64(1..most)))
}

fn size(rng: &mut Rng, number: usize) -> PodSize {
    let (model, gb) = MODELS[rng.usize(..4)];
    let (count, vram) = (rng.u32(1..4), Size::from_gb(gb));
    let gpus = Gpus { model: model.into(), short_name: model.into(), count, vram, cuda: true };
    let offer = Offer {
        accelerators: match rng.u8(..20) {
            0 => Accelerators::Unstated,
            1..5 => Accelerators::None,
            _ => Accelerators::Gpus(gpus),
        },
        cpus: maybe(rng, |rng| rng.u32(1..9)),
        memory: maybe(rng, |rng| Size::from_gb(rng.u64(16..24))),
        disk: maybe(rng, |rng| Size::from_gb(rng.u64(1..9))),
        in_stock: rng.u8(..5) > 0,
        ..Offer::new(format!("size {number}"), price(rng, 50))
    };
    let stated = Override { price: rng.bool().then(|| price(rng, 50)), ..Override::default() };
    PodSize::overridden(offer, &stated)
}

/// A GPU choice: a model, the least VRAM, and a count.
type Choice = (Option<&'static str>, u64, u32);

fn job(rng: &mut Rng, number: usize) -> (Job, Vec<Choice>) {
    let choice = |rng: &mut Rng| match (rng.u8(..4), rng.u32(1..5), MODELS[rng.usize(..4)]) {
        (0, ..) => ("none".to_owned(), (None, 0, 0)),
        (1, count, _) => (format!("any:{count}"), (None, 0, count)),
        (2, count, (_, gb)) => (format!("{gb}GB..:{count}"), (None, gb, count)),
        (_, count, (model, _)) => (format!("{model}:{count}"), (Some(model), 0, count)),
    };
    let (typed, choices): (Vec<_>, _) = (0..rng.u8(1..3)).map(|_| choice(rng)).unzip();
    let needs = Needs {
        gpu: typed.iter().map(|text| text.parse().unwrap()).collect(),
        cpus: maybe(rng, |rng| rng.u32(1..10)),
        memory: maybe(rng, |rng| Size::from_gb(rng.u64(16..24))),
        disk: maybe(rng, |rng| Size::from_gb(rng.u64(1..10))),
        max_price: rng.bool().then(|| price(rng, 60)),
        ..Needs::default()
    };
    let (nodes, copies) = (rng.u32(0..4), rng.u32(1..4));
    (Job { nodes, copies, ..Job::new(number.to_string(), "cloud", needs) }, choices)
}

fn fits(offer: &Offer, needs: &Needs, (model, gb, count): Choice) -> bool {
    let has_gpus = match &offer.accelerators {
        Accelerators::Unstated => true,
        Accelerators::None => count == 0,
        Accelerators::Gpus(gpus) => {
            (1..=gpus.count).contains(&count)
                && gpus.vram.gb() >= gb
                && model.is_none_or(|model| model == gpus.model)
        }
    };
    has_gpus
        && offer.cpus.zip(needs.cpus).is_none_or(|(has, wants)| has >= wants)
        && offer.disk.zip(needs.disk).is_none_or(|(has, wants)| has >= wants)
        && offer
            .memory
            .zip(needs.memory)
            .is_none_or(|(has, wants)| has.gb() * 95 >= wants.gb() * 100)
}

fn ranked<'a>(sizes: &'a [PodSize], needs: &Needs, choices: &[Choice]) -> Vec<&'a PodSize> {
    let mut ranked = Vec::new();
    for choice in choices {
        let fitting = Vec::from_iter(sizes.iter().filter(|size| fits(&size.offer, needs, *choice)));
        let mut kept = fitting.clone();
        kept.retain(|size| {
            let mut pairs =
                fitting.iter().filter_map(|other| other.offer.gpus().zip(size.offer.gpus()));
            !pairs.any(|(theirs, ours)| theirs.model == ours.model && theirs.count < ours.count)
                && needs.max_price.is_none_or(|max| size.offer.price <= max)
                && !ranked.contains(size)
        });
        kept.sort_by_key(|size| (!size.offer.in_stock, size.price));
        ranked.extend(kept);
    }
    ranked
}

#[test]
fn ranks_and_wishlists_are_those_of_a_search_through_every_size() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let most = if rng.bool() { 8 } else { 150 };
        let sizes = Vec::from_iter((0..rng.usize(..most)).map(|number| size(rng, number)));
        let (jobs, choices): (Vec<_>, Vec<_>) = (0..20).map(|number| job(rng, number)).unzip();
        let bounds = Bounds {
            max_pods: rng.bool().then(|| rng.u32(1..40)),
            max_fleet_price: rng.bool().then(|| price(rng, 400)),
        };
        let catalog = Catalog::new(sizes.clone(), Share::default());
        let allows = |pods, price| {
            bounds.max_pods.is_none_or(|max| pods <= max)
                && bounds.max_fleet_price.is_none_or(|max| price <= max)
        };

        let (mut wanted, mut left_out) = (BTreeMap::new(), BTreeMap::new());
        let (mut pods, mut price) = (0, Rate::FREE);
        for (job, choices) in jobs.iter().zip(&choices) {
            let (ranked, nodes) = (ranked(&sizes, &job.needs, choices), job.nodes.max(1));
            assert_eq!(catalog.rank(&job.needs).unwrap_or_default(), ranked, "seed {seed}");
            let cost = |size: &PodSize| size.offer.price.times(nodes.into());
            let size = ranked.into_iter().find(|size| allows(nodes, cost(size)));
            for _ in 0..job.copies {
                match size.filter(|size| allows(pods + nodes, price + cost(size))) {
                    Some(size) => {
                        (pods, price) = (pods + nodes, price + cost(size));
                        *wanted.entry(&size.offer.gpu_type).or_insert(0) += u64::from(nodes);
                    }
                    None => *left_out.entry(&job.name).or_insert(0) += 1,
                }
            }
        }

        let list = Wishlist::plan(&jobs, &catalog, bounds);
        let wished = list.pods.iter().map(|wish| (&wish.size.offer.gpu_type, wish.count));
        assert_eq!(Vec::from_iter(wished), Vec::from_iter(wanted), "seed {seed}");
        let mut reported =
            Vec::from_iter(list.unsatisfied.iter().map(|job| (&job.job, job.copies)));
        reported.sort();
        assert_eq!(reported, Vec::from_iter(left_out), "seed {seed}");
        assert!(list.unsatisfied.iter().all(|job| job.nearest.is_some() != sizes.is_empty()));
        let lowest = sizes.iter().map(|size| size.price).min();
        assert_eq!(catalog.cheapest().map(|size| size.price), lowest, "seed {seed}");
        assert_eq!(catalog.by_id("SIZE 3"), sizes.get(3), "seed {seed}");
    }
}
