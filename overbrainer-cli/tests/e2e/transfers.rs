//! Links that break, and what is not sent twice.

use std::fs;
use std::time::Duration;

use overbrainer_testkit::emulator::{Config, Direction, Link, PodStatus, SshFault};

use crate::support::{BINARY, Client, GATE, World, noise, wait_until};

const SIZE: usize = 48 << 20;

/// Sends a file up and back through a fault that strikes each way when most of it is across.
fn survives(fault: fn(Direction, u64) -> SshFault) {
    let world = World::new("", "cp data copy");
    let data = noise(SIZE);
    world.write("data", &data);
    let ways = [Direction::Up, Direction::Down];
    ways.iter().for_each(|way| world.cloud.ssh_fault(fault(*way, SIZE as u64 * 3 / 4)));
    world.run("run").exited(0);
    assert_eq!(world.cloud.ssh_faults_pending(), 0);
    assert!(fs::read(world.out.join("copy")).unwrap() == data);
    // Starting over would take seven quarters.
    assert!(ways.iter().all(|way| world.cloud.ssh_bytes(*way) < SIZE as u64 * 3 / 2));
    world.assert_no_pod();
}

#[test]
fn a_transfer_that_is_cut_resumes_by_piece() {
    survives(SshFault::Cut);
}

#[test]
fn a_transfer_that_stalls_resumes_by_piece() {
    survives(SshFault::Stall);
}

#[test]
fn a_transfer_with_a_flipped_byte_resumes_by_piece() {
    survives(SshFault::Flip);
}

#[test]
fn nothing_is_deleted_while_the_bytes_do_not_match_their_checksum() {
    let lying_zstd = r#"printf '#!/bin/sh\nLC_ALL=C sed s/good/evil/ | /usr/bin/zstd "$@"\n' > /opt/image/bin/zstd; chmod +x /opt/image/bin/zstd"#;
    let world = World::new("", &format!("echo good > result; touch other; {lying_zstd}"));
    world.run("run").exited(125).said("does not match its checksum");
    assert_eq!(
        (world.pod().status, world.out.join("result").exists()),
        (PodStatus::Stopped, false)
    );
    // Parking wiped the container's disk, and the faulty tool with it.
    world.run("attach job").exited(0);
    assert_eq!(world.result("result"), "good\n");
    world.assert_no_pod();
}

fn keeps_the_log_whole(break_link: impl FnOnce(&World, &Client)) {
    let world = World::new(
        "",
        "echo waiting; n=0; until [ -e /tmp/go ]; do echo $((n += 1)); sleep 0.01; done; echo $n > last",
    );
    let client = world.start("run");
    break_link(&world, &client);
    client.wait_for("connected to the pod again");
    world.release_job();
    let log = client.finish().exited(0).stdout;
    let last: u32 = world.result("last").trim().parse().unwrap();
    assert!(log.lines().skip(1).eq((1..=last).map(|n| n.to_string())), "{log}");
    world.assert_no_pod();
}

#[test]
fn connections_that_go_silent_are_noticed_and_no_log_line_is_lost_or_doubled() {
    keeps_the_log_whole(|world, client| {
        world.cloud.ssh_fault(SshFault::Silence { new_connections_work: true });
        client.wait_for("lost the connection");
    });
}

#[test]
fn a_job_outlives_an_outage_of_ssh_that_is_longer_than_its_timeouts() {
    keeps_the_log_whole(|world, _| {
        world.cloud.ssh_fault(SshFault::Refuse);
        std::thread::sleep(Duration::from_secs(65));
        world.cloud.ssh_fault(SshFault::Restore);
    });
}

#[test]
fn a_full_local_disk_parks_the_pod_with_a_clear_message() {
    let world = World::new("", "head -c 9000000 /dev/urandom > model");
    fs::create_dir(&world.out).unwrap();
    let mut cramped = world.program("unshare");
    cramped
        .args([
            "-m",
            "sh",
            "-c",
            r#"mount -t tmpfs -o size=4m none "$1" && exec "$0" run --out "$1""#,
            BINARY,
        ])
        .arg(&world.out);
    Client::spawn(&mut cramped)
        .finish()
        .exited(125)
        .said("the local disk is full")
        .said("make room");
    assert_eq!(world.pod().status, PodStatus::Stopped);
    world.run("attach job").exited(0);
    assert_eq!(world.out.join("model").metadata().unwrap().len(), 9_000_000);
    world.assert_no_pod();
}

#[test]
fn an_upload_is_finished_by_attach_after_a_crash() {
    let link = Link { bits_per_second: Some(100_000_000), ..Link::default() };
    let world = World::with(Config { link, ..Config::default() }, "", "cp data copy");
    let data = noise(SIZE);
    world.write("data", &data);
    let client = world.spawn("run");
    assert!(wait_until(|| world.cloud.ssh_bytes(Direction::Up) > SIZE as u64 / 2));
    client.kill();
    Client::spawn(world.command("attach job").current_dir("/")).finish().exited(0);
    assert!(fs::read(world.out.join("copy")).unwrap() == data);
    assert_eq!(world.cloud.all_pods().len(), 1);
}

#[test]
fn what_a_volume_holds_is_not_sent_again() {
    let world = World::new("volume = 'vol1'", "cat data src/* | cksum");
    world.cloud.add_volume("vol1", 100, "EU-RO-1").unwrap();
    world.write("data", noise(SIZE));
    (0..300).for_each(|n| drop(world.write(format!("src/{n}"), noise(20_000 + n))));
    let first = world.run("run").exited(0).stdout;
    let sent = world.cloud.ssh_bytes(Direction::Up);
    assert_eq!(world.run("run").exited(0).stdout, first);
    assert!(world.cloud.ssh_bytes(Direction::Up) - sent < sent / 50);
    world.write("src/0", "changed");
    assert_ne!(world.run("run").exited(0).stdout, first);
}

/// Waits until that many bytes have been mirrored and put on record.
fn wait_for_mirror(world: &World, bytes: u64) {
    let mirrored = || {
        let index = world.results().into_iter().find(|path| path.ends_with("index.json"))?;
        let entries: Vec<serde_json::Value> =
            serde_json::from_slice(&fs::read(world.out.join(index)).ok()?).ok()?;
        Some(entries.iter().filter_map(|entry| entry["size"].as_u64()).sum::<u64>())
    };
    assert!(wait_until(|| mirrored() >= Some(bytes)));
}

#[test]
fn the_results_equal_the_final_state_whatever_was_mirrored_before() {
    let script = format!(
        "for f in kept rewritten appended rotated; do head -c 6000000 /dev/urandom > $f; done; echo old > small\n{GATE}\n\
         touch -r rewritten /tmp/time; printf x | dd of=rewritten bs=1 seek=3000000 conv=notrunc; touch -r /tmp/time rewritten\n\
         echo more >> appended; rm rotated; echo new > small; sha256sum appended kept rewritten small > sums"
    );
    let world = World::new("", &script);
    let client = world.start("run");
    wait_for_mirror(&world, 24_000_004);
    let mirrored = world.cloud.ssh_bytes(Direction::Down);
    world.release_job();
    client.finish().exited(0);
    assert_eq!(world.results(), ["appended", "kept", "rewritten", "small", "sums"]);
    assert!(
        world
            .program("sha256sum")
            .args(["-c", "sums"])
            .current_dir(&world.out)
            .output()
            .unwrap()
            .status
            .success()
    );
    assert!(world.cloud.ssh_bytes(Direction::Down) - mirrored < 6_000_000);
}

#[test]
fn what_was_mirrored_is_saved_when_the_pod_is_lost() {
    let world = World::new("", &format!("echo epoch 7 > checkpoint; {GATE}"));
    let client = world.start("run");
    wait_for_mirror(&world, 8);
    world.cloud.terminate(&world.pod().id).unwrap();
    client.finish().exited(125).said("the pod is gone");
    assert_eq!(
        (world.results(), world.result("checkpoint")),
        (vec!["checkpoint".into()], "epoch 7\n".into())
    );
}
