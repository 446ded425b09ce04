//! Builds a container's file system and makes it the calling thread's root.

use std::ffi::{CStr, CString};
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{CWD, FileType, Mode, XattrFlags};
use rustix::mount::{self, MountFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags};

use super::cgroup::Cgroup;

/// Folders whose host contents must not show, with their modes.
const EMPTIED: &[(&str, u32)] =
    &[("root", 0o700), ("home", 0o755), ("run", 0o755), ("tmp", 0o1777), ("var/tmp", 0o1777)];

const DEVICES: &[(&str, u32, u32)] = &[
    ("null", 1, 3),
    ("zero", 1, 5),
    ("full", 1, 7),
    ("random", 1, 8),
    ("urandom", 1, 9),
    ("tty", 5, 0),
];

const DEVICE_LINKS: &[(&str, &str)] = &[
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];

/// Enters the container disk kept in `folder`, and says whether it is new.
///
/// The thread must have a mount namespace of its own. `/proc` is left to the container's first
/// process, because it shows the process namespace of whoever mounts it.
pub(super) fn enter(
    folder: &Path,
    mounts: &[(PathBuf, PathBuf)],
    cgroup: Option<&Cgroup>,
) -> Result<bool> {
    rustix::process::umask(Mode::from_raw_mode(0o022));
    let is_new = !folder.exists();
    if is_new {
        make_container_disk(folder).context("making the container disk")?;
    }
    mount_overlay(folder).context("mounting an overlay of /")?;

    // Taken now and attached after the pivot, so that no mount point can resolve to the host.
    let trees =
        mounts.iter().map(|(from, to)| Ok((detach(from)?, to))).collect::<Result<Vec<_>>>()?;
    let cgroup = cgroup
        .map(|cgroup| detach(&cgroup.path).map(|tree| (tree, cgroup.mount_point())))
        .transpose()?;

    std::env::set_current_dir(folder.join("merged"))?;
    rustix::process::pivot_root(".", ".").context("pivot_root")?;
    mount::unmount(".", UnmountFlags::DETACH)?;
    std::env::set_current_dir("/")?;

    make_dev().context("making /dev")?;
    mount_new("sysfs", "/sys", MountFlags::RDONLY, c"")?;
    if let Some((tree, at)) = cgroup {
        mount_new("tmpfs", "/sys/fs/cgroup", MountFlags::empty(), c"mode=755")?;
        attach(&tree, Path::new(at))?;
        mount::mount_remount(at, MountFlags::BIND | MountFlags::RDONLY, "")?;
    }
    for (tree, at) in trees {
        attach(&tree, at)?;
    }
    Ok(is_new)
}

fn make_container_disk(folder: &Path) -> Result<()> {
    fs::create_dir(folder)?;
    fs::create_dir(folder.join("merged"))?;
    for (name, mode) in EMPTIED {
        let path = folder.join("upper").join(name);
        fs::create_dir_all(&path)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(*mode))?;
        rustix::fs::setxattr(&path, "trusted.overlay.opaque", b"y", XattrFlags::empty())?;
    }
    Ok(())
}

fn mount_overlay(folder: &Path) -> Result<()> {
    // Without `volatile`, each container's end would sync the host's whole disk. A volatile
    // overlay never accepts a used work folder.
    let work = folder.join(format!("work-{}", fastrand::u64(..)));
    fs::create_dir(&work)?;
    let options = format!(
        "lowerdir=/,upperdir={}/upper,workdir={},index=off,volatile",
        folder.display(),
        work.display()
    );
    mount_new("overlay", folder.join("merged"), MountFlags::empty(), &CString::new(options)?)
}

fn make_dev() -> Result<()> {
    let dev = Path::new("/dev");
    mount_new("tmpfs", dev, MountFlags::NOSUID, c"mode=755")?;
    for (name, major, minor) in DEVICES {
        let path = dev.join(name);
        rustix::fs::mknodat(
            CWD,
            &path,
            FileType::CharacterDevice,
            Mode::empty(),
            rustix::fs::makedev(*major, *minor),
        )?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o666))?;
    }
    for (name, target) in DEVICE_LINKS {
        symlink(target, dev.join(name))?;
    }
    mount_new(
        "devpts",
        "/dev/pts",
        MountFlags::NOSUID,
        c"newinstance,ptmxmode=0666,mode=0620,gid=5",
    )?;
    mount_new("tmpfs", "/dev/shm", MountFlags::NOSUID | MountFlags::NODEV, c"mode=1777,size=64m")
}

fn mount_new(kind: &str, at: impl AsRef<Path>, flags: MountFlags, options: &CStr) -> Result<()> {
    let at = at.as_ref();
    fs::create_dir_all(at)?;
    mount::mount(kind, at, kind, flags, options)
        .with_context(|| format!("mounting {kind} on {}", at.display()))
}

fn detach(path: &Path) -> Result<OwnedFd> {
    mount::open_tree(CWD, path, OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC)
        .with_context(|| format!("binding {}", path.display()))
}

fn attach(tree: &OwnedFd, at: &Path) -> Result<()> {
    fs::create_dir_all(at)?;
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_SYMLINKS;
    mount::move_mount(tree, "", CWD, at, flags)
        .with_context(|| format!("mounting {}", at.display()))
}
