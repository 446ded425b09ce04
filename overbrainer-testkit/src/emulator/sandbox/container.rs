//! A container's first process, and further ones beside it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, PipeWriter};
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use rustix::mount::{self, MountFlags};
use rustix::process::{self, Pid, PidfdFlags, Signal};
use rustix::thread::{CapabilitySet, ThreadNameSpaceType, UnshareFlags};
use tokio::sync::oneshot;

use super::cgroup::Cgroup;
use super::{Disk, Host, Image, Network, on_own_thread, root, unshare, unshare_mounts};

/// What Docker leaves to root. Without the rest a pod cannot set the host's clock or mount.
const CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::SETFCAP)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::NET_RAW)
    .union(CapabilitySet::SYS_CHROOT)
    .union(CapabilitySet::AUDIT_WRITE);

/// Everything that one container is made from.
#[derive(Clone)]
pub(in crate::emulator) struct Blueprint {
    pub hostname: String,
    /// What the host name resolves to, if the pod is linked to others.
    pub eth0: Option<Ipv4Addr>,
    pub image: Image,
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Host folders and their mount points.
    pub mounts: Vec<(PathBuf, PathBuf)>,
    pub disk: Option<Arc<Disk>>,
    pub memory_limit: Option<u64>,
    pub refuse_chown: bool,
}

/// A container that has started. Dropping it kills all that runs inside.
pub(in crate::emulator) struct Container {
    pub started: Instant,
    /// A descriptor rather than a pid, which could come to name another process.
    init: OwnedFd,
    blueprint: Blueprint,
    cgroup_entrance: Option<Arc<File>>,
}

/// Starts a container on the disk kept in `folder`. The receiver gives its exit code.
pub(in crate::emulator) async fn launch(
    host: Arc<Host>,
    blueprint: Blueprint,
    folder: PathBuf,
    network: Arc<Network>,
    log: PipeWriter,
) -> Result<(Container, oneshot::Receiver<i32>)> {
    let lease = host.lease().context("the emulator is shutting down")?;
    let (send_start, start) = oneshot::channel();
    let (send_exit, exit) = oneshot::channel();
    std::thread::Builder::new().name("container".into()).spawn(move || {
        let _lease = lease;
        let cgroup = host
            .cgroups
            .as_ref()
            .and_then(|parent| parent.make(host.fresh_number(), blueprint.memory_limit).ok());
        // The inner thread loses sight of the host's files, so this one removes the cgroup.
        let code = on_own_thread(|| {
            match spawn_init(blueprint, &folder, &network, cgroup.as_ref(), log) {
                Ok((container, mut child)) => {
                    // If nobody is waiting, the container is dropped here and so killed.
                    drop(send_start.send(Ok(container)));
                    let status = child.wait().map_err(drop)?;
                    Ok(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)))
                }
                Err(error) => {
                    drop(send_start.send(Err(error)));
                    Err(())
                }
            }
        });
        drop(cgroup);
        let _ = send_exit.send(code.unwrap_or(-1));
    })?;
    Ok((start.await??, exit))
}

/// Moves the calling thread into the container and starts process 1, which dies with the thread.
#[allow(unsafe_code, reason = "/proc and the death signal must be set up between fork and exec")]
fn spawn_init(
    blueprint: Blueprint,
    folder: &Path,
    network: &Network,
    cgroup: Option<&Cgroup>,
    log: PipeWriter,
) -> Result<(Container, Child)> {
    let cgroup_entrance = cgroup.map(Cgroup::entrance).transpose()?.map(Arc::new);
    if let Some(disk) = &blueprint.disk {
        disk.enter()?;
    }
    network.enter()?;
    unshare_mounts()?;
    unshare(UnshareFlags::NEWUTS | UnshareFlags::NEWIPC)?;
    rustix::system::sethostname(blueprint.hostname.as_bytes())?;
    if root::enter(folder, &blueprint.mounts, cgroup)? {
        blueprint
            .image
            .install(&blueprint.hostname, blueprint.eth0)
            .context("preparing the image")?;
    }
    // Last, because a thread can start no more threads after this.
    unshare(UnshareFlags::NEWPID)?;

    let (program, arguments) = blueprint.command.split_first().context("no command")?;
    let mut command = confined(program, &blueprint, cgroup_entrance.clone())?;
    command.args(arguments).stdout(log.try_clone()?).stderr(log);
    // SAFETY: the closure only makes system calls, and neither allocates nor locks.
    unsafe {
        command.pre_exec(|| {
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            mount::mount(c"proc", c"/proc", c"proc", MountFlags::NOSUID | MountFlags::NODEV, None)?;
            // Most of these settings are the host's.
            mount::mount_bind(c"/proc/sys", c"/proc/sys")?;
            mount::mount_remount(c"/proc/sys", MountFlags::BIND | MountFlags::RDONLY, c"")?;
            Ok(())
        });
    }
    let child = command.spawn().with_context(|| format!("exec: {program:?}"))?;
    let init = process::pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;
    Ok((Container { started: Instant::now(), init, blueprint, cgroup_entrance }, child))
}

/// A command with the container's environment, cgroup and capabilities.
/// The calling thread's later children get no more capabilities than that either.
#[allow(unsafe_code, reason = "the cgroup must be joined between fork and exec")]
fn confined(
    program: &str,
    blueprint: &Blueprint,
    cgroup_entrance: Option<Arc<File>>,
) -> io::Result<Command> {
    let mut kept = CAPABILITIES;
    kept.set(CapabilitySet::CHOWN, !blueprint.refuse_chown);
    for capability in (0..64).map(|bit| CapabilitySet::from_bits_retain(1 << bit)) {
        if !kept.contains(capability) {
            match rustix::thread::remove_capability_from_bounding_set(capability) {
                // Past the last one that this kernel knows.
                Err(rustix::io::Errno::INVAL) => break,
                result => result?,
            }
        }
    }
    let mut command = Command::new(program);
    command.env_clear().envs(&blueprint.env).stdin(Stdio::null());
    // SAFETY: the closure only makes system calls, and neither allocates nor locks.
    unsafe {
        command.pre_exec(move || {
            process::setsid()?;
            if let Some(entrance) = &cgroup_entrance {
                rustix::io::write(entrance, b"0")?;
            }
            // Descriptors that the emulator itself inherited must not reach the pod.
            libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC);
            Ok(())
        });
    }
    Ok(command)
}

impl Container {
    pub fn kill(&self) {
        // It may have exited already.
        let _ = process::pidfd_send_signal(&self.init, Signal::KILL);
    }

    pub fn exec(&self, script: &str) -> Result<Output> {
        let namespaces = ThreadNameSpaceType::MOUNT
            | ThreadNameSpaceType::NETWORK
            | ThreadNameSpaceType::PROCESS_ID
            | ThreadNameSpaceType::HOST_NAME_AND_NIS_DOMAIN_NAME
            | ThreadNameSpaceType::INTER_PROCESS_COMMUNICATION;
        on_own_thread(|| {
            unshare(UnshareFlags::FS)?;
            rustix::thread::move_into_thread_name_spaces(self.init.as_fd(), namespaces)
                .context("entering the container")?;
            let mut command = confined("/bin/sh", &self.blueprint, self.cgroup_entrance.clone())?;
            command.args(["-c", script]).output().context("running /bin/sh in the container")
        })
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        self.kill();
    }
}
