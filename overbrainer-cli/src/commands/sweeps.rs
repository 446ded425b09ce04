//! `sweep`, and what the other commands do when they are given one.

use jiff::Timestamp;
use overbrainer_core::{
    EndCause, Engine, JobSpec, JobState, Mode, Offer, Rate, RunId, RunStatus, SweepJob, SweepPlan,
    SweepSpec, SweepStatus,
};
use serde_json::json;

use super::runs::before_renting;
use crate::args::SweepArgs;
use crate::foreground::{Parting, Session};
use crate::job::default_file;
use crate::problem::{BAD_USAGE, FAILED, INTERRUPTED, LIMIT, Outcome, Problem};
use crate::view::stream::{Show, Stream};
use crate::view::{Format, count, print, print_json, print_summary, say, summary, sweep, verdict};

fn spec(args: &SweepArgs) -> Result<SweepSpec, Problem> {
    let files = match args.files.as_slice() {
        [] => vec![default_file()],
        files => files.iter().map(|file| Some(file.as_path())).collect(),
    };
    let job = |file: &Option<&std::path::Path>| {
        let mut job: JobSpec = args.launch.keys.job(*file, &args.launch.command)?;
        if job.name.is_none() && files.len() > 1 {
            job.name = file
                .and_then(|file| file.file_stem())
                .map(|stem| stem.to_string_lossy().into_owned());
        }
        Ok(job)
    };
    let mut spec =
        SweepSpec::new(files.iter().map(job).collect::<Result<_, Problem>>()?, args.max_pods);
    spec.bounds.max_fleet_price = args.max_fleet_price.map(Rate::per_hour);
    spec.out.clone_from(&args.launch.out);
    Ok(spec)
}

pub async fn sweep(engine: &Engine, args: SweepArgs, format: Format) -> Outcome {
    let spec = spec(&args)?;
    summary::mention_unattended(engine);
    let plan = engine.plan_sweep(spec).await.map_err(before_renting)?;
    match (format, args.launch.dry_run) {
        (Format::Text, true) => print(plan_text(&plan)),
        (Format::Text, false) => say(plan_text(&plan)),
        (Format::Json, true) => print_json(&json!({
            "jobs": plan.jobs(),
            "pods": Vec::from_iter(plan.pods().into_iter().map(super::listings::offer_json)),
            "upload_bytes": plan.upload_size(),
            "max_cost_usd": plan.max_cost(),
            "warnings": plan.warnings(),
        })),
        (Format::Json, false) => {}
    }
    plan.warnings().iter().for_each(|warning| say(format_args!("note: {warning}")));
    if args.launch.dry_run {
        return Ok(0);
    }
    let mut session = Session::new(format, Show::Everything)?;
    session.detach = args.launch.detach;
    let Some(sweep) = session.launch(engine.launch_sweep(plan)).await? else {
        return Ok(INTERRUPTED);
    };
    conclude(session.attend(engine, sweep).await?, format)
}

fn plan_text(plan: &SweepPlan) -> String {
    let mut text =
        format!("jobs       {}\nupload     {} to each pod", plan.jobs().len(), plan.upload_size());
    for same in plan.pods().chunk_by(|a, b| a == b) {
        let price = if same[0].price > Rate::FREE {
            format!(" at {} each", same[0].price)
        } else {
            String::new()
        };
        text += &format!("\npods       {} of {}{price}", same.len(), same[0]);
    }
    if plan.pods().into_iter().any(Offer::bills) {
        text += &format!("\nmax cost   {} for the whole sweep", plan.max_cost());
    }
    text
}

pub async fn attach(engine: &Engine, id: &RunId, format: Format) -> Outcome {
    let session = Session::new(format, Show::Since(Timestamp::now()))?;
    conclude(session.attend(engine, engine.attach_sweep(id, Mode::Collect)?).await?, format)
}

pub async fn cancel(engine: &Engine, id: &RunId, format: Format) -> Outcome {
    let session = Session::new(format, Show::Since(Timestamp::now()))?;
    let parting = session.attend(engine, engine.cancel_sweep(id)?).await?;
    let is_done = !parting.status.open;
    let outcome = conclude(parting, format);
    if is_done { Ok(0) } else { outcome }
}

/// Prints a job's log; with `follow`, until the job has ended.
pub async fn logs(
    engine: &Engine,
    id: &RunId,
    number: usize,
    follow: bool,
    format: Format,
) -> Outcome {
    let job = || {
        let status = engine.sweep_status(id)?;
        let missing = || {
            Problem::new(BAD_USAGE, format_args!("sweep {id} has jobs 1 to {}", status.jobs.len()))
        };
        Ok::<_, Problem>((
            status.jobs.iter().find(|job| job.number == number).cloned().ok_or_else(missing)?,
            status.driven,
        ))
    };
    while follow && matches!(job()?, (SweepJob { state: JobState::Queued, .. }, true)) {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    }
    if job()?.0.attempts == 0 {
        say(format_args!("note: job {number} has not been started"));
    }
    let log = engine.job_log(id, number, follow)?;
    Stream::new(id, format, Show::Log(None))
        .spawn(log.events(), || None)
        .await
        .map_err(Problem::failed)?;
    Ok(0)
}

pub fn status(engine: &Engine, id: &RunId, format: Format) -> Outcome {
    let status = engine.sweep_status(id)?;
    match format {
        Format::Json => print_json(&status),
        Format::Text => print(sweep::report(&status)),
    }
    if status.open && !status.driven {
        say(format_args!(
            "hint: no process follows this sweep; `overbrainer attach {id}` picks it up"
        ));
    }
    Ok(0)
}

fn conclude(Parting { status, interrupted }: Parting<SweepStatus>, format: Format) -> Outcome {
    let id = &status.id;
    let goes_on = status.open
        && status.driven
        && status.jobs.iter().any(|job| job.state == JobState::Queued || job.worker().is_some());
    match format {
        Format::Json => print_summary(id, &status),
        Format::Text if goes_on => say(sweep::headline(&status)),
        Format::Text => print(sweep::report(&status)),
    }
    if goes_on {
        return crate::foreground::goes_on(id, interrupted);
    }
    let is_waiting = status.jobs.iter().any(|job| job.state == JobState::Queued);
    for worker in &status.workers {
        match verdict::obstacle(worker) {
            Some(problem) if verdict::is_in_hand(worker) && !is_waiting => problem.warn(),
            Some(problem) => return Err(problem),
            None => {}
        }
    }
    let failed = Vec::from_iter(status.jobs.iter().filter(|job| !job.succeeded()));
    if let Some(job) = failed.iter().find(|job| job.attempts > 0) {
        say(format_args!(
            "hint: `overbrainer logs {id} --job {}` prints that job's log",
            job.number
        ));
    }
    let is_unprepared =
        |worker: &&RunStatus| worker.job.is_some_and(|end| end.cause == EndCause::SetupFailed);
    if let Some(worker) = status.workers.iter().find(is_unprepared) {
        say(format_args!("hint: `overbrainer logs {}` prints the log of `setup`", worker.id));
    }
    if let Some(cause) = &status.held_up {
        let hint = format!(
            "`overbrainer attach {id}` tries again, and `overbrainer cancel {id}` gives them up"
        );
        return Err(
            Problem::failed(format_args!("jobs are left without a pod: {cause}")).hint(hint)
        );
    }
    match failed.first().map(|job| &job.state) {
        None => Ok(0),
        Some(_) if status.cancelled => Ok(INTERRUPTED),
        Some(_) if status.limit_reached.is_some() => Ok(LIMIT),
        Some(JobState::Ended { end, .. }) => Ok(verdict::job_code(Some(*end))),
        Some(JobState::Dropped { reason }) => Err(Problem::failed(format_args!(
            "{} did not run: {reason}",
            count(
                failed.iter().filter(|job| matches!(job.state, JobState::Dropped { .. })).count()
                    as u64,
                "job"
            )
        ))),
        Some(_) => Ok(FAILED),
    }
}
