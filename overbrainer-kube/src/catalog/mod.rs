//! What a cluster has to offer: its nodes, the room on them, and the pods that fit there.

mod amounts;
mod checks;
mod node;
mod offers;

use std::collections::BTreeMap;

use kube::api::ListParams;
use kube::core::Request;
use overbrainer_core::overview::Machine;
use overbrainer_core::{Needs, Offer, ProviderError, Size};
use serde::{Deserialize, Serialize};

use self::amounts::Amounts;
use self::node::Traits;
pub(crate) use self::node::ZONE;
use crate::cluster::{Api, Failure, Place, unless};
use crate::objects::{Node, Pod};
use crate::settings::Settings;

/// What an offer hands on to the create call.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Order {
    pub place: Place,
    pub settings: Settings,
    pub image: String,
    pub disk: Disk,
    pub cpus: Option<u32>,
    pub memory: Option<Size>,
    /// The resource that stands for its GPUs.
    pub gpu_resource: Option<String>,
    pub traits: Traits,
    /// Empty means any.
    pub zones: Vec<String>,
    pub spot: bool,
    pub limits: overbrainer_core::Limits,
}

/// What holds the job's folder.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Disk {
    /// The node's own disk, of which this much is set aside.
    Node(Option<Size>),
    /// A claim that comes and goes with the job.
    Claim { class: String, size: Size },
    /// A claim of the user's, by name.
    Volume(String),
}

impl Order {
    pub fn of(offer: &Offer) -> Result<Self, ProviderError> {
        Self::deserialize(&offer.details)
            .map_err(|error| ProviderError::Refused(format!("not an offer of Kubernetes: {error}")))
    }
}

/// A cluster's nodes, and what runs on them.
struct Survey {
    nodes: Vec<Node>,
    /// The pods that have not ended, by node; `None` if the user may not list them all.
    pods: Option<BTreeMap<String, Vec<Pod>>>,
}

impl Survey {
    async fn take(api: &Api) -> Result<Self, Failure> {
        let (nodes, pods) = (Request::new("/api/v1/nodes"), Request::new("/api/v1/pods"));
        let holding = "status.phase!=Succeeded,status.phase!=Failed,spec.nodeName!=";
        let (nodes, pods) = tokio::join!(
            api.list(&nodes, ListParams::default()),
            api.list::<Pod>(&pods, ListParams::default().fields(holding)),
        );
        let pods = unless("Forbidden", pods)?.map(|pods| {
            let mut by_node = BTreeMap::<_, Vec<_>>::new();
            for pod in pods {
                by_node.entry(pod.spec.node_name.clone()).or_default().push(pod);
            }
            by_node
        });
        Ok(Self { nodes: nodes?, pods })
    }

    fn pods_on(&self, node: &Node) -> Option<&[Pod]> {
        Some(self.pods.as_ref()?.get(&node.metadata.name).map_or(&[], Vec::as_slice))
    }
}

pub(crate) async fn offers(
    api: &Api,
    settings: &Settings,
    needs: &Needs,
) -> Result<Vec<Offer>, ProviderError> {
    settings.check()?;
    let (access, disk, survey) = tokio::join!(
        checks::access(api, settings),
        checks::disk(api, settings, needs),
        Survey::take(api),
    );
    access?;
    let shop = offers::Shop { place: &api.place, settings, needs, disk: disk? };
    shop.offers(unless("Forbidden", survey)?.as_ref())
}

/// The cluster's nodes. Our pods are those with our label in the namespaces of `places`.
pub(crate) async fn machines(
    api: &Api,
    settings: &Settings,
    places: &[Place],
) -> Result<Vec<Machine>, ProviderError> {
    let survey = Survey::take(api).await?;
    let is_ours = |pod: &&Pod| {
        pod.metadata.has_our_label()
            && places.iter().any(|it| it.namespace == pod.metadata.namespace)
    };
    let held = |pods: &[&Pod]| pods.iter().map(|pod| Amounts::held_by(pod)).sum::<Amounts>().into();
    let describe = |node: &Node| {
        let mut machine = Machine::new(&node.metadata.name, node.whole());
        machine.cluster = Some(api.place.context.clone());
        machine.instance_type = node.instance_type().map(String::from);
        machine.group = node.group().map(String::from);
        machine.spot = node.is_spot();
        machine.closed = node.obstacle(settings, true);
        machine.allocatable = Amounts::of(&node.status.allocatable).into();
        if let Some(pods) = survey.pods_on(node) {
            let (ours, others): (Vec<_>, Vec<_>) = pods.iter().partition(is_ours);
            (machine.requested, machine.others) = (held(&ours), held(&others));
            machine.pods = ours.iter().map(|pod| pod.metadata.name.as_str().into()).collect();
        }
        machine
    };
    Ok(survey.nodes.iter().map(describe).collect())
}
