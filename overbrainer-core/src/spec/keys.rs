//! The one list of keys, from which both the job file and the command-line flags are read.

use toml::Value;

use super::{JobSpec, SpecError, closest, values as read};
use crate::units::ParseError;

/// A key of the job file, for programs that offer it as a flag.
#[derive(Debug)]
pub struct Key {
    /// Its name in the job file.
    pub name: &'static str,
    /// How many values it takes.
    pub kind: KeyKind,
    /// One line that says what it does.
    pub help: &'static str,
    apply: fn(&mut JobSpec, &Value) -> Result<(), ParseError>,
}

/// How many values a [`Key`] takes. The text is a placeholder for one of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyKind {
    /// One value.
    One(&'static str),
    /// Any number of values.
    Many(&'static str),
    /// True or false.
    Switch,
    /// Nested tables, which have no form as a flag.
    Tables,
}

macro_rules! keys {
    ($($name:ident: $kind:expr, $help:literal, $read:expr;)*) => {
        &[$(Key {
            name: stringify!($name),
            kind: $kind,
            help: $help,
            apply: |spec, value| {
                let read: fn(&Value) -> Result<_, ParseError> = $read;
                spec.$name = read(value)?;
                Ok(())
            },
        }),*]
    };
}

use KeyKind::{Many, One, Switch, Tables};

const KEYS: &[Key] = keys! {
    name: One("NAME"), "A name to call the run by", |v| read::word(v).map(Some);
    provider: One("NAME"), "Where to run, such as local, hosts or kubernetes [default: runpod]", |v| Ok(read::word(v)?.to_lowercase());
    gpu: Many("GPU"), "h100, H100:2, 24GB.. or none; several are tried in order", |v| read::names(v, str::parse);
    cpus: One("N"), "The fewest CPU cores", |v| read::count(v).map(Some);
    memory: One("SIZE"), "The least memory, such as 64GB", |v| read::parsed(v).map(Some);
    disk: One("SIZE"), "Disk for the project, outputs and log", |v| read::parsed(v).map(Some);
    max_price: One("USD"), "The highest price per hour of a pod", |v| read::rate(v).map(Some);
    max_hours: One("HOURS"), "Time limit, such as 6, 0.5 or 90m", |v| read::hours(v).map(Some);
    max_cost_usd: One("USD"), "Cost limit for the whole run", |v| read::money(v).map(Some);
    setup: One("SCRIPT"), "Shell script to run first", |v| read::script(v).map(Some);
    run: One("SCRIPT"), "Shell script that is the job", |v| read::command(v).map(Some);
    outputs: Many("PATTERN"), "What to bring home [default: what the job wrote]", |v| read::list(v, read::pattern);
    env: Many("NAME=VALUE"), "Environment variable for the job", read::variables;
    secrets: Many("NAME"), "Variable to hand over from your environment", |v| read::names(v, read::variable_name);
    image: One("IMAGE"), "Container image", |v| read::word(v).map(Some);
    min_cuda: One("VERSION"), "The lowest CUDA version of the host", |v| read::version(v).map(Some);
    data_centers: Many("ID"), "Data center that may host the pod", |v| read::names(v, |id| Ok(id.to_owned()));
    volume: One("ID"), "Network volume or Kubernetes claim to work on", |v| read::word(v).map(Some);
    include: Many("PATTERN"), "Ignored files to upload all the same", |v| read::list(v, read::pattern);
    exclude: Many("PATTERN"), "Files to leave at home", |v| read::list(v, read::pattern);
    ports: Many("PORT"), "Port to forward to localhost, or LOCAL:REMOTE", |v| read::names(v, read::port);
    keep_pod: Switch, "Keep the pod after the job; a limit parks it", read::switch;
    idle_timeout: One("TIME"), "End a job whose GPUs and log idle this long", |v| read::duration(v).map(Some);
    boot_timeout: One("TIME"), "How long a pod may take to get ready [default: 15m]", read::duration;
    retrieve_grace: One("TIME"), "How long results wait before parking [default: 5m]", read::duration;
    unattended: One("park|delete"), "What to do if nobody collects [default: park]", read::unattended;
    allow_unguarded: Switch, "Accept paid pods that cannot end themselves", read::switch;
    nodes: One("N"), "How many pods work on the job together [default: 1]", |v| read::tally(v).and_then(read::nodes);
    launcher: Switch, "Run the command on one node only, as for mpirun", read::switch;
    launcher_gpu: One("GPU"), "Give the launcher a pod of its own, with these GPUs or none", |v| read::word(v)?.parse().map(Some);
    restarts: One("N"), "How often a lost or evicted pod restarts the job [default: 0]", read::tally;
    matrix: Many("NAME=A,B"), "Variable that a sweep tries each value of", read::matrix;
    providers: Tables, "Each provider's own settings", read::provider_settings;
};

/// What other tools call our keys, where spelling alone would not suggest them.
const ELSEWHERE: &[(&str, &str)] = &[
    ("accelerators", "gpu"),
    ("artifacts", "outputs"),
    ("budget", "max_cost_usd"),
    ("cloud", "provider"),
    ("cmd", "run"),
    ("command", "run"),
    ("commands", "run"),
    ("max_restarts", "restarts"),
    ("nnodes", "nodes"),
    ("num_nodes", "nodes"),
    ("ram", "memory"),
    ("region", "data_centers"),
    ("script", "run"),
    ("timeout", "max_hours"),
];

/// A key's name, which may be typed in any letter case and with `-` for `_`.
pub(super) fn normal(typed: &str) -> String {
    typed.trim().to_lowercase().replace('-', "_")
}

/// The error for a key that is none of `names`, and that is likely a slip for `meant`.
pub(super) fn unknown(typed: &str, meant: Option<&str>, names: &[&str]) -> String {
    match meant.or_else(|| closest(&normal(typed), names.iter().copied())) {
        Some(meant) => format!("unknown key `{typed}`; did you mean `{meant}`?"),
        None => format!("unknown key `{typed}`; the keys are {}", names.join(", ")),
    }
}

impl Key {
    /// The key that `typed` names.
    pub(super) fn find(typed: &str) -> Result<&'static Self, SpecError> {
        let name = normal(typed);
        KEYS.iter().find(|key| key.name == name).ok_or_else(|| {
            let synonym =
                ELSEWHERE.iter().find(|(theirs, _)| *theirs == name).map(|(_, ours)| *ours);
            let names = Vec::from_iter(KEYS.iter().map(|key| key.name));
            SpecError::new(unknown(typed, synonym, &names))
        })
    }

    pub(super) fn set(&self, spec: &mut JobSpec, value: &Value) -> Result<(), SpecError> {
        (self.apply)(spec, value)
            .map_err(|error| SpecError::new(format!("`{}`: {error}", self.name)))
    }
}

impl JobSpec {
    /// Every key of the job file.
    pub const KEYS: &'static [Key] = KEYS;

    /// Sets a key from text, as a flag does. The values replace the key's own, except that `env`
    /// and `matrix` add to their variables.
    pub fn set(&mut self, key: &str, values: &[&str]) -> Result<(), SpecError> {
        let value = match values {
            [one] => Value::from(*one),
            many => Value::from(many.to_vec()),
        };
        let (mut env, mut matrix) = (self.env.clone(), self.matrix.clone());
        Key::find(key)?.set(self, &value)?;
        env.append(&mut self.env);
        matrix.append(&mut self.matrix);
        (self.env, self.matrix) = (env, matrix);
        Ok(())
    }
}
