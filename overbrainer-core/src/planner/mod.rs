//! Chooses pods for jobs: a [`Catalog`] for one job, a [`Wishlist`] for a queue. Both are pure.
//!
//! [`Engine::wishlist`](crate::Engine::wishlist) plans with what providers sell now, and
//! [`Engine::watch`](crate::Engine::watch) does so for a [`Source`] of jobs as it changes.

mod bounds;
#[cfg(test)]
mod brute_force;
mod catalog;
mod misfit;
pub(crate) mod queue;
mod set;
mod size;
mod wishlist;

pub use bounds::Bounds;
pub use catalog::Catalog;
pub use misfit::Misfit;
pub use size::PodSize;
pub use wishlist::{Job, Reason, Unsatisfied, Wish, Wishlist};

use crate::contract::{Needs, Offer};
pub use crate::planner::queue::{QueueError, Slurm, Source, Update, Watch};
pub use crate::spec::{Config, Override, Share};

/// [`Catalog::rank`] for offers as the provider made them, with none of the user's settings.
pub(crate) fn rank(needs: &Needs, offers: &[Offer]) -> Result<Vec<Offer>, Misfit> {
    Catalog::new(offers.iter().cloned().map(PodSize::from), Share::WHOLE).offers(needs)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Accelerators, Gpus, JobSpec, Rate, Size, Usd};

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
