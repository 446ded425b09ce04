//! A provider whose answers are unclear, late or missing.

use std::time::Duration;

use overbrainer_testkit::emulator::{
    Actor, CreateAnswer, CreateFault, Mishap, PodStatus, RequestFault, Route,
};
use rustix::process::Signal;

use crate::support::{Client, GATE, World};

fn unclear_create(answer: CreateAnswer, pods: u8, list_lag: u64) -> (World, Vec<String>) {
    let world = World::new("", "echo ran >> runs");
    world.cloud.faults(|faults| {
        faults.creates.push(CreateFault { pods, answer, ..CreateFault::default() });
        faults.list_lag = Duration::from_secs(list_lag);
    });
    let mut reasons = world.run("run --json").exited(0).delete_reasons();
    reasons.sort();
    assert_eq!(world.result("runs"), "ran\n");
    (world, reasons)
}

#[test]
fn a_pod_made_by_a_create_that_answered_500_is_adopted_although_the_list_lags() {
    let (world, _) = unclear_create(CreateAnswer::Status(500), 1, 4);
    assert_eq!(world.cloud.all_pods().len(), 1);
    world.assert_no_pod();
}

#[test]
fn a_pod_made_by_a_create_that_timed_out_is_adopted() {
    let (world, _) = unclear_create(CreateAnswer::Hang, 1, 0);
    assert_eq!(world.cloud.all_pods().len(), 1);
    world.assert_no_pod();
}

#[test]
fn a_twin_is_deleted_as_a_duplicate() {
    let (world, reasons) = unclear_create(CreateAnswer::Reset, 2, 0);
    assert_eq!(reasons, ["duplicate", "retrieved"]);
    world.assert_no_pod();
}

#[test]
fn a_pod_that_shows_up_after_the_run_is_over_is_deleted_by_the_follower() {
    let (world, _) = unclear_create(CreateAnswer::Status(502), 1, 35);
    world
        .cloud
        .wait_until("no pod is left", crate::support::PATIENCE, |cloud| cloud.pods().is_empty());
    assert_eq!(world.cloud.all_pods()[0].ended_by, Some(Actor::AccountKey));
}

#[test]
fn ctrl_c_while_a_create_is_in_flight_leaves_no_pod() {
    let world = World::new("", "true");
    world.cloud.faults(|faults| {
        faults.creates.push(CreateFault { delay: Duration::from_secs(4), ..CreateFault::default() })
    });
    let client = world.spawn("run --json");
    world.wait_for_pod(PodStatus::Running);
    client.signal(Signal::INT);
    assert_eq!(client.finish().exited(130).delete_reasons(), ["interrupted"]);
    world.assert_no_pod();
}

#[test]
fn a_second_ctrl_c_leaves_the_clean_up_to_the_follower() {
    let world = World::new("", "true");
    world.cloud.faults(|faults| {
        faults.creates.push(CreateFault { answer: CreateAnswer::Hang, ..CreateFault::default() })
    });
    let client = world.spawn("run");
    world.wait_for_pod(PodStatus::Running);
    client.signal(Signal::INT);
    client.signal(Signal::TERM);
    client.finish().exited(130);
    assert_eq!(world.wait_for_pod(PodStatus::Terminated).ended_by, Some(Actor::AccountKey));
}

#[test]
fn a_delete_that_fails_or_loses_its_connection_is_retried() {
    let world = World::new("", "true");
    let mishaps = [(Mishap::Status(500), 5), (Mishap::DropBefore, 3), (Mishap::DropAfter, 1)];
    world.cloud.faults(|faults| {
        faults.requests.extend(mishaps.map(|(mishap, times)| RequestFault {
            route: Route::Delete,
            times,
            mishap,
        }))
    });
    world.run("run").exited(0).said("is deleted");
    world.assert_no_pod();
}

#[test]
fn a_pod_is_not_shown_as_deleted_until_it_is_seen_gone() {
    let world = World::new("", GATE);
    let client = world.start("run");
    world.cloud.faults(|faults| (faults.api_down, faults.pod_key_refused) = (true, true));
    world.release_job();
    client.wait_for("deleting pod");
    std::thread::sleep(Duration::from_secs(8));
    assert_eq!(world.pod().status, PodStatus::Running);
    assert_eq!(world.status()["pod"]["state"], "running");
    assert!(!client.printed().contains("is gone"));
    world.cloud.faults(|faults| faults.api_down = false);
    client.finish().exited(0).said("is gone");
    world.assert_no_pod();
}

#[test]
fn results_come_home_when_the_key_expires_and_the_watchdog_ends_the_pod() {
    let world = World::new("", &format!("{GATE}; echo done > result"));
    let client = world.start("run");
    world.cloud.faults(|faults| faults.key_expired = true);
    world.release_job();
    client.finish().exited(0).said("could not confirm").said("watchdog has been told");
    assert_eq!(world.result("result"), "done\n");
    assert_eq!(world.wait_for_pod(PodStatus::Terminated).ended_by, Some(Actor::PodKey));
    world.cloud.faults(|faults| faults.key_expired = false);
    world.run("gc").exited(0);
    assert_eq!(world.status()["open"], false);
}

#[test]
fn being_rate_limited_only_delays_a_run() {
    let world = World::new("", "echo done > result");
    let routes = [Route::Create, Route::Get, Route::Delete];
    world.cloud.faults(|faults| {
        faults.requests.extend(routes.map(|route| RequestFault {
            route,
            times: 2,
            mishap: Mishap::Status(429),
        }))
    });
    world.run("run").exited(0);
    assert_eq!((world.cloud.all_pods().len(), world.cloud.rate_limited()), (1, 6));
    world.assert_no_pod();
}

#[test]
fn a_pod_billed_above_max_price_is_given_back() {
    let world = World::new("gpu = 'a40'\nmax_price = 0.7", "true");
    world.cloud.faults(|faults| faults.rate_factor = Some(2.0));
    world.run("run").exited(125).said("billed at $1.18/h, above `max_price`");
    world.assert_no_pod();
}

#[test]
fn a_pod_that_another_key_cannot_see_is_not_taken_for_gone() {
    let world = World::new("", GATE);
    world.start("run").kill();
    for words in ["attach job", "gc", "pod rm job --force"] {
        Client::spawn(world.command(words).env("RUNPOD_API_KEY", world.cloud.other_api_key()))
            .finish()
            .exited(125)
            .said("another API key");
        assert_eq!(world.status()["pod"]["state"], "running");
    }
    world.run("gc").exited(0);
    world.assert_no_pod();
}

#[test]
fn runpods_settings_come_from_the_config_file_unless_the_job_has_its_own() {
    for (keys, cloud) in [("", "COMMUNITY"), ("[providers.runpod]\nCloud = 'secure'", "SECURE")] {
        let world = World::new(keys, "true");
        std::fs::create_dir(&world.home).unwrap();
        std::fs::write(world.home.join("config.toml"), "[providers.runpod]\ncloud = 'community'")
            .unwrap();
        world.run("run").exited(0);
        assert_eq!(world.pod().create_body["cloud"], cloud);
    }
}
