//! Turns the live catalog into offers.

mod link;
mod place;

use std::collections::BTreeSet;

use futures_util::future::try_join_all;
use overbrainer_core::{
    Accelerators, GpuSpec, Gpus, Needs, Offer, ProviderError, Rate, Retention, Size,
};
use reqwest::Method;
use serde_json::{Value, json};

use self::place::Place;
use crate::api::{Api, Call};
use crate::order::{Cloud, Disks, Link, Machine, Order};
use crate::reply::{price, unreadable, whole};
use crate::settings::Settings;

const GPU_IMAGE: &str = "runpod/pytorch:1.0.2-cu1281-torch280-ubuntu2404";
const GPU_IMAGE_CUDA: &str = "12.8";
const CPU_IMAGE: &str = "runpod/base:1.0.2-ubuntu2404";

const SMALLEST_DISK_GB: u64 = 10;
const GPU_DISK_GB: u64 = 50;
const CPU_DISK_GB: u64 = 20;
/// Room to install a second CUDA stack, with pip's cache of it.
const GPU_CONTAINER_GB: u64 = 40;

pub(crate) async fn offers(
    api: &Api,
    needs: &Needs,
    settings: Settings,
) -> Result<Vec<Offer>, ProviderError> {
    if needs.volume.is_some() && settings.cloud == Cloud::Community {
        return Err(ProviderError::Refused(
            "Runpod has network volumes in its secure cloud only; remove `volume` or the `cloud` \
             setting"
                .into(),
        ));
    }
    let mut counts = BTreeSet::from_iter(needs.gpu.iter().map(GpuSpec::count));
    if counts.is_empty() {
        counts.insert(1);
    }
    let link = Link::choose(needs, &settings)?;
    if link.is_some() && counts.remove(&0) && counts.is_empty() {
        return Err(ProviderError::Refused(
            "Runpod links only pods with NVIDIA GPUs, so each pod of a multi-node job needs one; a \
             launcher without GPUs can share the first worker's pod"
                .into(),
        ));
    }
    let is_cluster = matches!(link, Some(Link::Cluster { .. }));
    let product = if is_cluster { "CLUSTER" } else { "POD" };
    let (places, shelves, ()) = tokio::try_join!(
        Place::find(api, needs, link.as_ref()),
        try_join_all(counts.iter().map(|count| shelf(api, needs, &settings, product, *count))),
        link::check_secret(api, link.as_ref())
    )?;

    let fewest = counts.iter().copied().find(|count| *count > 0);
    let mut offers = Vec::new();
    for place in places {
        let shop = Shop { needs, settings: &settings, place, link: link.as_ref() };
        for (&count, entries) in counts.iter().zip(&shelves) {
            offers.extend(entries.iter().filter_map(|entry| match count {
                0 => shop.cpu_offer(entry),
                // A model that never comes in such numbers is shown singly. That fits none of the
                // choices, but tells the planner that its name is no typo.
                _ if Some(count) == fewest => {
                    shop.gpu_offer(entry, count).or_else(|| shop.gpu_offer(entry, 1))
                }
                _ => shop.gpu_offer(entry, count),
            }));
        }
    }
    if link.is_some() {
        offers.sort_by_key(|offer| !offer.in_stock);
    }
    if is_cluster {
        // Most types are not sold as clusters at all, and asking everywhere would take minutes.
        let mut shown = BTreeSet::new();
        offers.retain(|offer| shown.insert(offer.to_string()) || offer.in_stock);
    }
    Ok(offers)
}

/// The catalog's entries, with their stock for pods of `count` GPUs.
async fn shelf(
    api: &Api,
    needs: &Needs,
    settings: &Settings,
    product: &str,
    count: u32,
) -> Result<Vec<Value>, ProviderError> {
    let kind = if count == 0 { "cpus" } else { "gpus" };
    let mut call = api
        .call(Method::GET, &["catalog", kind])?
        .query("include", Some("AVAILABILITY"))
        .query("product", Some(product));
    if count > 0 {
        call = call
            .query("count", Some(count))
            .query("cloud", Some(settings.cloud.name().to_uppercase()))
            .query("minCudaVersion", min_cuda(needs))
            .query("minVcpuCount", cores(needs))
            .query("minRam", memory_gb(needs));
    }
    catalog(api, call, kind).await
}

async fn catalog(api: &Api, call: Call, field: &str) -> Result<Vec<Value>, ProviderError> {
    const DOING: &str = "show its catalog";
    let json = api.ask(call).await?.success(DOING)?;
    json[field].as_array().cloned().ok_or_else(|| unreadable(DOING))
}

fn min_cuda(needs: &Needs) -> Option<&str> {
    needs.min_cuda.as_deref().or(needs.image.is_none().then_some(GPU_IMAGE_CUDA))
}

fn cores(needs: &Needs) -> Option<u32> {
    needs.cpus.filter(|cores| *cores > 0)
}

fn memory_gb(needs: &Needs) -> Option<u64> {
    needs.memory.map(Size::gb).filter(|gb| *gb > 0)
}

/// All that the offers for one job in one place have in common.
struct Shop<'a> {
    needs: &'a Needs,
    settings: &'a Settings,
    place: Place,
    link: Option<&'a Link>,
}

impl Shop<'_> {
    fn gpu_offer(&self, entry: &Value, count: u32) -> Option<Offer> {
        let (id, cloud) = (entry["id"].as_str()?, self.settings.cloud.name());
        let each = price(&entry["price"][cloud]).filter(|_| entry[cloud] != false)?;
        let cuda = entry["manufacturer"] == "NVIDIA" || id.starts_with("NVIDIA");
        let most = entry["maxCount"][cloud].as_f64().unwrap_or(f64::MAX);
        if f64::from(count) > most
            || !cuda && (min_cuda(self.needs).is_some() || self.link.is_some())
        {
            return None;
        }
        let machine = Machine::Gpu {
            id: id.into(),
            count,
            min_cuda_version: min_cuda(self.needs).map(Into::into),
            min_vcpu_count_per_gpu: cores(self.needs).map(|cores| cores.div_ceil(count)),
            min_ram_per_gpu: memory_gb(self.needs).map(|gb| gb.div_ceil(count.into())),
        };
        let mut offer = self.offer(entry, id, each.times(count.into()), machine);
        offer.accelerators = Accelerators::Gpus(Gpus {
            model: id.into(),
            short_name: entry["name"].as_str().unwrap_or(id).into(),
            count,
            vram: Size::from_gb(whole(&entry["memory"]).into()),
            cuda,
        });
        Some(offer)
    }

    fn cpu_offer(&self, entry: &Value) -> Option<Offer> {
        let id = entry["id"].as_str()?;
        let each = price(&entry["price"]["securePerVcpu"])?;
        let per_core = (entry["ramGbPerVcpu"].as_f64()? * 1e9) as u64;
        let memory = |cores: u32| Size::from_bytes(per_core.saturating_mul(cores.into()));
        let fewest = whole(&entry["vcpu"]["min"]).max(self.needs.cpus.unwrap_or(0));
        let vcpu_count = (1..u32::BITS)
            .map(|power| 1 << power)
            .take_while(|cores| *cores <= whole(&entry["vcpu"]["max"]))
            .find(|cores| *cores >= fewest && Some(memory(*cores)) >= self.needs.memory)?;
        let machine = Machine::Cpu { id: id.into(), vcpu_count };
        let mut offer = self.offer(entry, id, each.times(vcpu_count.into()), machine);
        offer.accelerators = Accelerators::None;
        offer.cpus = Some(vcpu_count);
        offer.memory = Some(memory(vcpu_count));
        Some(offer)
    }

    fn offer(&self, entry: &Value, id: &str, price: Rate, machine: Machine) -> Offer {
        let has_gpus = matches!(machine, Machine::Gpu { .. });
        let (image, cloud, usual_gb, container_gb) = match has_gpus {
            true => (GPU_IMAGE, self.settings.cloud, GPU_DISK_GB, GPU_CONTAINER_GB),
            false => (CPU_IMAGE, Cloud::Secure, CPU_DISK_GB, CPU_DISK_GB),
        };
        let work_gb = self.needs.disk_or(Size::from_gb(usual_gb)).gb().max(SMALLEST_DISK_GB);

        let mut offer = Offer::new(id, price);
        let mut disks = Disks { container_gb, persistent_gb: 0 };
        offer.disk = Some(Size::from_gb(work_gb));
        if let Some(volume) = &self.place.volume {
            (offer.retention, offer.disk) = (Retention::Volume, volume.size);
        } else if has_gpus {
            disks.persistent_gb = work_gb;
            if !matches!(self.link, Some(Link::Cluster { .. })) {
                offer.retention = Retention::Parks(disks.stopped_price());
            }
        } else {
            disks.container_gb = work_gb;
        }
        offer.storage_price = disks.running_price();
        offer.in_stock = self.place.has_stock(entry);
        offer.ends_itself = true;
        offer.network = self.link.map(|link| link.network(self.place.data_centers.concat()));
        offer.details = json!(Order {
            machine,
            image: self.needs.image.as_deref().unwrap_or(image).into(),
            cloud,
            data_centers: self.place.data_centers.clone(),
            disks,
            volume: self.place.volume.as_ref().map(|volume| volume.id.clone()),
            registry: self.settings.registry.clone(),
            link: self.link.cloned(),
        });
        offer
    }
}
