//! Multi-node jobs on Runpod's Instant Clusters.

use overbrainer_testkit::emulator::{Actor, CreateAnswer, CreateFault, Permission};

use crate::support::{Client, GATE, PATIENCE, World};

const CLUSTER: &str = "nodes = 2\ngpu = 'h200:8'\nunattended = 'delete'\n\
                       providers.runpod.cluster = true";

fn with_secret(keys: &str, script: &str) -> World {
    World::new(&format!("{CLUSTER}\nproviders.runpod.watchdog_secret = 'dog'\n{keys}"), script)
}

/// A world whose secret holds a key with `permission`, and that key.
fn with_key(permission: Permission, keys: &str, script: &str) -> (World, String) {
    let world = with_secret(keys, script);
    let key = world.cloud.add_key(permission);
    world.cloud.add_secret("dog", &key);
    (world, key)
}

#[track_caller]
fn assert_no_cluster(world: &World) {
    world.assert_no_pod();
    assert_eq!(world.cloud.clusters(), [""; 0]);
}

#[test]
fn a_cluster_runs_the_job_and_brings_each_nodes_results_home() {
    let script = "busybox ping -c 1 -W 30 $MASTER_ADDR
                  sleep $NODE_RANK
                  echo $NODE_RANK of $NUM_NODES on $NCCL_SOCKET_IFNAME > who; env > env";
    let (world, key) = with_key(Permission::ReadWrite, "", script);
    let run = world.run("run").exited(0);
    assert!(!run.stderr.contains("100 Mbit/s"), "{run}");
    for rank in 0..2 {
        assert_eq!(world.result(&format!("node-{rank}/who")), format!("{rank} of 2 on ens1\n"));
        assert!(!world.result(&format!("node-{rank}/env")).contains("rpa_"));
    }
    assert_no_cluster(&world);
    assert_eq!(world.cloud.all_pods().len(), 2);
    // A node that never hears of the last one's end waits two minutes for it.
    assert!(world.pod().billed.as_secs() < 110, "{:?}", world.pod().billed);
    let search = Client::spawn(world.program("grep").args(["-rF", &key]).arg(&world.home));
    search.finish().exited(1);
}

#[test]
fn with_the_client_killed_a_cluster_still_ends_by_its_limit() {
    let (world, _) = with_key(Permission::ReadWrite, "max_hours = '40s'", GATE);
    world.start("run").kill();
    world.cloud.wait_until("the cluster is gone", PATIENCE, |cloud| cloud.clusters().is_empty());
    // These tests share the cores, so the margin is wider than in `limits.rs`.
    for pod in world.cloud.all_pods() {
        assert_eq!(pod.ended_by, Some(Actor::ExtraKey));
        assert!(pod.billed.as_secs() < 45, "{:?}", pod.billed);
    }
}

#[test]
fn a_cluster_whose_create_call_lost_its_answer_is_found_and_used() {
    let (world, _) = with_key(Permission::ReadWrite, "", "true");
    let lost = CreateFault { answer: CreateAnswer::Reset, ..CreateFault::default() };
    world.cloud.faults(|faults| faults.creates.push(lost));
    world.run("run").exited(0);
    assert_no_cluster(&world);
    assert_eq!(world.cloud.all_pods().len(), 2);
}

#[test]
fn without_a_key_for_the_watchdog_nothing_is_rented() {
    for (world, hint) in [
        (World::new(CLUSTER, "true"), "cannot delete themselves"),
        (with_secret("", "true"), "no secret `dog`"),
    ] {
        world.run("run").exited(2).said(hint).said("watchdog_secret").said("Nothing was rented");
        assert!(world.cloud.all_pods().is_empty());
    }
}

#[test]
fn a_cluster_that_could_not_end_itself_never_gets_the_job() {
    let (reader, _) = with_key(Permission::Read, "", "echo started");
    let keyless = with_secret("", "echo started");
    keyless.cloud.faults(|faults| faults.secrets_hidden = true);
    for (world, client) in [&reader, &keyless].map(|world| (world, world.spawn("run"))) {
        assert_eq!(client.finish().exited(125).said("watchdog_secret").stdout, "");
        assert_no_cluster(world);
    }
}

#[test]
fn a_member_without_ssh_fails_the_boot_with_that_reason() {
    let (world, _) = with_key(Permission::ReadWrite, "boot_timeout = '10s'", "true");
    world.cloud.faults(|faults| faults.ssh_on_primary_only = true);
    world.run("run").exited(125).said("no direct SSH address");
    assert_no_cluster(&world);
}

#[test]
fn a_lost_member_takes_its_cluster_along_and_the_job_restarts_on_a_new_one() {
    let script = format!("[ $OVERBRAINER_RESTARTS = 1 ] || {{ {GATE}; }}; echo again > done");
    let (world, _) = with_key(Permission::ReadWrite, "restarts = 1", &script);
    let client = world.start("run");
    client.wait_for("[0] waiting");
    client.wait_for("[1] waiting");
    world.cloud.terminate(&world.pod().id).unwrap();
    client.finish().exited(0);
    assert_eq!([world.result("node-0/done"), world.result("node-1/done")], ["again\n"; 2]);
    assert_no_cluster(&world);
    assert_eq!(world.cloud.all_pods().len(), 4);
}
