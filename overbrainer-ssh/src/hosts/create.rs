//! Makes a pod on the first of an offer's hosts that has room.

use std::time::SystemTime;

use overbrainer_core::{CreateError, PodInfo, PodRequest, ProviderError};

use super::calls::{Fault, functions};
use super::destination::{Place, is_word};
use super::notes::Note;
use super::offers::{Candidate, Details};
use super::report::{About, Gpu};
use super::{Hosts, quote};

impl Hosts {
    pub(super) async fn create_pod(&self, request: &PodRequest) -> Result<PodInfo, CreateError> {
        let refused = |cause| CreateError::Refused(ProviderError::Refused(cause));
        if !is_word(request.name.as_str(), "") {
            return Err(refused(format!("no pod on a host can be called {:?}", request.name)));
        }
        let mut candidates = match serde_json::from_value(request.offer.details.clone()) {
            Ok(Details::Hosts(candidates)) => candidates,
            Ok(Details::Absent(cause)) => return Err(CreateError::NoCapacity(cause)),
            Err(_) => return Err(refused(format!("{} is no offer of hosts", request.offer))),
        };
        let variables = variables(request, &candidates);
        // Each rank begins with a host of its own, so that ranks seldom get in each other's way.
        let rank = request.node.as_ref().map_or(0, |node| node.rank as usize);
        let first = rank.checked_rem(candidates.len()).unwrap_or(0);
        candidates.rotate_left(first);
        let mut causes = Vec::new();
        for candidate in &candidates {
            match self.create_on(candidate, request, &variables).await {
                Err(CreateError::NoCapacity(cause)) => causes.push(cause),
                outcome => return outcome,
            }
        }
        Err(CreateError::NoCapacity(causes.join("; ")))
    }

    async fn create_on(
        &self,
        Candidate { host, address, .. }: &Candidate,
        request: &PodRequest,
        variables: &str,
    ) -> Result<PodInfo, CreateError> {
        let (at, wanted) = (&host.at, request.offer.gpus());
        let count = wanted.map_or(0, |gpus| gpus.count);
        let survey = self.0.calls.ask(at, &["survey"]).await.map_err(nothing_made)?;
        let mut gpus = survey.gpus(&host.terms);
        gpus.retain(|gpu| wanted.is_some_and(|it| (&it.model, it.vram) == (&gpu.model, gpu.vram)));

        let about = About {
            place: Place { host: at.clone(), pod: request.name.clone() },
            gpu_type: request.offer.gpu_type.clone(),
            gpu_count: count,
            price: host.terms.price_of(count),
            address: address.clone(),
        };
        let about_text = serde_json::json!(about).to_string();
        let (marker, machine) = (request.marker.clone(), survey.machine().into());
        let note = Note { marker, about, machine, written: SystemTime::now() };
        self.0.notes.add(&note).map_err(CreateError::Refused)?;

        let group = request.node.as_ref().map(|node| format!("{} {at}", node.group));
        let count_text = count.to_string();
        let functions = functions();
        let mut words = vec![
            "create",
            request.name.as_str(),
            request.marker.as_str(),
            &about_text,
            group.as_deref().unwrap_or_default(),
            variables,
            &request.script,
            &functions,
            &count_text,
        ];
        // Which of them are claimed is for the host to say, at the moment of claiming.
        words.extend(gpus.iter().filter(|gpu| !gpu.is_used).map(|gpu| gpu.uuid.as_str()));
        let error = match self.0.calls.ask(at, &words).await {
            Err(Fault::Lost(cause)) => return Err(CreateError::OutcomeUnknown(cause)),
            Err(fault) => nothing_made(fault),
            Ok(report) if report.says("taken") => {
                CreateError::NameTaken(format!("a folder on {at}"))
            }
            Ok(report) if report.says("mate") => {
                CreateError::NoCapacity(format!("{at} has another of the job's nodes"))
            }
            Ok(report) if report.says("full") => CreateError::NoCapacity(format!(
                "{at} has too few GPUs free: {}",
                shortage(&gpus, count)
            )),
            Ok(report) => {
                let garbled = || CreateError::OutcomeUnknown(format!("{at} reported no pod"));
                return report.pods(at).pop().ok_or_else(garbled);
            }
        };
        self.0.notes.remove(&note);
        Err(error)
    }
}

/// Whatever is wrong with one host, the next may do.
fn nothing_made(fault: Fault) -> CreateError {
    CreateError::NoCapacity(ProviderError::from(fault).to_string())
}

fn shortage(gpus: &[Gpu], count: u32) -> String {
    let foreign = gpus.iter().filter(|gpu| gpu.is_used && !gpu.is_claimed).count();
    let others = match foreign {
        0 => "other jobs have claimed too many".into(),
        _ => format!("other programs use {foreign}"),
    };
    format!("the job needs {count} of its {}, and {others}", gpus.len())
}

/// The pod's variables as shell text.
fn variables(request: &PodRequest, candidates: &[Candidate]) -> String {
    let peers =
        candidates.iter().filter(|peer| is_word(&peer.address, ":") && is_word(&peer.user, "@"));
    let peers = peers.map(|peer| format!("Host {}\nUser {}\n", peer.address, peer.user));
    let peers = ("OB_PEERS".to_owned(), String::from_iter(peers));
    let all = request.env.iter().chain([(&peers.0, &peers.1)]);
    all.map(|(name, value)| format!("export {}\n", quote(&format!("{name}={value}")))).collect()
}
