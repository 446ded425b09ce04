//! `info`, `cost` and `serve`, against the emulator.

#![allow(clippy::unwrap_used)]

mod support;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use overbrainer_testkit::emulator::{CreateAnswer, CreateFault, PodStatus};
use serde_json::{Value, json};

use crate::support::{Client, GATE, World, wait_until};

fn info(world: &World) -> Value {
    world.run("info --json").exited(0).json()
}

/// The job's first output can come before its start is on record.
fn info_when_running(world: &World) -> Value {
    assert!(wait_until(|| world.status()["phase"] == "running"));
    info(world)
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

struct Server {
    _process: Client,
    address: String,
}

impl Server {
    fn start(world: &World) -> Self {
        let process = world.spawn("serve --port 0 --json");
        process.wait_for("}\n");
        let address = process.printed().split('/').nth(2).unwrap().into();
        Self { _process: process, address }
    }

    /// The status, and the whole reply.
    fn ask(&self, request: &str, host: &str) -> (u16, String) {
        let (mut stream, mut reply) = (TcpStream::connect(&self.address).unwrap(), String::new());
        let head = format!("{request} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n");
        stream.write_all(head.as_bytes()).unwrap();
        stream.read_to_string(&mut reply).unwrap();
        (reply[9..12].parse().unwrap(), reply)
    }

    fn get(&self, path: &str) -> String {
        let (status, reply) = self.ask(&format!("GET {path}"), &self.address);
        assert_eq!(status, 200, "{reply}");
        reply.split_once("\r\n\r\n").unwrap().1.into()
    }
}

#[test]
fn info_shows_a_running_job_and_leaves_other_peoples_pods_out_of_the_total() {
    let keys = "gpu = 'A40:2'\ncpus = 4\nmemory = '10GB'\nenv = { NOTE = 'private words' }";
    let world = World::new(keys, GATE);
    world.cloud.add_foreign_pod("theirs", &[]).unwrap();
    let _run = world.start("run");
    let seen = info_when_running(&world);
    let [pod] = &seen["pods"].as_array().unwrap()[..] else { panic!("{seen}") };
    assert_eq!((&pod["state"], &pod["spot"]), (&json!("running"), &json!(false)));
    assert_eq!(pod["jobs"][0]["group"]["name"], "job");
    assert_eq!(pod["requested"], json!({"cpus": 4.0, "memory": 10_000_000_000u64, "gpus": 2}));
    let held = number(&pod["capacity"]["cpus"]) - number(&pod["available"]["cpus"]);
    assert_eq!((held.round(), &pod["available"]["gpus"]), (4.0, &json!(0)));
    assert_eq!(seen["total_per_hour"], world.status()["cost_per_hour"]);
    assert_eq!(seen["foreign_pods"], 1);

    let text = world.run("info").exited(0).stdout;
    assert!(text.contains("NVIDIA A40, on-demand") && text.contains("usable_memory"), "{text}");
    for secret in ["private words", world.cloud.api_key()] {
        assert!(!text.contains(secret) && !seen.to_string().contains(secret));
    }

    world.cloud.faults(|faults| faults.key_expired = true);
    let blind = world.run("info").exited(125).said("what bills at runpod is unknown").stdout;
    assert!(blind.contains("at least") && !blind.contains("No pod"), "{blind}");
}

#[test]
fn a_parked_pod_is_listed_apart_holds_nothing_and_bills_its_storage() {
    let world = World::new("gpu = 'A40'", GATE);
    world.start("run").kill();
    world.cloud.stop(&world.pod().id).unwrap();
    world.wait_for_pod(PodStatus::Stopped);
    let pod = &info(&world)["pods"][0];
    assert_eq!((&pod["state"], &pod["jobs"]), (&json!("parked"), &json!([])));
    assert_eq!(pod["requested"]["gpus"], 0);
    assert!((0.001..number(&pod["price"]) / 10.0).contains(&number(&pod["cost_per_hour"])));
    assert!(world.run("info").stdout.starts_with("Pods that run no user work"));
}

#[test]
fn a_sweep_shows_its_pending_jobs_and_costs_as_one_group() {
    let world = World::new("[matrix]\nTOKEN = ['hush1', 'hush2', 'hush3', 'hush4', 'hush5']", GATE);
    let _sweep = world.spawn("sweep --max-pods 2");
    let running = |job: &&Value| job["state"] == "running";
    assert!(wait_until(|| world.cloud.pods().len() == 2
        && world.status()["jobs"].as_array().unwrap().iter().filter(running).count() == 2));
    let seen = info(&world);
    let pods = seen["pods"].as_array().unwrap();
    assert!(pods[0]["name"].as_str() < pods[1]["name"].as_str());
    assert!(pods.iter().all(|pod| pod["jobs"].as_array().unwrap().len() == 1), "{seen}");
    assert_eq!(seen["pending"].as_array().unwrap().len(), 3);
    assert!(!seen.to_string().contains("hush"));
    assert!(world.run("info").stdout.contains("3 jobs pending without a pod: job #3"));

    let rows = &world.run("cost --json").exited(0).json()["rows"];
    assert_eq!((&rows[0]["key"], &rows[0]["pods"]), (&world.status()["id"], &json!(2)));
    assert_eq!(rows[1], Value::Null);
}

#[test]
fn cost_counts_duplicates_and_stands_beside_the_providers_bill() {
    let world = World::new("gpu = 'A40'", "true");
    assert_eq!(world.run("cost --json").exited(0).json()["total_usd"], 0.0);
    world.cloud.add_foreign_pod("theirs", &[]).unwrap();
    let twins =
        CreateFault { pods: 2, answer: CreateAnswer::Status(500), ..CreateFault::default() };
    world.cloud.faults(|faults| faults.creates.push(twins));
    let began = Instant::now();
    world.run("run").exited(0);
    world.kill_drivers();
    let most = 2.0 * began.elapsed().as_secs_f64() / 3600.0;

    let spent = &world.status()["estimated_spend"];
    for by in ["run", "gpu", "day"] {
        assert_eq!(world.run(&format!("cost --json --by {by}")).json()["total_usd"], *spent);
    }
    let bills = || world.cloud.requests().iter().filter(|r| r.path.contains("billing")).count();
    assert_eq!(bills(), 3);
    let report = world.run("cost --json --since 1d").exited(0).json();
    let ours = &world.cloud.all_pods()[1..];
    let billed = ours.iter().map(|pod| pod.bill.total() as f64 / 1e6).sum::<f64>();
    assert!((number(&report["bills"][0]["usd"]) - billed).abs() < 1e-5, "{billed} {report}");
    assert!(number(spent) > 0.0 && (number(spent) - billed).abs() < most, "{report}");
    assert!(number(&report["bills"][0]["other_usd"]) > 0.0);
    assert_eq!(report["rows"][0]["pods"], 2);
    assert_eq!(world.run("cost --json --since 0s").json()["rows"], json!([]));
    world.run("cost --since soon").exited(2).said("such as");

    world.cloud.faults(|faults| faults.key_expired = true);
    let text = world.run("cost --by gpu").exited(0).said("the bill of runpod is unknown").stdout;
    assert!(text.contains("NVIDIA A40") && text.contains("Total: $0.0"), "{text}");
}

#[test]
fn the_server_answers_only_gets_for_loopback_and_spares_the_provider() {
    let world = World::new("", "true");
    let (server, began) = (Server::start(&world), Instant::now());
    for host in ["example.com", "localhost.example.com", "example.com@localhost", ""] {
        assert_eq!(server.ask("GET /info", host).0, 403, "{host}");
    }
    assert_eq!(server.ask("POST /info", "localhost").0, 405);
    assert_eq!(server.ask("GET /runs.db", "localhost").0, 404);
    assert!(world.cloud.requests().is_empty());
    assert!(server.ask("GET /", "localhost:80").1.contains("policy: default-src 'none'"));
    for path in ["/", "/info", "/metrics"].repeat(5) {
        server.get(path);
    }
    assert!(world.cloud.requests().len() as u64 <= 1 + began.elapsed().as_secs() / 10);
    let port = server.address.rsplit(':').next().unwrap();
    world.run(&format!("serve --port {port}")).exited(125).said("--port");
}

#[test]
fn the_server_counts_from_the_store_and_a_hostile_name_stays_text() {
    let world = World::new("gpu = ['L40S', 'A40']", GATE);
    world.cloud.faults(|faults| {
        faults.sold_out = vec!["NVIDIA L40S".into()];
        faults.stale_catalog = true;
    });
    world.run("run -- true").exited(0);
    let marker = "<script>\"\\\n:x";
    let name = "overbrainer-<script>\"\\\n-1";
    world.cloud.add_foreign_pod(name, &[("OVERBRAINER_MARKER", marker)]).unwrap();

    let server = Server::start(&world);
    let served: Value = serde_json::from_str(&server.get("/info")).unwrap();
    assert_eq!(
        (&served["pods"], &served["pods"][0]["name"]),
        (&info(&world)["pods"], &json!(name))
    );
    let page = server.get("/");
    assert!(page.contains("&lt;script&gt;&quot;") && !page.contains("<script"), "{page}");
    let metrics = server.get("/metrics");
    for line in [
        r#"overbrainer_pod_deletes_total{reason="retrieved"} 1"#,
        r#"overbrainer_failed_starts_total{gpu_type="NVIDIA L40S"} 1"#,
        r#"overbrainer_pods{state="unrecorded"} 1"#,
        r#"overbrainer_pods{state="running"} 0"#,
        r#"pod="overbrainer-<script>\"\\\n-1""#,
        "overbrainer_spend_rate_usd_per_hour 0.",
    ] {
        assert!(metrics.contains(line), "{line} is not in\n{metrics}");
    }
}
