//! The parts of the SDK that only a real API server can judge.

mod go;
mod imports;

use std::time::SystemTime;

use kubegraft_tests::{Cluster, Endpoint, Fault, Host, Kind, Match, Proxy, Value, eventually, json};

const PROBE: Kind = Kind::new("sdk.test.kubegraft.io/v1", "Probe");
const PLAIN: Kind = Kind::new("sdk.test.kubegraft.io/v1", "Plain");

/// A namespace of its own, and in it the key of the Probe `a`.
struct Probes {
    cluster: Cluster,
    namespace: String,
    key: String,
}

impl Probes {
    async fn new() -> Self {
        let cluster = Cluster::home().await;
        cluster.install_crds("sdk-probe").await;
        let namespace = cluster.namespace("sdk").await;
        Self { key: format!("{namespace}/a"), cluster, namespace }
    }

    async fn host(&self, endpoint: &impl Endpoint) -> Host {
        Host::on(endpoint).plugin("sdk-probe").config("sdk-probe", json!({"namespace": self.namespace})).start().await
    }

    async fn create(&self, spec: Value) {
        self.cluster.create(PROBE.object(&self.key, json!({"spec": spec}))).await;
    }

    async fn run(&self, spec: Value) -> Host {
        self.create(spec).await;
        self.host(&self.cluster).await
    }

    async fn result(&self, key: &str) -> Value {
        self.cluster.wait_for(PROBE, key, |probe| !probe["status"]["result"].is_null()).await["status"]["result"].take()
    }
}

#[tokio::test]
async fn a_write_never_reaches_a_successor_of_the_same_name() {
    let writes = [("label", "patch", "probes"), ("status", "patch", "probes/status"), ("delete", "delete", "probes")];
    for (action, verb, resource) in writes {
        let probes @ Probes { cluster, key, .. } = &Probes::new().await;
        let proxy = Proxy::to(cluster).await;
        let stall = proxy.inject(Match::new(verb, resource), 1, Fault::Stall);
        let host = probes.host(&proxy).await;
        probes.create(json!({"action": action})).await;
        stall.wait_hits(1).await;

        cluster.delete(PROBE, key).await;
        probes.create(json!({"action": "none"})).await;
        let successor = cluster.get(PROBE, key).await;
        drop(stall);
        host.wait_error(key, "").await;
        assert_eq!(cluster.get(PROBE, key).await, successor, "{action}");
    }
}

#[tokio::test]
async fn a_typed_edit_keeps_unknown_fields_and_big_integers() {
    const BIG: i64 = 9_007_199_254_740_993;
    for action in ["patch", "update"] {
        let probes @ Probes { cluster, key, .. } = &Probes::new().await;
        let spec =
            |number| json!({"action": action, "extra": BIG, "items": [{"name": "a", "number": number, "extra": BIG}]});
        let host = probes.run(spec(BIG - 1)).await;
        assert_eq!(probes.result(key).await, json!([BIG]));
        assert_eq!(cluster.get(PROBE, key).await["spec"], spec(BIG));
        host.reconcile_again(cluster, PROBE, key).await;
        assert_eq!(host.write_verbs(cluster).await, [format!("{action} probes"), format!("{action} probes/status")]);
    }
}

#[tokio::test]
async fn an_apply_is_sent_only_for_a_changed_value_or_a_dropped_field() {
    let probes @ Probes { cluster, key, .. } = &Probes::new().await;
    let host = probes.run(json!({"action": "apply", "data": {"a": "1", "b": "2"}})).await;
    let applies = async || host.writes(cluster).await.iter().filter(|write| write.is("patch", "secrets")).count();
    probes.result(key).await;
    cluster.patch(Kind::SECRET, key, json!({"stringData": {"other": "3"}})).await;
    host.reconcile_again(cluster, PROBE, key).await;
    assert_eq!(applies().await, 1);

    for (edit, data) in [
        (json!({"a": "2"}), json!({"a": "Mg==", "b": "Mg==", "other": "Mw=="})),
        (json!({"b": null}), json!({"a": "Mg==", "other": "Mw=="})),
    ] {
        cluster.patch(PROBE, key, json!({"spec": {"data": edit}})).await;
        let secret = cluster.wait_for(Kind::SECRET, key, |secret| secret["data"] == data).await;
        assert_eq!(secret["metadata"]["annotations"].as_object().unwrap().len(), 1);
    }
    host.reconcile_again(cluster, PROBE, key).await;
    assert_eq!(applies().await, 3);
}

#[tokio::test]
async fn without_a_status_subresource_a_patch_carries_the_status() {
    let probes @ Probes { cluster, key, .. } = &Probes::new().await;
    cluster.create(PLAIN.object(key, json!({}))).await;
    let _host = probes.run(json!({"action": "plain"})).await;
    assert!(probes.result(key).await.as_str().unwrap().contains("has no subresource \"status\""));
    assert_eq!(cluster.get(PLAIN, key).await["status"], json!({"phase": "Up"}));
}

#[tokio::test]
async fn a_list_follows_its_pages() {
    let probes @ Probes { cluster, namespace, key } = &Probes::new().await;
    let names = ["a", "b", "c", "d", "e"];
    for name in names {
        let labelled = json!({"metadata": {"labels": {"probe": "yes"}}});
        cluster.create(Kind::CONFIG_MAP.object(&format!("{namespace}/{name}"), labelled)).await;
    }
    let host = probes.run(json!({"action": "list"})).await;
    assert_eq!(probes.result(key).await, json!({"cached": names, "live": names}));
    assert!(host.requests(cluster).await.iter().any(|request| request.query("continue").is_some()));
}

#[tokio::test]
async fn a_subresource_takes_a_body_of_another_kind() {
    let probes @ Probes { cluster, key, .. } = &Probes::new().await;
    cluster.create(Kind::SERVICE_ACCOUNT.object(key, json!({}))).await;
    let _host = probes.run(json!({"action": "token"})).await;
    assert_eq!(probes.result(key).await, 3, "a JWT has three parts");
}

#[tokio::test]
async fn a_panic_is_logged_with_its_message_and_place() {
    let probes @ Probes { key, .. } = &Probes::new().await;
    let host = probes.run(json!({"action": "panic"})).await;
    let line = host.wait_log_containing(json!({"key": key}), "message", &format!("{key} asked for it")).await;
    assert!(line["message"].as_str().unwrap().starts_with("panicked at tests/guests/sdk-probe/src/lib.rs:"), "{line}");
}

#[tokio::test]
async fn a_decoding_error_names_the_field_and_not_its_value() {
    let probes @ Probes { key, .. } = &Probes::new().await;
    let host = probes.run(json!({"items": [{"name": "a", "number": "hunter2"}]})).await;
    let error = host.wait_error(key, "decoding").await;
    assert_eq!(error, format!("decoding Probe \"{key}\": spec.items[0].number: expected i64"));
    assert!(!Value::from(host.logs(&json!({}))).to_string().contains("hunter2"));
}

#[tokio::test]
async fn a_terminal_error_is_not_retried_while_a_requeue_is() {
    let probes @ Probes { cluster, namespace, key } = &Probes::new().await;
    let host = probes.run(json!({"action": "terminal"})).await;
    assert_eq!(host.wait_error(key, "cause").await, "a: b: cause");
    let repeating = format!("{namespace}/b");
    cluster.create(PROBE.object(&repeating, json!({"spec": {"action": "requeue"}}))).await;
    host.wait_logs(json!({"message": "reconciled", "key": repeating}), 5).await;
    assert_eq!(host.passes(key), 1);
}

#[tokio::test]
async fn concurrent_updates_of_state_lose_nothing() {
    let probes @ Probes { cluster, namespace, .. } = &Probes::new().await;
    let keys: Vec<_> = (0..24).map(|index| format!("{namespace}/p{index}")).collect();
    for key in &keys {
        cluster.create(PROBE.object(key, json!({"spec": {"action": "count"}}))).await;
    }
    let _host = probes.host(cluster).await;
    let mut tickets = Vec::new();
    for key in &keys {
        tickets.push(probes.result(key).await.as_u64().unwrap());
    }
    tickets.sort_unstable();
    assert_eq!(tickets, Vec::from_iter(1..=24));
}

#[tokio::test]
async fn logs_events_metrics_clocks_and_randomness_reach_the_host() {
    let probes @ Probes { cluster, namespace, key } = &Probes::new().await;
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let before = now();
    let host = probes.run(json!({"action": "report"})).await;

    let result = probes.result(key).await;
    assert!((before..=now()).contains(&result["second"].as_u64().unwrap()), "{result}");
    assert!(result["ticked"] == true && result["distinct"] == true && result["namespace"] == "default", "{result}");
    assert!(result["zeros"].as_u64().unwrap() < 200, "about 39 of 10,000 random bytes are zero: {result}");

    let line = host.wait_log(json!({"message": "reporting", "key": key})).await;
    assert!(line.to_string().contains("answer") && line.to_string().contains("42"), "{line}");
    assert_eq!(host.metrics().await.sum("kubegraft_plugin_reports_total", &[("probe", "a")]), Some(2.0));
    let event =
        eventually("an Event", async || cluster.list(Kind::EVENT, Some(namespace)).await.pop().ok_or("none")).await;
    assert_eq!([&event["type"], &event["reason"], &event["message"]], ["Warning", "Probed", "as asked"]);
    assert_eq!(event["involvedObject"]["uid"], cluster.get(PROBE, key).await["metadata"]["uid"]);
}

#[tokio::test]
async fn an_unknown_config_key_is_refused() {
    let cluster = Cluster::home().await;
    let config = json!({"namespace": "default", "namespase": "default"});
    let host = Host::on(&cluster).plugin("sdk-probe").config("sdk-probe", config).spawn();
    host.wait_mention("unknown key `namespase`").await;
}
