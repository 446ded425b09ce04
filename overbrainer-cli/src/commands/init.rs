//! `init`, `completions` and `schema`: files to start from.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;

use clap::CommandFactory;
use overbrainer_core::JobSpec;

use crate::args::Cli;
use crate::job::JOB_FILE;
use crate::problem::{BAD_USAGE, Outcome, Problem};
use crate::view::{print, say};

pub fn init() -> Outcome {
    let has = |file: &&str| Path::new(file).is_file();
    let script = ["train.py", "main.py", "run.py"].into_iter().find(has).unwrap_or("train.py");
    let setup = match ["requirements.txt", "pyproject.toml"].into_iter().find(has) {
        Some("requirements.txt") => "setup = \"pip install -r requirements.txt\"",
        Some(_) => "setup = \"pip install .\"",
        None => "# setup = \"pip install -r requirements.txt\"",
    };
    let text = format!(include_str!("template.toml"), setup = setup, script = script);
    match File::create_new(JOB_FILE).and_then(|mut file| file.write_all(text.as_bytes())) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            Err(Problem::new(BAD_USAGE, format_args!("{JOB_FILE} exists already")))
        }
        Err(error) => Err(Problem::failed(format_args!("cannot write {JOB_FILE}: {error}"))),
        Ok(()) => {
            say(format_args!(
                "wrote {JOB_FILE}\nhint: rehearse for free with `overbrainer run --provider local`"
            ));
            Ok(0)
        }
    }
}

pub fn completions(shell: clap_complete::Shell) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "overbrainer", &mut script);
    print(String::from_utf8_lossy(&script));
    Ok(0)
}

pub fn schema() -> Outcome {
    print(format_args!("{:#}", JobSpec::schema()));
    Ok(0)
}
