//! No request fails while everything behind the webhooks changes.

use std::{cell::RefCell, collections::BTreeSet, time::Duration};

use kubegraft_tests::{
    Host, Signal, component, eventually, eventually_within, json,
    webhooks::{GADGET, GADGET_V1},
};

use super::Scene;

const SWAPS: u16 = 50;

/// What the streams of requests have seen.
#[derive(Default)]
struct Seen {
    requests: usize,
    ports: BTreeSet<String>,
    certificates: BTreeSet<Vec<u8>>,
    bundles: Vec<String>,
}

#[tokio::test]
async fn no_request_fails_across_swaps_rotations_and_a_rolling_restart() {
    let scene = Scene::dedicated().await;
    let replica = || scene.replica().args(["--leader-elect", "--webhook-ca-lifetime=90s", "--log-level=info"]);
    scene.site.apply(scene.manifests(&component("gadget"), &json!({}), &[])).await;
    let old = [scene.start("gadget", replica()).await, scene.start("gadget", replica()).await];
    let seen = RefCell::new(Seen::default());

    let changes = async {
        for swap in 1..=SWAPS {
            let port = 9000 + swap;
            scene.site.edit("gadget", json!({"config": {"defaultPort": port}})).await;
            scene.site.wait_current("gadget").await;
            let is_seen = async || seen.borrow().ports.contains(&port.to_string()).then_some(()).ok_or(port);
            eventually("the new default", is_seen).await;
        }
        // The old CA alone, then both, and then the new one alone.
        let has_rotated = async || (seen.borrow().bundles.len() >= 3).then_some(()).ok_or("the first CA");
        eventually_within(Duration::from_secs(180), "the CA to rotate", has_rotated).await;
        let mut new = Vec::new();
        for host in &old {
            assert!(host.logs(&json!({"message": "the webhook server has a new certificate"})).len() > 3);
            new.push(replica().spawn());
            scene.service.add(new.last().unwrap()).await;
            stop_as_a_pod(&scene, host, &seen).await;
        }
        wait_for_requests(&seen).await;
        new
    };
    let new = tokio::select! {
        new = changes => new,
        () = create_and_read(&scene, "a", &seen) => unreachable!(),
        () = create_and_read(&scene, "b", &seen) => unreachable!(),
        () = shake_hands(&scene, &seen) => unreachable!(),
    };

    let Seen { requests, certificates, bundles, .. } = seen.take();
    eprintln!("{requests} requests, {} certificates, {} CA bundles", certificates.len(), bundles.len());
    assert!(!bundles[2].contains(bundles[0].trim()) && bundles[1].contains(bundles[2].trim()));
    assert!(certificates.len() >= 8);
    // The API server repeats some calls by itself, and that would hide a failure from its clients.
    let metrics = scene.cluster().metrics().await;
    let conversions = "apiserver_conversion_webhook_request_total";
    assert!(metrics.sum(conversions, &[("result", "success")]) > Some(requests as f64 / 2.0));
    assert_eq!(metrics.sum(conversions, &[("result", "failure")]), None);
    assert_eq!(metrics.sum("apiserver_admission_webhook_rejection_count", &[]), None);
    drop(new);
}

/// Kubernetes sends the signal first, and takes the pod out of the Service some time later.
async fn stop_as_a_pod(scene: &Scene, host: &Host, seen: &RefCell<Seen>) {
    host.signal(Signal::TERM);
    eventually("the replica to be unready", async || {
        (!host.passes_probe("/readyz").await).then_some(()).ok_or("ready")
    })
    .await;
    let before = seen.borrow().requests;
    eventually("a few requests", async || (seen.borrow().requests > before + 4).then_some(()).ok_or("none")).await;
    scene.service.remove(host).await;
    assert!(host.wait_exit().await.success());
}

async fn wait_for_requests(seen: &RefCell<Seen>) {
    let before = seen.borrow().requests;
    eventually("more requests", async || (seen.borrow().requests > before + 40).then_some(()).ok_or("too few")).await;
}

/// The harness panics at any request that fails. The pace leaves the machine to the other tests.
async fn create_and_read(scene: &Scene, stream: &str, seen: &RefCell<Seen>) {
    let mut pace = tokio::time::interval(Duration::from_millis(100));
    for number in 0.. {
        pace.tick().await;
        let key = scene.key(&format!("{stream}{number}"));
        let created = scene.cluster().create(GADGET_V1.object(&key, json!({"spec": {"endpoint": "a"}}))).await;
        let endpoint = created["spec"]["endpoint"].as_str().unwrap();
        assert_eq!(scene.cluster().get(GADGET_V1, &key).await["spec"]["endpoint"], endpoint);
        scene.cluster().delete(GADGET, &key).await;
        let mut seen = seen.borrow_mut();
        seen.requests += 3;
        seen.ports.insert(endpoint.strip_prefix("a:").unwrap().to_owned());
    }
}

/// The API server keeps its connections, and so would not notice a certificate that it does not trust.
async fn shake_hands(scene: &Scene, seen: &RefCell<Seen>) {
    let mut pace = tokio::time::interval(Duration::from_millis(250));
    loop {
        pace.tick().await;
        let (bundle, _) = scene.registration("gadget").await;
        let certificate = scene.connect(&bundle).await.unwrap().certificate;
        let mut seen = seen.borrow_mut();
        seen.certificates.insert(certificate);
        if seen.bundles.last() != Some(&bundle) {
            seen.bundles.push(bundle);
        }
    }
}
