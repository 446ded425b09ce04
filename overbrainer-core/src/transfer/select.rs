//! Decides which of the files on a pod are the job's outputs. Pure.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::listing::{Entry, Kind, Listing};
use super::path::{RelPath, base_name};
use super::patterns::Patterns;

/// Folders that hold installed packages or caches, whatever is in them.
pub const CLUTTER: &[&str] = &[
    "__pycache__",
    ".cache",
    ".ipynb_checkpoints",
    ".mypy_cache",
    ".pytest_cache",
    ".ruff_cache",
    "node_modules",
    "site-packages",
];

/// What a virtualenv or a conda environment has at its top.
const ENVIRONMENT_SIGNS: [&[u8]; 2] = [b"pyvenv.cfg", b"conda-meta"];

#[derive(Debug, Default)]
pub struct Selection {
    /// The outputs and the folders that they lie in, sorted by path.
    pub entries: Vec<Entry>,
    pub warnings: Vec<String>,
    /// Whether outputs may lie within [`CLUTTER`], so that a listing has to look into it.
    pub reaches_clutter: bool,
}

/// Where a link leads, from the folder that its path is relative to; `None` if out of that.
pub fn destination(link: &RelPath, target: &Path) -> Option<PathBuf> {
    let step = |mut path: PathBuf, part| match part {
        Component::Normal(name) => Some(path.join(name)),
        Component::CurDir => Some(path),
        Component::ParentDir => path.pop().then_some(path),
        Component::RootDir | Component::Prefix(_) => None,
    };
    target.components().try_fold(link.as_path().parent()?.into(), step)
}

impl Entry {
    /// For a link, its [`destination`].
    fn destination(&self) -> Option<Option<PathBuf>> {
        let Kind::Link(target) = &self.kind else { return None };
        Some(destination(&self.path, Path::new(OsStr::from_bytes(target))))
    }
}

/// The first few, and how many more there are.
pub fn some_of(names: impl IntoIterator<Item = impl Display>) -> Option<String> {
    let mut names = names.into_iter();
    let first: Vec<_> = names.by_ref().take(5).map(|name| name.to_string()).collect();
    match names.count() {
        0 => (!first.is_empty()).then(|| first.join(", ")),
        more => Some(format!("{} and {more} more", first.join(", "))),
    }
}

pub fn has_clutter(path: &Path) -> bool {
    path.iter().any(|name| CLUTTER.iter().any(|clutter| name == *clutter))
}

struct Tree<'a> {
    listing: &'a Listing,
    environments: HashSet<&'a [u8]>,
    inhabited: HashSet<&'a [u8]>,
}

impl<'a> Tree<'a> {
    fn new(listing: &'a Listing) -> Self {
        let parent = |entry: &'a Entry| entry.path.parents().next_back();
        let signs = listing
            .entries
            .iter()
            .filter(|entry| ENVIRONMENT_SIGNS.contains(&base_name(entry.path.bytes())));
        Self {
            listing,
            environments: signs.filter_map(parent).collect(),
            inhabited: listing.entries.iter().filter_map(parent).collect(),
        }
    }

    /// The folders that an entry lies in and then the entry, with whether each is a folder.
    fn steps(entry: &Entry) -> impl Iterator<Item = (&[u8], bool)> {
        entry
            .path
            .parents()
            .map(|folder| (folder, true))
            .chain([(entry.path.bytes(), entry.kind == Kind::Folder)])
    }

    fn is_clutter(&self, folder: &[u8]) -> bool {
        self.environments.contains(folder)
            || CLUTTER.iter().any(|name| name.as_bytes() == base_name(folder))
    }

    /// A folder is an output only if it is empty. Others come with what is in them.
    fn is_leaf(&self, entry: &Entry) -> bool {
        !self.inhabited.contains(entry.path.bytes()) || entry.kind != Kind::Folder
    }

    fn is_new(&self, entry: &Entry) -> bool {
        self.listing.run_began.is_some_and(|began| entry.changed > began)
    }

    fn is_new_work(&self, entry: &Entry) -> bool {
        self.is_new(entry)
            && !Self::steps(entry).any(|(path, is_dir)| is_dir && self.is_clutter(path))
    }

    /// The positions of what is at and below `path`, or of the link that the way there leads through.
    fn reached_by(&self, path: &Path) -> impl Iterator<Item = usize> {
        let (listing, entries) = (self.listing, &self.listing.entries);
        let nearest =
            path.ancestors().find_map(|path| listing.position(path.as_os_str().as_bytes()));
        let [from, to] = [b"/", b"0"].map(|next| {
            let bound = [path.as_os_str().as_bytes(), next].concat();
            entries.partition_point(|entry| entry.path.bytes() < bound.as_slice())
        });
        nearest.into_iter().chain(from..to)
    }

    /// The innermost verdict counts. `*.json` does not reach into clutter, but a pattern that
    /// names such a folder, or selects a folder around it, takes all that is there.
    fn verdict(&self, patterns: &Patterns, entry: &Entry) -> Option<bool> {
        let (mut verdict, mut named) = (None, false);
        for (path, is_dir) in Self::steps(entry) {
            verdict = patterns.verdict(path, is_dir).or(verdict);
            if is_dir && verdict != Some(true) && self.is_clutter(path) {
                named |= patterns.names(base_name(path));
                if !named {
                    return verdict;
                }
            }
        }
        verdict
    }
}

pub fn select(listing: &Listing, outputs: &[String]) -> Selection {
    let (tree, patterns) = (Tree::new(listing), Patterns::from_lines(outputs));
    let files = || listing.entries.iter().filter(|entry| entry.kind != Kind::Folder);
    let selecting = || outputs.iter().filter(|line| !line.starts_with('!'));
    let matches_nothing = |line: &&String| {
        let pattern = Patterns::from_lines(std::slice::from_ref(line));
        !files().any(|entry| tree.verdict(&pattern, entry) == Some(true))
    };
    let barren = some_of(selecting().filter(matches_nothing).map(|line| format!("`{line}`")));
    let by_default = barren.is_some() || selecting().next().is_none();

    let (mut wanted, mut left_out) = (Vec::new(), Vec::new());
    let mut reaches_clutter = CLUTTER.iter().any(|name| patterns.names(name.as_bytes()));
    for (at, entry) in listing.entries.iter().enumerate().filter(|(_, entry)| tree.is_leaf(entry)) {
        let verdict = if patterns.is_empty() { None } else { tree.verdict(&patterns, entry) };
        if verdict.unwrap_or_else(|| by_default && tree.is_new_work(entry)) {
            wanted.push(at);
        } else if verdict.is_none() && entry.kind != Kind::Folder && tree.is_new_work(entry) {
            left_out.push(at);
        }
    }
    let (mut chosen, mut followed) = (vec![false; listing.entries.len()], HashSet::new());
    while let Some(at) = wanted.pop() {
        let entry = &listing.entries[at];
        let folders = entry.path.parents().rev().filter_map(|folder| listing.position(folder));
        for at in [at].into_iter().chain(folders) {
            if std::mem::replace(&mut chosen[at], true) {
                break;
            }
        }
        reaches_clutter |= entry.kind == Kind::Folder && has_clutter(entry.path.as_path());
        // A link is worth nothing without what the job wrote behind it, wherever that is.
        if let Some(path) =
            entry.destination().flatten().filter(|path| followed.insert(path.clone()))
        {
            reaches_clutter |= has_clutter(&path);
            let is_due = |at: &usize| {
                tree.is_leaf(&listing.entries[*at]) && tree.is_new(&listing.entries[*at])
            };
            wanted.extend(tree.reached_by(&path).filter(|at| !chosen[*at]).filter(is_due));
        }
    }
    let left_out =
        some_of(left_out.into_iter().filter(|at| !chosen[*at]).map(|at| &listing.entries[at].path));
    let entries: Vec<Entry> = listing
        .entries
        .iter()
        .zip(chosen)
        .filter(|(_, chosen)| *chosen)
        .map(|(entry, _)| entry.clone())
        .collect();

    let outward = entries.iter().filter(|entry| entry.destination() == Some(None));
    let warnings = [
        barren.map(|names| {
            format!("in `outputs`, nothing matches {names}, so all that the job wrote is collected")
        }),
        left_out.map(|names| format!("the job also wrote {names}, which `outputs` leaves out")),
        some_of(outward.map(|link| &link.path)).map(|names| {
            format!("links that lead out of the job's folder come without their targets: {names}")
        }),
        (listing.unsafe_names > 0).then(|| {
            format!(
                "the pod named {} paths outside the job's folder, which are ignored",
                listing.unsafe_names
            )
        }),
    ];
    Selection { warnings: warnings.into_iter().flatten().collect(), entries, reaches_clutter }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A name that ends with a slash is a folder, and one that starts with `+` was written by `run`.
    fn select_from(names: &str, outputs: &[&str]) -> (String, String) {
        let record = |name: &str| {
            let (mode, changed) = (
                if name.ends_with('/') { "41ed" } else { "81a4" },
                if name.starts_with('+') { 9 } else { 1 },
            );
            format!("S {mode} 1 1 {changed} ./{}//\n", name.trim_matches(['+', '/']))
        };
        let text = format!("N 10\nR 5\n{}E 0\n", String::from_iter(names.split(' ').map(record)));
        let outputs: Vec<String> = outputs.iter().map(|line| (*line).into()).collect();
        let selection = select(&Listing::read(&mut text.as_bytes()).unwrap(), &outputs);
        let paths: Vec<_> = selection.entries.iter().map(|entry| entry.path.to_string()).collect();
        (paths.join(" "), selection.warnings.join("; "))
    }

    const POD: &str = "cfg.json +m.json +notes +out/ +out/a.pt +out/tmp +empty/ +src/ src/x.py +src/__pycache__/ \
        +env/ +env/pyvenv.cfg +env/lib.json";

    #[test]
    fn by_default_what_the_job_wrote_comes_home_less_clutter() {
        assert_eq!(
            select_from(POD, &[]),
            ("empty m.json notes out out/a.pt out/tmp".into(), String::new())
        );
        assert_eq!(select_from(POD, &["!tmp"]).0, "empty m.json notes out out/a.pt");
    }

    #[test]
    fn patterns_choose_and_what_they_leave_out_is_named() {
        let (paths, warnings) = select_from(POD, &["*.json", "out/", "!tmp"]);
        assert_eq!(paths, "cfg.json m.json out out/a.pt");
        assert_eq!(warnings, "the job also wrote notes, which `outputs` leaves out");
    }

    #[test]
    fn clutter_comes_only_when_it_is_named() {
        assert_eq!(select_from(POD, &["env/*.json"]).0, "env env/lib.json");
        assert_eq!(select_from(POD, &["src"]).0, "src src/__pycache__ src/x.py");
    }

    #[test]
    fn a_pattern_that_matches_no_file_brings_the_default() {
        let (paths, warnings) = select_from(POD, &["empty/", "cfg.json"]);
        assert_eq!(paths, "cfg.json empty m.json notes out out/a.pt out/tmp");
        assert!(warnings.contains("nothing matches `empty/`"), "{warnings}");
    }
}
