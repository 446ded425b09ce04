//! The checks of a transport that act while a command runs.

use anyhow::{Context, Result, bail, ensure};
use overbrainer_core::{Streams, Terminal, TransportError};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, duplex, sink};
use tokio::sync::watch;
use tokio::time::Instant;

use super::pod::Pod;
use super::transport::SILENCE;
use super::trial::{Moot, Trial};

/// Says that it runs, and then nothing. Where a pod is only a folder, it ends with that.
const WAIT: &str = r#"echo running
    while [ -d "$OB_SCRATCH" ]; do sleep 0.2 2>/dev/null || sleep 1; done; exit 7"#;

/// Our end of a running command's input and output.
struct Line<'a> {
    trial: &'a Trial<'a>,
    input: DuplexStream,
    output: BufReader<DuplexStream>,
}

impl Line<'_> {
    async fn expect(&mut self, expected: &str) -> Result<()> {
        self.trial.awaiting(format_args!("the line {expected:?} has not arrived"));
        let mut line = String::new();
        self.output.read_line(&mut line).await?;
        ensure!(line.trim_end() == expected, "the command printed {line:?}, and not {expected:?}");
        self.trial.awaiting("`exec` has not returned");
        Ok(())
    }
}

/// Runs `script` beside `talk`, and returns how `exec` ended. The input stays open.
async fn converse(
    trial: &Trial<'_>,
    pod: &Pod,
    script: &str,
    terminal: Option<Terminal>,
    talk: impl AsyncFnOnce(&mut Line<'_>) -> Result<()>,
) -> Result<Result<i32, TransportError>> {
    let ((input, mut their_input), (output, mut their_output)) = (duplex(4096), duplex(4096));
    let mut line = Line { trial, input, output: BufReader::new(output) };
    let (mut link, command) = (pod.connect(trial).await?, pod.command(script));
    let run = async move {
        let (input, output) = (&mut their_input, &mut their_output);
        let streams = Streams { input, output, errors: &mut sink(), terminal };
        Ok(link.exec(&command, streams).await)
    };
    Ok(tokio::try_join!(run, talk(&mut line))?.0)
}

pub(super) async fn streaming(trial: &Trial<'_>, pod: &Pod) -> Result<()> {
    let script = r#"echo ready; read -r word; echo "got $word"; read -r word; echo "got $word""#;
    let talk = async |line: &mut Line<'_>| {
        line.expect("ready").await?;
        for word in ["one", "two"] {
            line.input.write_all(format!("{word}\n").as_bytes()).await?;
            line.expect(&format!("got {word}")).await?;
        }
        Ok(())
    };
    converse(trial, pod, script, None, talk).await??;
    Ok(())
}

pub(super) async fn terminal(trial: &Trial<'_>, pod: &Pod, resize: bool) -> Result<()> {
    let stty = pod.sh(&mut *pod.connect(trial).await?, "command -v stty; :").await?;
    ensure!(!stty.is_empty(), Moot("the pod has no stty"));
    // A size may arrive a moment after the command has started.
    let mut script = r#"sized() {
          until [ "$(stty size 2>&1)" = "$2 $1" ]; do [ -d "$OB_SCRATCH" ] || exit; sleep 0.1; done
          echo "$1 columns, $2 rows"
        }
        if [ -t 0 ] && [ -t 1 ]; then echo "a terminal of kind $TERM"; else echo no terminal; exit; fi
        sized 97 31"#
        .to_owned();
    if resize {
        script += "; sized 120 40";
    }
    let (sizes, size) = watch::channel((97, 31));
    let talk = async |line: &mut Line<'_>| {
        line.expect("a terminal of kind vt220").await?;
        line.expect("97 columns, 31 rows").await?;
        if resize {
            sizes.send_replace((120, 40));
            line.expect("120 columns, 40 rows").await?;
        }
        Ok(())
    };
    let terminal = Some(Terminal { kind: "vt220".into(), size });
    let code = converse(trial, pod, &format!("{script}; exit 5"), terminal, talk).await??;
    ensure!(code == 5, "`exit 5` on a terminal gave {code}");
    Ok(())
}

pub(super) async fn broken_link(trial: &Trial<'_>, pod: &Pod) -> Result<()> {
    let cut = trial.suite.cut.as_ref().context(Moot("`Suite::cut_link_with` was not used"))?;
    let mut cut_at = Instant::now();
    let talk = async |line: &mut Line<'_>| {
        line.expect("running").await?;
        cut();
        cut_at = Instant::now();
        Ok(())
    };
    match converse(trial, pod, WAIT, None, talk).await? {
        Ok(code) => bail!("a lost connection gave the exit code {code}"),
        Err(_) => ensure!(cut_at.elapsed() <= SILENCE, "it failed after {:.0?}", cut_at.elapsed()),
    }
    Ok(())
}

pub(super) async fn lost_pod(trial: &Trial<'_>, pod: &Pod) -> Result<()> {
    pod.vacate_volume(trial).await?;
    let talk = async |line: &mut Line<'_>| {
        line.expect("running").await?;
        trial.delete(&pod.id).await
    };
    match converse(trial, pod, WAIT, None, talk).await? {
        // The command's own end, or the signal that the deletion sent it.
        Err(_) | Ok(7 | 129..=159) => Ok(()),
        Ok(code) => bail!("a command that was cut off gave the exit code {code}"),
    }
}
