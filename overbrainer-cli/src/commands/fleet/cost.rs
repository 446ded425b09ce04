//! `cost`.

use overbrainer_core::overview::{CostQuery, CostReport, CostRow, Grouping, ProviderBill};
use overbrainer_core::{Engine, span};

use crate::problem::Outcome;
use crate::view::{Format, local_time, or_dash, print, print_json, say, table};

pub async fn cost(engine: &Engine, query: &CostQuery, format: Format) -> Outcome {
    let report = engine.cost(query).await?;
    match format {
        Format::Json => print_json(&report),
        Format::Text => print(text(&report)),
    }
    for bill in &report.bills {
        if let ProviderBill::Unknown { provider, error } = bill {
            say(format_args!("warning: the bill of {provider} is unknown: {error}"));
        }
    }
    Ok(0)
}

fn text(report: &CostReport) -> String {
    let cells = |row: &CostRow| {
        let name = row.group.as_ref().map_or_else(|| row.key.clone(), ToString::to_string);
        [name, row.pods.to_string(), span(row.time), row.usd.to_string()]
    };
    let billed = |row: &CostRow| {
        let [name, pods, time, usd] = cells(row);
        [name, pods, time, usd, or_dash(row.billed_usd)]
    };
    let subject = match report.by {
        Grouping::Run => "GROUP",
        Grouping::Gpu => "TYPE",
        Grouping::Day => "DAY",
    };
    let rows = report.rows.iter();
    let mut lines = Vec::new();
    if rows.clone().any(|row| row.billed_usd.is_some()) {
        lines.push(table([subject, "PODS", "TIME", "SPENT", "BILLED"], rows.map(billed)) + "\n");
    } else if !report.rows.is_empty() {
        lines.push(table([subject, "PODS", "TIME", "SPENT"], rows.map(cells)) + "\n");
    }
    let period = report.since.map(|since| format!(" since {}", local_time(since)));
    lines.push(format!(
        "Total{}: {}, storage included",
        period.unwrap_or_default(),
        report.total_usd
    ));
    for bill in &report.bills {
        if let ProviderBill::Known { provider, from, usd, other_usd } = bill {
            lines.push(format!(
                "Billed by {provider} since {}: {usd} for these pods, {other_usd} for others; its bill may lag",
                local_time(*from)
            ));
        }
    }
    lines.join("\n")
}
