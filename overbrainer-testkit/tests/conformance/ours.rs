use overbrainer_testkit::conformance::{Contract, Report, Suite, local};

use crate::support::pods_in;

fn unchecked(report: &Report) -> Vec<Contract> {
    report.unchecked.keys().copied().collect()
}

#[tokio::test]
async fn local_keeps_the_contracts() {
    use Contract::{BrokenLink, Stranger};
    let folder = tempfile::tempdir().unwrap();
    let local = local(folder.path());
    let suite = Suite::new("local", local.clone(), local);

    let (provider, transport) = tokio::join!(suite.check_provider(), suite.check_transport());
    assert_eq!(unchecked(&provider.unwrap()), []);
    assert_eq!(unchecked(&transport.unwrap()), [Stranger, BrokenLink]);
    assert_eq!(pods_in(&folder).await, [""; 0]);
}

#[cfg(target_os = "linux")]
mod on_the_emulator {
    use std::sync::Arc;

    use overbrainer_runpod::Runpod;
    use overbrainer_ssh::Ssh;
    use overbrainer_testkit::emulator::{Config, Emulator, Permission, PodStatus, Quota, SshFault};

    use super::*;

    fn runpod() -> (Arc<Emulator>, Suite) {
        let quota = Quota { minute: 3000, ..Quota::default() };
        let cloud = Arc::new(Emulator::start(Config { quota, ..Config::default() }).unwrap());
        let runpod = Runpod::new(&cloud.url(), cloud.api_key().into()).unwrap();
        (cloud, Suite::new("runpod", runpod, Ssh))
    }

    #[tokio::test]
    async fn runpod_keeps_the_contracts_and_a_strangers_pod_is_left_alone() {
        let (cloud, suite) = runpod();
        let theirs = cloud.add_foreign_pod("overbrainer-theirs-1", &[]).unwrap();

        let report = suite.check_provider().await.unwrap();
        assert_eq!(unchecked(&report), [], "{report}");
        let left = Vec::from_iter(cloud.pods().into_iter().map(|pod| (pod.id, pod.status)));
        assert_eq!(left, [(theirs, PodStatus::Running)]);
    }

    #[tokio::test]
    async fn an_instant_cluster_keeps_the_contract_of_a_network() {
        let (cloud, suite) = runpod();
        cloud.add_secret("watchdog", &cloud.add_key(Permission::ReadWrite));
        let job =
            "gpu = 'h200:8'\nproviders.runpod = { cluster = true, watchdog_secret = 'watchdog' }";
        let others = Contract::ALL.iter().copied().filter(|it| *it != Contract::Network);

        let report = suite.job(job.parse().unwrap()).skip(others).check_provider().await.unwrap();
        assert!(report.kept.contains(&Contract::Network), "{report}");
        assert!(cloud.pods().is_empty());
    }

    #[tokio::test]
    async fn ssh_keeps_the_contracts() {
        let (cloud, suite) = runpod();
        let link = cloud.clone();
        // Silence takes a quarter of a minute to show, and `Ssh` has a test of its own for it.
        let cut = move || {
            [SshFault::Refuse, SshFault::Restore]
                .into_iter()
                .for_each(|fault| link.ssh_fault(fault))
        };

        let report = suite.cut_link_with(cut).check_transport().await.unwrap();
        assert_eq!(unchecked(&report), [], "{report}");
        assert!(cloud.pods().is_empty());
    }
}
