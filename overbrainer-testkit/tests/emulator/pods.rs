use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use overbrainer_testkit::emulator::{Actor, PodStatus};
use serde_json::json;

use crate::support::{Cloud, PATIENCE, with_disk};

#[test]
fn the_command_is_process_one_in_a_clean_container() {
    let cloud = Cloud::new();
    let script = r#"echo "$$ $K $IMAGE_NAME $RUNPOD_GPU_COUNT ${CARGO-clean} $(image-tool)" >&2; exec sleep 600"#;
    let gpu = json!({"id": "NVIDIA A40", "count": 2});
    let id = cloud
        .boot(json!({"entrypoint": ["sh", "-c"], "cmd": [script], "env": {"K": "v"}, "gpu": gpu}));
    assert_eq!(
        cloud.until(&id, |pod| !pod.container_log.is_empty()).container_log,
        "1 v ubuntu 2 clean image-tool ok\n"
    );
    assert_eq!(cloud.sh(&id, "find /root /tmp /run /home /dev/shm -mindepth 1"), "");
    assert_eq!(cloud.sh(&id, "tail -n +2 /proc/net/route"), "");
    assert_eq!(cloud.sh(&id, "ls /proc/$$/fd; :"), "0\n1\n2");
    let query = "nvidia-smi --query-gpu=utilization.gpu --format=csv,noheader,nounits";
    assert_eq!(
        cloud.sh(&id, &format!("{query}; echo 97 >/tmp/gpu-utilization; {query}")),
        "0\n0\n97\n97"
    );
}

#[test]
fn a_pod_key_deletes_its_own_pod_and_sees_nothing_else() {
    let cloud = Cloud::new();
    let other = cloud.add_foreign_pod("other", &[]).unwrap();
    let id = cloud.boot(with_disk());
    let disk = cloud.pod(&id).unwrap().disk.unwrap();
    cloud.faults(|faults| faults.key_expired = true);
    assert_eq!(cloud.call_from_pod(&id, "/pods", ""), "403");
    assert_eq!(cloud.call_from_pod(&id, &format!("/pods/{other}"), "-X DELETE"), "404");
    let delete = format!(
        r#"curl -A pod/1 -X DELETE -H "Authorization: Bearer $RUNPOD_API_KEY" {}/pods/$RUNPOD_POD_ID"#,
        cloud.url()
    );
    cloud.exec(&id, &delete).unwrap();
    assert_eq!(
        cloud.until(&id, |pod| pod.status == PodStatus::Terminated).ended_by,
        Some(Actor::PodKey)
    );
    cloud.wait_until("the disk is erased", PATIENCE, |_| !disk.exists());
}

#[test]
fn a_restart_keeps_all_files_and_a_stop_only_the_persistent_disk() {
    let cloud = Cloud::new();
    let id = cloud.boot(with_disk());
    let left = "for f in /dev/shm/a /root/a /workspace/a; do [ ! -e $f ] || echo $f; done";
    cloud.sh(&id, "touch /dev/shm/a /root/a /workspace/a");
    cloud.restart_container(&id).unwrap();
    cloud.until(&id, |pod| pod.container_starts == 2);
    assert_eq!(cloud.sh(&id, left), "/root/a\n/workspace/a");

    assert_eq!(cloud.act(&id, "stop").json["status"], "EXITED");
    assert!(cloud.exec(&id, "true").is_err());
    assert_eq!(cloud.act(&id, "start").json["status"], "RUNNING");
    assert_eq!(cloud.until(&id, |pod| pod.container_starts == 3).starts, 2);
    assert_eq!(cloud.sh(&id, left), "/workspace/a");
}

#[test]
fn a_container_that_exits_starts_again() {
    let cloud = Cloud::new();
    let id = cloud.rent(json!({"cmd": ["sh", "-c", "printf x >>/count; cat /count; exit 3"]}));
    let pod = cloud.until(&id, |pod| pod.container_log.starts_with("x\nxx\n"));
    assert!(pod.system_log.contains("exited with code 3"));
}

#[test]
fn a_command_that_does_not_exist_is_named_in_the_system_log() {
    let cloud = Cloud::new();
    cloud.until(&cloud.rent(json!({"cmd": ["nonesuch"]})), |pod| {
        pod.system_log.contains("exec: \"nonesuch\"")
    });
}

#[test]
fn a_network_volume_places_its_pod_and_outlives_it() {
    let cloud = Cloud::new();
    let folder = cloud.add_volume("vol", 50, "US-KS-2").unwrap();
    assert_eq!(cloud.get("/network-volumes/vol").json["dataCenter"], "US-KS-2");
    let id =
        cloud.boot(json!({"mounts": {"network": [{"volumeId": "vol", "path": "/data/sets"}]}}));
    cloud.sh(&id, "echo $RUNPOD_DC_ID $RUNPOD_VOLUME_ID >/data/sets/a");
    cloud.terminate(&id).unwrap();
    assert_eq!(std::fs::read_to_string(folder.join("a")).unwrap(), "US-KS-2 vol\n");
    drop(cloud);
    assert!(!folder.exists());
}

#[test]
fn logs_stream_the_tail_and_then_new_lines() {
    let cloud = Cloud::new();
    let id = cloud.boot(json!({"cmd": ["sh", "-c", "echo one; echo two; exec sleep 600"]}));
    cloud.until(&id, |pod| pod.container_log.contains("two"));
    let mut stream = TcpStream::connect(cloud.url().split('/').nth(2).unwrap()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let headers = format!("User-Agent: testkit/1\r\nAuthorization: Bearer {}", cloud.api_key());
    write!(stream, "GET /v2/pods/{id}/logs?source=container&tail=1 HTTP/1.1\r\n{headers}\r\n\r\n")
        .unwrap();
    let mut events = BufReader::new(stream)
        .lines()
        .map(Result::unwrap)
        .filter(|line| line.starts_with("data: "));
    assert!(events.next().unwrap().contains(r#""line":"two""#));
    cloud.sh(&id, "echo three >/proc/1/fd/1");
    assert!(events.next().unwrap().contains(r#""line":"three""#));
}

#[test]
fn a_bare_image_gets_its_tools_from_apt_unless_it_is_offline() {
    let cloud = Cloud::new();
    let install = "apt-get update -qq && apt-get -o Dpkg::Use-Pty=0 install -y openssh-server curl ca-certificates";
    let id = cloud.boot(json!({"image": "emulator/bare"}));
    cloud.sh(&id, "! command -v sshd && ! command -v curl && ! command -v wget && test ! -e /etc/ssl/certs/ca-certificates.crt");
    cloud.sh(
        &id,
        &format!("{install} && command -v sshd && command -v ssh-keygen && curl --version"),
    );

    let offline = cloud.boot(json!({"image": "emulator/bare-offline"}));
    assert!(
        cloud.sh(&offline, &format!("! ({install}) 2>&1")).contains("Temporary failure resolving")
    );
    cloud.sh(
        &cloud.boot(json!({"image": "emulator/no-zstd"})),
        "! command -v zstd && ! command -v openssl",
    );
}
