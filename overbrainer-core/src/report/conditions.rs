//! A run's conditions: what holds for it, why, and since when.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// One thing that holds for a run, or no longer does.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Condition {
    /// What it is about; in JSON, `type`.
    #[serde(rename = "type")]
    pub kind: ConditionKind,
    /// Whether it holds.
    pub status: bool,
    /// Why, for programs.
    pub reason: Reason,
    /// Why, for people.
    pub message: String,
    /// When its status or its reason last changed.
    pub last_update_time: Timestamp,
    /// When its status last changed.
    pub last_transition_time: Timestamp,
}

/// What a [`Condition`] is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConditionKind {
    /// The run is on record.
    Created,
    /// Its job has started on every node.
    Running,
    /// It has lost a pod, and its job is to start again.
    Restarting,
    /// Its job exited with 0, and its results are home.
    Succeeded,
    /// It has ended in any other way.
    Failed,
}

/// Why a [`Condition`] is as it is. It displays as in JSON, and is also a failed run's error code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    /// The run passed its checks.
    Accepted,
    /// The job was started.
    JobStarted,
    /// The job exited with 0.
    JobSucceeded,
    /// `setup` or `run` failed.
    JobFailed,
    /// The job failed for lack of memory.
    OutOfMemory,
    /// A limit or `idle_timeout` ended the run.
    LimitReached,
    /// The user ended the run.
    Cancelled,
    /// A pod could not be placed.
    InsufficientResources,
    /// A pod died, or did not get ready, before the job started.
    PodFailed,
    /// A pod, or the job on it, vanished.
    PodLost,
    /// The provider took a pod away.
    Evicted,
    /// Something that is not ours has the name of a pod.
    NameTaken,
    /// The provider refused, or the project or the job could not be handed over.
    LaunchFailed,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// At most one condition of each kind, oldest first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Conditions(pub Vec<Condition>);

impl Conditions {
    pub fn set(
        &mut self,
        now: Timestamp,
        kind: ConditionKind,
        status: bool,
        reason: Reason,
        message: &str,
    ) {
        use ConditionKind::{Created, Failed, Restarting, Running, Succeeded};
        let fresh = || Condition {
            kind,
            status,
            reason,
            message: message.into(),
            last_update_time: now,
            last_transition_time: now,
        };
        match self.0.iter_mut().find(|old| old.kind == kind) {
            Some(old) if (old.status, old.reason) == (status, reason) => return,
            Some(old) if old.status == status => {
                *old = Condition { last_transition_time: old.last_transition_time, ..fresh() }
            }
            Some(old) => *old = fresh(),
            None => self.0.push(fresh()),
        }
        match kind {
            Running => self.0.retain(|other| other.kind != Restarting),
            Restarting => self.0.retain(|other| other.kind != Running),
            Succeeded | Failed if status => {
                let busy = self.0.iter().find(|other| matches!(other.kind, Running | Restarting));
                if let Some(busy) = busy.filter(|busy| busy.status) {
                    self.set(now, busy.kind, false, reason, message);
                }
            }
            Created | Succeeded | Failed => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;
    use proptest::sample::select;

    use super::ConditionKind::*;
    use super::*;
    use crate::testing::seeded;

    fn get(conditions: &Conditions, kind: ConditionKind) -> Option<&Condition> {
        conditions.0.iter().find(|condition| condition.kind == kind)
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn each_change_keeps_the_rules(changes in prop::collection::vec(
            (
                select(&[Created, Running, Restarting, Succeeded, Failed]),
                any::<bool>(),
                select(&[Reason::JobFailed, Reason::Evicted]),
            ),
            1..30,
        )) {
            let (mut after, mut now) = (Conditions::default(), Timestamp::UNIX_EPOCH);
            for (kind, status, reason) in changes {
                let before = after.clone();
                now += Duration::from_secs(1);
                after.set(now, kind, status, reason, &now.to_string());

                if get(&before, kind).is_some_and(|old| (old.status, old.reason) == (status, reason)) {
                    prop_assert_eq!(&after, &before);
                    continue;
                }
                let new = get(&after, kind).unwrap();
                prop_assert_eq!((new.status, new.reason, new.last_update_time), (status, reason, now));
                prop_assert_eq!(&new.message, &now.to_string());
                for new in &after.0 {
                    let unmoved = get(&before, new.kind).filter(|old| old.status == new.status);
                    let moved_at = unmoved.map_or(now, |old| old.last_transition_time);
                    prop_assert_eq!(new.last_transition_time, moved_at);
                    prop_assert_eq!(get(&after, new.kind), Some(new));
                }
                prop_assert!(get(&after, Running).is_none() || get(&after, Restarting).is_none());
                if status && matches!(kind, Succeeded | Failed) {
                    let running = |conditions| get(conditions, Running).map(|it| it.status);
                    prop_assert_eq!(running(&after), running(&before).map(|_| false));
                }
                for other in [Created, Succeeded, Failed].into_iter().filter(|other| *other != kind) {
                    prop_assert_eq!(get(&after, other), get(&before, other));
                }
            }
        }
    }
}
