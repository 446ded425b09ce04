//! The machines that pods are placed on, such as a cluster's nodes.

use serde::Serialize;

use super::Resources;
use crate::contract::Offer;
use crate::ids::PodName;
use crate::planner::PodSize;
use crate::spec::Config;
use crate::units::Rate;

/// A machine, as its provider describes it.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Machine {
    /// Its name.
    pub name: String,
    /// A pod that takes all of it, by which it is priced.
    #[serde(skip)]
    pub whole: Offer,
    /// The cluster that it is a part of.
    pub cluster: Option<String>,
    /// Its cloud's name for its type.
    pub instance_type: Option<String>,
    /// Its node group or pool.
    pub group: Option<String>,
    /// Whether its cloud may take it back.
    pub spot: bool,
    /// Why it takes no workloads, if it does not.
    pub closed: Option<String>,
    /// What it has for all pods together.
    pub allocatable: Resources,
    /// What other people's pods hold.
    pub others: Resources,
    /// What our pods hold.
    pub requested: Resources,
    /// Our pods on it that have not ended.
    pub pods: Vec<PodName>,
}

impl Machine {
    /// A machine of which nothing else is known.
    pub fn new(name: impl Into<String>, whole: Offer) -> Self {
        Self {
            name: name.into(),
            whole,
            cluster: None,
            instance_type: None,
            group: None,
            spot: false,
            closed: None,
            allocatable: Resources::UNKNOWN,
            others: Resources::UNKNOWN,
            requested: Resources::UNKNOWN,
            pods: Vec::new(),
        }
    }
}

/// A machine, with its price and what it has room for.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FleetMachine {
    /// Its provider.
    pub provider: String,
    /// What the provider says of it.
    #[serde(flatten)]
    pub machine: Machine,
    /// The id of its size, under which the settings state a price.
    pub gpu_type: String,
    /// The price of all of it, if one is known.
    pub price: Option<Rate>,
    /// What other people's pods leave.
    pub capacity: Resources,
    /// The capacity less our requests; nothing if it takes no workloads.
    pub available: Resources,
}

impl FleetMachine {
    pub(crate) fn new(provider: &str, machine: Machine, config: &Config) -> Self {
        let whole = &machine.whole;
        let mut sizes = config.sizes.get(provider).into_iter().flatten();
        let price = match sizes.find(|(id, _)| whole.goes_by(id)) {
            Some((_, stated)) => PodSize::overridden(whole.clone(), stated).price,
            None => whole.price,
        };
        let capacity = machine.allocatable.less(machine.others);
        Self {
            provider: provider.into(),
            gpu_type: whole.gpu_type.clone(),
            price: Some(price).filter(|price| *price > Rate::FREE),
            capacity,
            available: match machine.closed {
                Some(_) => Resources::NONE,
                None => capacity.less(machine.requested),
            },
            machine,
        }
    }
}
