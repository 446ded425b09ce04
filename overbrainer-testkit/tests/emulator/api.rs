use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use overbrainer_testkit::emulator::{Actor, Config, PodStatus, Quota};
use serde_json::{Value, json};

use crate::support::{Cloud, curl, with_disk};

/// A cloud whose pods never finish pulling, for tests that need no container.
pub fn pulling() -> Cloud {
    Cloud::with(Config { pull: Duration::from_secs(3600), ..Config::default() })
}

#[test]
fn generic_user_agents_and_bad_keys_are_refused() {
    let cloud = pulling();
    let url = format!("{}/pods", cloud.url());
    for agent in ["", "curl/8.0", "Wget/1.21", "python-requests/2", "reqwest"] {
        let answer = curl(&url, cloud.api_key(), "GET", None, &["-A", agent]);
        assert_eq!((answer.status, &*answer.text), (403, "error code: 1010"));
    }
    let answer = curl(&url, "wrong", "GET", None, &[]);
    assert_eq!(answer.json["title"], "Unauthorized");
    assert!(answer.head.contains("application/problem+json") && answer.head.contains(" GMT"));
}

#[test]
fn a_bad_create_gets_its_status_and_rents_nothing() {
    let cloud = pulling();
    let cpu = |count: u32| json!({"id": "cpu3c", "vcpuCount": count});
    for (status, changes) in [
        (422, json!({"surprise": 1})),
        (422, json!({"name": null})),
        (422, json!({"gpu": {"id": "NVIDIA A40", "count": 0}})),
        (422, json!({"image": "missing/image"})),
        (422, json!({"stopAt": "2099-01-01T00:00:00"})),
        (422, json!({"mounts": {"persistent": {"size": 9, "path": "/w"}}})),
        (413, json!({"cmd": ["x".repeat(102_400)]})),
        (400, json!({"stopAt": "2001-01-01T00:00:00Z"})),
        (400, json!({"cpu": cpu(2)})),
        (400, json!({"gpu": null, "cpu": cpu(3)})),
        (400, json!({"gpu": null, "cpu": cpu(2), "mounts": with_disk()["mounts"]})),
        (400, json!({"gpu": {"id": "NVIDIA A40", "minCudaVersion": "99.0"}})),
        (400, json!({"dataCenterIds": ["MOON-1"]})),
    ] {
        assert_eq!(cloud.create(changes.clone()).status, status, "{changes}");
    }
    assert_eq!(cloud.call("GET", "/pods", Some(&json!({}))).status, 422);
    assert!(cloud.all_pods().is_empty());
}

#[test]
fn a_pod_shows_as_running_and_bills_while_it_pulls() {
    let cloud = pulling();
    let id = cloud.rent(
        json!({"env": {"K": "v"}, "ports": ["22/tcp"], "gpu": {"id": "NVIDIA A40", "count": 2}}),
    );
    let pod = cloud.get(&format!("/pods/{id}")).json;
    assert_eq!(
        [&pod["status"], &pod["cost"], &pod["env"]["K"]],
        [&json!("RUNNING"), &json!(1.18), &json!("v")]
    );
    assert!(pod["runtime"].is_null() && pod["ssh"]["direct"].is_null());

    assert_eq!(cloud.act(&id, "start").status, 409);
    assert_eq!(cloud.act(&id, "stop").json["cost"], 0.0);
    let stopped = cloud.pod(&id).unwrap();
    assert_eq!(
        u128::from(stopped.bill.compute),
        stopped.billed.as_nanos() * 1_180_000 / 3_600_000_000_000
    );
    assert_eq!(cloud.call("DELETE", &format!("/pods/{id}"), None).status, 204);
    assert_eq!(cloud.get(&format!("/pods/{id}")).status, 404);
    assert_eq!(cloud.bill().compute, stopped.bill.compute);
    let history = cloud.get(&format!("/billing/pods?podId={id}&bucketSize=hour&lastN=2")).json;
    assert!(history["metadata"]["totals"]["gpuAmount"].as_f64().unwrap() > 0.0);
}

#[test]
fn lists_page_newest_first_and_hide_other_accounts() {
    let cloud = Cloud::with(Config { max_page: Some(2), ..Config::default() });
    let ids = ["a", "b", "c"].map(|name| cloud.add_foreign_pod(name, &[("K", "v")]).unwrap());
    assert_eq!(cloud.get("/pods").status, 413);
    assert_eq!(cloud.get("/pods?cursor=nonsense").status, 422);
    let first = cloud.get("/pods?limit=2").json;
    assert_eq!([&first["pods"][0]["name"], &first["pods"][1]["name"]], ["c", "b"]);
    let second = cloud
        .get(&format!("/pods?cursor={}", first["pagination"]["nextCursor"].as_str().unwrap()))
        .json;
    assert_eq!(second["pods"][0]["name"], "a");
    assert_eq!(second["pagination"]["hasNextPage"], false);

    let other = |path: &str| {
        curl(&format!("{}{path}", cloud.url()), cloud.other_api_key(), "GET", None, &[])
    };
    assert_eq!(other("/pods").json["pods"], json!([]));
    assert_eq!(other(&format!("/pods/{}", ids[0])).status, 404);
}

#[test]
fn a_spent_quota_gets_429_with_retry_after() {
    let cloud =
        Cloud::with(Config { quota: Quota { hour: 1, ..Quota::default() }, ..Config::default() });
    assert!(
        cloud.get("/pods").head.contains(r#"ratelimit: "minute";r=179;t=60, "hour";r=0;t=3600"#)
    );
    assert!(cloud.get("/pods").head.contains("retry-after: "));
    assert_eq!(cloud.rate_limited(), 1);
}

#[test]
fn the_catalog_shows_stock_only_when_asked_properly() {
    let cloud = pulling();
    let a40 = || -> Value {
        let gpus = cloud.get("/catalog/gpus?include=AVAILABILITY&product=POD").json;
        gpus["gpus"].as_array().unwrap().iter().find(|gpu| gpu["name"] == "A40").unwrap().clone()
    };
    assert_eq!(cloud.get("/catalog/gpus?include=AVAILABILITY").status, 400);
    assert_eq!(a40()["price"]["secure"], 0.59);
    cloud.faults(|faults| faults.sold_out.push("NVIDIA A40".into()));
    assert_eq!(a40()["availability"], "NONE");
    cloud.faults(|faults| faults.stale_catalog = true);
    assert_eq!(a40()["availability"], "HIGH");
    assert!(cloud.create(json!({})).text.contains("no longer any instances"));
    assert_eq!(cloud.get("/catalog/cpus").json["cpus"][0]["id"], "cpu3c");
    assert_eq!(
        cloud.get("/catalog/datacenters?regions=ASIA").json["dataCenters"][0]["id"],
        "AP-JP-1"
    );
}

#[test]
fn stop_at_can_be_moved_and_fires() {
    let cloud = pulling();
    let id = cloud.rent(json!({"stopAt": "2099-01-01T00:00:00+01:00"}));
    // On a slow machine a near time can pass before the request arrives.
    let accepted = [1, 5, 30].iter().any(|seconds| {
        let body = json!({"stopAt": Timestamp::now() + SignedDuration::from_secs(*seconds)});
        cloud.call("PATCH", &format!("/pods/{id}"), Some(&body)).status == 200
    });
    assert!(accepted);
    assert_eq!(
        cloud.until(&id, |pod| pod.status == PodStatus::Stopped).stopped_by,
        Some(Actor::StopAt)
    );
}
