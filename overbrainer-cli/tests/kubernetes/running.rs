//! Jobs that a client sees through.

use std::io::Read;
use std::net::{TcpListener, TcpStream};

use serde_json::json;

use crate::cluster::{CLAIMS, User, neighbour};
use crate::support::{GATE, noise, wait_until};

#[test]
fn a_job_gets_what_it_asks_for_and_its_results_come_home() {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let keys = format!(
        "gpu = 'A40:2'\nmemory = '1GB'\ndisk = '3GB'\nmax_hours = 1\nports = ['{port}:8000']"
    );
    let serve = "nc -ll -p 8000 -e echo served & server=$!";
    let script =
        format!("{serve}; {GATE}; kill $server; cat data data > twice; env > variables; exit 3");
    let user = User::new(&keys, &script);
    let data = noise(9 << 20);
    user.write("project/data", &data);
    let client = user.start("run");

    let (pod, claim) = (user.pod(), user.objects(CLAIMS).remove(0));
    let limits = json!({"memory": "1004Mi", "nvidia.com/gpu": "2"});
    let requests = json!({"cpu": "50m", "memory": "1004Mi", "nvidia.com/gpu": "2"});
    assert_eq!(
        pod["spec"]["containers"][0]["resources"],
        json!({"limits": limits, "requests": requests})
    );
    assert!((3600..3700).contains(&pod["spec"]["activeDeadlineSeconds"].as_u64().unwrap()));
    assert_eq!(claim["spec"]["resources"]["requests"]["storage"], "2862Mi");
    for object in [&pod, &claim] {
        assert_eq!(object["metadata"]["labels"]["app.kubernetes.io/managed-by"], "overbrainer");
    }
    let shell = user.run("ssh job 'echo $FROM_IMAGE; ls /var/run/secrets 2>&-; exit 9'").exited(9);
    assert_eq!(shell.stdout, "yes\n");
    assert!(wait_until(|| {
        let mut answer = String::new();
        let read = TcpStream::connect(("127.0.0.1", port))
            .and_then(|mut it| it.read_to_string(&mut answer));
        read.is_ok() && answer == "served\n"
    }));

    user.release_job();
    client.finish().exited(3);
    assert!(std::fs::read(user.path("out/twice")).unwrap() == data.repeat(2));
    let variables = user.result("variables");
    assert!(variables.contains("FROM_IMAGE=yes"), "{variables}");
    assert!(
        !variables.lines().any(|line| line.starts_with("OB_") || line.starts_with("NVIDIA")),
        "{variables}"
    );
    user.assert_nothing_is_left();
}

#[test]
fn a_sweep_shares_its_pods_and_their_deadlines_allow_for_all_of_its_money() {
    let user = User::new("max_cost_usd = 10\n[matrix]\nN = [1, 2, 3]", "echo $N > result");
    user.write("home/config.toml", "[sizes.kubernetes.'test.large-cpu']\nprice = 2");
    let client = user.spawn("sweep --max-pods 2");
    let pod = user.wait_for_pod(&["Pending", "Running"]);
    let deadline = pod["spec"]["activeDeadlineSeconds"].as_u64().unwrap();
    assert!((5 * 3600..5 * 3600 + 120).contains(&deadline), "{deadline}");
    client.finish().exited(0);
    assert_eq!([1, 2, 3].map(|n| user.result(&format!("{n}-N={n}/result"))).concat(), "1\n2\n3\n");
    assert!(user.run("cost --json").exited(0).json()["total_usd"].as_f64().unwrap() > 0.0);
    user.assert_nothing_is_left();
}

#[test]
fn a_volume_of_the_users_is_mounted_and_never_deleted() {
    let user = User::new("volume = 'data'", "echo run >> /workspace/runs; cp /workspace/runs .");
    user.run("run").exited(2).said("`volume` must name a volume claim");
    user.create(
        &json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}}),
    );
    user.run("run").exited(0);
    assert_eq!(user.result("runs"), "run\n");
    user.run("gc --force").exited(0);
    assert_eq!(user.remains(), ["data"]);
}

#[test]
fn what_cannot_start_is_explained_and_leaves_nothing() {
    let user = User::new("", "true");
    user.run("run --gpu H100").exited(2).said("H100");
    user.run("run --image localhost:1/missing")
        .exited(125)
        .said("ErrImagePull")
        .said("localhost:1/missing");
    // The node has two cores, of which this keeps a part.
    user.create(&neighbour("node", json!({"cpu": "10m"})));
    let crowded = user.run("run --cpus 2 --boot-timeout 10s").exited(125);
    crowded.said("no capacity").said("Unschedulable").said("Insufficient cpu");
    assert_eq!(user.remains(), ["neighbour"]);
}
