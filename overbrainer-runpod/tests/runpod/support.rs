use std::time::Duration;

use overbrainer_core::{JobSpec, Needs, Offer, PodId, PodRequest, Provider, ProviderError};
use overbrainer_runpod::Runpod;
use overbrainer_testkit::emulator::{Config, Emulator, Mishap, RequestFault, Route};

pub const A40: &str = "NVIDIA A40";
pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Bench {
    pub cloud: Emulator,
    pub runpod: Runpod,
    /// How many pods its jobs take.
    pub pods: u32,
}

pub fn needs(job: &str) -> Needs {
    Needs::from(&job.parse::<JobSpec>().unwrap())
}

/// Serves `router` on loopback, and gives the API's base there.
pub async fn serve(router: axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/v2", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, router).await });
    url
}

impl Bench {
    pub fn new() -> Self {
        Self::with(Config::default())
    }

    pub fn with(config: Config) -> Self {
        let cloud = Emulator::start(config).unwrap();
        let runpod = Runpod::new(&cloud.url(), cloud.api_key().into()).unwrap();
        Self { cloud, runpod, pods: 1 }
    }

    pub fn for_groups_of(pods: u32) -> Self {
        Self { pods, ..Self::new() }
    }

    pub async fn offers(&self, job: &str) -> Result<Vec<Offer>, ProviderError> {
        let mut needs = needs(job);
        needs.pods = self.pods;
        self.runpod.offers(&needs).await
    }

    pub async fn offer(&self, job: &str, kind: &str) -> Offer {
        let offers = self.offers(job).await.unwrap();
        offers.into_iter().find(|offer| offer.gpu_type == kind).unwrap()
    }

    /// A pod that idles, with its site's functions in `/tmp/site.sh`.
    pub async fn request(&self, job: &str, kind: &str) -> PodRequest {
        let name = "overbrainer-run-1".into();
        let site = self.runpod.site(&name).script;
        let script = format!("cat >/tmp/site.sh <<'END'\n{site}END\necho up\nexec sleep 600");
        PodRequest::new(name, "run:secret".into(), self.offer(job, kind).await, script)
    }

    pub async fn boot(&self, request: &PodRequest) -> PodId {
        let id = self.runpod.create(request).await.unwrap().id;
        self.cloud.wait_until("the pod is up", PATIENCE, |cloud| {
            cloud.pod(id.as_str()).unwrap().container_log.contains("up")
                && cloud.exec(id.as_str(), "true").is_ok()
        });
        id
    }

    /// A pod without a container.
    pub fn listed_pod(&self) -> PodId {
        self.cloud.add_foreign_pod("theirs", &[]).unwrap().as_str().into()
    }

    pub fn fail(&self, route: Route, times: u32, mishap: Mishap) {
        self.cloud.faults(|faults| faults.requests.push(RequestFault { route, times, mishap }));
    }

    pub fn count(&self, method: &str) -> usize {
        self.cloud.requests().iter().filter(|request| request.method == method).count()
    }
}
