//! `info` and `offers`, on nodes that exist only as objects. Their taint keeps other tests off.

use serde_json::{Value, json};

use crate::cluster::{User, neighbour};
use crate::support::wait_until;

fn add_node(user: &User, name: &str, labels: Value, taint: &str) {
    let has = json!({"cpu": "16", "memory": "64G", "nvidia.com/gpu": "4", "pods": "110"});
    user.create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels},
        "spec": {"taints": [{"key": taint, "effect": "NoSchedule"}]},
        "status": {"capacity": has, "allocatable": has, "conditions": [{"type": "Ready", "status": "True"}]}}));
}

#[test]
fn info_shows_the_room_on_each_node_and_the_pods_that_wait() {
    let user = User::new("gpu = 'L4:2'\ncpus = 3\nmax_hours = 1", "true");
    let settings = "[providers.kubernetes]\ntolerations = ['team']\nstorage_class = 'none'\n\
        [sizes.kubernetes.'g6.12xlarge-spot']\nprice = 3\ngpus = 4";
    user.write("home/config.toml", settings);
    let labels = json!({"node.kubernetes.io/instance-type": "g6.12xlarge", "nvidia.com/gpu.product": "NVIDIA-L4",
        "eks.amazonaws.com/nodegroup": "training", "eks.amazonaws.com/capacityType": "SPOT"});
    add_node(&user, "spot", labels, "team");
    add_node(&user, "head", json!({}), "node-role.kubernetes.io/control-plane");
    user.create(&neighbour("spot", json!({"cpu": "1500m", "memory": "4G", "nvidia.com/gpu": "1"})));
    let mut finished = neighbour("spot", json!({"cpu": "8"}));
    finished["metadata"]["name"] = "finished".into();
    user.create(&finished);
    user.kubectl(
        r#"patch pod finished --subresource status -p '{"status": {"phase": "Succeeded"}}'"#,
    );

    let offer =
        || user.run("offers --provider kubernetes --gpu L4:2 --json").exited(0).json()[0].clone();
    assert_eq!((&offer()["price"], &offer()["in_stock"]), (&json!(1.5), &json!(true)));
    let info = || user.run("info --json").exited(0).json();
    let _placed = user.spawn("run");
    assert!(wait_until(|| info()["pods"][0]["state"] == "starting"));
    assert_eq!(offer()["in_stock"], false);
    let _waiting = user.spawn("run --name second");
    assert!(wait_until(|| user.run("info").stdout.contains("Insufficient nvidia.com/gpu")));

    let info = info();
    let node =
        info["nodes"].as_array().unwrap().iter().find(|node| node["name"] == "spot").unwrap();
    let amounts =
        |cpus: f64, memory: u64, gpus: u32| json!({"cpus": cpus, "memory": memory, "gpus": gpus});
    for (key, expected) in [
        ("instance_type", json!("g6.12xlarge")),
        ("group", json!("training")),
        ("spot", json!(true)),
        ("price", json!(3.0)),
        ("capacity", amounts(14.5, 60_000_000_000, 3)),
        ("requested", amounts(3.0, 128 << 20, 2)),
        ("available", amounts(11.5, 60_000_000_000 - (128 << 20), 1)),
    ] {
        assert_eq!(node[key], expected, "{key}");
    }
    assert_eq!(
        (&info["pending"][0]["group"]["name"], &info["total_per_hour"]),
        (&json!("second"), &json!(1.5))
    );

    let text = user.run("info").exited(0).stdout;
    let (open, closed) = text.split_once("that take no workloads").unwrap();
    assert!(
        open.contains("1 job pending: second") && open.contains("11.5 / 59.9 GB / 1"),
        "{text}"
    );
    assert!(
        !open.contains("head") && closed.contains("tainted node-role.kubernetes.io/control-plane"),
        "{text}"
    );
}
