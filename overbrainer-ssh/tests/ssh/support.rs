use std::process::Command;
use std::time::Duration;

use overbrainer_core::{Connection, Endpoint, Streams, Transport, TransportError};
use overbrainer_ssh::Ssh;
use overbrainer_testkit::emulator::{Config, Emulator};
use secrecy::SecretString;
use serde_json::json;

/// What the engine's boot script provides.
const PRELUDE: &str = r#"
OB_SCRATCH='/dev/shm/a scratch'
rm -rf "$OB_SCRATCH" && mkdir -m 700 "$OB_SCRATCH"
ob_install() { apt-get update -qq && apt-get install -y -qq "$@"; }
"#;

pub struct Pod {
    pub cloud: Emulator,
    pub id: String,
    pub credentials: SecretString,
}

impl Pod {
    pub fn new() -> Self {
        Self::boot(Config::default(), "ubuntu", |script| script)
    }

    /// Boots a pod with what `edit` makes of the boot script, and waits for that to end.
    pub fn boot(config: Config, image: &str, edit: impl FnOnce(String) -> String) -> Self {
        let cloud = Emulator::start(config).unwrap();
        let credentials = Ssh.credentials().unwrap();
        let boot = Ssh.boot(&credentials).unwrap();
        let script = format!(
            "{PRELUDE}transport_boot() {{\n{}\n}}\n(transport_boot); echo \"booted: $?\"; sleep 900",
            edit(boot.script)
        );
        let order = json!({
            "name": "test", "image": image, "gpu": {"id": "NVIDIA A40"}, "ports": ["22/tcp"],
            "entrypoint": ["/bin/sh", "-c"], "cmd": [script], "env": boot.env,
        });
        let answer = Command::new("curl")
            .args(["-qs", "--noproxy", "*", "-A", "test/1", "--json", &order.to_string()])
            .args(["-H", &format!("Authorization: Bearer {}", cloud.api_key())])
            .arg(format!("{}/pods", cloud.url()))
            .output()
            .unwrap();
        let id = cloud.pods().pop().unwrap_or_else(|| panic!("{answer:?}")).id;
        let pod = Self { cloud, id, credentials };
        pod.await_boot(1);
        pod
    }

    pub fn await_boot(&self, count: usize) {
        self.cloud.wait_until("the pod has booted", Duration::from_secs(60), |cloud| {
            let pod = cloud.pod(&self.id).unwrap();
            pod.ssh_port.is_some() && pod.container_log.matches("booted: ").count() == count
        });
    }

    pub fn log(&self) -> String {
        self.cloud.pod(&self.id).unwrap().container_log
    }

    pub fn endpoint(&self) -> Endpoint {
        loopback(self.cloud.pod(&self.id).unwrap().ssh_port.unwrap())
    }

    pub async fn connect(&self) -> Box<dyn Connection> {
        let connected = Ssh.connect(&self.endpoint(), &self.credentials).await;
        connected.unwrap_or_else(|error| panic!("{error}\n{}", self.log()))
    }
}

pub fn loopback(port: u16) -> Endpoint {
    Endpoint { host: "127.0.0.1".into(), port, user: "root".into() }
}

/// A command's exit code, output and errors.
pub async fn run(
    connection: &mut Box<dyn Connection>,
    command: &str,
    mut input: &[u8],
) -> Result<(i32, Vec<u8>, Vec<u8>), TransportError> {
    let (mut output, mut errors) = (Vec::new(), Vec::new());
    let streams =
        Streams { input: &mut input, output: &mut output, errors: &mut errors, terminal: None };
    let code = connection.exec(command, streams).await?;
    Ok((code, output, errors))
}

/// What a command prints. It must succeed.
pub async fn say(connection: &mut Box<dyn Connection>, command: &str) -> String {
    let (code, output, errors) = run(connection, command, b"").await.unwrap();
    assert_eq!(code, 0, "{}", String::from_utf8_lossy(&errors));
    String::from_utf8(output).unwrap()
}

pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}
