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
        self.take_groups(1, pods, price) == 1
    }

    /// Gives up the room for as many as it can of `groups` groups of `pods` pods, and says how many.
    pub(super) fn take_groups(&mut self, groups: u32, pods: u32, price: Rate) -> u32 {
        let cost = price.times(pods.into()).hourly().micros();
        let by_pods = self.max_pods.and_then(|room| room.checked_div(pods));
        let by_price = self
            .max_fleet_price
            .and_then(|room| room.hourly().micros().checked_div(cost)?.try_into().ok());
        let taken = by_pods.into_iter().chain(by_price).fold(groups, u32::min);
        *self = self.less(taken.saturating_mul(pods), price);
        taken
    }
}
