//! How large a fleet may be.

use serde::{Deserialize, Serialize};

use crate::units::Rate;

/// Bounds on the pods that run at one time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bounds {
    /// The most pods.
    pub max_pods: Option<u32>,
    /// The most that their compute prices may add up to.
    pub max_fleet_price: Option<Rate>,
}

impl Bounds {
    /// The room that is left beside `pods` pods at `price` each.
    pub(crate) fn less(self, pods: u32, price: Rate) -> Self {
        let cost = price.times(pods.into()).hourly();
        Self {
            max_pods: self.max_pods.map(|room| room.saturating_sub(pods)),
            max_fleet_price: self
                .max_fleet_price
                .map(|room| Rate::per_hour(room.hourly().saturating_sub(cost))),
        }
    }

    /// Gives up the room for `pods` pods at `price` each, if there is that much.
    pub(crate) fn take(&mut self, pods: u32, price: Rate) -> bool {
        let fits = self.max_pods.is_none_or(|room| pods <= room)
            && self.max_fleet_price.is_none_or(|room| price.times(pods.into()) <= room);
        if fits {
            *self = self.less(pods, price);
        }
        fits
    }
}
