//! What goes wrong before anything is rented, as the user reads it.

use insta::assert_snapshot;

use crate::support::{Client, World};

fn refusal(world: &World, command: &mut std::process::Command) -> String {
    let run = Client::spawn(command).finish();
    assert!(world.cloud.all_pods().is_empty());
    let from_error = run.stderr.find("error:").map_or("", |at| &run.stderr[at..]);
    format!("exit code {}\n{}{from_error}", run.code.unwrap(), run.stdout)
        .replace(world.root.path().to_str().unwrap(), "ROOT")
}

fn with_flags(flags: &str) -> String {
    let world = World::new("", "true");
    refusal(&world, &mut world.command(&format!("run {flags}")))
}

#[test]
fn a_bad_key() {
    let world = World::new("", "true");
    assert_snapshot!(refusal(&world, world.command("run").env("RUNPOD_API_KEY", "rpa_wrong")), @"
    exit code 125
    error: Runpod rejected the API key (invalid API key); keys expire, after 30 days by default, so set RUNPOD_API_KEY to a current one
    Nothing was rented.
    ");
}

#[test]
fn no_key() {
    let world = World::new("", "true");
    assert_snapshot!(refusal(&world, world.command("run").env_remove("RUNPOD_API_KEY")), @"
    exit code 125
    error: no Runpod API key was found; create one in Runpod's console and set RUNPOD_API_KEY to it
    Nothing was rented.
    hint: `--provider local` needs no account
    ");
}

#[test]
fn no_credit() {
    let world = World::new("", "true");
    world.cloud.faults(|faults| faults.no_credit = true);
    assert_snapshot!(refusal(&world, &mut world.command("run")), @"
    exit code 125
    error: Runpod refused to create a pod (your balance is too low to rent a pod; add funds to your account); add credit for at least an hour to the account
    Nothing is billing.
    ");
}

#[test]
fn no_capacity() {
    let world = World::new("gpu = ['a40', '4090']", "true");
    world.cloud.faults(|faults| {
        faults.sold_out = vec!["NVIDIA A40".into(), "NVIDIA GeForce RTX 4090".into()]
    });
    assert_snapshot!(refusal(&world, &mut world.command("run")), @"
    exit code 125
    error: insufficient resources: no capacity for any pod that fits
      NVIDIA A40, NVIDIA GeForce RTX 4090: Runpod says: There are no longer any instances available with the requested specifications. Please refresh and try again
    Nothing is billing.
    hint: try again later, or allow more GPU types or data centers; `overbrainer offers` shows the stock
    ");
}

#[test]
fn a_bad_job_file() {
    let world = World::new("max_cost = 5", "true");
    assert_snapshot!(refusal(&world, &mut world.command("run")), @"
    exit code 2
    error: overbrainer.toml:6: unknown key `max_cost`; did you mean `max_cost_usd`?
    ");
}

#[test]
fn no_limit() {
    let world = World::new("", "true");
    world.write("overbrainer.toml", "run = 'true'");
    assert_snapshot!(refusal(&world, &mut world.command("run")), @"
    exit code 2
    error: a paid run needs a limit: set `max_hours` or `max_cost_usd`, or else `keep_pod`
    hint: add `--max-hours 2` or `--max-cost-usd 5`
    ");
}

#[test]
fn bad_flags() {
    let flags = [
        "--secrets TOKEN",
        "--gpu h1000",
        "--gpu h100 --max-price 0.5",
        "--gpu a40:64",
        "--memory 64",
        "--provider runpd",
        "--max-cost-usd 0.00001",
        "--volume nope",
        "--image missing/image",
        "train.py",
    ];
    assert_snapshot!(flags.map(|flags| format!("$ {flags}\n{}", with_flags(flags))).join("\n"), @r#"
    $ --secrets TOKEN
    exit code 2
    error: the secret `TOKEN` is not set in your environment
    hint: run `export TOKEN=...` first

    $ --gpu h1000
    exit code 2
    error: no GPU on offer is called `H1000`; did you mean `H100`?
    Nothing was rented.
    hint: `overbrainer offers`, with the same `--provider`, lists what can be had

    $ --gpu h100 --max-price 0.5
    exit code 125
    error: the cheapest pod that fits is NVIDIA H100 PCIe at $2.89/h, above `max_price` of $0.50/h
    Nothing was rented.
    hint: raise `max_price`, or ask for less

    $ --gpu a40:64
    exit code 2
    error: no pod on offer has gpu = A40:64
    Nothing was rented.
    hint: `overbrainer offers`, with the same `--provider`, lists what can be had

    $ --memory 64
    exit code 2
    error: `memory`: `64` has no unit; write "64GB" for gigabytes

    $ --provider runpd
    exit code 2
    error: unknown provider `runpd`; did you mean `runpod`?

    $ --max-cost-usd 0.00001
    exit code 2
    error: `max_cost_usd` allows only 0.1s of NVIDIA RTX A4000 at $0.25/h

    $ --volume nope
    exit code 2
    error: Runpod has no network volume `nope` in this account; `volume` takes the id that Runpod's console shows, not the name
    Nothing was rented.

    $ --image missing/image
    exit code 125
    error: Runpod refused to create a pod: image 'missing/image' was not found in its registry
    Nothing is billing.

    $ train.py
    exit code 2
    error: train.py: cannot read the job file: No such file or directory (os error 2)
    hint: a command goes after `--`, as in `overbrainer run -- python train.py`
    "#);
}

#[test]
fn a_results_folder_that_cannot_be_made() {
    let world = World::new("", "true");
    std::fs::write(&world.out, "a file").unwrap();
    assert_snapshot!(refusal(&world, &mut world.command("run")), @"
    exit code 2
    error: results cannot be written to ROOT/out: ROOT/out is not a folder
    hint: choose another folder with `--out`
    ");
}

#[test]
fn a_project_larger_than_the_disk() {
    let world = World::new("disk = '10GB'", "true");
    std::fs::File::create(world.project.join("data")).unwrap().set_len(11_000_000_000).unwrap();
    assert_snapshot!(refusal(&world, &mut world.command("run")), @"
    exit code 2
    error: the project needs 11 GB and the pod's disk has 10 GB; raise `disk`, or use `exclude`
    ");
}

#[test]
fn a_dry_run_shows_the_offer_the_upload_and_the_most_that_it_can_cost() {
    assert_snapshot!(with_flags("--dry-run --gpu h100:2 --max-hours 2"), @"
    exit code 0
    upload     1 file, 47 B
    pod        2x NVIDIA H100 PCIe at $5.78/h, and $0.0123/h for its disks; 2 others to fall back on
    max cost   $17.58; the limits allow 2h at $5.79/h in all
    ");
}

#[test]
fn a_slip_in_typing_a_command_or_a_gpu_gets_its_remedy() {
    let world = World::new("", "true");
    world.write("train.py", "import os");
    world.run("run python train.py").exited(2).said("goes after `--`");
    world.run("run train.py").exited(2).said("goes after `--`");
    world.run("run -- 'python train.py'").exited(2).said("--run");
    world.run("run --gpu 40gb").exited(2).said("did you mean `40GB..`?");
    assert!(world.cloud.all_pods().is_empty());
}
