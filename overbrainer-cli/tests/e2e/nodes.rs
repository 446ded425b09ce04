//! Jobs of several nodes, on pods that each have a network namespace of their own.

use std::fs;
use std::path::Path;
use std::time::Duration;

use overbrainer_testkit::emulator::{Actor, BootFault, Emulator, PodStatus, PodView, Stock};
use serde_json::{Value, json};

use crate::support::{GATE, PATIENCE, World, wait_until};

const A40: &str = "NVIDIA A40";

fn example(file: &str) -> World {
    let world = World::new("", "");
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/allreduce");
    for (from, to) in [(file, "overbrainer.toml"), ("sum_mpi.py", ""), ("sum_torch.py", "")] {
        world.write(if to.is_empty() { from } else { to }, fs::read(folder.join(from)).unwrap());
    }
    world
}

/// The pod of that rank that has not been deleted.
fn node(world: &World, rank: u32) -> PodView {
    let mut pods = world.cloud.pods().into_iter();
    pods.find(|pod| pod.name.ends_with(&format!("-{rank}"))).unwrap()
}

fn conditions(status: &Value) -> Vec<String> {
    let conditions = status["conditions"].as_array().unwrap().iter();
    let line = |it: &Value| format!("{} {} {}", it["type"], it["status"], it["reason"]);
    conditions.map(|condition| line(condition).replace('"', "")).collect()
}

/// The counter of each error code that some run has had.
fn failed_runs(world: &World) -> Value {
    json!(overbrainer_core::Engine::open_at(&world.home).unwrap().counters().unwrap().failed_runs)
}

fn assert_sums(world: &World, nodes: u32) {
    let files = Vec::from_iter((0..nodes).map(|rank| format!("node-{rank}/sum-{rank}.txt")));
    assert_eq!(world.results(), files);
    for file in files {
        assert_eq!(world.result(&file), format!("{}\n", nodes * (nodes + 1) / 2));
    }
}

#[test]
fn a_bare_mpirun_adds_up_over_three_pods() {
    let world = example("mpi.toml");
    let run = world.run("run --name job").exited(0).said("100 Mbit/s");
    assert!(run.stdout.contains("[0] rank 2 of 3: the sum is 6\n"), "{run}");
    assert_sums(&world, 3);
    world.assert_no_pod();
    let done = json!({"active": 0, "succeeded": 1, "failed": 0, "stopped": 0});
    let roles = &world.status()["roles"];
    assert_eq!((&roles["launcher"], &roles["worker"]["succeeded"]), (&done, &json!(3)));
}

#[test]
fn the_same_job_is_rehearsed_on_this_machine() {
    let world = example("mpi.toml");
    world.run("run --name job --provider local --nodes 3").exited(0);
    assert_sums(&world, 3);
    assert_eq!(fs::read_dir(world.home.join("local")).unwrap().count(), 0);
}

#[test]
fn mpirun_keeps_the_users_variables_path_and_flags_and_leaves_time_to_checkpoint() {
    let keys = r#"nodes = 2
        launcher = true
        env = { task = "mnli", project = "p", base = "b" }
        setup = 'ssh "$MASTER_ADDR" true 2>/dev/null || true'"#;
    let world =
        World::new(keys, "PATH=/usr/bin:/bin mpirun --mca btl_tcp_if_exclude lo,eth0 sh rank.sh");
    let save = "sleep 3; echo $task $project $base >saved; exit";
    world.write(
        "rank.sh",
        format!("trap '{save}' TERM; echo up $OMPI_COMM_WORLD_RANK; sleep 600 & wait"),
    );
    let client = world.spawn("run");
    (0..2).for_each(|rank| client.wait_for(&format!("up {rank}")));
    world.run("cancel job").exited(0);
    client.finish().exited(130);
    assert_eq!([world.result("node-0/saved"), world.result("node-1/saved")], ["mnli p b\n"; 2]);
}

#[test]
#[ignore = "needs PyTorch; see docs/multi-node.md"]
fn a_bare_torchrun_adds_up_over_two_pods() {
    let world = example("torch.toml");
    let path = format!("PATH={}:/usr/bin:/bin", std::env::var("TORCH_BIN").unwrap());
    world.run(&format!("run --env {path}")).exited(0);
    assert_sums(&world, 2);
    world.assert_no_pod();
}

#[test]
fn each_node_is_told_of_the_others_and_runs_only_when_all_are_set_up() {
    let script = r#"
        ssh -o BatchMode=yes "$MASTER_ADDR" -p 22 'test -e set-up && echo "$NODE_RANK $TOKEN"' >master
        echo "$NODE_RANK $NUM_NODES $NUM_TRAINERS $PET_NODE_RANK $PET_NNODES $PET_NPROC_PER_NODE"
        echo "$MASTER_ADDR:$MASTER_PORT $PET_MASTER_ADDR:$PET_MASTER_PORT" >rendezvous
        cp "$OVERBRAINER_HOSTFILE" hostfile; "$OVERBRAINER_DISCOVER_HOSTS" >hosts
        touch /tmp/done; for host in $(cut -d: -f1 hosts); do
          ssh "$host" 'until [ -e /tmp/done ]; do sleep 0.1; done' 2>/dev/null || true
        done"#;
    let keys = "nodes = 2\ngpu = 'A40:2'\nsecrets = ['TOKEN']\n\
        setup = '[ $NODE_RANK = 1 ] || sleep 2; touch set-up'";
    let world = World::new(keys, script);
    let run = crate::support::Client::spawn(world.command("run").env("TOKEN", "it's $ecret"));
    let run = run.finish().exited(0);
    assert!(run.stdout.contains("[0] 0 2 2 0 2 2\n") && run.stdout.contains("[1] 1 2 2 1 2 2\n"));
    assert_eq!(world.result("node-1/master"), "0 it's $ecret\n");

    let pods = world.cloud.all_pods();
    assert_eq!(pods[0].data_center, pods[1].data_center);
    let [first, second] = [0, 1].map(|rank| format!("{}.runpod.internal", pods[rank].id));
    assert_eq!(world.result("node-1/hostfile"), format!("{first} slots=2\n{second} slots=2\n"));
    assert_eq!(world.result("node-1/hosts"), format!("{first}:2\n{second}:2\n"));
    assert_eq!(world.result("node-0/rendezvous"), world.result("node-1/rendezvous"));
    assert!(world.result("node-1/rendezvous").starts_with(&format!("{first}:2")));
    assert_eq!(world.run("logs job --node 1").exited(0).stdout, "1 2 2 1 2 2\n");
    let status = world.status();
    assert_eq!(
        conditions(&status),
        ["created true accepted", "running false job_succeeded", "succeeded true job_succeeded"]
    );
    assert_eq!(
        status["roles"],
        json!({"worker": {"active": 0, "succeeded": 2, "failed": 0, "stopped": 0}})
    );
}

#[test]
fn a_launcher_on_a_pod_of_its_own_has_a_slot_only_if_it_has_gpus() {
    for (gpu, hosts, launcher) in [("none", 2, 2), ("any", 3, 0)] {
        let keys = format!("provider = 'local'\nnodes = 2\nlauncher_gpu = '{gpu}'");
        let world = World::new(&keys, r#"wc -l <"$OVERBRAINER_HOSTFILE" >hosts; exit 9"#);
        world.run("run").exited(9);
        assert_eq!(world.results(), [format!("node-{launcher}/hosts")]);
        assert_eq!(world.result(&format!("node-{launcher}/hosts")), format!("{hosts}\n"));
        assert_eq!(world.status()["nodes"][launcher]["roles"], json!(["launcher"]));
    }
}

#[test]
fn the_first_rank_to_fail_ends_the_group_with_its_exit_code() {
    let script = "trap 'echo saved >checkpoint; exit 1' TERM; touch /tmp/up
        if [ $NODE_RANK = 2 ]; then
          for host in $($OVERBRAINER_DISCOVER_HOSTS); do
            ssh ${host%:*} 'until [ -e /tmp/up ]; do sleep 0.1; done'
          done
          exit 7
        fi
        sleep 600 & wait";
    let world = World::new("nodes = 3\nrestarts = 1", script);
    world.run("run").exited(7).said("node 2: the job failed (exit code 7)");
    assert_eq!(world.results(), ["node-0/checkpoint", "node-1/checkpoint"]);
    world.assert_no_pod();
    let status = world.status();
    assert_eq!((&status["failed_node"], &status["restarts"]), (&json!(2), &json!(0)));
    assert_eq!(conditions(&status)[1..], ["running false job_failed", "failed true job_failed"]);
    let text = world.run("status job").exited(0).stdout;
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    assert!(text.contains("Failed true job_failed") && text.contains("worker 0 0 1 2"), "{text}");
}

#[test]
fn a_rank_that_succeeds_early_goes_without_ending_the_others() {
    let script = format!("[ $NODE_RANK = 0 ] || {{ {GATE}; $OVERBRAINER_DISCOVER_HOSTS >hosts; }}");
    let world = World::new("nodes = 2", &script);
    let client = world.start("run");
    world.cloud.wait_until("one pod is left", PATIENCE, |cloud| cloud.pods().len() == 1);
    let last = node(&world, 1).id;
    assert_eq!(world.run("ssh job --node 1 'echo $RUNPOD_POD_ID'").stdout, format!("{last}\n"));
    world.cloud.exec(&last, "touch /tmp/go").unwrap();
    client.finish().exited(0);
    assert_eq!(world.result("node-1/hosts"), format!("{last}.runpod.internal:1\n"));
}

#[test]
fn one_pod_short_leaves_nothing_billing() {
    let world = World::new("nodes = 3\ngpu = 'A40'", "touch ran");
    world.cloud.faults(|faults| faults.stock = vec![Stock::new(A40, "EU-SE-1", 2)]);
    let run = world.run("run --json").exited(125).said("insufficient resources");
    assert_eq!(run.events().last().unwrap()["code"], "insufficient_resources");
    assert_eq!((world.cloud.all_pods().len(), world.results().len()), (2, 0));
    world.assert_no_pod();
    assert_eq!(conditions(&world.status())[1..], ["failed true insufficient_resources"]);
    assert_eq!(failed_runs(&world), json!({"insufficient_resources": 1}));
}

#[test]
fn a_group_that_is_short_in_one_data_center_starts_in_another() {
    let world = World::new("nodes = 2\ngpu = 'A40'", "true");
    let stock = vec![Stock::new(A40, "EU-RO-1", 1), Stock::new(A40, "US-KS-2", 2)];
    world.cloud.faults(|faults| faults.stock = stock);
    world.run("run").exited(0);
    let places = Vec::from_iter(world.cloud.all_pods().into_iter().map(|pod| pod.data_center));
    assert_eq!(places, ["EU-RO-1", "US-KS-2", "US-KS-2"]);
    world.assert_no_pod();
}

#[test]
fn a_pod_that_never_gets_ready_fails_the_group_at_the_boot_timeout() {
    let world = World::new("nodes = 2\nboot_timeout = '15s'", "touch ran");
    let stuck = ("-1".into(), BootFault::NeverStarts("the pull hangs".into()));
    world.cloud.faults(|faults| faults.boots_by_name = vec![stuck]);
    let run = world.run("run --json").exited(125).said("for node 1: it was not ready within 15s");
    let events = run.events();
    assert_eq!(events.last().unwrap()["code"], "pod_failed");
    let muster = events.iter().rfind(|event| event["event"] == "muster").unwrap();
    let waiting = muster["waiting"].as_array().unwrap().last().unwrap();
    assert!(waiting["message"].as_str().unwrap().contains("the pull hangs"), "{muster}");
    assert!(events.iter().all(|event| event["event"] != "job_started"));
    assert_eq!(failed_runs(&world), json!({"pod_failed": 1}));
    world.assert_no_pod();
}

/// Rank 0 alone saves a checkpoint. Each rank says which it starts from.
const RESUMING: &str = r#"
    echo "from $(cat checkpoint 2>/dev/null || echo scratch), restart $OVERBRAINER_RESTARTS"
    [ "$NODE_RANK" != 0 ] || echo "step $((OVERBRAINER_RESTARTS + 1))" >checkpoint
    [ "$OVERBRAINER_RESTARTS" != 0 ] || { touch "early-$NODE_RANK"; echo waiting; sleep 600; }"#;

fn wait_until_mirrored(folder: &Path) {
    let has_checkpoint = |entry: std::io::Result<fs::DirEntry>| {
        let index = fs::read_to_string(entry.unwrap().path().join("index.json"));
        index.is_ok_and(|index| serde_json::from_str::<Vec<Value>>(&index).unwrap().len() == 2)
    };
    assert!(wait_until(|| fs::read_dir(folder).into_iter().flatten().any(has_checkpoint)));
}

#[test]
fn a_pod_killed_mid_job_restarts_the_group_from_its_checkpoint() {
    let world = World::new("nodes = 2\nrestarts = 1", RESUMING);
    let client = world.start("run");
    client.wait_for("[1] waiting");
    wait_until_mirrored(&world.out.join("node-0"));
    world.cloud.terminate(&node(&world, 0).id).unwrap();
    let run = client.finish().exited(0).said("restart 1 of 1: node 0 was lost");
    for line in ["[1] from scratch, restart 0", "[0] from step 1, restart 1", "[1] from step 1"] {
        assert!(run.stdout.contains(line), "{run}");
    }
    assert_eq!(world.results(), ["node-0/checkpoint", "node-0/early-0", "node-1/early-1"]);
    assert_eq!(world.result("node-0/checkpoint"), "step 2\n");
    assert_eq!(world.cloud.all_pods().len(), 4);
    world.assert_no_pod();
    assert_eq!(world.run("logs job").exited(0).stdout.lines().count(), 6);
}

#[test]
fn a_pod_that_is_alone_restarts_too_and_spares_the_users_files() {
    let world = World::new("restarts = 1", RESUMING);
    fs::create_dir(&world.out).unwrap();
    fs::write(world.out.join("checkpoint"), "mine").unwrap();
    let client = world.start("run");
    wait_until_mirrored(&world.out);
    world.cloud.restart_container(&world.pod().id).unwrap();
    let run = client.finish().exited(0);
    assert!(run.stdout.ends_with("waiting\nfrom step 1, restart 1\n"), "{run}");
    let renamed = format!("checkpoint.{}", world.status()["id"].as_str().unwrap());
    assert_eq!(world.results(), ["checkpoint", &renamed, "early-0"]);
    assert_eq!([world.result("checkpoint"), world.result(&renamed)], ["mine", "step 2\n"]);
}

#[test]
fn after_each_restart_every_rank_has_the_newest_checkpoint_and_none_that_was_deleted() {
    let script = r#"
        echo "has" $(ls repo) "at $(cat repo/last 2>/dev/null)"
        if [ $NODE_RANK = 0 ]; then
          rm -f repo/step-*; echo $OVERBRAINER_RESTARTS | tee repo/last >repo/step-$OVERBRAINER_RESTARTS
        fi
        [ $OVERBRAINER_RESTARTS = 2 ] || { echo "waiting $OVERBRAINER_RESTARTS"; sleep 600; }"#;
    let keys = "nodes = 2\nrestarts = 2\noutputs = ['repo']\nsetup = 'mkdir repo'";
    let world = World::new(keys, script);
    let client = world.spawn("run");
    for restart in 0..2 {
        (0..2).for_each(|rank| client.wait_for(&format!("[{rank}] waiting {restart}")));
        world.cloud.terminate(&node(&world, 1).id).unwrap();
    }
    let run = client.finish().exited(0).said("results  4 files");
    for line in ["[1] has last step-0 at 0", "[0] has last step-1 at 1", "[1] has last step-1 at 1"]
    {
        assert!(run.stdout.contains(line), "{run}");
    }
    let names = ["last", "step-0", "step-1", "step-2"];
    assert_eq!(world.results(), names.map(|name| format!("node-0/repo/{name}")));
    assert_eq!(world.result("node-0/repo/last"), "2\n");
}

#[test]
fn without_restarts_a_lost_pod_ends_the_run_with_what_the_others_wrote() {
    let world = World::new("nodes = 2", "touch output; echo waiting; sleep 600");
    let client = world.start("run");
    client.wait_for("[0] waiting");
    client.wait_for("[1] waiting");
    world.cloud.terminate(&node(&world, 1).id).unwrap();
    client.finish().exited(125).said("node 1: the pod is gone");
    assert!(world.results().contains(&"node-0/output".into()));
    world.assert_no_pod();
    assert_eq!(conditions(&world.status())[2..], ["failed true pod_lost"]);
}

fn all_are_parked(cloud: &Emulator) -> bool {
    cloud.pods().iter().all(|pod| pod.status == PodStatus::Stopped)
}

#[test]
fn with_the_client_dead_a_rank_that_fails_parks_every_pod() {
    let script = format!("touch output; {GATE}; exit 5");
    let world = World::new("nodes = 3\nretrieve_grace = '2s'", &script);
    let client = world.spawn("run");
    (0..3).for_each(|rank| client.wait_for(&format!("[{rank}] waiting")));
    client.kill();
    world.cloud.exec(&node(&world, 1).id, "touch /tmp/go").unwrap();
    world.cloud.wait_until("all are parked", PATIENCE, all_are_parked);
    assert!(world.cloud.pods().iter().all(|pod| pod.stopped_by == Some(Actor::PodKey)));
    world.run("attach job").exited(5);
    assert_eq!(world.results(), ["node-0/output", "node-1/output", "node-2/output"]);
    world.assert_no_pod();
}

#[test]
fn with_the_client_dead_workers_do_not_outlast_a_launcher_that_vanishes() {
    let keys = "nodes = 3\nlauncher = true\nretrieve_grace = '2s'\nboot_timeout = '20s'";
    let world = World::new(keys, GATE);
    world.start("run").kill();
    world.cloud.terminate(&node(&world, 0).id).unwrap();
    world.cloud.wait_until("all are parked", PATIENCE, all_are_parked);
    assert_eq!(world.cloud.pods().len(), 2);
    world.run("attach job").exited(125).said("overbrainer: node 0 does not answer");
    world.assert_no_pod();
}

#[test]
fn with_the_client_dead_the_cost_limit_holds_for_the_whole_group() {
    // Three pods at $35.12/h use it up in 30 s.
    let keys = "nodes = 3\ngpu = 'H100 SXM:8'\nmax_cost_usd = 0.88";
    let world = World::new(keys, "echo waiting; sleep 600");
    world.start("run").kill();
    world.cloud.wait_until("all are parked", PATIENCE, all_are_parked);
    assert!(world.cloud.bill().compute <= 880_000, "{:?}", world.cloud.bill());
    assert!(world.cloud.pods().iter().all(|pod| pod.billed > Duration::from_secs(20)));
}

#[test]
fn a_pod_with_our_name_but_not_our_marker_is_named_and_left_alone() {
    let world = World::new("", GATE);
    let client = world.start("run");
    let ours = world.pod();
    let theirs = world.cloud.add_foreign_pod(&ours.name, &[]).unwrap();
    world.cloud.exec(&ours.id, "touch /tmp/go").unwrap();
    client.finish().exited(0);
    world.run("gc --force").exited(125).said(&format!("pod {theirs} has the name"));
    assert_eq!(Vec::from_iter(world.cloud.pods().into_iter().map(|pod| pod.id)), [theirs]);
}
