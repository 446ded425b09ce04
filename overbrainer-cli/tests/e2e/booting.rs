//! Pods that boot badly, and images that lack things.

use overbrainer_testkit::emulator::BootFault;

use crate::support::{World, noise};

fn runs_on(image: &str) {
    let world =
        World::new(&format!("image = '{image}'"), "echo hi; cp big big.copy; cp 'a b' small.copy");
    let big = [noise(3 << 20), vec![7; 3 << 20]].concat();
    world.write("big", &big);
    world.write("a b", "small");
    assert_eq!(world.run("run").exited(0).stdout, "hi\n");
    assert_eq!(world.results(), ["big.copy", "small.copy"]);
    assert!(std::fs::read(world.out.join("big.copy")).unwrap() == big);
    world.assert_no_pod();
}

#[test]
fn an_image_without_sshd_and_curl_gets_them_installed() {
    runs_on("emulator/bare");
}

#[test]
fn an_image_without_zstd_works() {
    runs_on("emulator/no-zstd");
}

#[test]
fn an_image_with_only_busybox_works() {
    runs_on("emulator/busybox");
}

#[test]
fn busybox_finds_a_process_that_has_left_the_jobs_group() {
    let script = "setsid sh -c 'trap \"touch ended; exit\" TERM; touch /tmp/up; sleep 99 & wait' &
        until [ -e /tmp/up ]; do sleep 0.1; done";
    let world = World::new("image = 'emulator/busybox'", script);
    world.run("run").exited(0).said("the job left processes running");
    assert_eq!(world.results(), ["ended"]);
}

#[test]
fn an_image_whose_shell_prints_a_banner_works() {
    runs_on("emulator/chatty");
}

/// One pod is made, and given back for that reason.
fn fails(world: &World, reason: &str, cause: &str) {
    assert_eq!(
        world.run("run --json").exited(125).said(cause).said("Nothing is billing").delete_reasons(),
        [reason]
    );
    world.assert_no_pod();
}

#[test]
fn an_image_that_cannot_install_them_fails_with_the_cause() {
    fails(
        &World::new("image = 'emulator/bare-offline'", "true"),
        "bootstrap_failed",
        "Temporary failure resolving",
    );
}

#[test]
fn a_pod_whose_watchdog_has_no_access_never_gets_the_job() {
    let world = World::new("", "true");
    world.cloud.faults(|faults| faults.pod_key_refused = true);
    fails(&world, "refused", "403");
}

#[test]
fn a_server_with_another_host_key_is_not_trusted() {
    let world = World::new("", "true");
    world.cloud.faults(|faults| faults.every_boot = Some(BootFault::PortWrongServer));
    fails(&world, "local_ssh", "host key");
}

/// The first pod has that fault, and the job runs on the second.
fn moves_on(keys: &str, fault: BootFault, reason: &str) {
    let world = World::new(keys, "echo done > result");
    world.cloud.faults(|faults| faults.boots.push(fault));
    let run = world.run("run --json").exited(0);
    assert_eq!(run.delete_reasons(), ["not_ready", "retrieved"]);
    assert!(
        run.events().iter().any(|event| event["status"] == "unavailable"
            && event["reason"].to_string().contains(reason)),
        "{run}"
    );
    assert_eq!(world.result("result"), "done\n");
    world.assert_no_pod();
}

#[test]
fn a_container_that_never_starts_gives_way_with_the_providers_reason() {
    moves_on(
        "boot_timeout = '10s'",
        BootFault::NeverStarts("unsatisfied condition: cuda>=12.8".into()),
        "cuda>=12.8",
    );
}

#[test]
fn a_container_that_restarts_in_a_loop_gives_way_before_the_boot_timeout() {
    moves_on("", BootFault::RestartLoop, "keeps restarting");
}

#[test]
fn a_pod_in_error_gives_way() {
    moves_on("", BootFault::Error, "reports an error");
}

#[test]
fn a_port_that_never_answers_gives_way() {
    moves_on("boot_timeout = '10s'", BootFault::PortSilent, "not ready within 10s");
}

#[test]
fn a_pod_with_broken_gpus_gives_way() {
    moves_on("", BootFault::GpuBroken, "nvidia-smi failed");
}

#[test]
fn a_pod_that_lacks_a_gpu_gives_way() {
    moves_on("gpu = 'a40:2'", BootFault::GpuMissing, "lists 1 of the 2 GPUs");
}

#[test]
fn a_pod_that_is_deleted_in_the_console_during_boot_gives_way() {
    let world = World::new("", "true");
    world.cloud.faults(|faults| faults.boots.push(BootFault::NeverStarts("pulling".into())));
    let client = world.spawn("run");
    client.wait_for("created pod");
    world.cloud.terminate(&world.pod().id).unwrap();
    client.finish().exited(0).said("deleted before the job started");
    assert_eq!(world.cloud.all_pods().len(), 2);
    world.assert_no_pod();
}

#[test]
fn a_fault_that_every_pod_has_costs_three_pods_at_most() {
    let world = World::new("", "true");
    world.cloud.faults(|faults| faults.every_boot = Some(BootFault::GpuBroken));
    world.run("run").exited(125).said("pod failed");
    assert_eq!(world.cloud.all_pods().len(), 3);
    world.assert_no_pod();
}
