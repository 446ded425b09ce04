//! A pod's network: loopback, perhaps a link to other pods, and no way out.

use std::fs::File;
use std::io::{self, Write};
use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::net::{AddressFamily, SendFlags, SocketFlags, SocketType};
use rustix::thread::{UnshareFlags, move_into_link_name_space};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use super::{PATH, on_own_thread, unshare};
use crate::proxy::listen;

/// Where a linked pod asks for names, as under Docker.
pub(super) const RESOLVER: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 11);

const LOOPBACK_INDEX: u32 = 1;
const LINK_INDEX: u32 = 100;

pub(in crate::emulator) struct Network {
    namespace: File,
    netlink: OwnedFd,
}

/// A bridge between pods, in a namespace of its own.
pub(in crate::emulator) struct Switch(Network);

/// A pod's interfaces beside loopback.
#[derive(Clone, Copy)]
pub(in crate::emulator) struct Interfaces {
    /// The one that leads to the other pods.
    pub link: &'static str,
    pub address: Ipv4Addr,
    /// The address of `eth0`, which leads nowhere.
    pub eth0: Ipv4Addr,
}

impl Switch {
    pub fn new() -> Result<Self> {
        let network = on_own_thread(Network::unshare)?;
        network.configure("link add name switch up type bridge")?;
        Ok(Self(network))
    }
}

impl Network {
    /// Makes the namespace, with a listener inside it on `api_port`.
    pub async fn new(api_port: u16) -> io::Result<(Self, TcpListener)> {
        let runtime = tokio::runtime::Handle::current();
        let make = move || {
            let network = Self::unshare()?;
            let _context = runtime.enter();
            Ok((network, listen(api_port)?))
        };
        tokio::task::spawn_blocking(|| on_own_thread(make)).await?
    }

    /// Moves the calling thread into a new namespace.
    fn unshare() -> io::Result<Self> {
        unshare(UnshareFlags::NEWNET)?;
        let netlink = rustix::net::socket_with(
            AddressFamily::NETLINK,
            SocketType::RAW,
            SocketFlags::CLOEXEC,
            None,
        )?;
        let network = Self { namespace: File::open("/proc/thread-self/ns/net")?, netlink };
        network.set_link(LOOPBACK_INDEX, true)?;
        Ok(network)
    }

    /// Links the pod to `switch`, and gives the socket at which it asks for names.
    pub fn plug(&self, switch: &Switch, interfaces: Interfaces) -> Result<UdpSocket> {
        let Interfaces { link, address, eth0 } = interfaces;
        let there = format!("/proc/{}/fd/{}", std::process::id(), switch.0.namespace.as_raw_fd());
        // The ports of a pod's earlier start may not have gone yet.
        let port = crate::emulator::random_id(12);
        // It stays the same from start to start, as the other pods remember it.
        let mac = address.octets().map(|octet| format!(":{octet:02x}")).concat();
        self.configure(&format!(
            "link add name eth0 type veth peer name e{port} netns {there}
             link add name {link} index {LINK_INDEX} address 02:42{mac} type veth \
               peer name l{port} netns {there}
             link set dev eth0 addrgenmode none
             link set dev {link} addrgenmode none
             address add {eth0}/16 dev eth0
             address add {address}/16 dev {link}
             link set dev eth0 up
             link set dev {link} up"
        ))?;
        switch.0.configure(&format!(
            "link set dev e{port} up\nlink set dev l{port} master switch up"
        ))?;
        Ok(on_own_thread(|| self.enter().and_then(|()| UdpSocket::bind((RESOLVER, 53))))?)
    }

    /// Cuts the link to the other pods at once, so that they see no connection close.
    pub fn unplug(&self) {
        let _ = self.set_link(LINK_INDEX, false);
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

    /// Runs `ip` commands, one a line, in the namespace.
    fn configure(&self, commands: &str) -> Result<()> {
        on_own_thread(|| {
            self.enter()?;
            let (input, mut writer) = io::pipe()?;
            writeln!(writer, "{commands}")?;
            drop(writer);
            let output = Command::new("ip")
                .env("PATH", PATH)
                .args(["-batch", "-"])
                .stdin(input)
                .stdout(Stdio::null())
                .output()
                .context("linking pods needs `ip`, from iproute2")?;
            ensure!(output.status.success(), "ip: {}", String::from_utf8_lossy(&output.stderr));
            Ok(())
        })
    }

    /// `ip link set`, as one netlink message, which the kernel handles before `send` returns.
    fn set_link(&self, index: u32, up: bool) -> io::Result<()> {
        const RTM_SETLINK: u16 = 19;
        const NLM_F_REQUEST: u16 = 1;
        const IFF_UP: u32 = 1;
        let message = [
            // nlmsghdr: length, type, flags, then sequence and port.
            &32u32.to_ne_bytes()[..],
            &RTM_SETLINK.to_ne_bytes(),
            &NLM_F_REQUEST.to_ne_bytes(),
            &[0; 8],
            // ifinfomsg: family and type, index, flags, and the mask of flags to change.
            &[0; 4],
            &index.to_ne_bytes(),
            &(if up { IFF_UP } else { 0 }).to_ne_bytes(),
            &IFF_UP.to_ne_bytes(),
        ];
        rustix::net::send(&self.netlink, &message.concat(), SendFlags::empty())?;
        Ok(())
    }
}
