//! Runs a job through the library: `cargo run --example embed [PROVIDER]`.

use std::io::Write;

use overbrainer_core::{Engine, Event, JobSpec, Usd};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let engine = Engine::open()?.register(
        "runpod",
        overbrainer_runpod::Runpod::from_env(),
        overbrainer_ssh::Ssh,
    );
    let mut job = JobSpec::new("examples/moons", "python3 train.py");
    job.provider = std::env::args().nth(1).unwrap_or("local".into());
    job.max_cost_usd = Some(Usd::from_cents(25));

    let run = engine.start(job).await?;
    let mut events = run.events();
    while let Some(next) = events.next().await {
        match next.event {
            Event::Log { text, .. } => std::io::stdout().write_all(&text)?,
            event => eprintln!("{event:?}"),
        }
    }
    let status = run.wait().await?;
    println!("succeeded: {}; results in {}", status.succeeded(), status.results_dir.display());
    Ok(())
}
