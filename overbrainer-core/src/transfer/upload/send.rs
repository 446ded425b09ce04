//! Sends an upload's parts to a pod.

use std::collections::HashSet;
use std::fmt::Write;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::io::SyncIoBridge;

use super::pack::Pack;
use super::{Content, LargeFile, Part, Upload};
use crate::engine::Reporter;
use crate::remote::link::{Hitch, Link, PIPE, blocking, read_text};
use crate::remote::workload::Fault;
use crate::report::Transfer;
use crate::transfer::codec::Codec;
use crate::transfer::lanes::{self, LANES, Meter};
use crate::transfer::piece::{Digest, Piece, copy_hashing};
use crate::transfer::scan::ProjectError;
use crate::units::{Size, span};

/// How long an upload's speed is measured for before it is judged.
const TRIAL: Duration = Duration::from_secs(15);

/// The pod that receives an upload.
pub(crate) struct Destination<'a> {
    pub link: &'a Link,
    pub sent: &'a Sent,
    pub codec: Codec,
    /// Changes whenever what was sent before may be gone.
    pub identity: String,
    /// Whether it may hold pieces that another process sent.
    pub has_project: bool,
    /// Whether it keeps parts for later runs.
    pub has_cache: bool,
}

/// The parts that a destination has confirmed, so that a new connection picks up from there.
#[derive(Default)]
pub(crate) struct Sent(Mutex<Confirmed>);

#[derive(Default)]
struct Confirmed {
    to: String,
    parts: HashSet<usize>,
}

struct Sender<'a> {
    upload: &'a Upload,
    to: Destination<'a>,
    /// The digests of the parts in the destination's cache.
    cached: HashSet<String>,
    meter: Meter,
}

impl From<ProjectError> for Hitch {
    fn from(error: ProjectError) -> Self {
        Fault::Failed(error.to_string()).into()
    }
}

fn confirm(answer: &str, expected: Digest) -> Result<(), Hitch> {
    let arrived = Digest::parse(answer) == Some(expected);
    if arrived {
        Ok(())
    } else {
        Err(Hitch::Garbled("a part of the project keeps arriving damaged".into()))
    }
}

impl Sent {
    fn lock(&self) -> MutexGuard<'_, Confirmed> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Upload {
    pub async fn send(
        &self,
        to: Destination<'_>,
        time_left: Option<Duration>,
        reporter: &Reporter,
    ) -> Result<(), Fault> {
        let meter = Meter::new(self.size().bytes(), Some((Transfer::Upload, reporter.bus.clone())));
        let mut waiting: Vec<usize> = {
            let mut sent = to.sent.lock();
            if sent.to != to.identity {
                *sent = Confirmed { to: to.identity.clone(), parts: HashSet::new() };
            }
            meter.add(sent.parts.iter().map(|n| self.parts[*n].bytes()).sum());
            (0..self.parts.len()).filter(|n| !sent.parts.contains(n)).collect()
        };
        lanes::taper(&mut waiting, |n| self.parts[*n].bytes());
        to.link.warm(waiting.len().min(LANES));
        let cached =
            if to.has_cache { to.link.ask(&["cached"], b"").await? } else { String::new() };
        let sender =
            Sender { upload: self, to, cached: cached.lines().map(String::from).collect(), meter };
        let parts = lanes::each(&waiting, |n| async {
            sender.send(&self.parts[*n]).await?;
            sender.to.sent.lock().parts.insert(*n);
            Ok(())
        });
        tokio::select! {
            biased;
            sent = parts => sent?,
            too_slow = sender.judge_speed(time_left) => return Err(too_slow),
        }
        sender.seal().await
    }
}

impl Sender<'_> {
    async fn send(&self, part: &Part) -> Result<(), Hitch> {
        if self.is_there(part).await? {
            self.meter.add(part.bytes());
            return Ok(());
        }
        match &part.content {
            Content::Pack(pack, held) => self.send_pack(pack, held.clone().zip(part.digest)).await,
            Content::Piece(file, piece) => self.send_piece(file, *piece, part.digest).await,
        }
    }

    /// Tries to have the part in place without sending it.
    async fn is_there(&self, part: &Part) -> Result<bool, Hitch> {
        let link = self.to.link;
        let cached = part.digest.filter(|digest| self.cached.contains(&digest.to_string()));
        let (answer, digest) = match (&part.content, cached) {
            (Content::Pack(..), Some(digest)) => {
                (link.ask(&["unpack", "zstd", &digest.to_string(), "reuse"], b"").await, digest)
            }
            (Content::Piece(file, piece), Some(digest)) => {
                let ([first, count], name) = (piece.blocks(), file.source.path.escaped());
                (
                    link.ask(
                        &["put", &name, &first, &count, "none", &digest.to_string(), "reuse"],
                        b"",
                    )
                    .await,
                    digest,
                )
            }
            (Content::Piece(file, piece), None) if self.to.has_project => {
                let (root, file, piece) = (self.upload.root.clone(), file.clone(), *piece);
                let line = format!("{} {}\n", piece.blocks().join(" "), file.source.path.escaped());
                let (answer, digest) = tokio::join!(
                    link.ask(&["sum_pieces"], line.as_bytes()),
                    blocking(move || file.digest(&root, piece))
                );
                (answer, digest?)
            }
            _ => return Ok(false),
        };
        match answer {
            Err(lost @ Hitch::Fault(Fault::Link(_))) => Err(lost),
            answer => Ok(answer.is_ok_and(|answer| confirm(&answer, digest).is_ok())),
        }
    }

    fn mode(&self) -> &'static str {
        if self.to.has_cache { "keep" } else { "send" }
    }

    async fn send_pack(
        &self,
        pack: &Arc<Pack>,
        held: Option<(Arc<[u8]>, Digest)>,
    ) -> Result<(), Hitch> {
        let codec = self.to.codec;
        let (archive, digest) = match held.filter(|_| codec == Codec::Zstd) {
            Some(held) => held,
            None => {
                let (root, pack) = (self.upload.root.clone(), pack.clone());
                let with_digest = |archive: Vec<u8>| (Digest::of(&archive), archive);
                let (digest, archive) =
                    blocking(move || pack.archive(&root, codec).map(with_digest)).await?;
                (archive.into(), digest)
            }
        };
        let answer = self
            .to
            .link
            .ask(&["unpack", codec.name(), &digest.to_string(), self.mode()], &archive)
            .await?;
        confirm(&answer, digest).map(|()| self.meter.add(pack.bytes()))
    }

    async fn send_piece(
        &self,
        file: &Arc<LargeFile>,
        piece: Piece,
        known: Option<Digest>,
    ) -> Result<(), Hitch> {
        let codec = self.to.codec.for_bulk(file.compressible);
        let ([first, count], name) = (piece.blocks(), file.source.path.escaped());
        let known = known.map_or("-".into(), |digest| digest.to_string());
        let command = self.to.link.command(&[
            "put",
            &name,
            &first,
            &count,
            codec.name(),
            &known,
            self.mode(),
        ]);

        let (writer, reader) = tokio::io::duplex(PIPE);
        let (root, file, writer, mut counted) = (
            self.upload.root.clone(),
            file.clone(),
            SyncIoBridge::new(writer),
            self.meter.tentative(),
        );
        let reading = blocking(move || {
            let mut digest = None;
            file.read(&root, |file| {
                codec.encode(writer, |to| {
                    let take =
                        |bytes: &[u8]| to.write_all(bytes).map(|()| counted.add(bytes.len()));
                    copy_hashing(&mut piece.of(file), piece.len, take).map(|sum| digest = Some(sum))
                })
            })
            .map(|()| (digest, counted))
        });
        match tokio::join!(self.to.link.run(&command, reader, read_text), reading) {
            (Ok(answer), Ok((Some(digest), counted))) => {
                confirm(&answer, digest).map(|()| counted.confirm())
            }
            // The command ended early, and its reason is the one that matters.
            (Err(hitch), Err(ProjectError::Unreadable { cause, .. }))
                if cause.kind() == std::io::ErrorKind::BrokenPipe =>
            {
                Err(hitch)
            }
            (_, Err(error)) => Err(error.into()),
            (answer, Ok(_)) => answer.and(Err(Hitch::Garbled("a piece was not read".into()))),
        }
    }

    /// Gives large files their exact size, their time and their mode.
    async fn seal(&self) -> Result<(), Fault> {
        let mut lines = String::new();
        for LargeFile { source, .. } in self.upload.large.iter().map(Arc::as_ref) {
            let modified = jiff::Timestamp::from_second(source.modified.0).unwrap_or_default();
            let _ = writeln!(
                lines,
                "{} {:o} {} {}",
                source.size,
                source.mode,
                modified.strftime("%Y%m%d%H%M.%S"),
                source.path.escaped()
            );
        }
        if !lines.is_empty() {
            self.to.link.ask(&["seal"], lines.as_bytes()).await?;
        }
        Ok(())
    }

    /// Ends once it is plain that the upload would use up the limits before the job could start.
    async fn judge_speed(&self, time_left: Option<Duration>) -> Fault {
        let (began, before, total) =
            (Instant::now(), self.meter.done(), self.upload.size().bytes());
        loop {
            sleep(TRIAL).await;
            let (done, spent) = (self.meter.done(), began.elapsed());
            let speed = done.saturating_sub(before) / spent.as_secs().max(1);
            let needed = total.saturating_sub(done).checked_div(speed).map(Duration::from_secs);
            // Twice, since a link's speed varies and giving up costs the boot.
            if let Some((needed, left)) =
                needed.zip(time_left).filter(|(needed, left)| *needed > 2 * *left)
            {
                return Fault::Failed(format!(
                    "at {}/s the upload would take {} more, and the limits leave {}",
                    Size::from_bytes(speed),
                    span(needed),
                    span(left.saturating_sub(spent)),
                ));
            }
        }
    }
}
