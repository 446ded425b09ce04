//! Runs a command in a pod.

use std::future::pending;

use kube::api::AttachParams;
use overbrainer_core::kit::compact;
use overbrainer_core::{Streams, Terminal, TransportError};
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::marks::Sieve;
use super::socket::{Receiver, Sender, lost, pass_on, split};
use super::unreached;
use crate::cluster::Api;
use crate::pods::{CONTAINER, PODS, SCRIPT};

const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const STATUS: u8 = 3;
const RESIZE: u8 = 4;
const CLOSE: u8 = 255;

async fn start(
    api: &Api,
    pod: &str,
    words: &[&str],
    tty: bool,
) -> Result<(Sender, Receiver), TransportError> {
    let params = AttachParams::default().container(CONTAINER).stdin(true).stderr(!tty).tty(tty);
    let request = api.ours(PODS).exec(pod, words.iter().copied(), &params);
    let connection = api.upgrade(request).await.map_err(unreached)?;
    if !connection.supports_stream_close() {
        let cause = "its exec cannot end a command's input, which takes Kubernetes 1.30 or later";
        return Err(TransportError::Rejected(api.place.sentence(cause)));
    }
    Ok(split(api, connection))
}

/// The command as one line for `exec.sh`. In the URL it would be too long for many proxies, and
/// would end up in their logs.
fn line(command: &str) -> String {
    format!("'{}'\n", command.replace('\'', r"'\''").replace('\n', "'\"$n\"'"))
}

/// The exit code comes after the output, from the pod itself: the API server's own status cannot
/// tell a command that succeeded from a connection to the node that closed.
pub(super) async fn piped(
    api: &Api,
    pod: &str,
    command: &str,
    Streams { input, output, errors, .. }: Streams<'_>,
) -> Result<i32, TransportError> {
    let (script, nonce) = (compact([include_str!("exec.sh")]), format!("{:x}", fastrand::u128(..)));
    let (sender, mut receiver) =
        start(api, pod, &["/bin/sh", "-c", &script, &nonce], false).await?;
    let (mark, has_exited) = ([b"\xff", nonce.as_bytes()].concat(), Notify::new());
    let sending = async {
        sender.send(STDIN, line(command).as_bytes()).await;
        tokio::select! {
            poured = sender.pour(STDIN, input) => poured?,
            () = has_exited.notified() => {}
        }
        sender.send(CLOSE, &[STDIN]).await;
        pending().await
    };
    let receiving = async {
        let (mut out, mut err) = (Sieve::new(&mark), Sieve::new(&mark));
        let status = loop {
            match receiver.next().await? {
                Some((STDOUT, bytes)) => pass_on(output, &out.sift(&bytes)).await?,
                Some((STDERR, bytes)) => pass_on(errors, &err.sift(&bytes)).await?,
                Some((STATUS, bytes)) => break serde_json::from_slice(&bytes).unwrap_or_default(),
                Some(_) => {}
                None => break Value::Null,
            }
            if out.note.is_some() {
                has_exited.notify_one();
            }
        };
        let code = out.note.and_then(|digits| str::from_utf8(&digits).ok()?.parse().ok());
        pass_on(output, &out.rest()).await?;
        pass_on(errors, &err.rest()).await?;
        code.ok_or_else(|| cut_short(&status))
    };
    tokio::select! {
        failure = sending => failure,
        code = receiving => code,
    }
}

pub(super) async fn on_terminal(
    api: &Api,
    pod: &str,
    command: &str,
    Terminal { kind, mut size }: Terminal,
    Streams { input, output, .. }: Streams<'_>,
) -> Result<i32, TransportError> {
    let script = format!("unset {SCRIPT}; export TERM=\"$0\"; exec /bin/sh -c \"$1\"");
    let (sender, mut receiver) =
        start(api, pod, &["/bin/sh", "-c", &script, &kind, command], true).await?;
    let resizing = async {
        loop {
            let (width, height) = *size.borrow_and_update();
            sender
                .send(RESIZE, json!({"Width": width, "Height": height}).to_string().as_bytes())
                .await;
            if size.changed().await.is_err() {
                return pending().await;
            }
        }
    };
    let receiving = async {
        let status: Value = loop {
            match receiver.next().await? {
                Some((STDOUT, bytes)) => pass_on(output, &bytes).await?,
                Some((STATUS, bytes)) => break serde_json::from_slice(&bytes).unwrap_or_default(),
                Some(_) => {}
                None => break Value::Null,
            }
        };
        let code = status["details"]["causes"][0]["message"].as_str();
        let code = if status["status"] == "Success" { Some("0") } else { code };
        code.and_then(|code| code.parse().ok()).ok_or_else(|| cut_short(&status))
    };
    tokio::select! {
        biased;
        never = resizing => never,
        never = sender.keep_pinging() => never,
        // A terminal has no end of input: to close it would hang the command up.
        Err(error) = sender.pour(STDIN, input) => Err(error),
        code = receiving => code,
    }
}

fn cut_short(status: &Value) -> TransportError {
    lost(
        status["message"]
            .as_str()
            .unwrap_or("the connection was closed")
            .replace(char::is_control, " "),
    )
}
