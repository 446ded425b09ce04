//! How well a sweep uses its money, its pods and Runpod's quotas of requests.

use std::time::Duration;

use overbrainer_core::{SweepJob, Usd};
use overbrainer_testkit::sim::{Fleet, FleetReport};

fn finish(fleet: Fleet) -> FleetReport {
    let report = fleet.run().unwrap_or_else(|failure| panic!("{failure}"));
    let FleetReport { time, pods, bill, requests, over_quota, busy, status, .. } = &report;
    println!(
        "{time:?}, {pods} pods, {bill} (estimated {}), {requests} requests ({over_quota} over a quota), {:.1}% in jobs",
        status.estimated_spend,
        busy * 100.0
    );
    assert_eq!(status.jobs.iter().filter(|job| SweepJob::succeeded(job)).count(), fleet.jobs);
    assert!(status.jobs.iter().all(|job| job.attempts == 1));
    assert_eq!((*pods, report.pods_left, status.open), (fleet.pods as usize, 0, false));
    assert!(*bill <= fleet.cap);
    report
}

#[test]
fn money_left_by_pods_that_end_early_reaches_the_one_that_needs_it() {
    let (job, pull) = (Duration::from_hours(1), Duration::from_secs(30));
    // 5.6 hours of a pod, of which each first gets 1.4 and one needs 2.
    finish(Fleet { jobs: 5, job, pods: 4, pull, cap: Usd::from_cents(1120) });
}

#[test]
fn ten_thousand_jobs_on_two_hundred_pods_stay_within_the_quotas() {
    let (job, pull) = (Duration::from_secs(60), Duration::from_secs(30));
    let report = finish(Fleet { jobs: 10_000, job, pods: 200, pull, cap: Usd::from_cents(50_000) });
    assert_eq!(report.over_quota, 0);
    assert!(report.status.workers.iter().all(|worker| worker.failure.is_none()));
    assert!(report.busy > 0.95);
}
