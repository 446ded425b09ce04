//! Performs the lifecycle's actions. It decides nothing but how often to try.

mod boot;
mod ending;
mod work;

use std::sync::{Arc, PoisonError};

pub(super) use self::ending::Patience;
use self::work::Contact;
use super::clock::Clock;
use super::driver::Shared;
use super::{Backend, Reporter};
use crate::contract::{
    CreateError, Endpoint, Needs, Offer, PodInfo, ProviderError, Retention, Site,
};
use crate::ids::PodId;
use crate::lifecycle::{Action, Crew, Input, Intent, Lifecycle, Member, News, Pod, Task};
use crate::remote::scripts::pod_request;
use crate::remote::workload::{Lineup, Target, Workload};
use crate::remote::{Dialer, Remote};
use crate::report::Obstacle;
use crate::spec::GpuSpec;
use crate::sweep::shift::Shifts;
use crate::units::elapsed;

/// Those of one node.
pub(super) struct Effects {
    run: Arc<Shared>,
    member: Member,
    clock: Clock,
    workload: Arc<dyn Workload>,
    contact: tokio::sync::Mutex<Contact>,
    reporter: Reporter,
}

/// The node's own pod, as it was when an action began.
struct Subject<'a> {
    pod: &'a Pod,
    site: Site,
    crew: &'a Crew,
}

impl Subject<'_> {
    fn on_volume(&self) -> bool {
        self.pod.intent.offer.retention == Retention::Volume
    }
}

impl Effects {
    pub fn new(run: &Arc<Shared>, member: Member, node: &Lifecycle) -> Self {
        let Shared { engine, backend, record, launch, reporter, .. } = &**run;
        let reporter =
            node.node().map_or_else(|| reporter.clone(), |node| reporter.about_node(node.rank));
        let mut workload = engine.stand_in.clone().unwrap_or_else(|| {
            let (transport, credentials) = (backend.transport.clone(), record.credentials.clone());
            let dialer = Dialer { transport, credentials };
            Arc::new(Remote::new(
                record,
                node,
                &engine.store,
                dialer,
                launch.clone(),
                reporter.clone(),
            ))
        });
        if let Some(post) = launch.post.clone() {
            workload = Arc::new(Shifts(post, workload));
        }
        let (run, clock, contact) = (run.clone(), engine.clock, Default::default());
        Self { run, member, clock, workload, contact, reporter }
    }

    pub async fn perform(self: Arc<Self>, action: Action, crew: Crew) -> Input {
        let state = crew.member(self.member);
        match action {
            Action::Create(intent) => Input::Created(self.create(&intent, state).await),
            Action::Census(at) => {
                self.clock.sleep_until(at).await;
                Input::Listed(self.census(state).await)
            }
            Action::Shop => Input::Offers(self.shop().await),
            Action::Salvage => Input::Salvaged(self.workload.salvage().await),
            Action::Pod(id, task) => {
                let subject = state.pod().filter(|pod| pod.id == id).map(|pod| Subject {
                    pod,
                    crew: &crew,
                    site: self.run.backend.provider.site(state.home().unwrap_or(&pod.intent.name)),
                });
                let news = match (subject, task) {
                    (subject, Task::Delete { discard }) => {
                        self.delete(&id, subject.filter(|_| discard).as_ref()).await
                    }
                    (None, _) | (_, Task::Look) => self.look(&id).await,
                    (Some(subject), Task::Boot { first }) => self.boot(&subject, first).await,
                    (Some(_), Task::Park { not_before }) => self.park(&id, not_before).await,
                    (Some(subject), Task::Resume { not_before }) => {
                        self.resume(subject.pod, not_before).await
                    }
                    (Some(subject), Task::Work(work)) => self.work(&subject, work).await,
                };
                Input::Pod(id, news)
            }
        }
    }

    /// Passes on news that does not end an action.
    fn tell(&self, pod: &PodId, news: News) {
        let _ = self.run.messages.send((self.member, Input::Pod(pod.clone(), news), None));
    }

    #[tracing::instrument(skip_all, fields(name = %intent.name))]
    async fn create(&self, intent: &Intent, state: &Lifecycle) -> Result<PodInfo, CreateError> {
        let refused = |cause: String| CreateError::Refused(ProviderError::Refused(cause));
        let Backend { provider, transport } = &self.run.backend;
        let boot = transport
            .boot(&self.run.record.credentials)
            .map_err(|error| refused(error.to_string()))?;
        self.adopt_account().map_err(CreateError::Refused)?;
        let site = provider.site(state.home().unwrap_or(&intent.name));
        let is_collector = state.home().is_some();
        let spec = &self.run.record.spec;
        let mut request = pod_request(spec, state.marker(), intent, &site, boot, is_collector);
        request.node = state.node().filter(|_| !is_collector).cloned();
        provider.create(&request).await
    }

    /// Whether the credentials in use are known to see the run's pods.
    fn is_same_account(&self) -> bool {
        self.run.backend.provider.account().is_ok_and(|now| {
            now == *self.run.account.lock().unwrap_or_else(PoisonError::into_inner)
        })
    }

    /// Notes that the credentials in use are the ones that see the run's pods.
    fn adopt_account(&self) -> Result<(), ProviderError> {
        if !self.is_same_account() {
            let account = self.run.backend.provider.account()?;
            self.run
                .engine
                .store
                .set_account(&self.run.record.heading.id, &account)
                .map_err(|error| ProviderError::Refused(error.to_string()))?;
            *self.run.account.lock().unwrap_or_else(PoisonError::into_inner) = account;
        }
        Ok(())
    }

    async fn census(&self, state: &Lifecycle) -> Result<Vec<PodInfo>, ProviderError> {
        let mut patience = self.patience();
        let pods = loop {
            match self.run.backend.provider.list().await {
                Err(error) if error.is_transient() && patience.pause().await => {}
                listed => break listed?,
            }
        };
        if pods.iter().any(|pod| pod.marker.as_ref() == Some(state.marker())) {
            let _ = self.adopt_account();
        } else if !self.is_same_account() {
            return Err(ProviderError::Unauthorized(
                "it was made with another API key or endpoint".into(),
            ));
        }
        Ok(pods)
    }

    /// Asks the provider about a pod, once.
    async fn look(&self, pod: &PodId) -> News {
        match self.run.backend.provider.inspect(pod).await {
            Ok(Some(info)) => {
                let _ = self.adopt_account();
                News::Seen(info)
            }
            Ok(None) if self.is_same_account() => News::Gone,
            Ok(None) => News::Blocked(Obstacle::OtherAccount),
            Err(error) => News::Unseen(error),
        }
    }

    /// Any pod that can mount the volume will do to collect from.
    async fn shop(&self) -> Result<Vec<Offer>, String> {
        let Needs { volume, settings, max_price, .. } = Needs::from(&self.run.record.spec);
        let needs = Needs {
            gpu: vec![GpuSpec::NONE, GpuSpec::ANY],
            volume,
            settings,
            max_price,
            ..Needs::default()
        };
        let offers =
            self.run.backend.provider.offers(&needs).await.map_err(|error| error.to_string())?;
        crate::planner::rank(&needs, &offers).map_err(|misfit| misfit.to_string())
    }

    fn target(&self, subject: &Subject<'_>, endpoint: Endpoint, prove: bool) -> Target {
        let age = elapsed(subject.pod.intent.at, self.clock.now());
        let (site, slots) = (subject.site.clone(), subject.pod.intent.offer.slots());
        Target { endpoint, site, on_volume: subject.on_volume(), slots, age, prove }
    }

    fn lineup(&self, Subject { pod, crew, .. }: &Subject<'_>) -> Option<Lineup> {
        let provider = &self.run.backend.provider;
        Some(Lineup {
            rank: crew.member(self.member).node()?.rank,
            seats: crew
                .seats()
                .iter()
                .map(|seat| (seat.clone(), provider.site(&seat.pod)))
                .collect(),
            launcher: crew.formation().launcher(),
            is_indivisible: pod.intent.offer.is_indivisible(),
        })
    }
}
