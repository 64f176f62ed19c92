//! From the first `kubectl apply` to the last `kubectl delete`.

use std::ffi::OsStr;

use kubegraft_tests::{
    Host, Kind, Ran, Value, client_for, component, eventually, helm, json, kubectl, kubegraft, parse_yaml, run,
    temp_file,
    webhooks::{GADGET, GADGET_CRD, GADGET_V1, MUTATING, VALIDATING, check_gadgets},
    workspace,
};

use super::{Scene, assert_contains};

impl Scene {
    pub(super) fn gadget(&self) -> Vec<Value> {
        self.manifests(&component("gadget"), &json!({}), &[])
    }

    async fn kubectl_on(&self, args: &[&str], objects: &[Value]) -> Ran {
        let file = temp_file(objects.iter().map(|object| format!("---\n{object}\n")).collect::<String>());
        run(kubectl(self.cluster()).await.args(args).arg("--filename").arg(&file)).await
    }

    pub(super) async fn assert_kubectl(&self, args: &[&str], objects: &[Value]) {
        let ran = self.kubectl_on(args, objects).await;
        assert_eq!(ran.code, 0, "kubectl {args:?}: {}{}", ran.stdout, ran.stderr);
    }

    /// Applies the chart's ValidatingAdmissionPolicy.
    async fn apply_policy(&self) {
        let chart = workspace::root().join("deploy/chart");
        let args =
            ["template", "kubegraft", "--show-only=templates/webhooks.yaml", "--namespace", &self.site.namespace];
        let objects = parse_yaml(&helm(args.map(OsStr::new).into_iter().chain([chart.as_os_str()])).await);
        self.site.apply(objects.into_iter().filter(|object| object["kind"] != "Service")).await;
    }

    /// Leaves a Gadget that is stored as v1, as a version of the plugin from before v2 would have.
    pub(super) async fn store_old_gadget(&self) {
        let mut crd = self.gadget().swap_remove(0);
        let mut v1 = crd["spec"]["versions"][0].take();
        v1["storage"] = true.into();
        crd["spec"]["versions"] = json!([v1]);
        crd["spec"].as_object_mut().unwrap().remove("conversion");
        self.assert_kubectl(&["apply", "--server-side"], &[crd]).await;
        self.assert_kubectl(&["wait", "--for=condition=Established"], &self.gadget()[..1]).await;
        let old = [GADGET_V1.object(&self.key("old"), json!({"spec": {"endpoint": "old.example:7070"}}))];
        eventually("the CRD to be served", async || match self.kubectl_on(&["create"], &old).await {
            ran if ran.code == 0 => Ok(()),
            ran => Err(ran.stderr),
        })
        .await;
    }

    async fn install_over_old_gadget(&self) -> Host {
        self.store_old_gadget().await;
        self.assert_kubectl(&["apply", "--server-side"], &self.gadget()).await;
        self.start("gadget", self.replica().args(["--leader-elect"])).await
    }

    async fn assert_no_configurations(&self) {
        for kind in [MUTATING, VALIDATING] {
            assert_eq!(self.cluster().try_get(kind, &self.configuration("gadget")).await, None);
        }
    }
}

#[tokio::test]
async fn a_fresh_install_needs_no_further_step_and_shows_no_drift() {
    let scene = Scene::dedicated().await;
    scene.apply_policy().await;
    let host = scene.replica().start().await;
    assert!(scene.cluster().list(Kind::SECRET, Some(&scene.site.namespace)).await.is_empty());
    assert!(host.logs(&json!({"message": "serving webhooks"})).is_empty());

    let objects = scene.gadget();
    scene.assert_kubectl(&["apply", "--server-side"], &objects).await;
    scene.service.add(&host).await;
    scene.site.wait_reason("gadget", "Ready", "Running").await;
    check_gadgets(scene.cluster()).await;
    scene.site.wait_reason("gadget", "Degraded", "NoFailures").await;

    // Flux compares by a server-side dry run, and Argo CD and Helm by a three-way merge.
    scene.assert_kubectl(&["diff", "--server-side"], &objects).await;
    scene.assert_kubectl(&["diff"], &objects).await;
    let registered = scene.registration("gadget").await;
    scene.assert_kubectl(&["apply", "--server-side"], &objects).await;
    assert_eq!(scene.registration("gadget").await, registered);

    // `kubectl replace` drops what the host has filled in.
    let configurations = Vec::from_iter(objects.iter().filter(|it| it["webhooks"].is_array()).cloned());
    scene.assert_kubectl(&["replace"], &configurations).await;
    let is_filled_in = |it: &Value| it["webhooks"][0]["clientConfig"]["service"]["path"] == registered.1;
    scene.cluster().wait_for(VALIDATING, &scene.configuration("gadget"), is_filled_in).await;

    the_host_can_register_nothing(&scene).await;
    let log = host.logs(&json!({}));
    let token = registered.1.rsplit('/').next().unwrap();
    assert!(!json!(log).to_string().contains(token));
    assert!(log.iter().all(|line| line["level"] != "ERROR"), "{}", host.log_tail());
}

async fn the_host_can_register_nothing(scene: &Scene) {
    let client = client_for(&scene.cluster().add_user(&scene.site.account("kubegraft"))).await.unwrap();
    let send = async |method: &str, path: String, media_type: &str, body: Value| {
        let request = http::Request::builder().method(method).uri(path).header("content-type", media_type);
        let sent = client.request::<Value>(request.body(body.to_string().into_bytes()).unwrap()).await;
        sent.map(drop).map_err(super::message_of).unwrap_err()
    };
    let all = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    let own = format!("{all}/{}", scene.configuration("gadget"));
    let new = VALIDATING.object("new", json!({}));
    assert_contains(&send("POST", all.into(), "application/json", new).await, "cannot create");

    let crd = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{GADGET_CRD}");
    let live = scene.cluster().get(VALIDATING, &scene.configuration("gadget")).await;
    let mut second = live["webhooks"][0].clone();
    second["name"] = "second.example.com".into();
    for (object, path, value) in [
        (&own, "/webhooks/0/rules/0/resources", json!(["*"])),
        (&own, "/webhooks/0/namespaceSelector", json!({})),
        (&own, "/webhooks/0/clientConfig/service/name", json!("elsewhere")),
        (&own, "/webhooks/0/clientConfig", json!({"url": "https://127.0.0.1:1"})),
        (&own, "/webhooks/-", second),
        (&crd, "/spec/conversion/webhook/clientConfig/service/namespace", json!("default")),
        (&crd, "/spec/versions/1/served", json!(false)),
        (&crd, "/spec/names/shortNames", json!(["po"])),
        (&crd, "/metadata/finalizers", json!(["example.com/held"])),
        (&crd, "/spec/versions/1/schema/openAPIV3Schema/properties/spec", json!({"type": "object"})),
    ] {
        let patch = json!([{"op": "add", "path": path, "value": value}]);
        assert_contains(&send("PATCH", object.clone(), "application/json-patch+json", patch).await, "the host may");
    }
}

#[tokio::test]
async fn a_watch_that_needs_its_own_conversion_syncs_and_removal_leaves_the_objects_whole() {
    let scene = Scene::dedicated().await;
    scene.apply_policy().await;
    let first = scene.install_over_old_gadget().await;
    let (cluster, old) = (scene.cluster(), scene.key("old"));
    cluster.wait_for(GADGET, &old, |gadget| gadget["status"]["url"] == "http://old.example:7070").await;

    // A suspended plugin stores nothing anew, and its webhooks go on.
    scene.site.edit("gadget", json!({"suspend": true})).await;
    scene.site.wait_reason("gadget", "Ready", "Suspended").await;
    let versions = |storage: usize| {
        let mut versions = scene.gadget()[0]["spec"]["versions"].clone();
        (0..2).for_each(|index| versions[index]["storage"] = (index == storage).into());
        json!({"spec": {"versions": versions}})
    };
    let stored_as = async |storage: usize| {
        let mut crd = scene.gadget().swap_remove(0);
        crd["spec"]["versions"] = versions(storage)["spec"]["versions"].take();
        scene.assert_kubectl(&["apply", "--server-side"], &[crd]).await;
    };
    stored_as(0).await;
    let keys = Vec::from_iter((0..20).map(|number| scene.key(&format!("g{number}"))));
    for key in &keys {
        cluster.create(GADGET.object(key, json!({"spec": {"host": "kept.example"}}))).await;
    }
    stored_as(1).await;

    cluster.delete_and_wait(Kind::PLUGIN, &scene.site.key("gadget")).await;
    scene.assert_no_configurations().await;
    scene.service.remove(&first).await;
    assert!(first.stop().await.success());
    eventually("v1 to go", async || {
        match run(kubectl(cluster).await.args(["get", "--raw=/apis/example.kubegraft.io/v1"])).await {
            ran if ran.code == 0 => Err(ran.stdout),
            _ => Ok(()),
        }
    })
    .await;
    for key in &keys {
        assert_eq!(
            cluster.get(GADGET, key).await["spec"],
            json!({"host": "kept.example", "port": 8080, "replicas": 1})
        );
        cluster.delete_and_wait(GADGET, key).await;
    }
    cluster.create(GADGET.object(&scene.key("unchecked"), json!({"spec": {"replicas": 99}}))).await;

    scene.assert_kubectl(&["apply", "--server-side"], &scene.gadget()).await;
    let _second = scene.start("gadget", scene.replica().args(["--leader-elect"])).await;
    assert_eq!(cluster.get(GADGET_V1, &old).await["spec"]["endpoint"], "old.example:7070");
}

#[tokio::test]
async fn deleting_all_that_was_applied_finishes() {
    let scene = Scene::dedicated().await;
    let _host = scene.install_over_old_gadget().await;
    let protected = json!({"spec": {"host": "a", "protected": true}});
    scene.cluster().create(GADGET_V1.object(&scene.key("a"), json!({"spec": {"endpoint": "a"}}))).await;
    scene.cluster().create(GADGET.object(&scene.key("protected"), protected)).await;

    scene.assert_kubectl(&["delete", "--timeout=90s"], &scene.gadget()).await;
    scene.assert_no_configurations().await;
    assert_eq!(scene.cluster().try_get(Kind::CRD, GADGET_CRD).await, None);
}

#[tokio::test]
async fn release_takes_the_webhooks_away_when_no_host_is_left_and_prune_the_hosts_role() {
    let scene = Scene::shared().await;
    let host = scene.start_probe(&scene.probe_config(json!({})), &[]).await;
    let role = format!("kubegraft:{}:probe:webhooks", scene.site.namespace);
    let has_role = async || {
        scene.cluster().try_get(Kind::new("rbac.authorization.k8s.io/v1", "ClusterRole"), &role).await.is_some()
    };
    let command = async |args: &[&str]| {
        let mut command = kubegraft();
        command.args(args).args(["--namespace", &scene.site.namespace]).env("KUBECONFIG", scene.cluster().kubeconfig());
        let ran = run(&mut command).await;
        assert_eq!(ran.code, 0, "{ran:?}");
    };
    command(&["prune", "--min-age=0s"]).await;
    assert!(has_role().await);

    host.stop().await;
    scene.cluster().delete(Kind::PLUGIN, &scene.site.key("probe")).await;
    assert_contains(&scene.create("blocked", "allow").await.unwrap_err(), "probe.kubegraft.io");
    command(&["release", "probe"]).await;
    scene.cluster().wait_gone(Kind::PLUGIN, &scene.site.key("probe")).await;
    eventually("the webhook to go", async || scene.create("free", "deny").await).await;
    command(&["prune", "--min-age=0s"]).await;
    assert!(!has_role().await);
}

#[tokio::test]
async fn webhooks_that_the_api_server_does_not_call_are_reported() {
    let scene = Scene::shared().await;
    let config = scene.probe_config(json!({}));
    let host = scene.start_probe(&config, &["--host-name=other"]).await;
    let problem = scene.site.wait_reason("probe", "Degraded", "WebhooksNotRegistered").await;
    assert_contains(problem["message"].as_str().unwrap(), "--host-name");

    scene.apply_probe(&config, &[]).await;
    scene.site.wait_reason("probe", "Degraded", "NoFailures").await;
    assert_eq!(scene.tag_of("a").await, "first");

    // The configurations of a dry run let every request through when the webhook fails.
    scene.apply_probe(&config, &["--set=mode=DryRun"]).await;
    scene.site.wait_current("probe").await;
    scene.site.edit("probe", json!({"mode": "Live"})).await;
    let problem = scene.site.wait_reason("probe", "Degraded", "WebhooksNotRegistered").await;
    assert_contains(problem["message"].as_str().unwrap(), "is for another version, config, mode");
    scene.apply_probe(&config, &["--set=mode=Live"]).await;
    scene.site.wait_reason("probe", "Degraded", "NoFailures").await;

    scene.cluster().delete(VALIDATING, &scene.configuration("probe")).await;
    let problem = scene.site.wait_reason("probe", "Degraded", "WebhooksNotRegistered").await;
    assert_contains(problem["message"].as_str().unwrap(), "does not call its webhook check");
    assert_eq!(scene.cluster().try_get(VALIDATING, &scene.configuration("probe")).await, None);
    drop(host);
}
