//! A run store with a long history.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use overbrainer_core::{Engine, JobSpec, RunId};

/// A job on the `local` provider that does nothing in `project`, and whose results land in `out`.
pub fn trivial_job(project: &Path, out: &Path) -> JobSpec {
    let mut spec = JobSpec::new(project, "true");
    spec.provider = "local".into();
    spec.out = Some(out.into());
    spec
}

/// Runs a job to its end, which must be a success.
pub async fn complete(engine: &Engine, spec: JobSpec) -> Result<RunId> {
    let status = engine.start(spec).await?.wait().await?;
    ensure!(status.succeeded(), "the run failed: {status:?}");
    Ok(status.id)
}

/// Opens a store in `folder` with that many runs: a real one, whose id is given, and copies of
/// its row.
pub async fn filled(folder: &Path, runs: usize) -> Result<(Engine, RunId)> {
    let project = folder.join("project");
    fs::create_dir(&project)?;
    let engine = Engine::open_at(folder.join("home"))?;
    let run = complete(&engine, trivial_job(&project, &folder.join("out"))).await?;
    let columns =
        "name, provider, created_at, results_dir, open, state, crew, account, credentials, spec";
    let copy = format!(
        "WITH RECURSIVE copies (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < ?1)
         INSERT INTO runs (id, {columns})
         SELECT printf('%08x', n * 2654435761 % 4294967296), {columns} FROM copies, runs WHERE n > 1"
    );
    rusqlite::Connection::open(engine.home().join("runs.db"))?
        .execute(&copy, [i64::try_from(runs)?])?;
    ensure!(engine.runs(usize::MAX)?.len() == runs, "the store does not list every copy");
    Ok((engine, run))
}
