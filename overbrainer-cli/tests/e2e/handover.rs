//! Who drives a run: the foreground, the follower, or whoever attaches next.

use overbrainer_testkit::emulator::{CreateAnswer, CreateFault, PodStatus};
use rustix::process::Signal;

use crate::support::{BINARY, Client, GATE, World};

fn world() -> World {
    World::new("", &format!("{GATE}; echo ran >> runs; echo bye"))
}

fn ends_well(world: &World) {
    world.wait_until_closed();
    assert_eq!(world.result("runs"), "ran\n");
    assert_eq!(
        world.cloud.requests().iter().filter(|request| request.method == "DELETE").count(),
        1
    );
    world.assert_no_pod();
}

#[test]
fn a_detached_run_is_collected_by_the_follower() {
    let world = world();
    let id = world.run("run -d").exited(0).stdout;
    assert_eq!(
        (world.status()["id"].as_str(), &world.status()["driven"]),
        (Some(id.trim()), &true.into())
    );
    let logs = world.start(&format!("logs -f {}", &id[..4]));
    world.release_job();
    assert_eq!(logs.finish().exited(0).stdout, "waiting\nbye\n");
    ends_well(&world);
}

#[test]
fn ctrl_c_or_a_closed_terminal_leaves_the_job_to_the_follower() {
    for signal in [Signal::INT, Signal::HUP] {
        let world = world();
        let client = world.start("run");
        client.signal(signal);
        client.finish().exited(130).said("The run goes on");
        world.release_job();
        ends_well(&world);
    }
}

#[test]
fn under_nohup_a_closed_terminal_changes_nothing() {
    let world = world();
    let client =
        Client::spawn(world.program("nohup").args([BINARY, "run", "--out"]).arg(&world.out));
    client.wait_for("waiting");
    client.signal(Signal::HUP);
    world.release_job();
    client.finish().exited(0);
    ends_well(&world);
}

#[test]
fn a_follower_can_be_started_after_the_program_was_upgraded() {
    let world = world();
    let program = world.root.path().join("overbrainer");
    let install =
        || assert!(world.program("install").arg(BINARY).arg(&program).status().unwrap().success());
    install();
    let client = Client::spawn(
        world.program(program.to_str().unwrap()).args(["run", "--out"]).arg(&world.out),
    );
    client.wait_for("waiting");
    install();
    client.signal(Signal::INT);
    client.finish().exited(130);
    world.release_job();
    ends_well(&world);
}

#[test]
fn attach_takes_over_from_the_follower_and_hands_back() {
    let world = world();
    world.run("run -d").exited(0);
    let client = world.start("attach job");
    client.signal(Signal::INT);
    client.finish().exited(130);
    let client = world.start("attach job");
    world.release_job();
    assert_eq!(client.finish().exited(0).stdout, "waiting\nbye\n");
    ends_well(&world);
    let replay = world.run("attach job --json").exited(0).stdout;
    assert!(
        ["job_started", "waiting", "job_ended"].map(|text| replay.find(text).unwrap()).is_sorted()
    );
}

#[test]
fn of_two_commands_one_drives_and_both_see_everything() {
    let world = world();
    let clients = [world.start("run"), world.start("attach job")];
    world.release_job();
    for client in clients {
        assert_eq!(client.finish().exited(0).said("is gone").stdout, "waiting\nbye\n");
    }
    ends_well(&world);
}

#[test]
fn an_observer_takes_over_when_the_driver_dies() {
    let world = world();
    let (driver, observer) = (world.start("run"), world.start("attach job"));
    driver.kill();
    world.release_job();
    assert_eq!(observer.finish().exited(0).stdout, "waiting\nbye\n");
    ends_well(&world);
}

#[test]
fn attach_finishes_a_run_that_crashed_in_its_create_call() {
    let world = World::new("", "echo ran >> runs");
    world.cloud.faults(|faults| {
        faults.creates.push(CreateFault { answer: CreateAnswer::Hang, ..CreateFault::default() })
    });
    let client = world.spawn("run");
    world.wait_for_pod(PodStatus::Running);
    client.kill();
    let namesake = world.cloud.add_foreign_pod(&world.pod().name, &[]).unwrap();
    world.run("attach job").exited(0);
    assert_eq!(world.result("runs"), "ran\n");
    assert_eq!(Vec::from_iter(world.cloud.pods().into_iter().map(|pod| pod.id)), [namesake]);
}

#[test]
fn attach_finishes_a_run_that_crashed_after_any_step() {
    for step in
        ["created pod", "is ready", "has started", "job succeeded", "verified", "deleting pod"]
    {
        let world = World::new("", "echo ran >> runs");
        let client = world.spawn("run");
        client.wait_for(step);
        client.kill();
        world.run("attach job").exited(0);
        assert_eq!(
            (world.results(), world.result("runs")),
            (vec!["runs".into()], "ran\n".into()),
            "{step}"
        );
        world.assert_no_pod();
    }
}

#[test]
fn a_reader_that_goes_away_does_not_stop_the_run() {
    let world = World::new("", "seq 300000; echo ran >> runs");
    let mut piped = world.program("sh");
    piped.args(["-c", r#""$0" run --out "$1" 2>&1 | head -n 1"#, BINARY]).arg(&world.out);
    Client::spawn(&mut piped).finish().exited(0);
    ends_well(&world);
}
