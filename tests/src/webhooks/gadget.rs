//! What a user sees of the Gadget plugin's webhooks, in whichever language it is written.

use std::path::Path;

use serde_json::{Value, json};

use crate::{Cluster, Host, Kind, includes, kubectl, run, temp_file};

/// The hub, in which Gadgets are stored.
pub const GADGET: Kind = Kind::new("example.kubegraft.io/v2", "Gadget");
/// The spoke.
pub const GADGET_V1: Kind = Kind::new("example.kubegraft.io/v1", "Gadget");
/// The name of their CRD.
pub const GADGET_CRD: &str = "gadgets.example.kubegraft.io";

/// Checks a component under `kubegraft run --install-crds`, which must leave no webhook behind.
pub async fn run_gadgets(component: &Path, config: Value) {
    let cluster = Cluster::dedicated().await;
    let host = Host::on(&cluster).module("gadget", component).config("gadget", config).args(["--install-crds"]);
    let host = host.start().await;
    check_gadgets(&cluster).await;

    assert!(host.stop().await.success());
    for kind in [super::MUTATING, super::VALIDATING] {
        assert_eq!(cluster.list(kind, None).await, Vec::<Value>::new());
    }
    let crd = cluster.get(Kind::CRD, GADGET_CRD).await;
    assert_eq!(crd["spec"]["conversion"], json!({"strategy": "None"}));
    assert_eq!([0, 1].map(|index| crd["spec"]["versions"][index]["served"].clone()), [false, true]);
}

/// Fails unless the API server defaults, validates and converts Gadgets as the plugin does with its default config.
pub async fn check_gadgets(cluster: &Cluster) {
    let namespace = cluster.namespace("gadgets").await;
    let key = |name: &str| format!("{namespace}/{name}");
    let note = "naïve 世界 🦀 \"quoted\" <a&b>";

    let metadata = json!({"labels": {"a": "b"}, "annotations": {"c": note}});
    let old = json!({"metadata": metadata, "spec": {"endpoint": "a.example", "note": note, "replicas": 0}});
    let created = cluster.create(GADGET_V1.object(&key("a"), old)).await;
    assert_eq!(created["spec"], json!({"endpoint": "a.example:8080", "note": note, "replicas": 0}));
    let stored = cluster.get(GADGET, &key("a")).await;
    assert_eq!(stored["spec"], json!({"host": "a.example", "port": 8080, "note": note, "replicas": 0}));
    assert!(includes(&stored["metadata"], &metadata), "{stored}");

    let child = json!({"spec": {"host": "[::1]", "port": 9090, "parent": "a", "protected": true}});
    assert_eq!(cluster.create(GADGET.object(&key("b"), child)).await["spec"]["replicas"], 1);
    let listed = cluster.list(GADGET_V1, Some(&namespace)).await;
    assert_eq!(Vec::from_iter(listed.iter().map(|it| &it["spec"]["endpoint"])), ["a.example:8080", "[::1]:9090"]);

    let bad = GADGET.object(&key("c"), json!({"spec": {"port": 0, "replicas": 11, "parent": "absent"}}));
    let Err(kube::Error::Api(status)) = cluster.try_create(&bad).await else { panic!("a bad Gadget was created") };
    assert_eq!((status.code, status.reason.as_str()), (422, "Invalid"));
    let causes = status.details.as_ref().map(|details| details.causes.clone()).unwrap_or_default();
    let mut causes = Vec::from_iter(causes.iter().map(|it| format!("{} {}: {}", it.reason, it.field, it.message)));
    causes.sort();
    let expected = [
        "FieldValueInvalid spec.port: must be from 1 to 65535",
        "FieldValueInvalid spec.replicas: must be from 0 to 10",
        "FieldValueNotFound spec.parent: there is no such Gadget",
        "FieldValueRequired spec.host: give a host",
    ];
    assert_eq!(causes, expected);

    let apply = async |object: Value| {
        let file = temp_file(object.to_string());
        run(kubectl(cluster).await.args(["apply", "--filename"]).arg(&file)).await
    };
    let warned = apply(GADGET.object(&key("d"), json!({"spec": {"host": "d", "port": 80}}))).await;
    assert_eq!((warned.code, warned.stderr.trim()), (0, "Warning: spec.port: ports below 1024 need privileges"));
    let moved = apply(GADGET_V1.object(&key("d"), json!({"spec": {"endpoint": "elsewhere:8080"}}))).await;
    assert!(moved.stderr.contains(r#"The Gadget "d" is invalid: spec.host: cannot change"#), "{moved:?}");

    let kept = run(kubectl(cluster).await.args(["delete", GADGET_CRD, "b", "--namespace", &namespace])).await;
    let denial = r#"admission webhook "validate.gadget.kubegraft.io" denied the request: it is protected"#;
    assert!(kept.stderr.contains(denial), "{kept:?}");
    cluster.patch(GADGET_V1, &key("b"), json!({"spec": {"protected": null}})).await;
    cluster.delete_and_wait(GADGET_V1, &key("b")).await;
}
