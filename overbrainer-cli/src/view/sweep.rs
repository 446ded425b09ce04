//! A sweep in a line, and in a table of its jobs.

use overbrainer_core::{JobState, SweepJob, SweepStatus, Usd, span};

use super::{count, near_here, or_dash, summary, table};

/// The job's name and parameters.
fn what(job: &SweepJob) -> String {
    let parameters = job.parameters.iter().map(|(name, value)| format!("{name}={value}"));
    Vec::from_iter(job.name.clone().into_iter().chain(parameters)).join(" ")
}

/// The line for a job that has moved on, if that has one.
pub fn describe(job: &SweepJob) -> Option<String> {
    let news = match &job.state {
        JobState::Running { .. } => "started".into(),
        JobState::Queued => "was lost with its pod, and is queued again".into(),
        JobState::Ended { end, time, results: Some(results), .. } => {
            format!(
                "{} after {}; {} home",
                summary::ending(*end),
                span(*time),
                count(results.files, "file")
            )
        }
        _ => return None,
    };
    let what = Some(what(job)).filter(|what| !what.is_empty()).map(|what| format!(" ({what})"));
    Some(format!("job {}{}: {news}", job.number, what.unwrap_or_default()))
}

fn state(job: &SweepJob) -> String {
    match &job.state {
        JobState::Queued => "queued".into(),
        JobState::Ended { results: None, .. } => "collecting".into(),
        JobState::Ended { end, .. } => summary::ending(*end),
        JobState::Dropped { .. } => "not run".into(),
        _ => "running".into(),
    }
}

/// `12 of 40 jobs done, 1 failed`.
pub fn progress(sweep: &SweepStatus) -> String {
    let done = Vec::from_iter(
        sweep.jobs.iter().filter(|job| job.state != JobState::Queued && job.worker().is_none()),
    );
    let failed = match done.iter().filter(|job| !job.succeeded()).count() {
        0 => String::new(),
        failed => format!(", {failed} without success"),
    };
    format!("{} of {} done{failed}", done.len(), count(sweep.jobs.len() as u64, "job"))
}

pub fn spend(sweep: &SweepStatus) -> String {
    match sweep.limits.cost {
        _ if sweep.estimated_spend == Usd::ZERO => "free".into(),
        Some(cap) => format!("about {} of {cap}", sweep.estimated_spend),
        None => format!("about {}", sweep.estimated_spend),
    }
}

pub fn headline(sweep: &SweepStatus) -> String {
    let name = sweep.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
    format!("sweep {}{name}: {}", sweep.id, progress(sweep))
}

pub fn report(sweep: &SweepStatus) -> String {
    let row = |job: &SweepJob| {
        let (time, cost) = match &job.state {
            JobState::Ended { time, cost, .. } => (Some(span(*time)), Some(cost)),
            _ => (None, None),
        };
        [job.number.to_string(), what(job), state(job), or_dash(time), or_dash(cost)]
    };
    let mut text =
        table(["JOB", "PARAMETERS", "STATUS", "TIME", "COST"], sweep.jobs.iter().map(row));
    let pods = Vec::from_iter(sweep.workers.iter().filter(|worker| worker.pod.is_some()));
    let left =
        pods.iter().filter(|worker| worker.phase != overbrainer_core::RunPhase::Done).count();
    text += &format!(
        "\n{}\n  billed   {} on {}, {}\n  pods     {}\n  results  in {}",
        headline(sweep),
        span(pods.iter().map(|worker| worker.billed).sum()),
        count(pods.len() as u64, "pod"),
        spend(sweep),
        if left == 0 { "all deleted".into() } else { format!("{left} left") },
        near_here(&sweep.results_dir).display(),
    );
    let dropped = sweep.jobs.iter().filter_map(|job| {
        if let JobState::Dropped { reason } = &job.state { Some(reason) } else { None }
    });
    for reason in std::collections::BTreeSet::from_iter(dropped) {
        text += &format!("\n  not run  {reason}");
    }
    text
}
