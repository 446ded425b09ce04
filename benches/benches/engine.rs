//! The in-process paths, through the public API: `cargo bench -p overbrainer-benches`.

use std::fs;

use anyhow::Result;
use criterion::{Criterion, SamplingMode};
use overbrainer_benches::data::Data;
use overbrainer_benches::store::{complete, filled, trivial_job};
use overbrainer_core::{Engine, JobSpec};
use tempfile::tempdir;
use tokio::runtime::Runtime;

const JOB: &str = r#"
name = "finetune"
gpu = ["H100:2", "80GB.."]
memory = "64GB"
max_hours = 6
max_cost_usd = 40
setup = "pip install -r requirements.txt"
run = "python train.py --epochs 3"
env = { LR = "3e-4", SEED = "1" }
outputs = ["checkpoints/", "*.json"]
exclude = ["notebooks/"]
"#;

fn main() -> Result<()> {
    let (mut criterion, runtime) = (Criterion::default().configure_from_args(), Runtime::new()?);
    job_file(&mut criterion)?;
    history(&mut criterion, &runtime)?;
    local(&mut criterion, &runtime)?;
    criterion.final_summary();
    Ok(())
}

/// Criterion's closures cannot return an error, and a failure must not be timed as a success.
fn must<T>(result: Result<T, impl std::fmt::Display>) -> T {
    result.unwrap_or_else(|error| panic!("{error:#}"))
}

fn job_file(criterion: &mut Criterion) -> Result<()> {
    let folder = tempdir()?;
    let path = folder.path().join("overbrainer.toml");
    fs::write(&path, JOB)?;
    criterion.bench_function("job file/load", |b| b.iter(|| must(JobSpec::load(&path))));
    Ok(())
}

fn history(criterion: &mut Criterion, runtime: &Runtime) -> Result<()> {
    let folder = tempdir()?;
    let (engine, run) = runtime.block_on(filled(folder.path(), 10_000))?;
    let mut group = criterion.benchmark_group("10,000 runs");
    group.bench_function("newest 20", |b| b.iter(|| must(engine.runs(20))));
    group.bench_function("status", |b| b.iter(|| must(engine.status(&run))));
    group.bench_function("find", |b| b.iter(|| must(engine.find(run.as_str()))));
    group.sample_size(20).sampling_mode(SamplingMode::Flat);
    group.bench_function("all", |b| b.iter(|| must(engine.runs(usize::MAX))));
    group.finish();
    Ok(())
}

fn local(criterion: &mut Criterion, runtime: &Runtime) -> Result<()> {
    let folder = tempdir()?;
    let at = |name| folder.path().join(name);
    let engine = Engine::open_at(at("home"))?;
    Data::Sources.write(&at("sources"), 1.0)?;
    fs::create_dir(at("empty"))?;
    let job = |project| trivial_job(&at(project), &at("out"));
    let mut group = criterion.benchmark_group("local");
    group.sample_size(10).sampling_mode(SamplingMode::Flat);
    group.bench_function("plan 5,000 files", |b| {
        b.iter(|| must(runtime.block_on(engine.plan(job("sources")))));
    });
    group.bench_function("trivial run", |b| {
        b.iter(|| must(runtime.block_on(complete(&engine, job("empty")))));
    });
    group.finish();
    Ok(())
}
