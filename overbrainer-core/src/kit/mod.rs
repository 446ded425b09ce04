//! Small things that the engine, providers and transports all need, and must do alike.

mod shell;

use std::io::{self, Write};
use std::path::Path;

pub use self::shell::{REMOVE, compact, quote};

/// The start of what a pod or a program said, on one line and without what could steer a terminal.
pub fn printable(said: impl AsRef<[u8]>) -> String {
    let said = said.as_ref();
    let text = String::from_utf8_lossy(&said[..said.len().min(2000)]);
    Vec::from_iter(text.split(char::is_control).map(str::trim).filter(|part| !part.is_empty()))
        .join(" ")
}

/// A setting that is on or off, as users type it.
pub fn switch(typed: &str) -> Option<bool> {
    match typed.trim().to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

/// Writes a private file so that it is there whole or not at all, even after a loss of power. Its
/// folder is made if need be.
pub fn write_whole(path: &Path, content: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    crate::store::private_folder(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    std::fs::File::open(folder)?.sync_all()
}
