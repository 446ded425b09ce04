//! A machine with its own sshd, users, processes, `/tmp` and name.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::support::wait_until;

pub const PORT: u16 = 2222;

/// Their names, ids and login shells.
const USERS: [(&str, u32, &str); 3] =
    [("ada", 4201, "/bin/tcsh"), ("bob", 4202, "/bin/bash"), ("cleo", 4203, "/bin/fish")];

pub struct Machine {
    pub name: String,
    pub address: String,
    pub folder: PathBuf,
    has_own_network: bool,
    first: Option<Child>,
}

pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Makes a key pair, and returns the public key.
pub fn make_key(file: &Path, kind: &str, passphrase: &str) -> String {
    let bits = if kind == "rsa" { "2048" } else { "256" };
    let options = ["-q", "-t", kind, "-b", bits, "-a", "1", "-N", passphrase, "-C", "test", "-f"];
    succeed(Command::new("ssh-keygen").args(options).arg(file));
    fs::read_to_string(file.with_extension("pub")).unwrap()
}

impl Machine {
    /// It is switched off, and has `gpus` A40s. With an `address`, it has a network of its own.
    pub fn new(folder: PathBuf, name: &str, gpus: u32, address: Option<&str>) -> Self {
        for (part, mode) in [("", 0o755), ("home", 0o755), ("bin", 0o755), ("tmp", 0o1777)] {
            fs::create_dir_all(folder.join(part)).unwrap();
            fs::set_permissions(folder.join(part), fs::Permissions::from_mode(mode)).unwrap();
        }
        let mut passwd =
            "root:*:0:0::/:/bin/sh\nsshd:*:102:65534::/run/sshd:/bin/false\n".to_owned();
        for (user, id, shell) in USERS {
            passwd += &format!("{user}:*:{id}:{id}::/home/{user}:{shell}\n");
            fs::create_dir(folder.join("home").join(user)).unwrap();
            chown(folder.join("home").join(user), Some(id), Some(id)).unwrap();
        }
        let loopback = format!("127.{}.{}.7", fastrand::u8(1..), fastrand::u8(..));
        let listen = address.map_or(loopback.as_str(), |_| "0.0.0.0").to_owned();
        let (has_own_network, address) = (address.is_some(), address.unwrap_or(&loopback).into());
        let machine = Self { name: name.into(), address, folder, has_own_network, first: None };
        machine.write("passwd", &passwd);
        let gpu = |index| format!("{index}, GPU-{name}-{index}, NVIDIA A40, 46068, 1\n");
        machine.write("gpus", &String::from_iter((0..gpus).map(gpu)));
        machine.write("used", "");
        // Through a process, since a file that we have had open for writing may refuse to run.
        let stand_in = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/hosts/nvidia-smi.sh");
        succeed(Command::new("install").arg(stand_in).arg(machine.folder.join("bin/nvidia-smi")));
        make_key(&machine.folder.join("ed25519"), "ed25519", "");
        machine.write(
            "sshd_config",
            &format!(
                "ListenAddress {listen}:{PORT}\nHostKey /mnt/ed25519\nStrictModes no\n\
                 AuthorizedKeysFile /mnt/authorized\nAuthenticationMethods publickey\n"
            ),
        );
        machine
    }

    /// Adds to a file of the machine's folder.
    pub fn write(&self, path: &str, text: &str) {
        fs::write(self.folder.join(path), self.read(path) + text).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.folder.join(path)).unwrap_or_default()
    }

    /// Its line for `known_hosts`, with the host key of that kind.
    pub fn known_by(&self, kind: &str) -> String {
        format!("[{}]:{PORT} {}", self.address, self.read(&format!("{kind}.pub")))
    }

    pub fn switch_on(&mut self) {
        let mut command = Command::new("unshare");
        command.args(["-mupf", "--kill-child", "--mount-proc"]);
        command.args(self.has_own_network.then_some("-n"));
        command
            .args(["sh", "-c", include_str!("machine.sh"), "sh"])
            .arg(&self.folder)
            .arg(&self.name);
        let mut first = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut said = String::new();
        BufReader::new(first.stdout.take().unwrap()).read_line(&mut said).unwrap();
        self.first = Some(first);
        assert_eq!(said, "up\n", "{}", self.read("sshd.log"));
    }

    /// Every process on it ends at once.
    pub fn switch_off(&mut self) {
        self.first.take().map(|mut first| first.wait());
    }

    pub fn pid(&self) -> u32 {
        self.first.as_ref().unwrap().id()
    }

    /// Runs a script on it as root, and returns what that prints.
    pub fn sh(&self, script: &str) -> String {
        let pid = self.pid();
        let enter = [format!("-t{pid}"), format!("--pid=/proc/{pid}/ns/pid_for_children")];
        succeed(Command::new("nsenter").args(enter).args(["-m", "-u", "-n", "sh", "-ec", script]))
    }

    /// The command lines of its users' processes, but for sshd's own.
    pub fn processes(&self) -> Vec<String> {
        let all = self.sh("busybox ps -o user,stat,args");
        let is_a_users = |line: &&str| USERS.iter().any(|(user, ..)| line.starts_with(user));
        let words =
            all.lines().filter(is_a_users).map(|line| Vec::from_iter(line.split_whitespace()));
        let live =
            words.filter(|words| !words[1].starts_with('Z') && !words[2].starts_with("sshd"));
        live.map(|words| words[2..].join(" ")).collect()
    }

    /// What is in its users' folders for pods and jobs: two entries for each pod.
    pub fn pods(&self) -> Vec<PathBuf> {
        let homes = USERS.map(|(user, ..)| self.folder.join(format!("home/{user}/.overbrainer")));
        let folders = homes.iter().flat_map(|home| [home.join("pods"), home.join("jobs")]);
        let entries = folders.flat_map(fs::read_dir).flatten();
        entries.flatten().map(|entry| entry.path()).collect()
    }

    #[track_caller]
    pub fn wait_until_idle(&self) {
        assert!(wait_until(|| self.processes().is_empty()), "{:?}", self.processes());
    }

    #[track_caller]
    pub fn assert_clean(&self) {
        assert_eq!(self.pods(), [""; 0].map(PathBuf::from));
        self.wait_until_idle();
    }

    /// Lets the jobs that stand at their [`GATE`](crate::support::GATE) go on.
    pub fn open_gate(&self) {
        self.write("tmp/go", "");
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.switch_off();
    }
}
