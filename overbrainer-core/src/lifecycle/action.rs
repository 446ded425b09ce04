//! What should be in flight, given the state.

use jiff::Timestamp;

use super::pod::Stage;
use super::{Cancel, Intent, Lifecycle, Mode, Phase, Pod};
use crate::ids::PodId;
use crate::lifecycle::policy::Orders;
use crate::report::{DeleteReason, EndCause, Obstacle};

/// Work for the driver. It is started when it is first wanted, dropped when it no longer is, and
/// ends with one [`Input`](super::Input). All but `Create` are safe to repeat.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Action {
    Create(Box<Intent>),
    /// List the account's pods, at that time.
    Census(Timestamp),
    /// Find the pods that can mount the volume.
    Shop,
    /// Put what was mirrored from a lost pod into the results folder.
    Salvage,
    Pod(PodId, Task),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Task {
    /// Ask the provider about it, once.
    Look,
    /// Wait until it can be worked on. A first boot must also prove its watchdog and its GPUs.
    Boot {
        first: bool,
    },
    Work(Work),
    Park {
        not_before: Timestamp,
    },
    Resume {
        not_before: Timestamp,
    },
    /// Delete it and see it gone. With `discard`, nothing in the job's folder is wanted any more.
    Delete {
        discard: bool,
    },
}

/// What is done on the pod itself.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Work {
    Arm(Orders),
    Upload,
    /// Keep the watchdog patient, and notice if the pod goes away.
    StandBy,
    Start,
    /// Follow the log and mirror the outputs until the job ends.
    Watch,
    Cancel(EndCause),
    Collect,
}

impl Lifecycle {
    /// Whether this driver goes on with the job, beyond ending pods.
    pub(super) fn may_work(&self) -> bool {
        let Self { drive, obstacle, .. } = self;
        obstacle.is_none() && !drive.detached && !drive.must_look && drive.mode != Mode::Reconcile
    }

    /// Everything that should be in flight. When that is nothing, the driver is done.
    pub(super) fn actions(&self) -> Vec<Action> {
        if self.drive.detached {
            return Vec::new();
        }
        let mut actions = match &self.phase {
            Phase::Creating(intent) => vec![Action::Create(intent.clone())],
            Phase::Holding(pod) => {
                self.tasks(pod).into_iter().map(|task| Action::Pod(pod.id.clone(), task)).collect()
            }
            Phase::Shopping if self.may_work() => vec![Action::Shop],
            Phase::Salvaging => vec![Action::Salvage],
            Phase::Queued | Phase::Settling(_) | Phase::Shelved | Phase::Shopping | Phase::Over => {
                Vec::new()
            }
        };
        let strays =
            self.doubts.strays.iter().filter(|stray| !self.drive.stuck_strays.contains(&stray.id));
        actions.extend(
            strays.map(|stray| Action::Pod(stray.id.clone(), Task::Delete { discard: false })),
        );
        // Only a driver that nobody waits for stays on just to keep listing.
        let has_reason_to_stay = !actions.is_empty()
            || matches!(self.phase, Phase::Settling(_) | Phase::Over)
            || (self.drive.mode == Mode::Background && !self.drive.cannot_list);
        actions.extend(self.drive.census_at.filter(|_| has_reason_to_stay).map(Action::Census));
        actions
    }

    fn tasks(&self, pod: &Pod) -> Vec<Task> {
        if self.drive.must_look {
            return vec![Task::Look];
        }
        let provider_is_out = matches!(
            self.obstacle,
            Some(Obstacle::Unconfirmed(_) | Obstacle::LeftToWatchdog(_) | Obstacle::OtherAccount)
        );
        let main = match pod.stage {
            _ if provider_is_out => return Vec::new(),
            Stage::Deleting(reason) => {
                let unwanted = self.job.is_none() || self.failure.is_some() || self.is_collected();
                let reachable = !matches!(reason, DeleteReason::NotReady | DeleteReason::LocalSsh);
                return vec![Task::Delete { discard: unwanted && reachable }];
            }
            Stage::Parking { not_before } => return vec![Task::Park { not_before }],
            _ if !self.may_work() => return Vec::new(),
            Stage::Kept | Stage::Parked => return Vec::new(),
            Stage::Booting => return vec![Task::Boot { first: self.job.is_none() }],
            Stage::Arming { .. } => return vec![Task::Work(Work::Arm(pod.orders))],
            Stage::Resuming { not_before } => return vec![Task::Resume { not_before }],
            Stage::Uploading => Work::Upload,
            Stage::StandingBy => Work::StandBy,
            Stage::Starting => Work::Start,
            Stage::Running => Work::Watch,
            Stage::Collecting => Work::Collect,
        };
        let arm = ((pod.needs_arming() || pod.has_grant()) && !self.drive.arming_failed)
            .then_some(Work::Arm(pod.orders));
        let running = self.job.as_ref().filter(|_| pod.stage == Stage::Running);
        let cancel = running
            .filter(|job| job.cancel == Cancel::Wanted)
            .map(|job| Work::Cancel(job.stopped_for.unwrap_or(EndCause::Cancelled)));
        [Some(main), arm, cancel].into_iter().flatten().map(Task::Work).collect()
    }
}
