//! The page. Maud escapes all that is put into it, and it has no script.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use overbrainer_core::overview::FleetPod;
use overbrainer_core::{RunStatus, Usd, span};
use sha2::{Digest, Sha256};

use super::chart::{DAYS, chart, last_days};
use super::info::{billing, doubt, job_names, known, market, notes, total};
use super::snapshot::Snapshot;
use crate::view::{local_time, or_dash, summary};

const STYLE: &str = include_str!("page.css");

/// The content security policy: our own style sheet, and nothing else.
pub fn policy() -> String {
    let style = BASE64_STANDARD.encode(Sha256::digest(STYLE));
    format!(
        "default-src 'none'; style-src 'sha256-{style}'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
}

pub fn page(Snapshot { overview, runs, spend, .. }: &Snapshot) -> Markup {
    let days = last_days(spend, jiff::ZonedDateTime::now().date());
    let (working, idle): (Vec<_>, Vec<_>) =
        overview.pods.iter().partition(|pod| pod.state.is_work());
    let figures = [
        ("Billing now", total(overview)),
        ("Today", or_dash(days.last().map(|(_, usd)| usd))),
        (&format!("Last {DAYS} days"), days.iter().map(|(_, usd)| *usd).sum::<Usd>().to_string()),
        ("All time", spend.total_usd.to_string()),
        ("Pending jobs", overview.pending.len().to_string()),
    ];
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="refresh" content="30";
                title { "overbrainer: " (total(overview)) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                header {
                    h1 { "overbrainer" }
                    p.note {
                        "As of " (local_time(overview.at)) " · "
                        a href="/info" { "JSON" } " · " a href="/metrics" { "metrics" }
                    }
                }
                @for unknown in &overview.unknown { p.warning { "Warning: " (doubt(unknown)) } }
                dl { @for (name, value) in &figures { div { dt { (name) } dd { (value) } } } }
                h2 { "Pods" }
                @if !overview.pods.is_empty() {
                    (table(&POD_COLUMNS, working.into_iter().chain(idle).map(pod_row)))
                } @else if overview.unknown.is_empty() {
                    p.note { "No pod of ours was found." }
                }
                @if !overview.pending.is_empty() {
                    p.note { "Pending without a pod: " (job_names(&overview.pending)) }
                }
                @for note in notes(overview) { p.note { (note) } }
                h2 { "Spend by day" }
                div.card { (chart(&days)) }
                h2 { "Runs" }
                @if runs.is_empty() {
                    p.note { "There are no runs yet." }
                } @else {
                    (table(&RUN_COLUMNS, runs.iter().map(run_row)))
                }
            }
        }
    }
}

/// A heading, and whether the column holds numbers.
type Column = (&'static str, bool);

fn table(columns: &[Column], rows: impl Iterator<Item = Markup>) -> Markup {
    html! {
        div.card { table {
            thead { tr { @for (name, is_number) in columns { th.number[*is_number] { (name) } } } }
            tbody { @for row in rows { tr { (row) } } }
        } }
    }
}

const POD_COLUMNS: [Column; 8] = [
    ("Pod", false),
    ("State", false),
    ("Type", false),
    ("Jobs", false),
    ("CPUs asked", true),
    ("Memory asked", true),
    ("GPUs asked", true),
    ("Billing", true),
];

fn pod_row(pod: &FleetPod) -> Markup {
    let (asked, has) = (pod.requested, pod.capacity);
    let shares = [
        (known(asked.cpus), known(has.cpus)),
        (known(asked.memory), known(has.memory)),
        (known(asked.gpus), known(has.gpus)),
    ];
    html! {
        td { (pod.name) small { (pod.provider) ", " (market(pod.spot)) } }
        td { span.state.busy[pod.state.is_work()] { (pod.state) } }
        td { (or_dash(pod.gpu_type.as_ref())) }
        td.name { (job_names(&pod.jobs)) small { (or_dash(pod.group.as_ref())) } }
        @for (asked, has) in shares { td.number { (asked) small { "of " (has) } } }
        td.number { (billing(pod)) }
    }
}

const RUN_COLUMNS: [Column; 7] = [
    ("Run", false),
    ("State", false),
    ("Name", false),
    ("Type", false),
    ("Started", false),
    ("Time", true),
    ("Spent", true),
];

fn run_row(run: &RunStatus) -> Markup {
    let name = run.sweep.as_ref().map(|id| format!("pod of sweep {id}")).or(run.name.clone());
    let failed = !run.open && !run.succeeded() && (run.sweep.is_none() || run.failure.is_some());
    html! {
        td { (run.id) }
        td {
            span.state.busy[run.open].bad[failed] { (summary::state(run)) }
        }
        td.name { (or_dash(name)) }
        td { (or_dash(run.pod.as_ref().map(|pod| &pod.gpu))) }
        td { (local_time(run.created_at)) }
        td.number { (span(run.billed)) }
        td.number { (run.estimated_spend) }
    }
}
