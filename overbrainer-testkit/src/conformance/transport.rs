//! The checks of a transport.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::try_join_all;
use overbrainer_core::{Streams, TransportError};
use tokio::io::{AsyncReadExt, duplex, empty, repeat, sink};

use super::pod::{AWKWARD, Output, Pod, exec, quote, shown};
use super::server::Server;
use super::trial::{Look, Moot, Trial};
use super::{Breach, Contract, dialogue, mesh};

/// The 15 s within which a silent link must be noticed, and some room for a busy machine.
pub(super) const SILENCE: Duration = Duration::from_secs(20);

pub(super) async fn check(trial: &Trial<'_>) -> Result<(), Breach> {
    let pod = &trial.rent().await?;
    trial.check(Contract::ExitCode, exit_codes(trial, pod)).await?;
    trial.check(Contract::Outputs, outputs(trial, pod)).await?;
    trial.check(Contract::Bytes, bytes(trial, pod)).await?;
    trial.check(Contract::Streaming, dialogue::streaming(trial, pod)).await?;
    trial.check(Contract::UnreadInput, unread_input(trial, pod)).await?;
    trial.check(Contract::LongCommand, long_command(trial, pod)).await?;
    trial.check(Contract::Dozen, dozen(trial, pod)).await?;
    trial.check(Contract::Background, background(trial, pod)).await?;
    trial.check(Contract::Terminal, dialogue::terminal(trial, pod, false)).await?;
    trial.check(Contract::Resize, dialogue::terminal(trial, pod, true)).await?;
    trial.check(Contract::Forward, forward(trial, pod)).await?;
    trial.check(Contract::Stranger, stranger(trial, pod)).await?;
    trial.check(Contract::Mesh, mesh::functions(trial, pod)).await?;
    trial.check(Contract::BrokenLink, dialogue::broken_link(trial, pod)).await?;
    trial.check(Contract::LostPod, dialogue::lost_pod(trial, pod)).await
}

/// Bytes of every value, the same each time.
pub(super) fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

pub(super) fn same_bytes(what: &str, found: &[u8], sent: &[u8]) -> Result<()> {
    ensure!(
        found == sent,
        "{what} has {} bytes for the {} that were sent, of which the first {} are right",
        found.len(),
        sent.len(),
        found.iter().zip(sent).take_while(|(a, b)| a == b).count()
    );
    Ok(())
}

async fn exit_codes(trial: &Trial<'_>, pod: &Pod) -> Result<()> {
    let mut link = pod.connect(trial).await?;
    for (command, expected) in [
        ("true", 0),
        ("false", 1),
        ("echo a | grep -q a && exit $((3 + 4))", 7),
        ("overbrainer-no-such-program", 127),
        ("exit 255", 255),
        ("true", 0),
    ] {
        let ended = exec(&mut *link, command, empty()).await;
        let code = ended.with_context(|| format!("`{command}` failed"))?.code;
        ensure!(code == expected, "`{command}` gave {code}, and not {expected}");
    }
    let killed = exec(&mut *link, "kill -s KILL $$", empty()).await;
    ensure!(!killed.is_ok_and(|ended| ended.code == 0), "a command that was killed gave 0");
    Ok(())
}

async fn outputs(trial: &Trial<'_>, pod: &Pod) -> Result<()> {
    let command = "echo one; echo two >&2; printf three; printf four >&2; exit 1";
    let Output { output, errors, .. } =
        exec(&mut *pod.connect(trial).await?, command, empty()).await?;
    ensure!(
        output == b"one\nthree" && errors == b"two\nfour",
        "`{command}` gave the output {} and the errors {}",
        shown(&output),
        shown(&errors)
    );
    Ok(())
}

async fn bytes(trial: &Trial<'_>, pod: &Pod) -> Result<()> {
    trial.awaiting("`cat` has not ended: its input may never have been closed");
    let mut link = pod.connect(trial).await?;
    // The last is more than the buffers and windows on the way hold, so both ways must flow at once.
    for length in [0, 1, 12 << 20] {
        let input = noise(length);
        let Output { output, .. } = exec(&mut *link, "cat", input.as_slice()).await?;
        same_bytes("the output of `cat`", &output, &input)?;
    }
    let input = noise(1 << 20);
    let Output { errors, .. } = exec(&mut *link, "cat >&2", input.as_slice()).await?;
    same_bytes("the standard error of `cat >&2`", &errors, &input)?;
    let Output { output, .. } = exec(&mut *link, "wc -c", input.as_slice()).await?;
    let counted = String::from_utf8_lossy(&output).trim().parse();
    ensure!(counted == Ok(input.len()), "`wc -c` printed {} after its input", shown(&output));
    Ok(())
}

async fn unread_input(trial: &Trial<'_>, pod: &Pod) -> Result<()> {
    const COMMAND: &str = "echo done; exit 3";
    let mut link = pod.connect(trial).await?;
    let (_open, silent) = duplex(1);
    trial.awaiting("`exec` still waits for an input that stays open");
    let first = exec(&mut *link, COMMAND, silent).await.context("with an input that stays open")?;
    trial.awaiting("`exec` still sends an input that has no end");
    let second = exec(&mut *link, COMMAND, repeat(b'x')).await.context("with an endless input")?;
    for Output { code, output, .. } in [first, second] {
        ensure!(code == 3 && output == b"done\n", "`{COMMAND}` gave {code} and {}", shown(&output));
    }
    Ok(())
}

async fn long_command(trial: &Trial<'_>, pod: &Pod) -> Result<()> {
    let times = 24_000_usize.div_ceil(quote(AWKWARD).len());
    let command = format!("printf %s {}", quote(AWKWARD).repeat(times));
    let Output { output, .. } = exec(&mut *pod.connect(trial).await?, &command, empty()).await?;
    same_bytes("the text in the command", &output, AWKWARD.repeat(times).as_bytes())
}

/// Each command waits for the other eleven, so connections that take turns never end.
async fn dozen(trial: &Trial<'_>, pod: &Pod) -> Result<()> {
    let endpoint = pod.endpoint(trial).await?;
    trial.awaiting("twelve commands have not all been running at one time");
    let meet = async |number| {
        let mut link = trial.suite.transport.connect(&endpoint, &pod.credentials).await?;
        let script = format!(
            r#"true >"$OB_SCRATCH/probe.met.{number}"
            until set -- "$OB_SCRATCH"/probe.met.*; [ $# -eq 12 ]; do
              [ -d "$OB_SCRATCH" ] || exit; sleep 0.1 2>/dev/null || sleep 1
            done; echo {number}"#
        );
        let said = pod.sh(&mut *link, &script).await?;
        ensure!(said == format!("{number}\n"), "connection {number} received {said:?}");
        Ok(())
    };
    try_join_all((0..12).map(meet)).await.map(drop)
}

/// The job's runner is left behind in just this way.
async fn background(trial: &Trial<'_>, pod: &Pod) -> Result<()> {
    const START: &str = r#"cd "$OB_SCRATCH" || exit
        (exec </dev/null >/dev/null 2>&1
          until [ -e probe.go ]; do [ -d "$OB_SCRATCH" ] || exit; sleep 0.1 || sleep 1; done
          true >probe.survived) &"#;
    const ASK: &str = r#"cd "$OB_SCRATCH" && true >probe.go && ls probe.survived 2>/dev/null; :"#;
    trial.awaiting("`exec` still waits for the process in the background");
    pod.sh(&mut *pod.connect(trial).await?, START).await?;
    let mut link = pod.connect(trial).await?;
    let survived = async || {
        Ok(match pod.sh(&mut *link, ASK).await?.is_empty() {
            true => Look::NotYet("the process has given no sign of life".into()),
            false => Look::Done(()),
        })
    };
    trial.until(survived).await
}

async fn forward(trial: &Trial<'_>, pod: &Pod) -> Result<()> {
    const LENGTH: usize = 300_000;
    // Sends back the first bytes that it gets, and closes. Nearly every image has one of the two.
    let with_perl = format!(
        r#"exec perl -MIO::Socket::INET -e '
            $server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:$ARGV[0]", Listen => 1) or die $!;
            $client = $server->accept; read $client, $bytes, {LENGTH}; print $client $bytes' "$1""#
    );
    let with_busybox = format!(r#"exec busybox nc -l -p "$1" -e head -c {LENGTH}"#);
    let mut link = pod.connect(trial).await?;
    let find = "perl -MIO::Socket::INET -e 'print q(perl)' 2>/dev/null || command -v busybox; :";
    let echo = match pod.sh(&mut *link, find).await?.as_str() {
        "perl" => with_perl,
        "" => bail!(Moot("the pod has neither perl nor busybox to listen with")),
        _ => with_busybox,
    };
    let script = format!("echo_server() {{\n{echo}\n}}");
    let server = Server::start(trial, pod, &mut *link, &script, "echo_server").await?;

    trial.awaiting("`forward` has not returned, although the server closes after its answer");
    let (sent, mut output, (_open, silent)) = (noise(LENGTH), Vec::new(), duplex(1));
    let input = &mut sent.as_slice().chain(silent);
    let streams = Streams { input, output: &mut output, errors: &mut sink(), terminal: None };
    link.forward(server.port, streams).await.context("`forward` failed")?;
    same_bytes("the server's echo", &output, &sent)?;
    server.stop(trial, pod).await
}

async fn stranger(trial: &Trial<'_>, pod: &Pod) -> Result<()> {
    let (transport, other) = (&trial.suite.transport, trial.credentials()?);
    let (ours, theirs) = (transport.boot(&pod.credentials)?, transport.boot(&other)?);
    let differs = (ours.script, ours.env) != (theirs.script, theirs.env);
    ensure!(differs, Moot("the transport gives pods no credentials of the run's"));
    match transport.connect(&pod.endpoint(trial).await?, &other).await {
        Err(TransportError::Rejected(_)) => Ok(()),
        Err(error) => bail!("it failed with {error:?}, and not with `Rejected`"),
        Ok(_) => bail!("it connected with the credentials of another run"),
    }
}
