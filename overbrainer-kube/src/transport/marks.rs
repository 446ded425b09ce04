//! Takes the marks that `exec.sh` puts among a command's output out of it again.

/// The bytes that follow a mark.
pub(super) type Note = [u8; 3];

pub(super) struct Sieve<'a> {
    mark: &'a [u8],
    /// What may be the start of a mark.
    held: Vec<u8>,
    /// What followed the last mark.
    pub note: Option<Note>,
}

impl<'a> Sieve<'a> {
    /// The mark's first byte must not occur in it again.
    pub fn new(mark: &'a [u8]) -> Self {
        Self { mark, held: Vec::new(), note: None }
    }

    /// The bytes that are now known to be the command's own.
    pub fn sift(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut clean = std::mem::take(&mut self.held);
        clean.extend_from_slice(bytes);
        let (mut from, length) = (0, self.mark.len() + size_of::<Note>());
        while let Some(offset) = memchr::memchr(self.mark[0], &clean[from..]) {
            let at = from + offset;
            let rest = &clean[at..];
            if !rest.starts_with(self.mark) && !self.mark.starts_with(rest) {
                from = at + 1;
            } else if let Some(whole) = rest.get(..length) {
                self.note = whole.last_chunk().copied();
                clean.drain(at..at + length);
                from = at;
            } else {
                self.held = clean.split_off(at);
                break;
            }
        }
        clean
    }

    /// What was held back in vain, once the stream has ended.
    pub fn rest(self) -> Vec<u8> {
        self.held
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_are_found_wherever_the_stream_is_cut() {
        let stream = b"a\xffm\xffmark---b\xff\xffmark042c\xffma";
        for size in 1..=stream.len() {
            let mut sieve = Sieve::new(b"\xffmark");
            let mut clean = Vec::from_iter(stream.chunks(size).flat_map(|bytes| sieve.sift(bytes)));
            assert_eq!(sieve.note, Some(*b"042"));
            clean.extend(sieve.rest());
            assert_eq!(clean, b"a\xffmb\xffc\xffma", "in pieces of {size}");
        }
    }
}
