use overbrainer_testkit::emulator::{BootFault, Stock};
use serde_json::{Value, json};

use crate::support::{Cloud, PATIENCE};

/// A pod on the global network that serves its host name on port 8000.
fn linked() -> Value {
    let serve = "hostname >/tmp/name; exec busybox httpd -f -p 8000 -h /tmp";
    json!({"globalNetworking": true, "cmd": ["sh", "-c", serve]})
}

fn fetch(host: &str) -> String {
    format!("curl -sf --noproxy '*' -m 1 http://{host}:8000/name")
}

fn reach(cloud: &Cloud, from: &str, to: &str) {
    let name = format!("{}\n", cloud.sh(to, "hostname"));
    cloud.wait_until("the other pod answers", PATIENCE, |cloud| {
        cloud.exec(from, &fetch(&format!("{to}.runpod.internal"))).unwrap().stdout
            == name.as_bytes()
    });
}

#[test]
fn linked_pods_reach_each_other_by_their_internal_names_and_not_over_eth0() {
    let cloud = Cloud::new();
    let (first, later, apart) = (cloud.boot(linked()), cloud.boot(linked()), cloud.boot(json!({})));
    reach(&cloud, &first, &later);
    reach(&cloud, &later, &first);
    let shown = &cloud.get(&format!("/pods/{later}")).json["globalNetworking"];
    assert_eq!(shown["internalDns"], format!("{later}.runpod.internal"));

    let eth0 = cloud.sh(&later, "hostname -i");
    assert!(cloud.sh(&later, "ip -o address show dev eth0").contains(&format!(" {eth0}/")));
    for (from, host) in [(&first, eth0.as_str()), (&apart, shown["ip"].as_str().unwrap())] {
        assert!(!cloud.exec(from, &fetch(host)).unwrap().status.success(), "{host}");
    }
}

#[test]
fn a_stopped_pod_goes_silent_and_comes_back_under_its_name() {
    let cloud = Cloud::new();
    let (asker, other) = (cloud.boot(linked()), cloud.boot(linked()));
    reach(&cloud, &asker, &other);
    let hold = format!("exec 3<>/dev/tcp/{other}.runpod.internal/8000; exec sleep 600");
    cloud.sh(&asker, &format!("bash -c '{hold}' >/dev/null 2>&1 &"));
    let is_open = || !cloud.sh(&asker, "ss -Htn state established dport 8000").is_empty();
    cloud.wait_until("the connection is open", PATIENCE, |_| is_open());

    cloud.stop(&other).unwrap();
    let unanswered = cloud.exec(&asker, &fetch(&format!("{other}.runpod.internal"))).unwrap();
    assert_eq!(unanswered.status.code(), Some(28), "curl should time out");
    assert!(is_open());

    cloud.act(&other, "start");
    cloud.until(&other, |pod| pod.container_starts == 2);
    reach(&cloud, &asker, &other);
}

#[test]
fn global_networking_needs_an_nvidia_gpu_and_a_data_center_that_has_it() {
    let cloud = Cloud::new();
    for mut changes in [
        json!({"gpu": null, "cpu": {"id": "cpu3c", "vcpuCount": 2}}),
        json!({"gpu": {"id": "AMD Instinct MI300X OAM"}}),
        json!({"dataCenterIds": ["AP-JP-1"]}),
    ] {
        changes["globalNetworking"] = true.into();
        let answer = cloud.create(changes);
        assert!(
            answer.status == 400 && answer.text.contains("global networking"),
            "{}",
            answer.text
        );
    }
}

#[test]
fn stock_runs_out_place_by_place_and_a_deleted_pod_makes_room() {
    let cloud = Cloud::new();
    let stock = ["EU-SE-1", "US-KS-2"].map(|place| Stock::new("NVIDIA A40", place, 1));
    cloud.faults(|faults| faults.stock = stock.into());
    let place = |id: &str| cloud.pod(id).unwrap().data_center;
    let (first, second) = (cloud.rent(json!({})), cloud.rent(json!({})));
    assert_eq!([place(&first), place(&second)], ["EU-SE-1", "US-KS-2"]);
    assert_eq!(cloud.create(json!({})).status, 400);
    cloud.terminate(&second).unwrap();
    assert_eq!(place(&cloud.rent(json!({}))), "US-KS-2");
}

#[test]
fn a_boot_fault_can_single_out_a_pod_by_its_name() {
    let cloud = Cloud::new();
    cloud.faults(|faults| faults.boots_by_name.push(("-1".into(), BootFault::Error)));
    cloud.boot(json!({"name": "group-0"}));
    let doomed = cloud.rent(json!({"name": "group-1"}));
    cloud.until(&doomed, |pod| pod.system_log.contains("the host failed"));
}
