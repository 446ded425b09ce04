//! A TCP proxy on loopback that behaves like a long, narrow network link.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio::time::Instant;

/// Unacknowledged bytes allowed per connection and direction: Linux's usual largest window.
const WINDOW: usize = 6 << 20;
const LARGEST_CHUNK: usize = 256 << 10;
/// How far ahead a connection may book the link. It covers late timers, yet keeps a bulk
/// transfer from building a queue in front of other connections.
const BOOKING_HORIZON: Duration = Duration::from_millis(8);

/// The delay and bandwidth of a link. The default adds nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Link {
    /// Half of it is added in each direction, and all of it once to open a connection.
    pub round_trip: Duration,
    /// The cap in each direction, shared by all connections.
    pub bits_per_second: Option<u64>,
}

/// Which way bytes travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the side that connected to the server.
    Up,
    /// From the server to the side that connected.
    Down,
}

/// Forwards a loopback port to a server through a [`Link`], until dropped.
#[derive(Debug)]
pub struct Proxy {
    address: SocketAddr,
    _runtime: Background,
}

impl Proxy {
    /// Listens on a free loopback port and forwards each connection to `server`.
    pub fn start(server: SocketAddr, link: Link) -> io::Result<Self> {
        let runtime = Background::new()?;
        let _context = runtime.handle.enter();
        let listener = listen(0)?;
        let address = listener.local_addr()?;
        tokio::spawn(Wire::new(link).forward(listener, server));
        Ok(Self { address, _runtime: runtime })
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

/// A runtime that can be dropped anywhere, even inside another runtime.
#[derive(Debug)]
pub(crate) struct Background {
    pub handle: tokio::runtime::Handle,
    runtime: Option<Runtime>,
}

impl Background {
    pub fn new() -> io::Result<Self> {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    pub fn stop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Listens on loopback in the calling thread's network namespace.
pub(crate) fn listen(port: u16) -> io::Result<TcpListener> {
    let socket = tokio::net::TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
    socket.listen(1024)
}

/// The next connection. Accept errors (no descriptors left, an aborted handshake) pass.
pub(crate) async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) if stream.set_nodelay(true).is_ok() => return stream,
            _ => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}

/// What becomes of a chunk that a [`Tap`] has seen.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(crate) enum Verdict {
    Pass,
    Swallow,
    /// Read nothing more, so that the sender's buffers fill.
    Stall,
}

/// Sees, and may alter, each chunk of one connection. An empty chunk is the end of the stream.
pub(crate) type Tap<'a> = &'a (dyn Fn(Direction, &mut [u8]) -> Verdict + Sync);

/// One link, shared by its connections.
pub(crate) struct Wire {
    link: Link,
    /// When each direction has sent all that is booked on it.
    free_at: Mutex<[Instant; 2]>,
}

impl Wire {
    pub fn new(link: Link) -> Arc<Self> {
        Arc::new(Self { link, free_at: Mutex::new([Instant::now(); 2]) })
    }

    pub async fn forward(self: Arc<Self>, listener: TcpListener, server: SocketAddr) {
        loop {
            let client = accept(&listener).await;
            let wire = self.clone();
            tokio::spawn(async move {
                wire.handshake().await;
                let server = TcpStream::connect(server).await?;
                wire.relay(client, server, &|_, _| Verdict::Pass).await
            });
        }
    }

    /// The round trip that the client's `connect` did not pay on loopback.
    pub async fn handshake(&self) {
        wait_for(Instant::now() + self.link.round_trip).await;
    }

    /// Carries both directions until both have ended.
    pub async fn relay(
        &self,
        mut client: TcpStream,
        mut server: TcpStream,
        tap: Tap<'_>,
    ) -> io::Result<()> {
        server.set_nodelay(true)?;
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        let up = self.carry(Direction::Up, from_client, to_server, tap);
        let down = async {
            // A server cannot speak before the handshake's last packet has reached it.
            wait_for(Instant::now() + self.link.round_trip / 2).await;
            self.carry(Direction::Down, from_server, to_client, tap).await
        };
        // A failed write must not discard what is still on its way in the other direction.
        let (up, down) = tokio::join!(up, down);
        up.and(down)
    }

    async fn carry(
        &self,
        direction: Direction,
        from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        tap: Tap<'_>,
    ) -> io::Result<()> {
        let mut source = Source { from, direction, tap, buffer: vec![0; self.chunk_size()] };
        if self.link != Link::default() {
            return self.carry_delayed(source, to).await;
        }
        while let Some(chunk) = source.next().await {
            deliver(&mut to, chunk).await?;
            if chunk.is_empty() {
                break;
            }
        }
        Ok(())
    }

    async fn carry_delayed(&self, mut source: Source<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
        let one_way = self.link.round_trip / 2;
        let direction = source.direction;
        let (send_chunk, mut chunks) = mpsc::unbounded_channel();
        let (send_ack, mut acks) = mpsc::unbounded_channel();
        let sender = async move {
            let mut in_flight = 0;
            while let Some(chunk) = source.next().await {
                let sent = self.book(direction, chunk.len());
                if send_chunk.send((sent + one_way, chunk.to_vec())).is_err() || chunk.is_empty() {
                    break;
                }
                in_flight += chunk.len();
                wait_for(sent - BOOKING_HORIZON).await;
                while in_flight >= WINDOW || acks.len() > 4096 {
                    let Some((arrival, length)) = acks.recv().await else { break };
                    wait_for(arrival).await;
                    in_flight -= length;
                }
            }
            Ok(())
        };
        let receiver = async move {
            while let Some((arrival, chunk)) = chunks.recv().await {
                wait_for(arrival).await;
                deliver(&mut to, &chunk).await?;
                // The sender is gone once it has read the end of the stream.
                let _ = send_ack.send((Instant::now() + one_way, chunk.len()));
            }
            Ok(())
        };
        tokio::try_join!(sender, receiver).map(drop)
    }

    /// About 2 ms of the link, so that connections interleave finely.
    fn chunk_size(&self) -> usize {
        self.link
            .bits_per_second
            .map_or(LARGEST_CHUNK, |bits| (bits / 4000).clamp(1500, LARGEST_CHUNK as u64) as usize)
    }

    /// Reserves the link for `length` bytes and says when the last of them leaves.
    fn book(&self, direction: Direction, length: usize) -> Instant {
        let now = Instant::now();
        let Some(bits_per_second) = self.link.bits_per_second else { return now };
        let mut free_at = self.free_at.lock().unwrap_or_else(PoisonError::into_inner);
        let free_at = &mut free_at[direction as usize];
        let nanos = length as u64 * 8_000_000_000 / bits_per_second.max(1);
        *free_at = now.max(*free_at) + Duration::from_nanos(nanos);
        *free_at
    }
}

/// The reading end of one direction.
struct Source<'a> {
    from: ReadHalf<'a>,
    direction: Direction,
    tap: Tap<'a>,
    buffer: Vec<u8>,
}

impl Source<'_> {
    /// The next chunk to pass on: empty at the end, `None` if the end itself was swallowed.
    async fn next(&mut self) -> Option<&[u8]> {
        loop {
            // A reset is passed on as an ordinary end, behind the bytes that came before it.
            let length = self.from.read(&mut self.buffer).await.unwrap_or(0);
            match (self.tap)(self.direction, &mut self.buffer[..length]) {
                Verdict::Pass => return Some(&self.buffer[..length]),
                Verdict::Swallow if length == 0 => return None,
                Verdict::Swallow => {}
                Verdict::Stall => std::future::pending().await,
            }
        }
    }
}

async fn deliver(to: &mut WriteHalf<'_>, chunk: &[u8]) -> io::Result<()> {
    if chunk.is_empty() { to.shutdown().await } else { to.write_all(chunk).await }
}

/// Skips the timer when it is not needed, because it rounds up to the next millisecond.
pub(crate) async fn wait_for(moment: Instant) {
    if moment > Instant::now() {
        tokio::time::sleep_until(moment).await;
    }
}
