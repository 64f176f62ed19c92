//! Which ports a plugin gets, and for how long.

use super::*;

#[tokio::test]
async fn a_plugin_that_must_listen_is_rejected_without_a_grant() {
    let scene = Scene::new().await;
    let host = scene.host(json!({})).spawn();
    let ports = format!("{}-{}", scene.port(0), scene.port(3));
    host.wait_mention(&format!("the ports {ports}, which are not granted; pass --allow-listen ADDR:{ports}")).await;
    assert_eq!(host.wait_exit().await.code(), Some(1));
}

#[tokio::test]
async fn a_port_must_be_requested_and_granted_and_free() {
    let scene = Scene::new().await;
    let _holder = tokio::net::TcpListener::bind(("127.0.0.1", scene.port(1))).await.unwrap();
    let host = scene.host(json!({"ports": [scene.port(1), scene.port(3)]}));
    let host = host.args([allow_listen(&(scene.port(0)..=scene.port(2)))]).start().await;
    for (index, error) in [
        (0, "NotGranted: the manifest does not request port PORT"),
        (1, "PortInUse: 127.0.0.1:PORT is in use"),
        (3, "NotGranted: port PORT is not granted; pass --allow-listen"),
    ] {
        let key = scene.order(&format!("n{index}"), scene.port(index), json!({})).await;
        host.wait_error(&key, &error.replace("PORT", &scene.port(index).to_string())).await;
    }
    assert!(connect(scene.port(0)).await.is_err() && connect(scene.port(3)).await.is_err());

    let port = scene.open("granted", 2).await;
    let elsewhere = TcpStream::connect(("127.0.0.2", port)).await;
    assert!(elsewhere.is_err(), "it listens on more than the granted address");
}

#[tokio::test]
async fn an_optional_request_runs_without_a_grant() {
    let scene = Scene::new().await;
    let host = scene.host(json!({"optional": true})).start().await;
    host.wait_error(&scene.order("a", scene.port(0), json!({})).await, "NotGranted").await;
}

#[tokio::test]
async fn a_swap_closes_the_ports_that_are_no_longer_requested() {
    let scene = Scene::new().await;
    let host = scene.start(json!({})).await;
    let (dropped, kept) = (scene.open("a", 0).await, scene.open("b", 1).await);
    scene.reconfigure(&host, json!({"revision": "second", "ports": [kept, scene.port(3)]}));
    host.wait_log(json!({"message": "plugin swapped"})).await;
    assert!(connect(dropped).await.is_err());
    assert_eq!(echo(&exchange(kept, &post("/", "")).await)["revision"], "second");
}

#[tokio::test]
async fn a_start_that_fails_leaves_no_port_that_the_running_revision_did_not_request() {
    let scene = Scene::new().await;
    let (first, second) = (scene.port(0), scene.port(1));
    let host = scene.start(json!({"ports": [first, first], "startPort": first})).await;
    scene.reconfigure(
        &host,
        json!({"revision": "second", "ports": [second, second], "startPort": second, "startFails": true}),
    );
    host.wait_mention("as ordered").await;
    host.wait_log(json!({"message": "listening", "listener": format!("start-{second}")})).await;
    assert!(connect(second).await.is_err());
    assert_eq!(echo(&exchange(first, &post("/", "")).await)["revision"], "first");
}

#[tokio::test]
async fn a_listener_that_a_start_moves_stays_with_its_connections_unless_that_succeeds() {
    let scene = Scene::new().await;
    let (host, second) = (scene.start(json!({})).await, scene.port(1));
    // The name that `start` gives the second port.
    let name = format!("start-{second}");
    let first = scene.open(&name, 0).await;
    let mut follower = Follower::new(first).await;
    assert_eq!(follower.line().await.unwrap(), "first 0");

    scene.reconfigure(&host, json!({"revision": "second", "startPort": second, "startFails": true}));
    host.wait_mention("as ordered").await;
    assert!(connect(second).await.is_err());
    assert_eq!(echo(&exchange(first, &post("/publish", "kept")).await)["listener"], name);
    assert_eq!(follower.line().await.unwrap(), "first 1 kept");

    scene.reconfigure(&host, json!({"revision": "third", "startPort": second}));
    assert_eq!(follower.line().await, None);
}
