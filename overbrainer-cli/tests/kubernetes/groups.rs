//! Multi-node jobs, and the objects by which they are scheduled together.

use serde_json::{Value, json};

use crate::cluster::{PYTHON, User, name};
use crate::support::wait_until;

#[test]
fn nodes_reach_each_other_without_an_sshd() {
    let script = r#"for host in $(cut -d ' ' -f 1 $OVERBRAINER_HOSTFILE); do
        echo rank | ssh $host 'echo $(cat) $NODE_RANK $(hostname)' >> heard; done"#;
    let user = User::new(&format!("{PYTHON}\nnodes = 2\nlauncher = true"), script);
    user.run("run").exited(0);
    let heard = user.result("node-0/heard");
    let lines = Vec::from_iter(heard.lines());
    assert!(lines.len() == 2 && lines[0].starts_with("rank 0 overbrainer-"), "{heard}");
    assert!(lines[1].starts_with("rank 1 overbrainer-") && lines[1].ends_with("-1"), "{heard}");
    user.assert_nothing_is_left();
}

#[test]
fn a_node_that_fails_ends_its_peer_with_no_client() {
    let script =
        "echo waiting; until [ -e /tmp/go ] && [ $NODE_RANK = 1 ]; do sleep 0.1; done; exit 6";
    let user = User::new("nodes = 2", script);
    let client = user.spawn("run");
    ["[0] waiting", "[1] waiting"].iter().for_each(|line| client.wait_for(line));
    client.kill();
    user.release_job();
    user.wait_for_jobs_to_end();
    user.run("attach job").exited(6);
    user.assert_nothing_is_left();
}

#[test]
fn volcano_gets_one_group_that_goes_with_its_pods() {
    let user = User::new(
        "nodes = 2\n[providers.kubernetes]\ngang = 'volcano'\nqueue = 'research'",
        "true",
    );
    user.run("run").exited(125).said("needs Volcano's PodGroup");
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    user.create(
        &json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "podgroups.scheduling.volcano.sh"},
        "spec": {"group": "scheduling.volcano.sh", "scope": "Namespaced",
            "names": {"kind": "PodGroup", "plural": "podgroups"},
            "versions": [{"name": "v1beta1", "served": true, "storage": true, "schema": schema}]}}),
    );
    user.kubectl("wait crd --all --for condition=Established");
    assert!(wait_until(|| user.objects("pods").is_empty()));

    // No scheduler of that name runs, so the pods wait.
    let client = user.spawn("run");
    assert!(wait_until(|| user.objects("pods").len() == 2));
    user.kubectl(&format!(
        "wait --for create podgroups/{} --timeout 100s",
        name(&user.pod()).strip_suffix("-1").unwrap()
    ));
    let groups: Value = serde_json::from_str(&user.kubectl("get podgroups -o json")).unwrap();
    let (pods, groups) = (user.objects("pods"), groups["items"].as_array().unwrap());
    assert_eq!(
        (groups.len(), &groups[0]["spec"]["minMember"], &groups[0]["spec"]["queue"]),
        (1, &json!(2), &json!("research"))
    );
    assert_eq!(groups[0]["metadata"]["ownerReferences"][0]["uid"], pods[0]["metadata"]["uid"]);
    for pod in &pods {
        assert_eq!(pod["spec"]["schedulerName"], "volcano");
        assert_eq!(
            pod["metadata"]["annotations"]["scheduling.k8s.io/group-name"],
            name(&groups[0])
        );
    }
    client.signal(rustix::process::Signal::INT);
    client.finish().exited(130);
    user.assert_nothing_is_left();
}

#[test]
fn kueue_gets_the_labels_of_a_pod_group() {
    let settings =
        "gang = 'kueue'\nqueue = 'research'\nautoscale = true\nnode_selector = { held = 'yes' }";
    let user = User::new(
        &format!("nodes = 2\nboot_timeout = '8s'\n[providers.kubernetes]\n{settings}"),
        "true",
    );
    let client = user.spawn("run --json");
    let mut pods = Vec::new();
    assert!(wait_until(|| {
        pods = user.objects("pods");
        pods.len() == 2
    }));
    for pod in &pods {
        let (labels, annotations) = (&pod["metadata"]["labels"], &pod["metadata"]["annotations"]);
        assert_eq!(labels["kueue.x-k8s.io/queue-name"], "research");
        assert_eq!(
            labels["kueue.x-k8s.io/pod-group-name"],
            name(&pods[0]).strip_suffix("-0").unwrap()
        );
        assert_eq!(annotations["kueue.x-k8s.io/pod-group-total-count"], "2");
    }
    let run = client.finish().exited(125);
    assert!(
        run.stdout.contains("insufficient_resources") && run.stdout.contains("Unschedulable"),
        "{run}"
    );
    user.assert_nothing_is_left();
}

#[test]
fn a_group_that_the_nodes_could_never_hold_is_refused() {
    let user = User::new("nodes = 2", "true");
    user.run("run --gpu A40:8").exited(125).said("hold only 1 of the job's 2 pods");
    user.assert_nothing_is_left();
}
