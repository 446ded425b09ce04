//! Containers made of namespaces and an overlay of the host's root.
//!
//! Namespaces belong to threads, so all that enters one happens on a thread of its own, which
//! then ends. No other thread, and so nothing on the host, ever sees a pod's mounts.

mod cgroup;
mod container;
mod disk;
mod image;
mod network;
mod root;

use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use rustix::thread::UnshareFlags;

pub(super) use self::container::{Blueprint, Container, launch};
pub(super) use self::disk::Disk;
pub(super) use self::image::{Gpus, Image, PATH};
pub(super) use self::network::{Interfaces, Network, Switch};

const OVERLAYFS_MAGIC: u64 = 0x794c_7630;

/// One emulator's place on the host.
pub(super) struct Host {
    folder: PathBuf,
    cgroups: Option<cgroup::Parent>,
    /// The janitor cleans up when every copy of this pipe has closed, however that comes about.
    lease: Mutex<Option<Arc<ChildStdin>>>,
    names: AtomicU64,
}

impl Host {
    /// Makes the emulator's folder, and starts the janitor that will remove it.
    pub fn new() -> Result<(Self, Child)> {
        on_own_thread(|| unshare(UnshareFlags::NEWNS)).context(
            "the Runpod emulator needs to make namespaces; in a container, that takes --privileged",
        )?;
        // /var/tmp is on disk even where /tmp is not, but an overlay cannot write to an overlay.
        let on_overlay =
            rustix::fs::statfs("/var/tmp").is_ok_and(|fs| fs.f_type as u64 == OVERLAYFS_MAGIC);
        let name = format!("overbrainer-emulator-{}", super::random_id(12));
        let folder = Path::new(if on_overlay { "/dev/shm" } else { "/var/tmp" }).join(&name);
        let cgroups = cgroup::Parent::find(&name);
        let mut janitor = Command::new("/bin/sh")
            .args(["-c", include_str!("scripts/janitor.sh"), "overbrainer-janitor"])
            .arg(&folder)
            .args(cgroups.as_ref().map(|parent| &parent.prefix))
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // A signal to the emulator's whole group must leave the janitor to do its work.
            .process_group(0)
            .spawn()
            .context("starting /bin/sh")?;
        let lease = Mutex::new(janitor.stdin.take().map(Arc::new));
        let mut builder = std::fs::DirBuilder::new();
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700)
            .create(&folder)
            .with_context(|| format!("making {}", folder.display()))?;
        Ok((Self { folder, cgroups, lease, names: AtomicU64::new(0) }, janitor))
    }

    /// An unused path in the emulator's folder.
    pub fn fresh_path(&self, kind: &str) -> PathBuf {
        self.folder.join(format!("{kind}-{}", self.fresh_number()))
    }

    /// Refuses further containers, and lets the janitor start when the present ones have gone.
    pub fn close(&self) {
        self.lease.lock().unwrap_or_else(PoisonError::into_inner).take();
    }

    fn lease(&self) -> Option<Arc<ChildStdin>> {
        self.lease.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn fresh_number(&self) -> u64 {
        self.names.fetch_add(1, Ordering::Relaxed)
    }
}

/// Runs `work` on a new thread, so that the namespaces it enters are left when it returns.
fn on_own_thread<T: Send, E: Send>(work: impl FnOnce() -> Result<T, E> + Send) -> Result<T, E> {
    std::thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Gives the calling thread namespaces, or a root folder, of its own.
#[allow(unsafe_code, reason = "there is no safe wrapper for unshare")]
fn unshare(flags: UnshareFlags) -> io::Result<()> {
    assert!(!flags.contains(UnshareFlags::FILES));
    // SAFETY: only unsharing the descriptor table could invalidate another thread's descriptors.
    Ok(unsafe { rustix::thread::unshare_unsafe(flags) }?)
}

/// Moves the calling thread into a copy of its mount namespace from which nothing propagates.
fn unshare_mounts() -> io::Result<()> {
    use rustix::mount::{MountPropagationFlags as Flags, mount_change};
    unshare(UnshareFlags::NEWNS | UnshareFlags::FS)?;
    Ok(mount_change("/", Flags::PRIVATE | Flags::REC)?)
}
