//! The pods that the hosts can make.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use overbrainer_core::{
    Accelerators, Gpus, Needs, Network, Offer, ProviderError, Rate, Retention, Size,
};
use serde::{Deserialize, Serialize};

use super::Hosts;
use super::report::Report;
use super::settings::Host;

/// `mpirun` goes to the launcher's folder by its path, and to the home folder if there is none.
const OTHER_HOMES: &str = "the hosts' home folders differ, so `mpirun` would start the ranks of \
    other nodes outside the project; `torchrun` and `ssh` are not affected";

/// What an offer carries to the create call.
#[derive(Serialize, Deserialize)]
pub(super) enum Details {
    /// The hosts to try, in order: one, or those among which a group is spread.
    Hosts(Vec<Candidate>),
    /// Why a host could not be asked.
    Absent(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Candidate {
    pub host: Host,
    pub address: String,
    pub user: String,
    #[serde(skip)]
    home: String,
}

/// An offer of one host.
struct Single(Offer, Candidate);

impl Hosts {
    pub(super) async fn find_offers(&self, needs: &Needs) -> Result<Vec<Offer>, ProviderError> {
        let hosts = self.chosen(&needs.settings)?;
        if hosts.is_empty() {
            return Err(ProviderError::Refused(
                "the provider `hosts` has no machine to run on; name one with `--host user@name`, \
                 or list them as `hosts` under [providers.hosts]"
                    .into(),
            ));
        }
        let survey = ["survey", if needs.min_cuda.is_some() { "cuda" } else { "" }];
        let reports = join_all(hosts.iter().map(|host| self.0.calls.ask(&host.at, &survey))).await;
        let (mut singles, mut absent, mut faults) = (Vec::new(), Vec::new(), Vec::new());
        let mut seen = BTreeSet::new();
        for (host, report) in hosts.iter().zip(reports) {
            match report.map_err(ProviderError::from) {
                Err(ProviderError::Unavailable(cause)) => absent.push((host, cause)),
                Err(error) => return Err(error),
                Ok(report) => {
                    if seen.insert(report.identity()) {
                        singles.extend(sizes(host, &report, needs));
                        faults.extend(why_no_gpu(host, &report, needs));
                    }
                }
            }
        }

        let causes = || Vec::from_iter(absent.iter().map(|(_, cause)| cause.as_str())).join("; ");
        let wants_gpus = needs.gpu.iter().all(|choice| choice.count() > 0);
        if !absent.is_empty() && seen.len() < needs.pods.max(1) as usize {
            return Err(ProviderError::Unavailable(causes()));
        } else if seen.len() < needs.pods as usize {
            return Err(ProviderError::Refused(format!(
                "{} nodes need as many hosts, and this job has {}",
                needs.pods,
                seen.len()
            )));
        } else if wants_gpus && absent.is_empty() && faults.len() == seen.len() {
            return Err(ProviderError::Refused(format!(
                "no host has a GPU for this job: {}. A job that needs none can set `gpu = \"none\"`, or `--gpu none`",
                faults.join("; ")
            )));
        } else if needs.pods > 1 {
            return Ok(groups(singles, needs));
        }
        let offers = singles.into_iter().map(|Single(offer, candidate)| {
            let gpu_type = format!("{} on {}", offer.gpu_type, candidate.host.at);
            with_details(offer, gpu_type, &Details::Hosts(vec![candidate]))
        });
        Ok(offers.chain(absent.into_iter().map(stand_in)).collect())
    }
}

fn new_offer(name: &str, price: Rate) -> Offer {
    let mut offer = Offer::new(name, price);
    (offer.retention, offer.ends_itself) = (Retention::Parks(Rate::FREE), true);
    offer
}

fn with_details(mut offer: Offer, gpu_type: String, details: &Details) -> Offer {
    (offer.gpu_type, offer.details) = (gpu_type, serde_json::json!(details));
    offer
}

/// A host that does not answer may be the one that fits. As an offer that is tried last and fails,
/// it shows in the listing, and in the reasons why a run got no pod.
fn stand_in((host, cause): (&Host, String)) -> Offer {
    let mut offer = new_offer("", host.terms.price_of(1));
    offer.in_stock = false;
    with_details(offer, format!("{} (no answer)", host.at), &Details::Absent(cause))
}

fn is_cuda_too_old(report: &Report, needs: &Needs) -> bool {
    let numbers = |text: &str| Vec::from_iter(text.split('.').map(|n| n.parse().unwrap_or(0u32)));
    needs.min_cuda.as_deref().is_some_and(|least| numbers(report.text("cuda")) < numbers(least))
}

fn why_no_gpu(host: &Host, report: &Report, needs: &Needs) -> Option<String> {
    let at = &host.at;
    if report.says("fault") {
        Some(format!("nvidia-smi fails on {at} ({})", report.text("fault")))
    } else if report.gpus(&host.terms).is_empty() {
        Some(format!("{at} has none that its `gpus` setting allows"))
    } else {
        let version = report.text("cuda");
        is_cuda_too_old(report, needs).then(|| format!("{at} has only CUDA {version}"))
    }
}

/// A pod without GPUs, and one for each number of each model.
fn sizes(host: &Host, report: &Report, needs: &Needs) -> Vec<Single> {
    let single = |name: &str, count, accelerators, in_stock| {
        let mut offer = new_offer(name, host.terms.price_of(count));
        (offer.accelerators, offer.in_stock) = (accelerators, in_stock);
        offer.cpus = report.text("cpus").parse().ok();
        (offer.memory, offer.disk) = (report.size("memory"), report.size("disk"));
        let (address, user) = (report.address(&host.terms), report.text("user").into());
        Single(
            offer,
            Candidate { host: host.clone(), address, user, home: report.text("home").into() },
        )
    };
    let mut models = BTreeMap::<(String, Size), (u32, u32)>::new();
    for gpu in report.gpus(&host.terms).into_iter().filter(|_| !is_cuda_too_old(report, needs)) {
        let is_free = gpu.is_free();
        let (all, free) = models.entry((gpu.model, gpu.vram)).or_default();
        (*all, *free) = (*all + 1, *free + u32::from(is_free));
    }
    let mut sizes = vec![single("CPU", 0, Accelerators::None, true)];
    for ((model, vram), (all, free)) in models {
        let short_name = model.trim_start_matches("NVIDIA ").trim_start_matches("GeForce ");
        sizes.extend((1..=all).map(|count| {
            let (name, short_name) = (model.clone(), short_name.into());
            let gpus = Gpus { model: name, short_name, count, vram, cuda: true };
            single(&model, count, Accelerators::Gpus(gpus), count <= free)
        }));
    }
    sizes
}

/// For each size that enough hosts have, an offer at each price for which enough of them do it.
fn groups(singles: Vec<Single>, needs: &Needs) -> Vec<Offer> {
    let is_large_enough = |Single(offer, _): &Single| {
        offer.cpus >= needs.cpus
            && offer.memory >= needs.memory
            && offer.disk >= needs.disk.max(Some(needs.upload))
    };
    let mut alike = BTreeMap::<_, Vec<Single>>::new();
    for single in singles.into_iter().filter(is_large_enough) {
        let size = single.0.gpus().map(|gpus| (gpus.model.clone(), gpus.vram, gpus.count));
        alike.entry(size).or_default().push(single);
    }
    let mut offers = Vec::new();
    for mut singles in alike.into_values() {
        singles.sort_by_key(|Single(offer, _)| (!offer.in_stock, offer.price));
        for price in BTreeSet::from_iter(singles.iter().map(|single| single.0.price)) {
            let members = Vec::from_iter(singles.iter().filter(|single| single.0.price <= price));
            let Some(Single(last, _)) = members.get(needs.pods as usize - 1) else { continue };
            let mut offer = last.clone();
            offer.price = price;
            offer.cpus = members.iter().filter_map(|single| single.0.cpus).min();
            offer.memory = members.iter().filter_map(|single| single.0.memory).min();
            offer.disk = members.iter().filter_map(|single| single.0.disk).min();
            let network = offer.network.insert(Network::new("hosts"));
            let homes_differ = members.windows(2).any(|pair| pair[0].1.home != pair[1].1.home);
            network.caveat = homes_differ.then(|| OTHER_HOMES.into());
            let candidates = members.iter().map(|single| single.1.clone()).collect();
            offers.push(with_details(offer, last.gpu_type.clone(), &Details::Hosts(candidates)));
        }
    }
    offers
}
