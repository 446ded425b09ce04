//! `GET /pods/{id}/logs`: server-sent events that last as long as the pod.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use serde_json::json;

use super::Call;
use super::reply::{Problem, Reply, respond, time};
use crate::emulator::PodStatus;
use crate::emulator::pod::{LogLine, Source};

const POLL: Duration = Duration::from_millis(50);

pub(super) fn stream(call: &Call, id: &str) -> Reply {
    let source = call.choice("source", &["container", "system"])?.map(|name| match name {
        "system" => Source::System,
        _ => Source::Container,
    });
    let wanted = move |line: &LogLine| source.is_none_or(|source| source == line.source);
    let tail = call.number("tail", 0..=5000)?.unwrap_or(100);
    let since = call.time("since")?;
    let resumed = call.last_event_id.as_ref().map(|id| {
        let number = id.rsplit_once('/').and_then(|(_, number)| number.parse().ok());
        number.ok_or_else(|| Problem::invalid(["Last-Event-ID: not an event id"]))
    });

    let state = call.cloud.state();
    let index = call.find(&state, id)?;
    let log = &state.pods[index].log;
    let first = match (resumed.transpose()?, since) {
        (Some(seen), _) => seen,
        (None, Some(since)) => log.partition_point(|line| line.at < since),
        (None, None) => {
            (0..log.len()).rev().filter(|&i| wanted(&log[i])).nth(tail).map_or(0, |i| i + 1)
        }
    };
    let events = futures_util::stream::unfold(
        (call.cloud.clone(), first),
        move |(cloud, mut next)| async move {
            loop {
                let events: String = {
                    let state = cloud.state();
                    let pod = &state.pods[index];
                    if pod.status() == PodStatus::Terminated {
                        return None;
                    }
                    let seen = std::mem::replace(&mut next, pod.log.len());
                    pod.log
                        .iter()
                        .zip(1..)
                        .skip(seen)
                        .filter(|(line, _)| wanted(line))
                        .map(event)
                        .collect()
                };
                if !events.is_empty() {
                    return Some((Ok::<_, Infallible>(events), (cloud, next)));
                }
                tokio::time::sleep(POLL).await;
            }
        },
    );
    Ok(respond(200, "text/event-stream", Body::from_stream(events)))
}

fn event((line, number): (&LogLine, u64)) -> String {
    let at = time(line.at);
    let source = if line.source == Source::System { "system" } else { "container" };
    format!(
        "id: {at}/{number:012}\ndata: {}\n\n",
        json!({"ts": at, "source": source, "line": line.text})
    )
}
