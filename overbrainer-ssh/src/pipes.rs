//! Buffers between the caller's async streams and a channel's non-blocking ones.

use std::io::{self, ErrorKind, Read, Write};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};

/// The size of each read. For a channel it must never vary: libssh2 works out a window adjustment
/// from it, and does so again if the first try would block.
const CHUNK: usize = 256 << 10;

/// The caller's input, on its way to a channel.
pub(crate) struct Source<'a> {
    reader: &'a mut (dyn AsyncRead + Send + Unpin),
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    ended: bool,
}

impl<'a> Source<'a> {
    pub fn new(reader: &'a mut (dyn AsyncRead + Send + Unpin)) -> Self {
        Self { reader, buffer: vec![0; CHUNK], start: 0, end: 0, ended: false }
    }

    pub fn has_bytes(&self) -> bool {
        self.start < self.end
    }

    /// Whether the input has ended, and all of it is sent.
    pub fn is_spent(&self) -> bool {
        self.ended
    }

    /// Refills an empty buffer, and says whether anything changed.
    pub fn poll_fill(&mut self, context: &mut Context<'_>) -> io::Result<bool> {
        if self.has_bytes() || self.ended {
            return Ok(false);
        }
        let mut buffer = ReadBuf::new(&mut self.buffer);
        if Pin::new(&mut *self.reader).poll_read(context, &mut buffer)?.is_pending() {
            return Ok(false);
        }
        (self.start, self.end) = (0, buffer.filled().len());
        self.ended = self.end == 0;
        Ok(true)
    }

    /// Sends one packet, and says whether it went. If not, the next call offers the same bytes.
    pub fn send(&mut self, channel: &mut impl Write) -> io::Result<bool> {
        let count = or_nothing(channel.write(&self.buffer[self.start..self.end]))?;
        self.start += count;
        Ok(count > 0)
    }
}

/// One of a channel's outputs, on its way to the caller.
pub(crate) struct Sink<'a> {
    writer: &'a mut (dyn AsyncWrite + Send + Unpin),
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    unflushed: bool,
}

impl<'a> Sink<'a> {
    pub fn new(writer: &'a mut (dyn AsyncWrite + Send + Unpin)) -> Self {
        Self { writer, buffer: Vec::new(), start: 0, end: 0, unflushed: false }
    }

    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    /// Appends a chunk of `stream`, and says whether there was any.
    pub fn receive(&mut self, stream: &mut impl Read) -> io::Result<bool> {
        if self.is_empty() {
            (self.start, self.end) = (0, 0);
        }
        self.buffer.resize(self.buffer.len().max(self.end + CHUNK), 0);
        let count = or_nothing(stream.read(&mut self.buffer[self.end..][..CHUNK]))?;
        self.end += count;
        Ok(count > 0)
    }

    /// Hands on what the writer takes, and says whether that emptied the buffer.
    pub fn poll_drain(&mut self, context: &mut Context<'_>) -> io::Result<bool> {
        let had_bytes = !self.is_empty();
        while !self.is_empty() {
            let bytes = &self.buffer[self.start..self.end];
            match Pin::new(&mut *self.writer).poll_write(context, bytes)? {
                Poll::Ready(0) => return Err(ErrorKind::WriteZero.into()),
                Poll::Ready(count) => (self.start, self.unflushed) = (self.start + count, true),
                Poll::Pending => return Ok(false),
            }
        }
        // A log line must not sit in the writer's own buffer.
        if self.unflushed {
            self.unflushed = Pin::new(&mut *self.writer).poll_flush(context)?.is_pending();
        }
        Ok(had_bytes)
    }

    /// Hands on the rest, however long that takes.
    pub async fn finish(self) -> io::Result<()> {
        if !self.is_empty() || self.unflushed {
            self.writer.write_all(&self.buffer[self.start..self.end]).await?;
            self.writer.flush().await?;
        }
        Ok(())
    }
}

fn or_nothing(result: io::Result<usize>) -> io::Result<usize> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
        result => result,
    }
}
