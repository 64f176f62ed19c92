//! A webhook gets only what is granted and lies in the plugin's namespaces, and never what the host needs.

use kubegraft_tests::{
    Kind, Value, component, eventually, json, kubegraft, output_for, output_of,
    webhooks::{MUTATING, VALIDATING},
};

use super::{MAP, Scene, assert_contains, manifest};

#[tokio::test]
async fn a_configuration_that_is_too_wide_shows_the_plugin_no_more() {
    let scene = Scene::shared().await;
    let (cluster, other) = (scene.cluster(), scene.cluster().namespace("outside").await);
    let both = format!("kubernetes.io/metadata.name in ({}, {other})", scene.namespace);
    let tag = scene.webhook("tag", json!({"namespaceSelector": both}));
    let config = json!({"tag": "first", "manifest": manifest(json!({"webhooks": [tag]}))});
    let host = scene.start_probe(&config, &["--namespaces", &scene.namespace]).await;
    let tag_of = async |kind: Kind<'_>, key: &str| {
        cluster.create(kind.object(key, json!({}))).await["metadata"]["annotations"]["tag"].take()
    };
    assert_eq!(scene.tag_of("a").await, "first");
    assert_eq!(tag_of(MAP, &format!("{other}/a")).await, Value::Null);

    let name = scene.configuration("probe");
    let mut webhooks = cluster.get(MUTATING, &name).await["webhooks"].take();
    let selected = json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": [scene.namespace, other]});
    webhooks[0]["namespaceSelector"] = json!({"matchExpressions": [selected]});
    webhooks[0]["rules"][0]["resources"] = json!(["configmaps", "secrets"]);
    cluster.patch(MUTATING, &name, json!({"webhooks": webhooks})).await;
    let (mut number, calls) = (0, "apiserver_admission_webhook_request_total");
    let sent = async || cluster.metrics().await.sum(calls, &[("name", "tag.probe.kubegraft.io")]);
    eventually("the API server to send more", async || {
        number += 1;
        let before = sent().await;
        assert_eq!(tag_of(MAP, &format!("{other}/b{number}")).await, Value::Null);
        assert_eq!(tag_of(Kind::SECRET, &scene.key(&format!("b{number}"))).await, Value::Null);
        (sent().await >= before.map(|before| before + 2.0)).then_some(()).ok_or("no call")
    })
    .await;
    assert_eq!(host.logs(&json!({"message": "webhook answered"})).len(), 1);
}

#[tokio::test]
async fn a_webhook_needs_its_grant_and_loses_it_at_once() {
    let scene = Scene::shared().await;
    let _host = scene.start_probe(&scene.probe_config(json!({})), &[]).await;
    assert_eq!(scene.tag_of("a").await, "first");

    scene.site.edit("probe", json!({"grants": {"webhooks": {"mutate": null}}})).await;
    let refusal = scene.site.wait_reason("probe", "UpToDate", "NotGranted").await;
    assert_eq!(refusal["message"], "it asks to mutate configmaps; add that to spec.grants.webhooks.mutate");
    assert_eq!(scene.tag_of("b").await, Value::Null);
    assert_contains(&scene.create("c", "deny").await.unwrap_err(), "denied the request");
}

#[tokio::test]
async fn a_namespace_is_intercepted_from_the_moment_that_it_is_selected() {
    let scene = Scene::shared().await;
    let selector = format!("admitted-by={}", scene.site.namespace);
    let check = scene.webhook("check", json!({"namespaceSelector": ""}));
    let config = json!({"manifest": manifest(json!({"webhooks": [check]}))});
    let _host = scene.start_probe(&config, &["--namespace-selector", &selector]).await;
    scene.create("before", "deny").await.unwrap();
    for number in 0..10 {
        let name = format!("{}-{number}", scene.namespace);
        let labelled = json!({"metadata": {"labels": {"admitted-by": scene.site.namespace}}});
        scene.cluster().create(Kind::NAMESPACE.object(&name, labelled)).await;
        let map = MAP.object(&format!("{name}/a"), json!({"metadata": {"annotations": {"do": "deny"}}}));
        assert!(scene.cluster().try_create(&map).await.is_err());
    }
}

#[tokio::test]
async fn a_webhook_on_everything_does_not_keep_the_host_from_starting_or_removing_it() {
    let scene = Scene::dedicated().await;
    let cluster = scene.cluster();
    let rules = json!([{"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*/*"], "operations": ["*"]}]);
    let all = scene.webhook("check", json!({"rules": rules, "namespaceSelector": ""}));
    let config = json!({"do": "deny", "manifest": manifest(json!({"webhooks": [all]}))});
    scene.apply_probe(&config, &[]).await;
    let mut number = 0;
    eventually("the webhook to block requests", async || {
        number += 1;
        scene.create(&format!("a{number}"), "allow").await.err().ok_or("it was created")
    })
    .await;

    // No replica answers yet.
    scene.apply_probe(&config, &[]).await;
    cluster.create(MAP.object(&scene.site.key("own"), json!({}))).await;
    cluster.create(MAP.object("kube-system/own", json!({}))).await;
    let _host = scene.start("probe", scene.replica().args(["--leader-elect"])).await;
    assert_contains(&scene.create("b", "allow").await.unwrap_err(), "denied the request");
    assert!(cluster.try_create(&Kind::NAMESPACE.object("new", json!({}))).await.is_err());

    cluster.delete_and_wait(Kind::PLUGIN, &scene.site.key("probe")).await;
    assert_eq!(cluster.list(VALIDATING, None).await, Vec::<Value>::new());
    eventually("the webhook to go", async || scene.create("c", "allow").await).await;
}

#[test]
fn a_review_shows_what_is_intercepted() {
    let shown = output_of(kubegraft().arg("inspect").arg(component("gadget"))).unwrap();
    for line in [
        "CREATE, UPDATE of gadgets.example.kubegraft.io as v2, which its webhook default may change or deny; \
         with no answer in 10s, the request fails",
        "every Gadget.example.kubegraft.io, which it converts between",
    ] {
        assert_contains(&shown, line);
    }
    let confined = output_of(kubegraft().arg("manifests").arg(component("gadget")).arg("--namespaces=a")).unwrap_err();
    assert_contains(&confined, "would show it the objects of every namespace");

    let rules = json!([{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["*"], "operations": ["CREATE"]}]);
    let config =
        json!({"manifest": manifest(json!({"webhooks": [{"name": "a", "type": "Mutating", "rules": rules}]}))});
    let shown = output_for(kubegraft().arg("inspect").arg(component("webhook-probe")), "--config", &config).unwrap();
    assert_contains(&shown, "its webhook a is shown the Secrets that are written");
    assert_contains(&shown, "it can run pods");
}
