//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use overbrainer_core::Usd;

use crate::job::KeyFlags;

const EXIT_CODES: &str = "Exit code: the job's own; 124 if a limit ended it; 125 if overbrainer failed; \
    130 if it was interrupted or cancelled; 2 for bad usage or a bad job file.";

/// Runs a job on the cheapest GPU pod that fits, brings the results home, and ends the pod.
#[derive(Parser)]
#[command(
    name = "overbrainer",
    version,
    after_help = "RUN is a run's or a sweep's id, a unique prefix of it, or its name."
)]
pub struct Cli {
    /// Print JSON on stdout: one object a line for events, one document for a listing
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Rent pods, run a job on them, collect the results and delete the pods
    #[command(after_help = EXIT_CODES)]
    Run(RunArgs),
    /// Run many jobs on a few pods, under one budget
    #[command(after_help = EXIT_CODES)]
    Sweep(SweepArgs),
    /// Follow a run or a sweep to its end, starting any pod again that was parked
    #[command(after_help = EXIT_CODES)]
    Attach { run: String },
    /// Print a run's log
    Logs {
        run: String,
        /// Keep printing until the job ends
        #[arg(short, long)]
        follow: bool,
        /// Which job of a sweep
        #[arg(long, value_name = "NUMBER")]
        job: Option<usize>,
        /// Only that node's log, without its rank before each line
        #[arg(long, value_name = "RANK", conflicts_with = "job")]
        node: Option<u32>,
    },
    /// Stop a job, collect what it wrote and delete its pods, unless they are to be kept
    Cancel { run: String },
    /// Open a shell on a run's pod, in the job's folder
    Ssh {
        run: String,
        /// Which of several nodes [default: the launcher, or else 0]
        #[arg(long, value_name = "RANK")]
        node: Option<u32>,
        /// Run this instead; a single word is taken as a shell script
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<String>,
    },
    /// List the open runs and the 20 newest
    Ls {
        /// List every run
        #[arg(short, long)]
        all: bool,
    },
    /// Show one run
    Status { run: String },
    /// List or delete pods
    #[command(subcommand)]
    Pod(PodCommand),
    /// Delete our pods that hold nothing of value, and name the rest
    Gc {
        /// Also delete pods that overbrainer made but this store has no record of, even those that
        /// another machine is running on the same account
        #[arg(long)]
        force: bool,
    },
    /// List what can be rented, in the order that a run would try
    Offers(OffersArgs),
    /// List the pods that a queue of jobs would need, and their price
    Plan(crate::commands::plan::PlanArgs),
    #[command(flatten)]
    Fleet(crate::commands::fleet::FleetCommand),
    /// Write an overbrainer.toml for the current folder
    Init,
    /// Check the store, the providers in use and the job file
    Doctor,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Print a JSON Schema of the job file, for editors
    Schema,
    /// Drive a run in the background
    #[command(hide = true)]
    Follow { run: String },
}

#[derive(Subcommand)]
pub enum PodCommand {
    /// List the pods that the providers have
    Ls,
    /// Delete a run's pods
    Rm {
        run: String,
        /// Delete them even if that loses results
        #[arg(long)]
        force: bool,
        /// Only close the record, for a pod that can no longer be seen
        #[arg(long, conflicts_with = "force")]
        forget: bool,
    },
}

#[derive(Args)]
pub struct RunArgs {
    /// The job file [default: overbrainer.toml, if there is one]
    pub file: Option<PathBuf>,
    #[command(flatten)]
    pub launch: LaunchArgs,
}

#[derive(Args)]
pub struct SweepArgs {
    /// The job files, each of which may have a matrix [default: overbrainer.toml]
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// The most pods at one time
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub max_pods: u32,
    /// The most that the pods at one time may cost per hour
    #[arg(long, value_name = "USD")]
    pub max_fleet_price: Option<Usd>,
    #[command(flatten)]
    pub launch: LaunchArgs,
}

#[derive(Args)]
pub struct LaunchArgs {
    /// Show what would be rented and uploaded, and the most that it can cost
    #[arg(long)]
    pub dry_run: bool,
    /// Return once a job has started, and go on in the background
    #[arg(short, long)]
    pub detach: bool,
    /// Where results land [default: overbrainer-results/RUN]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Replaces `run`, and is passed word for word
    #[arg(last = true)]
    pub command: Vec<String>,
    #[command(flatten)]
    pub keys: KeyFlags<false>,
}

#[derive(Args)]
pub struct OffersArgs {
    /// A job file whose needs the offers must meet
    pub file: Option<PathBuf>,
    #[command(flatten)]
    pub keys: KeyFlags<true>,
}
