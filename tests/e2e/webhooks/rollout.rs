//! A canary, a rollback and an upgrade that adds or drops a webhook.

use std::collections::BTreeMap;

use kubegraft_tests::{
    Kind, Value, component, component_with, eventually, json,
    webhooks::{GADGET, MUTATING},
};

use super::{Scene, assert_contains, manifest};

#[tokio::test]
async fn a_canary_gets_its_share_of_the_requests_on_every_replica() {
    let scene = Scene::shared().await;
    scene.apply_probe(&scene.probe_config(json!({})), &[]).await;
    let leader = scene.start("probe", scene.replica().args(["--leader-elect"])).await;
    scene.service.remove(&leader).await;
    let _standby = scene.start("probe", scene.replica().args(["--leader-elect"])).await;

    scene.site.edit("probe", json!({"config": {"tag": "second"}, "rollout": {"steps": [30]}})).await;
    scene.site.wait_rollout("probe", json!({"phase": "Canary", "percent": 30})).await;
    let tags = async || {
        let mut tags = BTreeMap::<String, Vec<usize>>::new();
        for number in 0..40 {
            let name = format!("m{number}");
            tags.entry(scene.tag_of(&name).await.as_str().unwrap().to_owned()).or_default().push(number);
            scene.cluster().delete(super::MAP, &scene.key(&name)).await;
        }
        tags
    };
    eventually("the canary to answer", async || Some(tags().await).filter(|tags| tags.len() == 2).ok_or("one")).await;
    let split = tags().await;
    assert!((2..=25).contains(&split["second"].len()), "{split:?}");
    assert_eq!(tags().await, split);

    scene.site.edit("probe", json!({"rollout": {"interval": "0s"}})).await;
    scene.site.wait_rollout("probe", json!({"phase": "Complete"})).await;
    eventually("it to get all", async || (!tags().await.contains_key("first")).then_some(()).ok_or("some")).await;
}

#[tokio::test]
async fn a_revision_that_traps_on_a_standby_is_rolled_back_and_no_request_fails() {
    let scene = Scene::dedicated().await;
    scene.site.apply(scene.manifests(&component("gadget"), &json!({}), &[])).await;
    let leader = scene.start("gadget", scene.replica().args(["--leader-elect"])).await;
    scene.service.remove(&leader).await;
    let standby = scene.start("gadget", scene.replica().args(["--leader-elect"])).await;
    let good = scene.site.status("gadget").await["active"]["digest"].take();

    scene.site.apply(scene.manifests(&component_with("gadget", "crash"), &json!({}), &[])).await;
    scene.site.wait_rollout("gadget", json!({"phase": "Observing"})).await;
    let mut number = 0;
    let rollout = eventually("a rollback", async || {
        number += 1;
        scene.cluster().create(GADGET.object(&scene.key(&format!("g{number}")), json!({"spec": {"host": "a"}}))).await;
        let bad = GADGET.object(&scene.key("bad"), json!({"spec": {}}));
        assert_contains(&super::message_of(scene.cluster().try_create(&bad).await.unwrap_err()), "give a host");
        let rollout = scene.site.status("gadget").await["rollout"].take();
        if rollout["phase"] == "RolledBack" { Ok(rollout) } else { Err(rollout) }
    })
    .await;
    assert_contains(rollout["message"].as_str().unwrap(), "fails in its webhook validate on Gadget");
    assert_eq!(scene.site.status("gadget").await["active"]["digest"], good);
    assert!(!standby.logs(&json!({"message": "webhook failed"})).is_empty());
    assert!(leader.logs(&json!({"message": "webhook failed"})).is_empty());
}

#[tokio::test]
async fn the_old_revision_answers_for_one_that_hangs() {
    let scene = Scene::shared().await;
    let manifest = manifest(json!({"webhooks": [scene.webhook("check", json!({"timeout": "5s"}))]}));
    let host = scene.start_probe(&json!({"manifest": manifest}), &[]).await;
    scene.site.edit("probe", json!({"config": {"do": "hang"}})).await;
    scene.site.wait_rollout("probe", json!({"phase": "Observing"})).await;
    let mut number = 0;
    eventually("two requests to meet it", async || {
        number += 1;
        scene.create(&format!("m{number}"), "allow").await.unwrap();
        (host.logs(&json!({"message": "webhook failed"})).len() >= 2).then_some(()).ok_or("fewer")
    })
    .await;
    let rollout = scene.site.wait_rollout("probe", json!({"phase": "RolledBack"})).await;
    assert_contains(rollout["message"].as_str().unwrap(), "did not answer within");
}

#[tokio::test]
async fn webhooks_come_and_go_with_upgrades() {
    let scene = Scene::shared().await;
    let with = |names: &[&str]| {
        let webhooks = Vec::from_iter(names.iter().map(|name| scene.webhook(name, json!({}))));
        let primary = json!({"apiVersion": "v1", "kind": "Secret", "namespace": scene.namespace});
        let rule = json!({"apiGroups": [""], "resources": ["secrets"], "verbs": ["list", "watch"]});
        let controllers = json!([{"name": "idle", "primary": primary}]);
        json!({"tag": "first", "manifest": manifest(json!({"webhooks": webhooks, "controllers": controllers, "rules": [rule]}))})
    };
    let upgrade = async |names: &[&str]| {
        scene.apply_probe(&with(names), &["--set=rollout.interval=0s"]).await;
        scene.site.wait_current("probe").await;
    };
    let host = scene.replica().start().await;
    upgrade(&[]).await;
    tokio::join!(upgrade(&["tag", "check", "other"]), scene.service.add(&host));
    assert_eq!(scene.tag_of("a").await, "first");

    upgrade(&["check"]).await;
    let name = scene.configuration("probe");
    assert_eq!(scene.cluster().get(MUTATING, &name).await["webhooks"], Value::Null);
    assert_eq!(scene.cluster().get(super::VALIDATING, &name).await["webhooks"].as_array().unwrap().len(), 1);
    assert_eq!(scene.tag_of("b").await, Value::Null);
    assert_contains(&scene.create("c", "deny").await.unwrap_err(), "denied the request");

    upgrade(&[]).await;
    scene.cluster().wait_gone(super::VALIDATING, &name).await;
    let is_free = |plugin: &Value| plugin["metadata"]["finalizers"].is_null();
    scene.cluster().wait_for(Kind::PLUGIN, &scene.site.key("probe"), is_free).await;
    scene.create("d", "deny").await.unwrap();
}
