use std::time::Duration;

use overbrainer_testkit::emulator::{
    BootFault, CreateAnswer, CreateFault, Faults, Mishap, RequestFault, Route,
};
use serde_json::json;

use crate::api::pulling;
use crate::support::{Cloud, PATIENCE, curl, order, with_disk};

#[test]
fn account_faults_refuse_a_create() {
    let cloud = pulling();
    for (status, fault) in [
        (402, Faults { no_credit: true, ..Faults::default() }),
        (401, Faults { key_expired: true, ..Faults::default() }),
        (403, Faults { barred: vec!["NVIDIA A40".into()], ..Faults::default() }),
        (422, Faults { stop_at_rejected: true, ..Faults::default() }),
        (0, Faults { api_down: true, ..Faults::default() }),
    ] {
        cloud.faults(|faults| *faults = fault);
        assert_eq!(cloud.create(json!({"stopAt": "2099-01-01T00:00:00Z"})).status, status);
    }
    assert!(cloud.all_pods().is_empty());
}

#[test]
fn a_failed_create_can_leave_unlisted_pods() {
    let cloud = pulling();
    cloud.faults(|faults| faults.list_lag = Duration::from_secs(3600));
    for (answer, pods, status, total) in [
        (CreateAnswer::Status(500), 2, 500, 2),
        (CreateAnswer::Reset, 0, 0, 2),
        (CreateAnswer::Unreadable, 1, 201, 3),
    ] {
        cloud.faults(|faults| {
            faults.creates.push(CreateFault { answer, pods, ..CreateFault::default() })
        });
        assert_eq!((cloud.create(json!({})).status, cloud.pods().len()), (status, total));
    }
    assert_eq!(cloud.get("/pods").json["pods"], json!([]));
}

#[test]
fn a_create_takes_effect_after_its_client_has_given_up() {
    let cloud = pulling();
    let fault = CreateFault {
        before: Duration::from_millis(2200),
        answer: CreateAnswer::Hang,
        ..CreateFault::default()
    };
    cloud.faults(|faults| faults.creates.push(fault));
    let answer = curl(
        &format!("{}/pods", cloud.url()),
        cloud.api_key(),
        "POST",
        Some(&order(json!({}))),
        &["-m", "2"],
    );
    assert_eq!(answer.status, 0);
    cloud.wait_until("the pod exists", PATIENCE, |cloud| cloud.pods().len() == 1);
}

#[test]
fn a_dropped_delete_may_or_may_not_have_worked() {
    let cloud = pulling();
    let path = format!("/pods/{}", cloud.rent(json!({})));
    for (mishap, status, left) in
        [(Mishap::Status(404), 404, 1), (Mishap::DropBefore, 0, 1), (Mishap::DropAfter, 0, 0)]
    {
        cloud.faults(|faults| {
            faults.requests.push(RequestFault { route: Route::Delete, times: 1, mishap })
        });
        assert_eq!(cloud.get(&path).status, 200);
        assert_eq!((cloud.call("DELETE", &path, None).status, cloud.pods().len()), (status, left));
    }
}

#[test]
fn a_higher_rate_can_be_hidden_from_the_create_and_the_pod() {
    let cloud = Cloud::new();
    cloud.faults(|faults| {
        faults.rate_factor = Some(2.0);
        faults.hide_cost_on_create = true;
        faults.hide_cost_from_pod = true;
    });
    assert!(cloud.create(json!({})).json.get("cost").is_none());
    let id = cloud.boot(json!({}));
    assert_eq!(cloud.get(&format!("/pods/{id}")).json["cost"], 1.18);
    assert_eq!(cloud.call_from_pod(&id, &format!("/pods/{id}"), ""), "200");
    assert!(!cloud.sh(&id, "cat /tmp/reply").contains("cost"));
}

#[test]
fn stops_and_starts_can_be_refused() {
    let cloud = Cloud::new();
    let id = cloud.boot(json!({}));
    cloud.faults(|faults| {
        *faults = Faults {
            pod_key_cannot_stop: true,
            stop_refused: true,
            starts_refused: 1,
            ..Faults::default()
        }
    });
    assert_eq!(
        cloud.call_from_pod(&id, &format!("/pods/{id}/action"), r#"--json '{"action":"stop"}'"#),
        "403"
    );
    assert_eq!(cloud.act(&id, "stop").status, 409);
    cloud.faults(|faults| faults.pod_key_refused = true);
    assert_eq!(cloud.call_from_pod(&id, &format!("/pods/{id}"), ""), "403");
    cloud.stop(&id).unwrap();
    assert_eq!([cloud.act(&id, "start").status, cloud.act(&id, "start").status], [400, 200]);
}

#[test]
fn boot_faults_hit_successive_pods() {
    use BootFault::{Error, GpuBroken, GpuMissing, NeverStarts, RestartLoop};
    let cloud = Cloud::new();
    cloud.faults(|faults| {
        faults.boots =
            vec![NeverStarts("old driver".into()), Error, RestartLoop, GpuBroken, GpuMissing]
    });
    cloud.until(&cloud.rent(json!({})), |pod| pod.system_log.contains("old driver"));
    let failed = cloud.until(&cloud.rent(json!({})), |pod| pod.system_log.contains("error"));
    assert_eq!(cloud.get(&format!("/pods/{}", failed.id)).json["status"], "ERROR");
    cloud.until(&cloud.rent(json!({})), |pod| pod.container_starts > 1);
    cloud.sh(&cloud.boot(json!({})), "! nvidia-smi -L");
    let short = cloud.boot(json!({"gpu": {"id": "NVIDIA A40", "count": 2}}));
    assert_eq!(cloud.sh(&short, "nvidia-smi -L | wc -l"), "1");
}

#[test]
fn a_job_over_the_memory_limit_is_killed_and_counted() {
    let cloud = Cloud::new();
    cloud.faults(|faults| faults.memory_limit = Some(32 << 20));
    let id = cloud.boot(json!({}));
    if cloud.sh(&id, "ls /sys/fs/cgroup").is_empty() {
        return eprintln!("skipped: this host allows no memory cgroup");
    }
    assert_eq!(cloud.sh(&id, "dd if=/dev/zero of=/dev/null bs=200M count=1; echo $?"), "137");
    cloud.sh(
        &id,
        "cd /sys/fs/cgroup; cat memory/memory.oom_control memory.events | grep '^oom_kill [1-9]'",
    );
}

#[test]
fn a_limited_disk_fills_and_survives_a_stop() {
    let cloud = Cloud::new();
    cloud.faults(|faults| faults.disk_limit = Some(1 << 20));
    let id = cloud.boot(with_disk());
    assert!(cloud.sh(&id, "! head -c 2M /dev/zero 2>&1 >/workspace/big").contains("No space left"));
    cloud.stop(&id).unwrap();
    assert_eq!(
        cloud.pod(&id).unwrap().disk.unwrap().join("big").metadata().unwrap().len(),
        1 << 20
    );
    cloud.act(&id, "start");
    cloud.until(&id, |pod| pod.container_starts == 2);
    cloud.sh(&id, "test -s /workspace/big");
}

#[test]
fn a_pod_clock_can_be_an_hour_behind() {
    let cloud = Cloud::new();
    cloud.faults(|faults| faults.clock_offset_seconds = -3600);
    let id = cloud.boot(json!({}));
    let before = jiff::Timestamp::now().as_second();
    let shown: i64 = cloud.sh(&id, "date +%s").parse().unwrap();
    assert!((before..=jiff::Timestamp::now().as_second()).contains(&(shown + 3600)));
    assert_eq!(cloud.sh(&id, "/bin/date -u -d @5 +%s"), "5");
}
