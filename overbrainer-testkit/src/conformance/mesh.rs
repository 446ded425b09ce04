//! The checks of how pods reach each other: the transport's functions, and the provider's network.

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::try_join_all;
use jiff::Timestamp;
use overbrainer_core::{CreateError, Node, Offer, conformance as core};
use secrecy::{ExposeSecret, SecretString};
use tokio::time::Instant;

use super::pod::{Output, Pod, exec, quote, shown};
use super::server::Server;
use super::transport::{SILENCE, noise, same_bytes};
use super::trial::{Moot, Trial};

/// The functions of a run's mesh, prepared on a pod.
struct Mesh<'a> {
    trial: &'a Trial<'a>,
    pod: &'a Pod,
    /// Shell text that defines them.
    load: String,
}

impl<'a> Mesh<'a> {
    async fn prepare(
        trial: &'a Trial<'a>,
        pod: &'a Pod,
        credentials: &SecretString,
        folder: &str,
    ) -> Result<Self> {
        let script = trial.suite.transport.mesh(credentials)?;
        let script = script.context(Moot("the transport has no mesh"))?;
        let script = format!("{}\n{}", core::INSTALL, script.expose_secret());
        let folder = format!(r#"OB_MESH="$OB_SCRATCH/{folder}""#);
        let load = format!(r#"{folder}; . "$OB_MESH.sh""#);
        let prepare = format!(
            r#"{folder}; mkdir -m 700 "$OB_MESH" && cat >"$OB_MESH.sh" || exit; {load}; mesh_prepare"#
        );
        trial.awaiting("`mesh_prepare` has not ended");
        let mut link = pod.connect(trial).await?;
        let Output { code, output, errors } =
            exec(&mut *link, &pod.command(&prepare), script.as_bytes()).await?;
        ensure!(code == 0, "`mesh_prepare` failed: {}", shown(&[output, errors].concat()));
        Ok(Self { trial, pod, load })
    }

    async fn listen(&self) -> Result<Server> {
        let mut link = self.pod.connect(self.trial).await?;
        Server::start(self.trial, self.pod, &mut *link, &self.load, "mesh_listen").await
    }

    async fn run(&self, address: &str, port: u16, command: &str, input: &[u8]) -> Result<Output> {
        self.trial.awaiting("`mesh_run` has not ended");
        let call = format!("{}; mesh_run {} {port} {}", self.load, quote(address), quote(command));
        let mut link = self.pod.connect(self.trial).await?;
        Ok(exec(&mut *link, &self.pod.command(&call), input).await?)
    }
}

/// The transport's functions, from a pod to itself.
pub(super) async fn functions(trial: &Trial<'_>, pod: &Pod) -> Result<()> {
    const HERE: &str = "127.0.0.1";
    let mesh = Mesh::prepare(trial, pod, &pod.credentials, "probe.mesh").await?;
    let server = mesh.listen().await?;

    let input = noise(200_000);
    let Output { code, output, errors } =
        mesh.run(HERE, server.port, "cat; exit 7", &input).await?;
    ensure!(code == 7, "`mesh_run` returned {code} for `exit 7`: {}", shown(&errors));
    same_bytes("the output of `cat` under `mesh_run`", &output, &input)?;
    // Pods that share a machine may need no server, and then have no port to guard.
    if server.process.is_none() {
        return server.stop(trial, pod).await;
    }

    let stranger = Mesh::prepare(trial, pod, &trial.credentials()?, "probe.stranger").await?;
    let Output { code, output, .. } = stranger.run(HERE, server.port, "echo in", b"").await?;
    ensure!(code != 0 && output != b"in\n", "`mesh_listen` let a pod of another run in");

    server.stop(trial, pod).await?;
    let began = Instant::now();
    let Output { code, .. } = mesh.run(HERE, server.port, "true", b"").await?;
    ensure!(code != 0, "`mesh_run` returned 0 although nothing listens");
    ensure!(began.elapsed() <= SILENCE, "`mesh_run` took {:.0?} to fail", began.elapsed());
    Ok(())
}

/// A group of two, each of which runs a command on the other.
pub(super) async fn network(trial: &Trial<'_>) -> Result<()> {
    let mut job = trial.suite.guarded_job();
    job.nodes = 2;
    let mut offers = match trial.suite.engine.offers(&job).await {
        Err(overbrainer_core::Error::Provider(error)) if error.is_transient() => bail!(error),
        offers => offers.unwrap_or_default(),
    };
    offers.retain(|offer| offer.network.is_some());
    ensure!(!offers.is_empty(), Moot("no offer for two pods has a network"));
    let credentials = trial.credentials()?;
    ensure!(trial.suite.transport.mesh(&credentials)?.is_some(), Moot("the transport has no mesh"));
    let pods = group(trial, &offers, &credentials).await?;

    let join = async |pod| {
        Pod::booted(pod, trial).await?;
        let address = trial.inspect(&pod.id).await?.and_then(|info| info.address);
        let address = address.context("a reachable pod has no address")?;
        let mesh = Mesh::prepare(trial, pod, &credentials, "probe.mesh").await?;
        anyhow::Ok((mesh.listen().await?, mesh, address))
    };
    let members = try_join_all(pods.iter().map(join)).await?;
    for ((_, from, _), (server, to, address)) in members.iter().zip(members.iter().rev()) {
        let who = to.pod.command(r#"cat "$OB_SCRATCH/pod""#);
        let Output { output, errors, .. } = from.run(address, server.port, &who, b"").await?;
        ensure!(
            output == format!("{}\n", to.pod.request.name).as_bytes(),
            "{address} did not lead to {}: {}",
            to.pod.request.name,
            shown(&[output, errors].concat())
        );
    }
    for (server, mesh, _) in &members {
        server.stop(trial, mesh.pod).await?;
        mesh.pod.vacate_volume(trial).await?;
    }
    disband(trial, &pods).await
}

/// Two pods of the first offer that has capacity for both.
async fn group(
    trial: &Trial<'_>,
    offers: &[Offer],
    credentials: &SecretString,
) -> Result<Vec<Pod>> {
    let mut refusals = Vec::new();
    'offers: for offer in offers {
        let ((group, marker), at, mut pods) = (core::identity(), Timestamp::now(), Vec::new());
        for rank in 0..2 {
            let identity = (format!("{group}-{rank}").as_str().into(), marker.clone());
            let mut request = trial.request(identity, offer, credentials, at)?;
            request.node = Some(Node::new(group.as_str(), rank, 2));
            match trial.create(request, credentials).await {
                Ok((pod, info)) => pods.push(pod.recognise("create", &info).map(|()| pod)?),
                Err(CreateError::NoCapacity(cause)) => {
                    refusals.push(cause);
                    disband(trial, &pods).await?;
                    continue 'offers;
                }
                Err(error) => bail!("`create` failed for rank {rank}: {error}"),
            }
        }
        return Ok(pods);
    }
    bail!("no offer has capacity for two pods: {}", refusals.join("; "))
}

async fn disband(trial: &Trial<'_>, pods: &[Pod]) -> Result<()> {
    try_join_all(pods.iter().map(|pod| trial.delete(&pod.id))).await?;
    try_join_all(pods.iter().map(|pod| trial.see_gone(&pod.id))).await.map(drop)
}
