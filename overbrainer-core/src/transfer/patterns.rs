//! Lists of patterns in `.gitignore` syntax.

use gix_glob::pattern::{Case, Mode};
use gix_glob::{Pattern, wildmatch};

use super::path::base_name;

#[derive(Debug, Clone, Default)]
pub struct Patterns(Vec<Pattern>);

fn matches(pattern: &Pattern, path: &[u8], is_dir: bool) -> bool {
    let base = Some(path.len() - base_name(path).len()).filter(|at| *at > 0);
    let mode = wildmatch::Mode::NO_MATCH_SLASH_LITERAL;
    pattern.matches_repo_relative_path(path.into(), base, Some(is_dir), Case::Sensitive, mode)
}

impl Patterns {
    /// Reads an ignore file.
    pub fn parse(text: &[u8]) -> Self {
        Self(gix_ignore::parse(text, false).map(|(pattern, ..)| pattern).collect())
    }

    pub fn from_lines(lines: &[String]) -> Self {
        Self::parse(lines.join("\n").as_bytes())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the last pattern that matches this very path selects it or negates it.
    pub fn verdict(&self, path: &[u8], is_dir: bool) -> Option<bool> {
        self.0
            .iter()
            .rev()
            .find(|pattern| matches(pattern, path, is_dir))
            .map(|pattern| !pattern.is_negative())
    }

    /// Drops the patterns that match the folder `path`.
    pub fn spare(&mut self, path: &[u8]) {
        self.0.retain(|pattern| !matches(pattern, path, true));
    }

    /// Whether some pattern could select something inside the folder `path`.
    pub fn may_match_below(&self, path: &[u8]) -> bool {
        self.0.iter().filter(|pattern| !pattern.is_negative()).any(|pattern| {
            let anywhere =
                pattern.mode.contains(Mode::NO_SUB_DIR) && !pattern.mode.contains(Mode::ABSOLUTE);
            let fixed = &pattern.text[..pattern.first_wildcard_pos.unwrap_or(pattern.text.len())];
            anywhere || fixed.starts_with(path) || path.starts_with(fixed)
        })
    }

    /// Whether some pattern spells out a folder of this name.
    pub fn names(&self, name: &[u8]) -> bool {
        let mut selecting = self.0.iter().filter(|pattern| !pattern.is_negative());
        selecting.any(|pattern| pattern.text.split(|byte| *byte == b'/').any(|part| part == name))
    }
}
