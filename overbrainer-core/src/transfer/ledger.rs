//! What a run that may be restarted has put into its results folder.
//!
//! A restart takes those files back to the pods. And they alone, as long as nobody has touched
//! them, may give way to the later versions of themselves.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::path::RelPath;
use super::scan::Source;

/// One node's files and links, by their paths on the pod.
pub(crate) struct Ledger {
    file: PathBuf,
    lines: BTreeMap<RelPath, Line>,
}

#[derive(Serialize, Deserialize)]
struct Line {
    /// The path on this machine.
    home: Vec<u8>,
    /// Its size and time as we left it. None if the user had the same file there already.
    left_as: Option<(u64, i64)>,
}

impl Line {
    fn home(&self) -> PathBuf {
        OsString::from_vec(self.home.clone()).into()
    }
}

fn looks(meta: &Metadata) -> (u64, i64) {
    (meta.len(), meta.mtime())
}

impl Ledger {
    /// That of the node `rank`, in a run's folder of the store.
    pub fn open(folder: &Path, rank: u32) -> io::Result<Self> {
        let file = folder.join(format!("results-{rank}.json"));
        let lines: Vec<_> = match fs::read(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            json => serde_json::from_slice(&json?)?,
        };
        Ok(Self { file, lines: lines.into_iter().collect() })
    }

    pub(super) fn save(&self) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(self.file.parent().unwrap_or(&self.file))?;
        io::Write::write_all(&mut file, &serde_json::to_vec(&Vec::from_iter(&self.lines))?)?;
        file.as_file().sync_all()?;
        Ok(file.persist(&self.file).map(drop)?)
    }

    /// Where the earlier version of that output is, if it may be replaced.
    pub(super) fn replaceable(&self, path: &RelPath) -> Option<PathBuf> {
        let line = self.lines.get(path)?;
        let meta = line.home().symlink_metadata().ok()?;
        (line.left_as == Some(looks(&meta)) && !meta.is_dir()).then(|| line.home())
    }

    pub(super) fn note(&mut self, path: &RelPath, home: &Path, is_ours: bool) {
        let left_as = home.symlink_metadata().ok().filter(|_| is_ours).map(|meta| looks(&meta));
        let home = home.as_os_str().as_encoded_bytes().into();
        self.lines.insert(path.clone(), Line { home, left_as });
    }

    /// Those that are still there, to be uploaded.
    pub(super) fn sources(&self) -> impl Iterator<Item = Source> {
        self.lines.iter().filter_map(|(path, line)| {
            let meta = line
                .home()
                .symlink_metadata()
                .ok()
                .filter(|meta| meta.is_file() || meta.is_symlink())?;
            Some(Source { elsewhere: Some(line.home().into()), ..Source::new(path.clone(), &meta) })
        })
    }
}

/// Lays the outputs of each ledger over a project, as a disk that all nodes shared would hold them.
/// Of two with one path, the later wins.
pub(super) fn put_back(project: Vec<Source>, ledgers: &[Ledger]) -> Vec<Source> {
    let named = |source: Source| (source.path.bytes().to_vec(), source);
    let mut tree = BTreeMap::from_iter(project.into_iter().map(named));
    for source in ledgers.iter().flat_map(Ledger::sources) {
        let path = source.path.bytes();
        // A file may have taken the place of a folder, or the other way round.
        tree.extract_if([path, b"/"].concat()..[path, b"0"].concat(), |_, _| true).for_each(drop);
        for folder in source.path.parents() {
            if tree.get(folder).is_some_and(|found| !found.kind.is_dir()) {
                tree.remove(folder);
            }
        }
        tree.extend([named(source)]);
    }
    tree.into_values().collect()
}
