//! Each mistake shows in the plane's status, and the plane recovers once it is corrected.

use super::*;

/// Asserts that neither the plane nor the log has `secret` in it, and that no call trapped.
async fn assert_contained(host: &Host, plane: &Plane, secret: &str) {
    for text in [plane.get().await.to_string(), json!(host.logs(&json!({}))).to_string()] {
        assert!(!text.contains(secret), "{secret} is in {text}");
    }
    assert_eq!(host.metrics().await.sum("controller_runtime_reconcile_panics_total", &[]), Some(0.0));
}

#[tokio::test]
async fn scenario_05_bad_settings_stop_everything_until_they_are_fixed() {
    let scene = Scene::new().await;
    scene.home.delete(Kind::CONFIG_MAP, SETTINGS).await;
    let _host = scene.start().await;
    let plane = scene.plane(json!({})).await;
    plane.fails_with("ConfigMap kubeflex-system/kubeflex-config does not exist; create it").await;
    for (key, value) in [("externalPort", "abc"), ("isOpenShift", "yes")] {
        scene.configure(json!({key: value})).await;
        plane.fails_with(&format!("kubeflex-config: {key} is \"{value}\"; set it to")).await;
    }
    assert_eq!(plane.reaches("False", "False").await["metadata"]["finalizers"], json!([FINALIZER]));
    assert_eq!(scene.home.try_get(Kind::NAMESPACE, &plane.namespace).await, None);

    scene.configure(json!({"domain": "not a domain"})).await;
    plane.fails_with("correct the domain").await;
    scene.configure(json!({})).await;
    plane.installed().await;
}

#[tokio::test]
async fn a_name_that_leads_to_a_system_namespace_or_to_none_is_refused() {
    let scene = Scene::new().await;
    let host = scene.start().await;
    let system = "belongs to the system; create the ControlPlane under another name";
    for (name, problem) in [("kube", system), ("kubeflex", system), ("a.b", "without dots")] {
        let plane = scene.plane_named(name);
        plane.create(json!({})).await;
        plane.fails_with(problem).await;
    }
    assert!(host.writes(&scene.home).await.iter().all(|write| write.resource == "controlplanes"));
}

#[tokio::test]
async fn a_bad_kubeconfig_is_named_and_never_quoted() {
    let scene = Scene::new().await;
    let host = scene.start().await;
    let plane = scene.plane(json!({})).await;
    plane.installed().await;
    plane.report_replicas(1).await;
    for (key, text, problem) in [
        ("other", CLIENT_KEY.to_owned(), "vc-vcluster has no key \"config\""),
        ("config", format!("a: 1\nkey: *{CLIENT_KEY}"), "its YAML is malformed or too large at line 2"),
        ("config", format!("clusters: [{CLIENT_KEY}]"), "clusters[0].cluster is not a mapping"),
        ("config", "- ".repeat(100_000), "too large at line 1"),
    ] {
        plane.write_secret(key, &text).await;
        plane.fails_with(problem).await;
        assert_contained(&host, &plane, CLIENT_KEY).await;
    }
    plane.write_secret("config", &kubeconfig("https://outside.test").to_string()).await;
    plane.ready().await;
}

#[tokio::test]
async fn a_bad_template_is_pointed_at_and_stops_the_hook() {
    let scene = Scene::new().await;
    let host = scene.start().await;
    let plane =
        scene.plane_up(json!({"postCreateHook": "h", "postCreateHookVars": {"Long": "x".repeat(100_000)}})).await;
    let map = |key, value: &str| Kind::CONFIG_MAP.object(key, json!({"data": {"k": value}}));
    let secret = |fields| Kind::SECRET.object("s", fields);
    for (template, problem) in [
        (map("m", "{{.Typo}}"), ".data.k: the variable Typo is not defined; add it to"),
        (secret(json!({"stringData": {"k": "{{31337007"}})), ".stringData.k: the action at byte 0 is not supported"),
        (secret(json!({"stringData": {"k": 31337007}})), "in words that may quote the Secret"),
        (map("m", &"{{.Long}}".repeat(1000)), "the object grows past 3 MiB"),
        (json!({"apiVersion": "v1", "kind": "ConfigMap"}), "it has no name; set metadata.name"),
        (
            Kind::new("nowhere.test/v1", "Thing").object("t", json!({})),
            "the cluster serves no Thing in nowhere.test/v1",
        ),
        (map("default/m", ""), "does not match the namespace"),
        (Kind::new("v1", "LimitRange").object("l", json!({})), "extraRules"),
    ] {
        scene.hook(json!([map("before", ""), template, map("after", "")])).await;
        assert!(plane.fails_with(problem).await.starts_with("post create hook h: templates[1]: "));
        assert_contained(&host, &plane, "31337007").await;
    }
    assert!(plane.has(Kind::CONFIG_MAP, "before").await && !plane.has(Kind::CONFIG_MAP, "after").await);
    assert_includes(&plane.get().await, json!({"metadata": {"labels": null}, "status": {"postCreateHooks": null}}));

    scene.hook(json!([map("after", "")])).await;
    plane.ready().await;
}

#[tokio::test]
async fn a_stateful_set_that_is_anothers_or_gone_is_an_error() {
    let scene = Scene::new().await;
    let _host = scene.start().await;
    let (plane, other) = (scene.plane(json!({})).await, scene.plane(json!({"type": "k8s"})).await);
    plane.installed().await;
    let key = plane.key("vcluster");
    scene.home.patch(STATEFUL_SET, &key, json!({"metadata": {"ownerReferences": [other.reference().await]}})).await;
    plane.fails_with(&format!("already controlled by ControlPlane {}", other.name)).await;
    scene.home.delete(STATEFUL_SET, &key).await;
    plane.fails_with("does not exist; uninstall the Helm release").await;
    assert_eq!(plane.revisions().await, ["deployed"]);
}

#[tokio::test]
async fn a_chart_version_that_the_repository_lacks_is_named() {
    let scene = Scene::new().await;
    let _host = scene.start_with(json!({"chartVersion": "9.9.9"})).await;
    assert!(scene.plane(json!({})).await.fails_with("9.9.9").await.starts_with("installing the Helm release"));
}
