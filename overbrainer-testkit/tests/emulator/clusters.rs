use overbrainer_testkit::emulator::{PodView, Stock};
use serde_json::{Value, json};

use crate::support::{Answer, Cloud};

const H200: &str = "NVIDIA H200";

fn create(cloud: &Cloud, changes: Value) -> Answer {
    let compute = json!({"gpuTypeId": H200, "gpuCountPerPod": 8, "podCount": 2});
    let mut body = json!({"name": "c", "type": "TRAINING", "image": "ubuntu", "compute": compute});
    body.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    cloud.call("POST", "/clusters", Some(&body))
}

/// A cluster's id, and its members by rank, with their containers running.
fn boot(cloud: &Cloud, changes: Value) -> (String, Vec<PodView>) {
    let id = create(cloud, changes).json["id"].as_str().unwrap().to_owned();
    let started = |pod: &PodView| cloud.until(&pod.id, |pod| pod.container_starts > 0);
    let mut members = Vec::from_iter(cloud.pods().iter().map(started));
    members.sort_by_key(|pod| pod.rank);
    (id, members)
}

#[test]
fn members_get_their_variables_and_secrets_and_reach_the_primary_over_ens1() {
    let cloud = Cloud::new();
    cloud.add_secret("known", "value");
    let env = json!({"A": "{{ RUNPOD_SECRET_known }}", "B": "{{ RUNPOD_SECRET_other }}"});
    let (id, members) = boot(&cloud, json!({"env": env}));
    let said =
        cloud.sh(&members[1].id, "echo $NODE_RANK $NUM_NODES $WORLD_SIZE $MASTER_ADDR $A $B");
    let primary = members[0].address.unwrap();
    assert_eq!(said, format!("1 2 16 {primary} value {{{{ RUNPOD_SECRET_other }}}}"));
    cloud.sh(&members[1].id, "busybox ping -I ens1 -c 1 -W 30 $PRIMARY_ADDR");
    assert_eq!(cloud.get(&format!("/clusters/{id}/pods")).json["pods"][0]["env"], env);
}

#[test]
fn members_are_listed_on_request_and_end_only_with_their_cluster() {
    let cloud = Cloud::new();
    let (id, members) = boot(&cloud, json!({}));
    let listed = |path| cloud.get(path).json["pods"].as_array().unwrap().len();
    assert_eq!([listed("/pods"), listed("/pods?includeClusterPods=true")], [0, 2]);

    let (member, cluster) = (&members[0].id, format!("/clusters/{id}"));
    let own = format!("/pods/{member}");
    assert_eq!(
        [cloud.call("DELETE", &own, None).status, cloud.act(member, "stop").status],
        [409; 2]
    );
    assert_eq!(cloud.call_from_pod(member, &own, "-X DELETE"), "409");
    assert_eq!(cloud.call_from_pod(member, &cluster, "-X DELETE"), "403");
    assert_eq!(cloud.pods().len(), 2);

    assert_eq!(cloud.call("DELETE", &cluster, None).status, 204);
    assert_eq!((cloud.pods().len(), cloud.get(&cluster).status), (0, 404));
}

#[test]
fn a_cluster_takes_no_pod_settings_and_needs_room_for_all_its_members() {
    let cloud = Cloud::new();
    for changes in [json!({"cloud": "SECURE"}), json!({"registry": "id"})] {
        assert_eq!(create(&cloud, changes).status, 422);
    }
    cloud.faults(|faults| faults.stock.push(Stock::new(H200, "EU-RO-1", 1)));
    assert_eq!((create(&cloud, json!({})).status, cloud.all_pods().len()), (400, 0));
}
