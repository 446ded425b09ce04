//! The limits, judged by the emulator's bill. These tests wait for real deadlines with margins of
//! a second, so they have a binary of their own, and no transfer competes with them for the cores.

#![allow(clippy::unwrap_used)]

mod support;

use std::time::Duration;

use overbrainer_testkit::emulator::{
    Actor, BootFault, CreateAnswer, CreateFault, Emulator, Faults, PodStatus,
};

use crate::support::World;

const LIMIT: Duration = Duration::from_secs(30);
const TIME_LIMIT: &str = "max_hours = '30s'";

/// About 30 s of an A40, in millionths of a dollar.
const CAP: u64 = 5000;
const COST_LIMIT: &str = "gpu = 'A40'\nmax_cost_usd = 0.005";

const ENDLESS: &str = "trap 'echo $((OVERBRAINER_DEADLINE - $(date +%s))) > checkpoint; exit' TERM; echo waiting; sleep 999 & wait";

fn world(keys: &str, faults: impl FnOnce(&mut Faults)) -> World {
    let world = World::new(keys, ENDLESS);
    world.cloud.faults(faults);
    world
}

/// The job got SIGTERM when `OVERBRAINER_DEADLINE` said, and what it then wrote is home.
fn assert_checkpointed(world: &World) {
    assert!(world.result("checkpoint").trim().parse::<i64>().unwrap().abs() <= 2);
    world.assert_no_pod();
}

#[test]
fn a_time_limit_winds_the_job_down_in_time_to_collect() {
    let world = world(TIME_LIMIT, |_| {});
    assert_eq!(world.run("run --json").exited(124).delete_reasons(), ["deadline"]);
    assert_checkpointed(&world);
    assert!((LIMIT * 85 / 100..=LIMIT).contains(&world.pod().billed), "{:?}", world.pod().billed);
}

#[test]
fn a_cost_cap_holds_when_the_rate_is_above_the_quote() {
    let world = world("gpu = 'A40'\nmax_cost_usd = 0.01", |faults| {
        (faults.rate_factor, faults.hide_cost_from_pod) = (Some(2.0), true)
    });
    assert_eq!(world.run("run --json").exited(124).delete_reasons(), ["cost_cap"]);
    assert_checkpointed(&world);
    assert!(world.cloud.bill().total() <= 2 * CAP);
}

#[test]
fn the_limits_count_over_all_attempts() {
    let world = world("max_hours = '40s'\nboot_timeout = '10s'", |faults| {
        faults.boots.push(BootFault::PortSilent)
    });
    world.run("run").exited(124);
    assert!(
        world.pod().ended.unwrap() - world.cloud.all_pods()[0].created <= Duration::from_secs(40)
    );
    assert_checkpointed(&world);
}

fn killed_right_after_the_create_call(rate_factor: f64) {
    let world = world(COST_LIMIT, |faults| {
        faults.rate_factor = Some(rate_factor);
        faults.creates.push(CreateFault { answer: CreateAnswer::Hang, ..CreateFault::default() });
    });
    let client = world.spawn("run");
    world.wait_for_pod(PodStatus::Running);
    client.kill();
    assert_eq!(world.wait_for_pod(PodStatus::Terminated).ended_by, Some(Actor::PodKey));
    assert!(world.cloud.bill().total() <= CAP, "{:?}", world.cloud.bill());
}

#[test]
fn the_cap_holds_with_the_client_killed_right_after_the_create_call() {
    killed_right_after_the_create_call(1.0);
}

#[test]
fn the_cap_holds_with_the_client_killed_and_the_rate_above_the_quote() {
    killed_right_after_the_create_call(1.5);
}

fn parks_at_the_limit(clock_offset_seconds: i64) {
    let world = world(TIME_LIMIT, |faults| faults.clock_offset_seconds = clock_offset_seconds);
    world.start("run").kill();
    let pod = world.wait_for_pod(PodStatus::Stopped);
    assert!((LIMIT * 85 / 100..=LIMIT).contains(&pod.billed), "{:?}", pod.billed);
    world.run("attach job").exited(124).said("starting parked pod");
    assert_checkpointed(&world);
}

#[test]
fn with_no_client_a_limit_parks_the_pod_even_if_its_clock_is_an_hour_ahead() {
    parks_at_the_limit(3600);
}

#[test]
fn with_no_client_a_limit_parks_the_pod_even_if_its_clock_is_an_hour_behind() {
    parks_at_the_limit(-3600);
}

#[test]
fn a_pod_that_cannot_be_parked_is_deleted_at_the_limit() {
    let world = world(TIME_LIMIT, |faults| faults.stop_refused = true);
    world.start("run").kill();
    assert!(world.wait_for_pod(PodStatus::Terminated).billed <= LIMIT);
    world.run("attach job").exited(124).said("not collected before `max_hours`");
}

#[test]
fn a_limit_parks_a_kept_pod_even_across_a_restart() {
    let world = World::new(&format!("{TIME_LIMIT}\nkeep_pod = true"), "true");
    world.run("run").exited(0);
    world.cloud.restart_container(&world.pod().id).unwrap();
    assert!(world.wait_for_pod(PodStatus::Stopped).billed <= LIMIT);
}

#[test]
fn the_providers_timer_stops_a_pod_in_which_no_watchdog_runs() {
    let world = world("max_hours = '10s'", |faults| {
        faults.boots.push(BootFault::NeverStarts("stuck".into()))
    });
    let client = world.spawn("run");
    client.wait_for("created pod");
    client.kill();
    assert_eq!(world.wait_for_pod(PodStatus::Stopped).stopped_by, Some(Actor::StopAt));
    world.run("gc").exited(0);
    world.assert_no_pod();
}

const ENDLESS_SWEEP: &str = "gpu = 'A40'\nmax_cost_usd = 0.022\n[matrix]\nN = [1, 2, 3, 4]";

#[test]
fn a_cap_bounds_a_whole_sweep() {
    let world = world(ENDLESS_SWEEP, |_| {});
    let table = world.run("sweep --max-pods 2").exited(124).stdout;
    assert_eq!(table.matches("limit reached").count(), 2, "{table}");
    assert!(world.cloud.bill().total() <= 22_000 && world.out.join("2-N=2/checkpoint").exists());
    world.assert_no_pod();
}

#[test]
fn a_cap_bounds_a_whole_sweep_with_the_client_dead() {
    let world = world(ENDLESS_SWEEP, |_| {});
    let client = world.spawn("sweep --max-pods 2");
    client.wait_for("job 2 (N=2): started");
    client.kill();
    let have_ended =
        |cloud: &Emulator| cloud.pods().iter().all(|pod| pod.status != PodStatus::Running);
    world.cloud.wait_until("no pod runs", support::PATIENCE, have_ended);
    assert!((19_000..=22_000).contains(&world.cloud.bill().total()), "{:?}", world.cloud.bill());
}

#[test]
fn money_that_one_pod_of_a_sweep_leaves_goes_to_the_other() {
    // Each pod's share lasts about 65 s.
    let world =
        World::new("gpu = 'A40'\nmax_cost_usd = 0.022\n[matrix]\nTIME = [75, 5]", "sleep $TIME");
    world.run("sweep --max-pods 2").exited(0);
    assert!(world.cloud.bill().total() <= 22_000);
    assert!(world.cloud.requests().iter().any(|request| request.method == "PATCH"));
}
