//! Getting in: the SSH config, host keys, and the user's keys.

use std::fs;
use std::process::{Command, Stdio};

use crate::lab::Lab;
use crate::machine::{PORT, make_key, succeed};
use crate::support::{Client, wait_until};

#[test]
fn an_unknown_changed_or_revoked_host_key_is_refused_before_any_login() {
    let lab = Lab::new("", "true");
    let (mut machine, other) = (lab.stranger("lab1", 1), lab.stranger("lab2", 1));
    machine.write("authorized", &lab.read("my home/.ssh/id_ed25519.pub"));
    machine.switch_on();
    lab.configure_ssh("StrictHostKeyChecking no\nConnectTimeout 20\n");
    let address = &machine.address;
    let print = succeed(Command::new("ssh-keygen").arg("-lf").arg(machine.folder.join("ed25519")));
    let refused = |known: String, advice: &str| {
        fs::write(lab.ssh("known_hosts"), known).unwrap();
        let run = lab.run(&format!("run --host ada@{address}:{PORT}"));
        run.exited(125).said(print.split(' ').nth(1).unwrap()).said(advice);
    };
    let own = machine.known_by("ed25519");
    refused(other.known_by("ed25519"), &format!("Run `ssh -l ada -p {PORT} {address}` once"));
    refused(format!("[{address}]:{PORT} {}", other.read("ed25519.pub")), "`ssh-keygen -R '[127.");
    refused(format!("{own}@revoked {own}"), "revoked");
    refused(format!("@cert-authority * {}", other.read("ed25519.pub")), "@cert-authority");
    assert!(!machine.read("sshd.log").contains("Accepted"));

    fs::write(lab.ssh("known_hosts"), own).unwrap();
    lab.run(&format!("run --host ada@{address}:{PORT}")).exited(0);
}

#[test]
fn an_included_alias_with_its_own_files_and_a_hashed_rsa_host_key_is_followed() {
    let lab = Lab::new("", "true");
    let mut machine = lab.stranger("lab1", 1);
    make_key(&machine.folder.join("rsa"), "rsa", "");
    machine.write("sshd_config", "HostKey /mnt/rsa\n");
    machine.write("authorized", &make_key(&lab.ssh("for big"), "rsa", ""));
    machine.switch_on();
    lab.write("my home/known too", &format!("big-key {}", machine.read("rsa.pub")));
    let known = lab.path("my home/known too");
    succeed(Command::new("ssh-keygen").arg("-Hf").arg(&known));
    lab.configure_ssh("Include conf.d/*\n");
    let entry = format!(
        "Host big\nHostName {}\nPort {PORT}\nUser bob\nIdentityFile \"~/.ssh/for %n\"\n\
         HostKeyAlias big-key\nUserKnownHostsFile {known:?}\nConnectTimeout 20\n",
        machine.address
    );
    lab.write("my home/.ssh/conf.d/lab", &entry);
    assert_eq!(lab.run("run --host big -- id -un").exited(0).stdout, "bob\n");
}

#[test]
fn a_key_with_a_passphrase_works_from_the_agent_and_identities_only_narrows_that() {
    let lab = Lab::new("", "true");
    let machine = lab.machine("lab1", 1);
    fs::remove_file(lab.ssh("id_ed25519")).unwrap();
    let key = make_key(&lab.ssh("id_ecdsa"), "ecdsa", "");
    fs::write(machine.folder.join("authorized"), key).unwrap();
    let socket = lab.path("agent");
    let _agent = Client::spawn(Command::new("ssh-agent").arg("-Da").arg(&socket));
    let add = || {
        let mut add = Command::new("ssh-add");
        add.arg(lab.ssh("id_ecdsa")).env("SSH_AUTH_SOCK", &socket).stderr(Stdio::null());
        add.status().unwrap().success()
    };
    assert!(wait_until(add));
    let lock = ["-p", "-a", "1", "-N", "open sesame", "-f"];
    succeed(Command::new("ssh-keygen").args(lock).arg(lab.ssh("id_ecdsa")));
    let with_agent =
        |words| Client::spawn(lab.command(words).env("SSH_AUTH_SOCK", &socket)).finish();

    lab.run("run --host lab1").exited(125).said("id_ecdsa (unreadable, or needs `ssh-add`)");
    with_agent("run --host lab1").exited(0);
    lab.configure_ssh("IdentitiesOnly yes\nIdentityFile ~/.ssh/other\n");
    with_agent("offers --provider hosts --host lab1").exited(125).said("no key to log in with");
    lab.configure_ssh("IdentityFile ~/.ssh/id_ecdsa.pub\n");
    with_agent("offers --provider hosts --host lab1").exited(0);
}

#[test]
fn a_user_certificate_beside_its_key_is_used() {
    let lab = Lab::new("", "true");
    let mut machine = lab.stranger("lab1", 1);
    machine.write("authority.pub", &make_key(&lab.path("authority"), "ed25519", ""));
    machine.write("sshd_config", "TrustedUserCAKeys /mnt/authority.pub\n");
    machine = lab.adopt(machine);
    fs::write(machine.folder.join("authorized"), "").unwrap();
    lab.run("offers --provider hosts --host lab1").exited(125).said("`ssh-copy-id`");
    let mut sign = Command::new("ssh-keygen");
    sign.args(["-I", "test", "-n", "ada", "-s"]).arg(lab.path("authority"));
    succeed(sign.arg(lab.ssh("id_ed25519.pub")));
    lab.run("offers --provider hosts --host lab1").exited(0);
}

#[test]
fn a_jump_host_is_used_and_its_key_is_checked_too() {
    let lab = Lab::new("", "true");
    let (gate, inner) = (lab.machine("gate", 0), lab.machine("inner", 1));
    let key = lab.ssh("id_ed25519");
    lab.configure_ssh(&format!("ProxyJump bob@gate:{PORT}\nHost *\nIdentityFile {key:?}\n"));
    assert_eq!(lab.run("run --host inner -- uname -n").exited(0).stdout, "inner\n");
    assert!(gate.read("sshd.log").contains("Accepted publickey for bob"));

    fs::write(lab.ssh("known_hosts"), inner.known_by("ed25519")).unwrap();
    lab.run("run --host inner").exited(125).said("Host key verification failed");
    lab.configure_ssh("RevokedHostKeys /dev/null\n");
    lab.run("run --host inner").exited(125).said("RevokedHostKeys is not supported");
}

#[test]
fn an_sshd_that_takes_few_logins_at_once_drops_none_of_ours() {
    let lab = Lab::new("", "cat big-* | wc -c");
    let machine = lab.stranger("lab1", 1);
    machine.write("sshd_config", "MaxStartups 8\n");
    let machine = lab.adopt(machine);
    for number in 0..8 {
        fs::write(lab.path(&format!("project/big-{number}")), vec![number; 9 << 20]).unwrap();
    }
    assert_eq!(lab.run("run --host lab1").exited(0).stdout, format!("{}\n", 72 << 20));
    let log = machine.read("sshd.log");
    assert!(log.matches("Accepted").count() > 8 && !log.contains("MaxStartups"), "{log}");
}

#[test]
fn bad_settings_are_refused_and_a_user_without_hosts_hears_nothing_of_them() {
    let lab = Lab::new("", "true");
    lab.run("run").exited(2).said("name one with `--host user@name`");
    lab.run("run --provider local --host lab1").exited(2).said("add `--provider hosts`");
    lab.run("offers --host lab1").exited(2).said("provider is `runpod`");
    lab.run("run --host lab1:ssh").exited(2).said("its port must be a number");
    for words in ["gc", "pod ls", "info", "doctor"] {
        let mut command = lab.command(words);
        let end = Client::spawn(command.current_dir(lab.path(""))).finish();
        assert!(end.code != Some(2) && !end.to_string().contains("hosts"), "{end}");
    }
    assert!(!lab.path("store/hosts").exists());
    lab.write("store/config.toml", "[providers.hosts]\nprize = 2\n");
    lab.run("run --host lab1").exited(2).said("config.toml: unknown key `prize`");
}
