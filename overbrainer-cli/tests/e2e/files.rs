//! Which files travel, and that they arrive as they are.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::Path;

use crate::support::{BINARY, Client, World, noise};

/// Every entry's kind, mode, name, link target and checksum.
fn inventory(world: &World, folder: &Path) -> String {
    let script = r"find . -mindepth 1 -printf '%y %m %p %l\0' | sort -z; find . -type f -exec cksum {} + | sort";
    world
        .program("sh")
        .args(["-c", script])
        .env("LC_ALL", "C")
        .current_dir(folder)
        .output()
        .unwrap()
        .stdout
        .escape_ascii()
        .to_string()
}

fn any_legal_file_survives(flags: &str) {
    let world = World::new("", "cp -RPp tree copy");
    world.cloud.faults(|faults| faults.refuse_chown = true);
    let long = "n".repeat(255);
    let names: [&[u8]; 14] = [
        b"plain",
        b"two  words ",
        b"-rf",
        b"it's \"quoted\"",
        b"$(touch pwned)`id`",
        b"line\nbreak\n",
        b"back\\slash\\n",
        b"*?[a]",
        "grüße-日本".as_bytes(),
        b"\xff\xfe",
        b"%s%n",
        b"tab\there",
        b".hidden",
        long.as_bytes(),
    ];
    for (n, name) in names.map(OsStr::from_bytes).iter().enumerate() {
        world.write(Path::new("tree/small").join(name), n.to_string());
        world.write(Path::new("tree/folders").join(name).join("empty"), "");
        if n % 4 == 1 {
            world.write(Path::new("tree/large").join(name), noise((4 << 20) + n));
        }
    }
    for (name, size, mode) in [
        ("script", 9, 0o755),
        ("private", 9, 0o600),
        ("read-only", 9, 0o444),
        ("program", 5 << 20, 0o555),
    ] {
        fs::set_permissions(
            world.write(format!("tree/{name}"), noise(size)),
            Permissions::from_mode(mode),
        )
        .unwrap();
    }
    let tree = world.project.join("tree");
    fs::create_dir_all(tree.join("empty/within")).unwrap();
    for (target, name) in [
        ("small/plain", "link"),
        (".", "loop"),
        ("self", "self"),
        ("nowhere\n", "dangling"),
        (&long, "far"),
    ] {
        symlink(target, tree.join(name)).unwrap();
    }
    world.run(&format!("run {flags}")).exited(0);
    assert_eq!(inventory(&world, &world.out.join("copy")), inventory(&world, &tree));
    assert_eq!(fs::read_dir(&world.out).unwrap().count(), 1);
}

#[test]
fn any_legal_file_survives_the_round_trip() {
    any_legal_file_survives("");
}

#[test]
fn any_legal_file_survives_the_round_trip_through_busybox() {
    any_legal_file_survives("--image emulator/busybox");
}

#[test]
fn any_legal_file_survives_the_round_trip_on_local() {
    any_legal_file_survives("--provider local");
}

#[test]
fn the_upload_is_what_git_would_list_less_our_own_exclusions() {
    let world =
        World::new("include = ['data/keep.bin']\nexclude = ['notes.txt']", "find . -type f | sort");
    world.write(".gitignore", "*.log\n!keep.log\n/top\ndata/\n");
    world.write("src/.gitignore", "!debug.log\ngenerated\n");
    world.write(".overbrainerignore", "secret.env\n");
    let files = "a.log keep.log top src/top src/debug.log src/generated data/keep.bin data/drop.bin secret.env notes.txt .git/config";
    files.split(' ').for_each(|path| drop(world.write(path, "")));
    let expected = ".gitignore .overbrainerignore data/keep.bin keep.log overbrainer.toml src/.gitignore src/debug.log src/top";
    assert_eq!(
        world.run("run").exited(0).stdout.replace("./", "").trim().replace('\n', " "),
        expected
    );
}

#[test]
fn by_default_what_the_job_wrote_comes_home_and_nothing_else() {
    let script = "echo new >> changed; mkdir -p ckpt __pycache__ env/lib; touch ckpt/1.pt __pycache__/x.pyc env/pyvenv.cfg env/lib/y";
    let world = World::new("setup = 'touch from-setup'", script);
    [".gitignore", "changed", "untouched"]
        .iter()
        .for_each(|path| drop(world.write(path, "ckpt/\n")));
    let run = Client::spawn(world.program(BINARY).arg("run")).finish().exited(0);
    let id = world.status()["id"].as_str().unwrap().to_owned();
    run.said(&format!("in overbrainer-results/{id}"));
    fs::rename(world.project.join("overbrainer-results").join(id), &world.out).unwrap();
    assert_eq!(world.results(), ["changed", "ckpt/1.pt"]);
    assert_eq!(fs::read_to_string(world.project.join("changed")).unwrap(), "ckpt/\n");
}

#[test]
fn patterns_name_what_they_leave_out_and_one_that_matches_nothing_loses_nothing() {
    let world = World::new("", "touch a.json model.pt");
    world.run("run --outputs '*.json'").exited(0).said("model.pt");
    assert_eq!(world.results(), ["a.json"]);
    world.run("run --outputs '*.json' --outputs 'modle.pt'").exited(0).said("modle.pt");
    assert_eq!(world.results(), ["a.json", "model.pt"]);
}

#[test]
fn names_from_a_hostile_pod_land_nowhere_but_in_the_results_folder() {
    let world = World::new("", crate::support::GATE);
    let outside = world.root.path().join("outside");
    fs::create_dir(&outside).unwrap();
    let client = world.start("run");
    // The pod has these files, and its `find` lists them beside the true ones.
    let outside_text = outside.display();
    let names = format!("./../x {outside_text}/y ./a/../../z ./door/w");
    world.on_pod(&format!(
        r#"cd /workspace/overbrainer/*/project; mkdir -p a {outside_text}; ln -s {outside_text} door; touch honest {names}
        cat > /opt/image/bin/find <<'END'
#!/bin/sh
/usr/bin/find "$@"; stat -c 'S %f %s %Y %.9Z %n//' {names}
END
        chmod +x /opt/image/bin/find"#
    ));
    world.release_job();
    client.finish().exited(0).said("3 paths outside");
    assert!(world.out.join("honest").exists());
    assert_eq!(fs::read_dir(outside).unwrap().count(), 0);
    assert!(["x", "z"].iter().all(|name| !world.root.path().join(name).exists()));
}

#[test]
fn a_user_without_root_gets_even_what_the_job_made_unreadable() {
    let world = World::new("provider = 'local'", "mkdir d; echo kept > d/f; chmod 0 d/f d");
    let program = world.root.path().join("overbrainer");
    let prepare =
        format!("cp '{BINARY}' {0:?} && chown -R 65534 {1:?}", program, world.root.path());
    assert!(world.program("sh").args(["-c", &prepare]).status().unwrap().success());
    let mut command = world.program(program.to_str().unwrap());
    Client::spawn(command.args(["run", "--out"]).arg(&world.out).uid(65534).gid(65534))
        .finish()
        .exited(0);
    assert_eq!(world.result("d/f"), "kept\n");
    assert_eq!(fs::read_dir(world.home.join("local")).unwrap().count(), 0);
}

#[test]
fn results_never_overwrite_what_is_in_their_place() {
    let world = World::new("", "echo upper > Model; echo lower > model; echo new > mine");
    fs::create_dir(&world.out).unwrap();
    fs::write(world.out.join("mine"), "old\n").unwrap();
    // As on a disk that is blind to case, the second name leads to the first.
    symlink("Model", world.out.join("model")).unwrap();
    world.run("run").exited(0).said("to overwrite nothing");
    let id = world.status()["id"].as_str().unwrap().to_owned();
    let read = ["Model", &format!("model.{id}"), "mine", &format!("mine.{id}")]
        .map(|name| world.result(name));
    assert_eq!(read, ["upper\n", "lower\n", "old\n", "new\n"]);
}

#[test]
fn a_job_that_touches_or_removes_our_records_loses_no_output() {
    for meddling in ["chmod -R a+rX /workspace", "rm ../records/stamp"] {
        let world = World::new("", &format!("echo weights > model; sleep 0.1; {meddling}"));
        world.run("run").exited(0);
        assert_eq!(world.result("model"), "weights\n", "{meddling}");
    }
}

#[test]
fn a_folder_that_cannot_be_seen_is_not_taken_for_an_empty_one() {
    let world = World::new("", "echo weights > model; mv ../project ../moved");
    world.run("run").exited(125).said("cannot be read");
    assert_eq!(world.cloud.pods().len(), 1);
}

#[test]
fn a_link_brings_what_the_job_wrote_behind_it() {
    let script = "mkdir -p .cache/blobs runs/7 other; echo a > .cache/blobs/1; echo b > runs/7/weights; touch other/x\n\
        ln -s .cache/blobs/1 model; ln -s runs/7 latest; ln -s latest/weights best; ln -s data input";
    let world = World::new("outputs = ['/model', '/best', '/input']", script);
    world.write("data/uploaded", "");
    world.run("run").exited(0).said("also wrote other/x,");
    assert_eq!(
        world.results(),
        [".cache/blobs/1", "best", "input", "latest", "model", "runs/7/weights"]
    );
    assert_eq!([world.result("model"), world.result("best")], ["a\n", "b\n"]);
}

#[test]
fn a_pattern_takes_the_caches_that_it_names_or_encloses() {
    for (pattern, expected) in
        [("out/", "out/.cache/a"), ("node_modules/*.js", "node_modules/b.js")]
    {
        let world = World::new(
            &format!("outputs = ['{pattern}']"),
            "mkdir -p out/.cache node_modules; touch out/.cache/a node_modules/b.js",
        );
        world.run("run").exited(0);
        assert_eq!(world.results(), [expected]);
    }
}

#[test]
fn every_result_comes_home_to_a_disk_that_is_blind_to_case_and_has_no_links() {
    if !["/dev/fuse", "/dev/loop-control"].iter().all(|device| Path::new(device).exists()) {
        return eprintln!("skipped: this machine cannot mount exFAT");
    }
    let world =
        World::new("", "echo a > Model; echo b > model; echo c > 'not:legal'; ln -s Model link");
    let script = r#"truncate -s 20M "$1.img"; mkfs.exfat "$1.img" >&2; mkdir "$1"; mount -t exfat-fuse -o loop "$1.img" "$1" >&2
        trap 'umount "$1"' EXIT; "$0" run --out "$1"; grep -h . "$1"/* | LC_ALL=C sort"#;
    let mut mounted = world.program("unshare");
    mounted.args(["-m", "sh", "-ec", script, BINARY]).arg(&world.out);
    assert_eq!(Client::spawn(&mut mounted).finish().exited(0).stdout, "Model\na\nb\nc\n");
    world.assert_no_pod();
}

#[test]
fn a_folder_that_a_local_job_leaves_mounted_is_never_emptied() {
    for command in ["run", "sweep --max-pods 1 --matrix N=1,2"] {
        let world = World::new("provider = 'local'\noutputs = ['done']", "");
        let data = world.root.path().join("data");
        std::fs::create_dir(&data).unwrap();
        std::fs::write(data.join("set"), "precious").unwrap();
        let job = format!("mkdir 'my data'; mount --bind {} 'my data'; touch done", data.display());
        // The mounts go with the namespace.
        let mut client = world.program("unshare");
        client.args(["-mpf", "--mount-proc", "--kill-child", crate::support::BINARY]);
        let client =
            crate::support::Client::spawn(client.args(command.split(' ')).args(["--run", &job]));
        client.wait_for("deleting pod");
        let pods = world.home.join("local");
        let is_cleared = |pod: std::io::Result<std::fs::DirEntry>| {
            !pod.unwrap().path().join("disk/records").exists()
        };
        assert!(crate::support::wait_until(|| std::fs::read_dir(&pods).unwrap().all(is_cleared)));
        client.kill();
        assert_eq!(std::fs::read_to_string(data.join("set")).unwrap(), "precious", "{command}");
    }
}
