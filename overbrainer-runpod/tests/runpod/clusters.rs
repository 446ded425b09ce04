use std::time::Duration;

use overbrainer_core::{
    CreateError, Node, PodId, PodInfo, PodRequest, PodState, Provider, ProviderError, Retention,
};
use overbrainer_testkit::emulator::{Actor, CreateAnswer, CreateFault, Permission};

use crate::on_pod::run;
use crate::support::{Bench, PATIENCE};

const H200: &str = "NVIDIA H200";
const GROUP: &str = "overbrainer-run-1";
const JOB: &str = "gpu = 'h200:8'\nproviders.runpod = {cluster = true, watchdog-secret = 'dog'}";

/// An account whose secret holds a key with `permission`, and that key.
fn account(permission: Permission) -> (Bench, String) {
    let bench = Bench::for_groups_of(2);
    let key = bench.cloud.add_key(permission);
    bench.cloud.add_secret("dog", &format!("{key}\n"));
    (bench, key)
}

/// The request for a rank. Its pod says its name as its script and its variables have it.
async fn request(bench: &Bench, job: &str, rank: u32) -> PodRequest {
    let mut request = bench.request(job, H200).await;
    let name = format!("{GROUP}-{rank}");
    request.name = name.as_str().into();
    request.env.insert("OB_POD".into(), format!("it's {name} $HOME"));
    request.script = format!("echo '{name}' \"$OB_POD\" $NCCL_SOCKET_IFNAME\n{}", request.script);
    request.ports = vec![22];
    request.node = Some(Node::new(GROUP, rank, 2));
    request
}

async fn boot(bench: &Bench, job: &str) -> [PodId; 2] {
    [
        bench.boot(&request(bench, job, 0).await).await,
        bench.boot(&request(bench, job, 1).await).await,
    ]
}

fn names(pods: Vec<PodInfo>) -> Vec<String> {
    assert!(pods.iter().all(|pod| pod.marker == Some("run:secret".into())));
    pods.iter().map(|pod| pod.name.to_string()).collect()
}

#[tokio::test]
async fn one_call_makes_the_cluster_and_each_member_runs_under_its_own_name() {
    let (bench, key) = account(Permission::ReadWrite);
    bench.cloud.faults(|faults| {
        (faults.rank_lag, faults.list_lag) = (Duration::from_millis(300), PATIENCE);
    });
    for (rank, id) in boot(&bench, JOB).await.iter().enumerate() {
        let (truth, name) = (bench.cloud.pod(id.as_str()).unwrap(), format!("{GROUP}-{rank}"));
        assert_eq!(truth.rank, Some(rank));
        assert_eq!(truth.container_log, format!("{name} it's {name} $HOME ens1\nup\n"));
        let pod = bench.runpod.inspect(id).await.unwrap().unwrap();
        assert_eq!(pod.address, truth.address.map(|ip| ip.to_string()));
        assert_eq!(names(vec![pod]), [name]);
        bench.runpod.postpone(id, PATIENCE).await.unwrap();
    }
    assert_eq!((bench.count("POST"), bench.cloud.clusters().len()), (1, 1));
    let sent: String = bench.cloud.requests().into_iter().map(|request| request.body).collect();
    assert!(!sent.contains(&key) && !sent.contains(bench.cloud.api_key()));
}

#[tokio::test]
async fn deleting_a_member_deletes_the_cluster() {
    let (bench, _) = account(Permission::ReadWrite);
    let [first, second] = boot(&bench, JOB).await;
    for id in [&second, &first] {
        bench.runpod.delete(id).await.unwrap();
        assert_eq!(bench.runpod.inspect(&first).await, Ok(None));
    }
    assert!(bench.cloud.pods().is_empty() && bench.cloud.clusters().is_empty());
}

#[tokio::test]
async fn after_an_unclear_create_the_members_are_listed_and_none_under_a_guessed_rank() {
    for (lag, expected) in [(Duration::ZERO, ["-0", "-1"]), (PATIENCE, ["", ""])] {
        let (bench, _) = account(Permission::ReadWrite);
        bench.cloud.faults(|faults| {
            faults.rank_lag = lag;
            faults.creates.push(CreateFault { answer: CreateAnswer::Reset, ..Default::default() });
        });
        let outcome = bench.runpod.create(&request(&bench, JOB, 0).await).await;
        assert!(matches!(outcome, Err(CreateError::OutcomeUnknown(_))));
        let listed = bench.runpod.list().await.unwrap();
        assert_eq!(names(listed), expected.map(|rank| format!("{GROUP}{rank}")));
    }
}

/// Makes the create call, and lets its patience run out once it has looked at members twice.
async fn outwait(bench: &Bench, request: &PodRequest) -> CreateError {
    let before = bench.cloud.requests().len();
    let hurry = async {
        let asked = || bench.cloud.requests().split_off(before);
        while asked().iter().filter(|request| request.path.ends_with("/pods")).count() < 2 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(100)).await;
        tokio::time::resume();
        std::future::pending().await
    };
    tokio::select! {
        outcome = bench.runpod.create(request) => outcome.unwrap_err(),
        never = hurry => never,
    }
}

#[tokio::test]
async fn a_cluster_that_never_gets_its_ranks_is_deleted() {
    let (bench, _) = account(Permission::ReadWrite);
    bench.cloud.faults(|faults| faults.rank_lag = Duration::MAX);
    let error = outwait(&bench, &request(&bench, JOB, 0).await).await;
    assert!(matches!(&error, CreateError::OutcomeUnknown(text) if text.contains("was deleted")));
    assert_eq!((bench.cloud.all_pods().len(), bench.cloud.pods().len()), (2, 0));
}

#[tokio::test]
async fn another_rank_makes_nothing_and_takes_no_member_with_another_marker() {
    let (bench, _) = account(Permission::ReadWrite);
    let mut theirs = request(&bench, JOB, 0).await;
    theirs.marker = "run:other".into();
    bench.runpod.create(&theirs).await.unwrap();
    let error = outwait(&bench, &request(&bench, JOB, 1).await).await;
    assert!(matches!(error, CreateError::NoCapacity(_)), "{error}");
    assert_eq!((bench.count("POST"), bench.cloud.pods().len()), (1, 2));
}

#[tokio::test]
async fn a_member_proves_its_key_and_deletes_the_cluster_with_it() {
    for image in ["ubuntu", "emulator/busybox"] {
        let (bench, _) = account(Permission::ReadWrite);
        let [_, member] = boot(&bench, &format!("image = '{image}'\n{JOB}")).await;
        let (code, said) = run(&bench, &member, "pod_prepare && pod_inspect");
        assert!(code == Some(0) && said.ends_with(" 42320000\n"), "{image}: {said}");
        assert_eq!(run(&bench, &member, "unset $ob_private; env | grep -c rpa_").1, "0\n");
        assert_eq!(run(&bench, &member, "pod_park").0, Some(2));
        run(&bench, &member, "pod_delete");
        let enders = Vec::from_iter(bench.cloud.all_pods().iter().map(|pod| pod.ended_by));
        assert_eq!(enders, [Some(Actor::ExtraKey); 2], "{image}");
    }
}

#[tokio::test]
async fn a_key_that_could_not_delete_the_cluster_is_denied() {
    let (reader, _) = account(Permission::Read);
    let (stranger, _) = account(Permission::ReadWrite);
    stranger.cloud.add_secret("dog", stranger.cloud.other_api_key());
    for bench in [reader, stranger] {
        let member = bench.boot(&request(&bench, JOB, 0).await).await;
        let (code, said) = run(&bench, &member, "pod_inspect");
        assert!(code == Some(2) && said.contains("watchdog_secret"), "{said}");
    }
}

#[tokio::test]
async fn a_missing_secret_that_cannot_be_looked_up_fails_the_boot() {
    let bench = Bench::for_groups_of(2);
    bench.cloud.faults(|faults| faults.secrets_hidden = true);
    let member = bench.boot(&request(&bench, JOB, 0).await).await;
    let (code, said) = run(&bench, &member, "pod_prepare");
    assert!(code == Some(1) && said.contains("missing or empty"), "{said}");
}

#[tokio::test]
async fn a_member_without_ssh_says_what_it_waits_for() {
    let (bench, _) = account(Permission::ReadWrite);
    bench.cloud.faults(|faults| faults.ssh_on_primary_only = true);
    let [_, member] = boot(&bench, JOB).await;
    let pod = bench.runpod.inspect(&member).await.unwrap().unwrap();
    assert_eq!((pod.state, &*pod.waiting.unwrap().reason), (PodState::Starting, "NoSshAddress"));
}

#[tokio::test]
async fn a_cluster_is_indivisible_cannot_be_parked_and_needs_no_global_network() {
    let (bench, _) = account(Permission::ReadWrite);
    let offer = bench.offer(JOB, H200).await;
    assert!(offer.in_stock && offer.ends_itself && offer.retention == Retention::None);
    bench.cloud.add_volume("vol", 200, "AP-JP-1").unwrap();
    let offer = bench.offer(&format!("volume = 'vol'\n{JOB}"), H200).await;
    let network = offer.network.unwrap();
    assert_eq!((&*network.place, network.indivisible, network.caveat), ("AP-JP-1", true, None));
    assert_eq!(offer.retention, Retention::Volume);
}

#[tokio::test]
async fn a_size_that_is_not_sold_is_tried_in_one_place_and_explained() {
    let (bench, _) = account(Permission::ReadWrite);
    let job = JOB.replace(":8", "");
    let offers = bench.offers(&job).await.unwrap();
    assert_eq!(offers.iter().filter(|offer| offer.gpu_type == H200).count(), 1);
    let error = bench.runpod.create(&request(&bench, &job, 0).await).await.unwrap_err();
    assert!(matches!(&error, CreateError::NoCapacity(text) if text.contains("8 GPUs")), "{error}");
}

#[tokio::test]
async fn what_a_cluster_lacks_or_cannot_honour_is_refused_by_name() {
    let (bench, key) = account(Permission::ReadWrite);
    for (keys, settings, hint) in [
        ("", "", "then set `watchdog_secret = \"NAME\"`"),
        ("", "watchdog_secret = 'cat'", "no secret `cat`"),
        ("", &format!("watchdog_secret = '{key}'"), "never the key"),
        ("", "watchdog_secret = 'dog }} {{ x'", "bare name"),
        ("", "registry = 'id'\ncloud = 'community'", "`registry` or `cloud = \"community\"`"),
        ("min_cuda = '12.8'\ncpus = 4\nmemory = '9GB'", "", "`min_cuda` or `cpus` or `memory`"),
    ] {
        let job = format!("{keys}\n[providers.runpod]\ncluster = true\n{settings}");
        let Err(ProviderError::Refused(text)) = bench.offers(&job).await else { panic!("{job}") };
        assert!(text.contains(hint) && !text.contains(&key), "{text}");
    }
}

#[tokio::test]
async fn a_single_pod_ignores_the_cluster_settings() {
    let bench = Bench::new();
    let plain = bench.offers("gpu = 'h200:8'").await.unwrap();
    assert_eq!(bench.offers(JOB).await.unwrap(), plain);
}
