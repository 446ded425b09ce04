//! Finding pods again. A host that does not answer leaves its pods unknown, never gone.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use overbrainer_core::{PodId, PodInfo, PodState, ProviderError, Waiting};

use super::destination::{Destination, Place};
use super::notes::Note;
use super::report::Report;
use super::{Hosts, locked};

impl Hosts {
    /// Runs a verb of `host.sh` on a pod. `None` if no pod can have that id.
    pub(super) async fn about_pod(
        &self,
        verb: &str,
        id: &PodId,
    ) -> Result<Option<(Destination, Report)>, ProviderError> {
        let Some(place) = Place::of(id.as_str()) else { return Ok(None) };
        let note = self.0.notes.of(&place)?;
        let listed_by = locked(&self.0.listed_by).get(id).filter(|_| note.is_none()).cloned();
        let host = listed_by.unwrap_or(place.host);
        let report = self.0.calls.ask(&host, &[verb, place.pod.as_str()]).await?;
        // A pod that is there proves the machine to be the right one.
        if let Some(note) =
            note.filter(|_| matches!(verb, "inspect" | "delete") && !report.says("pod"))
        {
            check_machine(&note, &report)?;
            self.0.notes.remove(&note);
        }
        Ok(Some((host, report)))
    }

    /// The pods of the config's hosts, and of those on which we have asked for one.
    pub(super) async fn list_pods(&self) -> Result<Vec<PodInfo>, ProviderError> {
        let notes = self.0.notes.all()?;
        // A fault in the config file must neither hide pods, nor be blamed on a provider not in use.
        let table = self.0.config.read().unwrap_or_default();
        let configured = match super::read_config(&table) {
            Err(error) if notes.is_empty() => return Err(error),
            settings => settings.unwrap_or_default().hosts,
        };
        let noted = notes.iter().map(|note| &note.place().host);
        let hosts = BTreeSet::from_iter(configured.iter().map(|host| &host.at).chain(noted));
        let reports = join_all(hosts.iter().map(|host| self.0.calls.ask(host, &["list"]))).await;
        if let Some(Err(fault)) = reports.first().filter(|_| reports.iter().all(Result::is_err)) {
            return Err(fault.clone().into());
        }

        let (mut pods, mut unseen) = (BTreeMap::new(), Vec::new());
        for (host, report) in hosts.into_iter().zip(reports) {
            let report = report.map_err(ProviderError::from);
            let found = report.as_ref().map(|report| report.pods(host)).unwrap_or_default();
            let is_missing = |note: &&Note| {
                note.place().host == *host && found.iter().all(|pod| pod.name != note.place().pod)
            };
            for note in notes.iter().filter(is_missing) {
                match report.as_ref().map_err(Clone::clone).and_then(|it| check_machine(note, it)) {
                    Ok(()) if note.is_settled() => self.0.notes.remove(note),
                    Ok(()) => {}
                    Err(error) => unseen.push(unknown(note, &error)),
                }
            }
            for pod in found {
                locked(&self.0.listed_by).insert(pod.id.clone(), host.clone());
                pods.insert(pod.id.clone(), pod);
            }
        }
        for pod in unseen {
            pods.entry(pod.id.clone()).or_insert(pod);
        }
        Ok(pods.into_values().collect())
    }
}

fn check_machine(note: &Note, report: &Report) -> Result<(), ProviderError> {
    let (host, then, now) = (&note.place().host, &note.machine, report.machine());
    match then == now {
        true => Ok(()),
        false => Err(ProviderError::Unauthorized(format!(
            "the host {host} was the machine {then} when its pod was made, and is now {now}"
        ))),
    }
}

/// A pod that may well be running, as its note has it.
fn unknown(note: &Note, cause: &ProviderError) -> PodInfo {
    let mut info = note.about.info(Some(note.marker.clone()), PodState::Active);
    info.waiting = Some(Waiting { reason: "Unknown".into(), message: cause.to_string() });
    info
}
