//! Runs the deterministic simulation over many seeds, or replays one.

use std::num::NonZero;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use clap::Parser;
use overbrainer_testkit::sim::{Scenario, run_seeds};

/// Drives the real engine against a simulated cloud, and prints each seed that breaks a promise.
#[derive(Parser)]
struct Args {
    /// How many seeds to run.
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    seeds: u64,
    /// The first of them.
    #[arg(long, value_name = "SEED", default_value_t = 0)]
    from: u64,
    /// Replay this seed alone, and print all that happens.
    #[arg(long, conflicts_with_all = ["seeds", "from"])]
    seed: Option<u64>,
    /// Make sweeps of the seeds, in place of single runs.
    #[arg(long)]
    sweeps: bool,
    /// Make multi-node jobs of the seeds, or jobs with restarts.
    #[arg(long, conflicts_with = "sweeps")]
    groups: bool,
    /// How many threads to use [default: one for each core].
    #[arg(long, value_name = "N")]
    threads: Option<NonZero<usize>>,
    /// Stop after this many failures.
    #[arg(long, value_name = "N", default_value_t = 10)]
    max_failures: u64,
}

impl Args {
    /// What a seed stands for, and the flag that says so.
    fn kind(&self) -> (fn(u64) -> Scenario, &str) {
        match self {
            Self { sweeps: true, .. } => (Scenario::seeded_sweep, "--sweeps "),
            Self { groups: true, .. } => (Scenario::seeded_group, "--groups "),
            _ => (Scenario::seeded, ""),
        }
    }
}

fn main() -> ExitCode {
    let args = Args::parse();
    let (scenario, _) = args.kind();
    let passed =
        args.seed.map_or_else(|| play_all(&args, scenario), |seed| replay(&scenario(seed)));
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn replay(scenario: &Scenario) -> bool {
    let (outcome, trace) = scenario.trace();
    println!("{scenario:?}\n{}", trace.join("\n"));
    match &outcome {
        Ok(report) => println!("{report:?}"),
        Err(failure) => println!("{failure}"),
    }
    outcome.is_ok()
}

fn play_all(args: &Args, scenario: fn(u64) -> Scenario) -> bool {
    let (began, [passed, collected, failed]) = (Instant::now(), <[AtomicU64; 3]>::default());
    run_seeds(scenario, args.from..args.from.saturating_add(args.seeds), args.threads, |outcome| {
        match outcome {
            Ok(report) => {
                collected.fetch_add(report.collected.into(), Relaxed);
                let count = passed.fetch_add(1, Relaxed) + 1;
                if count.is_multiple_of(50_000) {
                    eprintln!("{count} passed so far");
                }
                true
            }
            Err(failure) => {
                println!("{failure}");
                failed.fetch_add(1, Relaxed) + 1 < args.max_failures
            }
        }
    });
    let [passed, collected, failed] = [passed, collected, failed].map(AtomicU64::into_inner);
    let seconds = began.elapsed().as_secs_f64();
    println!(
        "{passed} seeds passed ({collected} with results) and {failed} failed in {seconds:.1} s"
    );
    if failed > 0 {
        println!("replay one with {}--seed SEED", args.kind().1);
    }
    failed == 0
}
