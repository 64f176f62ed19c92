//! Admission and conversion webhooks, called by a real API server.

mod certificates;
mod confinement;
mod continuity;
mod conversions;
mod diagnose;
mod failures;
mod install;
mod local;
mod requests;
mod rollout;

use kubegraft_tests::{
    Cluster, Host, HostBuilder, Installation, Kind, Value, component, decoded, json, manifests, merged,
    webhooks::{Service, VALIDATING, WebhookClient},
};

const MAP: Kind = Kind::CONFIG_MAP;

/// An installation with its Service, and a namespace for the objects that are intercepted.
struct Scene {
    site: Installation,
    service: Service,
    namespace: String,
}

impl Scene {
    /// The webhook probe is kept to its own namespace, and so can share a cluster.
    async fn shared() -> Self {
        Self::on(&Cluster::home().await).await
    }

    /// A CRD whose conversion is broken would hold up the garbage collector of every other test.
    async fn dedicated() -> Self {
        Self::on(&Cluster::dedicated().await).await
    }

    async fn on(cluster: &Cluster) -> Self {
        let site = Installation::new(cluster).await;
        Self { service: Service::new(&site).await, namespace: cluster.namespace("admitted").await, site }
    }

    fn cluster(&self) -> &Cluster {
        &self.site.cluster
    }

    fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.namespace)
    }

    fn replica(&self) -> HostBuilder {
        Service::replica(&self.site)
    }

    /// The name of a Plugin's webhook configurations.
    fn configuration(&self, plugin: &str) -> String {
        format!("kubegraft.{}.{plugin}", self.site.namespace)
    }

    /// What `kubegraft manifests` prints, CRDs included.
    fn manifests(&self, module: &std::path::Path, config: &Value, flags: &[&str]) -> Vec<Value> {
        self.service.with_port(manifests(module, config, &[&["--namespace", &self.site.namespace], flags].concat()))
    }

    /// A webhook of the probe's on the ConfigMaps of the scene's namespace.
    fn webhook(&self, name: &str, changes: Value) -> Value {
        let rule =
            json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]});
        let selector = format!("kubernetes.io/metadata.name={}", self.namespace);
        let kind = if name == "tag" { "Mutating" } else { "Validating" };
        merged(json!({"name": name, "type": kind, "rules": [rule], "namespaceSelector": selector}), changes)
    }

    /// The probe's config, with the webhooks `tag` and `check`.
    fn probe_config(&self, changes: Value) -> Value {
        let webhooks = ["tag", "check"].map(|name| self.webhook(name, json!({})));
        merged(json!({"tag": "first", "manifest": manifest(json!({"webhooks": webhooks}))}), changes)
    }

    async fn apply_probe(&self, config: &Value, flags: &[&str]) {
        self.site.apply(self.manifests(&component("webhook-probe"), config, flags)).await;
    }

    /// Starts a replica for a Plugin that has been applied, and waits until its webhooks are called.
    async fn start(&self, plugin: &str, replica: HostBuilder) -> Host {
        let host = replica.spawn();
        self.service.add(&host).await;
        self.site.wait_current(plugin).await;
        host
    }

    async fn start_probe(&self, config: &Value, flags: &[&str]) -> Host {
        self.apply_probe(config, flags).await;
        self.start("probe", self.replica()).await
    }

    /// Creates a ConfigMap that tells the probe what to do. It returns the object, or the API server's message.
    async fn create(&self, name: &str, action: &str) -> Result<Value, String> {
        let map = MAP.object(&self.key(name), json!({"metadata": {"annotations": {"do": action}}}));
        self.cluster().try_create(&map).await.map_err(message_of)
    }

    /// Which revision of the probe has admitted a new ConfigMap.
    async fn tag_of(&self, name: &str) -> Value {
        self.create(name, "allow").await.unwrap()["metadata"]["annotations"]["tag"].take()
    }

    /// The CA bundle and the path of a Plugin's first validating webhook.
    async fn registration(&self, plugin: &str) -> (String, String) {
        let configuration = self.cluster().get(VALIDATING, &self.configuration(plugin)).await;
        let config = &configuration["webhooks"][0]["clientConfig"];
        (decoded(&config["caBundle"]), config["service"]["path"].as_str().unwrap().to_owned())
    }

    fn server_name(&self) -> String {
        format!("kubegraft-webhooks.{}.svc", self.site.namespace)
    }

    async fn connect(&self, ca: &str) -> anyhow::Result<WebhookClient> {
        WebhookClient::connect(self.service.address, &self.server_name(), ca, None).await
    }
}

fn manifest(fields: Value) -> Value {
    merged(json!({"manifestVersion": 1, "start": false}), fields)
}

fn message_of(error: kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message,
        other => panic!("{other}"),
    }
}

#[track_caller]
fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in: {text}");
}
