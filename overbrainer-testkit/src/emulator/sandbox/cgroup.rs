//! A memory cgroup for each container, where the host allows one.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

/// Where one emulator's cgroups go.
pub(super) struct Parent {
    /// Each cgroup's path is this, a dash and a number.
    pub prefix: PathBuf,
    v1: bool,
}

impl Parent {
    pub fn find(name: &str) -> Option<Self> {
        let own = fs::read_to_string("/proc/self/cgroup").ok()?;
        if let Some((_, path)) = own.lines().find_map(|line| line.split_once(":memory:/")) {
            let root = Path::new("/sys/fs/cgroup/memory");
            // In a container, the mount's root is already the process's own cgroup.
            let parent =
                [root.join(path), root.to_owned()].into_iter().find(|path| path.is_dir())?;
            return Some(Self { prefix: parent.join(name), v1: true });
        }
        // In v2 a cgroup that holds processes cannot hand on a controller, but an ancestor does.
        let own = Path::new("/sys/fs/cgroup")
            .join(own.lines().find_map(|line| line.strip_prefix("0::/"))?);
        let parent = own.ancestors().find(|path| {
            fs::read_to_string(path.join("cgroup.subtree_control"))
                .is_ok_and(|list| list.contains("memory"))
        })?;
        Some(Self { prefix: parent.join(name), v1: false })
    }

    pub fn make(&self, number: u64, limit: Option<u64>) -> io::Result<Cgroup> {
        let cgroup =
            Cgroup { path: format!("{}-{number}", self.prefix.display()).into(), v1: self.v1 };
        fs::create_dir(&cgroup.path)?;
        if let Some(limit) = limit {
            let (memory, swap, swap_limit) = match self.v1 {
                true => ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes", limit),
                false => ("memory.max", "memory.swap.max", 0),
            };
            fs::write(cgroup.path.join(memory), limit.to_string())?;
            // Kernels without swap accounting lack the file.
            let _ = fs::write(cgroup.path.join(swap), swap_limit.to_string());
        }
        Ok(cgroup)
    }
}

pub(super) struct Cgroup {
    pub path: PathBuf,
    v1: bool,
}

impl Cgroup {
    /// A process joins by writing `0` to this.
    pub fn entrance(&self) -> io::Result<File> {
        // Moving one thread, as v1 allows, avoids a system-wide lock that takes milliseconds.
        File::options().write(true).open(self.path.join(if self.v1 {
            "tasks"
        } else {
            "cgroup.procs"
        }))
    }

    /// Where programs in a container look for it.
    pub fn mount_point(&self) -> &'static str {
        if self.v1 { "/sys/fs/cgroup/memory" } else { "/sys/fs/cgroup" }
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // The janitor takes what is still busy.
        let _ = fs::remove_dir(&self.path);
    }
}
