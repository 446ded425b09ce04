//! Moves verified files from staging to their own names in the results folder.
//!
//! Nothing is overwritten, and no link is followed: whatever stands in the way, be it the user's
//! file or an output whose name differs only in letter case, makes the output take another name.
//! The one exception is an output's own version from before a restart.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};

use super::listing::{Entry, Kind};
use super::path::base_name;
use super::piece::{Digest, Piece};
use super::restarts::Ledger;
use super::staging::{Staging, Version, sync};
use crate::ids::RunId;

/// How many names are tried for one output.
const NAMES: usize = 100;

struct Publisher<'a> {
    staging: &'a Staging,
    run: &'a RunId,
    /// Where each folder of the pod is here. All are real folders.
    folders: HashMap<&'a [u8], PathBuf>,
    to_sync: Vec<PathBuf>,
    renamed: Vec<String>,
    ledger: Option<&'a mut Ledger>,
}

/// Returns the outputs that had to take another name.
pub fn publish(
    staging: &Staging,
    entries: &[Entry],
    run: &RunId,
    ledger: Option<&mut Ledger>,
) -> io::Result<Vec<String>> {
    let mut publisher = Publisher {
        staging,
        run,
        folders: HashMap::new(),
        to_sync: Vec::new(),
        renamed: Vec::new(),
        ledger,
    };
    // Links come last, so that no folder has to give way to one.
    let (links, others): (Vec<_>, Vec<_>) =
        entries.iter().partition(|entry| matches!(entry.kind, Kind::Link(_)));
    let placed = others.into_iter().chain(links).try_for_each(|entry| publisher.place(entry));
    publisher.ledger.iter().try_for_each(|ledger| ledger.save()).and(placed)?;
    let Publisher { folders, mut to_sync, renamed, .. } = publisher;
    // The results folder itself may be new, and so may those above it.
    let above =
        staging.results.ancestors().skip(1).take(3).filter(|folder| File::open(folder).is_ok());
    to_sync.extend(folders.into_values().chain(above.map(PathBuf::from)));
    sync(&to_sync, &staging.results)?;
    staging.remove();
    Ok(renamed)
}

/// Whether the disk has this name already, or cannot spell it.
fn is_unusable_name(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::AlreadyExists
            | ErrorKind::InvalidFilename
            | ErrorKind::InvalidInput
            | ErrorKind::NotFound
    ) || error.raw_os_error() == Some(rustix::io::Errno::ILSEQ.raw_os_error())
}

fn has_same_content(a: &Path, b: &Path, size: u64) -> bool {
    let digest = |path| File::open(path).and_then(|file| Piece::whole(size).digest(&file)).ok();
    let is_like = a.symlink_metadata().is_ok_and(|meta| meta.is_file() && meta.len() == size);
    is_like && digest(a).is_some_and(|found| Some(found) == digest(b))
}

impl<'a> Publisher<'a> {
    fn place(&mut self, entry: &'a Entry) -> io::Result<()> {
        let path = entry.path.bytes();
        let parent = entry.path.parents().next_back();
        let parent = match parent.map(|parent| self.folders.get(parent)) {
            Some(Some(known)) => known.clone(),
            _ => entry.path.parents().try_fold(self.staging.results.clone(), |above, folder| {
                self.folder(&above, folder, 0o777)
            })?,
        };
        let earlier = self.ledger.as_ref().and_then(|ledger| ledger.replaceable(&entry.path));
        let mut is_ours = false;
        let name = match &entry.kind {
            Kind::Folder => return self.folder(&parent, path, entry.mode).map(drop),
            Kind::Link(target) => {
                let target = Path::new(OsStr::from_bytes(target));
                let is_same = |name: &Path| name.read_link().is_ok_and(|found| found == target);
                earlier.iter().try_for_each(fs::remove_file)?;
                let link = |name: &Path| link_if_free(target, name).map(|()| is_ours = true);
                self.claim(&parent, path, link, is_same)?
            }
            Kind::File => {
                let staged = self.staging.path(Version::of(entry));
                // Some disks have no modes or times, and the content matters more.
                let time = Timespec { tv_sec: entry.modified, tv_nsec: 0 };
                let _ = rustix::fs::utimensat(
                    CWD,
                    &staged,
                    &Timestamps { last_access: time, last_modification: time },
                    AtFlags::empty(),
                );
                let rename = |name: &Path| {
                    match earlier.as_deref() == Some(name) {
                        true => fs::rename(&staged, name),
                        false => rename_if_free(&staged, name),
                    }
                    .map(|()| is_ours = true)
                };
                let name = self.claim(&parent, path, rename, |name| {
                    has_same_content(name, &staged, entry.size)
                })?;
                if is_ours {
                    let _ = fs::set_permissions(&name, Permissions::from_mode(entry.mode));
                }
                self.to_sync.push(name.clone());
                name
            }
        };
        self.ledger.iter_mut().for_each(|ledger| ledger.note(&entry.path, &name, is_ours));
        Ok(())
    }

    fn folder(&mut self, parent: &Path, path: &'a [u8], mode: u32) -> io::Result<PathBuf> {
        if let Some(known) = self.folders.get(path) {
            return Ok(known.clone());
        }
        let make = |name: &Path| fs::DirBuilder::new().mode(mode | 0o700).create(name);
        let staging = self.staging;
        let is_usable = |name: &Path| {
            name.symlink_metadata().is_ok_and(|meta| meta.is_dir()) && name != staging.folder
        };
        let name = self.claim(parent, path, make, is_usable)?;
        self.folders.insert(path, name.clone());
        Ok(name)
    }

    /// Finds a name in `parent` at which `make` succeeds, or which `will_do` as it is.
    fn claim(
        &mut self,
        parent: &Path,
        path: &[u8],
        mut make: impl FnMut(&Path) -> io::Result<()>,
        will_do: impl Fn(&Path) -> bool,
    ) -> io::Result<PathBuf> {
        let mut refusal = io::Error::from(ErrorKind::AlreadyExists);
        for attempt in 0..NAMES {
            let name = parent.join(self.candidate(base_name(path), attempt));
            match make(&name) {
                Err(error) if !is_unusable_name(&error) => return Err(error),
                Err(error) if !will_do(&name) => refusal = error,
                _ => {
                    if attempt > 0 {
                        let shown = name.strip_prefix(&self.staging.results).unwrap_or(&name);
                        self.renamed.push(shown.to_string_lossy().replace(char::is_control, "?"));
                    }
                    return Ok(name);
                }
            }
        }
        Err(refusal)
    }

    /// `model.pt`, then `model.<run>.pt`, `model.<run>-2.pt`, and in the end a name that any disk
    /// can spell.
    fn candidate(&self, name: &[u8], attempt: usize) -> OsString {
        let own = OsStr::from_bytes(name);
        let tag = match attempt {
            0 => return own.into(),
            1 => self.run.to_string(),
            _ if attempt < NAMES / 2 => format!("{}-{attempt}", self.run),
            _ => return format!("{:032x}-{attempt}", Digest::of(name).number()).into(),
        };
        let text = own.to_string_lossy();
        match text.rsplit_once('.').filter(|(stem, _)| !stem.is_empty()) {
            Some((stem, extension)) => format!("{stem}.{tag}.{extension}").into(),
            None => format!("{text}.{tag}").into(),
        }
    }
}

fn rename_if_free(from: &Path, to: &Path) -> io::Result<()> {
    let mut staged = tempfile::TempPath::try_from_path(from)?;
    staged.disable_cleanup(true);
    match staged.persist_noclobber(to).map_err(|failure| failure.error) {
        Err(error) if is_unsupported(&error) => {
            File::create_new(to)?;
            fs::rename(from, to).inspect_err(|_| _ = fs::remove_file(to))
        }
        outcome => outcome,
    }
}

/// On a disk that has no links, a file holds the target, as in a git checkout.
fn link_if_free(target: &Path, name: &Path) -> io::Result<()> {
    match std::os::unix::fs::symlink(target, name) {
        Err(error) if is_unsupported(&error) => {
            File::create_new(name)?.write_all(target.as_os_str().as_bytes())
        }
        outcome => outcome,
    }
}

/// How exFAT and many network disks answer to a link, or to a rename that must not replace.
fn is_unsupported(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::Unsupported)
        || error.raw_os_error() == Some(rustix::io::Errno::NOTSUP.raw_os_error())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transfer::listing::Listing;

    /// Publishes a pod's listing into `results`, with each file holding "new".
    fn publish_into(results: &Path, records: &str) -> Vec<String> {
        let entries = Listing::read(&mut format!("{records}E 0\n").as_bytes()).unwrap().entries;
        let staging = Staging::new(results, &"r1".into());
        staging.create().unwrap();
        entries
            .iter()
            .for_each(|entry| fs::write(staging.path(Version::of(entry)), "new").unwrap());
        publish(&staging, &entries, &"r1".into(), None).unwrap()
    }

    fn file(name: &str) -> String {
        format!("S 81a4 3 1 1 ./{name}//\n")
    }

    #[test]
    fn the_users_files_are_never_overwritten() {
        let results = tempfile::tempdir().unwrap();
        let read = |name| fs::read_to_string(results.path().join(name)).unwrap();
        for (name, text) in [("model.pt", "old"), ("same", "new"), ("out", "a file")] {
            fs::write(results.path().join(name), text).unwrap();
        }
        let records = ["model.pt", "same", "out/x"].map(file).concat();
        assert_eq!(publish_into(results.path(), &records), ["model.r1.pt", "out.r1"]);
        assert_eq!(
            [read("model.pt"), read("model.r1.pt"), read("out"), read("out.r1/x")],
            ["old", "new", "a file", "new"]
        );
        // As after a crash between publishing and recording it.
        publish_into(results.path(), &records);
        assert_eq!(fs::read_dir(results.path()).unwrap().count(), 5);
    }

    #[test]
    fn nothing_is_written_through_a_link_of_the_pods_or_the_users() {
        let (results, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        std::os::unix::fs::symlink(outside.path(), results.path().join("mine")).unwrap();
        std::os::unix::fs::symlink(outside.path().join("f"), results.path().join("f")).unwrap();
        let link = format!("S a1ff 1 1 1 ./theirs//\nL ./theirs//{}\0", outside.path().display());
        publish_into(results.path(), &(link + &["theirs/x", "mine/x", "f"].map(file).concat()));
        assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);
        assert!(
            ["theirs/x", "mine.r1/x", "f.r1"]
                .iter()
                .all(|name| results.path().join(name).is_file())
        );
    }

    #[test]
    fn a_name_that_the_disk_cannot_hold_still_comes_home() {
        let results = tempfile::tempdir().unwrap();
        let renamed = publish_into(results.path(), &file(&"x".repeat(300)));
        assert_eq!(fs::read_to_string(results.path().join(&renamed[0])).unwrap(), "new");
    }
}
