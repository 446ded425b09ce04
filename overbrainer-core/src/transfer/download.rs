//! Mirrors a job's outputs while it runs, and collects them when it has ended.

use std::collections::{BTreeMap, HashSet};
use std::convert::Infallible;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::codec::Codec;
use super::fetch::{Fetcher, Wanted};
use super::lanes::Meter;
use super::listing::{Entry, Kind, Listing};
use super::path::RelPath;
use super::publish::publish;
use super::restarts::{Restarts, Restored};
use super::select::{CLUTTER, Selection, select};
use super::staging::{Staging, Version, sync};
use crate::engine::Reporter;
use crate::ids::RunId;
use crate::remote::link::{Hitch, Link, blocking};
use crate::remote::workload::Fault;
use crate::report::{Results, Transfer};
use crate::spec::JobSpec;
use crate::units::Size;

/// A file that has not changed for this many nanoseconds is taken to be written.
const SETTLED: u64 = 1_500_000_000;

/// The shortest and the longest pause between looks at a running job's outputs.
const PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));

/// The most that one round of mirroring takes on, so that newer files are soon seen again.
const ROUND: u64 = 4_000_000_000;

/// Bytes a second: of a download until one has been measured, and of hashing on a pod.
const ASSUMED_SPEED: u64 = 25_000_000;
const HASH_SPEED: u64 = 500_000_000;

pub(crate) struct Downloads {
    run: RunId,
    outputs: Arc<[String]>,
    staging: Arc<Staging>,
    reporter: Reporter,
    /// Set if the job may be restarted.
    pub restarts: Option<Restarts>,
    /// The newest whole copy of each file, the rotated-away ones included. Read on first use.
    whole: Option<BTreeMap<RelPath, Entry>>,
    speed: u64,
    low_on_disk: bool,
    lists_clutter: bool,
    listing_time: Duration,
}

/// A listing, reduced to the outputs.
struct Outputs {
    selection: Selection,
    /// Outputs from before a restart that the job has deleted.
    withdrawn: Vec<RelPath>,
    now: u64,
    complete: bool,
}

impl Outputs {
    fn files(&self) -> impl Iterator<Item = &Entry> {
        self.selection.entries.iter().filter(|entry| entry.kind == Kind::File)
    }

    fn find(&self, path: &RelPath) -> Option<&Entry> {
        let entries = &self.selection.entries;
        entries.binary_search_by(|entry| entry.path.cmp(path)).ok().map(|at| &entries[at])
    }
}

fn total<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> u64 {
    entries.into_iter().fold(0, |sum, entry| sum.saturating_add(entry.size))
}

impl Downloads {
    pub fn new(run: &RunId, results: &Path, spec: &JobSpec, reporter: Reporter) -> Self {
        Self {
            run: run.clone(),
            outputs: spec.outputs.as_slice().into(),
            staging: Arc::new(Staging::new(results, run)),
            reporter,
            restarts: None,
            whole: None,
            speed: ASSUMED_SPEED,
            low_on_disk: false,
            lists_clutter: false,
            listing_time: Duration::ZERO,
        }
    }

    fn whole(&mut self) -> &mut BTreeMap<RelPath, Entry> {
        self.whole.get_or_insert_with(|| self.staging.read_index())
    }

    /// Installed packages can be most of a folder's entries, so they are walked only if need be.
    async fn list(&mut self, link: &Link, codec: Codec) -> Result<Outputs, Hitch> {
        loop {
            let asked = Instant::now();
            let outputs = self.list_once(link, codec).await?;
            self.listing_time = asked.elapsed();
            if self.lists_clutter || !outputs.selection.reaches_clutter {
                return Ok(outputs);
            }
            self.lists_clutter = true;
        }
    }

    async fn list_once(&self, link: &Link, codec: Codec) -> Result<Outputs, Hitch> {
        let mut words = vec!["list", codec.name()];
        words.extend(CLUTTER.iter().filter(|_| !self.lists_clutter));
        let (outputs, restarts) = (self.outputs.clone(), self.restarts.clone());
        let read = move |reply: &mut dyn BufRead| {
            let mut reply = BufReader::new(codec.decode(reply)?);
            let listing = Listing::read(&mut reply)?;
            reply.fill_buf()?;
            let mut selection = select(&listing, &outputs);
            let restored = restarts.as_ref().map_or(Ok(Restored::default()), Restarts::restored)?;
            Ok(Outputs {
                withdrawn: restored.sift(&listing, &mut selection.entries),
                selection,
                now: listing.now,
                complete: listing.complete,
            })
        };
        link.read(&words, b"", read).await
    }

    /// Makes the staging folder, and pairs each file with what is there to build it from.
    async fn plan(&mut self, files: Vec<Entry>) -> Result<Vec<Arc<Wanted>>, Fault> {
        let staging = self.staging.clone();
        let present = blocking(move || staging.create().map(|()| staging.present())).await;
        let present = present.map_err(|error| self.staging.fault(error))?;
        let whole = self.whole();
        let plan = |entry: Entry| {
            let (version, earlier) = (Version::of(&entry), whole.get(&entry.path).map(Version::of));
            let donors = [Some(version), earlier.filter(|earlier| *earlier != version)];
            Wanted::new(
                entry,
                version,
                donors.into_iter().flatten().filter(|donor| present.contains(donor)).collect(),
            )
        };
        Ok(files.into_iter().map(plan).collect())
    }

    /// Keeps copying outputs that have settled, newest first. No failure here matters, since
    /// [`collect`](Self::collect) relies on none of it.
    pub async fn mirror(
        &mut self,
        link: &Link,
        codec: Codec,
        backlog: &(dyn Fn(Duration) + Sync),
    ) -> Infallible {
        let (began, mut pause) = (Instant::now(), PAUSES.0);
        link.quiesce().await;
        loop {
            sleep(pause).await;
            let asked = Instant::now();
            let outputs = self.list(link, codec).await;
            // Listing takes the job's CPU and disk, so it gets a twentieth of the time at most.
            pause = (began.elapsed() / 30)
                .clamp(PAUSES.0, PAUSES.1)
                .max(asked.elapsed().saturating_sub(PAUSES.0 / 4) * 20);
            let round = async {
                let outputs = outputs?;
                backlog(self.time_to_collect(&outputs));
                self.mirror_round(link, codec, &outputs).await
            };
            match round.await {
                Ok(true) => pause = pause.min(PAUSES.0.max(asked.elapsed() / 10)),
                Ok(false) => {}
                Err(hitch) => tracing::debug!(?hitch, "a round of mirroring failed"),
            }
        }
    }

    /// If the job were wound down now: what is not mirrored, one more of its largest file, and
    /// the pod's listing and hashing of it all.
    fn time_to_collect(&mut self, outputs: &Outputs) -> Duration {
        let (speed, whole) = (self.speed, self.whole());
        let pending = total(outputs.files().filter(|entry| whole.get(&entry.path) != Some(entry)));
        let bytes = pending.max(outputs.files().map(|entry| entry.size).max().unwrap_or(0));
        Duration::from_secs(
            bytes / speed + total(outputs.files()) / HASH_SPEED + self.listing_time.as_secs(),
        )
        .min(crate::units::LONGEST)
    }

    /// Returns whether anything was fetched.
    async fn mirror_round(
        &mut self,
        link: &Link,
        codec: Codec,
        outputs: &Outputs,
    ) -> Result<bool, Hitch> {
        let whole = self.whole();
        let is_due = |entry: &&Entry| {
            entry.changed.saturating_add(SETTLED) < outputs.now
                && whole.get(&entry.path) != Some(entry)
        };
        let mut due: Vec<Entry> = outputs.files().filter(is_due).cloned().collect();
        due.sort_by_key(|entry| std::cmp::Reverse(entry.changed));
        let mut taken = 0;
        due.retain(|entry| {
            let has_room = taken < ROUND;
            taken = entry.size.saturating_add(taken);
            has_room
        });
        if due.is_empty() {
            self.drop_rotated(outputs, false).await?;
            return Ok(false);
        }
        let bytes = total(&due);
        let files = self.plan(due).await?;
        let (free, size) = self.staging.space()?;
        if free.saturating_sub(bytes) < (size / 10).min(2_000_000_000) {
            if !std::mem::replace(&mut self.low_on_disk, true) {
                let free = Size::from_bytes(free);
                self.reporter.notice(format!("outputs are not copied while the job runs, as the local disk has only {free} free"));
            }
            return Ok(false);
        }

        let (began, moved) = (Instant::now(), link.moved());
        let fetcher = Fetcher {
            link,
            codec,
            staging: &self.staging,
            meter: Meter::new(bytes, None),
            tolerant: true,
        };
        let failed: HashSet<_> = fetcher.fetch(&files).await?.into_iter().collect();
        if link.moved() - moved > 16_000_000 {
            self.speed = ((link.moved() - moved) as f64 / began.elapsed().as_secs_f64()) as u64 + 1;
        }
        // A file that changed meanwhile may be half of one version and half of another.
        let after = self.list(link, codec).await?;
        let sound = files.iter().filter(|file| {
            !failed.contains(&file.version) && after.find(&file.entry.path) == Some(&file.entry)
        });
        let (entries, paths): (Vec<_>, Vec<_>) =
            sound.map(|file| (file.entry.clone(), self.staging.path(file.version))).unzip();
        let staging = self.staging.clone();
        blocking(move || sync(&paths, &staging.results)).await?;
        self.whole().extend(entries.into_iter().map(|entry| (entry.path.clone(), entry)));
        self.drop_rotated(&after, true).await?;
        Ok(true)
    }

    /// Forgets the files that the job has deleted, but keeps each until something newer and of
    /// like size is whole and nothing of like size is still on its way: it may be the last good
    /// checkpoint if the pod is lost.
    async fn drop_rotated(&mut self, outputs: &Outputs, mut changed: bool) -> std::io::Result<()> {
        let whole = self.whole();
        let (home, away): (Vec<&Entry>, Vec<&Entry>) =
            outputs.files().partition(|entry| whole.contains_key(&entry.path));
        let largest_away = away.iter().map(|entry| entry.size).max();
        let mut successors: Vec<_> = home
            .iter()
            .filter_map(|entry| whole.get(&entry.path))
            .map(|entry| (entry.changed, entry.size))
            .collect();
        // Newest first, each with the size of the largest file that is at least as new.
        successors.sort_unstable_by(|a, b| b.cmp(a));
        successors.iter_mut().fold(0, |largest, (_, size)| {
            *size = largest.max(*size);
            *size
        });
        let count = whole.len();
        whole.retain(|path, old| {
            let newer = successors
                [..successors.partition_point(|(changed, _)| *changed > old.changed)]
                .last();
            let replaced = newer.is_some_and(|(_, size)| *size >= old.size / 2)
                && largest_away.is_none_or(|size| size < old.size / 2);
            !(outputs.complete && replaced) || outputs.find(path).is_some()
        });
        changed |= whole.len() != count;
        if !changed {
            return Ok(());
        }
        let (whole, staging) = (whole.clone(), self.staging.clone());
        let keep = whole.values().chain(outputs.files()).map(Version::of).collect();
        // In line, so that it cannot outlive a dropped round and delete what collection fetches.
        staging.write_index(&whole).map(|()| staging.keep_only(&keep))
    }

    /// Makes the results folder hold the outputs of a job that has ended: every byte checked
    /// against the pod as it is now, and synced to disk.
    pub async fn collect(&mut self, link: &Link, codec: Codec) -> Result<Results, Fault> {
        link.quiesce().await;
        let outputs = self.list(link, codec).await?;
        if !outputs.complete {
            return Err(Fault::Failed("the job's folder, or some of it, cannot be read".into()));
        }
        let bytes = total(outputs.files());
        let files = self.make_room(&outputs).await?;
        let meter = Meter::new(bytes, Some((Transfer::Download, self.reporter.bus.clone())));
        Fetcher { link, codec, staging: &self.staging, meter, tolerant: false }
            .fetch(&files)
            .await?;
        drop(files);
        let Selection { entries, warnings, .. } = outputs.selection;
        let results = self.publish(entries, Some(outputs.withdrawn)).await?;
        warnings.into_iter().for_each(|warning| self.reporter.notice(warning));
        Ok(results)
    }

    /// Plans the final download, giving up mirrored copies of older versions if the disk needs it.
    async fn make_room(&mut self, outputs: &Outputs) -> Result<Vec<Arc<Wanted>>, Fault> {
        loop {
            let files = self.plan(outputs.files().cloned().collect()).await?;
            let needed = total(
                files
                    .iter()
                    .filter(|file| !file.donors.contains(&file.version))
                    .map(|file| &file.entry),
            );
            let (free, size) = self.staging.space().map_err(|error| self.staging.fault(error))?;
            // Some network file systems report no size at all.
            if needed <= free || size == 0 {
                return Ok(files);
            }
            let staging = self.staging.clone();
            let is_old = |entry: &Entry| outputs.find(&entry.path) != Some(entry);
            let old = total(self.whole().values().filter(|entry| is_old(entry)));
            if old == 0 || needed > free.saturating_add(old) {
                let [needed, free] = [needed, free].map(Size::from_bytes);
                return Err(Fault::LocalDiskFull(format!(
                    "the results need {needed} in {}, which has {free} free",
                    staging.results.display()
                )));
            }
            self.whole().retain(|_, entry| !is_old(entry));
            staging.keep_only(&files.iter().map(|file| file.version).collect());
        }
    }

    /// Puts the whole copies in place when there is no pod left to check them against.
    pub async fn salvage(&mut self) -> Option<Results> {
        let present = self.staging.present();
        let entries: Vec<_> = self
            .whole()
            .values()
            .filter(|entry| present.contains(&Version::of(entry)))
            .cloned()
            .collect();
        if entries.is_empty() {
            self.staging.remove();
            return None;
        }
        self.publish(entries, None)
            .await
            .inspect_err(|fault| self.reporter.notice(fault.to_string()))
            .ok()
    }

    /// `withdrawn` is known only if the entries are the pod's final state.
    async fn publish(
        &mut self,
        entries: Vec<Entry>,
        withdrawn: Option<Vec<RelPath>>,
    ) -> Result<Results, Fault> {
        let (staging, run, restarts) =
            (self.staging.clone(), self.run.clone(), self.restarts.clone());
        self.whole = None;
        let place = move || {
            let mut ledger = restarts.map(|node| node.ledger(node.rank)).transpose()?;
            for path in withdrawn.iter().flatten() {
                ledger.iter_mut().for_each(|ledger| ledger.withdraw(path));
            }
            let renamed = publish(&staging, &entries, &run, ledger.as_mut())?;
            let files = entries.iter().filter(|entry| entry.kind != Kind::Folder);
            let sizes: Vec<_> = match ledger {
                Some(ledger) => ledger.sizes().collect(),
                None => files.map(|entry| entry.size).collect(),
            };
            let (files, bytes) =
                (sizes.len() as u64, sizes.into_iter().fold(0, u64::saturating_add));
            Ok((Results { files, bytes, complete: withdrawn.is_some() }, renamed))
        };
        let (results, renamed) =
            blocking(place).await.map_err(|error| self.staging.fault(error))?;
        if let Some(names) = super::select::some_of(renamed) {
            self.reporter
                .notice(format!("to overwrite nothing, some results have other names: {names}"));
        }
        Ok(results)
    }
}
