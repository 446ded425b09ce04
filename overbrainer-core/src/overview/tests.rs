use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::{TimeZone, offset};
use proptest::prelude::*;

use super::*;
use crate::contract::{Bill, MockProvider, MockTransport, PodInfo, PodState, ProviderError};
use crate::ids::{Marker, PodName, RunId};
use crate::{Engine, Offer, Rate, Size, Usd};

fn at(text: &str) -> Timestamp {
    text.parse().unwrap()
}

fn cents(cents: u64) -> Rate {
    Rate::per_hour(Usd::from_cents(cents))
}

fn query(by: Grouping, since: Option<Timestamp>) -> CostQuery {
    CostQuery { since, by, zone: TimeZone::fixed(offset(2)) }
}

/// Runs from 23:00 to 01:00 local time at $1/h, and is then parked for a day at a cent an hour.
fn night(group: &str, pod: &str) -> Entry {
    let from = at("2026-11-01T21:00Z");
    let charge = Charge {
        pod: pod.into(),
        gpu: "A40".into(),
        from,
        until: at("2026-11-02T23:00Z"),
        ran: vec![(from, at("2026-11-01T23:00Z"))],
        running: cents(100),
        parked: cents(1),
    };
    let group = Group { id: group.into(), name: None, sweep: false };
    Entry { provider: "cloud".into(), group, charge }
}

fn rows(entries: &[Entry], query: &CostQuery) -> Vec<String> {
    let report = CostReport::new(entries, query, BTreeMap::new());
    report.rows.iter().map(|row| format!("{} {}", row.key, row.usd)).collect()
}

#[test]
fn a_pod_that_spans_midnight_is_split_between_local_days_with_its_storage() {
    assert_eq!(
        rows(&[night("a", "p")], &query(Grouping::Day, None)),
        ["2026-11-01 $1.00", "2026-11-02 $1.23", "2026-11-03 $0.01"]
    );
}

#[test]
fn since_cuts_a_charge_and_leaves_out_those_that_ended_before() {
    let entries = [night("a", "p"), night("b", "q"), night("a", "r")];
    let since = |time| query(Grouping::Run, Some(at(time)));
    assert_eq!(rows(&entries, &since("2026-11-01T22:30Z")), ["a $1.48", "b $0.74"]);
    assert_eq!(rows(&entries, &since("2026-11-05T00:00Z")), [""; 0]);
}

#[test]
fn the_bill_for_other_pods_is_kept_apart() {
    let pods = [("p".into(), Usd::from_cents(230)), ("theirs".into(), Usd::from_cents(900))];
    let bill = Bill { from: Timestamp::UNIX_EPOCH, pods: pods.into() };
    let bills = [("cloud".into(), Ok(bill))].into();
    let report = CostReport::new(&[night("a", "p")], &query(Grouping::Gpu, None), bills);
    assert_eq!(report.rows[0].billed_usd, Some(Usd::from_cents(230)));
    let json = serde_json::json!(report.bills[0]);
    assert_eq!((json["usd"].as_f64(), json["other_usd"].as_f64()), (Some(2.3), Some(9.0)));
}

proptest! {
    #[test]
    fn days_add_up_to_the_whole_to_the_millionth(
        steps in prop::collection::vec(0..200_000_000_000_000i64, 5),
        micros in (0..9_000_000u64, 0..90_000u64),
    ) {
        let mut entry = night("a", "p");
        let from = entry.charge.from;
        let after = |n: usize| from + jiff::SignedDuration::from_nanos(steps[..n].iter().sum());
        entry.charge.ran = vec![(from, after(1)), (after(2), after(3))];
        entry.charge.until = after(4);
        entry.charge.running = Rate::per_hour(Usd::from_micros(micros.0));
        entry.charge.parked = Rate::per_hour(Usd::from_micros(micros.1));
        let (whole, entries) = (entry.charge.usage().cost, [entry]);
        let total = |by, since| CostReport::new(&entries, &query(by, since), BTreeMap::new()).total_usd;
        let since = Some(from + jiff::SignedDuration::from_nanos(steps[4]));
        prop_assert_eq!(total(Grouping::Day, None), whole);
        prop_assert_eq!(total(Grouping::Day, since), total(Grouping::Run, since));
    }
}

#[test]
fn since_takes_a_date_a_time_or_a_span() {
    let now = at("2026-11-10T10:00Z").to_zoned_datetime(TimeZone::fixed(offset(2)));
    for (text, meant) in [
        ("2026-11-01", "2026-10-31T22:00Z"),
        ("2026-11-01 14:30", "2026-11-01T12:30Z"),
        ("2026-11-01T14:30:00Z", "2026-11-01T14:30Z"),
        ("09:00", "2026-11-10T07:00Z"),
        ("14:00", "2026-11-09T12:00Z"),
        ("7d", "2026-11-03T10:00Z"),
        ("90m", "2026-11-10T08:30Z"),
    ] {
        assert_eq!(parse_since(text, &now), Ok(at(meant)), "{text}");
    }
    for text in ["", "7", "2026", "soon", "19000y"] {
        assert!(parse_since(text, &now).is_err(), "{text}");
    }
}

/// A pod that overbrainer made from another store.
fn pod(number: u32, spot: bool, price: Option<Rate>) -> PodInfo {
    let run = RunId::from("run");
    let (name, marker) = (PodName::new(&run, number), Some(Marker::random(&run)));
    let pod = PodInfo::new(name.as_str().into(), name, marker, PodState::Active);
    PodInfo { gpu_type: Some("A40".into()), gpu_count: Some(1), spot, price, ..pod }
}

async fn overview(
    mut provider: MockProvider,
    pods: Result<Vec<PodInfo>, ProviderError>,
) -> Overview {
    provider.expect_machines().returning(|| Ok(Vec::new()));
    provider.expect_is_in_use().return_const(true);
    provider.expect_list().return_const(pods);
    let home = tempfile::tempdir().unwrap();
    let engine = Engine::open_at(home.path()).unwrap();
    engine.register("cloud", provider, MockTransport::new()).overview().await.unwrap()
}

async fn prices(spot: Result<Option<Rate>, ProviderError>) -> Vec<Option<Rate>> {
    let mut provider = MockProvider::new();
    provider.expect_spot_price().once().return_const(spot);
    provider.expect_offers().once().return_const(Ok(vec![Offer::new("A40", cents(60))]));
    let pods =
        [pod(4, true, Some(cents(7))), pod(1, true, None), pod(2, true, None), pod(3, false, None)];
    overview(provider, Ok(pods.into())).await.pods.iter().map(|pod| pod.price).collect()
}

#[tokio::test]
async fn the_billed_price_comes_first_and_others_are_looked_up_once_per_type() {
    assert_eq!(prices(Ok(Some(cents(20)))).await, [20, 20, 60, 7].map(|n| Some(cents(n))));
}

#[tokio::test]
async fn a_failed_spot_lookup_falls_back_to_the_list_price() {
    let failure = Err(ProviderError::Unavailable("down".into()));
    assert_eq!(prices(failure).await, [60, 60, 60, 7].map(|n| Some(cents(n))));
}

#[tokio::test]
async fn a_provider_that_cannot_be_asked_is_unknown() {
    let seen = overview(MockProvider::new(), Err(ProviderError::Unavailable("down".into()))).await;
    assert_eq!((seen.unknown[0].provider.as_str(), seen.total_is_complete), ("cloud", false));
}

#[test]
fn capacity_is_the_providers_word_or_else_the_offers_less_our_overhead() {
    let pod = PodInfo { cpus: Some(8), gpu_count: None, ..pod(1, false, None) };
    let offer =
        Offer { cpus: Some(4), memory: Some(Size::from_gb(16)), ..Offer::new("x", cents(1)) };
    assert_eq!(
        serde_json::json!(Resources::capacity(&pod, Some(&offer))),
        serde_json::json!({"cpus": 7.9, "memory": 15_900_000_000u64, "gpus": null})
    );
}
