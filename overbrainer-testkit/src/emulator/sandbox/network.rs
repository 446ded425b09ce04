//! A pod's network: loopback, and no way out.

use std::fs::File;
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::AsFd;

use rustix::net::{AddressFamily, SendFlags, SocketFlags, SocketType};
use rustix::thread::{UnshareFlags, move_into_link_name_space};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use super::{on_own_thread, unshare};
use crate::proxy::listen;

pub(in crate::emulator) struct Network {
    namespace: File,
}

impl Network {
    /// Makes the namespace, with a listener inside it on `api_port`.
    pub async fn new(api_port: u16) -> io::Result<(Self, TcpListener)> {
        let runtime = tokio::runtime::Handle::current();
        let make = move || {
            unshare(UnshareFlags::NEWNET)?;
            raise_loopback()?;
            let _context = runtime.enter();
            Ok((Self { namespace: File::open("/proc/thread-self/ns/net")? }, listen(api_port)?))
        };
        tokio::task::spawn_blocking(|| on_own_thread(make)).await?
    }

    /// Connects to a port inside the pod.
    pub async fn connect(&self, port: u16) -> io::Result<TcpStream> {
        // A socket stays in the namespace where it was made.
        let socket = on_own_thread(|| self.enter().and_then(|()| TcpSocket::new_v4()))?;
        socket.connect((Ipv4Addr::LOCALHOST, port).into()).await
    }

    pub(super) fn enter(&self) -> io::Result<()> {
        Ok(move_into_link_name_space(self.namespace.as_fd(), None)?)
    }
}

/// `ip link set lo up`, as one netlink message, which the kernel handles before `send` returns.
fn raise_loopback() -> io::Result<()> {
    const RTM_SETLINK: u16 = 19;
    const NLM_F_REQUEST: u16 = 1;
    const LOOPBACK_INDEX: u32 = 1;
    const IFF_UP: u32 = 1;
    let message = [
        // nlmsghdr: length, type, flags, then sequence and port.
        &32u32.to_ne_bytes()[..],
        &RTM_SETLINK.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        &[0; 8],
        // ifinfomsg: family and type, index, flags, and the mask of flags to change.
        &[0; 4],
        &LOOPBACK_INDEX.to_ne_bytes(),
        &IFF_UP.to_ne_bytes(),
        &IFF_UP.to_ne_bytes(),
    ];
    let socket = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        None,
    )?;
    rustix::net::send(socket, &message.concat(), SendFlags::empty())?;
    Ok(())
}
