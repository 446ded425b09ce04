//! What nodes have and pods request, counted as the scheduler does.

use std::iter::Sum;
use std::ops::Add;

use overbrainer_core::Size;
use overbrainer_core::overview::{Cores, Resources};

use crate::objects::{Pod, Table};

/// A quantity such as `250m`, `16Gi` or `1e9`, in thousandths.
fn thousandths(text: &str) -> Option<u64> {
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    let number = text.trim_end_matches(char::is_alphabetic);
    let place = |units: &[&str]| {
        (0..).zip(units).find(|(_, it)| **it == &text[number.len()..]).map(|it| it.0)
    };
    let factor = match place(&BINARY) {
        Some(power) => 1024f64.powi(power + 1) * 1000.0,
        None => 1000f64.powi(place(&DECIMAL)? - 2),
    };
    Some((number.parse::<f64>().ok()? * factor).round() as u64)
}

/// Whether a resource is whole GPUs, of any vendor.
pub(super) fn is_gpu(resource: &str) -> bool {
    resource.ends_with("/gpu")
}

/// The whole units of one resource.
pub(super) fn units(table: &Table, resource: &str) -> u64 {
    table.get(resource).and_then(|text| thousandths(text)).unwrap_or(0) / 1000
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Amounts {
    pub millicores: u64,
    pub bytes: u64,
    pub gpus: u64,
}

impl Amounts {
    pub fn of(table: &Table) -> Self {
        Self {
            millicores: table.get("cpu").and_then(|text| thousandths(text)).unwrap_or(0),
            bytes: units(table, "memory"),
            gpus: table.keys().filter(|name| is_gpu(name)).map(|name| units(table, name)).sum(),
        }
    }

    /// Init containers run one by one before the others, except sidecars, which stay.
    pub fn held_by(pod: &Pod) -> Self {
        let (mut sidecars, mut peak) = (Self::default(), Self::default());
        for container in &pod.spec.init_containers {
            let with_it = sidecars + Self::of(&container.resources.requests);
            peak = peak.each(with_it, u64::max);
            if container.restart_policy == "Always" {
                sidecars = with_it;
            }
        }
        let main: Self =
            pod.spec.containers.iter().map(|it| Self::of(&it.resources.requests)).sum();
        let whole_pod = Self::of(&pod.spec.resources.requests);
        (main + sidecars).each(peak, u64::max).each(whole_pod, u64::max)
            + Self::of(&pod.spec.overhead)
    }

    pub fn covers(self, wanted: Self) -> bool {
        self.each(wanted, u64::max) == self
    }

    fn each(self, other: Self, join: fn(u64, u64) -> u64) -> Self {
        Self {
            millicores: join(self.millicores, other.millicores),
            bytes: join(self.bytes, other.bytes),
            gpus: join(self.gpus, other.gpus),
        }
    }
}

impl Add for Amounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.each(other, u64::saturating_add)
    }
}

impl Sum for Amounts {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::default(), Add::add)
    }
}

impl From<Amounts> for Resources {
    fn from(Amounts { millicores, bytes, gpus }: Amounts) -> Self {
        let gpus = gpus.try_into().unwrap_or(u32::MAX);
        Self::new(Cores::from_millis(millicores), Size::from_bytes(bytes), gpus)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn quantities_are_read_in_every_notation() {
        for (text, expected) in [
            ("250m", 250),
            ("1.5", 1500),
            ("2000000n", 2),
            ("3k", 3_000_000),
            ("12e3", 12_000_000),
            ("24682716Ki", 24_682_716 * 1_024_000),
            ("2Ti", 2000 << 40),
        ] {
            assert_eq!(thousandths(text), Some(expected), "{text}");
        }
        assert_eq!(["", "Gi", "1GB", "1é"].map(thousandths), [None; 4]);
    }

    #[test]
    fn a_pod_holds_the_most_that_it_needs_at_any_time() {
        let asks = |requests| json!({"resources": {"requests": requests}});
        let mut sidecar = asks(json!({"cpu": "100m", "memory": "10"}));
        sidecar["restartPolicy"] = "Always".into();
        let pod = json!({"spec": {
            "initContainers": [sidecar, asks(json!({"cpu": "4", "memory": "1"}))],
            "containers": [asks(json!({"cpu": "1", "memory": "100"})), asks(json!({"amd.com/gpu": "2"}))],
            "overhead": {"memory": "5"},
        }});
        let held = Amounts::held_by(&serde_json::from_value(pod).unwrap());
        assert_eq!(held, Amounts { millicores: 4100, bytes: 115, gpus: 2 });
    }
}
