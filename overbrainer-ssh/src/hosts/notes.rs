//! The pods that this client has asked for and not yet seen gone, so that later commands know which
//! hosts to ask.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use overbrainer_core::kit::write_whole;
use overbrainer_core::{Marker, ProviderError};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::destination::Place;
use super::report::About;

/// No host is still working on a create call this long after it was made.
const LONGEST_CREATE: Duration = Duration::from_secs(600);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Note {
    pub marker: Marker,
    pub about: About,
    /// The host's own name for itself. An alias can come to lead to another machine.
    pub machine: String,
    pub written: SystemTime,
}

impl Note {
    pub fn place(&self) -> &Place {
        &self.about.place
    }

    /// Whether its pod would exist by now, if it ever will.
    pub fn is_settled(&self) -> bool {
        self.written.elapsed().is_ok_and(|age| age > LONGEST_CREATE)
    }
}

/// A folder with a file for each pod, so that processes need no lock to share it.
pub(super) struct Notes(pub PathBuf);

impl Notes {
    fn file(&self, note: &Note) -> PathBuf {
        let digest = Sha256::digest(format!("{} {}", note.place().host, note.marker));
        let short = String::from_iter(digest.iter().take(6).map(|byte| format!("{byte:02x}")));
        self.0.join(format!("{}.{short}.json", note.place().pod))
    }

    fn failure(&self, error: io::Error) -> ProviderError {
        ProviderError::Refused(format!("hosts cannot keep its notes in {:?}: {error}", self.0))
    }

    pub fn add(&self, note: &Note) -> Result<(), ProviderError> {
        let write = || write_whole(&self.file(note), &serde_json::to_vec(note)?);
        write().map_err(|error| self.failure(error))
    }

    pub fn remove(&self, note: &Note) {
        // One that stays is removed by a later listing.
        let _ = std::fs::remove_file(self.file(note));
    }

    pub fn all(&self) -> Result<Vec<Note>, ProviderError> {
        let files = match std::fs::read_dir(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            files => files.map_err(|error| self.failure(error))?,
        };
        let mut notes = Vec::new();
        for file in files.flatten().map(|file| file.path()) {
            match file.extension().filter(|kind| *kind == "json").map(|_| std::fs::read(&file)) {
                Some(Ok(bytes)) => notes.push(serde_json::from_slice(&bytes).map_err(|error| {
                    ProviderError::Refused(format!("the note {file:?} is damaged: {error}"))
                })?),
                Some(Err(error)) if error.kind() != ErrorKind::NotFound => {
                    return Err(self.failure(error));
                }
                _ => {}
            }
        }
        Ok(notes)
    }

    pub fn of(&self, place: &Place) -> Result<Option<Note>, ProviderError> {
        Ok(self.all()?.into_iter().find(|note| note.place() == place))
    }
}
