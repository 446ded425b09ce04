//! `pod ls`, `pod rm` and `gc`.

use jiff::Timestamp;
use overbrainer_core::{
    Engine, FoundPod, Inventory, PodState, ProviderError, Rate, Removal, Standing,
};
use serde_json::json;

use super::runs::show_end;
use crate::foreground::{Parting, Session};
use crate::problem::{INTERRUPTED, Outcome, Problem};
use crate::view::stream::Show;
use crate::view::{Format, print, print_json, say, summary, table, verdict};

fn pod_table(pods: &[FoundPod]) -> String {
    let row = |found: &FoundPod| {
        let state = match found.pod.state {
            PodState::Stopped => "parked",
            PodState::Failed(_) | PodState::Dead(_) => "failed",
            PodState::Unplaced => "unplaced",
            _ => found.pod.waiting.as_ref().map_or("running", |why| &why.reason),
        };
        let standing = match found.standing {
            Standing::Driven => "followed",
            Standing::Unattended => "unattended",
            Standing::Leftover => "left over",
            Standing::Unrecorded => "not on record here",
            Standing::Namesake => "not ours, despite its name",
            _ => "not ours",
        };
        let FoundPod { pod, provider, .. } = found;
        let gpu = pod.gpu_type.clone().unwrap_or("-".into());
        [
            pod.id.to_string(),
            pod.name.to_string(),
            provider.clone(),
            gpu,
            state.into(),
            pod.cost_per_hour().to_string(),
            standing.into(),
        ]
    };
    table(["POD", "NAME", "PROVIDER", "TYPE", "STATE", "BILLING", "STANDING"], pods.iter().map(row))
}

fn pods_json(pods: &[FoundPod]) -> Vec<serde_json::Value> {
    let with_rate = |found: &FoundPod| {
        let mut object = json!(found);
        object["cost_per_hour"] = json!(found.pod.cost_per_hour());
        object
    };
    pods.iter().map(with_rate).collect()
}

/// Fails if a provider's pods are unknown. One that was never set up, and that no open run is on,
/// has none of ours.
fn is_whole(engine: &Engine, inventory: &Inventory) -> Outcome {
    let open = engine.runs(0)?;
    for (provider, error) in &inventory.errors {
        match error {
            ProviderError::NotConfigured(_) if open.iter().all(|run| run.provider != *provider) => {
                say(format_args!("note: {provider} was not asked: {error}"));
            }
            _ => {
                return Err(Problem::failed(error)
                    .cost(format_args!("What bills at {provider} is unknown.")));
            }
        }
    }
    Ok(0)
}

pub async fn ls(engine: &Engine, format: Format) -> Outcome {
    let inventory = engine.pods().await?;
    match format {
        Format::Json => print_json(&pods_json(&inventory.pods)),
        Format::Text if inventory.pods.is_empty() => say("No pods were found."),
        Format::Text => print(pod_table(&inventory.pods)),
    }
    is_whole(engine, &inventory)
}

pub async fn rm(engine: &Engine, run: &str, force: bool, forget: bool, format: Format) -> Outcome {
    let removal = match (force, forget) {
        (_, true) => Removal::Forget,
        (true, _) => Removal::Discard,
        _ => Removal::Safe,
    };
    let session = Session::new(format, Show::Since(Timestamp::now()))?;
    let Parting { status, interrupted } =
        session.attend(engine, engine.remove(&engine.find(run)?, removal)?).await?;
    show_end(&status, format);
    match verdict::obstacle(&status) {
        Some(problem) => Err(problem),
        None => Ok(if interrupted { INTERRUPTED } else { 0 }),
    }
}

pub async fn gc(engine: &Engine, force: bool, format: Format) -> Outcome {
    let cleanup = engine.gc(force).await?;
    let left = &cleanup.left.pods;
    if format == Format::Json {
        print_json(
            &json!({"deleted": pods_json(&cleanup.deleted), "left": pods_json(left), "open_runs": cleanup.open_runs}),
        );
    } else {
        cleanup.deleted.iter().for_each(|found| {
            print(format_args!("deleted pod {} ({})", found.pod.id, found.pod.name))
        });
        let rate: Rate = left.iter().map(|found| found.pod.cost_per_hour()).sum();
        match left.is_empty() {
            true if cleanup.left.errors.is_empty() => print("No pod of ours is left."),
            true => print("No pod of ours was found."),
            false => print(format_args!("These remain, at {rate} in all:\n{}", pod_table(left))),
        }
        if left.iter().any(|found| found.standing == Standing::Unrecorded) {
            say(
                "hint: `overbrainer gc --force` deletes the pods that are not on record here, whatever they hold",
            );
        }
    }
    let mut blocked = None;
    for run in cleanup.open_runs.iter().filter(|run| !run.driven) {
        let id = &run.id;
        match verdict::obstacle(run) {
            Some(problem) => blocked = blocked.or(Some(problem)),
            None if let Some(sweep) = &run.sweep => {
                say(format_args!(
                    "hint: `overbrainer attach {sweep}` goes on with the sweep that run {id} is a part of"
                ));
            }
            None if run.results.is_some() && run.cost_per_hour > Rate::FREE => say(format_args!(
                "hint: `overbrainer pod rm {id}` deletes the pod that run {id} keeps"
            )),
            None if run.results.is_some() || run.failure.is_some() => {
                say(format_args!("note: run {id}: {}", summary::cost_now(run)))
            }
            None => say(format_args!(
                "hint: `overbrainer attach {id}` collects the results of run {id}"
            )),
        }
    }
    is_whole(engine, &cleanup.left)?;
    let namesake = cleanup.namesakes.first().map(|FoundPod { pod, provider, .. }| {
        let (id, name) = (&pod.id, &pod.name);
        Problem::failed(format_args!(
            "pod {id} has the name {name} but not its run's marker, so it is not ours and was left alone"
        ))
        .cost(format_args!("It bills {}.", pod.cost_per_hour()))
        .hint(format_args!("rename or delete it at {provider}"))
    });
    blocked.or(namesake).map_or(Ok(0), Err)
}
