//! What is handed to others beside the program: the schema, and the crates.
#![allow(clippy::unwrap_used)]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use overbrainer_core::JobSpec;
use serde_json::Value;

const SCHEMA: &str = "docs/job.schema.json";

/// Each key, in each form that the manual or the help gives for it.
const FORMS: &str = r#"
name = "finetune"
provider = "local"
gpu = "H100:2"
gpu = 4090
gpu = ["2x h100", "24GB..48GB", "none"]
cpus = 8
memory = "64 g"
disk = "1.5TiB"
max_price = 2.5
max_price = "$2.50/h"
max_hours = 6
max_hours = 0.5
max_hours = "90m"
max_cost_usd = 25
max_cost_usd = "$25"
setup = "pip install -r requirements.txt"
run = "python train.py"
outputs = "out/"
outputs = ["checkpoints/", "*.json"]
env = { LR = "3e-4", EPOCHS = 3, FAST = true }
env = ["LR=3e-4"]
secrets = ["HF_TOKEN"]
image = "ubuntu:24.04"
min_cuda = 12.8
min_cuda = "12.8"
data_centers = "EU-RO-1, US-KS-2"
volume = "abc123"
include = ["data/"]
exclude = "*.log"
ports = 6006
ports = [6006, "8080:80"]
keep_pod = true
keep_pod = "Yes"
idle_timeout = "1h 30m"
boot_timeout = "15m"
retrieve_grace = "5m"
unattended = "park"
unattended = "Delete"
allow_unguarded = false
nodes = 2
launcher = true
launcher_gpu = "none"
restarts = 0
matrix = { LR = [0.1, "3e-4"], SEED = 1 }
matrix = "LR=0.1,0.2"
providers.runpod = { cloud = "secure" }
Max-Hours = 1
"#;

const MISTAKES: &str = r#"
max_hour = 1
command = "python train.py"
memory = 64
memory = "64"
boot_timeout = 15
cpus = 0
cpus = 1.5
restarts = -1
max_hours = 0
Max-Hours = -1
max_cost_usd = "lots"
run = ["python", "train.py"]
ports = [70000]
keep_pod = "maybe"
unattended = "keep"
env = { "not a name" = 1 }
env = { A = [1] }
providers = { runpod = 1 }
"#;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(root().join(path)).unwrap()
}

fn files(folder: &str) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(root().join(folder)).unwrap().map(|entry| entry.unwrap().path())
}

fn printed(command: &mut Command) -> String {
    let ended = command.output().unwrap();
    assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
    String::from_utf8(ended.stdout).unwrap()
}

fn overbrainer(folder: &Path, command: &str) -> String {
    let mut program = Command::new(env!("CARGO_BIN_EXE_overbrainer"));
    printed(program.env_clear().current_dir(folder).arg(command))
}

/// A function that checks a job file against the schema.
fn validator() -> impl Fn(&str) -> Result<(), String> {
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler.add_resource("urn:job", JobSpec::schema()).unwrap();
    let schema = compiler.compile("urn:job", &mut schemas).unwrap();
    move |job| {
        let job: Value = toml::from_str(job).unwrap();
        schemas.validate(&job, schema).map_err(|error| format!("{error:#}"))
    }
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.trim().lines()
}

#[test]
fn the_schema_in_the_docs_is_the_one_that_is_printed() {
    let parse = |text: String| serde_json::from_str::<Value>(&text).unwrap();
    assert!(
        parse(read(SCHEMA)) == parse(overbrainer(root(), "schema")),
        "it is out of date: run `cargo run -- schema > {SCHEMA}`"
    );
}

#[test]
fn the_schema_and_the_reader_accept_each_form_of_each_key() {
    let validate = validator();
    for form in lines(FORMS) {
        assert_eq!(form.parse::<JobSpec>().err(), None);
        assert_eq!(validate(form), Ok(()), "{form}");
    }
    for key in JobSpec::KEYS {
        let is_shown = |form: &str| form.split([' ', '.']).next() == Some(key.name);
        assert!(lines(FORMS).any(is_shown), "add the forms of `{}` to FORMS", key.name);
    }
}

#[test]
fn the_schema_and_the_reader_refuse_unknown_keys_and_misshapen_values() {
    let validate = validator();
    for mistake in lines(MISTAKES) {
        assert!(mistake.parse::<JobSpec>().is_err(), "{mistake}");
        assert!(validate(mistake).is_err(), "{mistake}");
    }
}

#[test]
fn the_job_files_of_the_examples_the_manual_and_init_fit_the_schema() {
    let project = tempfile::tempdir().unwrap();
    overbrainer(project.path(), "init");
    let folders = files("examples").chain([project.path().into()]);
    let examples = folders.map(|folder| folder.join("overbrainer.toml")).filter(|it| it.exists());
    let mut jobs = Vec::from_iter(examples.map(read));
    for page in files("docs").chain(["README.md".into()]).filter(|it| !it.is_dir()) {
        let page = String::from_utf8_lossy(&fs::read(root().join(page)).unwrap()).into_owned();
        let blocks = page.split("```toml\n").skip(1).filter_map(|rest| rest.split("```").next());
        // The others are the config file and Cargo's.
        jobs.extend(blocks.filter(|block| block.parse::<JobSpec>().is_ok()).map(String::from));
    }
    assert!(jobs.len() >= 5, "only {} job files were found", jobs.len());
    let validate = validator();
    jobs.iter().for_each(|job| assert_eq!(validate(job), Ok(()), "{job}"));
}

fn cargo(words: &str) -> String {
    printed(Command::new(env!("CARGO")).current_dir(root()).args(words.split(' ')).arg("--locked"))
}

#[test]
fn the_engine_and_the_conformance_suites_pull_in_no_http_ssh_or_command_line_crate() {
    const FAMILIES: &[&str] = &[
        "axum",
        "clap",
        "comfy",
        "curl",
        "h2",
        "http",
        "hyper",
        "indicatif",
        "kube",
        "libssh2",
        "openssl",
        "reqwest",
        "russh",
        "rustls",
        "ssh",
        "ssh2",
        "tls",
        "tower",
        "ureq",
    ];
    for package in ["core --all-features", "testkit --no-default-features"] {
        let tree = cargo(&format!("tree -e normal,build --prefix none -p overbrainer-{package}"));
        let names = Vec::from_iter(tree.lines().filter_map(|line| line.split(' ').next()));
        assert!(names.contains(&"tokio"), "{tree}");
        let is_heavy = |name: &&str| name.split(['-', '_']).any(|word| FAMILIES.contains(&word));
        assert_eq!(names.into_iter().find(is_heavy), None, "in {package}");
    }
}

#[test]
fn each_crate_that_can_be_published_has_both_licences_and_its_metadata() {
    let metadata: Value =
        serde_json::from_str(&cargo("metadata --no-deps --format-version 1")).unwrap();
    let packages = metadata["packages"].as_array().unwrap();
    for package in packages.iter().filter(|package| package["publish"].is_null()) {
        let manifest = Path::new(package["manifest_path"].as_str().unwrap());
        for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
            let copy = manifest.with_file_name(licence);
            let is_there = fs::read_to_string(&copy).is_ok_and(|text| text == read(licence));
            assert!(is_there, "run `ln -s ../{licence} {}`", copy.display());
        }
        for field in ["description", "license", "readme", "rust_version"] {
            assert!(package[field].is_string(), "{} has no {field}", package["name"]);
        }
    }
}
