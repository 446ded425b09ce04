//! What a provider is asked to make, and how the engine's scripts work on it.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Offer;
use crate::ids::{Marker, PodName};

/// The places and the shell functions that our scripts use on a pod. A path is absolute, or starts
/// with `~/` for the home of the user that the transport logs in as.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Site {
    /// A folder for this job alone, on the disk that outlasts parking.
    pub folder: String,
    /// A private folder for this pod alone, best in memory. It is emptied at each boot.
    pub scratch: String,
    /// A folder that outlasts the pod if that has a network volume, for uploads to be reused.
    pub cache: String,
    /// POSIX sh that defines the functions below. Each must end within seconds and, on failure,
    /// print the cause and return non-zero.
    ///
    /// | Function | Does |
    /// |---|---|
    /// | `pod_prepare` | Installs what the others need. `ob_install PACKAGE...` can help. |
    /// | `pod_inspect` | Proves access to this pod. Prints `AGE PRICE`: milliseconds since the create call and millionths of a dollar per hour, each `-` if unknown. Returns 2 if access is denied. |
    /// | `pod_park` | Parks this pod. Succeeds if it is already being stopped. Returns 2 if that is refused for good. |
    /// | `pod_delete` | Deletes this pod. |
    ///
    /// It may set `ob_private` to the names of variables that the job must not see.
    pub script: String,
}

/// All that goes into a create call. It holds no secret of the user's.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PodRequest {
    /// The pod's name.
    pub name: PodName,
    /// To be kept with the pod and reported in [`PodInfo::marker`](super::PodInfo::marker).
    pub marker: Marker,
    /// One of this provider's own offers.
    pub offer: Offer,
    /// POSIX sh to run as the pod's main process, at each start. It never exits.
    pub script: String,
    /// Variables that the script needs.
    pub env: BTreeMap<String, String>,
    /// TCP ports that the client must reach. The first is the one for
    /// [`Endpoint::port`](super::Endpoint::port).
    pub ports: Vec<u16>,
    /// When the limits began to count, on the client's clock.
    pub asked_at: Timestamp,
    /// A provider with a timer of its own stops the pod this long after `asked_at`.
    pub backstop: Option<Duration>,
    /// Set if the pod is one of several that work together.
    pub node: Option<Node>,
}

/// A pod's place among those of a multi-node job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Node {
    /// What all pods that are to start together share: `overbrainer-<run-id>-<attempt>`. The first
    /// pod that is tried for a rank is called `<group>-<rank>`.
    pub group: String,
    /// Its number, from 0.
    pub rank: u32,
    /// How many pods the group has.
    pub count: u32,
    /// Whether it is asked for first. The others are asked for side by side once it exists, without
    /// waiting for it to be placed.
    pub is_lead: bool,
}

impl Node {
    /// That rank of `count`, with rank 0 as the lead.
    pub fn new(group: impl Into<String>, rank: u32, count: u32) -> Self {
        Self { group: group.into(), rank, count, is_lead: rank == 0 }
    }
}

impl PodRequest {
    /// A request made now, without variables, ports or a backstop. For testing a provider.
    pub fn new(name: PodName, marker: Marker, offer: Offer, script: impl Into<String>) -> Self {
        let (env, ports, backstop, node) = Default::default();
        Self {
            name,
            marker,
            offer,
            script: script.into(),
            env,
            ports,
            asked_at: Timestamp::now(),
            backstop,
            node,
        }
    }
}
