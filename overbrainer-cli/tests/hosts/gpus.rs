//! Which GPUs are offered, and that none goes to two jobs.

use std::collections::BTreeSet;

use crate::lab::Lab;
use crate::support::{Client, GATE, wait_until};

const SHOW: &str = "echo \"has [$CUDA_VISIBLE_DEVICES]\"";

fn granted(printed: &str) -> Option<&str> {
    Some(printed.split_once("has [")?.1.split_once(']')?.0)
}

#[test]
fn users_with_their_own_stores_race_for_gpus_and_each_gets_one_or_none() {
    let lab = Lab::new("", &format!("{SHOW}; {GATE}"));
    let machine = lab.machine("lab1", 3);
    let racers = ["ada", "bob", "ada", "bob", "ada"].iter().enumerate().map(|(number, user)| {
        let mut command = lab.command(&format!("run --host {user}@lab1"));
        Client::spawn(command.env("OVERBRAINER_HOME", lab.path(&format!("store {number}"))))
    });
    let racers = Vec::from_iter(racers);
    let is_placed =
        |racer: &Client| ["has [", "error:"].iter().any(|it| racer.printed().contains(it));
    assert!(wait_until(|| racers.iter().all(is_placed)));
    machine.open_gate();

    let ends = racers.into_iter().map(Client::finish);
    let (winners, losers): (Vec<_>, Vec<_>) = ends.partition(|end| end.code == Some(0));
    let mut gpus = Vec::from_iter(winners.iter().filter_map(|end| granted(&end.stdout)));
    gpus.sort_unstable();
    assert_eq!(gpus, ["GPU-lab1-0", "GPU-lab1-1", "GPU-lab1-2"]);
    losers.into_iter().for_each(|end| drop(end.exited(125).said("has too few GPUs free")));
    machine.assert_clean();
}

#[test]
fn a_job_gets_no_gpu_that_others_use_or_that_the_settings_keep_back() {
    let lab = Lab::new("max_hours = 1", SHOW);
    let (machine, _bare) = (lab.machine("lab1", 4), lab.machine("bare", 0));
    machine.write("used", "GPU-lab1-1\n");
    let config =
        "[providers.hosts]\nhosts = [{ host = 'lab1', gpus = [1, 2, 3], price = '$0.50/h' }]\n";
    lab.write("store/config.toml", config);
    let gpus = |words: &str| granted(&lab.run(words).exited(0).stdout).unwrap().to_owned();

    assert_eq!(gpus("run --gpu 48GB..:2 --min-cuda 12.2"), "GPU-lab1-2,GPU-lab1-3");
    assert_eq!(gpus("run --gpu none"), "");
    lab.run("run --gpu a40:3 --host lab1").exited(125).said("other programs use 1");
    lab.run("run --min-cuda 12.10").exited(2).said("lab1 has only CUDA 12.4");
    lab.run("run --host bare").exited(2).said("No devices were found").said("gpu = \"none\"");
    assert!(lab.run("doctor").stdout.contains("ok    hosts"));
    insta::assert_snapshot!(lab.run("offers --provider hosts --gpu a40:3").exited(0).stdout, @r"
    TYPE                   GPU  VRAM   PRICE    IN STOCK
    3x NVIDIA A40 on lab1  A40  48 GB  $1.50/h  no
    ");
    lab.write("project/overbrainer.toml", "providers.hosts.shared = true\n");
    assert_eq!(gpus("run"), "GPU-lab1-1");
}

#[test]
fn a_sweep_fills_every_gpu_of_every_host_and_goes_on_when_they_are_full() {
    let lab =
        Lab::new("matrix = { N = [1, 2, 3, 4, 5] }", &format!("{SHOW} | tee gpu >/tmp/$N; {GATE}"));
    let machines = [lab.machine("lab1", 2), lab.machine("lab2", 1)];
    let sweep =
        Client::spawn(&mut lab.command("sweep --max-pods 4 --host lab1 --host lab2 --out ../out"));
    let started = || {
        let files = machines.iter().flat_map(|it| (1..=5).map(|n| it.read(&format!("tmp/{n}"))));
        Vec::from_iter(files.filter_map(|text| granted(&text).map(String::from)))
    };
    assert!(wait_until(|| started().len() >= 3), "{}", sweep.printed());
    assert_eq!((started().len(), BTreeSet::from_iter(started()).len()), (3, 3));
    machines.iter().for_each(|machine| machine.open_gate());
    sweep.finish().exited(0);
    assert_eq!(started().len(), 5);
    machines.iter().for_each(|machine| machine.assert_clean());
}
