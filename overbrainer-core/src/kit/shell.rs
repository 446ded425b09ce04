//! Writing POSIX sh.

/// Defines `ob_remove PATH...`, which removes files and folders but follows no link, and fails
/// rather than enter what is mounted in them. A [`Site::script`](crate::Site::script) has it already.
pub const REMOVE: &str = include_str!("remove.sh");

/// `text` as one word. With a NUL, which no process can be given, it is empty.
pub fn quote(text: &str) -> String {
    shlex::try_quote(text).unwrap_or("''".into()).into_owned()
}

/// The scripts as one, less their comments: providers limit the size of a call.
pub fn compact<'a>(scripts: impl IntoIterator<Item = &'a str>) -> String {
    let lines =
        scripts.into_iter().flat_map(str::lines).filter(|line| !line.trim_start().starts_with('#'));
    lines.filter(|line| !line.is_empty()).flat_map(|line| [line, "\n"]).collect()
}
