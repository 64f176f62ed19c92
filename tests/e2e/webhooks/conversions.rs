//! A CRD that gains a conversion, and loses it again.

use kubegraft_tests::{
    Kind, Value, component, eventually, json, kubegraft, run,
    webhooks::{GADGET, GADGET_CRD, GADGET_V1},
};

use super::{Scene, assert_contains};

impl Scene {
    /// A version of the Plugin `gadget` that has no webhooks.
    fn unconverting(&self) -> Vec<Value> {
        self.manifests(&component("widget"), &json!({}), &["--name=gadget", "--set=rollout.interval=1s"])
    }

    /// The real one, with objects still stored as v1.
    fn converting(&self) -> Vec<Value> {
        let mut objects = self.manifests(&component("gadget"), &json!({}), &["--set=rollout.interval=1s"]);
        (0..2).for_each(|index| objects[0]["spec"]["versions"][index]["storage"] = (index == 0).into());
        objects
    }

    async fn release(&self, flags: &[&str]) -> kubegraft_tests::Ran {
        let mut command = kubegraft();
        command.args(["release", "gadget", "--namespace", &self.site.namespace]).args(flags);
        run(command.env("KUBECONFIG", self.cluster().kubeconfig())).await
    }
}

#[tokio::test]
async fn a_crd_is_converted_for_as_long_as_it_calls_for_that() {
    let scene = Scene::dedicated().await;
    let (cluster, old) = (scene.cluster(), scene.key("old"));
    let apply = async |objects: &[Value]| scene.assert_kubectl(&["apply", "--server-side"], objects).await;
    scene.store_old_gadget().await;
    apply(&scene.unconverting()).await;
    let first = scene.replica().spawn();
    scene.site.wait_current("gadget").await;

    apply(&scene.converting()).await;
    scene.service.add(&first).await;
    scene.site.wait_current("gadget").await;
    cluster.wait_for(GADGET, &old, |gadget| gadget["status"]["url"] == "http://old.example:7070").await;
    scene.site.wait_reason("gadget", "Degraded", "NoFailures").await;
    let is_complete = |plugin: &Value| plugin["status"]["rollout"]["phase"] == "Complete";
    cluster.wait_for(Kind::PLUGIN, &scene.site.key("gadget"), is_complete).await;

    apply(&scene.unconverting()).await;
    scene.site.wait_current("gadget").await;
    cluster.wait_for(Kind::PLUGIN, &scene.site.key("gadget"), is_complete).await;
    let problem = scene.site.wait_reason("gadget", "Degraded", "WebhooksInUse").await;
    assert_contains(problem["message"].as_str().unwrap(), "so an earlier revision does");
    scene.service.remove(&first).await;
    assert!(first.stop().await.success());
    let _second = scene.start("gadget", scene.replica()).await;
    cluster.create(GADGET.object(&scene.key("new"), json!({"spec": {"host": "new.example", "port": 81}}))).await;
    assert_eq!(cluster.get(GADGET_V1, &scene.key("new")).await["spec"]["endpoint"], "new.example:81");

    let mut crd = scene.converting().swap_remove(0);
    crd["spec"]["versions"].as_array_mut().unwrap().truncate(1);
    crd["spec"].as_object_mut().unwrap().remove("conversion");
    apply(&[crd]).await;
    let is_free = |plugin: &Value| !plugin["metadata"]["finalizers"].to_string().contains("kubegraft.io/webhooks");
    cluster.wait_for(Kind::PLUGIN, &scene.site.key("gadget"), is_free).await;
    scene.site.wait_reason("gadget", "Degraded", "NoFailures").await;
    let unchecked = GADGET_V1.object(&scene.key("unchecked"), json!({"spec": {"endpoint": ""}}));
    eventually("the webhooks to go", async || cluster.try_create(&unchecked).await).await;
}

#[tokio::test]
async fn a_crd_is_taken_over_from_a_native_operators_webhook() {
    let scene = Scene::dedicated().await;
    scene.store_old_gadget().await;
    let mut crd = scene.gadget().swap_remove(0);
    crd["spec"]["conversion"]["webhook"]["clientConfig"] =
        json!({"service": {"namespace": "native", "name": "native", "path": "/convert"}});
    let apply = ["apply", "--server-side", "--force-conflicts"];
    scene.assert_kubectl(&[&apply[..], &["--field-manager=native"]].concat(), &[crd]).await;

    scene.assert_kubectl(&apply, &scene.gadget()).await;
    let _host = scene.start("gadget", scene.replica()).await;
    assert_eq!(scene.cluster().get(GADGET, &scene.key("old")).await["spec"]["host"], "old.example");
}

#[tokio::test]
async fn a_plugin_can_be_released_when_no_host_is_left_to_convert() {
    let scene = Scene::dedicated().await;
    scene.store_old_gadget().await;
    let suspended = scene.manifests(&component("gadget"), &json!({}), &["--set=suspend=true"]);
    scene.assert_kubectl(&["apply", "--server-side"], &suspended).await;
    let first = scene.replica().spawn();
    scene.service.add(&first).await;
    let is_held = |plugin: &Value| plugin["metadata"]["finalizers"].is_array();
    scene.cluster().wait_for(Kind::PLUGIN, &scene.site.key("gadget"), is_held).await;
    scene.service.remove(&first).await;
    first.stop().await;

    scene.cluster().delete(Kind::PLUGIN, &scene.site.key("gadget")).await;
    assert_contains(&scene.release(&[]).await.stderr, "pass --keep-conversions");
    assert_eq!(scene.release(&["--keep-conversions"]).await.code, 0);
    scene.cluster().wait_gone(Kind::PLUGIN, &scene.site.key("gadget")).await;
    assert_eq!(scene.cluster().get(Kind::CRD, GADGET_CRD).await["spec"]["conversion"]["strategy"], "Webhook");

    scene.assert_kubectl(&["apply", "--server-side"], &scene.gadget()).await;
    let _second = scene.start("gadget", scene.replica()).await;
    assert_eq!(scene.cluster().get(GADGET, &scene.key("old")).await["spec"]["host"], "old.example");
}
