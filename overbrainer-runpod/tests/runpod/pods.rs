use std::time::Duration;

use futures_util::future::join_all;
use overbrainer_core::{PodState, Provider, ProviderError, Retention};
use overbrainer_runpod::Runpod;
use overbrainer_testkit::emulator::{Actor, BootFault, Config, Mishap, PodStatus, Quota, Route};

use crate::support::{A40, Bench, PATIENCE};

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn a_pod_becomes_reachable_shows_its_console_and_is_gone_once_deleted() {
    let bench = Bench::new();
    let mut request = bench.request("", A40).await;
    request.ports = vec![22];
    let id = bench.boot(&request).await;
    bench.cloud.wait_until("it has a port", PATIENCE, |cloud| cloud.pods()[0].ssh_port.is_some());
    let state = bench.runpod.inspect(&id).await.unwrap().unwrap().state;
    let PodState::Reachable(endpoint) = state else { panic!("{state:?}") };
    assert_eq!(Some(endpoint.port), bench.cloud.pods()[0].ssh_port);

    let console = bench.runpod.console(&id).await.unwrap();
    assert_eq!(console.container, ["up"]);
    assert_eq!(console.starts, 1, "{:?}", console.system);

    bench.runpod.delete(&id).await.unwrap();
    bench.runpod.delete(&id).await.unwrap();
    assert_eq!(bench.runpod.inspect(&id).await, Ok(None));
}

#[tokio::test]
async fn a_pod_in_error_has_failed() {
    let bench = Bench::new();
    bench.cloud.faults(|faults| faults.boots.push(BootFault::Error));
    let id = bench.runpod.create(&bench.request("", A40).await).await.unwrap().id;
    while !matches!(bench.runpod.inspect(&id).await.unwrap().unwrap().state, PodState::Failed(_)) {
        assert!(bench.count("GET") < 90);
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

#[tokio::test]
async fn stray_404s_do_not_make_a_pod_gone() {
    let bench = Bench::new();
    let id = bench.listed_pod();
    for times in [1, 2] {
        bench.fail(Route::Get, times, Mishap::Status(404));
        assert!(bench.runpod.inspect(&id).await.unwrap().is_some());
    }
    bench.fail(Route::Get, 2, Mishap::Status(404));
    bench.fail(Route::List, 1, Mishap::Status(404));
    assert!(bench.runpod.inspect(&id).await.unwrap_err().is_transient());
}

#[tokio::test]
async fn passing_faults_are_retried_a_few_times() {
    let bench = Bench::new();
    let id = bench.listed_pod();
    bench.fail(Route::Get, 1, Mishap::Status(502));
    bench.fail(Route::Get, 1, Mishap::DropBefore);
    assert!(bench.runpod.inspect(&id).await.unwrap().is_some());
    bench.fail(Route::Delete, 1, Mishap::DropAfter);
    bench.runpod.delete(&id).await.unwrap();
    bench.cloud.faults(|faults| faults.api_down = true);
    assert!(bench.runpod.list().await.unwrap_err().is_transient());
}

#[tokio::test]
async fn an_expired_key_is_explained() {
    let bench = Bench::new();
    bench.cloud.faults(|faults| faults.key_expired = true);
    let Err(ProviderError::Unauthorized(text)) = bench.runpod.list().await else { panic!() };
    assert!(text.contains("expire") && text.contains("RUNPOD_API_KEY"), "{text}");
}

#[tokio::test]
async fn a_list_follows_its_pages_and_shrinks_those_that_are_too_large() {
    for config in [
        Config { page_size: 2, ..Config::default() },
        Config { max_page: Some(3), ..Config::default() },
    ] {
        let bench = Bench::with(config);
        let made = Vec::from_iter((0..7).map(|_| bench.listed_pod()));
        let pods = bench.runpod.list().await.unwrap();
        assert!(pods.iter().all(|pod| pod.marker.is_none()));
        assert_eq!(Vec::from_iter(pods.into_iter().rev().map(|pod| pod.id)), made);
    }
}

#[tokio::test]
async fn an_id_stays_one_path_segment() {
    let bench = Bench::new();
    let id = bench.listed_pod();
    for odd in ["", ".", "..", ".\t."] {
        assert!(matches!(bench.runpod.delete(&odd.into()).await, Err(ProviderError::Refused(_))));
    }
    for odd in [format!("x/../{id}"), format!("{id}?"), format!("{id}#"), format!("x\\..\\{id}")] {
        bench.runpod.delete(&odd.as_str().into()).await.unwrap();
    }
    assert_eq!(bench.cloud.pods().len(), 1);
}

#[tokio::test]
async fn parking_and_resuming_can_be_repeated() {
    let bench = Bench::new();
    let request = bench.request("", A40).await;
    let id = bench.boot(&request).await;
    bench.runpod.park(&id).await.unwrap();
    bench.runpod.park(&id).await.unwrap();
    let pod = bench.runpod.inspect(&id).await.unwrap().unwrap();
    assert_eq!(pod.state, PodState::Stopped);
    assert_eq!(Retention::Parks(pod.cost_per_hour()), request.offer.retention);

    bench.cloud.faults(|faults| faults.starts_refused = 1);
    assert!(matches!(bench.runpod.resume(&id, HOUR).await, Err(ProviderError::NoCapacity(_))));
    bench.runpod.resume(&id, HOUR).await.unwrap();
    bench.runpod.resume(&id, HOUR).await.unwrap();
    assert_eq!(bench.cloud.pods()[0].starts, 2);
    let patch = bench.cloud.requests().pop().unwrap();
    assert!(patch.body.contains("stopAt") && patch.status == Some(200), "{patch:?}");
    assert_eq!(bench.cloud.pods()[0].stopped_by, Some(Actor::AccountKey));
}

#[tokio::test]
async fn a_refused_stop_is_not_taken_for_a_parked_pod_nor_a_refused_timer_for_a_failed_start() {
    let bench = Bench::new();
    let id = bench.boot(&bench.request("", A40).await).await;
    bench.cloud.faults(|faults| (faults.stop_refused, faults.stop_at_rejected) = (true, true));
    assert!(matches!(bench.runpod.park(&id).await, Err(ProviderError::Refused(_))));
    bench.cloud.stop(id.as_str()).unwrap();
    bench.runpod.resume(&id, HOUR).await.unwrap();
    assert_eq!(bench.cloud.pods()[0].status, PodStatus::Running);
}

#[tokio::test]
async fn a_hundred_pollers_get_no_429_and_leave_room_to_delete() {
    let bench = Bench::new();
    let ids = Vec::from_iter((0..100).map(|_| bench.listed_pod()));
    let pollers =
        join_all(ids.iter().map(async |id| while bench.runpod.inspect(id).await.is_ok() {}));
    let deleter = async {
        // Past the free burst, and into the paced polls.
        while bench.count("GET") < 92 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        for _ in 0..30 {
            bench.runpod.delete(&bench.listed_pod()).await.unwrap();
        }
    };
    tokio::select! {
        _ = pollers => panic!("the pollers gave up"),
        () = deleter => assert_eq!(bench.cloud.rate_limited(), 0),
    }
}

#[tokio::test]
async fn polls_leave_the_reserve_alone_even_if_another_process_spent_the_rest() {
    let bench =
        Bench::with(Config { quota: Quota { day: 10, ..<_>::default() }, ..<_>::default() });
    let id = bench.listed_pod();
    let other = Runpod::new(&bench.cloud.url(), bench.cloud.api_key().into()).unwrap();
    for _ in 0..7 {
        other.delete(&"none".into()).await.unwrap();
    }
    bench.runpod.inspect(&id).await.unwrap();
    assert!(bench.runpod.inspect(&id).await.unwrap_err().is_transient());
    bench.runpod.delete(&id).await.unwrap();
    assert_eq!((bench.cloud.rate_limited(), bench.cloud.pods().len()), (0, 0));
}
