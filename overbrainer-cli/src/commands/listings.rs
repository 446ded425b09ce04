//! `ls`, `status` and `offers`.

use overbrainer_core::{Engine, Offer, Rate, RunStatus, span};
use serde_json::json;

use crate::args::OffersArgs;
use crate::problem::Outcome;
use crate::view::{
    Format, local_time, nodes, or_dash, print, print_json, say, summary, sweep, table, verdict,
};

const RECENT: usize = 20;
const RECENT_SWEEPS: usize = 3;

pub fn ls(engine: &Engine, all: bool, format: Format) -> Outcome {
    let runs = engine.runs(if all { usize::MAX } else { RECENT })?;
    let row = |run: &RunStatus| {
        [
            run.id.to_string(),
            or_dash(run.sweep.as_ref().map(|sweep| format!("(in {sweep})")).or(run.name.clone())),
            summary::state(run),
            or_dash(summary::hardware(run)),
            local_time(run.created_at).to_string(),
            span(run.billed),
            run.estimated_spend.to_string(),
            or_dash(Some(run.cost_per_hour).filter(|rate| *rate > Rate::FREE)),
        ]
    };
    match format {
        Format::Json => print_json(&runs),
        Format::Text if runs.is_empty() => say("There are no runs yet."),
        Format::Text => print(table(
            ["RUN", "NAME", "STATE", "ON", "STARTED", "BILLED", "COST", "BILLING"],
            runs.iter().map(row),
        )),
    }
    if format == Format::Text {
        let sweeps = engine.sweeps(if all { usize::MAX } else { RECENT_SWEEPS })?;
        sweeps.iter().for_each(|status| {
            print(format_args!("{}, {}", sweep::headline(status), sweep::spend(status)))
        });
    }
    if !all && runs.len() >= RECENT {
        say("`overbrainer ls --all` lists older runs too.");
    }
    summary::mention_unattended(engine);
    Ok(0)
}

pub fn status(engine: &Engine, run: &str, format: Format) -> Outcome {
    let id = engine.find(run)?;
    if engine.sweep_of(&id)?.as_ref() == Some(&id) {
        return super::sweeps::status(engine, &id, format);
    }
    let run = engine.status(&id)?;
    if format == Format::Json {
        print_json(&run);
        return Ok(0);
    }
    print(summary::receipt(&run));
    if let Some(problem) = verdict::obstacle(&run).or_else(|| verdict::failure(&run)) {
        print(format_args!("  problem  {}", problem.message));
        problem.hint.iter().for_each(|hint| say(format_args!("hint: {hint}")));
    } else if run.wants_driver() && !run.driven {
        say(format_args!(
            "hint: no process follows this run, so it may have moved on; `overbrainer attach {}` picks it up",
            run.id
        ));
    }
    print(format_args!("\n{}", nodes::tables(&run)));
    Ok(0)
}

pub(super) fn offer_json(offer: &Offer) -> serde_json::Value {
    json!({
        "gpu_type": offer.gpu_type,
        "gpu_count": offer.gpus().map_or(0, |gpus| gpus.count),
        "vram_bytes": offer.gpus().map(|gpus| gpus.vram),
        "cpus": offer.cpus,
        "memory_bytes": offer.memory,
        "disk_bytes": offer.disk,
        "price": offer.price,
        "storage_price": offer.storage_price,
        "in_stock": offer.in_stock,
        "data_center": offer.network.as_ref().map(|network| &network.place),
    })
}

pub async fn offers(engine: &Engine, args: &OffersArgs, format: Format) -> Outcome {
    let offers = engine.offers(&args.keys.job(args.file.as_deref(), &[])?).await?;
    let row = |offer: &Offer| {
        let (name, vram) = offer.gpus().map(|gpus| (&gpus.short_name, gpus.vram)).unzip();
        [
            offer
                .network
                .as_ref()
                .map_or(offer.to_string(), |network| format!("{offer} in {}", network.place)),
            or_dash(name),
            or_dash(vram),
            offer.price.to_string(),
            if offer.in_stock { "yes" } else { "no" }.into(),
        ]
    };
    match format {
        Format::Json => print_json(&Vec::from_iter(offers.iter().map(offer_json))),
        Format::Text => {
            print(table(["TYPE", "GPU", "VRAM", "PRICE", "IN STOCK"], offers.iter().map(row)))
        }
    }
    Ok(0)
}
