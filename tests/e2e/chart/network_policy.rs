//! The NetworkPolicy, as a real API server stores it. Nothing here enforces it.

use kubegraft_tests::{Cluster, Value, json};

use super::{only, render};

async fn stored(values: Value) -> Value {
    let cluster = Cluster::home().await;
    let objects = render("kubegraft", &cluster.namespace("policy").await, &values).await;
    cluster.apply(only(&objects, "NetworkPolicy").clone()).await["spec"].clone()
}

fn tcp(port: impl Into<Value>) -> Value {
    json!({"protocol": "TCP", "port": port.into()})
}

#[tokio::test]
async fn there_is_none_unless_it_is_asked_for() {
    // The second is what `helm upgrade --reuse-values` leaves.
    for values in [json!({}), json!({"networkPolicy": null, "prometheusRule": null, "tracing": null})] {
        let objects = render("kubegraft", "home", &values).await;
        assert!(objects.iter().all(|object| object["kind"] != "NetworkPolicy" && object["kind"] != "PrometheusRule"));
    }
}

#[tokio::test]
async fn by_default_it_opens_only_the_hosts_own_ports() {
    let simulator = json!({"enabled": true, "config": {"host": "127.0.0.1"}});
    let spec = stored(json!({"networkPolicy": {"enabled": true}, "plugins": {"inmemory-cluster": simulator}})).await;
    assert_eq!(spec["policyTypes"], json!(["Ingress", "Egress"]));
    assert_eq!(
        spec["ingress"],
        json!([{"ports": [tcp("metrics")]}, {"ports": [tcp("probes")]}, {"ports": [tcp("webhooks")]}])
    );
    let dns = json!({"ports": [{"protocol": "UDP", "port": 53}, tcp(53)]});
    assert_eq!(spec["egress"], json!([dns, {"ports": [tcp(443), tcp(6443)]}]));
}

#[tokio::test]
async fn values_name_the_peers_and_listeners_get_their_ports() {
    let peers = |app: &str| json!([{"podSelector": {"matchLabels": {"app": app}}}]);
    let api_server = json!([{"ipBlock": {"cidr": "192.0.2.1/32"}}]);
    let extra = json!({"ports": [tcp(4318)]});
    let policy = json!({
        "enabled": true,
        "metricsFrom": peers("prometheus"),
        "webhooksFrom": api_server,
        "listenerPorts": [tcp(8443)],
        "listenersFrom": peers("client"),
        "dnsTo": peers("dns"),
        "apiServerPorts": [8443],
        "apiServerTo": api_server,
        "extraIngress": [extra],
        "extraEgress": [extra],
    });
    let listen = json!([
        {"bind": "127.0.0.1", "ports": {"min": 20000, "max": 20999}},
        {"bind": "0.0.0.0", "ports": {"min": 21000, "max": 24000}},
    ]);
    let simulator = json!({"enabled": true, "config": {"host": "127.0.0.1"}, "grants": {"listen": listen}});
    let spec = stored(json!({"networkPolicy": policy, "plugins": {"inmemory-cluster": simulator}})).await;

    let ingress = json!([
        {"ports": [tcp("metrics")], "from": peers("prometheus")},
        {"ports": [tcp("probes")]},
        {"ports": [tcp("webhooks")], "from": api_server},
        {"ports": [tcp(8443), {"protocol": "TCP", "port": 21000, "endPort": 24000}], "from": peers("client")},
        extra,
    ]);
    assert_eq!(spec["ingress"], ingress);
    let dns = json!({"ports": [{"protocol": "UDP", "port": 53}, tcp(53)], "to": peers("dns")});
    assert_eq!(spec["egress"], json!([dns, {"ports": [tcp(8443)], "to": api_server}, extra]));
}
