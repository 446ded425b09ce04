//! Readers for the values of keys. A flag's value arrives as a TOML string, so each reader takes
//! the string form of its value too.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use toml::Value;

use super::{Command, PortForward, Unattended};
use crate::units::{LONGEST, ParseError, Rate, Size, Usd};

type Parsed<T> = Result<T, ParseError>;

/// Linux refuses a single argument or variable above 128 KiB.
const LONGEST_TEXT: usize = 100_000;

fn refuse<T>(message: impl Into<String>) -> Parsed<T> {
    Err(ParseError(message.into()))
}

fn scalar(value: &Value) -> Parsed<String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Integer(_) | Value::Float(_) | Value::Boolean(_) | Value::Datetime(_) => {
            Ok(value.to_string())
        }
        Value::Array(_) | Value::Table(_) => {
            refuse(format!("expected one value, found a {}", kind(value)))
        }
    }
}

fn kind(value: &Value) -> &'static str {
    if value.is_array() { "list" } else { value.type_str() }
}

/// A short text on one line, less the spaces around it.
pub fn word(value: &Value) -> Parsed<String> {
    let text = scalar(value)?.trim().to_owned();
    if text.is_empty() {
        refuse("it is empty")
    } else if text.len() > 1000 || text.contains(char::is_control) {
        refuse("it must be one line of at most 1,000 characters")
    } else {
        Ok(text)
    }
}

pub fn parsed<T: FromStr<Err = ParseError>>(value: &Value) -> Parsed<T> {
    word(value)?.parse()
}

/// A list, or one value that stands for a list of one.
pub fn list<T>(value: &Value, item: impl Fn(&Value) -> Parsed<T>) -> Parsed<Vec<T>> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(item).collect()
}

/// A list of names, which cannot hold a comma and so may be written `a,b`.
pub fn names<T>(value: &Value, item: impl Fn(&str) -> Parsed<T>) -> Parsed<Vec<T>> {
    let texts = list(value, word)?;
    texts.iter().flat_map(|text| text.split(',')).map(|name| item(name.trim())).collect()
}

pub fn switch(value: &Value) -> Parsed<bool> {
    let text = word(value)?;
    crate::kit::switch(&text)
        .map_or_else(|| refuse(format!("`{text}` is neither true nor false")), Ok)
}

pub fn count(value: &Value) -> Parsed<u32> {
    let text = word(value)?;
    match text.trim_end_matches(".0").parse() {
        Ok(count @ 1..=100_000) => Ok(count),
        _ => refuse(format!("`{text}` is not a whole number from 1 to 100000")),
    }
}

/// A count that may be zero.
pub fn tally(value: &Value) -> Parsed<u32> {
    let text = word(value)?;
    let number = text.strip_suffix(".0").unwrap_or(&text).parse();
    number.or_else(|_| refuse(format!("`{text}` is not a whole number, such as 2")))
}

/// Each node is in touch with every other, and all that a run has had are stored in one record.
pub fn nodes(count: u32) -> Parsed<u32> {
    if (1..=64).contains(&count) { Ok(count) } else { refuse("a job can have from 1 to 64 nodes") }
}

const NO_LIMIT: &str = "it must be more than zero; leave it out for no limit";

pub fn money(value: &Value) -> Parsed<Usd> {
    match parsed(value)? {
        Usd::ZERO => refuse(NO_LIMIT),
        amount => Ok(amount),
    }
}

pub fn rate(value: &Value) -> Parsed<Rate> {
    match parsed(value)? {
        Rate::FREE => refuse(NO_LIMIT),
        rate => Ok(rate),
    }
}

/// What something costs, as opposed to a limit on that.
pub fn price(value: &Value) -> Parsed<Rate> {
    match parsed(value)? {
        Rate::FREE => refuse("it must be more than zero"),
        rate => Ok(rate),
    }
}

pub fn bounded(span: Duration) -> Parsed<Duration> {
    if (Duration::from_secs(1)..=LONGEST).contains(&span) {
        Ok(span)
    } else {
        refuse("a limit or timeout must be between a second and a year")
    }
}

pub fn duration(value: &Value) -> Parsed<Duration> {
    let text = word(value)?;
    if text.parse::<f64>().is_ok() {
        return refuse(format!(
            "`{text}` has no unit; write \"{text}s\", \"{text}m\" or \"{text}h\""
        ));
    }
    // In lower case, since humantime takes `15M` for months.
    match humantime::parse_duration(&text.to_lowercase()) {
        Ok(span) => bounded(span),
        Err(_) => {
            refuse(format!("`{text}` is not a time span, such as \"90s\", \"15m\" or \"1h 30m\""))
        }
    }
}

/// A bare number of hours, or a span with its unit.
pub fn hours(value: &Value) -> Parsed<Duration> {
    match word(value)?.parse::<f64>() {
        Ok(hours) => bounded(Duration::from_millis((hours * 3_600_000.0).round() as u64)),
        Err(_) => duration(value),
    }
}

/// Whether `text` can be handed to a process.
pub fn passable(text: &str) -> Parsed<()> {
    if text.contains('\0') {
        refuse("holds a NUL character")
    } else if text.len() > LONGEST_TEXT {
        refuse("is longer than 100 kB; put it in a file of the project")
    } else {
        Ok(())
    }
}

pub fn script(value: &Value) -> Parsed<String> {
    match value {
        Value::String(script) => Ok(script.replace("\r\n", "\n")),
        _ => refuse(format!("expected a shell script in quotes, found a {}", kind(value))),
    }
}

pub fn command(value: &Value) -> Parsed<Command> {
    script(value).map(Command::Script)
}

pub fn variable_name(name: &str) -> Parsed<String> {
    let legal = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if legal && name.starts_with(|c: char| !c.is_ascii_digit()) {
        Ok(name.to_owned())
    } else if let Some((name, _)) = name.split_once('=') {
        // What follows may be a secret, so it is not repeated.
        refuse(format!("give only the name `{name}`, and export its value in your shell"))
    } else {
        refuse(format!("`{name}` is not a variable name: use letters, digits and `_`"))
    }
}

/// A table, or a list of `NAME=value`.
pub fn variables(value: &Value) -> Parsed<BTreeMap<String, String>> {
    let pairs = match value {
        Value::Table(table) => {
            table.iter().map(|(name, value)| Ok((variable_name(name)?, scalar(value)?))).collect()
        }
        _ => list(value, |pair| {
            let pair = scalar(pair)?;
            match pair.split_once('=') {
                Some((name, value)) => Ok((variable_name(name)?, value.to_owned())),
                None => refuse(format!("`{pair}` is not NAME=value")),
            }
        }),
    };
    Ok(pairs?.into_iter().collect())
}

/// A table of lists, or a list of `NAME=a,b`.
pub fn matrix(value: &Value) -> Parsed<BTreeMap<String, Vec<String>>> {
    let split = |values: String| values.split(',').map(|value| value.trim().to_owned()).collect();
    match value {
        Value::Table(table) => table
            .iter()
            .map(|(name, values)| Ok((variable_name(name)?, list(values, scalar)?)))
            .collect(),
        _ => {
            Ok(variables(value)?.into_iter().map(|(name, values)| (name, split(values))).collect())
        }
    }
}

/// A pattern in `.gitignore` syntax, with the `./` of a shell habit read as the anchor `/`.
pub fn pattern(value: &Value) -> Parsed<String> {
    let text = word(value)?;
    let (negation, body) = text.split_at(usize::from(text.starts_with('!')));
    if body.split('/').any(|part| part == "..") || body.starts_with("~/") {
        return refuse(format!("`{text}` points outside the project folder"));
    }
    Ok(match body {
        "." | "./" => format!("{negation}*"),
        _ if body.starts_with("./") => format!("{negation}{}", &body[1..]),
        _ if body.starts_with('#') => format!("{negation}\\{body}"),
        _ => text,
    })
}

pub fn version(value: &Value) -> Parsed<String> {
    let text = word(value)?;
    let (major, minor) = text.split_once('.').unwrap_or((&text, "0"));
    match (major.parse::<u8>(), minor.parse::<u8>()) {
        (Ok(major), Ok(minor)) => Ok(format!("{major}.{minor}")),
        _ => refuse(format!("`{text}` is not a version, such as \"12.8\"")),
    }
}

pub fn port(text: &str) -> Parsed<PortForward> {
    let (local, remote) = text.split_once(':').unwrap_or((text, text));
    match (local.trim().parse(), remote.trim().parse()) {
        (Ok(local @ 1..), Ok(remote @ 1..)) => Ok(PortForward { local, remote }),
        _ => refuse(format!("`{text}` is not a port, such as 6006, or a pair LOCAL:REMOTE")),
    }
}

pub fn unattended(value: &Value) -> Parsed<Unattended> {
    match word(value)?.to_lowercase().as_str() {
        "park" => Ok(Unattended::Park),
        "delete" => Ok(Unattended::Delete),
        other => refuse(format!("`{other}` is neither \"park\" nor \"delete\"")),
    }
}

pub fn provider_settings(
    value: &Value,
) -> Parsed<BTreeMap<String, serde_json::Map<String, serde_json::Value>>> {
    let expected = || ParseError("expected tables such as [providers.runpod]".into());
    let tables = value.as_table().ok_or_else(expected)?;
    tables
        .iter()
        .map(|(name, table)| {
            Ok((name.to_lowercase(), table.clone().try_into().map_err(|_| expected())?))
        })
        .collect()
}

/// The memory of a GPU. Vendors write GB for what is GiB, and catalogs follow them.
pub fn vram(value: &Value) -> Parsed<Size> {
    word(value)?.to_lowercase().replace("gib", "gb").parse()
}
