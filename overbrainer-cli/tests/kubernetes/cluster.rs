//! The cluster that all tests share, and a user with a namespace of their own on it.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};

use crate::support::{BINARY, Client, Finished, isolated, wait_until, with_words};

pub const CLAIMS: &str = "persistentvolumeclaims";

const BUSYBOX: &str = "localhost/busybox:test";

/// The key for an image with dash, bash, GNU's tools and Python.
pub const PYTHON: &str = "image = 'localhost/python:test'";

pub struct Cluster {
    folder: PathBuf,
    /// It ends with its input, and so with this process.
    _script: Child,
}

pub static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap().keep();
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts/test-cluster");
    let mut script = Command::new("sh")
        .args(["-c", r#"trap : INT TERM; "$0" start "$1"; rm -rf "$1""#])
        .args([&script, &folder])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut said = String::new();
    BufReader::new(script.stdout.as_mut().unwrap()).read_line(&mut said).unwrap();
    assert_eq!(said, "ready\n", "the cluster did not start");
    Cluster { folder, _script: script }
});

impl Cluster {
    /// Runs the administrator's kubectl.
    pub fn kubectl(&self, words: &str, input: &str) -> Result<String, String> {
        let mut child = Command::new(self.folder.join("kubectl"))
            .args(shlex::split(words).unwrap())
            .env_clear()
            .env("HOME", &self.folder)
            .env("KUBECONFIG", self.folder.join("kubeconfig"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    /// The administrator's kubeconfig, to be changed by [`User::configure`].
    fn kubeconfig(&self) -> Value {
        static TEXT: LazyLock<String> =
            LazyLock::new(|| CLUSTER.kubectl("config view --raw -o json", "").unwrap());
        serde_json::from_str(&TEXT).unwrap()
    }
}

pub struct User {
    pub namespace: String,
    pub root: tempfile::TempDir,
}

impl User {
    /// A project whose job, named `job`, runs `script` with these further keys. Unless they say
    /// otherwise, it has no GPU and a busybox image.
    pub fn new(keys: &str, script: &str) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let namespace = format!("user-{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let user = Self { namespace, root: tempfile::tempdir().unwrap() };
        user.create(
            &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": user.namespace}}),
        );
        assert!(wait_until(|| !user.objects("serviceaccounts").is_empty()));

        let mut kubeconfig = CLUSTER.kubeconfig();
        kubeconfig["contexts"][0]["context"]["namespace"] = user.namespace.as_str().into();
        user.write(".kube/config", kubeconfig.to_string());
        let image = if keys.contains("image =") { "" } else { &format!("image = '{BUSYBOX}'") };
        let gpu = if keys.contains("gpu =") { "" } else { "gpu = 'none'" };
        user.write(
            "project/overbrainer.toml",
            format!("name = 'job'\nprovider = 'kubernetes'\n{image}\n{gpu}\nrun = '''\n{script}\n'''\n{keys}\n"),
        );
        user
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    /// Changes the user's kubeconfig.
    pub fn configure(&self, change: impl FnOnce(&mut Value)) {
        let mut config =
            serde_json::from_slice(&fs::read(self.path(".kube/config")).unwrap()).unwrap();
        change(&mut config);
        self.write(".kube/config", config.to_string());
    }

    pub fn spawn(&self, words: &str) -> Client {
        let command = isolated(BINARY, self.root.path(), &self.path("home"), &self.path("project"));
        Client::spawn(&mut with_words(command, words, &self.path("out")))
    }

    #[track_caller]
    pub fn run(&self, words: &str) -> Finished {
        self.spawn(words).finish()
    }

    /// Starts the job, and waits until it stands at its [`GATE`](crate::support::GATE).
    #[track_caller]
    pub fn start(&self, words: &str) -> Client {
        let client = self.spawn(words);
        client.wait_for("waiting\n");
        client
    }

    #[track_caller]
    pub fn release_job(&self) {
        for pod in self.objects("pods") {
            // The pod may be gone before the command has returned.
            let _ = self.try_kubectl(&format!("exec {} -- touch /tmp/go", name(&pod)));
        }
    }

    /// Asks the pods themselves, since no client follows them.
    #[track_caller]
    pub fn wait_for_jobs_to_end(&self) {
        let wait = "until [ -e /workspace/overbrainer/*/records/exit ]; do sleep 0.2; done";
        for pod in self.objects("pods") {
            self.kubectl(&format!("exec {} -- timeout 150 sh -c '{wait}'", name(&pod)));
        }
    }

    #[track_caller]
    pub fn result(&self, path: &str) -> String {
        fs::read_to_string(self.path("out").join(path)).unwrap()
    }

    pub fn try_kubectl(&self, words: &str) -> Result<String, String> {
        CLUSTER.kubectl(&format!("-n {} {words}", self.namespace), "")
    }

    #[track_caller]
    pub fn kubectl(&self, words: &str) -> String {
        self.try_kubectl(words).unwrap()
    }

    #[track_caller]
    pub fn create(&self, objects: &impl ToString) {
        let words = format!("-n {} create --validate=false -f -", self.namespace);
        CLUSTER.kubectl(&words, &objects.to_string()).unwrap();
    }

    /// The objects of a kind of the core group. It is called in loops, for which kubectl is too heavy.
    #[track_caller]
    pub fn objects(&self, kind: &str) -> Vec<Value> {
        let config = CLUSTER.kubeconfig();
        let text = |path| config.pointer(path).unwrap().as_str().unwrap();
        let (server, token) = (text("/clusters/0/cluster/server"), text("/users/0/user/token"));
        std::thread::sleep(std::time::Duration::from_millis(100));
        let mut curl = Command::new("curl");
        curl.env_clear()
            .args(["-qsS", "--oauth2-bearer", token, "--cacert"])
            .arg(CLUSTER.folder.join("ca.crt"));
        curl.arg(format!("{server}/api/v1/namespaces/{}/{kind}", self.namespace));
        let list: Value = serde_json::from_slice(&curl.output().unwrap().stdout).unwrap();
        list["items"].as_array().unwrap().clone()
    }

    /// The names of all pods and claims.
    #[track_caller]
    pub fn remains(&self) -> Vec<String> {
        let objects = [self.objects("pods"), self.objects(CLAIMS)].concat();
        objects.iter().map(|object| name(object).into()).collect()
    }

    #[track_caller]
    pub fn pod(&self) -> Value {
        self.objects("pods").pop().unwrap()
    }

    /// Waits for a pod to be in one of these phases.
    #[track_caller]
    pub fn wait_for_pod(&self, phases: &[&str]) -> Value {
        let mut found = None;
        wait_until(|| {
            let is_there = |pod: &Value| phases.iter().any(|it| pod["status"]["phase"] == *it);
            found = self.objects("pods").into_iter().find(is_there);
            found.is_some()
        });
        found.unwrap_or_else(|| panic!("{}", self.kubectl("describe pods")))
    }

    #[track_caller]
    pub fn assert_nothing_is_left(&self) {
        assert_eq!(self.remains(), [""; 0]);
    }
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// Someone else's pod, bound to that node.
pub fn neighbour(node: &str, requests: Value) -> Value {
    let container = json!({"name": "main", "image": BUSYBOX, "resources": {"requests": requests, "limits": requests}});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "neighbour"},
        "spec": {"nodeName": node, "containers": [container]}})
}
