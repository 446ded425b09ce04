//! What a user must be allowed, and which clusters are asked at all.

use std::fs;
use std::net::TcpListener;
use std::time::Duration;

use overbrainer_core::{CreateError, JobSpec, Needs, PodRequest, Provider, ProviderConfig};
use overbrainer_kube::Kubernetes;
use serde_json::json;

use crate::cluster::{CLUSTER, User, neighbour};
use crate::support::GATE;

/// The Role and then the ClusterRole of the manual.
fn documented_roles() -> [&'static str; 2] {
    let manual = include_str!("../../../docs/kubernetes.md");
    let block = manual.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    block.split_once("---\n").unwrap().into()
}

/// Makes the user a service account that has the documented Role, and nothing else.
fn demote(user: &User) {
    user.create(&documented_roles()[0]);
    user.kubectl("create serviceaccount user");
    user.kubectl(&format!(
        "create rolebinding user --role overbrainer --serviceaccount {}:user",
        user.namespace
    ));
    let token = user.kubectl("create token user");
    user.configure(|config| config["users"][0]["user"] = json!({"token": token.trim()}));
}

#[test]
fn the_documented_roles_are_enough_even_under_the_restricted_policy() {
    let user = User::new("gpu = 'A40'\n[providers.kubernetes]\nrun_as_user = 1000", "id -u > user");
    user.kubectl(&format!(
        "label namespace {} pod-security.kubernetes.io/enforce=restricted",
        user.namespace
    ));
    user.create(&documented_roles()[1]);
    user.kubectl(&format!(
        "create clusterrolebinding user --clusterrole overbrainer --serviceaccount {}:user",
        user.namespace
    ));
    demote(&user);
    user.run("run").exited(0);
    assert_eq!(user.result("user"), "1000\n");
    let info = user.run("info --json").exited(0).json();
    let node =
        info["nodes"].as_array().unwrap().iter().find(|node| node["name"] == "node").unwrap();
    assert!(node["available"]["cpus"].is_number(), "{node}");
    user.assert_nothing_is_left();
}

#[test]
fn a_user_who_may_not_see_nodes_runs_on_any_and_one_who_may_not_delete_on_none() {
    let user = User::new("", "echo ran > result");
    demote(&user);
    user.run("run --gpu A40").exited(2).said("`node_selector`");
    user.run("run --gpu any").exited(0);
    assert_eq!(user.result("result"), "ran\n");
    assert!(user.run("info").exited(0).stdout.contains("The nodes at kubernetes are unknown"));

    let less =
        json!([{"op": "replace", "path": "/rules/0/verbs", "value": ["create", "get", "list"]}]);
    user.kubectl(&format!("patch role overbrainer --type json -p '{less}'"));
    user.run("run").exited(125).said("delete pods");
    user.assert_nothing_is_left();
}

#[test]
fn a_cluster_that_was_never_used_is_not_asked_and_no_login_is_run() {
    let (user, server) = (User::new("", "true"), TcpListener::bind("127.0.0.1:0").unwrap());
    user.configure(|config| {
        config["clusters"][0]["cluster"]["server"] = format!("https://{}", server.local_addr().unwrap()).into();
        config["users"][0]["user"] = json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1",
            "command": "touch", "args": [user.path("logged-in")]}});
    });
    fs::remove_file(user.path("project/overbrainer.toml")).unwrap();
    for command in ["gc", "pod ls", "info", "doctor"] {
        let said = user.run(command).to_string();
        assert!(!said.to_lowercase().contains("kubernetes"), "{said}");
    }
    server.set_nonblocking(true).unwrap();
    assert!(server.accept().is_err() && !user.path("logged-in").exists());

    user.write("home/config.toml", "[providers.kubernetes]\ncontext = 'test'");
    user.run("gc").exited(125).said("no login");
    assert!(user.path("logged-in").exists());
}

#[test]
fn a_pod_is_never_taken_for_gone_and_is_found_without_the_store() {
    let user = User::new("", GATE);
    user.start("run").kill();
    let kubeconfig = fs::read(user.path(".kube/config")).unwrap();
    user.configure(|config| {
        config["clusters"][0]["cluster"]["server"] = "https://127.0.0.1:1".into()
    });
    user.run("gc").exited(125).said("another cluster");
    assert_eq!(user.run("status job --json").json()["open"], true);

    user.write(".kube/config", kubeconfig);
    fs::remove_dir_all(user.path("home")).unwrap();
    user.write(
        "home/config.toml",
        format!("[providers.kubernetes]\nnamespace = '{}'", user.namespace),
    );
    user.create(&neighbour("nowhere", json!({})));
    user.run("gc").exited(0).said("gc --force");
    user.run("gc --force").exited(0);
    assert_eq!(user.remains(), ["neighbour"]);
}

#[tokio::test]
async fn a_strangers_pod_of_our_name_is_left_alone_and_what_the_cluster_cannot_do_is_refused() {
    let user = User::new("", "true");
    let config = ProviderConfig::new(user.path("config.toml"), "kubernetes");
    let cluster =
        Kubernetes::new(&user.path("home"), config).with_kubeconfig(user.path(".kube/config"));
    let needs = Needs::from(&JobSpec::load(user.path("project/overbrainer.toml")).unwrap());
    let offer = cluster.offers(&needs).await.unwrap().remove(0);
    let request =
        |name: &str| PodRequest::new(name.into(), "run:secret".into(), offer.clone(), "sleep 60");

    user.create(&neighbour("nowhere", json!({})));
    assert_eq!(
        cluster.create(&request("neighbour")).await,
        Err(CreateError::NameTaken("a pod".into()))
    );
    assert_eq!(
        cluster
            .list()
            .await
            .unwrap()
            .iter()
            .find(|pod| !matches!(pod.state, overbrainer_core::PodState::Dead(_))),
        None
    );

    let (mut timed, hour) = (request("timed"), Duration::from_secs(3600));
    timed.backstop = Some(hour);
    let id = cluster.create(&timed).await.unwrap().id;
    assert!(
        cluster.postpone(&id, hour / 2).await.is_ok()
            && cluster.postpone(&id, hour * 2).await.is_err()
    );
    cluster.delete(&id).await.unwrap();

    user.kubectl("create quota full --hard pods=1");
    CLUSTER
        .kubectl(
            &format!(
                "-n {} wait quota full --for jsonpath={{.status.used.pods}}=1 --timeout 100s",
                user.namespace
            ),
            "",
        )
        .unwrap();
    let refusal = cluster.create(&request("another")).await;
    assert!(
        matches!(&refusal, Err(CreateError::NoCapacity(why)) if why.contains("quota")),
        "{refusal:?}"
    );
    assert!(crate::support::wait_until(|| user.remains() == ["neighbour"]));
}
