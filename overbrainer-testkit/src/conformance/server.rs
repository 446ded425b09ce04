//! A server that a check runs on a pod.

use anyhow::{Context, Result, ensure};
use overbrainer_core::Connection;

use super::pod::{Output, Pod, exec, shown};
use super::trial::{Look, Trial};

const PORTS: &str = include_str!("ports.sh");

#[derive(Clone, Copy)]
pub(super) struct Server {
    pub port: u16,
    /// `None` if nothing had to listen.
    pub process: Option<u32>,
}

impl Server {
    /// Starts `function PORT`, which `script` defines, and waits until it listens.
    pub async fn start(
        trial: &Trial<'_>,
        pod: &Pod,
        link: &mut dyn Connection,
        script: &str,
        function: &str,
    ) -> Result<Self> {
        trial.awaiting(format_args!("`{function}` does not listen"));
        // Below the ports that systems hand out to clients.
        let script = format!("{script}\n{PORTS}\nserve {} {function}", fastrand::u16(20000..30000));
        // As input, since it may hold keys and any process can read a command line.
        let command = pod.command(r#"eval "$(cat)""#);
        let Output { code, output, errors } = exec(link, &command, script.as_bytes()).await?;
        ensure!(code == 0, "{}", shown(&[output, errors].concat()));
        let said = String::from_utf8_lossy(&output);
        let (port, process) = said.trim().split_once(' ').context("the server has no port")?;
        let server = Self { port: port.parse()?, process: process.parse().ok() };
        trial.made.borrow_mut().servers.push((pod.clone(), server));
        Ok(server)
    }

    /// Sends it SIGTERM, and waits until its port is closed.
    pub async fn stop(self, trial: &Trial<'_>, pod: &Pod) -> Result<()> {
        let Self { port, process } = self;
        trial.made.borrow_mut().servers.retain(|(at, it)| (&at.id, it.port) != (&pod.id, port));
        let mut link = pod.connect(trial).await?;
        if let Some(process) = process {
            // One that has ended by itself may have left its process id to another program.
            let stop = format!("{PORTS}\n! is_listening {port} || kill -s TERM {process}; :");
            pod.sh(&mut *link, &stop).await?;
        }
        let ask = format!("{PORTS}\nis_listening {port} || echo closed");
        let closed = async || {
            Ok(match pod.sh(&mut *link, &ask).await?.is_empty() {
                true => Look::NotYet("the server still listens after SIGTERM".into()),
                false => Look::Done(()),
            })
        };
        trial.until(closed).await
    }
}
