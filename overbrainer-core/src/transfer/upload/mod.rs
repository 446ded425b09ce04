//! Plans an upload, and does all of its work that needs no pod.

mod pack;
mod send;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

pub(crate) use send::{Destination, Sent};

use self::pack::Pack;
use super::codec::{Codec, is_compressible};
use super::piece::{Digest, LARGE, Piece};
use super::restarts::Restarts;
use super::scan::{ProjectError, Source, scan, unreadable};
use crate::spec::JobSpec;
use crate::units::Size;

/// How much is packed ahead and held in memory. The rest is packed as it is sent.
const PACKED_AHEAD: usize = 48 << 20;

/// A project, divided into the parts in which it travels.
pub(crate) struct Upload {
    root: Arc<Path>,
    parts: Vec<Part>,
    large: Vec<Arc<LargeFile>>,
    files: u64,
    /// Whether parts must be known by their digests before they are sent, for a volume's cache.
    for_volume: bool,
    /// Links that lead nowhere on the pod.
    outward_links: Vec<PathBuf>,
}

struct Part {
    content: Content,
    digest: Option<Digest>,
}

enum Content {
    Pack(Arc<Pack>, Option<Arc<[u8]>>),
    Piece(Arc<LargeFile>, Piece),
}

struct LargeFile {
    source: Source,
    compressible: bool,
}

impl Part {
    /// The size of the files in it.
    fn bytes(&self) -> u64 {
        match &self.content {
            Content::Pack(pack, _) => pack.bytes(),
            Content::Piece(_, piece) => piece.len,
        }
    }
}

impl Upload {
    pub fn scan(spec: &JobSpec, home: &Path) -> Result<Self, ProjectError> {
        Self::with_outputs(spec, home, None)
    }

    /// The project, and for a node that is `restarted` the outputs so far.
    pub fn with_outputs(
        spec: &JobSpec,
        home: &Path,
        restarted: Option<&Restarts>,
    ) -> Result<Self, ProjectError> {
        let root: Arc<Path> = spec.project.as_path().into();
        let mut sources = scan(spec, home)?;
        if let Some(node) = restarted {
            sources.extend(node.to_put_back().map_err(unreadable(&node.folder))?);
        }
        let files = sources.iter().filter(|source| !source.kind.is_dir()).count() as u64;
        let links = sources.iter().filter(|source| source.kind.is_symlink()).map(|link| &link.path);
        let leaves = |link: &&super::path::RelPath| {
            root.join(link.as_path())
                .read_link()
                .is_ok_and(|target| super::select::destination(link, &target).is_none())
        };
        let outward_links = links.filter(leaves).map(|link| link.as_path().into()).collect();
        let (large, small): (Vec<_>, Vec<_>) =
            sources.into_iter().partition(|source| source.size >= LARGE);
        let large = large
            .into_iter()
            .map(|source| LargeFile::sample(&root, source))
            .collect::<Result<Vec<_>, _>>()?;

        // Packs go first: they take the pod's time, while pieces take the link's.
        let packs = Pack::divide(small).into_iter().map(|pack| Content::Pack(Arc::new(pack), None));
        let pieces = large.iter().flat_map(|file| {
            Piece::split(file.source.size).map(|piece| Content::Piece(file.clone(), piece))
        });
        let parts = packs.chain(pieces).map(|content| Part { content, digest: None }).collect();
        Ok(Self { root, parts, large, files, for_volume: spec.volume.is_some(), outward_links })
    }

    /// Packs and hashes ahead, and makes sure that every file can be read.
    pub fn packed(mut self) -> Result<Self, ProjectError> {
        let room = Mutex::new(PACKED_AHEAD);
        let queue = Mutex::new(self.parts.iter_mut());
        let next = || queue.lock().ok()?.next();
        let work = || {
            std::iter::from_fn(next)
                .try_for_each(|part| part.prepare(&self.root, self.for_volume, &room))
        };
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(4);
        std::thread::scope(|scope| {
            let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
            workers.into_iter().try_for_each(|worker| {
                worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        })?;
        Ok(self)
    }

    pub fn size(&self) -> Size {
        Size::from_bytes(self.parts.iter().map(Part::bytes).sum())
    }

    pub fn files(&self) -> u64 {
        self.files
    }

    pub fn parts(&self) -> usize {
        self.parts.len()
    }

    pub fn outward_links(&self) -> &[PathBuf] {
        &self.outward_links
    }
}

impl Part {
    fn prepare(
        &mut self,
        root: &Path,
        for_volume: bool,
        room: &Mutex<usize>,
    ) -> Result<(), ProjectError> {
        let has_room = room.lock().is_ok_and(|room| *room > 0);
        match &mut self.content {
            Content::Pack(pack, held) if has_room || for_volume => {
                let archive = pack.archive(root, Codec::Zstd)?;
                self.digest = Some(Digest::of(&archive));
                if let (true, Ok(mut room)) = (has_room, room.lock()) {
                    *room = room.saturating_sub(archive.len());
                    *held = Some(archive.into());
                }
            }
            Content::Pack(pack, _) => pack.check_access(root)?,
            Content::Piece(file, piece) if for_volume => {
                self.digest = Some(file.digest(root, *piece)?)
            }
            Content::Piece(..) => {}
        }
        Ok(())
    }
}

impl LargeFile {
    /// Looks at its middle, since a header says little about the rest.
    fn sample(root: &Path, source: Source) -> Result<Arc<Self>, ProjectError> {
        let path = source.on_disk(root);
        let mut sample = vec![0; 64 << 10];
        let middle = Piece { offset: source.size / 2, len: sample.len() as u64 };
        File::open(&path)
            .and_then(|file| middle.of(&file).read_exact(&mut sample))
            .map_err(unreadable(&path))?;
        Ok(Arc::new(Self { source, compressible: is_compressible(&sample) }))
    }

    /// Has `read` read the file. Pieces of two versions of it would make a file that never was, so
    /// it fails if the file is no longer the one that was scanned.
    fn read<T>(
        &self,
        root: &Path,
        read: impl FnOnce(&File) -> std::io::Result<T>,
    ) -> Result<T, ProjectError> {
        use std::os::unix::fs::MetadataExt;
        let path = self.source.on_disk(root);
        let file = File::open(&path).map_err(unreadable(&path))?;
        let outcome = read(&file);
        match file.metadata() {
            Ok(meta)
                if (meta.len(), (meta.mtime(), meta.mtime_nsec()))
                    == (self.source.size, self.source.modified) =>
            {
                outcome
            }
            _ => Err(std::io::Error::other("it changed after the run began")),
        }
        .map_err(unreadable(&path))
    }

    fn digest(&self, root: &Path, piece: Piece) -> Result<Digest, ProjectError> {
        self.read(root, |file| piece.digest(file))
    }
}
