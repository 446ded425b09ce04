//! The last lines of a pod's logs.

use std::time::Duration;

use overbrainer_core::{Console, PodId, ProviderError};
use reqwest::Method;
use serde_json::Value;
use tokio::time::timeout;

use crate::api::{Api, Call};

const LINES: usize = 100;
const LARGEST_LOG: usize = 1 << 20;
/// The stream never ends and does not mark the end of its backlog, so a pause has to.
const QUIET: Duration = Duration::from_millis(500);
const LONGEST_READ: Duration = Duration::from_secs(5);

pub(crate) async fn console(api: &Api, id: &PodId) -> Result<Console, ProviderError> {
    let (system, container) = match tokio::join!(log(api, id, "system"), log(api, id, "container"))
    {
        (Err(error), Err(_)) => return Err(error),
        // Half of it may still explain a boot.
        (system, container) => (system.unwrap_or_default(), container.unwrap_or_default()),
    };
    let starts = system.iter().filter(|line| line.starts_with("start container")).count();
    Ok(Console { system, container, starts })
}

async fn log(api: &Api, id: &PodId, source: &str) -> Result<Vec<String>, ProviderError> {
    let call = api.call(Method::GET, &["pods", id.as_str(), "logs"])?;
    let call = call.query("source", Some(source)).query("tail", Some(LINES));
    let mut response = api.open(&Call { timeout: LONGEST_READ, ..call }).await?;
    if !response.status().is_success() {
        let reply = api.read(response).await?;
        let doing = format!("show the logs of pod {id}");
        return if reply.is_not_found() { Ok(Vec::new()) } else { Err(reply.error(&doing)) };
    }
    let mut events = Vec::new();
    while events.len() < LARGEST_LOG
        && let Ok(Ok(Some(chunk))) = timeout(QUIET, response.chunk()).await
    {
        events.extend_from_slice(&chunk);
    }
    let mut lines = Vec::from_iter(String::from_utf8_lossy(&events).lines().filter_map(line));
    Ok(lines.split_off(lines.len().saturating_sub(LINES)))
}

fn line(field: &str) -> Option<String> {
    let event: Value = serde_json::from_str(field.strip_prefix("data:")?).ok()?;
    // What a pod prints is untrusted, and ends up on a terminal.
    Some(event["line"].as_str()?.trim_end().replace(char::is_control, " "))
}
