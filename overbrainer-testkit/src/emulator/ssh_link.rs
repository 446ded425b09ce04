//! Published ports, and the faults of the path to them.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::cloud::Cloud;
use super::sandbox::{Container, Network};
use super::{BootFault, SshFault};
use crate::proxy::{Direction, Verdict, accept};

const IMPOSTOR: &str = include_str!("sandbox/scripts/impostor.sh");
const IMPOSTOR_PORT: u16 = 2222;

#[derive(Default)]
pub(super) struct SshLink {
    state: Mutex<LinkState>,
    cut: watch::Sender<()>,
}

#[derive(Default)]
struct LinkState {
    /// Connections opened under an earlier value are silent.
    era: u64,
    admission: Admission,
    /// Faults that wait for their byte, each with the count still to go.
    armed: Vec<SshFault>,
    carried: [u64; 2],
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Admission {
    #[default]
    Open,
    Silent,
    Closed,
}

impl SshLink {
    fn state(&self) -> MutexGuard<'_, LinkState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn inject(&self, fault: SshFault) {
        let mut state = self.state();
        match fault {
            SshFault::Silence { new_connections_work } => {
                state.era += 1;
                state.admission =
                    if new_connections_work { Admission::Open } else { Admission::Silent };
            }
            SshFault::Refuse => {
                state.admission = Admission::Closed;
                self.cut.send_replace(());
            }
            SshFault::Restore => state.admission = Admission::Open,
            SshFault::Cut(..) | SshFault::Stall(..) | SshFault::Flip(..) => state.armed.push(fault),
        }
    }

    pub fn armed(&self) -> usize {
        self.state().armed.len()
    }

    pub fn carried(&self, direction: Direction) -> u64 {
        self.state().carried[direction as usize]
    }

    fn inspect(
        &self,
        era: u64,
        stalled: &AtomicBool,
        direction: Direction,
        chunk: &mut [u8],
    ) -> Verdict {
        let mut state = self.state();
        if state.era != era {
            return Verdict::Swallow;
        }
        if stalled.load(Ordering::Relaxed) {
            return Verdict::Stall;
        }
        state.carried[direction as usize] += chunk.len() as u64;
        state.armed.retain_mut(|fault| {
            let (SshFault::Cut(way, left) | SshFault::Stall(way, left) | SshFault::Flip(way, left)) = fault else { return false };
            if *way != direction {
                return true;
            }
            if let Some(rest) = left.checked_sub(chunk.len() as u64) {
                *left = rest;
                return true;
            }
            let offset = *left as usize;
            match fault {
                SshFault::Flip(..) => chunk[offset] ^= 0xff,
                SshFault::Cut(..) => {
                    stalled.store(true, Ordering::Relaxed);
                    self.cut.send_replace(());
                }
                _ => stalled.store(true, Ordering::Relaxed),
            }
            false
        });
        if stalled.load(Ordering::Relaxed) { Verdict::Stall } else { Verdict::Pass }
    }
}

/// Leads connections on a host port to the pod's port 22, or to where its fault sends them.
pub(super) async fn publish(
    cloud: Arc<Cloud>,
    listener: TcpListener,
    network: Arc<Network>,
    container: Arc<Container>,
    fault: BootFault,
) {
    if fault == BootFault::PortWrongServer {
        // If it fails to start, connections are closed as on any port where nothing listens.
        let _ = tokio::task::spawn_blocking(move || container.exec(IMPOSTOR)).await;
    }
    loop {
        let client = accept(&listener).await;
        let (cloud, network, fault) = (cloud.clone(), network.clone(), fault.clone());
        let mut cut = cloud.ssh.cut.subscribe();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = cut.changed() => {}
                _ = connect(&cloud, client, &network, &fault) => {}
            }
        });
    }
}

async fn connect(
    cloud: &Cloud,
    mut client: TcpStream,
    network: &Network,
    fault: &BootFault,
) -> io::Result<()> {
    let (era, admission) = {
        let state = cloud.ssh.state();
        (state.era, state.admission)
    };
    cloud.wire.handshake().await;
    let port = match (admission, fault) {
        (Admission::Closed, _) => return Ok(()),
        (Admission::Silent, _) | (_, BootFault::PortSilent) => {
            return tokio::io::copy(&mut client, &mut tokio::io::sink()).await.map(drop);
        }
        (_, BootFault::PortGarbage) => {
            client.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n\x00\xfe\xff").await?;
            client.shutdown().await?;
            return tokio::io::copy(&mut client, &mut tokio::io::sink()).await.map(drop);
        }
        (_, BootFault::PortWrongServer) => IMPOSTOR_PORT,
        _ => 22,
    };
    let server = network.connect(port).await?;
    let stalled = AtomicBool::new(false);
    cloud
        .wire
        .relay(client, server, &|direction, chunk| {
            cloud.ssh.inspect(era, &stalled, direction, chunk)
        })
        .await
}
