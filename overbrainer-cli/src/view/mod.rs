//! What the user sees. Data goes to stdout, and everything else to stderr.

pub mod lines;
pub mod live;
pub mod nodes;
pub mod stream;
pub mod summary;
pub mod sweep;
pub mod verdict;

use std::fmt::Display;
use std::io::Write;
use std::path::Path;
use std::sync::LazyLock;

use comfy_table::Table;
use jiff::ZonedDateTime;
use overbrainer_core::RunId;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
}

/// A line on stderr. Unlike `eprintln!` it does not panic when the terminal is gone, since there
/// may still be a pod to look after.
pub fn say(line: impl Display) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// A line on stdout.
pub fn print(line: impl Display) {
    let _ = std::io::stdout().write_all(format!("{line}\n").as_bytes());
}

pub fn print_json(value: &impl serde::Serialize) {
    print(serde_json::to_string(value).unwrap_or_default());
}

/// The last line of `--json` for a run or a sweep.
pub fn print_summary(id: &RunId, status: &impl serde::Serialize) {
    let at = jiff::Timestamp::now();
    print_json(&serde_json::json!({"at": at, "run": id, "event": "summary", "summary": status}));
}

pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    // Names come from providers too, and must not steer the terminal.
    let rows = rows.into_iter().map(|row| row.map(|cell| cell.replace(char::is_control, " ")));
    table.load_style(comfy_table::presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// `1 file`, `2 files`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The time of day where the user is, with the date unless it is the day on which the command began.
pub fn local_time(time: jiff::Timestamp) -> impl Display {
    static NOW: LazyLock<ZonedDateTime> = LazyLock::new(ZonedDateTime::now);
    let (time, today) = (time.to_zoned_datetime(NOW.time_zone().clone()), NOW.date());
    time.strftime(if time.date() == today { "%H:%M:%S" } else { "%Y-%m-%d %H:%M" }).to_string()
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// A path from the current folder, if it is below that.
pub fn near_here(path: &Path) -> &Path {
    let here = std::env::current_dir().unwrap_or_default();
    path.strip_prefix(here).ok().filter(|path| !path.as_os_str().is_empty()).unwrap_or(path)
}
