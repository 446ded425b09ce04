use std::time::Duration;

use jiff::Timestamp;
use overbrainer_core::{CreateError, Provider, ProviderError};
use overbrainer_runpod::Runpod;
use overbrainer_testkit::emulator::{CreateAnswer, CreateFault, Mishap, Route};
use serde_json::json;

use crate::support::{A40, Bench};

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn a_create_carries_the_job_and_the_marker_but_not_the_key() {
    let bench = Bench::new();
    let job = "gpu = 'a40:2'\ncpus = 9\nmemory = '65GB'\ndisk = '80GB'\n\
               data_centers = ['eu-se-1']\nproviders.runpod = {Cloud = 'Community', registry = 'r'}";
    let mut request = bench.request(job, A40).await;
    request.ports = vec![22];
    request.env.insert("OB_GPUS".into(), "2".into());
    let pod = bench.runpod.create(&request).await.unwrap();
    assert_eq!((&pod.name, pod.marker.as_ref()), (&request.name, Some(&request.marker)));
    assert_eq!(pod.cost_per_hour(), request.offer.total_price());

    let body = &bench.cloud.pods()[0].create_body;
    assert!(!body.to_string().contains(bench.cloud.api_key()));
    let expected = json!({
        "name": "overbrainer-run-1",
        "image": "runpod/pytorch:1.0.2-cu1281-torch280-ubuntu2404",
        "gpu": {
            "id": A40,
            "count": 2,
            "minCudaVersion": "12.8",
            "minVcpuCountPerGpu": 5,
            "minRamPerGpu": 33,
        },
        "cloud": "COMMUNITY",
        "dataCenterIds": ["EU-SE-1"],
        "registry": "r",
        "disk": 40,
        "mounts": {"persistent": {"size": 80, "path": "/workspace"}},
        "ports": ["22/tcp"],
        "entrypoint": ["/bin/sh", "-c"],
        "cmd": [request.script],
        "env": {
            "HF_HOME": "/workspace/.cache/huggingface",
            "OB_GPUS": "2",
            "OB_RUNPOD_ASKED": request.asked_at.as_millisecond().to_string(),
            "OVERBRAINER_MARKER": "run:secret",
        },
    });
    assert_eq!(*body, expected);
}

#[tokio::test]
async fn each_refusal_has_its_meaning_and_is_not_resent() {
    use CreateError::{NoCapacity, Refused};
    let bench = Bench::new();
    let request = bench.request("", A40).await;
    for status in [400, 401, 402, 403, 413, 422] {
        bench.fail(Route::Create, 1, Mishap::Status(status));
        match (status, bench.runpod.create(&request).await.unwrap_err()) {
            (400, NoCapacity(text)) if text.contains("no longer any instances") => {}
            (401 | 403, Refused(ProviderError::Unauthorized(text))) if text.contains("_KEY") => {}
            (402, Refused(ProviderError::NoCredit(text))) if text.contains("add credit") => {}
            (413 | 422, Refused(ProviderError::Refused(_))) => {}
            other => panic!("{other:?}"),
        }
    }
    bench.cloud.faults(|faults| faults.barred.push(A40.into()));
    assert!(matches!(bench.runpod.create(&request).await, Err(NoCapacity(_))));
    assert_eq!((bench.count("POST"), bench.cloud.pods().len()), (7, 0));
}

#[tokio::test]
async fn an_unclear_create_is_never_resent() {
    use CreateAnswer::{Reset, Status, Unreadable};
    let bench = Bench::new();
    let request = bench.request("", A40).await;
    for answer in [Status(408), Status(500), Status(503), Unreadable, Reset] {
        bench.cloud.faults(|faults| faults.creates.push(CreateFault { answer, ..<_>::default() }));
        let outcome = bench.runpod.create(&request).await;
        assert!(matches!(outcome, Err(CreateError::OutcomeUnknown(_))), "{answer:?}: {outcome:?}");
    }
    let pods = bench.runpod.list().await.unwrap();
    assert_eq!(pods.iter().filter(|pod| pod.marker.as_ref() == Some(&request.marker)).count(), 5);
}

#[tokio::test]
async fn a_create_that_is_never_answered_ends_as_unknown() {
    let bench = Bench::new();
    let request = bench.request("", A40).await;
    bench.fail(Route::Create, 1, Mishap::Hang);
    let skip_ahead = async {
        while bench.count("POST") == 0 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        tokio::time::pause();
    };
    let (outcome, ()) = tokio::join!(bench.runpod.create(&request), skip_ahead);
    assert!(matches!(outcome, Err(CreateError::OutcomeUnknown(_))), "{outcome:?}");
}

#[tokio::test]
async fn a_create_is_resent_after_a_429() {
    let bench = Bench::new();
    let request = bench.request("", A40).await;
    bench.fail(Route::Create, 1, Mishap::Status(429));
    bench.runpod.create(&request).await.unwrap();
    assert_eq!(bench.cloud.pods().len(), 1);
}

#[tokio::test]
async fn a_create_that_cannot_connect_made_nothing() {
    let request = Bench::new().request("", A40).await;
    // Bound but not listening, so that nothing else can take the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}/v2", socket.local_addr().unwrap());
    let outcome = Runpod::new(&url, "key".into()).unwrap().create(&request).await;
    assert!(matches!(outcome, Err(CreateError::Refused(ProviderError::Unavailable(_)))));
}

#[tokio::test]
async fn the_backstop_is_stop_at_and_is_dropped_where_runpod_refuses_it() {
    let bench = Bench::new();
    let mut request = bench.request("", A40).await;
    let stop_at = async |request: &_| {
        let pod = bench.runpod.create(request).await.unwrap();
        let body = bench.cloud.pod(pod.id.as_str()).unwrap().create_body;
        body["stopAt"].as_str().map(|at| at.parse::<Timestamp>().unwrap().as_millisecond())
    };
    request.backstop = Some(Duration::ZERO);
    assert_eq!(stop_at(&request).await, None);
    request.backstop = Some(HOUR);
    assert_eq!(stop_at(&request).await, Some((request.asked_at + HOUR).as_millisecond()));
    bench.cloud.faults(|faults| faults.stop_at_rejected = true);
    assert_eq!(stop_at(&request).await, None);
    assert_eq!(bench.cloud.pods().len(), 3);
}
