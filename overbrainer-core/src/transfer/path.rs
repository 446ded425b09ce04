//! A path that is certain to stay below the folder that it is joined to.

use std::ffi::OsStr;
use std::fmt::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// Linux's own limit.
pub const LONGEST_PATH: usize = 4096;

/// A relative path of any bytes that a file system allows, with no `.`, `..` or empty part.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct RelPath(Box<[u8]>);

impl RelPath {
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let sound =
            bytes.split(|byte| *byte == b'/').all(|part| !matches!(part, b"" | b"." | b".."));
        (sound && !bytes.contains(&0) && bytes.len() <= LONGEST_PATH).then(|| Self(bytes.into()))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }

    /// The folders that it lies in, outermost first.
    pub fn parents(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.0.iter().enumerate().filter(|(_, byte)| **byte == b'/').map(|(at, _)| &self.0[..at])
    }

    /// Whether it can stand on a line of a list, and in a checksum tool's output, as it is.
    pub fn is_plain(&self) -> bool {
        str::from_utf8(&self.0)
            .is_ok_and(|text| !text.contains(|c: char| c == '\\' || c.is_control()))
    }

    /// As one ASCII word that `printf %b` turns back into the path.
    pub fn escaped(&self) -> String {
        self.0.iter().fold(String::new(), |mut word, byte| {
            if byte.is_ascii_alphanumeric() || b"/._-+=,@".contains(byte) {
                word.push(char::from(*byte));
            } else {
                let _ = write!(word, "\\0{byte:03o}");
            }
            word
        })
    }
}

/// The last part of a path.
pub fn base_name(path: &[u8]) -> &[u8] {
    path.rsplit(|byte| *byte == b'/').next().unwrap_or(path)
}

impl std::borrow::Borrow<[u8]> for RelPath {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for RelPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.0).replace(char::is_control, "?"))
    }
}

impl From<RelPath> for String {
    fn from(path: RelPath) -> Self {
        hex::encode(path.0)
    }
}

impl TryFrom<String> for RelPath {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        hex::decode(text).ok().and_then(|bytes| Self::new(&bytes)).ok_or("not a relative path")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_could_leave_its_folder_is_refused() {
        for path in ["", "/etc/x", "../x", "a/../../x", "a/./b", "a//b", "a/", "a\0b", "..", "."] {
            assert_eq!(RelPath::new(path.as_bytes()), None, "{path}");
        }
        assert!(RelPath::new(b"..a/ b\n/...").is_some());
    }
}
