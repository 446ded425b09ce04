//! A user with a project, SSH files and machines, for one test.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::machine::{Machine, PORT, make_key};
use crate::support::{BINARY, Client, Finished, isolated};

pub struct Lab {
    root: tempfile::TempDir,
}

impl Lab {
    /// A project whose job, named `job`, runs `script` on `hosts` with these further keys.
    pub fn new(keys: &str, script: &str) -> Self {
        let lab = Self { root: tempfile::tempdir().unwrap() };
        let job = format!("name = 'job'\nprovider = 'hosts'\nrun = '''\n{script}\n'''\n{keys}\n");
        lab.write("project/overbrainer.toml", &job);
        lab.write("my home/.ssh/known_hosts", "");
        make_key(&lab.ssh("id_ed25519"), "ed25519", "");
        lab
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    pub fn ssh(&self, file: &str) -> PathBuf {
        self.path("my home/.ssh").join(file)
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_default()
    }

    /// Adds to a file.
    pub fn write(&self, path: &str, text: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), self.read(path) + text).unwrap();
    }

    pub fn configure_ssh(&self, text: &str) {
        self.write("my home/.ssh/config", text);
    }

    /// A machine that is off, and of which the user's files say nothing.
    pub fn stranger(&self, name: &str, gpus: u32) -> Machine {
        Machine::new(self.path(name), name, gpus, None)
    }

    /// A running machine on which `ssh NAME` logs in as ada.
    pub fn machine(&self, name: &str, gpus: u32) -> Machine {
        self.adopt(self.stranger(name, gpus))
    }

    pub fn adopt(&self, mut machine: Machine) -> Machine {
        let Machine { name, address, .. } = &machine;
        self.configure_ssh(&format!("Host {name}\nHostName {address}\nPort {PORT}\nUser ada\n"));
        // The machine that runs the tests may be slow.
        self.configure_ssh("ConnectTimeout 20\n");
        self.write("my home/.ssh/known_hosts", &machine.known_by("ed25519"));
        machine.write("authorized", &self.read("my home/.ssh/id_ed25519.pub"));
        machine.switch_on();
        machine
    }

    /// `lab1` and `lab2`, on a network that only a `ProxyCommand` leads to.
    pub fn cluster(&self, gpus: u32) -> [Machine; 2] {
        let machines = [("lab1", "10.7.0.1"), ("lab2", "10.7.0.2")].map(|(name, address)| {
            let machine = self.adopt(Machine::new(self.path(name), name, gpus, Some(address)));
            self.configure_ssh(&format!(
                "ProxyCommand nsenter -n -t{} busybox nc %h %p\n",
                machine.pid()
            ));
            machine
        });
        let [one, two] = machines.each_ref().map(Machine::pid);
        let cable = format!("link add eth0 netns {one} type veth peer name eth0 netns {two}");
        crate::machine::succeed(
            Command::new("nsenter")
                .args(["-n", &format!("-t{one}")])
                .arg("ip")
                .args(cable.split(' ')),
        );
        for machine in &machines {
            let address = &machine.address;
            machine.sh(&format!(
                "ip addr add {address}/24 dev eth0; ip link set eth0 up; ip link set lo up"
            ));
        }
        machines
    }

    /// `overbrainer` with these words, knowing of nothing but this lab.
    pub fn command(&self, words: &str) -> Command {
        let [home, store, project] = ["my home", "store", "project"].map(|name| self.path(name));
        let mut command = isolated(BINARY, &home, &store, &project);
        command.args(shlex::split(words).unwrap());
        command
    }

    #[track_caller]
    pub fn run(&self, words: &str) -> Finished {
        Client::spawn(&mut self.command(words)).finish()
    }

    /// Starts the job, and waits until it stands at its [`GATE`](crate::support::GATE).
    #[track_caller]
    pub fn start(&self, words: &str) -> Client {
        let client = Client::spawn(&mut self.command(words));
        client.wait_for("waiting");
        client
    }
}
