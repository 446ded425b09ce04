//! `info`, and the wording that the page shares with it.

use overbrainer_core::Engine;
use overbrainer_core::kit::printable;
use overbrainer_core::overview::{
    Activity, FleetJob, FleetPod, Overview, Settings, UnknownProvider,
};
use serde_json::Value;

use super::nodes;
use crate::problem::{FAILED, Outcome};
use crate::view::{Format, count, or_dash, print, print_json, say, table};

/// A sweep can have 100,000 jobs waiting.
const MOST_JOBS_NAMED: usize = 8;

pub async fn info(engine: &Engine, format: Format) -> Outcome {
    let overview = engine.overview().await?;
    match format {
        Format::Json => print_json(&overview),
        Format::Text => print(text(&overview)),
    }
    overview.unknown.iter().for_each(|unknown| say(format_args!("error: {}", doubt(unknown))));
    Ok(if overview.unknown.is_empty() { 0 } else { FAILED })
}

fn text(overview: &Overview) -> String {
    let (unplaced, placed): (Vec<_>, Vec<_>) =
        overview.pods.iter().partition(|pod| pod.state == Activity::Pending);
    let (working, idle): (Vec<_>, Vec<_>) = placed.into_iter().partition(|pod| pod.state.is_work());
    let mut parts = Vec::from_iter(working.into_iter().map(working_pod));
    if overview.pods.is_empty() && overview.unknown.is_empty() {
        parts.push("No pod of ours was found.".into());
    }
    if !overview.pending.is_empty() {
        let jobs = count(overview.pending.len() as u64, "job");
        let lack = if unplaced.is_empty() { " without a pod" } else { "" };
        parts.push(format!("{jobs} pending{lack}: {}", job_names(&overview.pending)));
    }
    if !unplaced.is_empty() {
        let lines = Vec::from_iter(unplaced.into_iter().map(unplaced_pod));
        parts.push(format!("Pods that wait for a node:\n  {}", lines.join("\n  ")));
    }
    if !idle.is_empty() {
        let header = ["NAME", "PROVIDER", "TYPE", "GROUP", "MARKET", "STATE", "BILLING"];
        let rows = idle.into_iter().map(|pod| {
            [
                pod.name.to_string(),
                pod.provider.clone(),
                or_dash(pod.gpu_type.as_ref()),
                or_dash(pod.group.as_ref()),
                market(pod.spot).into(),
                pod.state.to_string(),
                billing(pod),
            ]
        });
        parts.push(format!("Pods that run no user work:\n{}", table(header, rows)));
    }
    parts.extend(nodes::text(&overview.nodes));
    let mut sum = vec![format!("Total: {}", total(overview))];
    let unknown = overview.unknown.iter().map(|unknown| &unknown.provider);
    sum.extend(unknown.map(|provider| format!("The pods at {provider} are unknown.")));
    sum.extend(notes(overview));
    parts.extend([sum.join("\n"), settings(&overview.settings)]);
    parts.join("\n\n")
}

fn working_pod(pod: &FleetPod) -> String {
    let facts = [
        pod.provider.clone(),
        or_dash(pod.gpu_type.as_ref()),
        market(pod.spot).into(),
        billing(pod),
        pod.state.to_string(),
    ];
    let columns =
        [("capacity", pod.capacity), ("requested", pod.requested), ("available", pod.available)];
    let rows = columns
        .map(|(name, has)| [name.into(), known(has.cpus), known(has.memory), known(has.gpus)]);
    let resources = table(["", "CPUS", "MEMORY", "GPUS"], rows);
    let lines = [
        format!("{}: {}", pod.name, facts.join(", ")),
        format!("group: {}", or_dash(pod.group.as_ref())),
        format!("jobs: {}", job_names(&pod.jobs)),
    ];
    Vec::from_iter(lines.iter().map(printable).chain(resources.lines().map(String::from)))
        .join("\n  ")
}

fn unplaced_pod(pod: &FleetPod) -> String {
    let why = pod.waiting.as_ref().map(|why| format!(": {}: {}", why.reason, why.message));
    printable(format!("{}{}", pod.name, why.unwrap_or_default()))
}

fn settings(settings: &Settings) -> String {
    fn flatten(key: String, value: &Value, rows: &mut Vec<[String; 2]>) {
        match value {
            Value::Object(table) => table.iter().for_each(|(name, value)| {
                let key = if key.is_empty() { name.clone() } else { format!("{key}.{name}") };
                flatten(key, value, rows);
            }),
            Value::Null => rows.push([key, "-".into()]),
            Value::String(text) => rows.push([key, text.clone()]),
            other => rows.push([key, other.to_string()]),
        }
    }
    let Settings { home, providers, overhead, config, .. } = settings;
    let overhead = format!("{} CPUs and {} a pod", known(overhead.cpus), known(overhead.memory));
    let mut rows = vec![
        ["home".into(), home.display().to_string()],
        ["providers".into(), providers.join(", ")],
        ["overhead".into(), overhead],
    ];
    flatten(String::new(), &serde_json::json!(config), &mut rows);
    table(["SETTING", "VALUE"], rows)
}

pub fn known(value: Option<impl ToString>) -> String {
    value.map_or("unknown".into(), |value| value.to_string())
}

pub fn market(spot: bool) -> &'static str {
    if spot { "spot" } else { "on-demand" }
}

pub fn billing(pod: &FleetPod) -> String {
    if pod.is_priced() { pod.cost_per_hour.to_string() } else { "price unknown".into() }
}

pub fn total(overview: &Overview) -> String {
    let bound = if overview.total_is_complete { "" } else { "at least " };
    format!("{bound}{}", overview.total_per_hour)
}

pub fn job_names(jobs: &[FleetJob]) -> String {
    let names =
        Vec::from_iter(jobs.iter().take(MOST_JOBS_NAMED).map(|job| printable(job.to_string())));
    match jobs.len() - names.len() {
        _ if jobs.is_empty() => "none".into(),
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}

pub fn doubt(
    UnknownProvider { provider, error, recorded_per_hour, .. }: &UnknownProvider,
) -> String {
    format!("what bills at {provider} is unknown ({recorded_per_hour} is on record): {error}")
}

/// What the total leaves out on purpose.
pub fn notes(overview: &Overview) -> impl Iterator<Item = String> {
    let foreign = (overview.foreign_pods > 0).then(|| {
        let pods = count(overview.foreign_pods as u64, "pod");
        format!("Not counted: {pods} that overbrainer did not make.")
    });
    let unasked = overview.not_configured.iter();
    let unseen = (overview.unknown_nodes.iter())
        .map(|(name, error)| printable(format!("The nodes at {name} are unknown: {error}")));
    foreign
        .into_iter()
        .chain(unseen)
        .chain(unasked.map(|name| format!("Not asked: {name}, which is not set up.")))
}
