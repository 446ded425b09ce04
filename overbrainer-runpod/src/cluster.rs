//! Instant Clusters. One call makes all the members, with one command and one environment.

use std::time::Duration;

use futures_util::future::try_join_all;
use overbrainer_core::kit::quote;
use overbrainer_core::{CreateError, Node, PodInfo, PodRequest, ProviderError};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout_at};

use crate::api::Api;
use crate::create::{container, made, post};
use crate::order::Order;
use crate::pod::{self, GROUP, member_name};
use crate::reply::{items, unreadable};

const DOING: &str = "create a cluster";

/// The variable in which `cluster.sh` finds the user's key.
const KEY: &str = "OB_RUNPOD_KEY";

/// How long a create call waits for ranks. The engine allows two minutes for the whole of it.
const PATIENCE: Duration = Duration::from_secs(90);

/// The one size of node that Runpod documents.
const USUAL_GPUS: u32 = 8;

/// Makes the cluster if the request is its lead's, and gives the member that it asks for.
pub(crate) async fn create(
    api: &Api,
    request: &PodRequest,
    order: &Order,
    secret: &str,
) -> Result<PodInfo, CreateError> {
    let name = &request.name;
    let is_named_so = |node: &&Node| member_name(&node.group, node.rank) == name.as_str();
    let node = request.node.as_ref().filter(is_named_so).ok_or_else(|| {
        let text = format!("Runpod cannot add pod {name} to an Instant Cluster");
        CreateError::Refused(ProviderError::Refused(text))
    })?;
    let deadline = Instant::now() + PATIENCE;
    if !node.is_lead {
        let found = wait(deadline, || find(api, request, node)).await;
        return found.map_err(|cause| {
            CreateError::NoCapacity(format!("Runpod shows no pod {name} in its cluster{cause}"))
        });
    }

    let id = make(api, request, order, node, secret).await?;
    // With every rank given out, the other calls need not wait, and none has to clean up.
    let ranked = || async {
        let members = members(api, &id).await?;
        let of_rank =
            |rank| members.iter().find(|pod| pod.name.as_str() == member_name(&node.group, rank));
        let is_whole = (0..node.count).all(|rank| of_rank(rank).is_some());
        Ok(of_rank(node.rank).filter(|_| is_whole).cloned())
    };
    let cause = match wait(deadline, ranked).await {
        Ok(pod) => return Ok(pod),
        Err(cause) => cause,
    };
    let fate = match delete(api, &id).await {
        Ok(()) => "it was deleted".into(),
        Err(error) => format!("it may still bill: {error}"),
    };
    // Either way it has billed, so the engine must not take it that nothing was made.
    Err(CreateError::OutcomeUnknown(format!(
        "Runpod did not rank the pods of cluster {id} in time{cause}; {fate}"
    )))
}

/// Sends the create call, and gives the cluster's id.
async fn make(
    api: &Api,
    request: &PodRequest,
    order: &Order,
    node: &Node,
    secret: &str,
) -> Result<String, CreateError> {
    let (kind, gpus) = (&request.offer.gpu_type, request.offer.gpus().map_or(0, |gpus| gpus.count));
    let compute = json!({"gpuTypeId": kind, "gpuCountPerPod": gpus, "podCount": node.count});
    let own = json!({"name": node.group, "type": "TRAINING", "compute": compute});
    let mut body = container(api, request, order, own);
    body["cmd"] = json!([command(request, node)]);
    let env = &mut body["env"];
    env[GROUP] = json!(node.group);
    env[KEY] = json!(format!("{{{{ RUNPOD_SECRET_{secret} }}}}"));
    if env["NCCL_SOCKET_IFNAME"].is_null() {
        env["NCCL_SOCKET_IFNAME"] = json!("ens1");
    }
    let reply = post(api, "clusters", body).await?;
    match made(&reply, DOING) {
        Ok(cluster) => pod::text(&cluster["id"])
            .map(Into::into)
            .ok_or_else(|| CreateError::OutcomeUnknown(unreadable(DOING).to_string())),
        Err(CreateError::NoCapacity(text)) if gpus != USUAL_GPUS => Err(CreateError::NoCapacity(
            format!("{text} (it sells clusters with {USUAL_GPUS} GPUs a node)"),
        )),
        Err(error) => Err(error),
    }
}

/// The lead's script and variables, under the name of whichever member runs them.
fn command(request: &PodRequest, node: &Node) -> String {
    let lead = request.name.as_str();
    let word = |text: &str| Vec::from_iter(text.split(lead).map(quote)).join("\"$member\"");
    let mut command = format!("member={}\"$NODE_RANK\"\n", quote(&member_name(&node.group, "")));
    for (name, value) in request.env.iter().filter(|(_, value)| value.contains(lead)) {
        command += &format!("export {}={}\n", quote(name), word(value));
    }
    command + "exec /bin/sh -c " + &word(&request.script)
}

/// Looks until something is found. If nothing is, gives the last error, in brackets, or no text.
async fn wait<F>(deadline: Instant, look: impl Fn() -> F) -> Result<PodInfo, String>
where
    F: Future<Output = Result<Option<PodInfo>, ProviderError>>,
{
    let (mut pause, mut cause) = (Duration::from_millis(200), String::new());
    while Instant::now() < deadline {
        match timeout_at(deadline, look()).await {
            Ok(Ok(Some(pod))) => return Ok(pod),
            Ok(Err(error)) if !error.is_transient() => return Err(format!(" ({error})")),
            Ok(Err(error)) => cause = format!(" ({error})"),
            Ok(Ok(None)) | Err(_) => {}
        }
        sleep(pause).await;
        pause = (pause * 2).min(Duration::from_secs(5));
    }
    Err(cause)
}

/// The member that `request` asks for. The list of all pods would do too, but it may lag.
async fn find(
    api: &Api,
    request: &PodRequest,
    node: &Node,
) -> Result<Option<PodInfo>, ProviderError> {
    let listed = api.ask(api.call(Method::GET, &["clusters"])?).await?.success("list clusters")?;
    let named = items(&listed["clusters"]).iter().filter(|cluster| cluster["name"] == *node.group);
    let ids = named.filter_map(|cluster| pod::text(&cluster["id"]));
    let mut found = try_join_all(ids.map(|id| members(api, id))).await?.concat();
    found.retain(|pod| pod.name == request.name && pod.marker.as_ref() == Some(&request.marker));
    // Of two twins, there is no telling which holds the lead until the other has been deleted.
    Ok(found.pop().filter(|_| found.is_empty()))
}

async fn members(api: &Api, id: &str) -> Result<Vec<PodInfo>, ProviderError> {
    let reply = api.ask(api.call(Method::GET, &["clusters", id, "pods"])?).await?;
    let listed =
        if reply.is_not_found() { Value::Null } else { reply.success("list a cluster's pods")? };
    let present = items(&listed["pods"]).iter().filter(|json| !pod::is_terminated(json));
    Ok(present.filter_map(pod::read).collect())
}

/// Deletes a cluster with all its members. Succeeds if there is no such cluster.
pub(crate) async fn delete(api: &Api, id: &str) -> Result<(), ProviderError> {
    let reply = api.ask(api.call(Method::DELETE, &["clusters", id])?).await?;
    if reply.is_not_found() {
        Ok(())
    } else {
        reply.success(&format!("delete cluster {id}")).map(drop)
    }
}
