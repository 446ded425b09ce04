//! When the client is dead and nobody collects.

use std::fs;

use overbrainer_testkit::emulator::{Actor, Config, Direction, Link, PodStatus};

use crate::support::{Client, GATE, World, noise, wait_until};

/// A world whose job has ended with no client.
fn abandoned(keys: &str, prepare: impl FnOnce(&World)) -> World {
    let world = World::new(
        &format!("retrieve_grace = '4s'\n{keys}"),
        &format!("{GATE}; echo ran >> runs; echo last words; exit 7"),
    );
    prepare(&world);
    world.start("run").kill();
    world.release_job();
    world
}

fn collects(world: &World) -> String {
    let run = Client::spawn(world.command("attach job").current_dir("/")).finish().exited(7);
    assert_eq!(
        (run.stdout.as_str(), world.result("runs").as_str()),
        ("waiting\nlast words\n", "ran\n")
    );
    world.assert_no_pod();
    run.stderr
}

#[test]
fn a_job_that_ends_with_no_client_is_parked_and_attach_brings_the_results() {
    let world = abandoned("", |_| {});
    assert_eq!(world.wait_for_pod(PodStatus::Stopped).stopped_by, Some(Actor::PodKey));
    world.run("ls").exited(0).said("unattended");
    assert!(world.run("gc --force").exited(0).said("overbrainer attach").stdout.contains("parked"));
    world.run("pod rm job").exited(2).said("have not been collected");
    assert_eq!(world.pod().status, PodStatus::Stopped);
    assert!(collects(&world).contains("starting parked pod"));
}

#[test]
fn a_refused_start_is_explained_and_tried_again() {
    let world = abandoned("", |world| world.cloud.faults(|faults| faults.starts_refused = 2));
    world.wait_for_pod(PodStatus::Stopped);
    assert!(collects(&world).contains("does not start"));
}

#[test]
fn a_pod_that_never_starts_again_stays_parked() {
    let world = abandoned("boot_timeout = '10s'", |world| {
        world.cloud.faults(|faults| faults.starts_refused = 1000)
    });
    world.wait_for_pod(PodStatus::Stopped);
    world.run("attach job").exited(125).said("cannot be reached at the moment").said("parked");
    world.cloud.faults(|faults| faults.starts_refused = 0);
    collects(&world);
}

#[test]
fn a_resumed_pod_parks_again_if_its_client_dies() {
    let world = abandoned("boot_timeout = '10s'", |_| {});
    world.wait_for_pod(PodStatus::Stopped);
    world.cloud.ssh_fault(overbrainer_testkit::emulator::SshFault::Refuse);
    let client = world.spawn("attach job");
    world.wait_for_pod(PodStatus::Running);
    client.kill();
    assert_eq!(world.wait_for_pod(PodStatus::Stopped).starts, 2);
    world.cloud.ssh_fault(overbrainer_testkit::emulator::SshFault::Restore);
    collects(&world);
}

#[test]
fn with_a_volume_the_pod_is_deleted_and_the_cheapest_pod_collects() {
    let mut volume = None;
    let world = abandoned("volume = 'vol1'", |world| {
        volume = world.cloud.add_volume("vol1", 100, "EU-RO-1").ok()
    });
    assert_eq!(world.wait_for_pod(PodStatus::Terminated).ended_by, Some(Actor::PodKey));
    assert!(collects(&world).contains("to collect the results from the volume"));
    assert_eq!((world.cloud.all_pods().len(), world.pod().gpu_id), (2, None));
    let left = fs::read_dir(volume.unwrap().join("overbrainer"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name());
    assert_eq!(Vec::from_iter(left), ["cache"]);
}

#[test]
fn unattended_delete_opts_out_of_parking() {
    let world = abandoned("unattended = 'delete'", |_| {});
    assert_eq!(world.wait_for_pod(PodStatus::Terminated).ended_by, Some(Actor::PodKey));
    world.run("attach job").exited(125).said("the pod is gone").said("Nothing is billing");
}

#[test]
fn a_pod_that_may_not_stop_holds_its_results() {
    let world = abandoned("", |world| world.cloud.faults(|faults| faults.stop_refused = true));
    let stops = || {
        world.cloud.requests().iter().filter(|request| request.body.contains("\"stop\"")).count()
    };
    assert!(wait_until(|| stops() >= 2));
    assert_eq!(world.pod().status, PodStatus::Running);
    collects(&world);
}

#[test]
fn a_pod_whose_client_dies_mid_upload_deletes_itself_even_if_it_is_to_be_kept() {
    let link = Link { bits_per_second: Some(20_000_000), ..Link::default() };
    let world = World::with(
        Config { link, ..Config::default() },
        "boot_timeout = '10s'\nkeep_pod = true",
        "true",
    );
    world.write("data", noise(40 << 20));
    let client = world.spawn("run");
    assert!(wait_until(|| world.cloud.ssh_bytes(Direction::Up) > 1 << 20));
    client.kill();
    assert_eq!(world.wait_for_pod(PodStatus::Terminated).ended_by, Some(Actor::PodKey));
}

#[test]
fn the_grace_renews_while_bytes_move() {
    let link = Link { bits_per_second: Some(16_000_000), ..Link::default() };
    let world = World::with(
        Config { link, ..Config::default() },
        "retrieve_grace = '6s'",
        "head -c 30000000 /dev/urandom > model",
    );
    world.run("run").exited(0);
    assert_eq!(
        (world.pod().stopped_by, world.out.join("model").metadata().unwrap().len()),
        (None, 30_000_000)
    );
}

#[test]
fn gc_deletes_a_pod_whose_job_never_started() {
    let world =
        World::with(Config { pull: crate::support::PATIENCE, ..Config::default() }, "", "true");
    let client = world.spawn("run");
    world.wait_for_pod(PodStatus::Running);
    assert!(world.run("gc").exited(0).stdout.contains("followed"));
    client.kill();
    world.run("run --dry-run").said("unattended");
    assert!(world.run("gc").exited(0).stdout.contains("deleted pod"));
    world.assert_no_pod();
}

#[test]
fn gc_finds_our_pods_without_the_store_and_leaves_other_peoples_alone() {
    let world = World::new("", GATE);
    world.start("run").kill();
    let ours = world.pod();
    world.cloud.add_foreign_pod(&ours.name, &[]).unwrap();
    world
        .cloud
        .add_foreign_pod("overbrainer-abcdefgh-1", &[("OVERBRAINER_MARKER", "something else")])
        .unwrap();
    fs::remove_dir_all(&world.home).unwrap();

    let listed = world.run("gc").exited(0).said("--force").stdout;
    assert!(listed.contains(&ours.id) && listed.contains("$0.26/h"), "{listed}");
    assert_eq!(world.cloud.pods().len(), 3);
    world.run("gc --force").exited(0);
    assert_eq!(world.cloud.pods().len(), 2);
    assert_eq!(world.cloud.pod(&ours.id).unwrap().status, PodStatus::Terminated);
    assert!(
        world
            .run("pod ls --json")
            .json()
            .as_array()
            .unwrap()
            .iter()
            .all(|pod| pod["standing"] == "foreign")
    );
}

#[test]
fn a_local_job_parks_and_is_collected_like_any_other() {
    let world = World::new(
        "provider = 'local'\nretrieve_grace = '1s'",
        "echo waiting; sleep 1; echo ran >> runs",
    );
    world.start("run").kill();
    assert!(wait_until(|| world.run("pod ls --json").json()[0]["state"] == "stopped"));
    world.run("attach job").exited(0);
    assert_eq!(world.result("runs"), "ran\n");
    assert_eq!(fs::read_dir(world.home.join("local")).unwrap().count(), 0);
}
