use std::time::Duration;

use overbrainer_core::Provider;
use overbrainer_testkit::conformance::{Breach, Contract, Suite, local};
use tempfile::TempDir;

/// For a fault that shows only as a timeout. No other check runs, so none can be the one that a
/// busy machine makes late.
pub fn hurried(suite: Suite, only: Contract) -> Suite {
    let others = Contract::ALL.iter().copied().filter(|contract| *contract != only);
    suite.patience(Duration::from_secs(2)).skip(others)
}

#[track_caller]
pub fn assert_names(breach: &Breach, contract: Contract, seen: &str) {
    let message = breach.to_string();
    assert_eq!(breach.contract, contract, "{message}");
    assert!(message.contains(&contract.to_string()) && message.contains(seen), "{message}");
}

/// The names of the pods that `local` really has in `folder`.
pub async fn pods_in(folder: &TempDir) -> Vec<String> {
    let pods = local(folder.path()).list().await.unwrap();
    pods.iter().map(|pod| pod.name.to_string()).collect()
}
