use overbrainer_core::ProviderConfig;
use overbrainer_ssh::Hosts;
use overbrainer_testkit::conformance::{Contract, Suite};

use crate::lab::Lab;

fn suite(lab: &Lab, job: &str) -> Suite {
    // This process may have an agent, which is none of the test's.
    lab.configure_ssh("Host *\nIdentityAgent none\n");
    let config = ProviderConfig::new(lab.path("store/config.toml"), "hosts");
    let hosts = Hosts::with_home(config, lab.path("store/hosts"), lab.path("my home"));
    Suite::new("hosts", hosts.clone(), hosts).job(job.parse().unwrap())
}

#[tokio::test]
async fn the_provider_keeps_every_contract_on_hosts_with_different_users() {
    let lab = Lab::new("", "");
    let machines = lab.cluster(2);
    let suite = suite(&lab, "providers.hosts.hosts = ['lab1', 'bob@lab2']");
    let report = suite.check_provider().await.unwrap();
    assert!(report.unchecked.is_empty() && report.kept.contains(&Contract::Network), "{report}");
    machines.iter().for_each(|machine| machine.assert_clean());
}

#[tokio::test]
async fn the_transport_keeps_every_contract_under_tcsh() {
    let lab = Lab::new("", "");
    let machine = std::sync::Arc::new(lab.machine("lab1", 1));
    let same = machine.clone();
    // The machine's own process table holds nothing but what this test started.
    let cut = move || {
        drop(same.sh("kill -9 $(busybox ps -o pid,args | awk '/sshd.*: ada[@]/ { print $1 }')"))
    };
    let suite = suite(&lab, "providers.hosts.hosts = 'lab1'").cut_link_with(cut);
    let report = suite.check_transport().await.unwrap();
    assert!(report.unchecked.is_empty(), "{report}");
    machine.assert_clean();
}
