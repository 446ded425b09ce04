//! A port of core's `group.sh`, which must change when that does. In place of calling its peers
//! again and again, a node looks at them whenever anything in the cloud has changed.

use std::sync::Arc;

use overbrainer_core::simulation::Lineup;
use overbrainer_core::{EndCause, JobEnd};

use super::pod::Power;
use super::watchdog::{Alarm, Container};
use super::weather::Spell;
use super::world::World;
use super::{MINUTE, Ms, millis};

/// The longest that a node may be silent, unless `boot_timeout` is shorter.
pub(super) const PATIENCE: Ms = 2 * MINUTE;

/// How long the news of a node's end takes to reach another.
const NEWS: Ms = 300;

/// The end of a step that only waits.
const NEVER: Ms = Ms::MAX / 2;

/// Some ranks, with a bit for each.
type Ranks = u64;

/// What one node knows of its group.
#[derive(Clone, PartialEq)]
pub(super) struct Mesh {
    rank: usize,
    /// By rank.
    pods: Arc<[usize]>,
    launcher: Option<usize>,
    is_indivisible: bool,
    step: Step,
    /// The `ready.*` and `ended.*` files.
    ready: Ranks,
    ended: Ranks,
    /// The peers that have been told that it is ready, and that it has ended.
    greeted: Ranks,
    informed: Ranks,
    /// Until when the peers have to take its `ready`.
    greets_until: Option<Ms>,
    /// When the watched node is given up; none while it answers.
    gives_up_at: Option<Ms>,
    /// How the command of its present step ended, once it has.
    pub step_end: Option<JobEnd>,
    pub wake: Option<Ms>,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Setup,
    Gather,
    Run,
    /// Its part has ended, and it still listens.
    Leave(Farewell),
    Closed(Farewell),
}

#[derive(Clone, Copy, PartialEq)]
struct Farewell {
    at: Ms,
    end: JobEnd,
    /// What the others are to stop for; none for `ok`.
    word: Option<EndCause>,
}

impl Mesh {
    fn peers(&self) -> impl Iterator<Item = usize> + use<> {
        let (rank, count) = (self.rank, self.pods.len());
        (1..count).map(move |step| (rank + step) % count)
    }

    fn has_all(&self, ranks: Ranks) -> bool {
        self.peers().all(|peer| has(ranks, peer))
    }

    fn is_open(&self) -> bool {
        !matches!(self.step, Step::Closed(_))
    }
}

fn has(ranks: Ranks, rank: usize) -> bool {
    ranks >> rank & 1 == 1
}

impl World {
    fn up(&mut self, at: usize) -> Option<&mut Container> {
        match &mut self.pods[at].power {
            Power::Up(container) => Some(container),
            _ => None,
        }
    }

    fn mesh(&self, at: usize) -> Option<&Mesh> {
        self.pods[at].container()?.mesh.as_ref()
    }

    /// `group_open`, for a node whose `setup` begins.
    pub(super) fn open_mesh(&mut self, at: usize, lineup: &Lineup, pods: &[usize]) {
        let mesh = Mesh {
            rank: lineup.rank as usize,
            pods: pods.into(),
            launcher: lineup.launcher.map(|rank| rank as usize),
            is_indivisible: lineup.is_indivisible,
            step: Step::Setup,
            ready: 0,
            ended: 0,
            greeted: 0,
            informed: 0,
            greets_until: None,
            gives_up_at: Some(self.now + millis(self.audit.spec.boot_timeout)),
            step_end: None,
            wake: None,
        };
        self.has_meshes = true;
        if let Some(container) = self.up(at) {
            container.mesh = Some(mesh);
        }
    }

    /// Lets every node act on what has changed, and on what the others then do.
    pub(super) fn stir(&mut self) {
        let mut is_astir = self.has_meshes;
        while std::mem::take(&mut is_astir) {
            for at in 0..self.pods.len() {
                is_astir |= self.look_around(at);
            }
        }
    }

    /// Returns whether the node has done anything.
    fn look_around(&mut self, at: usize) -> bool {
        let Some(before) = self.mesh(at).cloned() else { return false };
        let (mut mesh, mut alarm) = (before.clone(), Alarm::at(self.now));
        self.greet(at, &mut mesh, &mut alarm);
        self.listen(at, &mut mesh, &mut alarm);
        self.take_step(at, &mut mesh);
        self.leave(at, &mut mesh, &mut alarm);
        mesh.wake = alarm.next;
        let has_acted = mesh != before;
        if let Some(container) = self.up(at).filter(|_| has_acted) {
            container.mesh = Some(mesh);
            self.pods[at].bell.notify_waiters();
        }
        has_acted
    }

    fn answers(&self, mesh: &Mesh, peer: usize) -> bool {
        let side = |rank| has(self.weather.far_side, rank);
        let is_cut = side(mesh.rank) != side(peer) && self.weather.has(Spell::Partition, self.now);
        !is_cut && self.mesh(mesh.pods[peer]).is_some_and(Mesh::is_open)
    }

    /// `group_call`: what the peer knows, if it answers.
    fn call(&mut self, mesh: &Mesh, peer: usize) -> Option<&mut Mesh> {
        let answers = self.answers(mesh, peer);
        self.up(mesh.pods[peer]).filter(|_| answers)?.mesh.as_mut()
    }

    fn stop_of(&self, at: usize) -> Option<EndCause> {
        self.pods[at].container()?.stop
    }

    /// `ob_stop`.
    fn wind_up(&mut self, at: usize, cause: EndCause) {
        let now = self.now;
        if let Some(container) = self.up(at) {
            container.stop.get_or_insert(cause);
            container.nudge(now);
        }
    }

    /// `group_gives_up`.
    fn give_up(&mut self, at: usize, peer: usize) {
        if self.stop_of(at).is_none() {
            self.note(format_args!("pod-{at}: node {peer} does not answer"));
            self.audit.files[at].gave_up = true;
            self.wind_up(at, EndCause::Peer);
        }
    }

    /// The calls of `group_gather`.
    fn greet(&mut self, at: usize, mesh: &mut Mesh, alarm: &mut Alarm) {
        let Some(until) = mesh.greets_until.filter(|_| mesh.is_open()) else { return };
        for peer in mesh.peers() {
            if has(mesh.greeted | mesh.ended, peer) {
                continue;
            } else if let Some(other) = self.call(mesh, peer) {
                other.ready |= 1 << mesh.rank;
                mesh.greeted |= 1 << peer;
            } else if alarm.due(until) {
                self.give_up(at, peer);
            }
        }
    }

    fn patience(&self) -> Ms {
        millis(self.audit.spec.boot_timeout).min(PATIENCE)
    }

    /// `group_watch`.
    fn listen(&mut self, at: usize, mesh: &mut Mesh, alarm: &mut Alarm) {
        let watched = mesh.peers().find(|peer| !has(mesh.ended, *peer));
        let Some(watched) = watched.filter(|_| mesh.is_open()) else { return };
        if self.answers(mesh, watched) {
            mesh.gives_up_at = None;
        } else if alarm.due(*mesh.gives_up_at.get_or_insert(self.now + self.patience())) {
            self.give_up(at, watched);
        }
    }

    /// Whether the job's own connection to a peer is broken.
    fn misses(&self, mesh: &Mesh, peer: usize) -> bool {
        match self.mesh(mesh.pods[peer]).map(|other| other.step) {
            Some(Step::Leave(farewell) | Step::Closed(farewell)) => farewell.word.is_some(),
            _ => !has(mesh.ended, peer) && !self.answers(mesh, peer),
        }
    }

    /// `run_job`.
    fn take_step(&mut self, at: usize, mesh: &mut Mesh) {
        let (now, arrival) = (self.now, millis(self.audit.spec.boot_timeout));
        let serves = mesh.launcher.is_some_and(|launcher| launcher != mesh.rank);
        let stopped = self.stop_of(at).map(|cause| JobEnd { exit_code: Some(0), cause });
        let only_waits = mesh.step == Step::Gather || (mesh.step == Step::Run && serves);
        let end = match (mesh.step, mesh.step_end.take().or(stopped.filter(|_| only_waits))) {
            (Step::Setup, Some(end)) if end.is_success() => {
                (mesh.step, mesh.greets_until) = (Step::Gather, Some(now + arrival));
                return self.occupy(at, NEVER, 0);
            }
            (Step::Setup, Some(end)) if end.cause == EndCause::Exited => {
                JobEnd { cause: EndCause::SetupFailed, ..end }
            }
            (Step::Setup | Step::Gather | Step::Run, Some(end)) => end,
            (Step::Gather, _) if mesh.has_all(mesh.ready) => {
                let (takes, code) = if serves { (NEVER, 0) } else { self.job.part_of(mesh.rank) };
                mesh.step = Step::Run;
                self.note(format_args!("pod-{at}: `run` starts"));
                self.audit.files[at].has_gathered = true;
                return self.occupy(at, now + takes, code);
            }
            (Step::Run, _) if !serves => return self.stumble(at, mesh),
            _ => return,
        };
        let word = match end.cause {
            _ if end.is_success() && mesh.launcher.is_none() => None,
            EndCause::Exited | EndCause::SetupFailed => Some(EndCause::Peer),
            stop => Some(stop),
        };
        mesh.step = Step::Leave(Farewell { at: now, end, word });
        self.note_end(at, end);
        self.occupy(at, NEVER, 0);
    }

    /// A job that cannot do without a peer crashes, often before it is told to stop.
    fn stumble(&mut self, at: usize, mesh: &Mesh) {
        let Some(crashes_at) = self.job.outlives_peers.map(|time| self.now + time) else { return };
        let runs_until = self.pods[at].container().and_then(|container| container.runs_until);
        if runs_until > Some(crashes_at) && mesh.peers().any(|peer| self.misses(mesh, peer)) {
            self.occupy(at, crashes_at, 1 + mesh.rank as i32);
        }
    }

    fn occupy(&mut self, at: usize, until: Ms, code: i32) {
        let now = self.now;
        if let Some(container) = self.up(at) {
            (container.runs_until, container.code) = (Some(until), code);
            container.nudge(now);
        }
    }

    /// `group_leave` and `group_close`.
    fn leave(&mut self, at: usize, mesh: &mut Mesh, alarm: &mut Alarm) {
        let (Step::Leave(farewell) | Step::Closed(farewell)) = mesh.step else { return };
        // Only in a cluster does a node that has ended still wait to hear of the others.
        let settled =
            |mesh: &Mesh| mesh.informed | if mesh.is_indivisible { 0 } else { mesh.ended };
        let is_done = |mesh: &Mesh| mesh.has_all(settled(mesh));
        let is_calm = farewell.word.is_none() && self.stop_of(at).is_none();
        let keeps_trying = !is_done(mesh) && !alarm.due(farewell.at + self.patience());
        if keeps_trying && alarm.due(farewell.at + NEWS) {
            for peer in mesh.peers() {
                let is_new = !has(settled(mesh), peer);
                mesh.informed |= mesh.ended & 1 << peer;
                let Some(other) = self.call(mesh, peer).filter(|_| is_new) else { continue };
                other.ended |= 1 << mesh.rank;
                mesh.informed |= 1 << peer;
                let has_ended = matches!(other.step, Step::Leave(_));
                if let Some(cause) = farewell.word.filter(|_| !has_ended) {
                    self.wind_up(mesh.pods[peer], cause);
                }
            }
        }
        let waits =
            (keeps_trying && !is_done(mesh)) || (mesh.is_indivisible && !mesh.has_all(mesh.ended));
        if mesh.is_open() && !(is_calm && waits) {
            mesh.step = Step::Closed(farewell);
            self.record_exit(at, farewell.end);
        }
    }
}
