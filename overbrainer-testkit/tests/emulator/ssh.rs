use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use overbrainer_testkit::emulator::{BootFault, Config, Direction, Link, SshFault};
use serde_json::json;

use crate::support::{Cloud, PATIENCE};

/// A pod with the image's own sshd, and a key for it.
struct Server {
    id: String,
    port: u16,
    keys: tempfile::TempDir,
}

impl Server {
    fn boot(cloud: &Cloud, image: &str) -> Self {
        let keys = tempfile::tempdir().unwrap();
        Command::new("ssh-keygen")
            .args(["-q", "-t", "ed25519", "-N", "", "-f"])
            .arg(keys.path().join("id"))
            .status()
            .unwrap();
        let key = std::fs::read_to_string(keys.path().join("id.pub")).unwrap();
        let id =
            cloud.rent(json!({"image": image, "ports": ["22/tcp"], "env": {"PUBLIC_KEY": key}}));
        let pod = cloud.until(&id, |pod| {
            pod.ssh_port.is_some() && pod.container_log.contains("sshd is listening")
        });
        let server = Self { id, port: pod.ssh_port.unwrap(), keys };
        // sshd goes into the background before it binds its port.
        cloud.wait_until("sshd has bound its port", PATIENCE, |cloud| {
            cloud.exec(&server.id, "test -s /run/sshd.pid").unwrap().status.success()
        });
        server
    }

    fn ssh(&self, arguments: &[&str]) -> Output {
        Command::new("ssh")
            .args([
                "-F/dev/null",
                "-oBatchMode=yes",
                "-oStrictHostKeyChecking=no",
                "-oUserKnownHostsFile=/dev/null",
            ])
            .args(["-oIdentityAgent=none", "-oLogLevel=error", "-p", &self.port.to_string(), "-i"])
            .arg(self.keys.path().join("id"))
            .arg("root@127.0.0.1")
            .args(arguments)
            .stdin(Stdio::null())
            .output()
            .unwrap()
    }

    #[track_caller]
    fn run(&self, arguments: &[&str]) -> String {
        let output = self.ssh(arguments);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    /// The first bytes that the port sends; none if it closes.
    fn greeting(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.connect().take(4).read_to_end(&mut bytes).unwrap();
        bytes
    }
}

/// Whether a connection stays open for a moment with nothing to read.
fn is_silent(mut stream: &TcpStream) -> bool {
    stream.set_read_timeout(Some(Duration::from_millis(300))).unwrap();
    stream.read(&mut [0]).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
}

#[test]
fn a_real_sshd_answers_on_the_published_port_behind_the_link() {
    let link = Link { round_trip: Duration::from_millis(10), bits_per_second: Some(100_000_000) };
    let cloud = Cloud::with(Config { link, ..Config::default() });
    let server = Server::boot(&cloud, "ubuntu");
    assert_eq!(
        cloud.get(&format!("/pods/{}", server.id)).json["ssh"]["direct"]["port"],
        server.port
    );
    assert!(cloud.get("/pods").json["pods"][0]["ssh"]["direct"].is_null());
    assert_eq!(
        server.run(&["echo ${RUNPOD_POD_ID-unset}; grep -ac RUNPOD_POD_ID /proc/1/environ"]),
        "unset\n1\n"
    );
    assert!(server.run(&["-tt", "tty"]).contains("/dev/pts/0"));
}

#[test]
fn sshd_works_on_the_odd_images_and_without_chown() {
    let cloud = Cloud::new();
    cloud.faults(|faults| faults.refuse_chown = true);
    let busybox = Server::boot(&cloud, "emulator/busybox");
    assert!(
        busybox
            .run(&["! command -v bash && command -v curl && tar --help 2>&1"])
            .contains("BusyBox")
    );
    let chatty = Server::boot(&cloud, "emulator/chatty");
    assert!(chatty.run(&["touch a; ! chown 1000 a"]).contains("Welcome"));
    chatty.run(&["-tt", "tty"]);
}

#[test]
fn a_published_port_can_lead_astray() {
    let cloud = Cloud::new();
    cloud.faults(|faults| {
        faults.boots =
            vec![BootFault::PortSilent, BootFault::PortGarbage, BootFault::PortWrongServer]
    });
    assert!(is_silent(&Server::boot(&cloud, "ubuntu").connect()));
    assert_eq!(Server::boot(&cloud, "ubuntu").greeting(), b"HTTP");
    let wrong = Server::boot(&cloud, "ubuntu");
    cloud.wait_until("the other server answers", PATIENCE, |_| wrong.greeting() == b"SSH-");
    assert!(String::from_utf8_lossy(&wrong.ssh(&["true"]).stderr).contains("Permission denied"));
}

#[test]
fn counted_link_faults_fire_once() {
    let cloud = Cloud::new();
    let server = Server::boot(&cloud, "ubuntu");
    cloud.ssh_fault(SshFault::Flip(Direction::Down, 1));
    assert_eq!(server.greeting(), [b'S', !b'S', b'H', b'-']);

    cloud.ssh_fault(SshFault::Stall(Direction::Down, 0));
    let stalled = server.connect();
    cloud.wait_until("the stall fires", PATIENCE, |cloud| cloud.ssh_faults_pending() == 0);
    assert!(is_silent(&stalled));

    cloud.ssh_fault(SshFault::Cut(Direction::Down, 100_000));
    let download = ["head -c 1000000 /dev/zero"];
    assert!(!server.ssh(&download).status.success());
    assert_eq!(server.run(&download).len(), 1_000_000);
    assert!(!is_silent(&stalled));
}

#[test]
fn a_silenced_connection_stays_dead_after_the_link_is_restored() {
    let cloud = Cloud::new();
    let server = Server::boot(&cloud, "ubuntu");
    let mut old = server.connect();
    assert!(old.read(&mut [0; 256]).unwrap() > 0);
    cloud.ssh_fault(SshFault::Silence { new_connections_work: false });
    assert!(is_silent(&server.connect()));
    cloud.ssh_fault(SshFault::Restore);
    assert_eq!(server.greeting(), b"SSH-");
    old.write_all(b"SSH-2.0-test\r\n").unwrap();
    assert!(is_silent(&old));

    cloud.ssh_fault(SshFault::Refuse);
    assert_eq!(server.greeting(), b"");
}
