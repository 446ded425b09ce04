//! One whole run through the engine.

use std::fs;

use anyhow::{Context, Result, bail, ensure};
use overbrainer_core::{Command, Event};

use super::pod::{AWKWARD, shown};
use super::transport::noise;
use super::trial::Trial;

const SCRIPT: &str =
    r#"cat input input >twice && printf %s "$GREETING" >greeting && echo it ran && exit 3"#;

pub(super) async fn run(trial: &Trial<'_>) -> Result<()> {
    let folder = tempfile::tempdir_in(&trial.suite.folder)?;
    let (project, input) = (folder.path().join("project"), noise(300_000));
    fs::create_dir(&project)?;
    fs::write(project.join("input"), &input)?;

    let mut job = trial.suite.guarded_job();
    (job.project, job.out) = (project, Some(folder.path().join("results")));
    (job.setup, job.run, job.outputs) = (None, Some(Command::Script(SCRIPT.into())), Vec::new());
    job.env.insert("GREETING".into(), AWKWARD.into());
    let run = trial.suite.engine.start(job).await?;
    trial.made.borrow_mut().runs.push(run.id().clone());

    let (mut events, mut log) = (run.events(), Vec::new());
    while let Some(next) = events.next().await {
        match next.event {
            Event::Log { text, .. } => log.extend_from_slice(&text),
            event => trial.awaiting(format_args!("the run's last event is {event:?}")),
        }
    }
    let status = run.wait().await?;
    if let Some(failure) = status.failure {
        bail!("the run failed: {failure}");
    }
    if let Some(obstacle) = status.obstacle {
        bail!("the run is stuck: {obstacle}");
    }
    let code = status.job.and_then(|end| end.exit_code);
    ensure!(code == Some(3), "`exit 3` ended as {:?}; its log is {}", status.job, shown(&log));
    ensure!(String::from_utf8_lossy(&log).contains("it ran\n"), "its log is {}", shown(&log));
    for (file, expected) in [("twice", input.repeat(2)), ("greeting", AWKWARD.into())] {
        let found = fs::read(status.results_dir.join(file));
        ensure!(
            found.is_ok_and(|found| found == expected),
            "`{file}` did not come home as written"
        );
    }
    let pod = status.pod.context("the run has no pod")?;
    ensure!(trial.inspect(&pod.id).await?.is_none(), "pod {} is still there", pod.id);
    Ok(())
}
