//! The local copy of one of a job's logs. Its length is the offset from which the pod's is read,
//! so whatever breaks in between, no byte is lost or doubled.

use std::fs::File;
use std::io::{BufRead, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::io::AsyncBufReadExt;

use super::link::{Hitch, Link, Reply, blocking};
use crate::engine::Bus;
use crate::remote::workload::Fault;
use crate::report::LogStream;
use crate::transfer::Codec;

/// A lag that following makes up for faster than a new command would.
const SMALL_LAG: u64 = 1 << 20;

#[derive(Clone)]
pub(super) struct Log {
    stream: LogStream,
    path: PathBuf,
    bus: Bus,
}

impl Log {
    pub fn new(folder: &Path, stream: LogStream, bus: Bus) -> Self {
        Self { stream, path: folder.join(stream.file_name()), bus }
    }

    fn len(&self) -> u64 {
        self.path.metadata().map_or(0, |meta| meta.len())
    }

    fn fault(&self, error: &std::io::Error) -> Fault {
        Fault::local(format_args!("write {}", self.path.display()), error)
    }

    fn open(&self) -> Result<File, Fault> {
        crate::store::private_folder(self.path.parent().unwrap_or(&self.path))
            .map_err(|error| self.fault(&error))?;
        File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(&self.path)
            .map_err(|error| self.fault(&error))
    }

    /// By offset, so that a writer which outlives its call can only repeat the same bytes.
    fn write(&self, file: &File, offset: &mut u64, bytes: &[u8]) -> Result<(), Fault> {
        file.write_all_at(bytes, *offset).map_err(|error| self.fault(&error))?;
        *offset += bytes.len() as u64;
        self.bus.wake();
        Ok(())
    }

    /// Copies the log as it grows. Ends only on a fault.
    pub async fn follow(&self, link: &Link) -> Fault {
        let mut offset = self.len();
        let command = link.command(&["follow", self.stream.file_name(), &offset.to_string()]);
        let (held_open, _never_written) = tokio::io::duplex(1);
        let copy = |mut reply: Reply| async move {
            let file = self.open()?;
            loop {
                let bytes = reply.fill_buf().await?;
                if bytes.is_empty() {
                    return Err::<(), _>(Hitch::Garbled("the log stopped".into()));
                }
                let length = bytes.len();
                self.write(&file, &mut offset, bytes)?;
                reply.consume(length);
            }
        };
        link.run(&command, held_open, copy)
            .await
            .err()
            .map_or_else(|| Fault::Failed("the log stopped".into()), Fault::from)
    }

    /// Gives [`follow`](Self::follow) a moment to reach `size`, if that is near.
    pub async fn catch_up(&self, size: u64) {
        let mut changes = self.bus.changes();
        let reached = async {
            while (1..=SMALL_LAG).contains(&size.saturating_sub(self.len())) && changes.next().await
            {
            }
        };
        let _ = tokio::time::timeout(Duration::from_millis(500), reached).await;
    }

    /// Fetches whatever is missing of a log that ended at `size`.
    pub async fn finish(&self, link: &Link, size: u64, codec: Codec) -> Result<(), Fault> {
        let mut offset = self.len();
        if offset >= size {
            return Ok(());
        }
        let (log, from) = (self.clone(), offset.to_string());
        let copy = move |reply: &mut dyn BufRead| {
            let (file, mut reply) = (log.open()?, codec.decode(reply)?);
            let mut buffer = vec![0; 256 << 10];
            while let length @ 1.. = reply.read(&mut buffer)? {
                let wanted = length.min(usize::try_from(size - offset).unwrap_or(usize::MAX));
                log.write(&file, &mut offset, &buffer[..wanted])?;
            }
            if offset == size { Ok(()) } else { Err(Hitch::Garbled("the log came short".into())) }
        };
        Ok(link.read(&["rest", self.stream.file_name(), &from, codec.name()], b"", copy).await?)
    }

    pub async fn sync(&self) -> Result<(), Fault> {
        let log = self.clone();
        blocking(move || log.open()?.sync_all().map_err(|error| log.fault(&error))).await
    }
}
