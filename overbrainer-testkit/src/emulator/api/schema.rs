//! Strict checks of request bodies, worded as Runpod words them.

use serde_json::Value;

use super::reply::Problem;
use crate::emulator::catalog::parse_cuda;

pub(super) enum Shape {
    Text,
    /// A string that passes a test, and what to call such a string.
    Matching(fn(&str) -> bool, &'static str),
    OneOf(&'static [&'static str]),
    AtLeast(u64),
    Flag,
    Nullable(&'static Shape),
    /// Items, and how many at most.
    List(&'static Shape, usize),
    /// Strings by name, and how many at most.
    Strings(usize),
    /// The required names, and every allowed field.
    Object(&'static [&'static str], &'static [(&'static str, Shape)]),
}

use Shape::{AtLeast, Flag, List, Matching, Nullable, Object, OneOf, Strings, Text};

const NAME: Shape = Matching(|text| !text.is_empty(), "a non-empty string");
const TIME: Shape = Matching(|text| text.parse::<jiff::Timestamp>().is_ok(), "a valid date-time");
const CUDA: Shape = Matching(|text| parse_cuda(text).is_some(), "a version such as 12.8");
const PATH: Shape = Matching(|text| text.starts_with('/') && text != "/", "an absolute path");
const PORT: Shape = Matching(
    |text| matches!(text.split_once('/'), Some((port, "tcp" | "http")) if port.parse::<u16>().is_ok()),
    "a port such as 22/tcp",
);
const TEXTS: Shape = List(&Text, usize::MAX);

const GPU: Shape = Object(
    &["id"],
    &[
        ("id", NAME),
        ("count", AtLeast(1)),
        ("minCudaVersion", CUDA),
        ("allowedCudaVersions", List(&CUDA, usize::MAX)),
        ("minRamPerGpu", AtLeast(1)),
        ("minVcpuCountPerGpu", AtLeast(1)),
    ],
);
const PERSISTENT: Shape = Object(&["size", "path"], &[("size", AtLeast(10)), ("path", PATH)]);
const VOLUME: Shape = Object(&["volumeId", "path"], &[("volumeId", NAME), ("path", PATH)]);
const MOUNTS: Shape = Object(&[], &[("persistent", PERSISTENT), ("network", List(&VOLUME, 4))]);

pub(super) const CREATE: Shape = Object(
    &["name", "image"],
    &[
        ("name", NAME),
        ("image", NAME),
        ("gpu", GPU),
        ("cpu", Object(&["id", "vcpuCount"], &[("id", NAME), ("vcpuCount", AtLeast(2))])),
        ("cloud", OneOf(&["SECURE", "COMMUNITY"])),
        ("dataCenterIds", TEXTS),
        ("disk", AtLeast(1)),
        ("ports", List(&PORT, usize::MAX)),
        ("env", Strings(50)),
        ("entrypoint", TEXTS),
        ("cmd", TEXTS),
        ("args", Text),
        ("mounts", MOUNTS),
        ("registry", Nullable(&Text)),
        ("templateId", NAME),
        ("startSsh", Flag),
        ("startJupyter", Flag),
        ("globalNetworking", Flag),
        ("stopAt", TIME),
    ],
);
const COMPUTE: Shape = Object(
    &["gpuTypeId", "gpuCountPerPod", "podCount"],
    &[("gpuTypeId", NAME), ("gpuCountPerPod", AtLeast(1)), ("podCount", AtLeast(2))],
);
pub(super) const CLUSTER: Shape = Object(
    &["name", "type", "compute"],
    &[
        ("name", NAME),
        ("type", OneOf(&["APPLICATION", "TRAINING", "SLURM", "RAY"])),
        ("compute", COMPUTE),
        ("image", NAME),
        ("dataCenterIds", TEXTS),
        ("disk", AtLeast(1)),
        ("ports", List(&PORT, usize::MAX)),
        ("env", Strings(50)),
        ("entrypoint", TEXTS),
        ("cmd", TEXTS),
        ("args", Text),
        ("mounts", MOUNTS),
        ("templateId", NAME),
        ("startSsh", Flag),
        ("startJupyter", Flag),
    ],
);
pub(super) const RENAME: Shape = Object(&["name"], &[("name", NAME)]);
pub(super) const UPDATE: Shape = Object(&[], &[("name", NAME), ("stopAt", Nullable(&TIME))]);
pub(super) const ACTION: Shape =
    Object(&["action"], &[("action", OneOf(&["start", "stop", "restart", "terminate"]))]);

pub(super) fn parse(body: &[u8]) -> Result<Value, Problem> {
    serde_json::from_slice(body)
        .map_err(|error| Problem::invalid([format!("$: invalid JSON: {error}")]))
}

impl Shape {
    pub(super) fn check(&self, body: &Value, reject_stop_at: bool) -> Result<(), Problem> {
        let mut errors = Vec::new();
        self.collect(body, "$", &mut errors);
        if reject_stop_at && body.get("stopAt").is_some() {
            errors.push("$: additional properties 'stopAt' not allowed".to_owned());
        }
        if errors.is_empty() { Ok(()) } else { Err(Problem::invalid(errors)) }
    }

    fn collect(&self, value: &Value, at: &str, errors: &mut Vec<String>) {
        match (self, value) {
            (Text, Value::String(_)) | (Flag, Value::Bool(_)) | (Nullable(_), Value::Null) => {}
            (Matching(test, _), Value::String(text)) if test(text) => {}
            (OneOf(allowed), Value::String(text)) if allowed.contains(&text.as_str()) => {}
            (AtLeast(min), _)
                if value.as_u64().is_some_and(|n| (*min..=i32::MAX as u64).contains(&n)) => {}
            (Strings(max), Value::Object(map))
                if map.len() <= *max && map.values().all(Value::is_string) => {}
            (Nullable(shape), _) => shape.collect(value, at, errors),
            (List(shape, max), Value::Array(items)) if items.len() <= *max => {
                for (index, item) in items.iter().enumerate() {
                    shape.collect(item, &format!("{at}[{index}]"), errors);
                }
            }
            (Object(required, fields), Value::Object(map)) => {
                let missing: Vec<_> =
                    required.iter().filter(|name| !map.contains_key(**name)).collect();
                errors
                    .extend(missing.iter().map(|name| format!("{at}: missing property '{name}'")));
                for (name, value) in map {
                    // With a required field missing, Runpod calls the valid ones unknown too.
                    match fields
                        .iter()
                        .find(|(known, _)| known == name)
                        .filter(|_| missing.is_empty())
                    {
                        Some((_, shape)) => shape.collect(value, &format!("{at}.{name}"), errors),
                        None => {
                            errors.push(format!("{at}: additional properties '{name}' not allowed"))
                        }
                    }
                }
            }
            _ => errors.push(format!("{at}: want {}", self.wanted())),
        }
    }

    fn wanted(&self) -> String {
        match self {
            Text => "a string".into(),
            Matching(_, what) => (*what).into(),
            OneOf(allowed) => format!("one of {}", allowed.join(", ")),
            AtLeast(min) => format!("an integer of at least {min}"),
            Flag => "a boolean".into(),
            Nullable(shape) => shape.wanted(),
            List(_, usize::MAX) => "an array".into(),
            List(_, max) => format!("an array of at most {max} items"),
            Strings(max) => format!("an object of at most {max} strings"),
            Object(..) => "an object".into(),
        }
    }
}
