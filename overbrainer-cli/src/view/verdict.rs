//! Turns the way that a run ended into an exit code, or a problem with its remedy.

use overbrainer_core::{
    ConditionKind, DeleteReason, EndCause, Failure, JobEnd, Obstacle, Reason, RunStatus,
};

use super::summary::cost_now;
use crate::problem::{FAILED, INTERRUPTED, LIMIT, Problem};

/// The exit code that stands for the way the job ended.
pub fn job_code(end: Option<JobEnd>) -> u8 {
    match end.map(|end| (end.cause, end.exit_code)) {
        Some((EndCause::Deadline | EndCause::CostCap | EndCause::Idle, _)) => LIMIT,
        Some((EndCause::Cancelled, _)) => INTERRUPTED,
        Some((EndCause::Peer, _)) => FAILED,
        Some((_, Some(code))) => u8::try_from(code).unwrap_or(FAILED),
        Some((_, None)) | None => FAILED,
    }
}

/// Whether all that the user came for is done, and only its watchdog has yet to delete the pod.
pub fn is_in_hand(run: &RunStatus) -> bool {
    run.results.is_some_and(|results| results.complete)
        && matches!(run.obstacle, Some(Obstacle::LeftToWatchdog(_)))
}

/// What keeps an unfinished run from going on.
pub fn obstacle(run: &RunStatus) -> Option<Problem> {
    let (obstacle, id) = (run.obstacle.as_ref()?, &run.id);
    let problem = Problem::failed(obstacle).cost(cost_now(run));
    Some(match obstacle {
        Obstacle::LocalDiskFull(_) => problem.hint(format_args!("make room, then run `overbrainer attach {id}`")),
        Obstacle::PastLimit(_) => {
            Problem { code: LIMIT, ..problem }.hint(format_args!("`overbrainer attach {id}` starts a pod for just as long as the download takes"))
        }
        Obstacle::Unconfirmed(_) | Obstacle::LeftToWatchdog(_) => problem.hint("`overbrainer gc` looks again"),
        Obstacle::MissingSecret(name) => problem.hint(format_args!("run `export {name}=...` and `overbrainer attach {id}`, or `overbrainer cancel {id}`")),
        Obstacle::OtherAccount => {
            problem.hint(format_args!("use that key again; if you know that the pod is gone, run `overbrainer pod rm {id} --forget`"))
        }
        _ => problem.hint(format_args!("`overbrainer attach {id}` tries again; `overbrainer pod rm {id} --force` gives the results up")),
    })
}

/// Why a run ended without its results.
pub fn failure(run: &RunStatus) -> Option<Problem> {
    let failure = run.failure.as_ref()?;
    let failed = run.conditions.iter().find(|condition| condition.kind == ConditionKind::Failed);
    let mut problem =
        Problem::failed(failed.map_or(failure.to_string(), |failed| failed.message.clone()))
            .cost(cost_now(run));
    problem.reason = Some(failed.map_or(failure.reason(), |failed| failed.reason));
    Some(match failure {
        Failure::Interrupted | Failure::Removed => Problem { code: INTERRUPTED, ..problem },
        Failure::Limit(_) => Problem { code: LIMIT, ..problem }.hint("the limits also count the pod's boot and the upload"),
        Failure::PodLost(Some(_)) => Problem { code: LIMIT, ..problem },
        _ if failure.reason() == Reason::InsufficientResources => {
            problem.hint("try again later, or allow more GPU types or data centers; `overbrainer offers` shows the stock")
        }
        Failure::Boot { reason: DeleteReason::BootstrapFailed, .. } if run.provider == "runpod" => problem.hint("use an image that has sshd and curl, or can install them"),
        Failure::Boot { reason: DeleteReason::LocalSsh, .. } => problem.hint("check whether a firewall or proxy here interferes with the connection"),
        _ => problem,
    })
}
