//! The commands around a run.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use overbrainer_testkit::emulator::PodStatus;

use crate::support::{BINARY, Client, GATE, World, wait_until};

#[test]
fn cancel_lets_the_job_checkpoint_and_collects_it() {
    let world = World::new(
        "",
        "trap 'sleep 1; echo saved > checkpoint; exit' TERM; echo waiting; sleep 999 & wait",
    );
    let client = world.start("run");
    world.run("cancel job").exited(0);
    assert_eq!(world.result("checkpoint"), "saved\n");
    client.finish().exited(130).said("cancelled");
    world.assert_no_pod();
}

#[test]
fn a_kept_pod_takes_commands_until_it_is_removed() {
    let world = World::new("keep_pod = true", "echo made > result");
    world.run("run").exited(0).said("is kept");
    assert_eq!(
        world.run("ssh job 'cat result; command -v image-tool; exit 4'").exited(4).stdout,
        "made\n/opt/image/bin/image-tool\n"
    );
    assert_eq!(
        world.run("ssh job -- printf '[%s]' 'a b' '$HOME'").exited(0).stdout,
        "[a b][$HOME]"
    );
    world.run("gc --force").exited(0);
    assert_eq!(world.pod().status, PodStatus::Running);
    world.run("pod rm job").exited(0);
    world.assert_no_pod();
    world.run("ssh job true").exited(125).said("no pod");
}

#[test]
fn pod_rm_gives_up_results_only_by_force() {
    let world = World::new("", GATE);
    let client = world.start("run");
    world.run("pod rm job").exited(2).said("--force");
    assert_eq!(world.pod().status, PodStatus::Running);
    world.run("pod rm job --force").exited(0);
    world.assert_no_pod();
    client.finish().exited(130).said("removed");
}

#[test]
fn a_port_is_forwarded_while_attached_and_a_taken_one_rents_nothing() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    let world = World::new(
        &format!("ports = ['{port}:8000']"),
        &format!("busybox httpd -p 127.0.0.1:8000; {GATE}"),
    );
    world.write("page", "served from the pod");
    world.run("run").exited(2).said("cannot listen");
    assert!(world.cloud.all_pods().is_empty());

    drop(taken);
    assert!(wait_until(|| TcpStream::connect(("127.0.0.1", port)).is_err()));
    let _client = world.start("run");
    let (mut connection, mut reply) =
        (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
    connection.write_all(b"GET /page HTTP/1.0\r\n\r\n").unwrap();
    connection.read_to_string(&mut reply).unwrap();
    assert!(reply.ends_with("served from the pod"), "{reply}");
}

#[test]
fn listings_show_runs_and_offers_as_text_and_as_json() {
    let world = World::new("gpu = 'A40'", "exit 3");
    world.run("run").exited(3);
    let listed = world.run("ls").exited(0).stdout;
    assert!(["job", "exit 3", "NVIDIA A40"].iter().all(|text| listed.contains(text)), "{listed}");
    assert_eq!(world.run("ls --json").json()[0], world.status());
    assert_eq!(world.status()["job"]["exit_code"], 3);
    world.run("status nope").exited(2).said("no run called");

    let offers = world.run("offers --gpu a100-80gb:2 --json").exited(0).json();
    assert!(
        offers
            .as_array()
            .unwrap()
            .iter()
            .all(|offer| offer["gpu_count"] == 2 && offer["price"] == 3.58),
        "{offers}"
    );
    assert!(world.run("offers").exited(0).stdout.contains("NVIDIA H200"));
}

#[test]
fn init_writes_a_job_that_doctor_passes_and_that_runs() {
    let world = World::new("", "unused");
    world.run("init").exited(2).said("exists already");
    std::fs::remove_file(world.project.join("overbrainer.toml")).unwrap();
    world.write("main.py", "print('hello')");
    world.run("init").exited(0);
    assert!(world.run("doctor").exited(0).stdout.contains("job file"));
    assert!(
        Client::spawn(world.command("doctor").env("RUNPOD_API_KEY", "wrong"))
            .finish()
            .exited(125)
            .stdout
            .contains("FAIL")
    );
    assert!(world.cloud.all_pods().is_empty());
    assert_eq!(world.run("run").exited(0).stdout, "hello\n");
    assert!(world.run("completions bash").exited(0).stdout.contains("--max-cost-usd"));
}

#[test]
fn a_terminal_gets_a_live_line_and_a_pipe_does_not() {
    let world = World::new("max_cost_usd = 2", "sleep 2");
    let mut on_terminal = world.program("script");
    on_terminal
        .args(["-qec", &format!("stty cols 100; '{BINARY}' run"), "/dev/null"])
        .env("TERM", "xterm");
    let screen = Client::spawn(&mut on_terminal).finish().exited(0).stdout;
    assert!(screen.contains("running · ") && screen.contains("of $2.00"), "{screen}");
    assert!(!world.run("run").exited(0).said("  billed ").stderr.contains(['\x1b', '\r']));
}

#[test]
fn a_job_can_checkpoint_through_its_pipeline_and_with_its_workers() {
    let world = World::new("", "python3 train.py | tee log");
    let script = r#"
import multiprocessing, signal, sys, time
worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=(999,), daemon=True)
worker.start()
def save(*_: object) -> None:
    time.sleep(1)
    print("saving; worker lives:", worker.is_alive())
    sys.exit()
signal.signal(signal.SIGTERM, save)
print("waiting")
time.sleep(999)
"#;
    world.write("train.py", script);
    let _client = world.start("run");
    world.run("cancel job").exited(0);
    assert_eq!(world.result("log"), "waiting\nsaving; worker lives: True\n");
}

#[test]
fn a_damaged_store_says_how_to_find_the_pods() {
    let world = World::new("", "true");
    std::fs::create_dir(&world.home).unwrap();
    std::fs::write(world.home.join("runs.db"), "not a database, but long enough to be read as one")
        .unwrap();
    world.run("gc").exited(125).said("may still be billing").said("OVERBRAINER_HOME");
}

#[test]
fn doctor_asks_for_a_runpod_key_only_if_the_job_needs_one() {
    for (keys, code) in [("provider = 'local'", 0), ("", 125)] {
        let world = World::new(keys, "true");
        Client::spawn(world.command("doctor").env_remove("RUNPOD_API_KEY")).finish().exited(code);
    }
}

#[test]
fn offers_for_several_nodes_name_their_data_center_and_a_dry_run_says_what_the_money_buys() {
    let world = World::new("gpu = 'H100 PCIe:8'\nnodes = 2\nmax_cost_usd = 2", "true");
    let offers = world.run("offers --gpu A40 --nodes 2").exited(0).stdout;
    assert!(offers.contains("NVIDIA A40 in EU-RO-1") && offers.contains("NVIDIA A40 in US-KS-2"));
    let plan = world.run("run --dry-run").exited(0).stdout;
    assert!(plan.contains("$2.00; the limits allow 2m 35s at $46.26/h in all"), "{plan}");
}
