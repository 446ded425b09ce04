//! The shell functions of a site.

use axum::Router;
use axum::http::{Method, StatusCode};
use overbrainer_core::{PodId, Provider};
use overbrainer_runpod::Runpod;
use overbrainer_testkit::emulator::{Actor, PodStatus};

use crate::support::{A40, Bench, PATIENCE, serve};

/// The exit code of `script` in the pod, and all that it printed.
pub fn run(bench: &Bench, pod: &PodId, script: &str) -> (Option<i32>, String) {
    let output = bench.cloud.exec(pod.as_str(), &format!(". /tmp/site.sh; {script}")).unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// The same under both shells on this machine, against a server of canned replies.
async fn run_against(router: Router, script: &str) -> (Option<i32>, String) {
    let site = Runpod::new(&serve(router).await, "key".into()).unwrap().site(&"name".into());
    let script = format!("RUNPOD_POD_ID=a RUNPOD_API_KEY=k\n{}{script}", site.script);
    let mut seen = Vec::new();
    for shell in [&["dash", "-c"][..], &["busybox", "sh", "-c"]] {
        let mut command = tokio::process::Command::new(shell[0]);
        let output = command.args(&shell[1..]).arg(&script).output().await.unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        seen.push((output.status.code(), text));
    }
    assert_eq!(seen[0], seen[1]);
    seen.remove(0)
}

#[tokio::test]
async fn a_pod_reads_its_age_and_price_whatever_its_clock_and_its_curlrc_say() {
    for image in ["ubuntu", "emulator/busybox"] {
        let bench = Bench::new();
        bench.cloud.faults(|faults| {
            (faults.clock_offset_seconds, faults.rate_factor) = (86_400, Some(2.0));
        });
        let mut request = bench.request(&format!("image = '{image}'"), A40).await;
        request.asked_at -= std::time::Duration::from_secs(3600);
        let pod = bench.boot(&request).await;
        let (code, said) = run(&bench, &pod, "echo verbose >~/.curlrc; pod_prepare && pod_inspect");
        let (age, price) = said.split_once(' ').unwrap();
        assert_eq!((code, price), (Some(0), "1180000\n"), "{image}: {said}");
        assert!((3_599_000..7_200_000).contains(&age.parse().unwrap()), "{image}: {said}");

        bench.cloud.faults(|faults| faults.pod_key_refused = true);
        let (code, said) = run(&bench, &pod, "pod_inspect");
        assert!(code == Some(2) && said.contains("access denied"), "{image}: {said}");
    }
}

#[tokio::test]
async fn curl_is_installed_only_if_it_is_missing() {
    let bench = Bench::new();
    let pod = bench.boot(&bench.request("image = 'emulator/bare'", A40).await).await;
    assert_eq!(run(&bench, &pod, "ob_install() { return 1; }; pod_prepare").0, Some(1));
    let install = "ob_install() { apt-get update && apt-get install \"$@\"; }";
    assert_eq!(run(&bench, &pod, &format!("{install}; pod_prepare && pod_inspect")).0, Some(0));
    assert_eq!(
        run(&bench, &pod, "ob_install() { echo again; }; pod_prepare"),
        (Some(0), "".into())
    );
}

#[tokio::test]
async fn a_pod_parks_and_deletes_itself() {
    for image in ["ubuntu", "emulator/busybox"] {
        let bench = Bench::new();
        let request = bench.request(&format!("image = '{image}'"), A40).await;
        let (parked, deleted) = (bench.boot(&request).await, bench.boot(&request).await);
        bench.cloud.faults(|faults| faults.stop_refused = true);
        let (code, said) = run(&bench, &parked, "pod_park");
        assert!(code == Some(2) && said.contains("cannot be stopped"), "{image}: {said}");

        bench.cloud.faults(|faults| faults.stop_refused = false);
        run(&bench, &parked, "pod_park");
        run(&bench, &deleted, "pod_delete");
        bench.cloud.wait_until("both have ended", PATIENCE, |cloud| {
            cloud.all_pods().iter().all(|pod| pod.status != PodStatus::Running)
        });
        let pods = bench.cloud.all_pods();
        assert_eq!([pods[0].stopped_by, pods[1].ended_by], [Some(Actor::PodKey); 2]);
    }
}

#[tokio::test]
async fn age_and_price_come_from_the_top_level_of_the_reply_alone() {
    let decoys = r#""args": "\"cost\":9, {\\", "env": {"cost": "8", "A": "},\"cost\":7"},
        "template": {"a": [{"cost": 6}], "createdAt": "2001-01-01T00:00:00Z"}"#;
    for (fields, expected) in [
        (r#""cost": 0.5899999737, "createdAt": "2028-02-28T09:08:09.08Z""#, "172800420 590000\n"),
        (r#""createdAt": "2027-12-31T09:08:09+00:00", "cost": 12"#, "5270400500 12000000\n"),
        (r#""cost": 0.08, "createdAt": "2028-03-01T09:08:09.999999Z""#, "0 80000\n"),
        (r#""cost": 0, "createdAt": null"#, "- -\n"),
        (r#""id": "a""#, "- -\n"),
    ] {
        for body in [format!("{{{fields},{decoys}}}"), format!("{{\n{decoys},\n{fields}\n}}\n")] {
            let reply = ([("date", "Wed, 01 Mar 2028 09:08:09 GMT")], body);
            let router = Router::new().fallback(async move || reply);
            assert_eq!(run_against(router, "pod_inspect").await, (Some(0), expected.into()));
        }
    }
}

#[tokio::test]
async fn a_pod_that_is_stopping_counts_as_parked_and_a_failed_delete_becomes_terminate() {
    let router = Router::new().fallback(async |method: Method, body: String| match method {
        Method::GET => (StatusCode::OK, r#"{"status":"EXITED"}"#),
        _ if body.contains("terminate") => (StatusCode::NO_CONTENT, ""),
        _ => (StatusCode::CONFLICT, ""),
    });
    assert_eq!(run_against(router, "pod_park && pod_delete").await, (Some(0), String::new()));
    let down = Router::new().fallback(async || (StatusCode::BAD_GATEWAY, "no upstream"));
    let (code, said) = run_against(down, "pod_park || pod_inspect || pod_delete").await;
    assert_eq!((code, said.matches("(502): no upstream").count()), (Some(1), 3), "{said}");
}
