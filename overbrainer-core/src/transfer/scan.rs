//! Lists a project's files as git would.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::path::RelPath;
use super::patterns::Patterns;
use super::staging::STAGING_PREFIX;
use crate::spec::JobSpec;

/// The folder that holds results by default. It is never uploaded unless included.
pub(crate) const RESULTS_FOLDER: &str = "overbrainer-results";

/// The most files, folders and links in a project, or in a pod's listing.
pub const MOST_ENTRIES: usize = 5_000_000;
const DEEPEST: usize = 256;

/// The project cannot be uploaded.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ProjectError {
    /// A file or folder cannot be read.
    #[error("cannot read {}: {cause}", .path.display())]
    Unreadable {
        /// Its path.
        path: PathBuf,
        /// Why.
        cause: io::Error,
    },
    /// There are more than five million entries, or folders are nested more than 256 deep.
    #[error("the project has too many files or too deep folders, at {}; use `exclude`", .0.display())]
    TooLarge(PathBuf),
}

pub(super) fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> ProjectError {
    move |cause| ProjectError::Unreadable { path: path.into(), cause }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Source {
    pub path: RelPath,
    pub kind: fs::FileType,
    /// Zero unless it is a file.
    pub size: u64,
    pub mode: u32,
    /// Seconds and nanoseconds.
    pub modified: (i64, i64),
    /// Where it is, if that is not at its path in the project.
    pub elsewhere: Option<Box<Path>>,
}

impl Source {
    pub fn new(path: RelPath, meta: &Metadata) -> Self {
        let size = if meta.is_file() { meta.len() } else { 0 };
        Self {
            path,
            kind: meta.file_type(),
            size,
            mode: meta.mode() & 0o777,
            modified: (meta.mtime(), meta.mtime_nsec()),
            elsewhere: None,
        }
    }

    pub fn on_disk(&self, project: &Path) -> PathBuf {
        self.elsewhere.as_deref().map_or_else(|| project.join(self.path.as_path()), PathBuf::from)
    }
}

/// The patterns of one ignore file, and how much of a path from the top is its folder.
struct Rules {
    patterns: Patterns,
    folder: usize,
}

struct Walk {
    /// The top of the repository, or else the project. Paths below are relative to it.
    top: PathBuf,
    /// How much of such a path is the project's folder, with its slash.
    project: usize,
    /// Git's ignore files and ours, each from the outermost in.
    git_rules: Vec<Rules>,
    own_rules: Vec<Rules>,
    /// The files that git tracks, which its rules do not ignore, relative to the project.
    tracked: BTreeSet<Vec<u8>>,
    include: Patterns,
    exclude: Patterns,
    /// The run store, which holds keys.
    home: PathBuf,
    found: Vec<Source>,
}

/// What a folder passes on to its entries.
#[derive(Clone, Copy, Default)]
struct Inherited {
    git_ignored: bool,
    own_ignored: bool,
    included: bool,
    depth: usize,
}

/// What is uploaded of `spec.project`, each folder before its contents.
pub fn scan(spec: &JobSpec, home: &Path) -> Result<Vec<Source>, ProjectError> {
    let root = spec.project.canonicalize().map_err(unreadable(&spec.project))?;
    let repository = root.ancestors().find(|folder| folder.join(".git").exists());
    let top = repository.unwrap_or(&root);
    let mut walk = Walk {
        top: top.into(),
        project: 0,
        git_rules: Vec::new(),
        own_rules: Vec::new(),
        tracked: BTreeSet::new(),
        include: Patterns::from_lines(&spec.include),
        exclude: Patterns::from_lines(&spec.exclude),
        home: home.canonicalize().unwrap_or_else(|_| home.into()),
        found: Vec::new(),
    };
    for file in outer_ignore_files(&root, repository.is_some()) {
        walk.git_rules.extend(read_rules(&file, 0)?);
    }
    if repository.is_some() {
        let listed =
            git(&root, &["ls-files", "-z", "--cached", "--recurse-submodules"]).unwrap_or_default();
        walk.tracked = listed.split(|byte| *byte == 0).map(Vec::from).collect();
    }
    let mut folder = Vec::new();
    for part in root.strip_prefix(top).unwrap_or(Path::new("")) {
        walk.read_ignore_files(&folder)?;
        folder.extend(part.as_bytes());
        // A project that its repository ignores altogether is still meant to be uploaded.
        if verdict(&walk.git_rules, &folder, true) {
            walk.git_rules
                .iter_mut()
                .for_each(|rules| rules.patterns.spare(&folder[rules.folder..]));
        }
        folder.push(b'/');
    }
    walk.project = folder.len();
    walk.visit(folder, Inherited::default())?;
    Ok(walk.found)
}

/// Git's answer, or `None` where git is missing or has none.
fn git(folder: &Path, words: &[&str]) -> Option<Vec<u8>> {
    let mut git = Command::new("git");
    git.current_dir(folder).args(["-c", "core.fsmonitor=false"]).args(words).stdin(Stdio::null());
    git.output().ok().filter(|output| output.status.success()).map(|output| output.stdout)
}

/// The user's global ignore file, where `.env` often is, and the repository's private one.
fn outer_ignore_files(root: &Path, in_repository: bool) -> Vec<PathBuf> {
    let path = |words| {
        git(root, words)
            .map(|line| root.join(std::ffi::OsString::from_vec(line.trim_ascii_end().into())))
    };
    let usual = || {
        Some(
            etcetera::BaseStrategy::config_dir(&etcetera::base_strategy::Xdg::new().ok()?)
                .join("git/ignore"),
        )
    };
    let global = path(&["config", "--path", "core.excludesFile"]).or_else(usual);
    let private =
        in_repository.then(|| path(&["rev-parse", "--git-path", "info/exclude"])).flatten();
    global.into_iter().chain(private).collect()
}

fn read_rules(file: &Path, folder: usize) -> Result<Option<Rules>, ProjectError> {
    match fs::read(file) {
        Ok(bytes) => {
            // Git would find no pattern in a UTF-16 file, and upload what it was meant to hide.
            let utf16 = encoding_rs::Encoding::for_bom(&bytes)
                .map(|(encoding, _)| encoding.decode(&bytes).0);
            Ok(Some(Rules {
                patterns: Patterns::parse(utf16.as_ref().map_or(&bytes, |text| text.as_bytes())),
                folder,
            }))
        }
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::NotFound | ErrorKind::IsADirectory | ErrorKind::NotADirectory
            ) =>
        {
            Ok(None)
        }
        Err(error) => Err(unreadable(file)(error)),
    }
}

/// The innermost file that has an opinion decides.
fn verdict(rules: &[Rules], path: &[u8], is_dir: bool) -> bool {
    rules
        .iter()
        .rev()
        .find_map(|rules| rules.patterns.verdict(&path[rules.folder..], is_dir))
        .unwrap_or(false)
}

impl Walk {
    fn on_disk(&self, path: &[u8]) -> PathBuf {
        self.top.join(std::ffi::OsStr::from_bytes(path))
    }

    fn read_ignore_files(&mut self, folder: &[u8]) -> Result<(), ProjectError> {
        let on_disk = self.on_disk(folder);
        self.git_rules.extend(read_rules(&on_disk.join(".gitignore"), folder.len())?);
        self.own_rules.extend(read_rules(&on_disk.join(".overbrainerignore"), folder.len())?);
        Ok(())
    }

    fn tracks(&self, path: &[u8], is_dir: bool) -> bool {
        if !is_dir {
            return self.tracked.contains(path);
        }
        let folder = [path, b"/"].concat();
        self.tracked.range(folder.clone()..).next().is_some_and(|first| first.starts_with(&folder))
    }

    /// `folder` is empty or ends with a slash.
    fn visit(&mut self, folder: Vec<u8>, above: Inherited) -> Result<(), ProjectError> {
        let on_disk = self.on_disk(&folder);
        let outer = (self.git_rules.len(), self.own_rules.len());
        self.read_ignore_files(&folder)?;
        let entries = fs::read_dir(&on_disk).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let mut entries = entries.map_err(unreadable(&on_disk))?;
        entries.sort_by_cached_key(fs::DirEntry::file_name);
        for entry in entries {
            self.consider(&folder, &entry, above)?;
        }
        self.git_rules.truncate(outer.0);
        self.own_rules.truncate(outer.1);
        Ok(())
    }

    fn consider(
        &mut self,
        folder: &[u8],
        entry: &fs::DirEntry,
        above: Inherited,
    ) -> Result<(), ProjectError> {
        let name = entry.file_name();
        let kind = entry.file_type().map_err(unreadable(&entry.path()))?;
        let (from_top, is_dir) = ([folder, name.as_bytes()].concat(), kind.is_dir());
        let path = &from_top[self.project..];
        let private = name == ".git"
            || name.as_bytes().starts_with(STAGING_PREFIX.as_bytes())
            || (is_dir && entry.path() == self.home);
        // Sockets, pipes and devices are no more a part of a project than git thinks.
        if private
            || !(is_dir || kind.is_file() || kind.is_symlink())
            || self.exclude.verdict(path, is_dir) == Some(true)
        {
            return Ok(());
        }
        let own = self
            .own_rules
            .iter()
            .rev()
            .find_map(|rules| rules.patterns.verdict(&from_top[rules.folder..], is_dir));
        let here = Inherited {
            git_ignored: own != Some(false)
                && (above.git_ignored || verdict(&self.git_rules, &from_top, is_dir)),
            own_ignored: above.own_ignored
                || own == Some(true)
                || (is_dir && name == RESULTS_FOLDER),
            included: self.include.verdict(path, is_dir).unwrap_or(above.included),
            depth: above.depth + 1,
        };
        let wanted = here.included
            || !(here.own_ignored || (here.git_ignored && !self.tracks(path, is_dir)));
        if !(wanted || (is_dir && self.include.may_match_below(path))) {
            return Ok(());
        }
        let path =
            RelPath::new(path).filter(|_| self.found.len() < MOST_ENTRIES && here.depth <= DEEPEST);
        let path = path.ok_or_else(|| ProjectError::TooLarge(entry.path()))?;
        self.found.push(Source::new(path, &entry.metadata().map_err(unreadable(&entry.path()))?));
        if is_dir {
            let count = self.found.len();
            self.visit([&from_top[..], b"/"].concat(), here)?;
            if !wanted && self.found.len() == count {
                self.found.pop();
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn write(root: &Path, files: &[(&str, &str)]) {
        for (path, text) in files {
            fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
            fs::write(root.join(path), text).unwrap();
        }
    }

    fn files(project: &Path, job: &str) -> Vec<String> {
        let spec = JobSpec { project: project.into(), ..job.parse().unwrap() };
        let found = scan(&spec, &project.join("store")).unwrap();
        let mut files: Vec<_> =
            found.iter().filter(|f| !f.kind.is_dir()).map(|f| f.path.to_string()).collect();
        files.sort();
        files
    }

    fn files_by_git(project: &Path) -> Vec<String> {
        let listed =
            git(project, &["ls-files", "-z", "--cached", "--others", "--exclude-standard"])
                .unwrap();
        let mut files: Vec<_> =
            String::from_utf8(listed).unwrap().split_terminator('\0').map(String::from).collect();
        files.sort();
        files
    }

    const TREE: [&str; 12] = [
        "a.txt",
        "b.log",
        "a b",
        "{a,b}",
        "7",
        "d/a.txt",
        "d/b.log",
        "d/e/a.txt",
        "d/e/d",
        "e/d/7",
        "e/A.TXT",
        "e/#x",
    ];

    fn rules() -> impl Strategy<Value = String> {
        let pattern = proptest::sample::select(vec![
            "*",
            "*.txt",
            "/a.txt",
            "d",
            "d/",
            "/d",
            "d/*",
            "d/**",
            "**/e",
            "e/**/7",
            "*/",
            "[ab].*",
            "[[:digit:]]",
            "{a,b}",
            "a\\ b",
            "b.log  ",
            "\\#x",
            "#x",
            "?",
            "*/a.txt",
            "e/d/",
            "**/*.log",
        ]);
        let line = (proptest::bool::weighted(0.35), pattern)
            .prop_map(|(not, p)| format!("{}{p}", if not { "!" } else { "" }));
        (proptest::collection::vec(line, 0..5), proptest::sample::select(vec!["\n", "\r\n"]))
            .prop_map(|(l, end)| l.join(end))
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(120))]

        #[test]
        fn the_files_are_exactly_those_that_git_lists(top in rules(), nested in rules(), forced in 0..TREE.len()) {
            let root = tempfile::tempdir().unwrap();
            let root = root.path();
            write(root, &TREE.map(|path| (path, "")));
            write(root, &[(".gitignore", &top), ("d/.gitignore", &nested)]);
            let without_repository = files(root, "");
            git(root, &["init", "-q", "--template="]).unwrap();
            prop_assert_eq!(without_repository, files_by_git(root));
            git(root, &["add", "-f", TREE[forced]]).unwrap();
            prop_assert_eq!(files(root, ""), files_by_git(root));
        }
    }

    #[test]
    fn a_project_inside_a_repository_obeys_the_rules_above_it() {
        let root = tempfile::tempdir().unwrap();
        git(root.path(), &["init", "-q"]).unwrap();
        write(root.path(), &[(".gitignore", ".env\n/p/big\n"), (".git/info/exclude", "mine")]);
        write(&root.path().join("p"), &[(".env", ""), ("big", ""), ("mine", ""), ("x", "")]);
        assert_eq!(files(&root.path().join("p"), ""), ["x"]);
    }

    #[test]
    fn a_project_that_its_repository_ignores_still_keeps_its_secrets_at_home() {
        let root = tempfile::tempdir().unwrap();
        git(root.path(), &["init", "-q"]).unwrap();
        write(root.path(), &[(".gitignore", "*\n.env\n"), ("p/.env", ""), ("p/x", "")]);
        assert_eq!(files(&root.path().join("p"), ""), ["x"]);
    }

    #[test]
    fn include_and_exclude_have_the_last_word() {
        let root = tempfile::tempdir().unwrap();
        write(
            root.path(),
            &[(".gitignore", ".*\ndata/\n"), (".overbrainerignore", "notes\n"), ("notes", "")],
        );
        write(
            root.path(),
            &[("data/a/x.csv", ""), ("data/a/y.bin", ""), ("data/z.csv", ""), ("main.py", "")],
        );
        write(root.path(), &[("overbrainer-results/r/out", ""), ("store/runs.db", "")]);
        assert_eq!(files(root.path(), ""), ["main.py"]);
        assert_eq!(
            files(root.path(), "include = 'data/a/*.csv'\nexclude = '*.py'"),
            ["data/a/x.csv"]
        );
        assert_eq!(
            files(root.path(), "include = ['data', '!*.bin']\nexclude = 'z.*'"),
            ["data/a/x.csv", "main.py"]
        );
    }

    #[test]
    fn a_link_that_loops_is_listed_and_not_followed() {
        let root = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(".", root.path().join("loop")).unwrap();
        assert_eq!(files(root.path(), ""), ["loop"]);
    }
}
