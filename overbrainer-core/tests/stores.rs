//! What a release has stored opens whole in every later one. Each format version has a sample.

use overbrainer_core::{Engine, Event, PodFate, Rate, RunPhase, Usd};

#[tokio::test]
async fn a_store_of_version_1_opens_whole() {
    let home = tempfile::tempdir().unwrap();
    let sample = rusqlite::Connection::open(home.path().join("runs.db")).unwrap();
    sample.execute_batch("PRAGMA foreign_keys = OFF").unwrap();
    sample.execute_batch(include_str!("stores/1.sql")).unwrap();
    let engine = Engine::open_at(home.path()).unwrap();
    let status = |name| engine.status(&engine.find(name).unwrap()).unwrap();

    let finished = status("finished");
    assert_eq!((finished.job.unwrap().exit_code, finished.results.unwrap().files), (Some(3), 1));
    assert_eq!((finished.open, finished.limits.cost), (false, Some(Usd::from_cents(100))));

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
