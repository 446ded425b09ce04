//! Makes a job from a job file and the flags that override it.

use std::path::Path;

use clap::{Arg, ArgAction, ArgMatches};
use overbrainer_core::{Command, JobSpec, Key, KeyKind};

use crate::problem::{BAD_USAGE, Problem};

/// The job file that is read if none is named.
pub const JOB_FILE: &str = "overbrainer.toml";

pub const WHERE_COMMANDS_GO: &str =
    "a command goes after `--`, as in `overbrainer run -- python train.py`";

const HARDWARE_KEYS: &[&str] = &[
    "provider",
    "gpu",
    "cpus",
    "memory",
    "disk",
    "max_price",
    "image",
    "min_cuda",
    "data_centers",
    "volume",
    "nodes",
];

/// A flag for each key of the job file, or only for those that choose the hardware, and `--host`.
pub struct KeyFlags<const HARDWARE_ONLY: bool> {
    keys: Vec<(&'static str, Vec<String>)>,
    hosts: Vec<String>,
}

impl<const HARDWARE_ONLY: bool> KeyFlags<HARDWARE_ONLY> {
    fn keys() -> impl Iterator<Item = &'static Key> {
        JobSpec::KEYS.iter().filter(|key| {
            key.kind != KeyKind::Tables && (!HARDWARE_ONLY || HARDWARE_KEYS.contains(&key.name))
        })
    }

    /// The job of `file`, if there is one, with these flags and any `command` applied.
    pub fn job(&self, file: Option<&Path>, command: &[String]) -> Result<JobSpec, Problem> {
        let mut spec = match file {
            Some(folder) if folder.is_dir() => JobSpec::load(folder.join(JOB_FILE))?,
            Some(file) if file.extension().is_none_or(|extension| extension != "toml") => {
                JobSpec::load(file).map_err(|error| Problem::from(error).hint(WHERE_COMMANDS_GO))?
            }
            Some(file) => JobSpec::load(file)?,
            None => JobSpec::default(),
        };
        for (key, values) in &self.keys {
            spec.set(key, &Vec::from_iter(values.iter().map(String::as_str)))?;
        }
        self.choose_hosts(&mut spec)?;
        if let [word] = command
            && word.contains(' ')
            && !word.starts_with('/')
            && !spec.project.join(word).exists()
        {
            let message =
                format!("the command is passed word for word, and no program is called `{word}`");
            return Err(Problem::new(BAD_USAGE, message)
                .hint("leave out the quotes, or give a shell script with `--run`"));
        }
        if !command.is_empty() {
            spec.run = Some(Command::Words(command.into()));
        }
        Ok(spec)
    }

    fn choose_hosts(&self, spec: &mut JobSpec) -> Result<(), Problem> {
        if self.hosts.is_empty() {
            return Ok(());
        }
        if spec.provider != "hosts" {
            let message = format!(
                "`--host` names a machine of the provider `hosts`, and this job's provider is `{}`",
                spec.provider
            );
            return Err(Problem::new(BAD_USAGE, message).hint("add `--provider hosts`"));
        }
        let settings = spec.providers.entry("hosts".into()).or_default();
        settings.retain(|key, _| !key.eq_ignore_ascii_case("only"));
        settings.insert("only".into(), self.hosts.clone().into());
        Ok(())
    }
}

/// `./overbrainer.toml`, if there is anything of that name.
pub fn default_file() -> Option<&'static Path> {
    Some(Path::new(JOB_FILE)).filter(|file| file.symlink_metadata().is_ok())
}

fn flag(key: &Key) -> Arg {
    let flag =
        Arg::new(key.name).long(key.name.replace('_', "-")).help(key.help).help_heading("Job keys");
    let flag = if key.name.contains('_') { flag.alias(key.name) } else { flag };
    match key.kind {
        KeyKind::One(value) => {
            flag.value_name(value).overrides_with(key.name).allow_negative_numbers(true)
        }
        KeyKind::Many(value) => flag.value_name(value).action(ArgAction::Append),
        KeyKind::Switch | KeyKind::Tables => flag
            .value_name("BOOL")
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true"),
    }
}

impl<const HARDWARE_ONLY: bool> clap::Args for KeyFlags<HARDWARE_ONLY> {
    fn augment_args(command: clap::Command) -> clap::Command {
        let host = Arg::new("host")
            .long("host")
            .alias("hosts")
            .value_name("[USER@]NAME[:PORT]")
            .action(ArgAction::Append)
            .help("A machine of your own to run on, with `--provider hosts`; may be repeated");
        command.arg(host).args(Self::keys().map(flag))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl<const HARDWARE_ONLY: bool> clap::FromArgMatches for KeyFlags<HARDWARE_ONLY> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given =
            |key: &Key| Some((key.name, matches.get_many::<String>(key.name)?.cloned().collect()));
        Ok(Self {
            keys: Self::keys().filter_map(given).collect(),
            hosts: matches.get_many("host").into_iter().flatten().cloned().collect(),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}
