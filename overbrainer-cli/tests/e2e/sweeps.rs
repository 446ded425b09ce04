//! Many jobs on a few pods.

use overbrainer_testkit::emulator::{BootFault, Config, PodStatus};
use rustix::process::Signal;
use serde_json::Value;

use crate::support::{World, wait_until};

const MATRIX: &str = "[matrix]\nA = [1, 2, 3]\nB = ['x', 'y y']";

/// Job 3 says "waiting", and waits unless `/tmp/go` exists on its pod.
const THIRD_WAITS: &str = "echo $A$B > result; [ $OVERBRAINER_JOB != 3 ] || { touch /tmp/waiting; until [ -e /tmp/go ]; do sleep 0.1; done; }";

fn jobs(world: &World) -> Vec<Value> {
    world.status()["jobs"].as_array().unwrap().clone()
}

fn attempts(world: &World) -> Vec<u64> {
    jobs(world).iter().map(|job| job["attempts"].as_u64().unwrap()).collect()
}

fn wait_for_third(world: &World) {
    let waits = |pod: &overbrainer_testkit::emulator::PodView| {
        world.cloud.exec(&pod.id, "[ -e /tmp/waiting ]").is_ok_and(|test| test.status.success())
    };
    assert!(wait_until(|| world.cloud.pods().iter().any(waits)));
    assert!(wait_until(|| jobs(world)[..2].iter().all(|job| job["results"].is_object())));
}

fn assert_all_home(world: &World) {
    let folders =
        ["1-A=1,B=x", "2-A=1,B=y_y", "3-A=2,B=x", "4-A=2,B=y_y", "5-A=3,B=x", "6-A=3,B=y_y"];
    assert_eq!(world.results(), folders.map(|folder| format!("{folder}/result")));
    assert_eq!(
        folders.map(|folder| world.result(&format!("{folder}/result"))).concat(),
        "1x\n1y y\n2x\n2y y\n3x\n3y y\n"
    );
    world.assert_no_pod();
}

#[test]
fn jobs_share_warm_pods_and_each_starts_clean_and_a_failure_stops_no_other() {
    let script = "[ ! -e result ]; [ \"$(cat data made)\" = cleanonce ]; echo $A$B > result; echo dirty > data; echo log $A$B; [ $OVERBRAINER_JOB != 2 ] || exit 5";
    let world = World::new(
        &format!("setup = 'printf once >> made'\noutputs = ['result']\n{MATRIX}"),
        script,
    );
    world.write("data", "clean");
    let table = world.run("sweep --max-pods 2").exited(5).said("--job 2").stdout;
    assert!(
        table.contains("A=1 B=y y   exit 5") && table.matches("succeeded").count() == 5,
        "{table}"
    );
    assert_all_home(&world);
    assert_eq!(world.cloud.all_pods().len(), 2);
    assert_eq!(world.run("logs job --job 4").exited(0).stdout, "log 2y y\n");
    assert_eq!(
        (&jobs(&world)[1]["exit_code"], &jobs(&world)[1]["parameters"]["B"]),
        (&5.into(), &"y y".into())
    );
    world.run("run").exited(2).said("overbrainer sweep");
}

#[test]
fn a_sweep_is_rehearsed_on_local() {
    let world = World::new(MATRIX, "echo $A$B > result");
    let summary =
        world.run("sweep --max-pods 3 --provider local --json").exited(0).events().pop().unwrap();
    assert_eq!(summary["summary"]["jobs"].as_array().unwrap().len(), 6);
    assert_all_home(&world);
    assert_eq!(std::fs::read_dir(world.home.join("local")).unwrap().count(), 0);
}

#[test]
fn job_files_get_the_pods_that_they_need_within_the_fleet_price() {
    let world = World::new("", "unused");
    for (name, gpu) in
        [("small", "a40"), ("large", "h100"), ("huge", "b200"), ("also-small", "a40")]
    {
        world.write(format!("{name}.toml"), format!("gpu = '{gpu}'\nrun = 'nvidia-smi -L > gpu'"));
    }
    let sweep = "sweep small.toml large.toml huge.toml also-small.toml --max-pods 4 --max-fleet-price 3 --max-cost-usd 5";
    world.run(sweep).exited(125).said("1 job did not run");
    assert!(
        world.result("2-large/gpu").contains("H100")
            && world.result("4-also-small/gpu").contains("A40")
    );
    let pods = world.cloud.all_pods();
    for pod in &pods {
        let beside = pods
            .iter()
            .filter(|other| other.created <= pod.created && other.ended > Some(pod.created));
        assert!(beside.map(|pod| pod.rate).sum::<u64>() <= 3_000_000);
    }
    world.assert_no_pod();
}

#[test]
fn a_lost_pods_job_is_queued_again() {
    let world = World::new(MATRIX, THIRD_WAITS);
    let client = world.spawn("sweep --max-pods 1");
    wait_for_third(&world);
    world.cloud.terminate(&world.pod().id).unwrap();
    client.wait_for("queued again");
    wait_for_third(&world);
    world.release_job();
    client.finish().exited(0);
    assert_eq!(attempts(&world), [1, 1, 2, 1, 1, 1]);
    assert_all_home(&world);
}

#[test]
fn attach_resumes_a_crashed_sweep_on_its_warm_pod() {
    let world = World::new(MATRIX, THIRD_WAITS);
    let client = world.spawn("sweep --max-pods 1");
    wait_for_third(&world);
    client.kill();
    world.release_job();
    world.run("attach job").exited(0);
    assert_eq!((attempts(&world), world.cloud.all_pods().len()), (vec![1; 6], 1));
    assert_all_home(&world);
}

#[test]
fn a_parked_pod_gives_up_its_results_and_a_fresh_one_does_the_rest() {
    let world = World::new(
        &format!("retrieve_grace = '4s'\nsetup = 'touch /installed'\n{MATRIX}"),
        &format!("[ -e /installed ]; {THIRD_WAITS}"),
    );
    let client = world.spawn("sweep --max-pods 1");
    wait_for_third(&world);
    client.kill();
    world.release_job();
    world.wait_for_pod(PodStatus::Stopped);
    world.run("gc").exited(0).said("overbrainer attach");
    world.run("attach job").exited(0);
    assert_eq!((attempts(&world), world.cloud.all_pods().len()), (vec![1; 6], 2));
    assert_all_home(&world);
}

#[test]
fn ctrl_c_leaves_a_sweep_to_the_follower() {
    let world = World::new(MATRIX, THIRD_WAITS);
    let client = world.spawn("sweep --max-pods 1");
    wait_for_third(&world);
    client.signal(Signal::INT);
    client.finish().exited(130).said("goes on");
    world.release_job();
    world.wait_until_closed();
    assert_all_home(&world);
}

#[test]
fn cancel_collects_what_runs_and_drops_the_rest() {
    let world = World::new(MATRIX, THIRD_WAITS);
    world.run("sweep --max-pods 1 -d").exited(0);
    wait_for_third(&world);
    assert!(world.run("cancel job").exited(0).stdout.contains("the sweep was cancelled"));
    assert_eq!(
        (attempts(&world), world.result("3-A=2,B=x/result").as_str()),
        (vec![1, 1, 1, 0, 0, 0], "2x\n")
    );
    world.assert_no_pod();
}

#[test]
fn ctrl_c_before_any_job_deletes_the_pods() {
    let world =
        World::with(Config { pull: crate::support::PATIENCE, ..Config::default() }, MATRIX, "true");
    let client = world.spawn("sweep --max-pods 3");
    assert!(wait_until(|| world.cloud.pods().len() == 3));
    client.signal(Signal::INT);
    client.finish().exited(130);
    world.assert_no_pod();
}

#[test]
fn a_pod_that_still_boots_is_deleted_once_no_work_is_left_for_it() {
    let world = World::new(MATRIX, "echo $A$B > result");
    world.cloud.faults(|faults| faults.boots.push(BootFault::NeverStarts("pulling".into())));
    world.run("sweep --max-pods 2").exited(0);
    assert_all_home(&world);
}

#[test]
fn a_setup_that_fails_is_not_paid_for_again_and_again() {
    let world = World::new(&format!("setup = 'exit 9'\n{MATRIX}"), "true");
    world
        .run("sweep --max-pods 2")
        .exited(125)
        .said("6 jobs did not run: `setup` failed")
        .said("the log of `setup`");
    world.run("cancel job").exited(0);
    world.run("logs job --job 7").exited(2).said("jobs 1 to 6");
    assert_eq!(world.cloud.all_pods().len(), 2);
    world.assert_no_pod();
}

#[test]
fn paths_and_servers_that_setup_made_work_for_every_job() {
    let setup = r#"ln -s "$PWD" here; sleep 999 & echo $! > server"#;
    for flags in ["", "--provider local"] {
        let world = World::new(
            &format!("setup = '''{setup}'''\n{MATRIX}"),
            "kill -0 $(cat server); [ ! -e result ]; echo $A$B > here/result",
        );
        world.run(&format!("sweep --max-pods 1 {flags}")).exited(0);
        assert_all_home(&world);
    }
}

#[test]
fn one_jobs_idleness_is_not_held_against_the_next() {
    let world = World::new(
        "idle_timeout = '4s'\n[matrix]\nTIME = [0, 99, 8]",
        "[ $TIME != 99 ] || sleep 99; for n in $(seq $TIME); do echo $n; sleep 1; done",
    );
    world.run("sweep --max-pods 1").exited(124);
    assert_eq!(
        Vec::from_iter(jobs(&world).iter().map(|job| job["cause"].clone())),
        ["exited", "idle", "exited"]
    );
}

#[test]
fn results_in_the_project_are_not_sent_to_a_later_pod() {
    let mut world = World::new(&format!("outputs = ['result']\n{MATRIX}"), THIRD_WAITS);
    world.out = world.project.join("res[1]");
    let client = world.spawn("sweep --max-pods 1");
    wait_for_third(&world);
    client.kill();
    world.cloud.terminate(&world.pod().id).unwrap();
    let client = world.spawn("attach job");
    wait_for_third(&world);
    world.release_job();
    client.finish().exited(0);
    assert_all_home(&world);
}

#[test]
fn a_tight_disk_only_slows_a_sweep_and_one_too_small_fails_no_job() {
    let sweep = |disk: u64| {
        let world = World::new(
            &format!("setup = 'head -c 20000000 /dev/zero > data'\n{MATRIX}"),
            "echo $A$B > result",
        );
        world.cloud.faults(|faults| faults.disk_limit = Some(disk));
        (world.run("sweep --max-pods 1"), world)
    };
    let (finished, world) = sweep(50_000_000);
    finished.exited(0);
    assert_all_home(&world);
    let (finished, world) = sweep(30_000_000);
    finished.exited(125).said("left without a pod").said("raise `disk`");
    assert!(jobs(&world).iter().all(|job| job["state"] == "queued"));
    assert_eq!(world.cloud.all_pods().len(), 1);
}

#[test]
fn a_running_job_can_be_followed_and_visited() {
    let world =
        World::new("[matrix]\nA = [1]", &format!("touch mine; {}; echo bye", crate::support::GATE));
    world.run("sweep --max-pods 1 -d").exited(0);
    let log = world.start("logs job --job 1 -f");
    let worker = world.status()["workers"][0]["id"].as_str().unwrap().to_owned();
    world.run(&format!("ssh {worker} '[ -e mine ]'")).exited(0);
    world.release_job();
    assert_eq!(log.finish().exited(0).stdout, "waiting\nbye\n");
}

#[test]
fn a_job_that_is_cancelled_before_it_has_its_copy_leaves_no_pod() {
    let failing_cp =
        "#!/bin/sh\\ntouch /tmp/copying; until [ -e /tmp/go ]; do sleep 0.1; done; exit 1\\n";
    let setup = format!("printf '{failing_cp}' > /opt/image/bin/cp; chmod +x /opt/image/bin/cp");
    let world = World::new(&format!("setup = '''{setup}'''\n{MATRIX}"), "true");
    world.run("sweep --max-pods 1 -d").exited(0);
    let has = |path: &str| wait_until(|| !world.on_pod(&format!("ls {path}")).is_empty());
    assert!(has("/tmp/copying"));
    let cancel = world.spawn("cancel job");
    assert!(has("/dev/shm/.overbrainer/stop.cancelled"));
    world.release_job();
    cancel.finish().exited(0);
    world.assert_no_pod();
}

#[test]
fn a_sweep_whose_key_expires_succeeds_once_every_result_is_home() {
    let world = World::new(MATRIX, THIRD_WAITS);
    let client = world.spawn("sweep --max-pods 1");
    wait_for_third(&world);
    world.cloud.faults(|faults| faults.key_expired = true);
    world.release_job();
    client.finish().exited(0).said("watchdog has been told");
    world.wait_for_pod(PodStatus::Terminated);
    assert_all_home(&world);
}
