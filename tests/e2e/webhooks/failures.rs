//! What a client sees when a webhook goes wrong, or when the rest of its plugin does.

use kubegraft_tests::{Kind, eventually, json};

use super::{MAP, Scene, assert_contains, manifest};

#[tokio::test]
async fn a_failure_follows_the_failure_policy_and_names_the_plugin() {
    let scene = Scene::shared().await;
    let selected = |policy: &str| {
        let fields = json!({"failurePolicy": policy, "timeout": "2s", "objectSelector": format!("policy={policy}")});
        scene.webhook(&policy.to_lowercase(), fields)
    };
    let rule = json!({"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create"]});
    let manifest = manifest(json!({"webhooks": [selected("Fail"), selected("Ignore")], "rules": [rule]}));
    let host = scene.start_probe(&json!({"manifest": manifest}), &[]).await;
    let create = async |policy: &str, action: &str| {
        let metadata = json!({"labels": {"policy": policy}, "annotations": {"do": action}});
        let map = MAP.object(&scene.key(&format!("{}-{action}", policy.to_lowercase())), json!({"metadata": metadata}));
        scene.cluster().try_create(&map).await.map_err(super::message_of)
    };

    for (action, cause) in [
        ("trap", "the plugin trapped"),
        ("error", "it has its reasons"),
        ("hang", "it did not answer within"),
        ("garbage", "its answer is invalid: allowed"),
        ("state", "a webhook cannot use `state`"),
    ] {
        let message = create("Fail", action).await.unwrap_err();
        assert_contains(&message, r#"failed calling webhook "fail.probe.kubegraft.io""#);
        // On a busy machine, the API server may give up first.
        if action != "hang" || !message.contains("deadline exceeded") {
            assert_contains(&message, "the kubegraft plugin probe failed: ");
            assert_contains(&message, cause);
        }
        create("Ignore", action).await.unwrap();
    }
    host.wait_log_containing(
        json!({"message": "webhook failed", "plugin": "probe", "webhook": "ignore"}),
        "error",
        "trapped",
    )
    .await;
    assert_contains(&create("Ignore", "deny").await.unwrap_err(), "denied the request");
    // An instance is made ahead of each, and is never used twice.
    for _ in 0..3 {
        assert_contains(&create("Fail", "count").await.unwrap_err(), "call 1 of this instance");
        eventually("an instance for the next request", async || {
            let idle = host.metrics().await.sum("kubegraft_memory_bytes", &[("use", "idle_instances")]);
            idle.filter(|bytes| *bytes > 0.0).ok_or("there is none")
        })
        .await;
    }
    assert_contains(&create("Fail", "write").await.unwrap_err(), "a webhook can only read");
    assert_eq!(scene.cluster().try_get(MAP, &scene.key("written")).await, None);
    create("Other", "deny").await.unwrap();
    scene.site.wait_reason("probe", "Degraded", "WebhookFailing").await;

    let (metrics, webhook) = (host.metrics().await, ("webhook", "/admit/probe/fail"));
    let requests = |code| metrics.sum("controller_runtime_webhook_requests_total", &[webhook, ("code", code)]);
    assert_eq!([requests("200"), requests("500")], [Some(4.0), Some(5.0)]);
    assert_eq!(metrics.sum("controller_runtime_webhook_latency_seconds_count", &[webhook]), Some(9.0));
    assert_eq!(metrics.sum("controller_runtime_webhook_requests_in_flight", &[webhook]), Some(0.0));
    assert_eq!(metrics.sum("controller_runtime_webhook_panics_total", &[webhook]), Some(2.0));
    assert!(metrics.sum("kubegraft_webhook_certificate_expiry_timestamp_seconds", &[]).is_some());
}

#[tokio::test]
async fn neither_stuck_reconciles_nor_a_stuck_start_delay_a_webhook() {
    let scene = Scene::shared().await;
    // There are more of them than the plugin, or the whole host, has calls.
    for number in 0..16 {
        scene.cluster().create(Kind::SECRET.object(&scene.key(&format!("s{number}")), json!({}))).await;
    }
    let primary = json!({"apiVersion": "v1", "kind": "Secret", "namespace": scene.namespace});
    let rule =
        json!({"namespace": scene.namespace, "apiGroups": [""], "resources": ["secrets"], "verbs": ["list", "watch"]});
    let config = |start: bool| {
        let manifest = manifest(json!({
            "webhooks": [scene.webhook("tag", json!({}))],
            "controllers": [{"name": "stuck", "primary": primary, "workers": 16}],
            "rules": [rule],
            "limits": {"cpuTime": "10m", "timeout": "10m"},
            "start": start,
        }));
        json!({"tag": "first", "manifest": manifest})
    };
    for (start, stuck, count) in [(true, "start is stuck", 1), (false, "reconcile is stuck", 8)] {
        scene.apply_probe(&config(start), &[]).await;
        let host = scene.replica().args(["--max-calls=16"]).spawn();
        scene.service.add(&host).await;
        host.wait_logs(json!({"message": stuck}), count).await;
        assert_eq!(scene.tag_of(&format!("during-{start}")).await, "first");
        scene.service.remove(&host).await;
    }
}

#[tokio::test]
async fn no_secret_reaches_a_client_a_log_or_the_history() {
    let scene = Scene::shared().await;
    let (secret, encoded) = ("hunter2-hunter2", "aHVudGVyMi1odW50ZXIy");
    scene.cluster().create(Kind::SECRET.object(&scene.key("s"), json!({"stringData": {"k": secret}}))).await;
    let rules =
        json!([{"apiGroups": [""], "apiVersions": ["v1"], "kinds": ["ConfigMap", "Secret"], "operations": ["CREATE"]}]);
    let rule = json!({"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]});
    let manifest = manifest(json!({"webhooks": [scene.webhook("check", json!({"rules": rules}))], "rules": [rule]}));
    let host = scene.start_probe(&json!({"manifest": manifest}), &["--set=record=All"]).await;

    let mut shown = scene.create("reads", "read").await.unwrap_err();
    let denied = json!({"metadata": {"annotations": {"do": "deny"}}, "stringData": {"k": secret}});
    shown += &super::message_of(
        scene.cluster().try_create(&Kind::SECRET.object(&scene.key("t"), denied)).await.unwrap_err(),
    );
    assert_eq!(shown.matches("denied the request").count(), 2, "{shown}");
    let trace = tempfile::NamedTempFile::new().unwrap();
    for object in ["configmap/reads", "secret/t"] {
        shown +=
            &kubegraft_tests::succeed(scene.site.why(&scene.namespace, object).arg("--save-trace").arg(trace.path()));
        shown += &std::fs::read_to_string(trace.path()).unwrap();
    }
    shown += &json!(host.logs(&json!({}))).to_string();
    assert!(!shown.contains(secret) && !shown.contains(encoded), "{shown}");

    let from = json!([{"key": "tag", "secretKeyRef": {"name": "kubegraft-webhooks-ca", "key": "authorities.json"}}]);
    scene.site.edit("probe", json!({"configFrom": from})).await;
    let refusal = scene.site.wait_reason("probe", "UpToDate", "SecretUnavailable").await;
    assert_contains(refusal["message"].as_str().unwrap(), "no plugin may have");
}

#[tokio::test]
async fn in_dry_run_mode_a_verdict_is_only_recorded() {
    let scene = Scene::shared().await;
    let _host = scene.start_probe(&scene.probe_config(json!({})), &["--set=mode=DryRun"]).await;
    for action in ["deny", "trap"] {
        assert_eq!(scene.create(action, action).await.unwrap()["metadata"]["annotations"], json!({"do": action}));
    }
    let why = kubegraft_tests::succeed(&mut scene.site.why(&scene.namespace, "configmap/deny"));
    ["DryRun mode", "set /metadata/annotations/tag", "Outcome: denied: not"]
        .iter()
        .for_each(|part| assert_contains(&why, part));
}
