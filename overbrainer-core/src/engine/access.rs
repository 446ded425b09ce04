//! The user's own ways into a pod: a shell, and forwarded ports.

use std::convert::Infallible;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::{Engine, Error};
use crate::contract::{PodState, Streams, TransportError};
use crate::ids::RunId;
use crate::remote::link::Link;
use crate::remote::workload::Target;
use crate::remote::{Dialer, greet};
use crate::units::elapsed;

impl Engine {
    /// Runs a shell command on a run's pod, or else an interactive shell, in the job's folder and
    /// the image's environment. Returns its exit code. Of several pods, it is the launcher's, or else
    /// the first.
    pub async fn shell(
        &self,
        run: &RunId,
        command: Option<&str>,
        streams: Streams<'_>,
    ) -> Result<i32, Error> {
        self.shell_on(run, None, command, streams).await
    }

    /// [`shell`](Self::shell), on the node of that rank if one is given.
    pub async fn shell_on(
        &self,
        run: &RunId,
        node: Option<u32>,
        command: Option<&str>,
        streams: Streams<'_>,
    ) -> Result<i32, Error> {
        let (link, target) = self.reach(run, node, true).await?;
        greet(&link, &target)
            .await
            .map_err(|fault| TransportError::Unreachable(fault.to_string()))?;
        let command = link.command(&["shell", command.unwrap_or_default()]);
        Ok(link.take().await?.exec(&command, streams).await?)
    }

    /// Leads each connection to `listener` to `port` on a run's pod, until the future is dropped.
    /// While the pod or its port does not answer, connections are closed.
    pub async fn forward(&self, run: &RunId, listener: TcpListener, port: u16) -> Infallible {
        let mut connections = JoinSet::new();
        loop {
            while connections.try_join_next().is_some() {}
            let Ok((socket, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let (engine, run) = (self.clone(), run.clone());
            connections.spawn(async move {
                if let Err(error) = engine.carry(&run, socket, port).await {
                    tracing::debug!(%error, port, "a forwarded connection failed");
                }
            });
        }
    }

    async fn carry(&self, run: &RunId, mut socket: TcpStream, port: u16) -> Result<(), Error> {
        let _ = socket.set_nodelay(true);
        let (link, _) = self.reach(run, None, false).await?;
        let (input, output) = &mut socket.split();
        let streams = Streams { input, output, errors: &mut tokio::io::sink(), terminal: None };
        Ok(link.take().await?.forward(port, streams).await?)
    }

    /// Where the run's pod is. A driver keeps that on record; with `ask`, so that it also holds
    /// without one, the provider's word comes first.
    async fn reach(
        &self,
        run: &RunId,
        rank: Option<u32>,
        ask: bool,
    ) -> Result<(Link, Target), Error> {
        let record = self.record(run)?;
        let backend = self.backend(&record.heading.provider)?;
        let absent = || Error::NoPod(run.clone());
        let node = record.state.node(rank).ok_or_else(absent)?;
        let pod = node.pod().ok_or_else(absent)?;
        let seen = if ask { backend.provider.inspect(&pod.id).await.ok() } else { None };
        let endpoint = match seen.map(|info| info.map(|info| info.state)) {
            Some(Some(PodState::Reachable(endpoint))) => endpoint,
            Some(_) => return Err(absent()),
            None => pod.endpoint.clone().ok_or_else(absent)?,
        };
        let site = backend.provider.site(node.home().unwrap_or(&pod.intent.name));
        let dialer = Dialer {
            transport: backend.transport.clone(),
            credentials: record.credentials.clone(),
        };
        let link = dialer.link(endpoint.clone(), &site, Default::default());
        Ok((
            link,
            Target {
                endpoint,
                site,
                on_volume: false,
                slots: pod.intent.offer.slots(),
                age: elapsed(pod.intent.at, self.clock.now()),
                prove: false,
            },
        ))
    }
}
