//! The engine against mocks.

use std::time::Duration;

use tempfile::TempDir;

use super::*;
use crate::contract::{CreateError, MockProvider, MockTransport, Site, TransportBoot};
use crate::report::{Event, Failure, PodStatus};
use crate::units::{Rate, Usd};

fn offer(name: &str, cents: u64, ends_itself: bool) -> Offer {
    Offer { ends_itself, ..Offer::new(name, Rate::per_hour(Usd::from_cents(cents))) }
}

/// A provider that panics at any call but the one for its offers, so at any attempt to rent.
fn selling(offers: Vec<Offer>) -> MockProvider {
    let mut provider = MockProvider::new();
    provider.expect_offers().return_const(Ok(offers));
    provider
}

/// An engine, and a job of at most an hour for it.
fn setup(provider: MockProvider) -> (Engine, JobSpec, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let mut transport = MockTransport::new();
    transport.expect_credentials().returning(|| Ok("key".into()));
    transport.expect_boot().returning(|_| Ok(TransportBoot::default()));
    let engine = Engine::open_at(folder.path().join("home")).unwrap();

    let mut spec = JobSpec::new(folder.path().join("project"), "true");
    std::fs::create_dir(&spec.project).unwrap();
    spec.provider = "mock".into();
    spec.out = Some(folder.path().join("out"));
    spec.max_hours = Some(Duration::from_hours(1));
    (engine.register("mock", provider, transport), spec, folder)
}

#[tokio::test]
async fn a_paid_run_needs_a_limit_or_keep_pod() {
    let (engine, mut spec, _folder) = setup(selling(vec![offer("H100", 300, true)]));
    spec.max_hours = None;
    assert!(matches!(engine.start(spec.clone()).await, Err(Error::NoLimit)));
    assert_eq!(engine.runs(10).unwrap(), []);
    spec.keep_pod = true;
    assert_eq!(engine.plan(spec).await.unwrap().max_cost(), None);
}

#[tokio::test]
async fn a_paid_pod_that_cannot_end_itself_needs_the_users_consent() {
    let (engine, mut spec, _folder) = setup(selling(vec![offer("H100", 300, false)]));
    let refusal = engine.plan(spec.clone()).await.err().unwrap().to_string();
    assert!(refusal.contains("cannot end itself") && refusal.contains("`allow_unguarded`"));
    spec.allow_unguarded = true;
    assert_eq!(engine.plan(spec).await.unwrap().max_cost(), Some(Usd::from_cents(300)));
}

#[tokio::test]
async fn an_unguarded_offer_is_passed_over_for_a_dearer_one() {
    let guarded = offer("H200", 400, true);
    let (engine, spec, _folder) = setup(selling(vec![offer("H100", 300, false), guarded.clone()]));
    assert_eq!(engine.plan(spec).await.unwrap().offers(), [guarded]);
}

#[tokio::test]
async fn a_limit_that_leaves_no_time_to_boot_is_refused() {
    let (engine, mut spec, _folder) = setup(selling(vec![offer("B200", 3600, true)]));
    spec.max_cost_usd = Some(Usd::from_cents(1));
    let refusal = engine.plan(spec).await.err().unwrap().to_string();
    assert!(refusal.starts_with("`max_cost_usd` allows only 1"), "{refusal}");
}

#[tokio::test]
async fn a_slow_subscriber_neither_stalls_the_run_nor_misses_an_event() {
    const OFFERS: usize = 60;
    let names = Vec::from_iter((0..OFFERS).map(|n| format!("type {n}")));
    let mut provider = selling(names.iter().map(|name| offer(name, 100, true)).collect());
    let site = Site {
        folder: "/f".into(),
        scratch: "/s".into(),
        cache: "/c".into(),
        script: String::new(),
    };
    provider.expect_site().return_const(site);
    provider.expect_account().return_const(Ok("account".into()));
    provider
        .expect_create()
        .times(OFFERS)
        .return_const(Err(CreateError::NoCapacity("none".into())));
    let (engine, spec, _folder) = setup(provider);

    let run = engine.start(spec).await.unwrap();
    let mut unread = run.events();
    assert!(matches!(run.wait().await.unwrap().failure, Some(Failure::NoPod(_))));

    let mut seen = Vec::new();
    while let Some(event) = unread.next().await {
        match event.event {
            Event::PodStatus(PodStatus::Creating { gpu_type, .. }) => seen.push((gpu_type, true)),
            Event::PodStatus(PodStatus::Unavailable { gpu_type, .. }) => {
                seen.push((gpu_type, false))
            }
            _ => {}
        }
    }
    let each_in_turn = names.into_iter().flat_map(|name| [(name.clone(), true), (name, false)]);
    assert_eq!(seen, Vec::from_iter(each_in_turn));
}
