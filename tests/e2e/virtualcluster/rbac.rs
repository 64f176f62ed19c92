//! Hosts whose user has a plugin's manifest as its RBAC, and no other right.

use std::{cell::OnceCell, path::PathBuf};

use kubegraft_tests::{
    Cluster, Endpoint, Host, HostBuilder, Value, component, eventually, json, kubegraft, manifests, output_for,
};

const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// Makes the host's user an ordinary one, and learns its name.
struct Newcomer<'a>(&'a Cluster, OnceCell<String>);

impl Endpoint for Newcomer<'_> {
    fn kubeconfig_for(&self, user: &str) -> PathBuf {
        self.0.add_user(self.1.get_or_init(|| user.to_owned()))
    }
}

/// What `kubegraft inspect` says that a plugin asks for.
pub fn manifest(plugin: &str, config: &Value) -> Value {
    let mut inspect = kubegraft();
    inspect.arg("inspect").arg(component(plugin)).args(["-n", "default", "-o", "json"]);
    output_for(&mut inspect, "--config", config).unwrap().parse::<Value>().unwrap()["manifest"].take()
}

/// Begins a host that the API server confines to the RBAC that `kubegraft manifests` prints.
pub async fn confined_host(home: &Cluster, plugin: &str, config: Value) -> HostBuilder {
    let newcomer = Newcomer(home, OnceCell::new());
    let host = Host::on(&newcomer);
    let user = newcomer.1.get().unwrap();
    let flags = ["--name", user, "--namespace", "default", "--path", "unused"];
    let mut objects = manifests(component(plugin), &config, &flags);
    objects.retain(|object| object["apiVersion"] == RBAC);
    for [role, binding] in objects.as_chunks_mut().0 {
        binding["subjects"] = json!([{"kind": "User", "name": user}]);
        home.create(role.clone()).await;
        home.create(binding.clone()).await;
        wait_until_bound(home, user, role).await;
    }
    host.plugin(plugin).config(plugin, config)
}

async fn wait_until_bound(home: &Cluster, user: &str, role: &Value) {
    let [group, resource, name, verb] =
        ["apiGroups", "resources", "resourceNames", "verbs"].map(|key| &role["rules"][0][key][0]);
    let namespace = &role["metadata"]["namespace"];
    let access = json!({"namespace": namespace, "group": group, "resource": resource, "name": name, "verb": verb});
    let review = json!({
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SubjectAccessReview",
        "spec": {"user": user, "resourceAttributes": access},
    });
    eventually("the binding to apply", async || {
        let status = home.try_create(&review).await.unwrap()["status"].take();
        if status["allowed"] == true { Ok(()) } else { Err(status) }
    })
    .await;
}
