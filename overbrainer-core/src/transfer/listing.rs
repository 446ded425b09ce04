//! Reads a pod's list of the files in the job's folder. What a pod sends is untrusted.

use std::io::{self, BufRead, Read};

use serde::{Deserialize, Serialize};

use super::path::{LONGEST_PATH, RelPath};
use super::scan::MOST_ENTRIES;

/// No disk is larger. It keeps sums of sizes from overflowing.
const LARGEST_FILE: u64 = 1 << 50;

/// A time on the pod's file system, in nanoseconds. Only compared with others of its kind.
pub type Stamp = u64;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub path: RelPath,
    pub kind: Kind,
    /// Zero unless it is a file.
    pub size: u64,
    /// The permission bits alone.
    pub mode: u32,
    /// In seconds.
    pub modified: i64,
    /// Its `ctime`, which every write moves on and no program can set back.
    pub changed: Stamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    File,
    Folder,
    Link(Vec<u8>),
}

#[derive(Debug, Default)]
pub struct Listing {
    /// When it was taken.
    pub now: Stamp,
    /// When `run` started, if it has.
    pub run_began: Option<Stamp>,
    /// Sorted by path, each path once.
    pub entries: Vec<Entry>,
    /// How many names were dropped because they lead out of the folder.
    pub unsafe_names: usize,
    /// False if something could not be read, or changed under the listing.
    pub complete: bool,
}

fn malformed(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the list of files {what}"))
}

/// Appends to `record` up to and including `end`.
fn read_through(from: &mut dyn BufRead, end: u8, record: &mut Vec<u8>) -> io::Result<()> {
    let room = (3 * LONGEST_PATH).saturating_sub(record.len());
    match from.take(room as u64).read_until(end, record)? {
        1.. if record.last() == Some(&end) => Ok(()),
        _ => Err(malformed("is cut short or has too long a name")),
    }
}

fn stamp(text: &[u8]) -> Option<Stamp> {
    let text = str::from_utf8(text).ok()?.trim();
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let nanos: u64 = format!("{fraction:0<9.9}").parse().ok()?;
    seconds.parse::<u64>().ok()?.checked_mul(1_000_000_000)?.checked_add(nanos)
}

fn safe_path(name: &[u8]) -> Option<RelPath> {
    RelPath::new(name.strip_prefix(b"./")?)
}

impl Listing {
    /// Reads the answer to the agent's `list`.
    pub fn read(from: &mut dyn BufRead) -> io::Result<Self> {
        let (mut listing, mut targets, mut record) = (Self::default(), Vec::new(), Vec::new());
        for _ in 0..2 * MOST_ENTRIES {
            record.clear();
            read_through(from, b' ', &mut record)?;
            let tag = if let [tag, b' '] = record[..] { tag } else { 0 };
            record.clear();
            read_through(from, if tag == b'L' { 0 } else { b'\n' }, &mut record)?;
            match tag {
                b'N' => listing.now = stamp(&record).ok_or_else(|| malformed("has no time"))?,
                b'R' => {
                    listing.run_began =
                        Some(stamp(&record).ok_or_else(|| malformed("has a wrong time"))?)
                }
                b'S' => {
                    while !record.ends_with(b"//\n") {
                        read_through(from, b'\n', &mut record)?;
                    }
                    listing
                        .add(&record[..record.len() - 3])
                        .ok_or_else(|| malformed("has a wrong entry"))?;
                }
                b'L' => {
                    let split = record
                        .windows(2)
                        .position(|pair| pair == b"//")
                        .ok_or_else(|| malformed("has a wrong link"))?;
                    targets.extend(
                        safe_path(&record[..split])
                            .map(|path| (path, record[split + 2..record.len() - 1].to_vec())),
                    );
                }
                b'E' => return Ok(listing.finish(record == b"0\n", targets)),
                _ => return Err(malformed("has an unknown record")),
            }
        }
        Err(malformed("has more than five million entries"))
    }

    fn add(&mut self, record: &[u8]) -> Option<()> {
        let mut fields = record.splitn(5, |byte| *byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let mode = u32::from_str_radix(text()?, 16).ok()?;
        let size = text()?.parse().ok().filter(|size| *size <= LARGEST_FILE)?;
        let (modified, changed) = (text()?.parse().ok()?, stamp(text()?.as_bytes())?);
        let (kind, size) = match mode & 0o170_000 {
            0o100_000 => (Kind::File, size),
            0o040_000 => (Kind::Folder, 0),
            0o120_000 => (Kind::Link(Vec::new()), 0),
            // Sockets, pipes and devices hold no results.
            _ => return Some(()),
        };
        match safe_path(fields.next()?) {
            Some(path) => {
                self.entries.push(Entry { path, kind, size, mode: mode & 0o777, modified, changed })
            }
            None => self.unsafe_names += 1,
        }
        Some(())
    }

    fn finish(mut self, complete: bool, targets: Vec<(RelPath, Vec<u8>)>) -> Self {
        self.entries.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        self.entries.dedup_by(|a, b| a.path == b.path);
        for (path, target) in targets {
            if let Some(Kind::Link(empty)) =
                self.position(path.bytes()).map(|at| &mut self.entries[at].kind)
            {
                *empty = target;
            }
        }
        let count = self.entries.len();
        self.entries.retain(|entry| entry.kind != Kind::Link(Vec::new()));
        self.complete = complete && self.entries.len() == count;
        self
    }

    pub fn position(&self, path: &[u8]) -> Option<usize> {
        self.entries.binary_search_by(|entry| entry.path.bytes().cmp(path)).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> io::Result<Listing> {
        Listing::read(&mut text.as_bytes())
    }

    #[test]
    fn any_name_and_target_can_be_listed() {
        let listing =
            read("N 9.5\nL ./l///a//\nb\0S 89ed 3 7 8.25 ./a b\n//\nS a1ff 1 7 8 ./l//\nE 0\n")
                .unwrap();
        let [file, link] = &listing.entries[..] else { panic!("{listing:?}") };
        assert_eq!(
            (file.path.bytes(), file.size, file.mode, file.changed),
            (&b"a b\n"[..], 3, 0o755, 8_250_000_000)
        );
        assert_eq!(link.kind, Kind::Link(b"/a//\nb".into()));
        assert!(listing.complete);
    }

    #[test]
    fn names_that_lead_outside_are_dropped() {
        let entry = |name| format!("S 81a4 1 1 1 {name}//\n");
        let listing = read(&format!(
            "{}E 0\n",
            ["../x", "/etc/x", "./a/../../x", "./ok"].map(entry).concat()
        ))
        .unwrap();
        assert_eq!((listing.entries.len(), listing.unsafe_names), (1, 3));
    }

    #[test]
    fn a_list_without_its_end_is_not_taken_for_a_short_one() {
        assert!(read("N 1\nS 81a4 1 1 1 ./a//\n").is_err());
        assert!(!read("N 1\nE 1\n").unwrap().complete);
    }
}
