//! A running `overbrainer` process, and what it printed.

use std::io::Read;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::wait_until;

#[derive(Default, Clone)]
struct Capture(Arc<Mutex<Vec<u8>>>);

impl Capture {
    fn fill(&self, mut from: impl Read + Send + 'static) -> JoinHandle<()> {
        let (to, mut buffer) = (self.clone(), vec![0; 1 << 16]);
        std::thread::spawn(move || {
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                to.0.lock().unwrap().extend(&buffer[..length]);
            }
        })
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock().unwrap()).into_owned()
    }
}

pub struct Client {
    child: Child,
    stdout: Capture,
    stderr: Capture,
    readers: Vec<JoinHandle<()>>,
}

/// `program` in the folder `project`, knowing of nothing but that home folder and that store.
pub fn isolated(program: &str, home: &Path, store: &Path, project: &Path) -> Command {
    let mut command = Command::new(program);
    let kept = ["PATH", "OVERBRAINER_LOG"].map(|name| Some((name, std::env::var_os(name)?)));
    command.env_clear().envs(kept.into_iter().flatten());
    command.env("HOME", home).env("OVERBRAINER_HOME", store).current_dir(project);
    command
}

/// Adds the words of an `overbrainer` command, whose results are to go to `out`.
pub fn with_words(mut command: Command, words: &str, out: &Path) -> Command {
    let words = shlex::split(words).unwrap();
    command.arg(&words[0]);
    if words[0] == "run" || words[0] == "sweep" {
        command.arg("--out").arg(out);
    }
    command.args(&words[1..]);
    command
}

impl Client {
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let (stdout, stderr) = (Capture::default(), Capture::default());
        let readers = vec![
            stdout.fill(child.stdout.take().unwrap()),
            stderr.fill(child.stderr.take().unwrap()),
        ];
        Self { child, stdout, stderr, readers }
    }

    pub fn printed(&self) -> String {
        self.stdout.text() + &self.stderr.text()
    }

    /// Waits until it has printed `text` on either stream.
    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        let has_ended = || self.readers.iter().all(JoinHandle::is_finished);
        wait_until(|| has_ended() || self.printed().contains(text));
        assert!(self.printed().contains(text), "it never printed {text:?}:\n{}", self.printed());
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Ends it as a crash would.
    pub fn kill(self) {}

    #[track_caller]
    pub fn finish(mut self) -> Finished {
        assert!(
            wait_until(|| self.child.try_wait().unwrap().is_some()),
            "it did not end:\n{}",
            self.printed()
        );
        self.readers.drain(..).for_each(|reader| reader.join().unwrap());
        Finished {
            code: self.child.wait().unwrap().code(),
            stdout: self.stdout.text(),
            stderr: self.stderr.text(),
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn exited(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self}");
        self
    }

    #[track_caller]
    pub fn said(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "it did not say {text:?}:\n{self}");
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    pub fn events(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The `reason` of each `deleting` event.
    pub fn delete_reasons(&self) -> Vec<String> {
        let deleting = self.events().into_iter().filter(|event| event["status"] == "deleting");
        deleting.map(|event| event["reason"].as_str().unwrap().into()).collect()
    }
}

impl std::fmt::Display for Finished {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "exit code: {}\n--- stdout\n{}--- stderr\n{}",
            self.code.unwrap_or(-1),
            self.stdout,
            self.stderr
        )
    }
}
