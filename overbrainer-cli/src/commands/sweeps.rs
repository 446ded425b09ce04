//! `sweep`, and what the other commands do when they are given one.

use jiff::Timestamp;
use overbrainer_core::{
    Engine, JobSpec, JobState, Mode, Offer, Rate, RunId, SweepPlan, SweepSpec, SweepStatus,
};
use serde_json::json;

use super::runs::before_renting;
use super::session::{Parting, Session};
use crate::args::SweepArgs;
use crate::job::default_file;
use crate::problem::{FAILED, INTERRUPTED, LIMIT, Outcome, Problem};
use crate::view::stream::Show;
use crate::view::{Format, count, print, print_json, say, summary, sweep, verdict};

fn spec(args: &SweepArgs) -> Result<SweepSpec, Problem> {
    let files = match args.files.as_slice() {
        [] => vec![default_file()],
        files => files.iter().map(|file| Some(file.as_path())).collect(),
    };
    let job = |file: &Option<&std::path::Path>| {
        let mut job: JobSpec = args.keys.job(*file, &args.command)?;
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
    spec.out.clone_from(&args.out);
    Ok(spec)
}

pub async fn sweep(engine: &Engine, args: SweepArgs, format: Format) -> Outcome {
    let spec = spec(&args)?;
    summary::mention_unattended(engine);
    let plan = engine.plan_sweep(spec).await.map_err(before_renting)?;
    match (format, args.dry_run) {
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
    if args.dry_run {
        return Ok(0);
    }
    let mut session = Session::new(format, Show::Everything)?;
    session.detach = args.detach;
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
    conclude(parting, format).map(|code| if is_done { 0 } else { code })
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
        Format::Json => print_json(
            &json!({"at": Timestamp::now(), "run": id, "event": "summary", "summary": status}),
        ),
        Format::Text if goes_on => say(sweep::headline(&status)),
        Format::Text => print(sweep::report(&status)),
    }
    if goes_on {
        return super::session::goes_on(id, interrupted);
    }
    if let Some(problem) = status.workers.iter().find_map(verdict::obstacle) {
        return Err(problem);
    }
    let failed = Vec::from_iter(status.jobs.iter().filter(|job| !job.succeeded()));
    if let Some(job) = failed.iter().find(|job| job.attempts > 0) {
        say(format_args!(
            "hint: `overbrainer logs {id} --job {}` prints that job's log",
            job.number
        ));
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
