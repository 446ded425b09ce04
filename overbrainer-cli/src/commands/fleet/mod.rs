//! `info`, `cost` and `serve`.

mod chart;
mod cost;
mod info;
mod metrics;
mod nodes;
mod page;
mod serve;
mod snapshot;

use jiff::{Timestamp, ZonedDateTime};
use overbrainer_core::overview::{CostQuery, Grouping, parse_since};
use overbrainer_core::{Engine, ParseError};

use crate::problem::Outcome;
use crate::view::Format;

#[derive(clap::Subcommand)]
pub enum FleetCommand {
    /// Show each pod with its jobs and resources, the pending jobs, and the total per hour
    Info,
    /// Show what was spent, beside the provider's own bill
    Cost {
        /// A date, a time or a span, such as 2026-11-01, 14:00 or 7d [default: all time]
        #[arg(long, value_name = "WHEN", value_parser = since)]
        since: Option<Timestamp>,
        /// What each row stands for
        #[arg(long, value_enum, default_value_t = By::Run)]
        by: By,
    },
    /// Serve a read-only page, /info and /metrics on this machine
    Serve {
        /// The port on 127.0.0.1; 0 picks a free one
        #[arg(long, default_value_t = 9470)]
        port: u16,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum By {
    Run,
    Gpu,
    Day,
}

fn since(text: &str) -> Result<Timestamp, ParseError> {
    parse_since(text, &ZonedDateTime::now())
}

pub async fn dispatch(engine: &Engine, command: FleetCommand, format: Format) -> Outcome {
    match command {
        FleetCommand::Info => info::info(engine, format).await,
        FleetCommand::Cost { since, by } => {
            let mut query = CostQuery::new(match by {
                By::Run => Grouping::Run,
                By::Gpu => Grouping::Gpu,
                By::Day => Grouping::Day,
            });
            query.since = since;
            cost::cost(engine, &query, format).await
        }
        FleetCommand::Serve { port } => serve::serve(engine, port, format).await,
    }
}
