//! Reads a job file.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::de::DeserializeOwned;
use toml::{Spanned, Value};

use super::{JobSpec, Key, SpecError};

const LARGEST_FILE: u64 = 1_000_000;

impl JobSpec {
    /// Reads a job file of at most 1 MB. Its folder becomes the project.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, SpecError> {
        let path = path.as_ref();
        let mut spec = parse(&read(path, "job file")?, &path.display().to_string())?;
        if let Some(folder) = path.parent().filter(|folder| !folder.as_os_str().is_empty()) {
            spec.project = folder.into();
        }
        Ok(spec)
    }
}

impl std::str::FromStr for JobSpec {
    type Err = SpecError;

    /// Reads the text of a job file. The project is the current folder.
    fn from_str(text: &str) -> Result<Self, SpecError> {
        parse(text, "job file")
    }
}

/// The text of a file of at most 1 MB, as editors save it. `kind` is what errors call it.
pub(super) fn read(path: &Path, kind: &str) -> Result<String, SpecError> {
    let refuse = |message: String| SpecError { place: Some(path.display().to_string()), message };
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
        .map_err(|error| refuse(format!("cannot read the {kind}: {error}")))?;
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(refuse(format!("a {kind} can be 1 MB at most")));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (_, _, true) => Err(refuse(format!("the {kind} is not UTF-8 text; save it as UTF-8"))),
        (text, _, false) => Ok(text.into_owned()),
    }
}

/// An error on the line of the file `name` that holds `offset`.
fn located(text: &str, name: &str, offset: usize, message: String) -> SpecError {
    let line = 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
    SpecError { place: Some(format!("{name}:{line}")), message }
}

pub(super) fn document<T: DeserializeOwned>(text: &str, name: &str) -> Result<T, SpecError> {
    toml::from_str(text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        located(text, name, offset, format!("not valid TOML: {}", error.message().trim()))
    })
}

fn parse(text: &str, name: &str) -> Result<JobSpec, SpecError> {
    let at = |offset, message| located(text, name, offset, message);
    let table: BTreeMap<Spanned<String>, Value> = document(text, name)?;
    let mut entries = Vec::from_iter(table);
    entries.sort_by_key(|(typed, _)| typed.span().start);

    let mut spec = JobSpec::default();
    let mut seen = BTreeSet::new();
    for (typed, value) in &entries {
        let here = |error: SpecError| at(typed.span().start, error.message);
        let key = Key::find(typed.get_ref()).map_err(here)?;
        if !seen.insert(key.name) {
            return Err(here(SpecError::new(format!("`{}` is set twice", key.name))));
        }
        key.set(&mut spec, value).map_err(here)?;
    }
    // TOML puts a key that follows a header into that table, where a limit would silently be none.
    let misplaced = |name: &&String| {
        JobSpec::KEYS.iter().any(|key| key.name == *name) && !seen.contains(name.as_str())
    };
    for (table, key) in
        [("env", spec.env.keys().find(misplaced)), ("matrix", spec.matrix.keys().find(misplaced))]
    {
        let header = entries.iter().map(|(typed, _)| typed).find(|typed| {
            typed.get_ref().eq_ignore_ascii_case(table)
                && text[..typed.span().start].trim_end().ends_with('[')
        });
        if let (Some(header), Some(key)) = (header, key) {
            let message = format!(
                "`{key}` stands below [{table}], which makes it a variable; move it above that line, \
                 or write {table} = {{ {key} = ... }} if it is one"
            );
            return Err(at(header.span().start, message));
        }
    }
    Ok(spec)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{Command, PortForward, Size, Usd};

    const CLEAN: &str = "gpu = \"H100:2\"\nmemory = \"64GB\"\nmax_hours = 1.5\nmax_cost_usd = 25\n\
        run = \"\"\"\ncd src\npython train.py\n\"\"\"\noutputs = [\"/out/\"]\nenv = { LR = \"3e-4\" }\n";

    fn error(text: &str) -> String {
        text.parse::<JobSpec>().unwrap_err().to_string()
    }

    fn load(bytes: &[u8]) -> Result<JobSpec, SpecError> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("job.toml"), bytes).unwrap();
        JobSpec::load(folder.path().join("job.toml"))
            .map(|spec| JobSpec { project: ".".into(), ..spec })
    }

    #[test]
    fn a_clean_file_gives_its_values() {
        let spec: JobSpec = CLEAN.parse().unwrap();
        assert_eq!(spec.memory, Some(Size::from_gb(64)));
        assert_eq!(spec.max_hours, Some(Duration::from_secs(5400)));
        assert_eq!(spec.max_cost_usd, Some(Usd::from_cents(2500)));
        assert_eq!(spec.run, Some(Command::Script("cd src\npython train.py\n".into())));
        assert_eq!(spec.env["LR"], "3e-4");
    }

    #[test]
    fn a_file_as_people_save_and_type_it_reads_like_a_clean_one() {
        let clean = load(CLEAN.as_bytes()).unwrap();
        let typed = "GPU = \"2x h100\"\nMemory = \"64 g\"\nmax-hours = \"90M\"\nMAX_COST_USD = \"$25\"\n\
            run = '''\ncd src\npython train.py\n'''\noutputs = \"./out/\"\n[env]\nLR = \"3e-4\"";
        let utf16: Vec<u8> =
            format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let variants = [
            CLEAN.replace('\n', "\r\n").into_bytes(),
            format!("\u{feff}{CLEAN}").into_bytes(),
            utf16,
            typed.into(),
        ];
        for variant in variants {
            assert_eq!(load(&variant).unwrap(), clean, "{}", String::from_utf8_lossy(&variant));
        }
    }

    #[test]
    fn an_unknown_key_suggests_the_right_one() {
        assert_eq!(
            error("\nmax_hour = 1"),
            "job file:2: unknown key `max_hour`; did you mean `max_hours`?"
        );
        assert!(error("command = 'x'").ends_with("did you mean `run`?"));
    }

    #[test]
    fn what_is_ambiguous_or_wrong_is_refused_with_its_line_and_cause() {
        for (text, cause) in [
            ("memory = 64", "1: `memory`: `64` has no unit"),
            ("boot_timeout = 15", "has no unit"),
            ("max_hours = 0", "between a second and a year"),
            ("max_hours = -1", "between a second and a year"),
            ("max_hours = nan", "between a second and a year"),
            ("max_cost_usd = 0", "more than zero"),
            ("gpu = 'a'\nGPU = 'b'", "2: `gpu` is set twice"),
            ("outputs = ['../x']", "outside the project"),
            ("ports = [70000]", "not a port"),
            ("run = ['a', 'b']", "found a list"),
            ("[env]\nLR = 1\nmax_hours = 2", "`max_hours` stands below [env]"),
            ("[matrix]\nLR = [1]\nrun = 'x'", "`run` stands below [matrix]"),
            ("\n\ngpu = H100", "3: not valid TOML"),
        ] {
            assert!(error(text).contains(cause), "{text}: {}", error(text));
        }
    }

    #[test]
    fn a_secret_typed_with_its_value_is_not_repeated() {
        assert!(!error("secrets = ['TOKEN=hunter2']").contains("hunter2"));
    }

    #[test]
    fn a_file_past_the_size_or_depth_limit_is_refused() {
        assert!(load(&vec![b'#'; 1_000_001]).unwrap_err().to_string().contains("1 MB at most"));
        assert!(error(&format!("gpu = {}", "[".repeat(100_000))).contains("not valid TOML"));
    }

    #[test]
    fn flags_replace_values_but_add_variables() {
        let mut spec: JobSpec = CLEAN.parse().unwrap();
        spec.set("env", &["A=b=c"]).unwrap();
        spec.set("outputs", &["x", "y"]).unwrap();
        spec.set("ports", &["8080:80"]).unwrap();
        assert_eq!(Vec::from_iter(spec.env.values()), ["b=c", "3e-4"]);
        assert_eq!(spec.outputs, ["x", "y"]);
        assert_eq!(spec.ports, [PortForward { local: 8080, remote: 80 }]);
    }
}
