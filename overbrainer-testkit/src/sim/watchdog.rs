//! A port of core's `watchdog.sh`, which must change when that does. In place of looking five times
//! a second, it works out when a look could next find something to do.

use std::collections::BTreeMap;

use overbrainer_core::{EndCause, JobEnd};

use super::audit::Actor;
use super::mesh::Mesh;
use super::pod::{Attempt, Flaw, Folder, Pod, Power};
use super::weather::Spell;
use super::world::World;
use super::{MINUTE, Ms, SECOND};

/// The pause between two looks. The model always takes all of it to notice something.
pub(super) const TICK: Ms = 200;
const RETRY: Ms = 3 * SECOND;

/// The nine words: a price, and the ages of `term`, `kill`, `park` and `end` for each limit.
#[derive(Debug, Clone, Copy)]
pub(super) struct Orders {
    pub price: u64,
    by_time: Option<[Ms; 4]>,
    pub by_cost: Option<[Ms; 4]>,
}

impl Orders {
    pub fn parse(text: &str) -> Option<Self> {
        let words = Vec::from_iter(text.split(' ').map(|word| word.parse::<u64>().ok()));
        let ages = |at: usize| Some([words[at]?, words[at + 1]?, words[at + 2]?, words[at + 3]?]);
        let price = words.first().copied().flatten().filter(|_| words.len() == 9)?;
        Some(Self { price, by_time: ages(1), by_cost: ages(5) })
    }

    /// `ob_schedule`, as times.
    fn schedule(&self, pod: &Pod) -> Option<([Ms; 4], EndCause)> {
        self.schedule_at(pod, if pod.blind { 0 } else { pod.price.hourly().micros() })
    }

    /// The same, for a watchdog that has read that price.
    pub fn schedule_at(&self, pod: &Pod, billed: u64) -> Option<([Ms; 4], EndCause)> {
        let scale = if billed > self.price { self.price * 10_000 / billed } else { 10_000 };
        let by_time = self.by_time.map(|ages| (ages, EndCause::Deadline));
        let by_cost =
            self.by_cost.map(|ages| (ages.map(|age| age * scale / 10_000), EndCause::CostCap));
        let (ages, limit) = by_time.into_iter().chain(by_cost).min_by_key(|(ages, _)| ages[3])?;
        Some((ages.map(|age| pod.asked + pod.age_error + age), limit))
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum How {
    Park,
    Delete,
    Hold,
}

/// The `OB_*` variables of a create call.
#[derive(Debug, Clone, Copy)]
pub(super) struct Settings {
    pub orders: Orders,
    boot_timeout: Ms,
    grace: Ms,
    window: Ms,
    checkpoint: Ms,
    unattended: How,
    at_limit: How,
}

impl Settings {
    pub fn parse(env: &BTreeMap<String, String>) -> Option<Self> {
        let span = |name: &str| env.get(name)?.parse().ok();
        let how = |name: &str| match env.get(name)?.as_str() {
            "park" => Some(How::Park),
            "delete" => Some(How::Delete),
            _ => Some(How::Hold),
        };
        Some(Self {
            orders: Orders::parse(env.get("OB_ORDERS")?)?,
            boot_timeout: span("OB_BOOT_TIMEOUT")?,
            grace: span("OB_GRACE")?,
            window: span("OB_WINDOW")?,
            checkpoint: span("OB_CHECKPOINT")?,
            unattended: how("OB_UNATTENDED")?,
            at_limit: how("OB_AT_LIMIT")?,
        })
    }
}

/// What lasts for one boot: the scratch folder, the watchdog's variables and the job's processes.
#[derive(Default)]
pub(super) struct Container {
    pub booted: Ms,
    pub wake: Option<Ms>,
    pub heard: Option<Ms>,
    pub started: bool,
    pub released: bool,
    /// Those that replace the orders of the create call.
    pub orders: Option<Orders>,
    pub stop: Option<EndCause>,
    /// When the job exits, while it runs.
    pub runs_until: Option<Ms>,
    /// What it then exits with.
    pub code: i32,
    /// Set once a node of a group has been started in this boot.
    pub mesh: Option<Mesh>,
    /// When the pod was asked for, by the word of the first client to greet this boot.
    pub origin: Option<Ms>,
    /// The job that was last started in this boot: the run's own, or one of a sweep.
    pub runner: Option<Option<Attempt>>,
    had_job: bool,
    was_parked: bool,
    ended: Option<Ms>,
    termed: Option<Ms>,
    retry_at: Ms,
    tried_last: bool,
}

/// Answers whether a time has come, and remembers the first that has not.
pub(super) struct Alarm {
    now: Ms,
    pub next: Option<Ms>,
}

impl Alarm {
    pub fn at(now: Ms) -> Self {
        Self { now, next: None }
    }

    pub fn due(&mut self, at: Ms) -> bool {
        if at > self.now {
            self.next = Some(self.next.map_or(at, |next| next.min(at)));
        }
        at <= self.now
    }
}

impl Container {
    pub fn boot(now: Ms, pod: usize, folder: &Folder) -> Self {
        Self {
            booted: now,
            wake: Some(now + TICK),
            started: folder.own.started,
            orders: folder.orders.get(&pod).copied(),
            had_job: folder.own.started,
            was_parked: folder.parked.is_some(),
            ..Self::default()
        }
    }

    /// Follows a new runner. One that finds a reason to stop ends without running anything.
    pub fn follow(&mut self, task: Option<Attempt>, now: Ms, takes: Ms) {
        let until = if self.stop.is_some() { now } else { now + takes };
        (self.started, self.runner, self.runs_until) = (true, Some(task), Some(until));
        (self.ended, self.termed) = (Some(now), None);
    }

    /// Has the next look come soon, since the client has changed something.
    pub fn nudge(&mut self, now: Ms) {
        self.wake = Some(self.wake.map_or(now + TICK, |wake| wake.min(now + TICK)));
    }

    /// `watch_job`, and the job's own end.
    fn watch_job(&mut self, alarm: &mut Alarm, look: &Look, to_exit: Ms) -> Option<JobEnd> {
        let mut until = self.runs_until?;
        self.ended = Some(alarm.now);
        if let Some(([term, ..], limit)) = look.schedule
            && alarm.due(term)
        {
            self.stop.get_or_insert(limit);
        }
        if let Some(stop) = self.stop {
            let termed = *self.termed.get_or_insert(alarm.now);
            let kill = look.schedule.map(|([_, kill, ..], _)| kill);
            let by_limit = look.schedule.is_some_and(|(_, limit)| limit == stop);
            let impatient = (!by_limit).then_some(termed + look.settings.checkpoint);
            until = kill.into_iter().chain(impatient).fold(until.min(termed + to_exit), Ms::min);
        }
        let exit_code = Some(if self.stop.is_some() { 143 } else { self.code });
        let end = JobEnd { exit_code, cause: self.stop.unwrap_or(EndCause::Exited) };
        let end = alarm.due(until).then_some(end);
        // The runner of a node has more to do.
        if let Some(mesh) = &mut self.mesh {
            mesh.step_end = end;
            return None;
        }
        self.runs_until = self.runs_until.filter(|_| end.is_none());
        end
    }

    /// `watch_results`: how to end the pod, and whether a failure to park is followed by deletion.
    fn watch_results(&self, alarm: &mut Alarm, look: &Look) -> (How, bool) {
        let Settings { grace, window, unattended, at_limit, .. } = look.settings;
        let since = match self.ended {
            Some(ended) => self.heard.map_or(ended, |heard| heard.max(ended)),
            None => self.heard.unwrap_or(self.booted + window),
        };
        if let Some(([_, _, park, end], _)) = look.schedule {
            let resumed = self.was_parked && self.booted >= park;
            if self.had_job && (resumed || self.booted >= end + MINUTE) {
                let how = if alarm.due(since + grace) { at_limit } else { How::Hold };
                return (how, alarm.due(since + 2 * grace + window));
            } else if alarm.due(end) {
                return (at_limit, true);
            } else if at_limit == How::Park && alarm.due(park) {
                return (How::Park, false);
            }
        }
        match self.runs_until.is_none() && alarm.due(since + grace) {
            true if self.was_parked => (How::Park, false),
            true => (unattended, false),
            false => (How::Hold, false),
        }
    }
}

struct Look {
    settings: Settings,
    schedule: Option<([Ms; 4], EndCause)>,
}

impl World {
    /// Notes the end of what a run's own job does on that pod.
    pub(super) fn note_end(&mut self, at: usize, end: JobEnd) {
        let pod = &self.pods[at];
        let origin = pod.container().and_then(|container| container.origin);
        self.folders[pod.folder].own.ended_at = origin.map(|origin| self.now - origin);
        self.audit.files[at].end = Some((self.now, end));
        self.note(format_args!("pod-{at}: {end:?}"));
    }

    /// The last that a runner does.
    pub(super) fn record_exit(&mut self, at: usize, end: JobEnd) {
        let (now, pod) = (self.now, &mut self.pods[at]);
        let Power::Up(container) = &mut pod.power else { return };
        (container.runs_until, container.ended) = (None, Some(now));
        container.nudge(now);
        self.folders[pod.folder].own.exit = Some(end);
        self.audit.files[at].has_exited = true;
    }

    /// One round of the watchdog's loop.
    pub(super) fn tick(&mut self, at: usize) {
        let (now, pod) = (self.now, &mut self.pods[at]);
        let folder = &mut self.folders[pod.folder];
        let armed = pod.container().and_then(|container| container.orders);
        let look = pod.settings.map(|settings| Look {
            settings,
            schedule: armed.unwrap_or(settings.orders).schedule(pod),
        });
        let Power::Up(container) = &mut pod.power else { return };
        container.wake = None;
        let Some(look) = look else { return };
        let (mut alarm, mut clears_folder, mut own_end) = (Alarm::at(now), false, None);

        let (how, last) = if container.released {
            (How::Delete, false)
        } else if container.started {
            if !container.had_job {
                container.ended.get_or_insert(now);
            }
            if let Some(end) = container.watch_job(&mut alarm, &look, self.job.to_exit) {
                folder.records(container.runner.flatten()).exit = Some(end);
                own_end = container.runner.flatten().is_none().then_some(end);
            }
            container.watch_results(&mut alarm, &look)
        } else {
            let late = look.schedule.is_some_and(|([term, ..], _)| alarm.due(term));
            let heard = container.heard.unwrap_or(pod.asked + pod.age_error);
            let silent = alarm.due(heard + look.settings.boot_timeout);
            let failed = pod.flaw == Some(Flaw::BootFails) && alarm.due(container.booted + MINUTE);
            clears_folder = !late && silent && container.heard.is_some();
            (if late || silent || failed { How::Delete } else { How::Hold }, false)
        };
        let acts =
            how != How::Hold && (alarm.due(container.retry_at) || last != container.tried_last);
        let has_access = pod.flaw != Some(Flaw::Denied) && !self.weather.has(Spell::Outage, now);
        if acts {
            (container.retry_at, container.tried_last) = (now + RETRY, last);
            alarm.due(container.retry_at);
        }
        container.wake = alarm.next.map(|next| next + TICK);

        let (folder, age) = (pod.folder, now.saturating_sub(pod.asked + pod.age_error));
        if let Some(end) = own_end {
            self.note_end(at, end);
            self.audit.files[at].has_exited = true;
        }
        if clears_folder {
            self.wipe(at, Actor::Watchdog);
        }
        // Only a refusal to park is followed by deletion. The script also tries that after a minute
        // of other failures, but here whatever makes a stop fail makes a delete fail too.
        if acts && has_access {
            if how == How::Park && self.try_park(at, Actor::Watchdog) {
                self.folders[folder].parked = Some(age);
            } else if how == How::Delete || last {
                self.delete(at, Actor::Watchdog);
            }
        }
    }
}
