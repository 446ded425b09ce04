//! Where downloads wait until they are verified: a flat, hidden folder inside the results folder.
//!
//! Each version of an output has a file of its own there, named by a hash. So no name from the pod
//! is used before [`publish`](super::publish), and a new version never damages the last whole one.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use super::listing::Entry;
use super::path::RelPath;
use super::piece::{Digest, Piece};
use super::scan::RESULTS_FOLDER;
use crate::ids::RunId;
use crate::remote::workload::Fault;

pub const STAGING_PREFIX: &str = ".overbrainer-partial-";

/// JSON: the entries of which a whole copy is staged.
const INDEX: &str = "index.json";

/// Past this many new files, one flush of the file system beats one for each.
#[cfg(target_os = "linux")]
const MANY_FILES: usize = 64;

/// Names the staged file of one version of an output.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Version(u128);

impl Version {
    pub fn of(entry: &Entry) -> Self {
        let facts =
            [entry.path.bytes(), &entry.size.to_le_bytes(), &entry.changed.to_le_bytes()].concat();
        Self(Digest::of(&facts).number())
    }
}

pub struct Staging {
    pub results: PathBuf,
    pub folder: PathBuf,
    /// What is known to be in staged files, which spares reading them again.
    digests: Mutex<HashMap<(Version, Piece), Digest>>,
}

impl Staging {
    pub fn new(results: &Path, run: &RunId) -> Self {
        Self {
            results: results.into(),
            folder: results.join(format!("{STAGING_PREFIX}{run}")),
            digests: Mutex::default(),
        }
    }

    pub fn fault(&self, error: io::Error) -> Fault {
        Fault::local(format_args!("write to {}", self.results.display()), &error)
    }

    pub fn path(&self, version: Version) -> PathBuf {
        self.folder.join(format!("{:032x}", version.0))
    }

    pub fn create(&self) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        // Checkpoints do not belong in a commit.
        if let Some(ours) =
            self.results.ancestors().skip(1).take(3).find(|parent| parent.ends_with(RESULTS_FOLDER))
        {
            let _ = File::create_new(ours.join(".gitignore"))
                .and_then(|mut file| file.write_all(b"*\n"));
        }
        Ok(())
    }

    pub fn open(&self, version: Version) -> io::Result<File> {
        File::options().read(true).write(true).create(true).truncate(false).open(self.path(version))
    }

    /// The versions that have a file, whole or not.
    pub fn present(&self) -> HashSet<Version> {
        let names = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        names
            .filter_map(|entry| {
                u128::from_str_radix(entry.file_name().to_str()?, 16).ok().map(Version)
            })
            .collect()
    }

    /// Notes what a piece now holds, or with `None` that it is about to be written.
    pub fn note(&self, version: Version, piece: Piece, digest: Option<Digest>) {
        let mut digests = self.digests.lock().unwrap_or_else(PoisonError::into_inner);
        match digest {
            Some(digest) => digests.insert((version, piece), digest),
            None => digests.remove(&(version, piece)),
        };
    }

    /// What a piece of a staged file holds, if it is there.
    pub fn digest(&self, version: Version, piece: Piece) -> Option<Digest> {
        let known = self
            .digests
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get(&(version, piece))
            .copied();
        known.or_else(|| piece.digest(&File::open(self.path(version)).ok()?).ok())
    }

    /// Deletes the files of all other versions.
    pub fn keep_only(&self, wanted: &HashSet<Version>) {
        self.digests
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .retain(|(version, _), _| wanted.contains(version));
        for version in self.present().difference(wanted) {
            let _ = fs::remove_file(self.path(*version));
        }
    }

    /// The free space and the size of its disk.
    pub fn space(&self) -> io::Result<(u64, u64)> {
        let disk = rustix::fs::statvfs(&self.folder)?;
        Ok((
            disk.f_bavail.saturating_mul(disk.f_frsize),
            disk.f_blocks.saturating_mul(disk.f_frsize),
        ))
    }

    pub fn read_index(&self) -> BTreeMap<RelPath, Entry> {
        let entries: Option<Vec<Entry>> = fs::read(self.folder.join(INDEX))
            .ok()
            .and_then(|json| serde_json::from_slice(&json).ok());
        entries.into_iter().flatten().map(|entry| (entry.path.clone(), entry)).collect()
    }

    pub fn write_index(&self, whole: &BTreeMap<RelPath, Entry>) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        let mut buffered = io::BufWriter::new(&mut file);
        serde_json::to_writer(&mut buffered, &Vec::from_iter(whole.values()))?;
        buffered.into_inner()?;
        file.persist(self.folder.join(INDEX)).map(drop).map_err(|failure| failure.error)
    }

    pub fn remove(&self) {
        let _ = fs::remove_dir_all(&self.folder);
    }
}

/// Makes these files and folders durable. `near` is a folder on their file system.
pub fn sync(paths: &[PathBuf], near: &Path) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    if paths.len() > MANY_FILES {
        return Ok(rustix::fs::syncfs(File::open(near)?)?);
    }
    // Plain fsync for each, and then one `sync_all`, which on macOS empties the drive's own cache.
    for path in paths {
        match File::open(path) {
            Ok(file) => rustix::fs::fsync(file)?,
            // A mode without read permission came along from the pod.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => rustix::fs::sync(),
            Err(error) => return Err(error),
        }
    }
    File::open(near)?.sync_all()
}
