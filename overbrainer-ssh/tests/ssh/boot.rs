use overbrainer_core::{Transport, TransportError};
use overbrainer_ssh::Ssh;
use overbrainer_testkit::emulator::Config;

use crate::support::{Pod, say};

#[tokio::test]
async fn an_image_without_sshd_gets_one() {
    let pod = Pod::boot(Config::default(), "emulator/bare", |script| script);
    assert_eq!(say(&mut pod.connect().await, "echo in").await, "in\n");
}

#[tokio::test]
async fn busybox_with_a_locked_root_lets_us_in_again_after_a_restart() {
    let lock = |script| format!("sed -i 's/^root:[^:]*/root:!/' /etc/shadow\n{script}");
    let pod = Pod::boot(Config::default(), "emulator/busybox", lock);
    pod.connect().await;
    pod.cloud.restart_container(&pod.id).unwrap();
    pod.await_boot(2);
    let look = "umask; echo ${OB_SSH_HOST-hidden}";
    assert_eq!(say(&mut pod.connect().await, look).await, "0022\nhidden\n");
}

#[test]
fn a_boot_that_fails_says_why() {
    let offline = Pod::boot(Config::default(), "emulator/bare-offline", |script| script);
    assert!(offline.log().contains("booted: 1"), "{}", offline.log());
    let taken = Pod::boot(Config::default(), "ubuntu", |script| format!("{script}\n{script}"));
    assert!(taken.log().contains("Cannot bind any address"), "{}", taken.log());
    assert!(taken.log().contains("booted: 1"));
}

#[test]
fn each_run_has_its_own_keys_on_single_lines_hidden_from_the_job() {
    let [one, two] = [(); 2].map(|()| Ssh.boot(&Ssh.credentials().unwrap()).unwrap());
    for (name, value) in &one.env {
        assert!(name.starts_with("OB_") && !value.contains('\n') && *value != two.env[name]);
    }
}

#[test]
fn damaged_credentials_are_not_quoted() {
    let error = Ssh.boot(&r#""hunter2""#.into()).unwrap_err();
    assert_eq!(error, TransportError::Rejected("the run's SSH keys are damaged".into()));
}
