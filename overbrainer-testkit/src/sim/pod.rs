//! A simulated pod, and the folder that holds its job.

use std::collections::BTreeMap;
use std::sync::Arc;

use overbrainer_core::{
    EndCause, Endpoint, JobEnd, Marker, Node, Offer, PodId, PodInfo, PodName, PodState, Rate,
    Retention,
};
use tokio::sync::Notify;

use super::Ms;
use super::watchdog::{Container, Orders, Settings};

pub(super) struct Pod {
    pub id: PodId,
    pub name: PodName,
    pub marker: Option<Marker>,
    /// Its run's place among the audit's ledgers; none for someone else's pod.
    pub run: Option<usize>,
    pub node: Option<Node>,
    /// The lead of the pods that come and go with it, if any do.
    pub cluster: Option<usize>,
    /// Its data center.
    pub place: Option<String>,
    /// Set if it must wait for room once it is made: for that long, or for good.
    pub queues: Option<Option<Ms>>,
    pub ended_by: Option<EndCause>,
    pub offer: Offer,
    /// The compute price that is billed, which may be above the offer's.
    pub price: Rate,
    /// None for a pod that was not given our boot script.
    pub settings: Option<Settings>,
    pub folder: usize,
    pub asked: Ms,
    pub listed: Ms,
    pub power: Power,
    pub flaw: Option<Flaw>,
    /// Whether its watchdog cannot read its price.
    pub blind: bool,
    /// By how much its watchdog underestimates its age.
    pub age_error: Ms,
    /// When the provider's own timer stops it.
    pub backstop: Option<Ms>,
    /// How often its container has started. Each start gives it another port.
    pub boots: u16,
    /// Until when the provider still shows a pod that was stopped or deleted as it was.
    pub lingers: Ms,
    /// Rung when it is changed from outside, for those who wait for its job.
    pub bell: Arc<Notify>,
}

pub(super) enum Power {
    /// The provider is still working on the create call.
    Unborn(Ms),
    /// It finds room at that time, if ever.
    Unplaced(Option<Ms>),
    /// It bills, and its container starts at that time, if ever.
    Pulling(Option<Ms>),
    Up(Box<Container>),
    Stopped,
    /// It was evicted, disk and all.
    Dead,
    Deleted,
}

/// What is wrong with one start of a pod.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Flaw {
    NeverBoots,
    HostFails,
    BootFails,
    /// The provider refuses every call of its watchdog.
    Denied,
    BadGpus,
    RejectsSsh,
    TakesNoOrders,
}

/// What outlasts a container: on the pod's own disk, or on a network volume.
#[derive(Default)]
pub(super) struct Folder {
    /// Set on a network volume, where pods share it.
    pub path: Option<String>,
    /// The pod that was given the project.
    pub home: Option<usize>,
    /// The later orders of each pod that has had this folder.
    pub orders: BTreeMap<usize, Orders>,
    pub parked: Option<Ms>,
    pub own: Records,
    pub tasks: BTreeMap<Attempt, Records>,
}

/// The number of a sweep's job, and which attempt at it this is.
pub(super) type Attempt = (usize, u32);

/// What a folder holds of one job.
#[derive(Default)]
pub(super) struct Records {
    /// `records/started`, which is also made for a job that is declared lost.
    pub started: bool,
    pub exit: Option<JobEnd>,
    /// The age of the pod when a node's part ended, by the first client's word.
    pub ended_at: Option<Ms>,
    /// Whether a job really ran, and whether its outputs have been verified at home.
    pub has_outputs: bool,
    pub collected: bool,
    /// How much of the download is done.
    pub fetched: Ms,
}

impl Records {
    pub fn is_precious(&self) -> bool {
        self.has_outputs && !self.collected
    }
}

impl Folder {
    /// Those of a sweep's job, or else of the run's own.
    pub fn records(&mut self, task: Option<Attempt>) -> &mut Records {
        match task {
            Some(task) => self.tasks.entry(task).or_default(),
            None => &mut self.own,
        }
    }
}

impl Pod {
    pub fn new(id: PodId, name: PodName, offer: Offer, folder: usize, now: Ms) -> Self {
        Self {
            id,
            name,
            marker: None,
            run: None,
            node: None,
            cluster: None,
            place: offer.network.as_ref().map(|network| network.place.clone()),
            queues: None,
            ended_by: None,
            price: offer.price,
            offer,
            settings: None,
            folder,
            asked: now,
            listed: now,
            power: Power::Pulling(None),
            flaw: None,
            blind: false,
            age_error: 0,
            backstop: None,
            boots: 0,
            lingers: 0,
            bell: Arc::default(),
        }
    }

    pub fn bills(&self) -> bool {
        matches!(self.power, Power::Pulling(_) | Power::Up(_))
    }

    pub fn rank(&self) -> Option<u32> {
        self.node.as_ref().map(|node| node.rank)
    }

    pub fn is_deleted(&self) -> bool {
        matches!(self.power, Power::Deleted)
    }

    /// What it costs while it runs.
    pub fn rate(&self) -> Rate {
        self.price + self.offer.storage_price
    }

    pub fn can_park(&self) -> bool {
        matches!(self.offer.retention, Retention::Parks(_))
    }

    pub fn container(&self) -> Option<&Container> {
        match &self.power {
            Power::Up(container) => Some(container),
            _ => None,
        }
    }

    /// Those that its watchdog obeys, or will once it runs.
    pub fn orders(&self, at: usize, folder: &Folder) -> Option<Orders> {
        let later = self.container().map_or(folder.orders.get(&at).copied(), |up| up.orders);
        later.or(self.settings.map(|settings| settings.orders))
    }

    pub fn next_event(&self) -> Option<Ms> {
        let own = match &self.power {
            Power::Unborn(at) => return Some(*at),
            Power::Unplaced(at) => return *at,
            Power::Pulling(at) => *at,
            Power::Up(container) => {
                let mesh = container.mesh.as_ref().and_then(|mesh| mesh.wake);
                container.wake.into_iter().chain(mesh).min()
            }
            Power::Stopped | Power::Dead | Power::Deleted => return None,
        };
        own.into_iter().chain(self.backstop).min()
    }

    /// What the provider says of it.
    pub fn info(&self, now: Ms) -> Option<PodInfo> {
        let state = match &self.power {
            Power::Unborn(_) => return None,
            Power::Stopped | Power::Deleted if now < self.lingers => PodState::Active,
            Power::Deleted => return None,
            Power::Unplaced(_) => PodState::Unplaced,
            Power::Stopped => PodState::Stopped,
            Power::Dead => PodState::Dead("it was evicted".into()),
            Power::Pulling(_) if self.flaw == Some(Flaw::HostFails) => {
                PodState::Failed("its host has failed".into())
            }
            Power::Pulling(_) => PodState::Active,
            Power::Up(_) => PodState::Reachable(Endpoint {
                host: self.id.to_string(),
                port: self.boots,
                user: "root".into(),
            }),
        };
        let mut info = PodInfo::new(self.id.clone(), self.name.clone(), self.marker.clone(), state);
        info.gpu_type = Some(self.offer.gpu_type.clone());
        info.price = Some(self.price);
        info.data_center.clone_from(&self.place);
        info.address = self.container().map(|_| self.id.to_string());
        info.ended_by = self.ended_by.filter(|_| !info.state.bills());
        info.storage_price = self.offer.storage_price;
        Some(info)
    }
}
