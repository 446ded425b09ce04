//! Carries a node's outputs over a restart.
//!
//! A ledger says what a run has put into its results folder. A restart takes those files back to
//! the pods. And they alone, as long as nobody has touched them, may give way to later versions of
//! themselves.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::listing::{Entry, Kind, Listing};
use super::path::RelPath;
use super::scan::Source;
use super::select::has_clutter;

/// The folder of the project in which outputs travel. `runner.sh` moves them in after `setup`.
const ASIDE: &str = ".overbrainer-restored";

/// One node of a job that may be restarted.
#[derive(Debug, Clone)]
pub(crate) struct Restarts {
    /// The run's folder in the store.
    pub folder: PathBuf,
    pub rank: u32,
    pub pods: u32,
}

/// One node's files and links, by their paths on the pod.
pub(super) struct Ledger {
    file: PathBuf,
    lines: BTreeMap<RelPath, Line>,
}

#[derive(Serialize, Deserialize)]
struct Line {
    /// The path on this machine.
    home: Vec<u8>,
    /// Its size and time as we left it. None if the user had the same file there already.
    left_as: Option<(u64, i64)>,
    /// Whether the job has deleted it since. It stays at home, but is not put back.
    is_withdrawn: bool,
}

/// The paths that a node was given at its last restart.
#[derive(Default)]
pub(super) struct Restored(BTreeSet<RelPath>);

fn read<T: DeserializeOwned + Default>(file: &Path) -> io::Result<T> {
    match fs::read(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(T::default()),
        json => Ok(serde_json::from_slice(&json?)?),
    }
}

fn write(file: &Path, content: &impl Serialize) -> io::Result<()> {
    crate::kit::write_whole(file, &serde_json::to_vec(content)?)
}

fn looks(meta: &Metadata) -> (u64, i64) {
    (meta.len(), meta.mtime())
}

impl Line {
    fn home(&self) -> PathBuf {
        OsString::from_vec(self.home.clone()).into()
    }
}

impl Restarts {
    pub(super) fn ledger(&self, rank: u32) -> io::Result<Ledger> {
        let file = self.folder.join(format!("results-{rank}.json"));
        Ok(Ledger { lines: read::<Vec<_>>(&file)?.into_iter().collect(), file })
    }

    fn restored_file(&self) -> PathBuf {
        self.folder.join(format!("restored-{}.json", self.rank))
    }

    pub(super) fn restored(&self) -> io::Result<Restored> {
        read(&self.restored_file()).map(Restored)
    }

    /// The outputs of all nodes, as a disk that they shared would hold them, since any may be the
    /// checkpoint. Of two with one path, it is the node's own, or else that of the lowest rank.
    pub(super) fn to_put_back(&self) -> io::Result<Vec<Source>> {
        let others = (0..self.pods).filter(|rank| *rank != self.rank);
        let (mut taken, mut folders, mut sources) = (BTreeSet::new(), HashSet::new(), Vec::new());
        for rank in [self.rank].into_iter().chain(others) {
            for (path, line) in self.ledger(rank)?.lines {
                let meta = line.home().symlink_metadata().ok();
                let meta = meta.filter(|meta| meta.is_file() || meta.is_symlink());
                let aside = RelPath::new(&[ASIDE.as_bytes(), path.bytes()].join(&b'/'));
                // One node's file may be another's folder.
                let is_free = !folders.contains(path.bytes())
                    && !path.parents().chain([path.bytes()]).any(|path| taken.contains(path));
                if let Some((meta, aside)) =
                    meta.zip(aside).filter(|_| is_free && !line.is_withdrawn)
                {
                    let elsewhere = Some(line.home().into());
                    sources.push(Source { elsewhere, ..Source::new(aside, &meta) });
                    folders.extend(path.parents().map(Vec::from));
                    taken.insert(path);
                }
            }
        }
        write(&self.restored_file(), &taken).map(|()| sources)
    }
}

impl Restored {
    /// Takes out of `outputs` what was put back and has not changed, since that is home already,
    /// and perhaps another node's. Returns what the job has deleted of it.
    pub fn sift(&self, listing: &Listing, outputs: &mut Vec<Entry>) -> Vec<RelPath> {
        if self.0.is_empty() {
            return Vec::new();
        }
        let is_home = |entry: &Entry| {
            let is_new = listing.run_began.is_some_and(|began| entry.changed > began);
            entry.path.as_path().starts_with(ASIDE) || (!is_new && self.0.contains(&entry.path))
        };
        let folders = |wanted| -> HashSet<Vec<u8>> {
            let files = outputs.iter().filter(|entry| entry.kind != Kind::Folder);
            let files = files.filter(|entry| is_home(entry) != wanted);
            files.flat_map(|entry| entry.path.parents()).map(Vec::from).collect()
        };
        let emptied = &folders(false) - &folders(true);
        outputs.retain(|entry| !is_home(entry) && !emptied.contains(entry.path.bytes()));
        let is_deleted = |path: &&RelPath| {
            listing.position(path.bytes()).is_none() && !has_clutter(path.as_path())
        };
        self.0.iter().filter(|_| listing.run_began.is_some()).filter(is_deleted).cloned().collect()
    }
}

impl Ledger {
    pub fn save(&self) -> io::Result<()> {
        write(&self.file, &Vec::from_iter(&self.lines))
    }

    /// Where the earlier version of that output is, if it may be replaced.
    pub fn replaceable(&self, path: &RelPath) -> Option<PathBuf> {
        let line = self.lines.get(path)?;
        let meta = line.home().symlink_metadata().ok()?;
        (line.left_as == Some(looks(&meta)) && !meta.is_dir()).then(|| line.home())
    }

    pub fn note(&mut self, path: &RelPath, home: &Path, is_ours: bool) {
        let left_as = home.symlink_metadata().ok().filter(|_| is_ours).map(|meta| looks(&meta));
        let home = home.as_os_str().as_encoded_bytes().into();
        self.lines.insert(path.clone(), Line { home, left_as, is_withdrawn: false });
    }

    pub fn withdraw(&mut self, path: &RelPath) {
        self.lines.get_mut(path).into_iter().for_each(|line| line.is_withdrawn = true);
    }

    /// The sizes of all that is in the results folder, from this and earlier tries.
    pub fn sizes(&self) -> impl Iterator<Item = u64> {
        let found = self.lines.values().filter_map(|line| line.home().symlink_metadata().ok());
        found.map(|meta| if meta.is_file() { meta.len() } else { 0 })
    }
}
