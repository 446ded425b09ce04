//! The private networks between pods: their addresses, and the names that lead to them.

use std::net::Ipv4Addr;
use std::sync::{Arc, PoisonError};

use anyhow::Result;
use tokio::net::UdpSocket;

use super::cloud::Cloud;
use super::pod::Order;
use super::sandbox::{Interfaces, Network, Switch};

pub(super) const DOMAIN: &str = ".runpod.internal";

/// A pod's place on a private network.
#[derive(Clone)]
pub(super) struct Seat {
    /// Pods with the same one reach each other.
    pub network: String,
    /// Like Docker's, it tells nothing of the pod's id.
    pub hostname: String,
    pub interfaces: Interfaces,
}

impl Seat {
    /// The seat of the pod with this index, if its order asks for one.
    pub fn new(order: &Order, owner: &str, index: usize) -> Option<Self> {
        let (network, link) = match &order.member {
            Some(member) => (member.cluster.as_str(), "ens1"),
            None => order.global_networking.then_some((owner, "podnet1"))?,
        };
        let address = address(index);
        let [.., high, low] = address.octets();
        Some(Self {
            network: network.to_owned(),
            hostname: format!("{:012x}", fastrand::u64(..1 << 48)),
            interfaces: Interfaces { link, address, eth0: Ipv4Addr::new(172, 17, high, low) },
        })
    }

    /// Links a pod to the others, and gives the task that answers its questions for names.
    pub async fn take(
        self,
        cloud: Arc<Cloud>,
        pod: Arc<Network>,
    ) -> Result<impl Future<Output = ()>> {
        tokio::task::spawn_blocking(move || {
            let socket = pod.plug(&*switch(&cloud, &self.network)?, self.interfaces)?;
            socket.set_nonblocking(true)?;
            Ok(resolve(cloud, self.network, UdpSocket::from_std(socket)?))
        })
        .await?
    }
}

/// The address of the pod with this index.
pub(super) fn address(index: usize) -> Ipv4Addr {
    let [.., high, low] = (index + 2).to_be_bytes();
    Ipv4Addr::new(10, 65, high, low)
}

fn switch(cloud: &Cloud, network: &str) -> Result<Arc<Switch>> {
    let mut switches = cloud.switches.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(switch) = switches.get(network) {
        return Ok(switch.clone());
    }
    let switch = Arc::new(Switch::new()?);
    switches.insert(network.to_owned(), switch.clone());
    Ok(switch)
}

async fn resolve(cloud: Arc<Cloud>, network: String, socket: UdpSocket) {
    let find = |name: &str| {
        let state = cloud.state();
        let pod = &state.pods[state.find(name.strip_suffix(DOMAIN)?)?];
        let seat = pod.seat.as_ref().filter(|_| pod.order.global_networking)?;
        (seat.network == network).then_some(seat.interfaces.address)
    };
    let mut query = [0; 512];
    while let Ok((length, asker)) = socket.recv_from(&mut query).await {
        if let Some(reply) = answer(&query[..length], find) {
            let _ = socket.send_to(&reply, asker).await;
        }
    }
}

/// The reply to a DNS query with one question (RFC 1035, section 4.1).
fn answer(query: &[u8], find: impl Fn(&str) -> Option<Ipv4Addr>) -> Option<Vec<u8>> {
    const HEADER: usize = 12;
    const TYPE_A_CLASS_IN: [u8; 4] = [0, 1, 0, 1];
    const NO_SUCH_NAME: u8 = 3;
    let (mut labels, mut at) = (Vec::new(), HEADER);
    while let length @ 1.. = usize::from(*query.get(at)?) {
        labels.push(String::from_utf8_lossy(query.get(at + 1..=at + length)?).to_lowercase());
        at += 1 + length;
    }
    let question = query.get(HEADER..at + 5)?;
    let known = find(&labels.join("."));
    let address = known.filter(|_| question.ends_with(&TYPE_A_CLASS_IN));
    let code = if known.is_some() { 0 } else { NO_SUCH_NAME };
    // The query's id, the flags of a final reply, and the counts of the four sections.
    let header = [query[0], query[1], 0x85, 0x80 | code, 0, 1, 0, address.is_some().into()];
    let mut reply = [&header[..], &[0; 4], question].concat();
    if let Some(address) = address {
        // A pointer to the question's name, then the type, no time to live, and the length.
        let record = [&[0xc0, HEADER as u8][..], &TYPE_A_CLASS_IN, &[0; 4], &[0, 4]];
        reply.extend(record.concat().into_iter().chain(address.octets()));
    }
    Some(reply)
}
