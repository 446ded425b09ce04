//! Small files, folders and links, in one tar archive.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use tar::{Builder, EntryType, Header};

use crate::transfer::codec::Codec;
use crate::transfer::piece::{Digest, LARGE};
use crate::transfer::scan::{ProjectError, Source, unreadable};

/// What making a file costs the pod, in bytes that would take as long.
const ENTRY_WEIGHT: u64 = 2048;

pub struct Pack(Vec<Source>);

impl Pack {
    /// Cuts at names, not at running totals. A change to one file then changes one pack, and the
    /// others are found again in a volume's cache.
    pub fn divide(sources: Vec<Source>) -> Vec<Self> {
        let (mut packs, mut open, mut weight) = (Vec::new(), Vec::new(), 0);
        for source in sources {
            weight += source.size + ENTRY_WEIGHT;
            // On average one name in each megabyte is a place to cut.
            let is_cut = || {
                Digest::of(source.path.bytes()).number() % (1 << 20)
                    < (source.size + ENTRY_WEIGHT).into()
            };
            let full = weight >= 2 * LARGE || (weight >= LARGE && is_cut());
            open.push(source);
            if full {
                packs.push(Self(std::mem::take(&mut open)));
                weight = 0;
            }
        }
        // Even an empty project has a pack, which makes its folder.
        if !open.is_empty() || packs.is_empty() {
            packs.push(Self(open));
        }
        packs
    }

    pub fn bytes(&self) -> u64 {
        self.0.iter().map(|source| source.size).sum()
    }

    pub fn check_access(&self, root: &Path) -> Result<(), ProjectError> {
        self.0.iter().filter(|source| source.kind.is_file()).try_for_each(|source| {
            let path = source.on_disk(root);
            rustix::fs::access(&path, rustix::fs::Access::READ_OK)
                .map_err(|error| unreadable(&path)(error.into()))
        })
    }

    /// The archive, with each file as it is now.
    pub fn archive(&self, root: &Path, codec: Codec) -> Result<Vec<u8>, ProjectError> {
        let (mut archive, mut reading) = (Vec::new(), root.to_owned());
        let write = |to: &mut dyn Write| {
            let (mut tar, mut content) = (Builder::new(to), Vec::new());
            // Some tars take an archive without entries for a broken one.
            if self.0.is_empty() {
                tar.append_data(&mut header(EntryType::Directory, 0o755, 0), ".", io::empty())?;
            }
            for source in &self.0 {
                reading = source.on_disk(root);
                append(&mut tar, source, &reading, &mut content)?;
            }
            tar.finish()
        };
        codec.encode(&mut archive, write).map_err(unreadable(&reading))?;
        Ok(archive)
    }
}

fn header(kind: EntryType, mode: u32, modified: i64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_mtime(modified.try_into().unwrap_or(0));
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(0);
    header
}

fn append(
    tar: &mut Builder<&mut dyn Write>,
    source: &Source,
    on_disk: &Path,
    content: &mut Vec<u8>,
) -> io::Result<()> {
    let name = source.path.as_path();
    if source.kind.is_dir() {
        // Other packs still have to write into it. Its time would only spoil the cache.
        tar.append_data(
            &mut header(EntryType::Directory, source.mode | 0o700, 0),
            name,
            io::empty(),
        )
    } else if source.kind.is_symlink() {
        let (mut header, target) =
            (header(EntryType::Symlink, 0o777, source.modified.0), on_disk.read_link()?);
        // Letter for letter where it fits, since `append_link` tidies the target.
        match header.set_link_name_literal(target.as_os_str().as_encoded_bytes()) {
            Ok(()) => tar.append_data(&mut header, name, io::empty()),
            Err(_) => tar.append_link(&mut header, name, target),
        }
    } else {
        content.clear();
        content.reserve(source.size as usize + 1);
        if File::open(on_disk)?.take(16 * LARGE).read_to_end(content)? as u64 == 16 * LARGE {
            return Err(io::Error::other("it grew after the run began"));
        }
        let mut header = header(EntryType::Regular, source.mode, source.modified.0);
        header.set_size(content.len() as u64);
        tar.append_data(&mut header, name, content.as_slice())
    }
}
