//! The promises, under a crash at every step and under seeded mixes of faults.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use overbrainer_core::{JobSpec, Offer, Rate, Usd};
use overbrainer_testkit::sim::{Cloud, CrashPoint, Return, Scenario, run_seeds};

fn crash_everywhere(scenarios: Vec<Scenario>, returns: &[(u64, Return)]) {
    for scenario in scenarios {
        let uncrashed = scenario.run().unwrap_or_else(|failure| panic!("{failure}"));
        assert!(uncrashed.collected && uncrashed.crash_points > 20, "{scenario:?}: {uncrashed:?}");
        for number in 1..=uncrashed.crash_points {
            for &(seconds, then) in returns {
                let crash = CrashPoint { number, pause: Duration::from_secs(seconds), then };
                let (outcome, trace) = scenario.with_crash(crash).trace();
                let crashed = trace.iter().any(|line| line.contains(" crashes "));
                assert!(outcome.is_ok() && crashed, "{}\n{outcome:?}", trace.join("\n"));
            }
        }
    }
}

#[test]
fn a_crash_at_any_step_is_made_good_by_attach_or_a_follower() {
    crash_everywhere(Scenario::fixed(), &[(2, Return::Attach), (1800, Return::Follow)]);
}

#[test]
fn a_crash_at_any_step_breaks_no_promise_if_only_gc_or_nobody_comes() {
    crash_everywhere(Scenario::fixed(), &[(30, Return::Gc), (0, Return::Never)]);
}

#[test]
fn a_sweep_that_crashes_at_any_step_still_brings_every_job_home() {
    crash_everywhere(vec![Scenario::fixed_sweep()], &[(2, Return::Attach), (1800, Return::Follow)]);
}

/// Those that restart, and the others.
fn groups() -> (Vec<Scenario>, Vec<Scenario>) {
    Scenario::fixed_groups()
        .into_iter()
        .partition(|group| group.run().is_ok_and(|it| it.starts > 1))
}

#[test]
fn a_group_that_crashes_at_any_step_of_a_restart_is_made_good_by_attach() {
    crash_everywhere(groups().0, &[(100, Return::Attach)]);
}

#[test]
fn a_group_that_crashes_at_any_step_stops_billing_if_nobody_comes() {
    crash_everywhere(groups().1, &[(0, Return::Never)]);
}

#[test]
#[ignore = "takes minutes"]
fn a_group_that_crashes_at_any_step_breaks_no_promise_whoever_comes() {
    use Return::{Attach, Follow, Gc, Never};
    let returns = [(2, Attach), (100, Attach), (1800, Follow), (30, Gc), (0, Never)];
    crash_everywhere(Scenario::fixed_groups(), &returns);
}

#[test]
fn a_group_restarts_once_after_an_eviction_and_uses_most_of_its_cap() {
    let reports = Vec::from_iter(Scenario::fixed_groups().iter().map(|fixed| fixed.run().unwrap()));
    let counts = Vec::from_iter(reports.iter().map(|report| (report.pods, report.starts)));
    assert_eq!(counts, [(4, 2), (3, 1), (4, 2), (2, 1)]);
    assert!((Usd::from_cents(265)..Usd::from_cents(300)).contains(&reports[3].bill));
}

fn play_seeds(scenario: fn(u64) -> Scenario, seeds: u64, collected: usize, flags: &str) {
    let reports = Mutex::new(Vec::new());
    run_seeds(scenario, 0..seeds, None, |outcome| {
        let passed = outcome.is_ok();
        reports.lock().unwrap_or_else(PoisonError::into_inner).push(outcome);
        passed
    });
    let reports: Result<Vec<_>, _> =
        reports.into_inner().unwrap_or_else(PoisonError::into_inner).into_iter().collect();
    let reports = reports.unwrap_or_else(|failure| {
        panic!("{failure}\nreplay it with `cargo run --bin overbrainer-sim -- {flags} SEED`")
    });
    assert_eq!(reports.len() as u64, seeds);
    // An engine that never rented anything would keep every promise.
    assert!(reports.iter().filter(|report| report.collected).count() > collected);
}

#[test]
fn the_promises_hold_under_seeded_mixes_of_faults() {
    play_seeds(Scenario::seeded, 1000, 333, "--seed");
}

#[test]
fn a_sweep_keeps_its_bounds_and_its_results_under_seeded_mixes_of_faults() {
    play_seeds(Scenario::seeded_sweep, 100, 33, "--sweeps --seed");
}

#[test]
fn a_group_starts_and_fails_together_under_seeded_mixes_of_faults() {
    play_seeds(Scenario::seeded_group, 100, 25, "--groups --seed");
}

#[test]
fn a_restart_allows_for_a_pod_that_was_started_again_in_vain() {
    assert_eq!(Scenario::seeded_group(2901).run().unwrap().starts, 2);
}

#[test]
fn a_sweep_whose_store_is_full_does_not_spin() {
    assert!(Scenario::seeded_sweep(11_318).run().is_ok());
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..40 {
        assert_eq!(Scenario::seeded(seed).trace(), Scenario::seeded(seed).trace());
    }
    for seed in 0..10 {
        assert_eq!(Scenario::seeded_sweep(seed).trace(), Scenario::seeded_sweep(seed).trace());
    }
    for seed in 0..4 {
        assert_eq!(Scenario::seeded_group(seed).trace(), Scenario::seeded_group(seed).trace());
    }
}

#[tokio::test(start_paused = true)]
async fn one_cloud_bills_several_runs_side_by_side() {
    let mut offer = Offer::new("H100", Rate::per_hour(Usd::from_cents(600)));
    offer.ends_itself = true;
    let (cloud, home) = (Cloud::new(vec![offer]), tempfile::tempdir().unwrap());
    let engine = cloud.engine(home.path()).unwrap();
    let mut spec = JobSpec::new(".", "true");
    spec.provider = Cloud::NAME.into();
    spec.max_hours = Some(Duration::from_hours(1));

    let mut runs = Vec::new();
    for _ in 0..5 {
        runs.push(engine.start(spec.clone()).await.unwrap());
    }
    tokio::time::sleep(Duration::from_mins(1)).await;
    assert_eq!(cloud.billing_pods().len(), 5);
    for run in runs {
        assert!(run.wait().await.unwrap().succeeded());
    }
    assert_eq!(cloud.billing_pods(), []);
    // Ten minutes of each job, and under half a minute around it.
    assert!((Usd::from_cents(500)..Usd::from_cents(525)).contains(&cloud.bill()));
}

#[test]
fn of_two_pods_from_one_unclear_call_one_gets_the_job() {
    let report =
        Scenario::fixed().iter().map(|fixed| fixed.trace()).find_map(|(outcome, trace)| {
            trace.iter().any(|line| line.contains("OutcomeUnknown")).then_some((outcome, trace))
        });
    let (outcome, trace) = report.unwrap();
    assert_eq!(trace.iter().filter(|line| line.contains("-1 at $")).count(), 2, "{trace:#?}");
    assert!(outcome.unwrap().collected);
}
