//! The `overbrainer` command: it parses, composes the engine, and renders.
//!
//! It is a library so that a program of your own can be the whole command line with more
//! providers: see [`main`].

mod args;
mod commands;
mod follower;
mod foreground;
mod job;
mod problem;
mod view;

use std::process::ExitCode;

use clap::Parser;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use overbrainer_core::Engine;
use overbrainer_kube::Kubernetes;
use overbrainer_runpod::Runpod;
use overbrainer_ssh::{Hosts, Ssh};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::args::{Cli, Command, PodCommand};
use crate::commands::{doctor, fleet, init, listings, plan, pods, runs, ssh, sweeps};
use crate::problem::{Outcome, Problem};
use crate::view::Format;

/// Runs the command line, with the built-in providers and those that `register` adds to the engine.
///
/// ```no_run
/// # use overbrainer_runpod::Runpod as MyCloud;
/// fn main() -> std::process::ExitCode {
///     overbrainer_cli::main(|engine| {
///         engine.register("mycloud", MyCloud::from_env(), overbrainer_ssh::Ssh)
///     })
/// }
/// ```
///
/// A run that is left to the background is driven by a new process of the same program, started
/// in `/` with other arguments and the same environment. So call this on every start, outside any
/// async runtime, and configure providers from the environment or from files at absolute paths.
///
/// `register` runs inside Tokio's runtime, before nearly every command, so it should neither
/// connect nor wait. A provider that is registered under a built-in name replaces that one.
pub fn main(register: impl FnOnce(Engine) -> Engine) -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|mut error| {
        let is_stray_word = |word: &ContextValue| !word.to_string().starts_with('-');
        let is_run = std::env::args_os().nth(1).is_some_and(|command| command == "run");
        if is_run
            && error.kind() == ErrorKind::UnknownArgument
            && error.get(ContextKind::InvalidArg).is_some_and(is_stray_word)
        {
            error.insert(
                ContextKind::Suggested,
                ContextValue::StyledStrs(vec![job::WHERE_COMMANDS_GO.into()]),
            );
        }
        error.exit()
    });
    if let Some(level) = std::env::var("OVERBRAINER_LOG").ok().and_then(|level| level.parse().ok())
    {
        let level: tracing_subscriber::filter::LevelFilter = level;
        tracing_subscriber::fmt().with_max_level(level).with_writer(std::io::stderr).init();
    }
    // Each pod takes a dozen connections, and macOS starts a process with 256 files.
    let files = getrlimit(Resource::Nofile);
    let enough = files.maximum.unwrap_or(u64::MAX).min(10_240);
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit { current: files.current.map(|now| now.max(enough)), ..files },
    );
    let format = if cli.json { Format::Json } else { Format::Text };
    let outcome = tokio::runtime::Runtime::new().map_err(Problem::failed).and_then(|runtime| {
        let outcome = runtime.block_on(dispatch(cli.command, format, register));
        // A read of the terminal, or a scan that was interrupted, must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    ExitCode::from(outcome.unwrap_or_else(|problem| problem.report(format)))
}

fn with_built_in_providers(engine: Engine) -> Engine {
    let hosts = Hosts::new(engine.provider_config("hosts"), engine.home().join("hosts"));
    let engine = engine.register("hosts", hosts.clone(), hosts);
    let kubernetes = Kubernetes::new(engine.home(), engine.provider_config("kubernetes"));
    let engine = engine.register("kubernetes", kubernetes.clone(), kubernetes);
    let runpod = Runpod::from_env().with_config(engine.provider_config("runpod"));
    engine.register("runpod", runpod, Ssh)
}

async fn dispatch(
    command: Command,
    format: Format,
    register: impl FnOnce(Engine) -> Engine,
) -> Outcome {
    let engine = || Ok::<_, Problem>(register(with_built_in_providers(Engine::open()?)));
    match command {
        Command::Run(args) => runs::run(&engine()?, args, format).await,
        Command::Sweep(args) => sweeps::sweep(&engine()?, args, format).await,
        Command::Plan(args) => plan::plan(&engine()?, args, format).await,
        Command::Fleet(command) => fleet::dispatch(&engine()?, command, format).await,
        Command::Attach { run } => runs::attach(&engine()?, &run, format).await,
        Command::Logs { run, follow, job, node } => {
            runs::logs(&engine()?, &run, follow, job, node, format).await
        }
        Command::Cancel { run } => runs::cancel(&engine()?, &run, format).await,
        Command::Ssh { run, node, command } => ssh::ssh(&engine()?, &run, node, &command).await,
        Command::Ls { all } => listings::ls(&engine()?, all, format),
        Command::Status { run } => listings::status(&engine()?, &run, format),
        Command::Offers(args) => listings::offers(&engine()?, &args, format).await,
        Command::Pod(PodCommand::Ls) => pods::ls(&engine()?, format).await,
        Command::Pod(PodCommand::Rm { run, force, forget }) => {
            pods::rm(&engine()?, &run, force, forget, format).await
        }
        Command::Gc { force } => pods::gc(&engine()?, force, format).await,
        Command::Doctor => doctor::doctor(engine(), format).await,
        Command::Init => init::init(),
        Command::Completions { shell } => init::completions(shell),
        Command::Schema => init::schema(),
        Command::Follow { run } => follower::follow(&engine()?, &run).await,
    }
}
