//! Events in words.

use overbrainer_core::{DeleteReason, EndCause, Event, PodStatus, Rate, Results, Size, span};

use super::{count, local_time};

/// The line for an event, if it has one. One that is not the run's own is from a sweep's worker,
/// whose own job the user does not know of.
pub fn describe(event: &Event, is_own: bool) -> Option<String> {
    Some(match event {
        Event::PodStatus(status) => describe_pod(status),
        Event::Muster(muster) => super::nodes::muster(muster),
        Event::Restarting { restart, of, cause } => format!("restart {restart} of {of}: {cause}"),
        Event::Job(job) => return super::sweep::describe(job),
        Event::Notice { message } => format!("note: {message}"),
        Event::JobEnded(end) if !is_own && end.cause == EndCause::SetupFailed => end.to_string(),
        _ if !is_own => return None,
        Event::JobStarted => "the job has started".into(),
        Event::JobEnded(end) => end.to_string(),
        Event::Results(Results { files: 0, complete: true, .. }) => {
            "there are no outputs to download".into()
        }
        Event::Results(results) => {
            let how = if results.complete {
                "downloaded and verified"
            } else {
                "saved from copies made while the job ran:"
            };
            format!("{how} {} ({})", count(results.files, "file"), Size::from_bytes(results.bytes))
        }
        _ => return None,
    })
}

/// Whether one node's event says nothing that the lines about the whole job do not.
pub fn is_routine(event: &Event) -> bool {
    match event {
        Event::JobStarted | Event::Results(Results { complete: true, .. }) => true,
        Event::JobEnded(end) => end.cause == EndCause::Peer,
        Event::PodStatus(PodStatus::Deleting { reason, .. }) => *reason == DeleteReason::Retrieved,
        Event::PodStatus(status) => {
            matches!(status, PodStatus::Creating { .. } | PodStatus::Ready { .. })
        }
        _ => false,
    }
}

fn describe_pod(status: &PodStatus) -> String {
    match status {
        PodStatus::Creating { name, gpu_type } => format!("creating {name} on {gpu_type}"),
        PodStatus::Unavailable { gpu_type, reason } => format!("no luck with {gpu_type}: {reason}"),
        PodStatus::Created { pod_id, data_center, cost_per_hour, .. } => {
            let place =
                data_center.as_ref().map(|place| format!(" in {place}")).unwrap_or_default();
            let price = cost_per_hour
                .filter(|price| *price > Rate::FREE)
                .map(|price| format!(" at {price}"))
                .unwrap_or_default();
            format!("created pod {pod_id}{place}{price}")
        }
        PodStatus::Ready { pod_id, after, deadline } => {
            let end = deadline
                .map(|time| format!("; it ends by {}", local_time(time)))
                .unwrap_or_default();
            format!("pod {pod_id} is ready after {}{end}", span(*after))
        }
        PodStatus::Deleting { pod_id, reason } => {
            format!("deleting pod {pod_id}: {}", reason.describe())
        }
        PodStatus::Deleted { pod_id, .. } => format!("pod {pod_id} is gone"),
        PodStatus::Kept { pod_id } => format!("pod {pod_id} is kept"),
        PodStatus::Parked { pod_id } => format!("pod {pod_id} is parked"),
    }
}
