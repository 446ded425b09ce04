//! The example provider, against a stand-in that needs Linux and root.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

mod stand_in;

use std::time::Duration;

use overbrainer_nimbus::Nimbus;
use overbrainer_ssh::Ssh;
use overbrainer_testkit::conformance::{Contract, Suite};
use tokio::process::Command;

#[tokio::test]
async fn nimbus_keeps_the_contracts() {
    let (cloud, url) = stand_in::start().await;
    let nimbus = Nimbus { login: Some((url, "token".into())) };

    let report = Suite::new("nimbus", nimbus, Ssh).check_provider().await.unwrap();
    assert!(report.unchecked.keys().eq([&Contract::Network]), "{report}");
    assert!(cloud.pods().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_custom_binary_finishes_a_job_on_nimbus_in_the_background() {
    let (cloud, url) = stand_in::start().await;
    let (project, home) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let overbrainer = async |words: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_overbrainer-nimbus"));
        command.env_clear().env("HOME", home.path()).env("OVERBRAINER_HOME", home.path());
        command.env("NIMBUS_URL", &url).env("NIMBUS_TOKEN", "token");
        let ended = command.current_dir(&project).args(words).output().await.unwrap();
        assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
    };
    let job = "provider = 'nimbus'\ngpu = '24GB..'\nmax_hours = 1\n\
        run = 'until [ -e /tmp/go ]; do sleep 0.1; done; nvidia-smi -L >gpus'";
    std::fs::write(project.path().join("overbrainer.toml"), job).unwrap();

    // The job ends only once `run` has, so it is the follower that must know Nimbus.
    overbrainer(&["run", "--detach", "--out", "results"]).await;
    cloud.exec(&cloud.pods()[0].id, "touch /tmp/go").unwrap();
    cloud.wait_until("the pod is gone", Duration::from_secs(150), |cloud| cloud.pods().is_empty());

    let gpus = std::fs::read_to_string(project.path().join("results/gpus")).unwrap();
    assert!(gpus.contains("NVIDIA A40"), "{gpus}");
    // The follower asks Nimbus once more, and must not be left asking a stand-in that has gone.
    overbrainer(&["attach", cloud.all_pods()[0].name.split('-').nth(1).unwrap()]).await;
}
