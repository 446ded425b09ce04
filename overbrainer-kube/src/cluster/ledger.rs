//! Notes of where we may have pods, so that they are found whatever the current context is.
//!
//! Each namespace that was used has a folder `CLUSTER.NAMESPACE`, with its [`Place`] and an empty
//! file for each pod. That file is made before the pod, and goes once the pod is seen to be gone.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use overbrainer_core::kit::write_whole;
use overbrainer_core::{PodInfo, ProviderError};

use super::Place;

const PLACE: &str = "place.json";
const PODS: &str = "pods";

/// How long after its create call a pod can no longer turn up.
const SETTLED: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub(crate) struct Ledger(pub(super) PathBuf);

fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

impl Ledger {
    fn folder(&self, place: &Place) -> PathBuf {
        self.0.join(format!("{}.{}", place.cluster, place.namespace))
    }

    pub fn note(&self, place: &Place, pod: &str) -> Result<(), ProviderError> {
        let folder = self.folder(place);
        let write = || -> io::Result<()> {
            write_whole(&folder.join(PODS).join(pod), b"")?;
            write_whole(&folder.join(PLACE), &serde_json::to_vec(place)?)
        };
        write().map_err(|error| {
            ProviderError::Refused(format!("cannot note the Kubernetes pod in {folder:?}: {error}"))
        })
    }

    pub fn strike(&self, place: &Place, pod: &str) {
        // A note that stays only has its cluster asked once more.
        let _ = fs::remove_file(self.folder(place).join(PODS).join(pod));
    }

    /// Strikes the pods that a complete list no longer has.
    pub fn keep_only(&self, place: &Place, listed: &[PodInfo]) {
        for note in entries(&self.folder(place).join(PODS)) {
            let (name, made) = (note.file_name(), note.metadata().and_then(|file| file.modified()));
            let is_settled = made.is_ok_and(|made| made.elapsed().is_ok_and(|age| age > SETTLED));
            if is_settled && listed.iter().all(|pod| name != pod.name.as_str()) {
                self.strike(place, &name.to_string_lossy());
            }
        }
    }

    /// Every place that was ever used.
    pub(super) fn places(&self) -> Vec<Place> {
        let read = |folder: fs::DirEntry| fs::read(folder.path().join(PLACE)).ok();
        entries(&self.0).filter_map(|folder| serde_json::from_slice(&read(folder)?).ok()).collect()
    }

    pub(super) fn has_pods(&self, place: &Place) -> bool {
        entries(&self.folder(place).join(PODS)).next().is_some()
    }

    /// Adds the way out for a cluster that is asked only because of these notes.
    pub fn explain(&self, place: &Place, error: ProviderError) -> ProviderError {
        let folder = self.folder(place);
        let explained = format!("{error} (if that cluster is gone for good, remove {folder:?})");
        match error {
            _ if !folder.exists() => error,
            ProviderError::Unavailable(_) => ProviderError::Unavailable(explained),
            ProviderError::NotConfigured(_) | ProviderError::Unauthorized(_) => {
                ProviderError::Unauthorized(explained)
            }
            _ => error,
        }
    }
}
