//! What `host.sh` answers: lines of fields, the first of which says what the line is about.

use overbrainer_core::{Endpoint, PodInfo, PodState, Rate, Size};
use serde::{Deserialize, Serialize};

use super::destination::{Destination, Place, is_word};
use super::printable;
use super::settings::Terms;

/// What a display takes of a GPU's memory stays below this, or below a tenth of it.
const DISPLAY_MIB: u64 = 1536;

pub(super) struct Report(Vec<Vec<String>>);

/// What is kept with a pod for [`PodInfo`].
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct About {
    pub place: Place,
    pub gpu_type: String,
    pub gpu_count: u32,
    pub price: Rate,
    pub address: String,
}

pub(super) struct Gpu {
    pub uuid: String,
    pub model: String,
    pub vram: Size,
    /// By a pod, of any user.
    pub is_claimed: bool,
    /// By a program that is none of ours.
    pub is_used: bool,
}

impl Gpu {
    pub fn is_free(&self) -> bool {
        !self.is_claimed && !self.is_used
    }
}

impl About {
    pub fn info(&self, marker: Option<overbrainer_core::Marker>, state: PodState) -> PodInfo {
        let mut info = PodInfo::new(self.place.id(), self.place.pod.clone(), marker, state);
        info.gpu_type = Some(printable(self.gpu_type.as_bytes()));
        info.gpu_count = Some(self.gpu_count);
        info.price = Some(self.price);
        info.address = Some(self.address.clone()).filter(|address| is_word(address, ":"));
        info
    }
}

impl Report {
    pub fn parse(text: &str) -> Self {
        let fields =
            |line: &str| line.split('\t').map(|field| printable(field.as_bytes())).collect();
        Self(text.lines().map(fields).collect())
    }

    fn rows<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a [String]> {
        let rows = self.0.iter().filter_map(|row| row.split_first());
        rows.filter(move |(first, _)| *first == kind).map(|(_, fields)| fields)
    }

    pub fn says(&self, kind: &str) -> bool {
        self.rows(kind).next().is_some()
    }

    pub fn texts<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a str> {
        self.rows(kind).filter_map(|fields| Some(fields.first()?.as_str()))
    }

    pub fn text<'a>(&'a self, kind: &'a str) -> &'a str {
        self.texts(kind).next().unwrap_or_default()
    }

    pub fn machine(&self) -> &str {
        self.text("machine")
    }

    /// Tells machines apart, although one may have several aliases and two may be called `ubuntu`.
    pub fn identity(&self) -> String {
        let port = self.socket().map_or("", |(_, port)| port);
        format!("{} {} {port}", self.machine(), self.text("boot"))
    }

    /// A size that the host states in KiB.
    pub fn size(&self, kind: &str) -> Option<Size> {
        Some(Size::from_bytes(self.text(kind).parse::<u64>().ok()?.saturating_mul(1024)))
    }

    /// The address and port on which the host took our connection.
    fn socket(&self) -> Option<(&str, &str)> {
        match self.rows("socket").next()? {
            [_, _, address, port] => Some((address, port)),
            _ => None,
        }
    }

    /// Where other machines are most likely to reach it: where we did, behind any jump host or
    /// port forwarding.
    pub fn address(&self, terms: &Terms) -> String {
        let seen = self.socket().map(|(address, _)| address);
        let seen = seen.filter(|address| !["127.0.0.1", "::1"].contains(address));
        terms.address.as_deref().or(seen).unwrap_or(self.machine()).into()
    }

    /// The GPUs that the terms allow.
    pub fn gpus(&self, terms: &Terms) -> Vec<Gpu> {
        let gpu = |line: &str| {
            let fields = Vec::from_iter(line.split(',').map(str::trim));
            let [index, uuid, model @ .., total, used] = fields.as_slice() else { return None };
            let index = index.parse().ok()?;
            if !is_word(uuid, "") || terms.gpus.as_ref().is_some_and(|only| !only.contains(&index))
            {
                return None;
            }
            // Either is `[N/A]` where the GPU has no memory of its own.
            let [total, used] = [total, used].map(|mib| mib.parse::<u64>().unwrap_or(0));
            let is_named = |kind| self.texts(kind).any(|named| named == *uuid);
            // The processes of other containers do not show, but their memory does.
            let is_used = is_named("used") || used > DISPLAY_MIB.max(total / 10);
            Some(Gpu {
                uuid: (*uuid).into(),
                model: model.join(" "),
                vram: vram(total),
                is_claimed: is_named("claimed"),
                is_used: is_used && terms.shared != Some(true),
            })
        };
        self.texts("gpu").filter_map(gpu).collect()
    }

    /// The pods on `host`. Each has the id that it was made with, whatever the host is called now.
    pub fn pods(&self, host: &Destination) -> Vec<PodInfo> {
        let pod = |fields: &[String]| {
            let [name, state, marker, about] = fields else { return None };
            let place = Place::of(&format!("{host}/{name}"))?;
            let marker = (!marker.is_empty()).then(|| marker.as_str().into());
            let state = match state.as_str() {
                "running" => PodState::Reachable(Endpoint {
                    host: place.id().to_string(),
                    port: host.port.unwrap_or(0),
                    user: host.user.clone().unwrap_or_default(),
                }),
                _ => PodState::Stopped,
            };
            Some(match serde_json::from_str::<About>(about) {
                Ok(about) if about.place.pod == place.pod => about.info(marker, state),
                _ => PodInfo::new(place.id(), place.pod, marker, state),
            })
        };
        self.rows("pod").filter_map(pod).collect()
    }
}

/// The size that a GPU is sold as. `nvidia-smi` leaves out what the driver keeps, and with ECC on
/// GDDR memory a sixteenth: an A40 of 48 GB shows 46068 MiB.
fn vram(mib: u64) -> Size {
    let gb = mib.div_ceil(1024);
    let sold = [16, 24, 32, 48].into_iter().find(|sold| (sold * 15 / 16..*sold).contains(&gb));
    Size::from_gb(sold.unwrap_or(gb))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_stated_as_it_is_sold() {
        let shown = [11264, 15360, 23028, 24564, 40960, 46068, 81559, 143_771];
        assert_eq!(shown.map(|mib| vram(mib).gb()), [11, 16, 24, 24, 40, 48, 80, 141]);
    }

    #[test]
    fn a_gpu_that_others_use_is_not_free_unless_it_is_shared() {
        let report = Report::parse(
            "gpu\t0, GPU-a, NVIDIA A40, 46068, 900\ngpu\t1, GPU-b, NVIDIA A40, 46068, 300\n\
             gpu\t2, GPU-c, NVIDIA A40, 46068, 9000\ngpu\t3, GPU-d, NVIDIA GB10, [N/A], [N/A]\n\
             gpu\tWARNING: infoROM is corrupted\nused\tGPU-b\nclaimed\tGPU-d",
        );
        let free = |terms| Vec::from_iter(report.gpus(&terms).iter().map(Gpu::is_free));
        assert_eq!(free(Terms::default()), [true, false, false, false]);
        let shared = Terms { shared: Some(true), gpus: Some([1, 2, 3].into()), ..Terms::default() };
        assert_eq!(free(shared), [true, true, false]);
    }
}
