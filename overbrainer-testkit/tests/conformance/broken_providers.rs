use std::time::Duration;

use async_trait::async_trait;
use overbrainer_core::{
    CreateError, Needs, Offer, PodId, PodInfo, PodName, PodRequest, PodState, Provider,
    ProviderError, Site,
};
use overbrainer_testkit::conformance::{Breach, Contract, Suite, local};
use tempfile::TempDir;

use self::Flaw::*;
use crate::support::{assert_names, hurried, pods_in};

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    RandomAccount,
    RandomSite,
    InspectDropsMarkers,
    ListDropsMarkers,
    CutsVariablesAtNewlines,
    ExpandsTheScript,
    Hides,
    PrintsDollars,
    ReusesNames,
    ParkingWipesTheFolder,
    SecondDeleteFails,
    NeverForgets,
    PodCannotPark,
    PodCannotDelete,
    HasNoAddresses,
    LosesTheAnswerToCreate,
    AnswersWithAnotherPod,
    Panics,
}

/// `local`, with one flaw.
struct Flawed<P>(P, Flaw);

#[async_trait]
impl<P: Provider> Provider for Flawed<P> {
    fn account(&self) -> Result<String, ProviderError> {
        if self.1 == RandomAccount { Ok(fastrand::u64(..).to_string()) } else { self.0.account() }
    }

    fn is_in_use(&self) -> bool {
        self.1 != Hides
    }

    async fn offers(&self, needs: &Needs) -> Result<Vec<Offer>, ProviderError> {
        self.0.offers(needs).await
    }

    fn site(&self, name: &PodName) -> Site {
        let mut site = self.0.site(name);
        match self.1 {
            RandomSite => site.folder += &fastrand::u64(..).to_string(),
            PrintsDollars => site.script += "pod_inspect() { echo - 0.44; }",
            PodCannotPark => site.script += "pod_park() { :; }",
            PodCannotDelete => site.script += "pod_delete() { :; }",
            _ => {}
        }
        site
    }

    async fn create(&self, request: &PodRequest) -> Result<PodInfo, CreateError> {
        let (mut request, others) = (request.clone(), self.0.list().await.unwrap());
        match self.1 {
            CutsVariablesAtNewlines => {
                let cut = |value: &mut String| value.truncate(value.find('\n').unwrap_or(999));
                request.env.values_mut().for_each(cut);
            }
            ExpandsTheScript => request.script = request.script.replace("{{x}}", ""),
            ReusesNames | AnswersWithAnotherPod if !others.is_empty() => {
                return Ok(others[0].clone());
            }
            _ => {}
        }
        let info = self.0.create(&request).await?;
        match self.1 {
            LosesTheAnswerToCreate => Err(CreateError::OutcomeUnknown("timed out".into())),
            _ => Ok(info),
        }
    }

    async fn inspect(&self, pod: &PodId) -> Result<Option<PodInfo>, ProviderError> {
        let mut info = self.0.inspect(pod).await?;
        match (self.1, &mut info) {
            (InspectDropsMarkers, Some(info)) => info.marker = None,
            (HasNoAddresses, Some(info)) => info.address = None,
            (NeverForgets, None) => {
                let state = PodState::Dead("deleted".into());
                info = Some(PodInfo::new(pod.clone(), pod.as_str().into(), None, state));
            }
            _ => {}
        }
        Ok(info)
    }

    async fn list(&self) -> Result<Vec<PodInfo>, ProviderError> {
        assert!(self.1 != Panics, "not written yet");
        let mut pods = self.0.list().await?;
        if self.1 == ListDropsMarkers {
            pods.iter_mut().for_each(|pod| pod.marker = None);
        }
        Ok(pods)
    }

    async fn delete(&self, pod: &PodId) -> Result<(), ProviderError> {
        if self.1 == SecondDeleteFails && self.0.inspect(pod).await?.is_none() {
            return Err(ProviderError::Refused("404 Not Found".into()));
        }
        self.0.delete(pod).await
    }

    async fn park(&self, pod: &PodId) -> Result<(), ProviderError> {
        self.0.park(pod).await?;
        if self.1 == ParkingWipesTheFolder {
            let _ = std::fs::remove_dir_all(self.site(&pod.as_str().into()).folder);
        }
        Ok(())
    }

    async fn resume(&self, pod: &PodId, backstop: Duration) -> Result<(), ProviderError> {
        self.0.resume(pod, backstop).await
    }
}

fn suite(folder: &TempDir, flaw: Flaw) -> Suite {
    let local = local(folder.path());
    Suite::new("flawed", Flawed(local.clone(), flaw), local)
}

/// How the suite fails, having left no pod behind.
async fn breach(flaw: Flaw, adjust: impl FnOnce(Suite) -> Suite) -> Breach {
    let folder = tempfile::tempdir().unwrap();
    let breach = adjust(suite(&folder, flaw)).check_provider().await.unwrap_err();
    assert_eq!(pods_in(&folder).await, [""; 0], "after {breach}");
    breach
}

#[tokio::test]
async fn each_flaw_is_reported_as_the_contract_that_it_breaks_and_leaves_no_pod() {
    let flaws = [
        (RandomAccount, Contract::Account, "before a pod was made"),
        (RandomSite, Contract::Site, "gave different sites"),
        (NeverForgets, Contract::UnknownPod, "for the made-up id"),
        (SecondDeleteFails, Contract::UnknownPod, "`delete` failed: 404 Not Found"),
        (LosesTheAnswerToCreate, Contract::Create, "`create` failed: timed out"),
        (CutsVariablesAtNewlines, Contract::Boot, "a variable arrived as"),
        (ExpandsTheScript, Contract::Boot, "text in the script arrived as"),
        (InspectDropsMarkers, Contract::Inspect, "`inspect` gave the marker None"),
        (ListDropsMarkers, Contract::List, "`list` gave the marker None"),
        (Panics, Contract::List, "a panic: not written yet"),
        (Hides, Contract::InUse, "reports would leave the pod out"),
        (PrintsDollars, Contract::PodInspect, "it printed \"- 0.44\""),
        (ReusesNames, Contract::NameTaken, "was given the same pod"),
        (ParkingWipesTheFolder, Contract::Park, "a file in `Site::folder` was lost"),
        (HasNoAddresses, Contract::Network, "a reachable pod has no address"),
    ];
    for (flaw, contract, seen) in flaws {
        let breach = breach(flaw, |suite| suite).await;
        assert_names(&breach, contract, seen);
        assert_eq!(breach.left, [], "{breach}");
    }
}

#[tokio::test]
async fn a_delete_that_cannot_be_repeated_is_reported() {
    let breach = breach(SecondDeleteFails, |suite| suite.skip([Contract::UnknownPod])).await;
    assert_names(&breach, Contract::Delete, "when repeated at once: `delete` failed");
}

#[tokio::test]
async fn site_functions_that_do_nothing_are_reported() {
    let (park, delete) = tokio::join!(
        breach(PodCannotPark, |suite| hurried(suite, Contract::PodPark).job(quick_boot())),
        breach(PodCannotDelete, |suite| hurried(suite, Contract::PodDelete)),
    );
    assert_names(&park, Contract::PodPark, "and not stopped");
    assert_names(&delete, Contract::PodDelete, "after 2s");
}

/// A check of parking waits for a boot too.
fn quick_boot() -> overbrainer_core::JobSpec {
    "boot_timeout = '8s'".parse().unwrap()
}

#[tokio::test]
async fn a_pod_that_is_not_seen_to_go_is_named() {
    let breach = breach(NeverForgets, |suite| hurried(suite, Contract::Delete)).await;
    assert_names(&breach, Contract::Delete, "may still be billing");
    assert!(!breach.left.is_empty());
}

#[tokio::test]
async fn a_strangers_pod_is_not_deleted_even_if_create_answers_with_it() {
    let folder = tempfile::tempdir().unwrap();
    let local = local(folder.path());
    let offer = local.offers(&Needs::default()).await.unwrap().remove(0);
    let request = PodRequest::new("theirs".into(), "other:1".into(), offer, "exec sleep 120");
    let theirs = local.create(&request).await.unwrap();

    let outcome = suite(&folder, AnswersWithAnotherPod).check_provider().await;
    let left = pods_in(&folder).await;
    local.delete(&theirs.id).await.unwrap();
    assert_names(&outcome.unwrap_err(), Contract::Create, "`create` gave the name theirs");
    assert_eq!(left, ["theirs"]);
}
