//! The pieces of a large file, and their checksums.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;

use sha2::{Digest as _, Sha256};

/// The unit in which `files.sh` takes places in a file.
const BLOCK: u64 = 128 << 10;

/// A file of at least this size travels in pieces.
pub const LARGE: u64 = 4 << 20;

/// A SHA-256 checksum.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Digest([u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// Some of its bits, as a number that is spread evenly.
    pub fn number(self) -> u128 {
        self.0.iter().take(16).fold(0, |number, byte| number << 8 | u128::from(*byte))
    }

    /// Reads a line of 64 hexadecimal digits.
    pub fn parse(line: impl AsRef<[u8]>) -> Option<Self> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(line.as_ref().trim_ascii(), &mut bytes).ok().map(|()| Self(bytes))
    }
}

/// A [`Digest`] in the making.
#[derive(Default)]
pub struct Hasher(Sha256);

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish(self) -> Digest {
        Digest(self.0.finalize().into())
    }
}

impl std::fmt::Display for Digest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// A range of a file that starts on a block.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Piece {
    pub offset: u64,
    pub len: u64,
}

impl Piece {
    /// Enough pieces to fill every lane several times, but none so small that its command costs
    /// more than its bytes, or so large that losing it hurts. An empty file has one.
    ///
    /// Their sizes vary. Equal ones would end together, and leave the link idle while every lane
    /// waits for its checksum.
    pub fn split(size: u64) -> impl Iterator<Item = Self> {
        let unit = (size / 256).clamp(2 * BLOCK, 16 * BLOCK).next_power_of_two();
        let piece =
            move |n: u64, offset| Self { offset, len: (unit * (4 + 3 * n % 8)).min(size - offset) };
        let next = move |(n, last): &(u64, Self)| {
            Some(last.offset + last.len)
                .filter(|end| *end < size)
                .map(|end| (n + 1, piece(n + 1, end)))
        };
        std::iter::successors(Some((0, piece(0, 0))), next).map(|(_, piece)| piece)
    }

    pub fn whole(size: u64) -> Self {
        Self { offset: 0, len: size }
    }

    /// Its first block and its number of blocks, as words for the agent.
    pub fn blocks(self) -> [String; 2] {
        [self.offset / BLOCK, self.len.div_ceil(BLOCK)].map(|number| number.to_string())
    }

    /// That range of `file`, to read or write.
    pub fn of(self, file: &File) -> At<'_> {
        At { file, offset: self.offset }
    }

    pub fn digest(self, file: &File) -> io::Result<Digest> {
        copy_hashing(&mut self.of(file), self.len, |_| Ok(()))
    }
}

/// A position in a file that other lanes use at the same time.
pub struct At<'a> {
    file: &'a File,
    offset: u64,
}

impl Read for At<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.offset).inspect(|count| self.offset += *count as u64)
    }
}

impl Write for At<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_at(bytes, self.offset).inspect(|count| self.offset += *count as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Hands exactly `len` bytes of `from` to `take`, and returns their digest.
pub fn copy_hashing<E: From<io::Error>>(
    from: &mut dyn Read,
    len: u64,
    mut take: impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<Digest, E> {
    let mut buffer = vec![0; len.min(2 * BLOCK) as usize];
    let (mut hasher, mut left) = (Hasher::default(), len);
    while left > 0 {
        let chunk = &mut buffer[..left.min(2 * BLOCK) as usize];
        from.read_exact(chunk)?;
        hasher.update(chunk);
        take(chunk)?;
        left -= chunk.len() as u64;
    }
    Ok(hasher.finish())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(300))]

        #[test]
        fn pieces_cover_a_file_exactly_and_start_on_blocks(size in prop_oneof![0..3u64, 0..100u64 << 20, 0..100u64 << 30]) {
            let mut next = 0;
            for piece in Piece::split(size) {
                prop_assert_eq!((piece.offset, piece.offset % BLOCK), (next, 0));
                next += piece.len;
            }
            prop_assert_eq!(next, size);
        }
    }
}
