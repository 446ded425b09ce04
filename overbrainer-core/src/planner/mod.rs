//! Chooses among offers. Pure.

mod bounds;

use std::collections::BTreeMap;

pub use bounds::Bounds;

pub use crate::spec::{Config, Override, Share};

use crate::offer::{Accelerators, Needs, Offer};
use crate::spec::{GpuSpec, closest};
use crate::units::Rate;

/// Why no offer fits a job.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Misfit {
    /// A GPU's name matches nothing that the provider sells.
    #[error("no GPU on offer is called `{name}`{}", .meant.as_ref().map(|m| format!("; did you mean `{m}`?")).unwrap_or_default())]
    UnknownGpu {
        /// The name, with its count.
        name: String,
        /// The most similar name on offer.
        meant: Option<String>,
    },
    /// No pod has that many such GPUs together with the cores, memory and disk.
    #[error("no pod on offer has {0}")]
    TooLarge(String),
    /// Every pod that fits costs more than `max_price`.
    #[error("the cheapest pod that fits is {nearest} at {price}, above `max_price` of {max_price}")]
    TooDear {
        /// The cheapest pod that fits.
        nearest: String,
        /// Its price.
        price: Rate,
        /// The limit.
        max_price: Rate,
    },
}

/// The offers that fit, in the order to try them: by the user's order of GPU choices, then those
/// in stock, then the cheapest.
pub(crate) fn rank(needs: &Needs, offers: &[Offer]) -> Result<Vec<Offer>, Misfit> {
    let mut ranked: Vec<&Offer> = Vec::new();
    for choice in &needs.gpu {
        let mut fitting: Vec<_> =
            with_gpus(choice, offers).filter(|offer| is_large_enough(needs, offer)).collect();
        // More GPUs than were asked for are only for a model that does not come in fewer.
        let mut fewest = BTreeMap::new();
        for gpus in fitting.iter().filter_map(|offer| offer.gpus()) {
            fewest
                .entry(&gpus.model)
                .and_modify(|count| *count = gpus.count.min(*count))
                .or_insert(gpus.count);
        }
        fitting.retain(|offer| offer.gpus().is_none_or(|gpus| fewest[&gpus.model] == gpus.count));
        fitting.sort_by_key(|offer| (!offer.in_stock, offer.total_price()));
        fitting.retain(|offer| !ranked.iter().any(|earlier| std::ptr::eq(*earlier, *offer)));
        ranked.extend(fitting);
    }
    let Some(cheapest) = ranked.iter().min_by_key(|offer| offer.price).copied() else {
        return Err(unknown_gpu(needs, offers).unwrap_or_else(|| Misfit::TooLarge(describe(needs))));
    };
    match needs.max_price {
        Some(max_price) if cheapest.price > max_price => {
            Err(Misfit::TooDear { nearest: cheapest.to_string(), price: cheapest.price, max_price })
        }
        limit => Ok(ranked
            .into_iter()
            .filter(|offer| limit.is_none_or(|max| offer.price <= max))
            .cloned()
            .collect()),
    }
}

/// The first GPU choice whose name matches no offer at all.
pub(crate) fn unknown_gpu(needs: &Needs, offers: &[Offer]) -> Option<Misfit> {
    if offers.iter().any(|offer| offer.accelerators == Accelerators::Unstated) {
        return None;
    }
    let models = || offers.iter().filter_map(Offer::gpus);
    let unknown = needs
        .gpu
        .iter()
        .find(|choice| choice.is_named() && !models().any(|gpus| choice.accepts(gpus)))?;
    let name = unknown.to_string();
    let names =
        models().flat_map(|gpus| gpus.short_name.split(' ').chain([gpus.short_name.as_str()]));
    let meant = closest(name.split(':').next().unwrap_or(&name), names).map(String::from);
    Some(Misfit::UnknownGpu { name, meant })
}

fn with_gpus<'a>(choice: &'a GpuSpec, offers: &'a [Offer]) -> impl Iterator<Item = &'a Offer> {
    let is_id = offers.iter().filter_map(Offer::gpus).any(|gpus| choice.is_id_of(gpus));
    offers.iter().filter(move |offer| match &offer.accelerators {
        Accelerators::Unstated => true,
        Accelerators::None => choice.count() == 0,
        Accelerators::Gpus(gpus) => {
            gpus.count >= choice.count()
                && if is_id { choice.is_id_of(gpus) } else { choice.accepts(gpus) }
        }
    })
}

fn is_large_enough(needs: &Needs, offer: &Offer) -> bool {
    fn covers<T: Ord>(has: Option<T>, wants: Option<T>) -> bool {
        has.zip(wants).is_none_or(|(has, wants)| has >= wants)
    }
    covers(offer.cpus, needs.cpus)
        && covers(offer.memory, needs.memory)
        && covers(offer.disk, needs.disk)
}

fn describe(needs: &Needs) -> String {
    let choices: Vec<_> = needs.gpu.iter().map(ToString::to_string).collect();
    let parts = [
        Some(format!("gpu = {}", choices.join(" or "))),
        needs.cpus.map(|cpus| format!("{cpus} cores")),
        needs.memory.map(|memory| format!("{memory} of memory")),
        needs.disk.map(|disk| format!("{disk} of disk")),
        (!needs.data_centers.is_empty())
            .then(|| format!("a place in {}", needs.data_centers.join(" or "))),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Gpus, JobSpec, Size, Usd};

    fn offer(model: &str, gb: u64, cents: u64, in_stock: bool) -> Offer {
        let short_name = model.replace("NVIDIA ", "");
        let gpus =
            Gpus { model: model.into(), short_name, count: 1, vram: Size::from_gb(gb), cuda: true };
        let offer = Offer::new(model, Rate::per_hour(Usd::from_cents(cents)));
        Offer { accelerators: Accelerators::Gpus(gpus), in_stock, cpus: Some(8), ..offer }
    }

    fn ranked(job: &str) -> Result<Vec<String>, String> {
        let offers = [
            offer("NVIDIA H200", 141, 529, true),
            offer("NVIDIA H200 NVL", 141, 400, true),
            offer("NVIDIA A40", 48, 59, true),
            offer("NVIDIA L4", 24, 39, false),
        ];
        let ranked = rank(&Needs::from(&job.parse::<JobSpec>().unwrap()), &offers)
            .map_err(|e| e.to_string())?;
        Ok(ranked.iter().map(|offer| offer.gpu_type.replace("NVIDIA ", "")).collect())
    }

    #[test]
    fn the_cheapest_in_stock_comes_first() {
        assert_eq!(ranked("").unwrap(), ["A40", "H200 NVL", "H200", "L4"]);
    }

    #[test]
    fn the_users_order_beats_the_price() {
        assert_eq!(ranked("gpu = ['h200', '40GB..']").unwrap(), ["H200 NVL", "H200", "A40"]);
    }

    #[test]
    fn a_full_id_means_that_model_alone() {
        assert_eq!(ranked("gpu = 'NVIDIA H200'").unwrap(), ["H200"]);
    }

    #[test]
    fn more_gpus_than_asked_for_are_no_fallback() {
        let one = offer("NVIDIA A40", 48, 59, false);
        let mut four = offer("NVIDIA A40", 48, 236, true);
        four.accelerators = Accelerators::Gpus(Gpus { count: 4, ..one.gpus().unwrap().clone() });
        let needs = Needs::from(&JobSpec::default());
        assert_eq!(rank(&needs, &[four.clone(), one.clone()]), Ok(vec![one]));
        assert_eq!(rank(&needs, std::slice::from_ref(&four)), Ok(vec![four]));
    }

    #[test]
    fn max_price_drops_dearer_offers() {
        assert_eq!(ranked("max_price = 0.59").unwrap(), ["A40", "L4"]);
    }

    #[test]
    fn a_misfit_names_its_cause() {
        assert_eq!(
            ranked("gpu = 'h2000'").unwrap_err(),
            "no GPU on offer is called `H2000`; did you mean `H200`?"
        );
        assert_eq!(ranked("cpus = 9").unwrap_err(), "no pod on offer has gpu = any, 9 cores");
        assert!(
            ranked("gpu = 'a40'\nmax_price = 0.5").unwrap_err().contains("NVIDIA A40 at $0.59/h")
        );
    }
}
