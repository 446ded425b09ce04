//! A provider's offer together with what the user states about it.

use std::fmt;

use crate::contract::{Accelerators, Gpus, Offer};
use crate::spec::Override;
use crate::units::{Rate, Size, Usd};

/// One kind of pod that can be planned with.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct PodSize {
    /// What it has. The price in here is the one that limits and bounds are held against: the higher
    /// of the user's and the provider's.
    pub offer: Offer,
    /// The compute price by which it is chosen and added up: the user's, or else the provider's.
    pub price: Rate,
    /// Whether the provider sells it. If not, it exists in the user's settings alone.
    pub rentable: bool,
}

impl From<Offer> for PodSize {
    fn from(offer: Offer) -> Self {
        Self { price: offer.price, offer, rentable: true }
    }
}

impl PodSize {
    /// A size that no provider sells, unless it was given no price.
    pub(crate) fn invented(id: &str, stated: &Override) -> Option<Self> {
        let size = Self::overridden(Offer::new(id, stated.price?), stated);
        Some(Self { rentable: false, ..size })
    }

    pub(crate) fn overridden(mut offer: Offer, stated: &Override) -> Self {
        // The provider decides how many GPUs a pod gets, so for such a pod `gpus` is only the unit.
        let (sold, unit) = match (offer.gpus(), stated.gpus.unwrap_or(1)) {
            (Some(gpus), unit @ 1..) => (gpus.count, unit),
            _ => (1, 1),
        };
        let scaled = |amount: u64| (amount.saturating_mul(sold.into()) / u64::from(unit)).max(1);
        let price = stated.price.map_or(offer.price, |price| {
            Rate::per_hour(Usd::from_micros(scaled(price.hourly().micros())))
        });
        // The provider bills its own price, whatever the user believes.
        offer.price = offer.price.max(price);
        let cpus = stated.cpus.map(|cpus| scaled(cpus.into()).try_into().unwrap_or(u32::MAX));
        offer.cpus = cpus.or(offer.cpus);
        let memory = stated.memory.map(|memory| Size::from_bytes(scaled(memory.bytes())));
        offer.memory = memory.or(offer.memory);
        offer.disk = stated.disk.or(offer.disk);
        offer.accelerators = match (offer.accelerators, stated.gpus, stated.vram) {
            (_, Some(0), _) => Accelerators::None,
            (Accelerators::Gpus(gpus), _, vram) => {
                Accelerators::Gpus(Gpus { vram: vram.unwrap_or(gpus.vram), ..gpus })
            }
            (unchanged, None, None) => unchanged,
            (_, count, vram) => Accelerators::Gpus(Gpus {
                model: offer.gpu_type.clone(),
                short_name: offer.gpu_type.clone(),
                count: count.unwrap_or(1),
                vram: vram.unwrap_or_default(),
                cuda: true,
            }),
        };
        Self { offer, price, rentable: true }
    }

    /// What it is ordered by: its compute and its disks.
    pub(super) fn total_price(&self) -> Rate {
        self.price + self.offer.storage_price
    }
}

impl Offer {
    /// Whether that is its id, in any letter case.
    pub(crate) fn goes_by(&self, id: &str) -> bool {
        self.gpu_type.eq_ignore_ascii_case(id)
    }
}

impl fmt::Display for PodSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.offer.fmt(f)
    }
}
