//! The names of runs and pods, and the marker that shows a pod to be ours.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::contract::Node;

macro_rules! text_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(String);

        impl $name {
            /// The text itself.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.to_owned())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

text_id!(
    /// Names one run in the store.
    RunId
);
text_id!(
    /// A provider's own id for a pod.
    PodId
);
text_id!(
    /// The name that we give a pod before it exists: `overbrainer-<run-id>-<attempt>`, and then
    /// `-<rank>` for a node of a group.
    PodName
);
text_id!(
    /// Proof that a pod belongs to a run: `<run-id>:<random>`. A provider keeps it with the pod
    /// and reports it back. A name alone proves nothing, since anyone can choose it.
    Marker
);

/// Lower-case letters and digits, less those that are easily confused.
fn random_text(length: usize) -> String {
    const ALPHABET: &[u8] = b"abcdefghjkmnpqrstuvwxyz23456789";
    (0..length).map(|_| char::from(ALPHABET[fastrand::usize(..ALPHABET.len())])).collect()
}

impl RunId {
    pub(crate) fn random() -> Self {
        Self(random_text(8))
    }
}

impl PodName {
    pub(crate) fn new(run: &RunId, attempt: u32) -> Self {
        Self(format!("overbrainer-{run}-{attempt}"))
    }

    pub(crate) fn of(self, node: Option<&Node>) -> Self {
        node.map_or(self.clone(), |node| Self(format!("{self}-{}", node.rank)))
    }

    /// The run whose pods have such names. Anyone can choose one, so it proves nothing.
    pub(crate) fn run(&self) -> Option<RunId> {
        let (run, numbers) = self.0.strip_prefix("overbrainer-")?.split_once('-')?;
        numbers.splitn(2, '-').all(|number| number.parse::<u32>().is_ok()).then(|| run.into())
    }
}

impl Marker {
    pub(crate) fn random(run: &RunId) -> Self {
        Self(format!("{run}:{}", random_text(16)))
    }

    /// The run that made a pod with this marker and `name`, if the two agree.
    pub(crate) fn owner_of(&self, name: &PodName) -> Option<RunId> {
        let (run, _) = self.0.split_once(':')?;
        name.run().filter(|named| named.0 == run)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_vouches_only_for_the_pods_of_its_run() {
        let run = RunId::random();
        let marker = Marker::random(&run);
        assert_eq!(marker.owner_of(&PodName::new(&run, 3)), Some(run.clone()));
        let node = PodName::new(&run, 3).of(Some(&Node::new("", 1, 2)));
        assert_eq!(marker.owner_of(&node), Some(run.clone()));
        assert_eq!(marker.owner_of(&PodName::new(&RunId::random(), 3)), None);
        assert_eq!(marker.owner_of(&format!("overbrainer-{run}-1-copy").as_str().into()), None);
    }
}
