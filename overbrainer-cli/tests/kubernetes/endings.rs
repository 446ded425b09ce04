//! Pods that end with no client, or at the cluster's hands.

use serde_json::{Value, json};

use crate::cluster::{CLUSTER, PYTHON, User, name};
use crate::support::GATE;

const NO_CLAIM: &str = "[providers.kubernetes]\nstorage_class = 'none'";

fn cause(user: &User) -> Value {
    user.run("status job --json").exited(0).json()["job"]["cause"].clone()
}

#[test]
fn results_wait_on_the_claim_and_are_collected_without_gpus_whatever_the_current_context() {
    let user = User::new("gpu = 'A40'", &format!("{GATE}; echo ran >> runs; exit 7"));
    user.start("run").kill();
    user.release_job();
    user.wait_for_jobs_to_end();
    user.kubectl("delete pods --all");
    user.configure(|config| {
        let other = json!({"name": "other", "context": {"cluster": "test", "user": "admin"}});
        config["contexts"].as_array_mut().unwrap().push(other);
        config["current-context"] = "other".into();
    });
    assert!(user.run("gc --force").exited(0).said("overbrainer attach").stdout.contains("parked"));

    user.kubectl("create quota gpus --hard requests.nvidia.com/gpu=0");
    user.kubectl("wait quota gpus --for jsonpath={.status.used}");
    user.run("attach job").exited(7);
    assert_eq!(user.result("runs"), "ran\n");
    user.assert_nothing_is_left();
}

#[test]
fn a_pod_whose_client_died_before_the_job_ends_itself_and_gc_clears_up() {
    let user = User::new("boot_timeout = '15s'", "true");
    // With no node that matches, the client cannot get ahead of its death.
    user.write(
        "home/config.toml",
        "[providers.kubernetes]\nautoscale = true\nnode_selector = { late = 'yes' }",
    );
    let client = user.spawn("run");
    user.wait_for_pod(&["Pending"]);
    client.kill();
    user.kubectl("label node node late=yes");
    user.wait_for_pod(&["Succeeded"]);
    assert_eq!(user.run("pod ls --json").exited(0).json()[0]["detail"], "it deleted itself");
    user.run("gc").exited(0);
    user.assert_nothing_is_left();
}

#[test]
fn the_clusters_deadline_is_reported_as_the_limit() {
    let user = User::new(&format!("max_hours = 1\n{NO_CLAIM}"), GATE);
    user.start("run").kill();
    let pod = user.pod();
    user.kubectl(&format!(
        "patch pod {} -p '{}'",
        name(&pod),
        json!({"spec": {"activeDeadlineSeconds": 1}})
    ));
    user.wait_for_pod(&["Failed"]);
    user.run("attach job").exited(125).said("DeadlineExceeded");
    assert_eq!(cause(&user), "deadline");
    user.assert_nothing_is_left();
}

#[test]
fn a_job_that_exceeds_its_memory_is_reported_as_that() {
    let user = User::new("memory = '60MB'", "tail /dev/zero");
    let run = user.run("run");
    assert!(run.stderr.contains("ran out of memory"), "{run}");
    assert_eq!(cause(&user), "out_of_memory");
    user.assert_nothing_is_left();
}

#[test]
fn a_pod_that_is_killed_whole_for_memory_is_reported_as_that() {
    // Under cgroup v2 the kernel kills every process along with its victim; here the job does.
    let user =
        User::new(&format!("memory = '60MB'\n{NO_CLAIM}"), "tail /dev/zero || kill -s KILL -1");
    user.run("run").exited(125).said("OOMKilled");
    assert_eq!(cause(&user), "out_of_memory");
    user.assert_nothing_is_left();
}

#[test]
fn a_drained_pod_lets_its_job_checkpoint_and_be_collected() {
    let user = User::new(
        &format!("{PYTHON}\n{NO_CLAIM}"),
        &format!("trap 'echo saved > checkpoint; exit 1' TERM; set +e; {GATE}"),
    );
    let (client, pod) = (user.start("run"), user.pod());
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name(&pod)}});
    let words = format!(
        "create --raw /api/v1/namespaces/{}/pods/{}/eviction -f -",
        user.namespace,
        name(&pod)
    );
    CLUSTER.kubectl(&words, &eviction.to_string()).unwrap();
    client.finish().exited(1).said("evicted");
    assert_eq!((user.result("checkpoint"), cause(&user)), ("saved\n".into(), "evicted".into()));
    user.assert_nothing_is_left();
}

#[test]
fn a_pod_that_the_kubelet_evicts_is_reported_as_that() {
    let user = User::new(
        NO_CLAIM,
        &format!("trap '' TERM; {GATE}; head -c 30000000 /dev/zero > /workspace/big; sleep 600"),
    );
    user.create(&json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "disk"},
        "spec": {"limits": [{"type": "Container", "default": {"ephemeral-storage": "20M"}}]}}));
    let client = user.start("run");
    user.release_job();
    client.finish().exited(125).said("ephemeral");
    assert_eq!(cause(&user), "evicted");
    user.assert_nothing_is_left();
}
