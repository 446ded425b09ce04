//! `plan`, and the settings that it shares with `run`, `sweep` and `offers`.

#![allow(clippy::unwrap_used)]

mod support;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{BINARY, Client, World};

fn configure(world: &World, text: &str) {
    fs::create_dir_all(&world.home).unwrap();
    fs::write(world.home.join("config.toml"), text).unwrap();
}

/// Those fields of each object in a list.
fn pick(list: &Value, fields: &[&str]) -> Value {
    let row = |item: &Value| Value::from_iter(fields.iter().map(|field| item[field].clone()));
    list.as_array().unwrap().iter().map(row).collect()
}

fn pods(world: &World, words: &str) -> Value {
    let plan = world.run(&format!("plan --json {words}")).exited(0).json();
    pick(&plan["pods"], &["gpu_type", "count", "price"])
}

#[test]
fn job_files_give_a_wishlist_and_a_job_that_fits_nothing_blocks_no_other() {
    let world = World::new("gpu = 'A40'\n[matrix]\nLR = [1, 2, 3]", "true");
    world.write("huge.toml", "gpu = 'none'\ncpus = 64\n[matrix]\nA = [1, 2]");
    world.write("dear.toml", "gpu = 'H200'\nmax_price = 1");
    world.write("pair.toml", "gpu = '80GB..:2'");
    let plan = world.run("plan huge.toml . dear.toml pair.toml").exited(0);
    insta::assert_snapshot!(plan.stdout, @r"
    PROVIDER  TYPE                      CPUS  MEMORY  COUNT  EACH     PRICE
    runpod    2x NVIDIA A100 80GB PCIe  -     -       1      $3.58/h  $3.58/h
    runpod    NVIDIA A40                -     -       3      $0.59/h  $1.77/h
    Total: 4 pods at $5.35/h; no pod for 3 jobs
      huge.toml (2 jobs): no pod on offer has gpu = none, 64 cores (nearest: cpu3c, 32 cores, 64 GB at $0.96/h)
      dear.toml: the cheapest pod that fits is NVIDIA H200 at $5.29/h, above `max_price` of $1.00/h (nearest: NVIDIA H200 at $5.29/h)
    ");
    assert!(world.cloud.all_pods().is_empty());
}

#[test]
fn the_bounds_hold_for_each_job_and_for_the_whole_list() {
    let world = World::new("gpu = 'A40'\n[matrix]\nLR = [1, 2, 3]", "true");
    world.write("big.toml", "gpu = 'H200'");
    world.write("small.toml", "");
    assert_eq!(pods(&world, "--max-pods 2"), json!([["NVIDIA A40", 2, 0.59]]));
    let plan = world.run("plan --json big.toml . small.toml --max-fleet-price 1.5").json();
    assert_eq!(plan["cost_per_hour"], 1.43);
    assert_eq!(
        pick(&plan["unsatisfied"], &["job", "copies", "reason"]),
        json!([
            ["big.toml", 1, "it costs $5.29/h, above `max_fleet_price` of $1.50/h"],
            ["job", 1, "the jobs before it leave too little of `max_fleet_price`"],
        ])
    );
}

#[test]
fn a_job_that_asks_for_all_of_a_sizes_memory_gets_the_next_size_up() {
    let world = World::new("gpu = 'none'\nmemory = '4GB'", "true");
    assert_eq!(pods(&world, ""), json!([["cpu3g", 1, 0.08]]));
    assert_eq!(world.run("run --dry-run --json").json()["offers"][0]["gpu_type"], "cpu3g");
    configure(&world, "usable_memory = '100%'");
    assert_eq!(pods(&world, ""), json!([["cpu3c", 1, 0.06]]));
}

#[test]
fn a_lower_price_steers_the_choice_but_passes_no_limit() {
    let world = World::new("", "true");
    configure(&world, "[sizes.runpod.'NVIDIA A40']\nprice = 0.1");
    assert_eq!(pods(&world, ""), json!([["NVIDIA A40", 1, 0.1]]));
    let offers = world.run("offers --json --gpu any:2").json();
    assert_eq!(pick(&offers, &["gpu_type", "price"])[0], json!(["NVIDIA A40", 0.2]));
    for (words, list) in [("run", "offers"), ("sweep --max-pods 1", "pods")] {
        let plan = world.run(&format!("{words} --dry-run --json")).exited(0).json();
        assert_eq!(pick(&plan[list], &["gpu_type", "price"])[0], json!(["NVIDIA A40", 0.59]));
    }
    world.run("run --gpu A40 --max-price 0.3").exited(125).said("at $0.59/h");
    assert_eq!(pods(&world, "--max-fleet-price 0.3"), json!([["NVIDIA RTX A4000", 1, 0.25]]));
    assert!(world.cloud.all_pods().is_empty());
}

#[test]
fn a_size_that_is_not_sold_is_planned_with_but_never_rented() {
    let world = World::new("gpu = '40GB..'", "true");
    // `cpu3c` is sold, though not to this job, so it needs no price.
    configure(&world, "[sizes.runpod]\nours = { price = 0.05, gpus = 1 }\ncpu3c.disk = '1TB'");
    assert!(world.run("plan").exited(0).stdout.contains("ours (planning only)"));
    assert!(!world.run("run --dry-run --json").exited(0).stdout.contains("ours"));
}

#[test]
fn a_bad_config_stops_what_needs_it_and_nothing_else() {
    let world = World::new("", "true");
    for (text, cause) in [
        ("[sizes.runpod.a]\nprize = 1", "unknown key `prize`; did you mean `price`?"),
        ("[sizes.runpod.'NVIDIA A41']\ncpus = 9", "the size \"NVIDIA A41\" has no price"),
        ("[sizes.runpo.a]\nprice = 1", "did you mean `runpod`?"),
    ] {
        configure(&world, text);
        for words in ["plan", "offers", "run --dry-run"] {
            world.run(words).exited(2).said("config.toml: ").said(cause);
        }
        world.run("ls").exited(0);
    }
}

/// `overbrainer` with nothing on its `PATH` but the project's folder.
fn confined(world: &World, words: &str) -> Command {
    let mut command = world.command(words);
    command.env("PATH", &world.project);
    command
}

#[test]
fn a_watch_prints_each_change_and_outlasts_a_failing_squeue() {
    let world = World::new("", "true");
    let once = Client::spawn(&mut confined(&world, "plan --slurm")).finish();
    once.exited(125).said("cannot run `squeue`");

    let squeue = world.write("squeue", "#!/bin/sh\n. ./answer\n");
    fs::set_permissions(squeue, fs::Permissions::from_mode(0o755)).unwrap();
    let answer = |script: &str| {
        fs::rename(world.write("next", script), world.project.join("answer")).unwrap();
    };
    let job = |id: u32, cpus: u32| {
        format!("echo '{id}|Resources||0|1|1|{cpus}|1|0|0|node=1|N/A|N/A|N/A|N/A|N/A|N/A|x'\n")
    };
    answer(&(job(1, 2) + &job(2, 64)));
    let watch = Client::spawn(&mut confined(&world, "plan --slurm --watch --interval 0.1s"));
    watch.wait_for("Total: 1 pod at $0.06/h; no pod for 1 job");
    answer("echo 'controller is down' >&2; exit 1");
    watch.wait_for("controller is down; still watching");
    answer(&(job(1, 2) + &job(2, 64) + &job(3, 2)));
    watch.wait_for("Total: 2 pods");
    let printed = watch.printed();
    assert_eq!((printed.matches("Total").count(), printed.matches("2 (x)").count()), (2, 1));
}

/// Starts a controller whose nodes are down, queues jobs, and runs its arguments. All of it ends
/// with the namespaces.
const CLUSTER: &str = r#"
PATH=$PATH:/usr/sbin:/sbin
mount -t tmpfs tmpfs /run
mkdir /run/munge /run/state
hostname localhost
ip link set lo up
# Without an address beyond loopback, Slurm can resolve no name.
ip link add cluster type bridge
ip address add 192.0.2.1/24 dev cluster
ip link set cluster up
mungekey --create --keyfile /run/munge/key
munged --force --key-file /run/munge/key --log-file /run/munge/log --seed-file /run/munge/seed
export SLURM_CONF=/run/slurm.conf
cat >$SLURM_CONF <<END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
SlurmdTimeout=0
StateSaveLocation=/run/state
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=sched_interval=1,batch_sched_delay=0
GresTypes=gpu
NodeName=n[1-2] NodeAddr=127.0.0.[2-3] CPUs=64 RealMemory=2000000 TmpDisk=100000 Gres=gpu:a100:4 State=DOWN
PartitionName=all Nodes=ALL Default=YES
END
slurmctld -D >&2 &
until scontrol ping >/dev/null; do kill -0 $!; sleep 0.1; done
submit() { sbatch --quiet --output /dev/null --wrap true "$@"; }
submit -J 'too|large' --mem 1536G
submit -J per-core -c4 --mem-per-cpu 2G
submit -J tasks -n8 --mem 1500M
submit -J scratch --mem 1G --tmp 20G
submit -J no-memory
submit -J 'two
lines' -N2 -n4 --mem 1G
submit -J array --array 1-3 --mem 1G
submit -J gres --gres gpu:a100:2 --mem 1G
submit -J gpus --gpus 2 --mem 1G
submit -J held --hold
submit -J dependent --dependency afterok:1
submit -J scheduled --begin now+1hour
# A job has no reason until the scheduler has looked at it.
while squeue --noheader --array --format %r | grep -qx None; do sleep 0.1; done
"$@"
"#;

#[test]
fn a_real_slurm_queue_is_planned_by_what_its_jobs_need() {
    let world = World::new("", "true");
    // The emulator is out of reach from the cluster's network, so the sizes are made up.
    configure(
        &world,
        "[sizes.local]
        'this machine' = { price = 9, cpus = 1, memory = '1MB', gpus = 0 }
        small = { price = 1, cpus = 4, memory = '4GB', disk = '10GB', gpus = 0 }
        large = { price = 2, cpus = 8, memory = '16GB', gpus = 0 }
        a100 = { price = 3, memory = '64GB', gpus = 2 }",
    );
    let mut cluster = world.program("unshare");
    cluster.args(["-mnpuif", "--mount-proc", "--kill-child", "sh", "-euc", CLUSTER, "sh", BINARY]);
    cluster.args(["plan", "--slurm", "--provider", "local", "--json"]);
    let plan = Client::spawn(&mut cluster).finish().exited(0).json();
    assert_eq!(
        pick(&plan["pods"], &["gpu_type", "count"]),
        json!([["a100", 2], ["large", 3], ["small", 6]])
    );
    assert_eq!(pick(&plan["unsatisfied"], &["job"]), json!([["1 (too|large)"]]));
    assert_eq!(plan["unsatisfied"][0]["nearest"]["gpu_type"], "large");
}
