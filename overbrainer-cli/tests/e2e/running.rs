//! A job from start to end.

use std::fs;

use overbrainer_testkit::emulator::Actor;

use crate::support::{Client, GATE, World};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/moons");

#[test]
fn the_example_gives_the_same_model_on_local_and_on_the_second_cheapest_gpu() {
    let world = World::new("", "unused");
    world.run(&format!("run '{EXAMPLE}/overbrainer.toml' --provider local")).exited(0);
    let rehearsed = world.result("model.json");
    assert!(rehearsed.contains("hidden") && world.cloud.requests().is_empty());
    fs::remove_dir_all(&world.out).unwrap();

    world.cloud.faults(|faults| {
        (faults.sold_out, faults.stale_catalog) = (vec!["NVIDIA RTX A4000".into()], true)
    });
    let mut command =
        world.command(&format!("run '{EXAMPLE}/overbrainer.toml' --json --secrets TOKEN"));
    command.args(["--setup", r#"command -v image-tool; [ "$(echo "$TOKEN" | rev)" = '$ "2retnuh' ]; [ -z "$RUNPOD_API_KEY" ]"#]);
    let run = Client::spawn(command.env("TOKEN", "hunter2\" $")).finish().exited(0);

    let steps = run
        .events()
        .into_iter()
        .filter(|event| event["event"] != "log" && event["event"] != "progress");
    let steps = steps
        .map(|event| event.get("status").unwrap_or(&event["event"]).as_str().unwrap().to_owned());
    let expected = "creating unavailable creating created ready job_started job_ended results deleting deleted summary";
    assert_eq!(Vec::from_iter(steps).join(" "), expected);
    assert!(
        run.stdout
            .contains(r#""event":"log","stream":"stdout","text":"/opt/image/bin/image-tool\n""#),
        "{run}"
    );
    assert_eq!(world.result("model.json"), rehearsed);
    world.assert_no_pod();
    assert_eq!(world.pod().ended_by, Some(Actor::AccountKey));
}

#[test]
fn a_secret_is_in_no_request_file_or_command_line() {
    let world = World::new("secrets = ['TOKEN']", GATE);
    let client = Client::spawn(world.command("run").env("TOKEN", "hunter2"));
    client.wait_for("waiting");
    let key = &world.cloud.api_key()[1..];
    let search = format!(
        "grep -rlsE 'hunte[r]2|[r]{key}' /proc/[0-9]*/cmdline /workspace /dev/shm/.overbrainer /tmp -D skip"
    );
    assert_eq!(world.on_pod(&search), "");
    let stored = world
        .program("grep")
        .args(["-rlE", &format!("hunter2|{key}")])
        .arg(&world.home)
        .output()
        .unwrap();
    assert_eq!(stored.status.code(), Some(1));
    assert!(
        world
            .cloud
            .requests()
            .iter()
            .all(|request| !request.body.contains("hunter2") && !request.body.contains(key))
    );
}

#[test]
fn a_failing_job_gives_its_exit_code_its_log_and_its_outputs() {
    let world = World::new("", "echo out; echo half > partial; echo oops >&2; exit 3");
    let run = world.run("run").exited(3).said("oops\n").said("the job failed (exit code 3)");
    assert_eq!((run.stdout.as_str(), world.result("partial").as_str()), ("out\n", "half\n"));
    assert_eq!(world.run("logs job").exited(0).said("oops").stdout, "out\n");
    world.assert_no_pod();
}

#[test]
fn a_failing_setup_keeps_the_job_from_running() {
    let world = World::new("setup = 'touch made; false; echo unreachable'", "echo ran");
    assert_eq!(world.run("run").exited(1).said("`setup` failed").stdout, "");
    world.assert_no_pod();
}

#[test]
fn a_command_and_variables_are_passed_word_for_word() {
    let world = World::new("", "unused");
    let words = ["a b", "$HOME", "it's", "; exit 9", "", "line\nbreak", "*"];
    let mut command =
        world.command("run --env 'V=$(id) \"x\"' -- sh -c 'printf \"[%s]\" \"$V\" \"$@\"' name");
    let run = Client::spawn(command.args(words)).finish().exited(0);
    assert_eq!(
        run.stdout,
        format!("[$(id) \"x\"]{}", words.map(|word| format!("[{word}]")).concat())
    );
    world.run("run -- no-such-program").exited(127).said("not found");
}

#[test]
fn a_job_without_gpus_runs_on_a_cpu_pod() {
    let world = World::new("gpu = 'none'\ncpus = 3", "echo done > result");
    world.run("run").exited(0).said("cannot be parked");
    assert_eq!((world.pod().gpu_id, world.result("result").as_str()), (None, "done\n"));
    world.assert_no_pod();
}

#[test]
fn what_a_job_leaves_running_is_ended_before_its_outputs_are_listed() {
    let world = World::new(
        "",
        "setsid sh -c 'while :; do echo more >> grows; sleep 0.01; done' & sleep 0.2",
    );
    world.run("run --keep-pod").exited(0).said("left processes running");
    assert_eq!(
        world.on_pod("sleep 0.2; cat /workspace/overbrainer/*/project/grows"),
        world.result("grows")
    );
}

#[test]
fn a_job_that_is_killed_for_memory_is_reported_as_that() {
    let world = World::new("", "echo saved > checkpoint; tail /dev/zero");
    world.cloud.faults(|faults| faults.memory_limit = Some(200 << 20));
    world.run("run").exited(137).said("ran out of memory");
    assert_eq!(world.result("checkpoint"), "saved\n");
    world.assert_no_pod();
}

#[test]
fn a_job_that_fills_the_disk_is_reported_as_that() {
    let world =
        World::new("outputs = ['checkpoint']", "echo saved > checkpoint; cat /dev/zero > filler");
    world.cloud.faults(|faults| faults.disk_limit = Some(20 << 20));
    world.run("run").exited(1).said("disk full").said("No space left on device");
    assert_eq!(world.result("checkpoint"), "saved\n");
    world.assert_no_pod();
}

#[test]
fn a_job_whose_container_restarts_is_collected_and_not_run_again() {
    let world = World::new("", &format!("echo ran >> runs; {GATE}"));
    let client = world.start("run");
    world.cloud.restart_container(&world.pod().id).unwrap();
    client.finish().exited(125).said("the job was lost");
    assert_eq!(world.result("runs"), "ran\n");
    world.assert_no_pod();
}

#[test]
fn a_job_that_idles_is_wound_down_with_no_client() {
    let script = format!(
        "echo 90 > /tmp/gpu-utilization; {GATE}; sleep 5; echo busy > note; echo 0 > /tmp/gpu-utilization; sleep 999"
    );
    let world = World::new("idle_timeout = '3s'\nretrieve_grace = '1s'", &script);
    world.start("run").kill();
    world.release_job();
    world.wait_for_pod(overbrainer_testkit::emulator::PodStatus::Stopped);
    world.run("attach job").exited(124).said("`idle_timeout`");
    assert_eq!(world.result("note"), "busy\n");
}

#[test]
fn a_job_starts_with_no_signal_ignored() {
    let world = World::new("", "grep SigIgn /proc/self/status");
    for flags in ["", "--image emulator/busybox", "--provider local"] {
        assert!(world.run(&format!("run {flags}")).exited(0).stdout.ends_with("000\n"), "{flags}");
    }
}

#[test]
fn a_pod_whose_shared_memory_is_full_can_still_be_attached_to() {
    let world = World::new(
        "",
        &format!("cat /dev/zero > /dev/shm/hog || true; {GATE}; echo done > result"),
    );
    world.start("run").kill();
    let client = world.start("attach job");
    world.release_job();
    client.finish().exited(0).said("No space left");
    assert_eq!(world.result("result"), "done\n");
}
