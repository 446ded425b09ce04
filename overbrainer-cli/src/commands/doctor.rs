//! `doctor`: checks what a run would need, and rents nothing.

use overbrainer_core::{Engine, JobSpec, ProviderError, Rate, Standing};
use serde::Serialize;

use crate::job::default_file;
use crate::problem::{FAILED, Outcome, Problem};
use crate::view::{Format, count, print, print_json};

#[derive(Serialize)]
struct Check {
    check: String,
    ok: bool,
    detail: String,
    hint: Option<String>,
}

impl Check {
    fn new(check: &str, outcome: Result<String, Problem>) -> Self {
        let (ok, detail, hint) = outcome.map_or_else(
            |problem| (false, problem.message, problem.hint),
            |detail| (true, detail, None),
        );
        Self { check: check.into(), ok, detail, hint }
    }
}

pub async fn doctor(engine: Result<Engine, Problem>, format: Format) -> Outcome {
    let checks = match engine {
        Ok(engine) => examine(&engine).await?,
        Err(problem) => vec![Check::new("store", Err(problem))],
    };
    match format {
        Format::Json => print_json(&checks),
        Format::Text => {
            for Check { check, ok, detail, hint } in &checks {
                print(format_args!("{:<5} {check:<10} {detail}", if *ok { "ok" } else { "FAIL" }));
                hint.iter().for_each(|hint| print(format_args!("{:16} hint: {hint}", "")));
            }
        }
    }
    Ok(if checks.iter().all(|check| check.ok) { 0 } else { FAILED })
}

async fn examine(engine: &Engine) -> Result<Vec<Check>, Problem> {
    let inventory = engine.pods().await?;
    let mut checks = vec![Check::new("store", Ok(engine.home().display().to_string()))];
    let chosen = default_file().and_then(|file| JobSpec::load(file).ok()).map(|job| job.provider);
    let remote = engine.providers_in_use().filter(|provider| *provider != "local").count();
    for provider in engine.providers_in_use() {
        let is_needed = chosen.as_ref().map_or(remote == 1, |chosen| chosen == provider);
        let outcome = match inventory.errors.iter().find(|(name, _)| name == provider) {
            Some((_, ProviderError::NotConfigured(_))) if !is_needed => Ok("not set up".into()),
            Some((_, error)) => {
                Err(overbrainer_core::Error::from(ProviderError::clone(error)).into())
            }
            None => Ok("answers".into()),
        };
        checks.push(Check::new(provider, outcome));
    }
    let alone = inventory
        .pods
        .iter()
        .filter(|found| found.standing.is_ours() && found.standing != Standing::Driven);
    let (pods, rate) = alone
        .fold((0, Rate::FREE), |(pods, rate), found| (pods + 1, rate + found.pod.cost_per_hour()));
    checks.push(Check::new(
        "pods",
        match pods {
            0 => Ok("none was found unattended".into()),
            _ => Err(Problem::failed(format_args!("{} unattended, at {rate}", count(pods, "pod")))
                .hint("see `overbrainer gc`")),
        },
    ));
    if let Some(file) = default_file() {
        let planned = async {
            let plan = engine.plan(JobSpec::load(file)?).await?;
            Ok(format!(
                "{} to upload; {} to run on",
                plan.upload_size(),
                count(plan.offers().len() as u64, "offer")
            ))
        };
        checks.push(Check::new("job file", planned.await));
    }
    Ok(checks)
}
