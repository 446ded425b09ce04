//! The prices of pods whose provider does not say what they bill.

use std::collections::BTreeMap;

use super::resources::gpu_count;
use crate::contract::{Needs, Offer, PodInfo, Provider};
use crate::spec::{GpuSpec, JobSpec};
use crate::units::Rate;

/// What decides a price: the provider, the type, and the number of GPUs, or else of cores.
type Kind = (String, String, Option<u32>, Option<u32>);

/// Asks once for each kind of pod, and remembers failures too.
#[derive(Default)]
pub(crate) struct Prices {
    spot: BTreeMap<Kind, Option<Rate>>,
    list: BTreeMap<Kind, Option<Rate>>,
}

impl Prices {
    pub async fn look_up(
        &mut self,
        (name, provider): (&str, &dyn Provider),
        pod: &PodInfo,
        job: Option<&JobSpec>,
    ) -> Option<Rate> {
        let cores = pod.cpus.filter(|_| pod.gpu_count == Some(0));
        let kind = (name.to_owned(), pod.gpu_type.clone()?, pod.gpu_count, cores);
        if pod.spot && !self.spot.contains_key(&kind) {
            self.spot.insert(kind.clone(), provider.spot_price(pod).await.ok().flatten());
        }
        if let Some(price) = self.spot.get(&kind).copied().flatten().filter(|_| pod.spot) {
            return Some(price);
        }
        if !self.list.contains_key(&kind) {
            self.list.insert(kind.clone(), list_price(provider, &kind, job).await);
        }
        self.list.get(&kind).copied().flatten()
    }
}

async fn list_price(provider: &dyn Provider, kind: &Kind, job: Option<&JobSpec>) -> Option<Rate> {
    let (_, gpu_type, gpus, cores) = kind;
    let needs = job.map(Needs::from).unwrap_or_else(|| {
        let choice = match gpus.unwrap_or(1) {
            0 => GpuSpec::NONE,
            count => format!("{gpu_type}:{count}").parse().unwrap_or(GpuSpec::ANY),
        };
        Needs { gpu: vec![choice], cpus: *cores, ..Needs::default() }
    });
    let agree = |a: Option<u32>, b: Option<u32>| a.zip(b).is_none_or(|(a, b)| a == b);
    let fits = |offer: &Offer| {
        offer.gpu_type == *gpu_type && agree(gpu_count(offer), *gpus) && agree(offer.cpus, *cores)
    };
    provider.offers(&needs).await.ok()?.into_iter().find(fits).map(|offer| offer.price)
}
