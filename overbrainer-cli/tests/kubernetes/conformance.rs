//! The contracts that every provider and transport keeps.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;

use overbrainer_core::{JobSpec, ProviderConfig};
use overbrainer_kube::Kubernetes;
use overbrainer_testkit::conformance::{Contract, Report, Suite};

use crate::cluster::{PYTHON, User};

fn suite(user: &User) -> Suite {
    let config = ProviderConfig::new(user.path("config.toml"), "kubernetes");
    let cluster =
        Kubernetes::new(&user.path("home"), config).with_kubeconfig(user.path(".kube/config"));
    let job = JobSpec::load(user.path("project/overbrainer.toml")).unwrap();
    Suite::new("kubernetes", cluster.clone(), cluster).job(job)
}

fn unchecked(report: Report) -> Vec<Contract> {
    report.unchecked.into_keys().collect()
}

/// Puts a relay before the API server, and returns what silences its open connections.
fn fragile_link(user: &User) -> impl Fn() + Send + Sync + use<> {
    let (listener, cuts) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicU32::new(0)));
    let mut server = String::new();
    user.configure(|config| {
        let url = &mut config["clusters"][0]["cluster"]["server"];
        server = url.as_str().unwrap().replace("https://", "");
        *url = format!("https://{}", listener.local_addr().unwrap()).into();
    });
    let copy = |mut from: TcpStream, mut to: TcpStream, cuts: Arc<AtomicU32>| {
        let (born, mut buffer) = (cuts.load(SeqCst), vec![0; 1 << 16]);
        to.set_nodelay(true).unwrap();
        thread::spawn(move || {
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                if cuts.load(SeqCst) == born && to.write_all(&buffer[..length]).is_err() {
                    break;
                }
            }
            if cuts.load(SeqCst) == born {
                let _ = to.shutdown(Shutdown::Write);
            }
        });
    };
    let count = cuts.clone();
    thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let far = TcpStream::connect(&server).unwrap();
            copy(near.try_clone().unwrap(), far.try_clone().unwrap(), cuts.clone());
            copy(far, near, cuts.clone());
        }
    });
    move || _ = count.fetch_add(1, SeqCst)
}

#[tokio::test]
async fn the_provider_keeps_its_contracts() {
    let user = User::new("", "true");
    // A made-up id names no cluster.
    assert_eq!(unchecked(suite(&user).check_provider().await.unwrap()), [Contract::UnknownPod]);
    user.assert_nothing_is_left();
}

#[tokio::test]
async fn the_transport_keeps_its_contracts() {
    let user = User::new(PYTHON, "true");
    let cut = fragile_link(&user);
    assert_eq!(unchecked(suite(&user).cut_link_with(cut).check_transport().await.unwrap()), []);
    user.assert_nothing_is_left();
}

#[tokio::test]
async fn the_mesh_works_with_nothing_but_busybox() {
    let (user, others) =
        (User::new("", "true"), Contract::ALL.iter().filter(|it| **it != Contract::Mesh));
    let report = suite(&user).skip(others.copied()).check_transport().await.unwrap();
    assert!(report.kept.contains(&Contract::Mesh), "{report}");
}
