//! `ssh`: a shell on a run's pod, through the run's own transport and keys.

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;

use overbrainer_core::{Engine, Streams, Terminal};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::io::AsyncWriteExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::problem::{BAD_USAGE, FAILED, Outcome, Problem};

/// Passes every key on to the pod, until it is dropped.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> io::Result<Self> {
        let before = tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), OptionalActions::Drain, &self.0);
    }
}

fn terminal() -> io::Result<(Terminal, RawMode)> {
    let measure = || tcgetwinsize(io::stdout()).map_or((80, 24), |size| (size.ws_col, size.ws_row));
    let ((resized, size), mut changes) =
        (watch::channel(measure()), signal(SignalKind::window_change())?);
    tokio::spawn(async move {
        while changes.recv().await.is_some() && resized.send(measure()).is_ok() {}
    });
    Ok((
        Terminal { kind: std::env::var("TERM").unwrap_or("xterm".into()), size },
        RawMode::enter()?,
    ))
}

pub async fn ssh(engine: &Engine, run: &str, node: Option<u32>, words: &[String]) -> Outcome {
    let id = engine.find(run)?;
    super::runs::check_rank(engine, &id, node)?;
    let command = match words {
        [] => None,
        [script] => Some(script.clone()),
        words => Some(
            shlex::try_join(words.iter().map(String::as_str))
                .map_err(|error| Problem::new(BAD_USAGE, error))?,
        ),
    };
    let is_interactive = io::stdin().is_terminal() && io::stdout().is_terminal();
    let (terminal, _raw) =
        is_interactive.then(terminal).transpose().map_err(Problem::failed)?.unzip();
    // As a file, since stdout itself would hold a prompt back until its line ends.
    let stdout =
        std::fs::File::from(io::stdout().as_fd().try_clone_to_owned().map_err(Problem::failed)?);
    let (input, output, errors) =
        (&mut tokio::io::stdin(), &mut tokio::fs::File::from(stdout), &mut tokio::io::stderr());
    let code = engine
        .shell_on(&id, node, command.as_deref(), Streams { input, output, errors, terminal })
        .await;
    let _ = tokio::join!(output.flush(), errors.flush());
    Ok(u8::try_from(code?).unwrap_or(FAILED))
}
