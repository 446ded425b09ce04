//! Where the pods of a group go, and what can keep them from it.

use overbrainer_core::{CreateError, EndCause, Node, Offer, PodRequest, Rate, Retention};

use super::audit::Actor;
use super::pod::Power;
use super::world::World;
use super::{MINUTE, Ms, SECOND, spread};

pub(super) fn is_cluster(offer: &Offer) -> bool {
    offer.network.as_ref().is_some_and(|network| network.indivisible)
}

fn place_of(offer: &Offer) -> Option<&String> {
    offer.network.as_ref().map(|network| &network.place)
}

/// How many pods a create call asks for.
pub(super) fn size_of(request: &PodRequest) -> u32 {
    let node = request.node.as_ref().filter(|_| is_cluster(&request.offer));
    node.map_or(1, |node| if node.is_lead { node.count } else { 0 })
}

impl World {
    /// That pod, and those that come and go with it.
    pub(super) fn mates(&self, at: usize) -> Vec<usize> {
        let Some(cluster) = self.pods[at].cluster else { return vec![at] };
        (0..self.pods.len()).filter(|other| self.pods[*other].cluster == Some(cluster)).collect()
    }

    /// Makes what one create call makes, and returns the pod that it names.
    pub(super) fn make_all(&mut self, request: &PodRequest, born: Ms, price: Rate) -> usize {
        let lead = self.make(request, born, price);
        let Some(node) = &request.node else { return lead };
        if !is_cluster(&request.offer) {
            if self.chance(self.weather.misplaced) {
                self.pods[lead].place = Some("elsewhere".into());
            }
            if self.chance(self.weather.unplaced) {
                let wait = self.rng.bool().then(|| spread(&mut self.rng, SECOND, 30 * MINUTE));
                self.pods[lead].queues = Some(wait);
            }
            return lead;
        }
        self.pods[lead].cluster = Some(lead);
        for rank in (0..node.count).filter(|rank| *rank != node.rank) {
            let (mut member, name) = (request.clone(), format!("{}-{rank}", node.group));
            member.script = request.script.replace(request.name.as_str(), &name);
            member.name = name.as_str().into();
            member.node = Some(Node::new(node.group.as_str(), rank, node.count));
            let at = self.make(&member, born, price);
            (self.pods[at].cluster, self.pods[at].listed) = (Some(lead), self.pods[lead].listed);
        }
        lead
    }

    /// Why a create call for a node makes nothing, if its name is taken or its place is full.
    pub(super) fn refusal(&mut self, request: &PodRequest) -> Option<CreateError> {
        request.node.as_ref()?;
        if self.chance(self.weather.namesake) {
            self.add(request.name.clone(), Offer::new("foreign", Rate::FREE), None, None);
            // Some providers let pods share a name.
            if self.rng.bool() {
                return Some(CreateError::NameTaken("a pod".into()));
            }
        }
        let place = place_of(&request.offer);
        let (_, stock) = self.weather.stock.as_ref().filter(|(short, _)| Some(short) == place)?;
        let there =
            self.pods.iter().filter(|pod| !pod.is_deleted() && place_of(&pod.offer) == place);
        let is_full = there.count() as u32 + size_of(request) > *stock;
        is_full.then(|| CreateError::NoCapacity("sold out there".into()))
    }

    /// The member of a cluster that a later create call asks for. Of twins, it cannot tell which.
    pub(super) fn member(&self, request: &PodRequest) -> Option<usize> {
        let mut found = (0..self.pods.len()).filter(|at| {
            let pod = &self.pods[*at];
            pod.run.is_some() && pod.name == request.name && !pod.is_deleted()
        });
        found.next().filter(|_| found.next().is_none())
    }

    /// The provider takes a pod back, and with `wipes` its disk too.
    pub(super) fn evict(&mut self, at: usize, wipes: bool) {
        if !self.pods[at].bills() {
            return;
        }
        self.note(format_args!("pod-{at}: evicted"));
        self.pods[at].ended_by = Some(EndCause::Evicted);
        let retention = self.pods[at].offer.retention;
        if !wipes && matches!(retention, Retention::Parks(_)) {
            return self.stop(at, Actor::Console);
        } else if retention != Retention::Volume {
            self.wipe(at, Actor::Console);
        }
        self.power_off(at, Power::Dead, Actor::Console);
    }
}
