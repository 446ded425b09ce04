//! Turns an overlay of the host's root into one of the emulator's images.
//!
//! All of this runs after the pivot, so each path here is the container's.

use std::fs;
use std::io::{self, ErrorKind};
use std::net::Ipv4Addr;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use rustix::thread::UnshareFlags;

use super::network::RESOLVER;
use super::on_own_thread;

pub(in crate::emulator) const PATH: &str =
    "/opt/image/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Holds each hidden package's files, and the settings that the scripts read.
const STASH: &str = "/var/lib/emulator";

/// What the bare images lack: programs by name, other files by path.
const PACKAGES: &[(&str, &[&str])] = &[
    ("openssh-server", &["sshd", "ssh-keygen", "/usr/lib/openssh/sftp-server"]),
    ("curl", &["curl"]),
    ("wget", &["wget"]),
    ("ca-certificates", &["/etc/ssl/certs/ca-certificates.crt"]),
    ("busybox", &["busybox"]),
];

#[derive(Clone)]
pub(in crate::emulator) struct Image {
    pub name: String,
    pub gpus: Option<Gpus>,
    pub clock_offset: i64,
}

/// What `nvidia-smi` reports.
#[derive(Clone)]
pub(in crate::emulator) struct Gpus {
    pub name: &'static str,
    pub count: u32,
    pub broken: bool,
}

impl Image {
    #[allow(unsafe_code, reason = "there is no safe wrapper for unshare")]
    pub(super) fn install(&self, hostname: &str, eth0: Option<Ipv4Addr>) -> Result<()> {
        on_own_thread(|| {
            // A fork on any other thread would inherit the descriptor of a script being
            // written, and running that script would then fail with "text file busy".
            // SAFETY: this thread uses only descriptors that it opens, and hands none out.
            unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FILES) }?;
            self.install_common()?;
            install_names(hostname, eth0)?;
            match self.name.split(':').next().unwrap_or_default() {
                "emulator/bare" => strip_packages()?,
                "emulator/bare-offline" => {
                    strip_packages()?;
                    fs::write(Path::new(STASH).join("offline"), "")?;
                }
                "emulator/no-zstd" => {
                    remove_programs(&["zstd", "unzstd", "zstdcat", "zstdmt", "pzstd", "openssl"])?
                }
                "emulator/busybox" => switch_to_busybox()?,
                "emulator/chatty" => fs::write("/root/.bashrc", include_str!("scripts/banner.sh"))?,
                _ => {}
            }
            Ok(self.shift_clock()?)
        })
    }

    fn install_common(&self) -> Result<()> {
        for folder in ["/opt/image/bin", "/workspace", "/etc/ssh", STASH] {
            fs::create_dir_all(folder)?;
        }
        for entry in fs::read_dir("/etc/ssh")? {
            let entry = entry?;
            if entry.file_name().to_string_lossy().starts_with("ssh_host_") {
                fs::remove_file(entry.path())?;
            }
        }
        replace("/start.sh", include_str!("scripts/start.sh"), 0o755)?;
        replace("/opt/image/bin/image-tool", include_str!("scripts/image-tool.sh"), 0o755)?;
        remove_programs(&["nvidia-smi"])?;
        if let Some(Gpus { name, count, broken }) = &self.gpus {
            fs::write(Path::new(STASH).join("gpus"), format!("{broken} {count} {name}\n"))?;
            replace("/usr/bin/nvidia-smi", include_str!("scripts/nvidia-smi.sh"), 0o755)?;
        }
        Ok(())
    }

    fn shift_clock(&self) -> io::Result<()> {
        if self.clock_offset == 0 {
            return Ok(());
        }
        fs::copy("/bin/date", Path::new(STASH).join("date"))?;
        fs::write(Path::new(STASH).join("clock-offset"), format!("{}\n", self.clock_offset))?;
        remove_programs(&["date"])?;
        replace("/bin/date", include_str!("scripts/date.sh"), 0o755)
    }
}

fn install_names(hostname: &str, eth0: Option<Ipv4Addr>) -> io::Result<()> {
    replace("/etc/hostname", &format!("{hostname}\n"), 0o644)?;
    let Some(eth0) = eth0 else {
        return replace("/etc/hosts", &format!("127.0.0.1 localhost {hostname}\n"), 0o644);
    };
    replace("/etc/hosts", &format!("127.0.0.1 localhost\n{eth0} {hostname}\n"), 0o644)?;
    replace("/etc/resolv.conf", &format!("nameserver {RESOLVER}\n"), 0o644)
}

fn strip_packages() -> Result<()> {
    for (package, files) in PACKAGES {
        // Joining an absolute path gives that path, which is then found only once.
        for path in files.iter().flat_map(|file| on_path(file)) {
            let hidden = PathBuf::from(format!("{STASH}/{package}{}", path.display()));
            fs::create_dir_all(hidden.parent().context("a file has a folder")?)?;
            fs::rename(&path, hidden).with_context(|| format!("hiding {}", path.display()))?;
        }
    }
    remove_programs(&["apt", "apt-get"])?;
    Ok(replace("/usr/bin/apt-get", include_str!("scripts/apt-get.sh"), 0o755)?)
}

fn switch_to_busybox() -> Result<()> {
    let busybox =
        on_path("busybox").next().context("emulator/busybox needs busybox on the host")?;
    let applets = Command::new(&busybox).arg("--list").output()?.stdout;
    // First on the PATH of SSH sessions as well, which do not get the image's.
    let folder = Path::new("/usr/local/sbin");
    fs::create_dir_all(folder)?;
    let applets = String::from_utf8_lossy(&applets);
    for link in applets
        .lines()
        .filter(|applet| *applet != "busybox")
        .map(|applet| folder.join(applet))
        .chain(["/bin/sh".into()])
    {
        remove(&link)?;
        symlink(&busybox, link)?;
    }
    remove_programs(&["bash", "rbash", "dash"])?;
    let users = fs::read_to_string("/etc/passwd")?.replace("/bin/bash", "/bin/sh");
    Ok(fs::write("/etc/passwd", users)?)
}

/// Each place on the image's PATH that has `name` at the moment the iterator gets there.
fn on_path(name: &str) -> impl Iterator<Item = PathBuf> {
    PATH.split(':')
        .map(move |folder| Path::new(folder).join(name))
        .filter(|path| path.is_symlink() || path.exists())
}

fn remove_programs(names: &[&str]) -> io::Result<()> {
    names.iter().flat_map(|name| on_path(name)).try_for_each(fs::remove_file)
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// Writes a file in place of what is there, never through a link.
fn replace(path: &str, text: &str, mode: u32) -> io::Result<()> {
    remove(Path::new(path))?;
    fs::write(path, text)?;
    fs::set_permissions(path, fs::Permissions::from_mode(mode))
}
