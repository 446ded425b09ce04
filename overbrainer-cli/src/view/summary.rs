//! A run in a few lines, as a receipt or a status, and in one row of a listing.

use std::fmt::Write;

use overbrainer_core::{
    EndCause, Engine, JobEnd, PodFate, Rate, RunPhase, RunStatus, Size, Usd, span,
};

use super::{count, local_time, near_here, nodes, say};

/// A word or two for how a job ended.
pub fn ending(end: JobEnd) -> String {
    match (end.cause, end.exit_code) {
        (EndCause::Exited, Some(0)) => "succeeded".into(),
        (EndCause::Deadline | EndCause::CostCap | EndCause::Idle, _) => "limit reached".into(),
        (EndCause::Cancelled, _) => "cancelled".into(),
        (EndCause::Evicted, _) => "evicted".into(),
        (EndCause::Peer, _) => "stopped".into(),
        (_, Some(code)) => format!("exit {code}"),
        (_, None) => "lost".into(),
    }
}

/// A word or two for how it stands.
pub fn state(run: &RunStatus) -> String {
    match (run.phase, &run.failure, run.job) {
        (RunPhase::Done, Some(overbrainer_core::Failure::Interrupted), _) => "interrupted".into(),
        (RunPhase::Done, Some(overbrainer_core::Failure::Removed), _) => "removed".into(),
        (RunPhase::Done, Some(_), _) => "failed".into(),
        (RunPhase::Done, None, Some(end)) => ending(end),
        (RunPhase::Parked | RunPhase::Kept, ..) => run.phase.to_string(),
        (phase, ..) if !run.driven && run.open => format!("{phase}, unattended"),
        (phase, ..) => phase.to_string(),
    }
}

/// What it runs on, as in `3 nodes of NVIDIA A40`.
pub fn hardware(run: &RunStatus) -> Option<String> {
    let nodes =
        if run.nodes.len() > 1 { format!("{} nodes of ", run.nodes.len()) } else { String::new() };
    Some(nodes + &run.pod.as_ref()?.gpu)
}

/// The receipt: GPU, billed time, cost, and where the results are.
pub fn receipt(run: &RunStatus) -> String {
    let name = run.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
    let mut text = format!("run {}{name}: {}", run.id, state(run));
    let mut row = |label: &str, value: String| _ = write!(text, "\n  {label:<8} {value}");
    if let Some(end) = run.job.filter(|_| !run.succeeded()) {
        let node = run.failed_node.map(|rank| format!("node {rank}: ")).unwrap_or_default();
        row("job", format!("{node}{end}"));
    }
    if run.restarts > 0 {
        row("restarts", run.restarts.to_string());
    }
    if let Some(pod) = &run.pod {
        let price =
            if pod.price > Rate::FREE { format!(" at {}", pod.price) } else { String::new() };
        row("on", hardware(run).unwrap_or_default() + &price);
        let cost = if run.estimated_spend > Usd::ZERO {
            format!("about {}", run.estimated_spend)
        } else {
            "free".into()
        };
        let cap = run
            .limits
            .cost
            .filter(|_| run.estimated_spend > Usd::ZERO)
            .map(|cap| format!(" of {cap}"))
            .unwrap_or_default();
        row("billed", format!("{}, {cost}{cap}", span(run.billed)));
        let end = run
            .deadline
            .map(|time| format!(", until {} at the latest", local_time(time)))
            .unwrap_or_default();
        row(
            if run.nodes.len() > 1 { "pods" } else { "pod" },
            match pod.state {
                _ if run.nodes.len() > 1 && run.cost_per_hour > Rate::FREE => {
                    format!("{}; together they bill {}{end}", nodes::fates(run), run.cost_per_hour)
                }
                _ if run.nodes.len() > 1 => nodes::fates(run),
                PodFate::Running => format!("{} bills {}{end}", pod.id, run.cost_per_hour),
                PodFate::Parked => {
                    format!("{} is parked; its disk bills {}", pod.id, run.cost_per_hour)
                }
                PodFate::Deleted => format!("{} is deleted", pod.id),
                PodFate::Forgotten => format!("{} is forgotten, and may still exist", pod.id),
            },
        );
    }
    if let Some(results) = run.results {
        let folder = near_here(&run.results_dir);
        let caveat = if results.complete { "" } else { " (copies made while the job ran)" };
        row(
            "results",
            format!(
                "{}, {}, in {}{caveat}",
                count(results.files, "file"),
                Size::from_bytes(results.bytes),
                folder.display()
            ),
        );
    }
    text
}

/// What a run costs at the moment, as a sentence.
pub fn cost_now(run: &RunStatus) -> String {
    let (rate, spent) = (run.cost_per_hour, run.estimated_spend);
    match run.pod.as_ref().map(|pod| pod.state) {
        _ if run.nodes.len() > 1 && rate > Rate::FREE => {
            format!("Its pods ({}) bill {rate} (about {spent} so far).", nodes::fates(run))
        }
        Some(PodFate::Running) if rate > Rate::FREE => {
            let end = run
                .deadline
                .map(|time| format!(" Its watchdog ends that by {}.", local_time(time)))
                .unwrap_or_default();
            format!("It may still be billing {rate} (about {spent} so far).{end}")
        }
        Some(PodFate::Parked) => {
            format!("The pod is parked with the job's files; its disk bills {rate}.")
        }
        Some(PodFate::Forgotten) => "Whether its pod still bills is unknown.".into(),
        _ if run.phase == RunPhase::Parked => {
            "No pod is billing; the job's files wait on the volume.".into()
        }
        Some(PodFate::Deleted) | None if run.open && run.phase != RunPhase::Restarting => {
            "A create call may have made a pod that has not shown up yet.".into()
        }
        _ if spent > Usd::ZERO => format!("Nothing is billing now. The run cost about {spent}."),
        _ => "Nothing is billing.".into(),
    }
}

/// Warns of the runs that cost money while no process looks after them.
pub fn mention_unattended(engine: &Engine) {
    for run in engine.runs(0).unwrap_or_default().iter().filter(|run| !run.driven) {
        let id = &run.id;
        let fix = if run.results.is_some() {
            format!("`overbrainer pod rm {id}` deletes it")
        } else {
            format!("`overbrainer gc` looks again, and `overbrainer attach {id}` picks it up")
        };
        match &run.pod {
            Some(pod) if run.cost_per_hour > Rate::FREE => say(format_args!(
                "warning: pod {} of run {id} is unattended, and was last seen {} at {}; {fix}",
                pod.id, run.phase, run.cost_per_hour
            )),
            _ if run.phase == RunPhase::Creating => {
                say(format_args!(
                    "warning: run {id} may have made a pod that bills unattended; `overbrainer gc` finds out"
                ));
            }
            _ => {}
        }
    }
}
