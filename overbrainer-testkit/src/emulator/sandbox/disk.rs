//! A pod's persistent disk.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;

use rustix::mount::{MountFlags, mount};
use rustix::thread::{UnshareFlags, move_into_link_name_space};

use super::{Host, on_own_thread, unshare, unshare_mounts};

pub(in crate::emulator) struct Disk {
    /// Its folder, as seen after [`Disk::enter`].
    pub path: PathBuf,
    limited: Option<Tmpfs>,
}

/// A tmpfs that outlives containers, in a mount namespace held open for it alone.
struct Tmpfs {
    namespace: File,
    root: File,
}

impl Disk {
    pub fn new(host: &Host, limit: Option<u64>) -> io::Result<Self> {
        let path = host.fresh_path("disk");
        fs::create_dir(&path)?;
        let mount_tmpfs = |limit: u64| {
            unshare_mounts()?;
            // A size of 0 would mean no limit.
            let options = CString::new(format!("size={},mode=755", limit.max(1)))?;
            mount("disk", &path, "tmpfs", MountFlags::empty(), options.as_c_str())?;
            io::Result::Ok(Tmpfs {
                namespace: File::open("/proc/thread-self/ns/mnt")?,
                root: File::open(&path)?,
            })
        };
        let limited = limit.map(|limit| on_own_thread(|| mount_tmpfs(limit))).transpose()?;
        Ok(Self { path, limited })
    }

    /// Its folder, as seen from the host.
    pub fn host_path(&self) -> PathBuf {
        match &self.limited {
            Some(tmpfs) => {
                format!("/proc/{}/fd/{}", std::process::id(), tmpfs.root.as_raw_fd()).into()
            }
            None => self.path.clone(),
        }
    }

    /// Moves the calling thread to where the disk is mounted.
    pub(super) fn enter(&self) -> io::Result<()> {
        if let Some(tmpfs) = &self.limited {
            unshare(UnshareFlags::FS)?;
            move_into_link_name_space(tmpfs.namespace.as_fd(), None)?;
        }
        Ok(())
    }

    pub fn erase(&self) {
        // The janitor takes whatever is left.
        let _ = fs::remove_dir_all(&self.path);
    }
}
