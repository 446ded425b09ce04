//! Carries one TCP connection to a port of a pod.

use std::time::Duration;

use overbrainer_core::{Streams, TransportError};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::socket::{lost, pass_on, split};
use super::unreached;
use crate::cluster::Api;
use crate::pods::PODS;

const DATA: u8 = 0;
const ERROR: u8 = 1;

/// Port-forward cannot pass on that only our side has closed. From then on, an answer that pauses
/// for this long is taken to be over.
const LINGER: Duration = Duration::from_secs(10);

pub(super) async fn forward(
    api: &Api,
    pod: &str,
    port: u16,
    Streams { input, output, .. }: Streams<'_>,
) -> Result<(), TransportError> {
    let request = api.ours(PODS).portforward(pod, &[port]);
    let (sender, mut receiver) = split(api, api.upgrade(request).await.map_err(unreached)?);
    let heard = Notify::new();
    let sending = async {
        sender.pour(DATA, input).await?;
        while timeout(LINGER, heard.notified()).await.is_ok() {}
        Ok(())
    };
    let receiving = async {
        // Each channel begins by naming its port.
        let mut is_open = [false; 2];
        while let Some((channel, bytes)) = receiver.next().await? {
            match is_open.get_mut(usize::from(channel)).map(|it| std::mem::replace(it, true)) {
                Some(true) if channel == ERROR => {
                    return Err(lost(String::from_utf8_lossy(&bytes)));
                }
                Some(true) => pass_on(output, &bytes).await?,
                _ => {}
            }
            heard.notify_one();
        }
        Ok(())
    };
    tokio::select! {
        never = sender.keep_pinging() => never,
        outcome = sending => outcome,
        outcome = receiving => outcome,
    }
}
