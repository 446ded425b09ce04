//! A WebSocket whose messages each begin with the number of a channel.

use std::fmt::Display;
use std::pin::Pin;
use std::time::Duration;

use futures_util::{Sink, SinkExt, Stream, StreamExt};
use overbrainer_core::TransportError;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Mutex;
use tokio_tungstenite::tungstenite::{Bytes, Error, Message};

use crate::cluster::Api;

/// How long the other side may say nothing. It is made to say something every 3 s.
const SILENCE: Duration = Duration::from_secs(13);
const PING: Duration = Duration::from_secs(3);

const CHUNK: usize = 64 << 10;

pub(super) fn lost(cause: impl Display) -> TransportError {
    TransportError::Unreachable(cause.to_string())
}

pub(super) async fn pass_on(
    to: &mut (dyn AsyncWrite + Send + Unpin),
    bytes: &[u8],
) -> Result<(), TransportError> {
    to.write_all(bytes).await.map_err(lost)?;
    to.flush().await.map_err(lost)
}

/// Its failures are left for the receiver to find, which may have the command's end still to read.
pub(super) struct Sender(Mutex<Pin<Box<dyn Sink<Message, Error = Error> + Send>>>);

pub(super) struct Receiver {
    stream: Pin<Box<dyn Stream<Item = Result<Message, Error>> + Send>>,
    api: Api,
}

pub(super) fn split(api: &Api, connection: kube::client::Connection) -> (Sender, Receiver) {
    let (sink, stream) = connection.into_stream().split();
    (Sender(Mutex::new(Box::pin(sink))), Receiver { stream: Box::pin(stream), api: api.clone() })
}

impl Sender {
    pub async fn send(&self, channel: u8, bytes: &[u8]) -> bool {
        self.0.lock().await.send(Message::binary([&[channel], bytes].concat())).await.is_ok()
    }

    /// Sends `input` until it ends, or the socket does.
    pub async fn pour(
        &self,
        channel: u8,
        mut input: impl AsyncRead + Unpin,
    ) -> Result<(), TransportError> {
        let mut buffer = vec![0; CHUNK];
        loop {
            let length = input.read(&mut buffer).await.map_err(lost)?;
            if length == 0 || !self.send(channel, &buffer[..length]).await {
                return Ok(());
            }
        }
    }

    pub async fn keep_pinging<Never>(&self) -> Never {
        loop {
            tokio::time::sleep(PING).await;
            let _ = self.0.lock().await.send(Message::Ping(Bytes::new())).await;
        }
    }
}

impl Receiver {
    /// The next message and its channel; `None` once the other side has closed.
    pub async fn next(&mut self) -> Result<Option<(u8, Bytes)>, TransportError> {
        loop {
            let Ok(message) = tokio::time::timeout(SILENCE, self.stream.next()).await else {
                self.api.retire();
                return Err(lost("the connection went silent"));
            };
            match message.transpose().map_err(lost)? {
                Some(Message::Binary(bytes)) if bytes.len() > 1 => {
                    return Ok(Some((bytes[0], bytes.slice(1..))));
                }
                Some(Message::Close(_)) | None => return Ok(None),
                Some(_) => {}
            }
        }
    }
}
