//! `spec.mode: DryRun`.

use super::*;

#[tokio::test]
async fn a_dry_run_says_what_it_would_do_and_does_it_only_once_it_is_live() {
    let scene @ Scene { site, probe } = &Scene::with(|probe| probe.watch(json!({}))).await;
    let mut objects = scene.manifests("a", &[]);
    objects.last_mut().unwrap()["spec"]["mode"] = json!("DryRun");
    site.apply(objects).await;
    let host = scene.host().start().await;
    site.wait_reason("a", "Ready", "DryRun").await;

    let lease = probe.submit("quiet", json!([])).await;
    let script = json!([
        {"do": "create", "body": probe.map("made", "v1", json!({}))},
        {"do": "get", "key": probe.key("made")},
        {"do": "store", "key": "seen", "new": "yes"},
        {"do": "event", "body": lease, "reason": "Made"},
    ]);
    let results = probe.run(&host, script).await;
    assert_eq!((&results[1]["data"]["v"], &results[2]), (&json!("v1"), &json!(true)));
    let finding = format!("{}: would create ConfigMap {}", probe.key("run-0"), probe.key("made"));
    let summary = json!({"wouldWrite": 1, "stopped": 0, "examples": [finding]});
    site.cluster.wait_for(Kind::PLUGIN, &site.key("a"), |it| it["status"]["dryRun"] == summary).await;
    let status = scene.command(&["status", "a"]).unwrap();
    assert_contains(&status, "would write for 1 key, and stopped for 0");
    assert_contains(&status, &finding);
    let why = output_of(&mut site.why(&probe.namespace, "lease/run-0")).unwrap();
    assert_contains(&why, "+  v: v1");
    assert_contains(&why, "record the Event Made (Warning): withheld");

    assert_eq!(probe.run(&host, json!([{"do": "load", "key": "seen"}])).await, [Value::Null]);
    let writes = site.assert_writes_are_by("a").await;
    assert!(!writes.is_empty() && writes.iter().all(|write| write.query("dryRun").is_some()), "{writes:?}");
    assert_eq!(site.cluster.try_get(MAP, &probe.key("made")).await, None);

    site.edit("a", json!({"mode": "Live"})).await;
    site.cluster.wait_for(MAP, &probe.key("made"), |_| true).await;
    site.cluster.wait_for(Kind::PLUGIN, &site.key("a"), |it| it["status"]["dryRun"].is_null()).await;
}

#[tokio::test]
async fn a_change_of_mode_that_fails_leaves_a_plugin_that_runs() {
    let scene @ Scene { site, probe } = &Scene::with(|probe| probe.with("start", json!(true))).await;
    let host = scene.start().await;
    site.edit("a", json!({"mode": "DryRun", "config": {"unknown": 1}})).await;
    scene.message("a", "UpToDate", "InvalidConfig").await;
    site.edit("a", json!({"mode": "Live", "config": {"unknown": null, "absent": []}})).await;
    site.wait_current("a").await;

    site.edit("a", json!({"mode": "DryRun"})).await;
    site.wait_current("a").await;
    site.edit("a", json!({"mode": "Live", "config": {"start": [{"do": "giveUp"}]}})).await;
    scene.message("a", "UpToDate", "StartFailed").await;
    assert_eq!(probe.run(&host, json!([{"do": "countCalls"}])).await, [1]);
    assert_eq!(host.logs(&json!({"level": "ERROR"})).len(), 2, "the two rejections");
}
