//! What a release has stored opens whole in every later one. Each format version has a sample.

#![allow(clippy::unwrap_used)]

use overbrainer_core::{Engine, Event, PodFate, Rate, Reason, Role, RunPhase, Usd};

fn open(dump: &str) -> (Engine, tempfile::TempDir) {
    let home = tempfile::tempdir().unwrap();
    let sample = rusqlite::Connection::open(home.path().join("runs.db")).unwrap();
    sample.execute_batch("PRAGMA foreign_keys = OFF").unwrap();
    sample.execute_batch(dump).unwrap();
    (Engine::open_at(home.path()).unwrap(), home)
}

#[tokio::test]
async fn a_store_of_version_1_opens_whole() {
    let (engine, _home) = open(include_str!("stores/1.sql"));
    let status = |name| engine.status(&engine.find(name).unwrap()).unwrap();

    let finished = status("finished");
    assert_eq!((finished.job.unwrap().exit_code, finished.results.unwrap().files), (Some(3), 1));
    assert_eq!((finished.open, finished.limits.cost), (false, Some(Usd::from_cents(100))));
    assert_eq!(finished.conditions.last().unwrap().reason, Reason::JobFailed);
    assert_eq!(finished.roles[&Role::Worker].failed, 1);

    let parked = status("parked");
    assert_eq!((parked.phase, parked.pod.unwrap().state), (RunPhase::Parked, PodFate::Parked));
    assert!(parked.open && parked.cost_per_hour > Rate::FREE);

    let sweep = engine.sweep_status(&engine.find("swept").unwrap()).unwrap();
    assert_eq!(sweep.jobs.iter().filter(|job| job.succeeded()).count(), 2);

    let runs = engine.runs(usize::MAX).unwrap();
    assert_eq!(runs.len(), 3);
    for run in runs {
        assert!(run.estimated_spend > Usd::ZERO && engine.job(&run.id).unwrap().run.is_some());
        let first = engine.history(&run.id).unwrap().next().await.unwrap();
        assert!(matches!(first.event, Event::PodStatus(_)));
    }
}

#[tokio::test]
async fn a_store_of_version_2_opens_whole() {
    let (engine, _home) = open(include_str!("stores/2.sql"));
    let status = |name| engine.status(&engine.find(name).unwrap()).unwrap();

    let restarted = status("restarted");
    assert!(restarted.succeeded() && !restarted.open);
    assert_eq!((restarted.restarts, restarted.limits.cost), (1, Some(Usd::from_cents(100))));
    let (mut events, mut ranks) = (engine.history(&restarted.id).unwrap(), Vec::new());
    while let Some(next) = events.next().await {
        ranks.extend(next.node.filter(|_| next.event == Event::JobStarted));
    }
    ranks.sort();
    assert_eq!(ranks, [0, 0, 1, 1]);

    let parked = status("parked");
    assert_eq!(parked.nodes[0].roles, [Role::Launcher, Role::Worker]);
    assert_eq!(Vec::from_iter(parked.nodes.iter().map(|node| node.phase)), [RunPhase::Parked; 2]);
    assert!(parked.open && parked.cost_per_hour > Rate::FREE);
}
