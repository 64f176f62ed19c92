//! Faults that only a minute or more can show.

use std::{fs, time::Duration};

use kubegraft_tests::{Cluster, Fault, Host, Kind, Match, Proxy, eventually_within, json, read_yaml};

use crate::WIDGET;

const MINUTES: Duration = Duration::from_secs(240);

async fn widgets() -> (Cluster, Proxy) {
    let cluster = Cluster::dedicated().await;
    cluster.install_crds("widget").await;
    (cluster.clone(), Proxy::to(&cluster).await)
}

async fn create_and_wait(cluster: &Cluster, key: &str) {
    cluster.create(WIDGET.object(key, json!({"spec": {}}))).await;
    eventually_within(MINUTES, "its ConfigMap", async || cluster.try_get(Kind::CONFIG_MAP, key).await.ok_or("none"))
        .await;
}

#[tokio::test]
async fn a_list_and_a_watch_that_fall_silent_are_given_up() {
    let (cluster, proxy) = widgets().await;
    let silence = proxy.inject(Match::new("list", "widgets"), 1, Fault::Stall);
    let _host = Host::on(&proxy).plugin("widget").spawn();
    create_and_wait(&cluster, "default/a").await;
    assert_eq!(silence.hits(), 1);

    let (watch, _silence) = (Match::new("watch", "widgets"), proxy.hold_watches("widgets"));
    let before = proxy.requests(&watch).len();
    let reopened = async || (proxy.requests(&watch).len() > before).then_some(()).ok_or("the silent one");
    eventually_within(MINUTES, "a new watch", reopened).await;
}

#[tokio::test]
async fn a_rotated_token_is_picked_up() {
    let (cluster, proxy) = widgets().await;
    let dir = tempfile::tempdir().unwrap();
    let (token, path) = (dir.path().join("token"), dir.path().join("kubeconfig"));
    let mut kubeconfig = read_yaml(proxy.kubeconfig()).remove(0);
    kubeconfig["users"][0]["user"] = json!({"tokenFile": token});
    fs::write(&path, kubeconfig.to_string()).unwrap();
    fs::write(&token, "first").unwrap();
    let _host = Host::on(&path).plugin("widget").start().await;

    fs::write(&token, "second").unwrap();
    let mut edits = 0;
    eventually_within(MINUTES, "a write with the new token", async || {
        edits += 1;
        create_and_wait(&cluster, &format!("default/w{edits}")).await;
        let sent = proxy.requests(&Match::new("create", "configmaps")).pop().unwrap().headers["authorization"].clone();
        (sent == "Bearer second").then_some(()).ok_or(format!("{sent:?}"))
    })
    .await;
}
