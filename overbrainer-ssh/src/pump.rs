//! Moves a channel's streams, all at once, until the pod ends it.
//!
//! Each round repeats every unfinished call to libssh2 with the same arguments. That completes a
//! half-sent packet whoever began it, and lets output arrive while input is stalled.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll};

use overbrainer_core::{Streams, TransportError};
use ssh2::Channel;
use tokio::sync::watch;

use crate::pipes::{Sink, Source};
use crate::wire::{Wire, lost, ready};

/// What the pod does to end a channel.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Until {
    /// It has no more to say.
    Eof,
    /// It closes the channel, which it does after it has told how the command ended.
    Closed,
}

pub(crate) struct Pump<'a> {
    input: Source<'a>,
    /// Standard output and error, at the indices by which SSH knows them.
    outputs: [Sink<'a>; 2],
    size: Option<watch::Receiver<(u16, u16)>>,
    /// A size that the pod has not been told yet.
    resize: Option<(u16, u16)>,
    /// Set while a write has to be repeated.
    writing: bool,
    sent_eof: bool,
    ended: bool,
}

impl<'a> Pump<'a> {
    pub fn new(streams: Streams<'a>) -> Self {
        Self {
            input: Source::new(streams.input),
            outputs: [Sink::new(streams.output), Sink::new(streams.errors)],
            size: streams.terminal.map(|terminal| terminal.size),
            resize: None,
            writing: false,
            sent_eof: false,
            ended: false,
        }
    }

    /// Runs until the channel has ended and is closed on both sides. `requests` repeats the
    /// caller's own unfinished calls. Output may be left for [`Self::finish`].
    pub async fn run(
        &mut self,
        wire: &mut Wire,
        channel: &mut Channel,
        until: Until,
        mut requests: impl FnMut(&Wire, &mut Channel) -> Result<(), TransportError>,
    ) -> Result<(), TransportError> {
        loop {
            wire.check()?;
            // Any call can take in packets meant for another, and leave the socket with nothing
            // to wake us. So only a round that changed nothing is followed by a wait.
            let before = self.state(channel);
            requests(wire, channel)?;
            self.listen(channel, until).map_err(lost)?;
            let received = self.receive(wire, channel).map_err(lost)?;
            let mut sent = self.send(wire, channel).map_err(lost)?;
            let eof_needs_room = self.owes_eof() && !wire.has_room();
            if self.owes_eof() && !eof_needs_room {
                self.sent_eof = ready(channel.send_eof()).map_err(lost)?.is_some();
                sent |= self.sent_eof;
            }
            let busy = received || sent || self.state(channel) != before;

            let drained = self.ended && channel.eof();
            if drained && wire.has_room() {
                break;
            }
            let Self { input, outputs, size, resize, .. } = self;
            tokio::select! {
                biased;
                moved = poll_fn(|context| poll_local(input, outputs, context)) => moved?,
                () = std::future::ready(()), if busy => {}
                new = next_size(size), if resize.is_none() => *resize = Some(new),
                () = wire.wait(!drained, drained || eof_needs_room) => continue,
            }
            tokio::task::yield_now().await;
        }
        // The answer to a request may have come with the channel's last packets.
        requests(wire, channel)?;
        wire.outcome(|_| channel.close()).await?.map_err(lost)
    }

    /// Hands on the rest of the output. This no longer depends on the link.
    pub async fn finish(self) -> Result<(), TransportError> {
        let [output, errors] = self.outputs;
        tokio::try_join!(output.finish(), errors.finish()).map(drop).map_err(unwritable)
    }

    fn state(&self, channel: &Channel) -> (u32, u32, u32, bool, bool) {
        let (read, write) = (channel.read_window(), channel.write_window());
        (read.available, read.remaining, write.remaining, channel.eof(), self.ended)
    }

    fn owes_eof(&self) -> bool {
        self.input.is_spent() && !self.sent_eof && !self.ended
    }

    fn receive(&mut self, wire: &mut Wire, channel: &Channel) -> io::Result<bool> {
        let mut received = false;
        for (id, sink) in (0..).zip(&mut self.outputs) {
            // What is left unread holds the pod back. After the end, one window is all there is.
            if (sink.is_empty() || self.ended) && channel.read_window().available > 0 {
                received |= sink.receive(&mut channel.stream(id))?;
            }
        }
        if received {
            wire.hear();
        }
        Ok(received)
    }

    fn send(&mut self, wire: &mut Wire, channel: &mut Channel) -> io::Result<bool> {
        let mut sent = false;
        if let Some((columns, rows)) = self.resize
            && ready(channel.request_pty_size(columns.into(), rows.into(), None, None))?.is_some()
        {
            (self.resize, sent) = (None, true);
        }
        // Writing to a full window would make libssh2 forget that it has a packet half sent.
        while self.input.has_bytes()
            && (self.writing || !self.ended)
            && channel.write_window().remaining > 0
        {
            let (stalled, window) = (wire.is_sending(), channel.write_window().remaining);
            self.writing = !self.input.send(channel)?;
            if self.writing {
                break;
            }
            sent = true;
            // That a socket takes bytes shows life only if it was full.
            if stalled || channel.write_window().remaining >= window {
                wire.hear();
            }
            // A window adjustment may be waiting for its turn.
            if stalled {
                break;
            }
        }
        Ok(sent)
    }

    /// Takes in whatever has arrived, even while the caller takes no output, so that a slow caller
    /// is never mistaken for a silent link.
    fn listen(&mut self, channel: &mut Channel, until: Until) -> Result<(), ssh2::Error> {
        self.ended = ready(channel.wait_eof())?.is_some()
            && (until == Until::Eof || ready(channel.wait_close())?.is_some());
        Ok(())
    }
}

/// Ready when the caller's streams have given the next round something to do.
fn poll_local(
    input: &mut Source<'_>,
    outputs: &mut [Sink<'_>],
    context: &mut Context<'_>,
) -> Poll<Result<(), TransportError>> {
    let mut moved = input.poll_fill(context).map_err(|error| {
        TransportError::Unreachable(format!("cannot read the input for the pod: {error}"))
    })?;
    for sink in outputs {
        moved |= sink.poll_drain(context).map_err(unwritable)?;
    }
    if moved { Poll::Ready(Ok(())) } else { Poll::Pending }
}

async fn next_size(size: &mut Option<watch::Receiver<(u16, u16)>>) -> (u16, u16) {
    if let Some(size) = size
        && size.changed().await.is_ok()
    {
        return *size.borrow_and_update();
    }
    std::future::pending().await
}

fn unwritable(error: io::Error) -> TransportError {
    TransportError::Unreachable(format!("cannot pass on the pod's output: {error}"))
}
