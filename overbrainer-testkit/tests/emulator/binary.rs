use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::{PATIENCE, curl, order};

#[track_caller]
fn eventually(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "timed out");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Starts the binary and a pod that holds a lock on a file in a volume for as long as it lives.
fn start_with_pod() -> (Child, PathBuf) {
    let mut child = Command::new(env!("CARGO_BIN_EXE_overbrainer-emulator"))
        .args(["--volume", "vol"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut exports = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let url = exports.next().unwrap().replace("export OVERBRAINER_RUNPOD_URL=", "");
    let key = exports.next().unwrap().replace("export RUNPOD_API_KEY=", "");
    let event = BufReader::new(child.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
    let volume = PathBuf::from(event.replace("volume vol is ", ""));
    let body = order(json!({
        "cmd": ["flock", "/v/lock", "sh", "-c", "touch /v/ready; sleep 600"],
        "mounts": {"network": [{"volumeId": "vol", "path": "/v"}]},
    }));
    assert_eq!(curl(&format!("{url}/pods"), &key, "POST", Some(&body), &[]).status, 201);
    eventually(|| volume.join("ready").exists());
    (child, volume)
}

#[test]
fn sigterm_removes_the_pods_and_prints_the_bill() {
    let (mut child, volume) = start_with_pod();
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    let mut events = String::new();
    child.stderr.take().unwrap().read_to_string(&mut events).unwrap();
    assert!(child.wait().unwrap().success());
    assert!(events.contains("terminate pod") && events.contains("pretend bill: $0."), "{events}");
    assert!(!volume.exists());
}

#[test]
fn nothing_outlives_a_killed_emulator() {
    let (mut child, volume) = start_with_pod();
    let folder = volume.parent().unwrap();
    assert!(
        !std::fs::read_to_string("/proc/self/mountinfo")
            .unwrap()
            .contains(folder.to_str().unwrap())
    );
    let lock = std::fs::File::open(volume.join("lock")).unwrap();
    assert!(lock.try_lock().is_err());
    child.kill().unwrap();
    child.wait().unwrap();
    eventually(|| lock.try_lock().is_ok() && !folder.exists());
}
