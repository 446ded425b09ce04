//! `run`, `attach`, `cancel` and `logs`.

use std::time::Duration;

use jiff::Timestamp;
use overbrainer_core::{
    Engine, Error, Failure, Mode, Offer, Plan, Rate, RunId, RunPhase, RunStatus, span,
};
use serde_json::json;

use super::sweeps;
use crate::args::RunArgs;
use crate::follower;
use crate::foreground::{Parting, Session, goes_on};
use crate::job::default_file;
use crate::problem::{BAD_USAGE, INTERRUPTED, Outcome, Problem};
use crate::view::stream::{Show, Stream};
use crate::view::{Format, count, print, print_json, print_summary, say, summary, verdict};

pub(super) fn before_renting(error: Error) -> Problem {
    let is_remote = matches!(error, Error::Provider(_) | Error::Misfit(_));
    let problem = Problem::from(error);
    if is_remote { problem.cost("Nothing was rented.") } else { problem }
}

pub async fn run(engine: &Engine, args: RunArgs, format: Format) -> Outcome {
    let mut spec =
        args.launch.keys.job(args.file.as_deref().or(default_file()), &args.launch.command)?;
    spec.out = args.launch.out;
    summary::mention_unattended(engine);
    let ports = if args.launch.detach { Vec::new() } else { spec.ports.clone() };
    let plan = engine.plan(spec).await.map_err(before_renting)?;
    if args.launch.dry_run {
        show_plan(&plan, format);
        return Ok(0);
    }
    let mut session = Session::new(format, Show::Everything)?;
    session.detach = args.launch.detach;
    for port in ports {
        session.listen(port).await?;
    }
    if format == Format::Text {
        say(plan_lines(&plan).join("\n"));
    }
    let Some(run) = session.launch(engine.launch(plan)).await? else { return Ok(INTERRUPTED) };
    conclude(session.attend(engine, run).await?, format)
}

fn plan_lines(plan: &Plan) -> Vec<String> {
    let mut lines =
        vec![format!("upload     {}, {}", count(plan.upload_files(), "file"), plan.upload_size())];
    if let [best, others @ ..] = plan.offers() {
        let price = |offer: &Offer| match (offer.bills(), offer.storage_price) {
            (false, _) => ", free".into(),
            (true, Rate::FREE) => format!(" at {}", offer.price),
            (true, disks) => format!(" at {}, and {disks} for its disks", offer.price),
        };
        let others = if others.is_empty() {
            String::new()
        } else {
            format!("; {} to fall back on", count(others.len() as u64, "other"))
        };
        let rest = price(best) + &others;
        lines.push(match (&best.network, plan.nodes()) {
            (Some(network), nodes) if best.bills() => {
                format!("pods       {nodes} in {}, each {best}{rest}", network.place)
            }
            (Some(_), nodes) => format!("pods       {nodes}, each on {best}{rest}"),
            (None, _) => format!("pod        {best}{rest}"),
        });
        lines.extend(plan.launcher().map(|own| format!("launcher   {own}{}", price(own))));
    }
    if plan.offers().iter().any(Offer::bills) {
        lines.push(plan.max_cost().map_or(
            "max cost   unlimited, as `keep_pod` is set".into(),
            |cost| {
                let (price, life) = plan.outlook();
                let life = span(Duration::from_secs(life.unwrap_or_default().as_secs()));
                format!("max cost   {cost}; the limits allow {life} at {price} in all")
            },
        ));
    }
    lines
}

fn show_plan(plan: &Plan, format: Format) {
    match format {
        Format::Text => {
            print(plan_lines(plan).join("\n"));
            plan.warnings().iter().for_each(|warning| say(format_args!("note: {warning}")));
        }
        Format::Json => print_json(&json!({
            "offers": Vec::from_iter(plan.offers().iter().map(super::listings::offer_json)),
            "nodes": plan.nodes(),
            "launcher": plan.launcher().map(super::listings::offer_json),
            "upload_files": plan.upload_files(),
            "upload_bytes": plan.upload_size(),
            "max_cost_usd": plan.max_cost(),
            "warnings": plan.warnings(),
        })),
    }
}

pub async fn attach(engine: &Engine, run: &str, format: Format) -> Outcome {
    let id = engine.find(run)?;
    if let Some(sweep) = engine.sweep_of(&id)? {
        return sweeps::attach(engine, &sweep, format).await;
    }
    let mut session = Session::new(format, Show::Everything)?;
    if engine.status(&id)?.open {
        for port in engine.job(&id)?.ports {
            if let Err(problem) = session.listen(port).await {
                say(format_args!("warning: {}", problem.message));
            }
        }
    }
    conclude(session.attend(engine, engine.attach(&id, Mode::Collect)?).await?, format)
}

pub async fn cancel(engine: &Engine, run: &str, format: Format) -> Outcome {
    let id = engine.find(run)?;
    if engine.sweep_of(&id)?.as_ref() == Some(&id) {
        return sweeps::cancel(engine, &id, format).await;
    }
    let session = Session::new(format, Show::Since(Timestamp::now()))?;
    let parting = session.attend(engine, engine.cancel(&id)?).await?;
    let Parting { status, interrupted } = &parting;
    // The job's exit code is not this command's, and neither is a failure that it caused.
    let is_done = !interrupted
        && status.obstacle.is_none()
        && matches!(status.failure, None | Some(Failure::Interrupted));
    if is_done {
        show_end(status, format);
        return Ok(0);
    }
    conclude(parting, format)
}

pub async fn logs(
    engine: &Engine,
    run: &str,
    follow: bool,
    job: Option<usize>,
    node: Option<u32>,
    format: Format,
) -> Outcome {
    let id = engine.find(run)?;
    match (engine.sweep_of(&id)?, job) {
        (Some(sweep), Some(job)) => return sweeps::logs(engine, &sweep, job, follow, format).await,
        (Some(sweep), None) if sweep == id => {
            return Err(Problem::new(BAD_USAGE, "each job of a sweep has a log of its own")
                .hint("choose one with `--job NUMBER`"));
        }
        (None, Some(_)) => {
            return Err(Problem::new(
                BAD_USAGE,
                format_args!("run {id} is no sweep, so it has no `--job`"),
            ));
        }
        _ => {}
    }
    check_rank(engine, &id, node)?;
    let status = engine.status(&id)?;
    let is_unfollowed =
        !status.driven && matches!(status.phase, RunPhase::Running | RunPhase::Collecting);
    let is_behind = (is_unfollowed && !follow)
        || (status.phase == RunPhase::Parked && status.results.is_none());
    if is_unfollowed && follow {
        follower::spawn(engine, &id).await?;
    }
    let observer = follow.then(|| engine.observe(&id)).transpose()?;
    let events = observer.as_ref().map_or_else(|| engine.history(&id), |run| Ok(run.events()))?;
    Stream::new(&id, format, Show::Log(node))
        .spawn(events, || None)
        .await
        .map_err(Problem::failed)?;
    if is_behind {
        say(format_args!(
            "note: the pod may hold more of the log; `overbrainer attach {id}` fetches it"
        ));
    }
    Ok(0)
}

pub(super) fn check_rank(engine: &Engine, id: &RunId, node: Option<u32>) -> Result<(), Problem> {
    match (node, engine.job(id)?.pods()) {
        (Some(rank), pods) if rank >= pods => {
            let message = format!("run {id} has no node {rank}; its last is node {}", pods - 1);
            Err(Problem::new(BAD_USAGE, message))
        }
        _ => Ok(()),
    }
}

pub(super) fn show_end(status: &RunStatus, format: Format) {
    match format {
        Format::Text if status.pod.is_some() => {
            say(summary::receipt(status));
            if status.results.is_some() && matches!(status.phase, RunPhase::Kept | RunPhase::Parked)
            {
                say(format_args!(
                    "hint: `overbrainer pod rm {}` deletes the pod, with whatever is written there from now on",
                    status.id
                ));
            }
        }
        Format::Text => {}
        Format::Json => print_summary(&status.id, status),
    }
}

fn conclude(Parting { status, interrupted }: Parting, format: Format) -> Outcome {
    let id = &status.id;
    let is_home = status.results.is_some_and(|results| results.complete);
    show_end(&status, format);
    match (verdict::obstacle(&status), verdict::failure(&status)) {
        (Some(problem), None) if verdict::is_in_hand(&status) => problem.warn(),
        (Some(problem), _) | (_, Some(problem)) => return Err(problem),
        (None, None) if !is_home => return goes_on(id, interrupted),
        (None, None) => {}
    }
    Ok(verdict::job_code(status.job))
}
