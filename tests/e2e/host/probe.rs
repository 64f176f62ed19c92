//! Runs scripts in the `probe` guest, in a namespace of the test's own.

use std::{
    fs,
    sync::atomic::{AtomicU32, Ordering},
};

use kubegraft_tests::{
    Cluster, Endpoint, Host, HostBuilder, Kind, Proxy, Value, component, json, merged, with_another_digest,
};

pub const LEASE: Kind = Kind::LEASE;
pub const MAP: Kind = Kind::CONFIG_MAP;

pub struct Probe {
    pub cluster: Cluster,
    pub namespace: String,
    /// The probe's config. It starts with a controller for the namespace's Leases, and no other right.
    pub config: Value,
    runs: AtomicU32,
}

impl Probe {
    pub async fn new() -> Self {
        Self::in_cluster(Cluster::home().await).await
    }

    pub async fn in_cluster(cluster: Cluster) -> Self {
        let namespace = cluster.namespace("probe").await;
        let primary = json!({"apiVersion": LEASE.api_version, "kind": LEASE.kind, "namespace": namespace});
        let controller = json!({"name": "probe", "primary": primary, "watches": []});
        let manifest = json!({"manifestVersion": 1, "controllers": [controller], "rules": [], "start": false});
        let probe = Self { cluster, namespace, config: json!({"manifest": manifest}), runs: AtomicU32::new(0) };
        probe.allow("coordination.k8s.io", "leases", &["get", "list", "watch"])
    }

    /// Adds a rule for the namespace.
    pub fn allow(self, group: &str, resource: &str, verbs: &[&str]) -> Self {
        let namespace = self.namespace.clone();
        self.rule(json!({"namespace": namespace, "apiGroups": [group], "resources": [resource], "verbs": verbs}))
    }

    pub fn rule(mut self, rule: Value) -> Self {
        self.config["manifest"]["rules"].as_array_mut().unwrap().push(rule);
        self
    }

    /// Adds a watch: on the namespace's ConfigMaps, with every right to them, unless `fields` say otherwise.
    pub fn watch(mut self, fields: Value) -> Self {
        let watch = merged(json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": self.namespace}), fields);
        self.controller()["watches"].as_array_mut().unwrap().push(watch);
        self.allow("", "configmaps", &["*"])
    }

    /// Sets a key of the manifest.
    pub fn with(mut self, key: &str, value: Value) -> Self {
        self.config["manifest"][key] = value;
        self
    }

    pub fn controller(&mut self) -> &mut Value {
        &mut self.config["manifest"]["controllers"][0]
    }

    pub fn on(&self, endpoint: &impl Endpoint) -> HostBuilder {
        Host::on(endpoint).plugin("probe").config("probe", self.config.clone())
    }

    pub fn host(&self) -> HostBuilder {
        self.on(&self.cluster)
    }

    pub async fn start(&self) -> Host {
        self.host().start().await
    }

    pub async fn start_proxied(&self) -> (Proxy, Host) {
        let proxy = Proxy::to(&self.cluster).await;
        let host = self.on(&proxy).start().await;
        (proxy, host)
    }

    /// Gives a running host the config as it now is.
    pub fn reconfigure(&self, host: &Host) {
        host.reconfigure("probe", &self.config);
    }

    pub fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.namespace)
    }

    /// A ConfigMap of the namespace, whose `data.v` is `value`.
    pub fn map(&self, name: &str, value: &str, metadata: Value) -> Value {
        MAP.object(&self.key(name), json!({"metadata": metadata, "data": {"v": value}}))
    }

    /// Creates that ConfigMap, and returns it as stored.
    pub async fn create_map(&self, name: &str, value: &str, metadata: Value) -> Value {
        self.cluster.create(self.map(name, value, metadata)).await
    }

    /// Creates or changes the Lease `name`, so that reconciling it runs `script`.
    pub async fn submit(&self, name: &str, script: Value) -> Value {
        self.cluster
            .apply(LEASE.object(&self.key(name), json!({"metadata": {"annotations": {"script": script.to_string()}}})))
            .await
    }

    /// Runs a script under a new key, and returns the result of each step of its first reconcile.
    pub async fn run(&self, host: &Host, script: Value) -> Vec<Value> {
        let name = format!("run-{}", self.runs.fetch_add(1, Ordering::Relaxed));
        self.submit(&name, script).await;
        let reconciled = self.wait_reconciles(host, &name, 1).await;
        results(host, &json!({"reconcile_id": reconciled[0]["reconcile_id"]}))
    }

    pub async fn wait_reconciles(&self, host: &Host, name: &str, count: usize) -> Vec<Value> {
        host.wait_logs(json!({"message": "reconciled", "key": self.key(name)}), count).await
    }

    pub fn reconciles(&self, host: &Host, name: &str) -> usize {
        host.logs(&json!({"message": "reconciled", "key": self.key(name)})).len()
    }
}

/// The results of the steps whose log lines match `pattern`.
pub fn results(host: &Host, pattern: &Value) -> Vec<Value> {
    let steps = host.logs(pattern).into_iter().filter(|line| line["fields"]["step"].is_string());
    steps.map(|line| serde_json::from_str(line["message"].as_str().unwrap()).unwrap()).collect()
}

pub fn other_build() -> Vec<u8> {
    with_another_digest(&component("probe"))
}

/// The probe with one more core module, of these fields in the text format. Each call instantiates it.
pub fn with_core_module(fields: &str) -> Vec<u8> {
    let (probe, module) =
        (fs::read(component("probe")).unwrap(), wat::parse_str(format!("(module {fields})")).unwrap());
    let index = probe.windows(8).filter(|bytes| bytes == b"\0asm\x01\0\0\0").count() as u8;
    // LEB128, padded to four bytes.
    let size = [0, 7, 14, 21].map(|shift| (module.len() >> shift) as u8 & 0x7f | if shift < 21 { 0x80 } else { 0 });
    [&probe[..], &[1], &size, &module, &[2, 4, 1, 0, index, 0]].concat()
}

/// Under a megabyte. Every local is live through every block, so the compiler's work is their product.
pub fn compiler_bomb() -> Vec<u8> {
    const COUNT: usize = 30_000;
    let (locals, blocks) =
        (" i32".repeat(COUNT), "(block (br_if 0 (local.get 0)) (local.set 0 (call 0 (i32.const 1))))".repeat(COUNT));
    let uses: String = (1..COUNT).map(|local| format!("local.get {local} i32.add ")).collect();
    with_core_module(&format!(
        "(func (export \"f\") (param i32) (result i32) (local{locals}) {blocks} local.get 0 {uses})"
    ))
}

/// A CRD of any content, in a group of its own. Its plural is nothing that could be guessed.
pub fn crd(group: &str, scope: &str) -> Value {
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
    let spec =
        json!({"group": group, "scope": scope, "names": {"kind": "Foo", "plural": "fooz"}, "versions": [version]});
    Kind::CRD.object(&format!("fooz.{group}"), json!({"spec": spec}))
}

/// The code of each step's error, or 200.
pub fn codes(results: &[Value]) -> Vec<u64> {
    results
        .iter()
        .map(|result| result["code"].as_u64().filter(|_| result["error"].is_string()).unwrap_or(200))
        .collect()
}
