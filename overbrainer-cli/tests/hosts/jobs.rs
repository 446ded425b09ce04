//! A pod's life on a host, with a client and without.

use std::net::TcpListener;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::lab::Lab;
use crate::support::{Client, GATE, wait_until};

#[test]
fn a_job_runs_under_a_noisy_tcsh_and_its_results_come_home() {
    let script = "echo \"$(id -un) $GREETING $TOKEN\" | tee out; cat 'in put' >>out; exit 3";
    let lab = Lab::new("env = { GREETING = \"it's! a \\\\ test\" }\nsecrets = ['TOKEN']", script);
    let machine = lab.machine("lab1", 1);
    machine.write("home/ada/.cshrc", "echo Welcome to the lab\n");
    lab.write("project/in put", "data\n");
    let mut command = lab.command("run --host lab1 --out ../out");
    let end = Client::spawn(command.env("TOKEN", "s3")).finish().exited(3);
    assert_eq!(end.stdout, "ada it's! a \\ test s3\n");
    assert_eq!(lab.read("out/out"), "ada it's! a \\ test s3\ndata\n");
    machine.assert_clean();

    // With its last pod gone, the host is not asked any more.
    drop(machine);
    assert_eq!(lab.run("pod ls --json").exited(0).stdout.trim(), "[]");
}

#[test]
fn deleting_ends_all_that_the_job_started_and_touches_nothing_else() {
    let script = format!(
        "setsid sleep 901 & env -i sleep 902 & (env -i sleep 903 &)
         mkdir -p a/b; touch a/b/c; chmod 0 a/b; chmod 500 a; ln -s ~/keep link; ln ~/keep/file hard
         {GATE}"
    );
    let lab = Lab::new("", &script);
    let machine = lab.machine("lab1", 2);
    let as_ada = |script: &str| {
        machine.sh(&format!(
            "cd /home/ada; setpriv --reuid 4201 --regid 4201 --clear-groups sh -ec '{script}'"
        ))
    };
    as_ada("mkdir keep; echo mine >keep/file; chmod 400 keep/file");
    lab.start("run --host lab1").kill();
    let neighbour = lab.start(&format!("run --host lab1 --name other --run '{GATE}'"));
    lab.run("ssh job 'setsid sleep 904 >/dev/null 2>&1 </dev/null &'").exited(0);
    let id = lab.run("status job --json").json()["id"].as_str().unwrap().to_owned();
    let pod = format!("/home/ada/.overbrainer/jobs/overbrainer-{id}-1");
    as_ada(&format!(
        "ln -s {pod} .overbrainer/jobs/launcher; ln -s {pod} shortcut
         cd {pod}/project; sleep 999 >/dev/null 2>&1 &"
    ));
    let sleepers =
        || Vec::from_iter(machine.processes().into_iter().filter(|it| it.starts_with("sleep 9")));
    assert!(wait_until(|| sleepers().len() == 5), "{:?}", sleepers());

    lab.run("pod rm job --force").exited(0);
    assert_eq!(sleepers(), ["sleep 999"]);
    assert_eq!(machine.pods().len(), 2, "{:?}", machine.pods());
    assert_eq!(as_ada("cat keep/file; stat -c %a keep/file; ls"), "mine\n400\nkeep\nshortcut\n");
    machine.open_gate();
    neighbour.finish().exited(0);
}

#[test]
fn with_no_client_a_pod_parks_and_frees_its_gpu_and_attach_collects_while_that_is_taken() {
    let lab = Lab::new("retrieve_grace = '1s'", &format!("{GATE}; echo done >out"));
    let machine = lab.machine("lab1", 1);
    lab.start("run --host lab1 --out ../out").kill();
    machine.open_gate();
    machine.wait_until_idle();
    assert_eq!(lab.run("pod ls --json").exited(0).json()[0]["state"], "stopped");

    machine.sh("rm /tmp/go");
    let next = lab.start("run --host lab1 --name next --retrieve-grace 5m");
    lab.run("attach job").exited(0);
    assert_eq!(lab.read("out/out"), "done\n");
    machine.open_gate();
    next.finish().exited(0);
    machine.assert_clean();
}

#[test]
fn with_no_client_the_time_limit_holds_under_fish() {
    let script =
        "trap 'echo saved >checkpoint; exit' TERM; echo waiting; while :; do sleep 0.1; done";
    let lab = Lab::new("max_hours = '15s'", script);
    let machine = lab.machine("lab1", 1);
    let began = Instant::now();
    lab.start("run --host cleo@lab1 --out ../out").kill();
    machine.wait_until_idle();
    assert!((11..40).contains(&began.elapsed().as_secs()), "{:?}", began.elapsed());
    lab.run("attach job").exited(124);
    assert_eq!(lab.read("out/checkpoint"), "saved\n");
    machine.assert_clean();
}

#[test]
fn a_job_does_not_outlive_its_watchdog() {
    let lab = Lab::new("", GATE);
    let machine = lab.machine("lab1", 1);
    lab.start("run --host lab1").kill();
    // The keeper's only child.
    machine.sh("keeper=$(cat /home/ada/.overbrainer/pods/*/keeper); kill -9 $(grep -ls \"^PPid:.$keeper$\" /proc/[0-9]*/status | cut -d/ -f3)");
    machine.wait_until_idle();
    lab.run("run --host lab1 --name next -- true").exited(0);
}

#[test]
fn the_pod_of_a_host_that_is_off_is_unknown_and_is_collected_after_the_reboot() {
    let lab = Lab::new("", &format!("echo early >out; {GATE}"));
    let (mut machine, _other) = (lab.machine("lab1", 1), lab.machine("lab2", 1));
    lab.start("run --host lab1 --out ../out").kill();
    machine.switch_off();
    lab.run("pod ls").exited(125).said("SSH to lab1 failed").said("is unknown");
    lab.write("store/config.toml", "providers.hosts.hosts = ['lab2']\n");
    assert!(lab.run("pod ls").stdout.contains(" Unknown "));
    lab.run("gc").exited(125).said("SSH to lab1 failed");
    assert_eq!(lab.run("status job --json").json()["open"], true);

    machine.switch_on();
    lab.run("run --host lab1 --name next -- true").exited(0);
    lab.run("attach job").exited(125);
    assert_eq!(lab.read("out/out"), "early\n");
    machine.assert_clean();
}

#[test]
fn a_silent_host_holds_the_others_up_for_seconds_only() {
    let lab = Lab::new("", "uname -n");
    let (_machine, silent) = (lab.machine("lab1", 1), TcpListener::bind("127.0.0.1:0").unwrap());
    let hosts = format!("--host {} --host lab1", silent.local_addr().unwrap());
    let began = Instant::now();
    assert_eq!(lab.run(&format!("run {hosts}")).exited(0).stdout, "lab1\n");
    assert!(began.elapsed() < Duration::from_secs(30));
    drop(silent);
    lab.run(&format!("run {hosts} --gpu h100")).exited(125).said("Connection refused");
}

#[test]
fn a_pod_is_not_mistaken_on_another_machine_that_shares_its_home_or_takes_its_alias() {
    let lab = Lab::new("", GATE);
    let (machine, other) = (lab.machine("lab1", 1), lab.machine("lab2", 1));
    let client = lab.start("run --host lab1");
    let (from, to) = (machine.folder.join("home/ada/.overbrainer"), other.folder.join("home/ada"));
    // The running pod's passing files may vanish under it, so its exit code says nothing.
    Command::new("cp").arg("-a").args([from, to]).output().unwrap();
    lab.write("second/config.toml", "providers.hosts.hosts = ['lab2']");
    let mut gc = lab.command("gc --force");
    Client::spawn(gc.env("OVERBRAINER_HOME", lab.path("second"))).finish().exited(0);
    assert_eq!(other.pods().len(), 2);

    client.kill();
    other.sh("rm -r /home/ada/.overbrainer");
    let config = lab.read("my home/.ssh/config");
    std::fs::write(lab.ssh("config"), config.replace(&machine.address, &other.address)).unwrap();
    lab.run("gc").exited(125).said("was the machine lab1 when its pod was made, and is now lab2");
    std::fs::write(lab.ssh("config"), config).unwrap();
    machine.open_gate();
    lab.run("attach job").exited(0);
    machine.assert_clean();
}
