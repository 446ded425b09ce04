use std::io::Write;
use std::ops::Deref;
use std::process::{Command, Stdio};
use std::time::Duration;

use overbrainer_testkit::emulator::{Config, Emulator, PodView};
use serde_json::{Value, json};

pub const PATIENCE: Duration = Duration::from_secs(60);

/// A response. The status is 0 if there was none.
pub struct Answer {
    pub status: u16,
    pub head: String,
    pub text: String,
    pub json: Value,
}

pub fn curl(url: &str, key: &str, method: &str, body: Option<&Value>, extra: &[&str]) -> Answer {
    let mut command = Command::new("curl");
    command.args(["-qsi", "--noproxy", "*", "-A", "testkit/1", "-H", "Expect:", "-X", method, url]);
    command.args(["-H", &format!("Authorization: Bearer {key}")]).args(extra);
    if body.is_some() {
        command.args(["--json", "@-"]);
    }
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child
        .stdin
        .take()
        .unwrap()
        .write_all(body.map(Value::to_string).unwrap_or_default().as_bytes())
        .unwrap();
    let output = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    let (head, text) = output.split_once("\r\n\r\n").unwrap_or_default();
    Answer {
        status: head.split(' ').nth(1).map_or(0, |status| status.parse().unwrap()),
        head: head.to_owned(),
        text: text.to_owned(),
        json: serde_json::from_str(text).unwrap_or_default(),
    }
}

/// A valid create body, with `changes` laid over it. A null removes its field.
pub fn order(changes: Value) -> Value {
    let mut body = json!({"name": "test", "image": "ubuntu", "gpu": {"id": "NVIDIA A40"}});
    let fields = body.as_object_mut().unwrap();
    fields.extend(changes.as_object().unwrap().clone());
    fields.retain(|_, value| !value.is_null());
    body
}

pub fn with_disk() -> Value {
    json!({"mounts": {"persistent": {"size": 10, "path": "/workspace"}}})
}

pub struct Cloud(Emulator);

impl Deref for Cloud {
    type Target = Emulator;

    fn deref(&self) -> &Emulator {
        &self.0
    }
}

impl Cloud {
    pub fn new() -> Self {
        Self::with(Config::default())
    }

    pub fn with(config: Config) -> Self {
        Self(Emulator::start(config).unwrap())
    }

    pub fn call(&self, method: &str, path: &str, body: Option<&Value>) -> Answer {
        curl(&format!("{}{path}", self.url()), self.api_key(), method, body, &[])
    }

    pub fn get(&self, path: &str) -> Answer {
        self.call("GET", path, None)
    }

    pub fn create(&self, changes: Value) -> Answer {
        self.call("POST", "/pods", Some(&order(changes)))
    }

    pub fn act(&self, id: &str, action: &str) -> Answer {
        self.call("POST", &format!("/pods/{id}/action"), Some(&json!({"action": action})))
    }

    pub fn rent(&self, changes: Value) -> String {
        let answer = self.create(changes);
        assert_eq!(answer.status, 201, "{}", answer.text);
        answer.json["id"].as_str().unwrap().to_owned()
    }

    /// Rents a pod and waits for its container.
    pub fn boot(&self, changes: Value) -> String {
        let id = self.rent(changes);
        self.until(&id, |pod| pod.container_starts > 0);
        id
    }

    #[track_caller]
    pub fn until(&self, id: &str, condition: impl Fn(&PodView) -> bool) -> PodView {
        self.wait_until("the pod is as expected", PATIENCE, |emulator| {
            condition(&emulator.pod(id).unwrap())
        });
        self.pod(id).unwrap()
    }

    /// What a script prints in the pod. It must succeed.
    #[track_caller]
    pub fn sh(&self, id: &str, script: &str) -> String {
        let output = self.exec(id, script).unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
    }

    /// The status that the pod's own key gets for a request from inside.
    pub fn call_from_pod(&self, id: &str, path: &str, options: &str) -> String {
        let curl = r#"curl -s -o /tmp/reply -w '%{http_code}' -A pod/1 -H "Authorization: Bearer $RUNPOD_API_KEY""#;
        self.sh(id, &format!("{curl} {options} {}{path}", self.url()))
    }
}
