//! GPU names as people type them, and which GPUs they mean.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::contract::Gpus;
use crate::units::{ParseError, Size};

const MOST_GPUS: u32 = 1024;
const MOST_VRAM_GB: u64 = 1_000_000;

/// One choice of GPU: `h100`, `H100:2`, `4090`, `A100-80GB`, `24GB..`, a provider's full id, `any`
/// or `none`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct GpuSpec {
    model: Model,
    count: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Model {
    Any,
    Named(Vec<String>),
    Vram { least: Option<Size>, most: Option<Size> },
}

/// The words of a GPU's name. Names match by whole words, so `A40` is not `A4000`.
fn words(name: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    for word in name.to_ascii_uppercase().split(|c: char| !c.is_ascii_alphanumeric()) {
        let last = words.last_mut().filter(|last| last.parse::<u32>().is_ok());
        match (word, last) {
            ("", _) => {}
            ("G" | "GB", Some(number)) => number.push_str("GB"),
            // `SXM4` and `SXM5` name the socket's generation, which the model already implies.
            _ if word.starts_with("SXM") => words.push("SXM".into()),
            _ if word.strip_suffix('G').is_some_and(|n| n.parse::<u32>().is_ok()) => {
                words.push(format!("{word}B"))
            }
            _ => {
                // `RTX4090` and `3090Ti` are two words each.
                let (prefix, rest) = word.split_at(if word.starts_with("RTX") { 3 } else { 0 });
                let (model, suffix) = rest.split_at(rest.strip_suffix("TI").unwrap_or(rest).len());
                words.extend(
                    [prefix, model, suffix].into_iter().filter(|w| !w.is_empty()).map(String::from),
                );
            }
        }
    }
    words
}

/// A model of GPU, with its names split once for matching against many choices.
pub(crate) struct Label {
    id: Vec<String>,
    known: Vec<String>,
    /// Zero if it is not stated.
    vram: Size,
    cuda: bool,
}

impl From<&Gpus> for Label {
    fn from(gpus: &Gpus) -> Self {
        let known = words(&format!("{} {} {}GB", gpus.model, gpus.short_name, gpus.vram.gb()));
        Self { id: words(&gpus.model), known, vram: gpus.vram, cuda: gpus.cuda }
    }
}

impl GpuSpec {
    /// No GPU at all.
    pub const NONE: Self = Self { model: Model::Any, count: 0 };
    /// One GPU of any kind.
    pub const ANY: Self = Self { model: Model::Any, count: 1 };

    /// How many GPUs a pod must have; zero for `none`.
    pub fn count(&self) -> u32 {
        self.count
    }

    pub(crate) fn is_named(&self) -> bool {
        matches!(self.model, Model::Named(_))
    }

    /// The same model, `count` times.
    pub(crate) fn times(&self, count: u32) -> Self {
        Self { model: self.model.clone(), count }
    }

    /// The least memory of each GPU, if the choice is by that.
    pub(crate) fn least_vram(&self) -> Option<Size> {
        match self.model {
            Model::Vram { least, .. } => least,
            Model::Any | Model::Named(_) => None,
        }
    }

    /// Whether this is the full id of that model, which then rules out its longer-named relatives.
    pub(crate) fn is_id_of(&self, gpus: &Label) -> bool {
        matches!(&self.model, Model::Named(wanted) if *wanted == gpus.id)
    }

    /// Whether that model of GPU will do, whatever their number.
    pub(crate) fn accepts(&self, gpus: &Label) -> bool {
        match &self.model {
            _ if self.count == 0 => false,
            // A slice of a GPU carries the whole one's name, and is cheaper: it must be asked for.
            Model::Named(wanted) => {
                let is_slice = |words: &[String]| words.iter().any(|word| word == "MIG");
                wanted.iter().all(|word| gpus.known.contains(word))
                    && is_slice(&gpus.known) == is_slice(wanted)
            }
            // Images are built for one vendor, so only a name selects a GPU that lacks CUDA.
            Model::Any => gpus.cuda,
            Model::Vram { .. } if gpus.vram == Size::default() => gpus.cuda,
            Model::Vram { least, most } => {
                gpus.cuda
                    && least.is_none_or(|least| gpus.vram >= least)
                    && most.is_none_or(|most| gpus.vram <= most)
            }
        }
    }
}

/// Splits off the count of `H100:2`, `2xH100` or `H100x2`.
fn split_count(text: &str) -> (&str, Option<&str>) {
    let is_number = |part: &str| part.trim().parse::<u64>().is_ok();
    if let Some((model, count)) = text.rsplit_once(':') {
        (model, Some(count))
    } else if let Some((count, model)) = text.split_once('x').filter(|(count, _)| is_number(count))
    {
        (model, Some(count))
    } else if let Some((model, count)) = text.rsplit_once('x').filter(|(model, count)| {
        is_number(count) && model.ends_with(|c: char| c == ' ' || c.is_ascii_digit())
    }) {
        (model, Some(count))
    } else {
        (text, None)
    }
}

/// One end of a range of VRAM, in whole gigabytes, which is also all that a bare number can mean.
fn bound(text: &str) -> Result<Option<Size>, ParseError> {
    // Vendors write GB for what is GiB, and catalogs follow them.
    match text.trim().replace("gib", "gb") {
        text if text.is_empty() => Ok(None),
        text => {
            let size: Size = text
                .parse::<u32>()
                .map_or_else(|_| text.parse(), |gb| Ok(Size::from_gb(gb.into())))?;
            match size.gb() {
                gb @ ..=MOST_VRAM_GB => Ok(Some(Size::from_gb(gb))),
                _ => Err(ParseError(format!("no GPU has {size} of memory"))),
            }
        }
    }
}

impl FromStr for GpuSpec {
    type Err = ParseError;

    fn from_str(typed: &str) -> Result<Self, ParseError> {
        let refuse = |why: &str| ParseError(format!("`{typed}` {why}"));
        let text = typed.trim().to_lowercase();
        if matches!(text.as_str(), "none" | "cpu" | "false" | "0") {
            return Ok(Self::NONE);
        }
        let (model, count) = split_count(&text);
        let count = match count.map(|count| count.trim().parse()) {
            None => 1,
            Some(Ok(count @ 1..=MOST_GPUS)) => count,
            Some(_) => return Err(refuse("needs a count from 1 to 1024, as in H100:2")),
        };
        let model = model.trim();
        let model = if let Some((least, most)) =
            model.split_once("..").or(model.strip_suffix('+').map(|l| (l, "")))
        {
            match (bound(least)?, bound(most)?) {
                (None, None) => return Err(refuse("needs a size, as in 24GB..")),
                (Some(least), Some(most)) if least > most => {
                    return Err(refuse("is an empty range"));
                }
                (least, most) => Model::Vram { least, most },
            }
        } else {
            let words = words(model);
            match words.as_slice() {
                [] => return Err(refuse("names no GPU; try h100, 4090, 24GB.. or none")),
                [word] if word == "ANY" || word == "TRUE" => Model::Any,
                [word] if word.parse::<u8>().is_ok() => {
                    return Err(refuse(&format!(
                        "is ambiguous: write any:{word} for a count, {word}GB.. for memory"
                    )));
                }
                _ if !model.is_ascii() => {
                    return Err(refuse("holds a character that no GPU's name has"));
                }
                // It is stored as its words, which must then read as the same again.
                _ if self::words(&words.join("-")) != words => {
                    return Err(refuse("is not like any GPU's name"));
                }
                _ => Model::Named(words),
            }
        };
        Ok(Self { model, count })
    }
}

impl fmt::Display for GpuSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bound =
            |size: &Option<Size>| size.map(|size| format!("{}GB", size.gb())).unwrap_or_default();
        match &self.model {
            Model::Any if self.count == 0 => return f.write_str("none"),
            Model::Any => f.write_str("any")?,
            Model::Named(words) => f.write_str(&words.join("-"))?,
            Model::Vram { least, most } => write!(f, "{}..{}", bound(least), bound(most))?,
        }
        if self.count > 1 { write!(f, ":{}", self.count) } else { Ok(()) }
    }
}

impl From<GpuSpec> for String {
    /// Always with the count, without which an odd name could be read as something else.
    fn from(spec: GpuSpec) -> Self {
        if spec.count == 1 { format!("{spec}:1") } else { spec.to_string() }
    }
}

impl TryFrom<String> for GpuSpec {
    type Error = ParseError;

    fn try_from(text: String) -> Result<Self, ParseError> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CATALOG: &[(&str, &str, u64)] = &[
        ("NVIDIA A40", "A40", 48),
        ("NVIDIA RTX A4000", "RTX A4000", 16),
        ("NVIDIA GeForce RTX 4090", "RTX 4090", 24),
        ("NVIDIA L4", "L4", 24),
        ("NVIDIA L40S", "L40S", 48),
        ("NVIDIA A100-SXM4-40GB", "A100 SXM 40GB", 40),
        ("NVIDIA A100 80GB PCIe", "A100 PCIe", 80),
        ("NVIDIA H100 80GB HBM3", "H100 SXM", 80),
        ("NVIDIA H100 NVL", "H100 NVL", 94),
        ("NVIDIA H100 MIG 1g.10gb", "H100 MIG", 10),
        ("AMD Instinct MI300X OAM", "MI300X", 192),
    ];

    fn matches(typed: &str) -> Vec<&'static str> {
        let spec: GpuSpec = typed.parse().unwrap();
        let accepts = |(model, short, gb): &&(&str, &str, u64)| {
            let (vram, cuda) = (Size::from_gb(*gb), model.starts_with("NVIDIA"));
            spec.accepts(&Label::from(&Gpus {
                model: (*model).into(),
                short_name: (*short).into(),
                count: 1,
                vram,
                cuda,
            }))
        };
        CATALOG.iter().filter(accepts).map(|(_, short, _)| *short).collect()
    }

    #[test]
    fn even_an_odd_choice_is_stored_as_what_it_was_read_as() {
        for text in ["$12x1GB.", "none-", "1.5GB..", "999999GB..:2", "none"] {
            let spec: GpuSpec = text.parse().unwrap();
            assert_eq!(String::from(spec.clone()).parse(), Ok(spec));
        }
        assert_eq!("h100x2".parse::<GpuSpec>(), "H100:2".parse());
        assert!("4titi".parse::<GpuSpec>().is_err());
        assert!("2102310100+".parse::<GpuSpec>().unwrap_err().0.contains("no GPU has"));
    }

    #[test]
    fn names_match_by_whole_words() {
        assert_eq!(matches("A40"), ["A40"]);
        assert_eq!(matches("l4"), ["L4"]);
        assert_eq!(matches("h100"), ["H100 SXM", "H100 NVL"]);
        assert_eq!(matches("h100-sxm5"), ["H100 SXM"]);
        assert_eq!(matches("mi300x"), ["MI300X"]);
        for typed in ["4090", "rtx4090", "RTX 4090", "rtx_4090", "NVIDIA GeForce RTX 4090"] {
            assert_eq!(matches(typed), ["RTX 4090"], "{typed}");
        }
        for typed in ["A100-80GB", "a100 80 gb", "a100-80g"] {
            assert_eq!(matches(typed), ["A100 PCIe"], "{typed}");
        }
    }

    #[test]
    fn a_range_selects_cuda_gpus_by_their_memory() {
        assert_eq!(matches("80GB.."), ["A100 PCIe", "H100 SXM", "H100 NVL"]);
        assert_eq!(matches("80GiB+"), matches("80.."));
        assert_eq!(matches("20g..24 GB"), ["RTX 4090", "L4"]);
    }

    #[test]
    fn a_count_can_stand_on_either_side() {
        for typed in ["H100:2", "2xH100", "2 x h100", "h100 x2", "h100 : 2"] {
            assert_eq!(typed.parse::<GpuSpec>().unwrap().to_string(), "H100:2", "{typed}");
        }
        assert_eq!("24GB..:4".parse::<GpuSpec>().unwrap().count(), 4);
        assert_eq!("None".parse(), Ok(GpuSpec::NONE));
    }

    #[test]
    fn nonsense_is_refused() {
        for typed in ["", "H100:0", "H100:x", "2", "..", "48GB..24GB", "-", "H100×2"] {
            assert!(typed.parse::<GpuSpec>().is_err(), "{typed}");
        }
    }
}
