//! What shows an object to be ours.

use overbrainer_core::{Marker, Rate, Size};
use serde::{Deserialize, Serialize};

use crate::objects::Meta;

/// The annotation with a pod's [`Tag`], as JSON.
pub(super) const TAG: &str = "overbrainer/pod";

/// What a pod and its claim say of themselves, even to a client that has lost its store.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Tag {
    pub marker: Marker,
    pub gpu_type: String,
    pub gpus: u32,
    pub cpus: Option<u32>,
    pub memory: Option<Size>,
    pub zone: Option<String>,
    pub spot: bool,
    pub price: Rate,
    pub storage_price: Rate,
}

impl Tag {
    /// `None` for an object that we did not make.
    pub fn of(object: &Meta) -> Option<Self> {
        serde_json::from_str(object.annotations.get(TAG).filter(|_| object.has_our_label())?).ok()
    }
}
