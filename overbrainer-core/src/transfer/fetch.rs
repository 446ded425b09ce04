//! Brings versions of files into staging, each part checked against the pod's own SHA-256 of it.

use std::fs::File;
use std::io::{BufRead, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use super::codec::{Codec, is_compressible};
use super::lanes::{self, LANES, Meter};
use super::listing::Entry;
use super::piece::{Digest, Hasher, LARGE, Piece, copy_hashing};
use super::staging::{Staging, Version};
use crate::remote::link::{Hitch, Link};
use crate::remote::workload::Fault;

/// What a file costs beyond its bytes, when batches are weighed.
const FILE_WEIGHT: u64 = 4096;

/// A file to have in staging.
pub struct Wanted {
    pub entry: Entry,
    pub version: Version,
    /// The staged files that may hold parts of it already: its own, or an earlier version's.
    pub donors: Vec<Version>,
    /// Taken for granted until a piece shows otherwise.
    compressible: AtomicBool,
}

impl Wanted {
    pub fn new(entry: Entry, version: Version, donors: Vec<Version>) -> Arc<Self> {
        Arc::new(Self { entry, version, donors, compressible: AtomicBool::new(true) })
    }

    fn is_small(&self) -> bool {
        self.entry.size < LARGE && self.entry.path.is_plain()
    }
}

/// A piece of a large file, or all of a small one.
#[derive(Clone)]
struct Part {
    file: Arc<Wanted>,
    piece: Piece,
}

/// The parts of one command: all of small files, or all of large ones.
type Batch = Arc<[Part]>;

pub struct Fetcher<'a> {
    pub link: &'a Link,
    pub codec: Codec,
    pub staging: &'a Arc<Staging>,
    pub meter: Meter,
    /// While the job runs, a file may change as it is read. Its part is then given up quietly.
    pub tolerant: bool,
}

/// Groups parts so that every lane has work, with at most `heaviest` bytes in a group.
fn batches(parts: Vec<Part>, heaviest: u64) -> Vec<Batch> {
    let weight = |part: &Part| part.piece.len + FILE_WEIGHT;
    let target = (parts.iter().map(weight).sum::<u64>() / LANES as u64).clamp(256 << 10, heaviest);
    let (mut batches, mut open, mut filled) = (Vec::new(), Vec::new(), 0);
    for part in parts {
        filled += weight(&part);
        open.push(part);
        if filled >= target {
            batches.push(std::mem::take(&mut open).into());
            filled = 0;
        }
    }
    batches.extend((!open.is_empty()).then(|| open.into()));
    batches
}

/// The agent's input for a batch.
fn lines(batch: &[Part]) -> String {
    let line = |Part { file, piece }: &Part| match file.is_small() {
        true => format!("./{}\n", String::from_utf8_lossy(file.entry.path.bytes())),
        false => format!("{} {}\n", piece.blocks().join(" "), file.entry.path.escaped()),
    };
    batch.iter().map(line).collect()
}

fn read_digest(from: &mut dyn Read) -> Result<Digest, Hitch> {
    let mut line = [0; 65];
    from.read_exact(&mut line)?;
    Digest::parse(line).ok_or_else(|| {
        Hitch::Garbled("a file does not have the size that it was listed with".into())
    })
}

fn expect_end(from: &mut dyn Read) -> Result<(), Hitch> {
    if from.read(&mut [0])? == 0 {
        Ok(())
    } else {
        Err(Hitch::Garbled("the pod sent more than was asked for".into()))
    }
}

impl Fetcher<'_> {
    /// Returns the versions that could not be had, which is none unless `tolerant`.
    pub async fn fetch(&self, files: &[Arc<Wanted>]) -> Result<Vec<Version>, Fault> {
        let parts = files.iter().flat_map(|file| {
            let pieces = if file.is_small() {
                vec![Piece::whole(file.entry.size)]
            } else {
                Piece::split(file.entry.size).collect()
            };
            pieces.into_iter().map(|piece| Part { file: file.clone(), piece })
        });
        let (doubtful, missing): (Vec<_>, Vec<_>) =
            parts.partition(|part| !part.file.donors.is_empty());
        let (differing, failed) = (Mutex::new(Vec::new()), Mutex::default());
        let (small, large) = doubtful.into_iter().partition(|part| part.file.is_small());
        let checks = [batches(small, 8 * LARGE), batches(large, 64 * LARGE)].concat();
        self.link.warm(checks.len().min(LANES));
        let comparing = lanes::each(&checks, |batch| async {
            let parts = self.compare(batch).await?;
            differing.lock().unwrap_or_else(PoisonError::into_inner).extend(parts);
            Ok(())
        });
        tokio::try_join!(comparing, self.download_all(missing, &failed))?;
        self.download_all(differing.into_inner().unwrap_or_else(PoisonError::into_inner), &failed)
            .await?;
        Ok(failed.into_inner().unwrap_or_else(PoisonError::into_inner))
    }

    /// Has the pod hash the parts, and returns those that no staged file can supply.
    async fn compare(&self, batch: &Batch) -> Result<Vec<Part>, Hitch> {
        let verb = if batch[0].file.is_small() { "sum_files" } else { "sum_pieces" };
        let (parts, staging, meter) = (batch.clone(), self.staging.clone(), self.meter.clone());
        let compare = move |reply: &mut dyn BufRead| {
            let (mut differing, mut counted) = (Vec::new(), meter.tentative());
            for part in parts.iter() {
                match part
                    .reuse(&staging, read_digest(reply)?)
                    .map_err(|error| staging.fault(error))?
                {
                    true => counted.add(part.piece.len as usize),
                    false => differing.push(part.clone()),
                }
            }
            expect_end(reply).map(|()| counted.confirm()).map(|()| differing)
        };
        match self.link.read(&[verb], lines(batch).as_bytes(), compare).await {
            // A file has gone, and so the digests no longer line up.
            Err(Hitch::Garbled(_)) => Ok(batch.to_vec()),
            outcome => outcome,
        }
    }

    async fn download_all(
        &self,
        parts: Vec<Part>,
        failed: &Mutex<Vec<Version>>,
    ) -> Result<(), Fault> {
        let (small, mut large): (Vec<_>, Vec<_>) =
            parts.into_iter().partition(|part| part.file.is_small());
        lanes::taper(&mut large, |part| part.piece.len);
        let mut downloads = batches(small, 2 * LARGE);
        downloads.extend(large.into_iter().map(|part| Batch::from([part])));
        self.link.warm(downloads.len().min(LANES));
        lanes::each(&downloads, |batch| async {
            match self.download(batch).await {
                Err(Hitch::Garbled(_)) if self.tolerant => {
                    failed
                        .lock()
                        .unwrap_or_else(PoisonError::into_inner)
                        .extend(batch.iter().map(|part| part.file.version));
                    Ok(())
                }
                outcome => outcome,
            }
        })
        .await
    }

    /// The pod sends the bytes of all the parts, and then one digest of them all.
    async fn download(&self, batch: &Batch) -> Result<(), Hitch> {
        let Part { file, piece } = &batch[0];
        let codec = if file.is_small() {
            self.codec
        } else {
            self.codec.for_bulk(file.compressible.load(Relaxed))
        };
        let (parts, staging, meter) = (batch.clone(), self.staging.clone(), self.meter.clone());
        let receive = move |reply: &mut dyn BufRead| {
            let (mut reply, mut counted) =
                (std::io::BufReader::new(codec.decode(reply)?), meter.tentative());
            let (mut all, is_alone) = (Hasher::default(), parts.len() == 1);
            let mut take = |bytes: &[u8]| {
                counted.add(bytes.len());
                if !is_alone {
                    all.update(bytes);
                }
            };
            let digests = parts
                .iter()
                .map(|part| part.receive(&staging, &mut reply, &mut take))
                .collect::<Result<Vec<_>, _>>()?;
            if read_digest(&mut reply)? != if is_alone { digests[0] } else { all.finish() } {
                let others = if is_alone { "" } else { ", or a file sent with it," };
                return Err(Hitch::Garbled(format!(
                    "{}{others} does not match its checksum",
                    parts[0].file.entry.path
                )));
            }
            for (Part { file, piece }, digest) in parts.iter().zip(digests) {
                staging.note(file.version, *piece, Some(digest));
            }
            expect_end(&mut reply).map(|()| counted.confirm())
        };
        if file.is_small() {
            self.link.read(&["get_files", codec.name()], lines(batch).as_bytes(), receive).await
        } else {
            let [first, count] = piece.blocks();
            self.link
                .read(
                    &["get", &file.entry.path.escaped(), &first, &count, codec.name()],
                    b"",
                    receive,
                )
                .await
        }
    }
}

impl Part {
    /// Takes this part from a staged file that has `digest` in its place, if there is one.
    fn reuse(&self, staging: &Staging, digest: Digest) -> std::io::Result<bool> {
        let Self { file, piece } = self;
        let Some(donor) =
            file.donors.iter().find(|donor| staging.digest(**donor, *piece) == Some(digest))
        else {
            return Ok(false);
        };
        if *donor != file.version {
            let (from, to) = (File::open(staging.path(*donor))?, staging.open(file.version)?);
            let mut to = piece.of(&to);
            staging.note(file.version, *piece, None);
            if copy_hashing(&mut piece.of(&from), piece.len, |bytes| to.write_all(bytes))? != digest
            {
                return Ok(false);
            }
        }
        staging.note(file.version, *piece, Some(digest));
        Ok(true)
    }

    fn receive(
        &self,
        staging: &Staging,
        from: &mut dyn Read,
        mut take: impl FnMut(&[u8]),
    ) -> Result<Digest, Hitch> {
        let Self { file, piece } = self;
        staging.note(file.version, *piece, None);
        let staged = staging.open(file.version).map_err(|error| staging.fault(error))?;
        let (mut to, mut chunks) = (piece.of(&staged), 0);
        let digest = copy_hashing(from, piece.len, |bytes| {
            // The second chunk, since a header says little about the rest.
            if chunks == 1 && !file.is_small() {
                file.compressible.store(is_compressible(&bytes[..bytes.len() / 4]), Relaxed);
            }
            chunks += 1;
            take(bytes);
            to.write_all(bytes).map_err(|error| Hitch::from(staging.fault(error)))
        })?;
        if !file.is_small() {
            // Now, while the other lanes keep the link busy, and not all at the end.
            rustix::fs::fsync(&staged).map_err(|error| staging.fault(error.into()))?;
        }
        Ok(digest)
    }
}
