//! `diff`, `why` and `replay` on webhooks.

use std::path::Path;

use kubegraft_tests::{
    Ran, Value, component, component_with, json, kubegraft, run, succeed, temp_file,
    webhooks::{GADGET, GADGET_V1},
};

use super::{Scene, assert_contains};

async fn diff(scene: &Scene, new: &Path, config: Value, flags: &[&str]) -> Ran {
    let (config, mut command) = (temp_file(config.to_string()), kubegraft());
    command.args(["diff", "--running=gadget", "--host-namespace", &scene.site.namespace]).arg(new).args(flags);
    run(command.arg("--config").arg(&config).env("KUBECONFIG", scene.cluster().kubeconfig())).await
}

#[tokio::test]
async fn diff_why_and_replay_cover_webhooks() {
    let scene = Scene::dedicated().await;
    let (cluster, gadget) = (scene.cluster(), component("gadget"));
    let objects = scene.manifests(&gadget, &json!({}), &["--set=record=Failures"]);
    // This one is from before the webhooks, and has no defaults.
    cluster.install_crd(objects[0].clone()).await;
    cluster.create(GADGET.object(&scene.key("early"), json!({"spec": {"host": "early"}}))).await;
    scene.site.apply(objects).await;
    let leader = scene.start("gadget", scene.replica().args(["--leader-elect"])).await;
    scene.service.remove(&leader).await;
    let _standby = scene.start("gadget", scene.replica().args(["--leader-elect"])).await;
    cluster.create(GADGET_V1.object(&scene.key("many"), json!({"spec": {"endpoint": "many:81", "replicas": 5}}))).await;
    for name in ["early", "many"] {
        cluster.wait_for(GADGET, &scene.key(name), |gadget| gadget["status"]["url"].is_string()).await;
    }

    let same = diff(&scene, &gadget, json!({}), &[]).await;
    assert_eq!((same.code, same.stdout.as_str()), (0, ""), "{same:?}");
    assert_contains(&same.stderr, "Webhooks on 2 objects: 0 different, 0 failing.");

    let stricter = diff(&scene, &gadget, json!({"maxReplicas": 3, "defaultPort": 9090}), &[]).await;
    assert_eq!(stricter.code, 1, "{stricter:?}");
    for part in [
        "+++ new: admission of UPDATE or CREATE",
        "-  port: 8080",
        "+  port: 9090",
        "spec.replicas: must be from 0 to 3",
    ] {
        assert_contains(&stricter.stdout, part);
    }
    let lossy = diff(&scene, &component_with("gadget", "lossy"), json!({}), &[]).await;
    assert_eq!(lossy.code, 1, "{lossy:?}");
    ["+++ new: converted to example.kubegraft.io/v1 and back", "-  port: 81"]
        .iter()
        .for_each(|it| assert_contains(&lossy.stdout, it));
    assert_contains(&lossy.stderr, "many: it does not come back the same from example.kubegraft.io/v1");
    let crash = diff(&scene, &component_with("gadget", "crash"), json!({}), &["--output=json"]).await;
    let report: Value = serde_json::from_str(&crash.stdout).unwrap();
    assert_eq!((crash.code, &report["webhooks"]["summary"]["failed"]), (1, &json!(2)));

    let orphan = GADGET.object(&scene.key("orphan"), json!({"spec": {"host": "a", "parent": "absent"}}));
    cluster.try_create(&orphan).await.unwrap_err();
    let trace = temp_file("");
    let why = succeed(scene.site.why(&scene.namespace, "gadget/orphan").arg("--save-trace").arg(&trace));
    for part in [
        "Plugin gadget, webhook default, on ",
        "Called for CREATE by ",
        "set /spec/port",
        &format!("get Gadget {}", scene.key("absent")),
        "Outcome: denied: spec.parent: there is no such Gadget",
    ] {
        assert_contains(&why, part);
    }

    let replay = async |module: &Path| run(kubegraft().arg("replay").arg(&trace).arg("--plugin").arg(module)).await;
    let alike = replay(&gadget).await;
    assert_eq!(alike.code, 0, "{alike:?}");
    assert_contains(&alike.stdout, "The plugin gadget, webhook validate, on ");
    assert_contains(&alike.stdout, "ended alike: denied: spec.parent");
    let other = replay(&component_with("gadget", "crash")).await;
    assert_eq!(other.code, 1, "{other:?}");
    assert_contains(&other.stdout, "crashed");
}
