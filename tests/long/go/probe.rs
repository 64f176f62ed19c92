//! Runs the steps of the guest in `probe/`.

use std::cell::Cell;

use kubegraft_tests::{Cluster, Host, HostBuilder, Kind, Value, json, project};

const FOLDER: &str = "tests/long/go/probe";

pub struct Probe {
    pub cluster: Cluster,
    namespace: String,
    /// The key of the objects that steps work on.
    pub subject: String,
    begun: Cell<u32>,
}

impl Probe {
    pub async fn new() -> Self {
        project(FOLDER);
        let cluster = Cluster::home().await;
        let namespace = cluster.namespace("go").await;
        Self { subject: format!("{namespace}/subject"), cluster, namespace, begun: Cell::new(0) }
    }

    pub fn host(&self, mut config: Value) -> HostBuilder {
        config["namespace"] = json!(self.namespace);
        let host = Host::on(&self.cluster).module("probe", project(FOLDER)).config("probe", config);
        host.cluster("edge", &self.cluster).args(["--allow-network", &self.cluster.url()])
    }

    /// Returns the key that the step is reconciled under.
    async fn begin(&self, step: &str, argument: &str) -> String {
        let key = format!("{}/{step}-{}", self.namespace, self.begun.replace(self.begun.get() + 1));
        let fields = json!({"metadata": {"annotations": {"step": step, "argument": argument}}});
        self.cluster.create(Kind::LEASE.object(&key, fields)).await;
        key
    }

    /// Runs a step that crashes, and returns the reconcile's error and what the plugin logged.
    pub async fn crash(&self, host: &Host, step: &str, argument: &str) -> (String, Vec<Value>) {
        let key = self.begin(step, argument).await;
        let error = host.wait_error(&key, "").await;
        self.cluster.delete(Kind::LEASE, &key).await;
        (error, host.logs(&json!({"key": key})))
    }

    pub async fn run(&self, host: &Host, step: &str, argument: &str) -> Value {
        let line = host.wait_log(json!({"message": "probed", "key": self.begin(step, argument).await})).await;
        serde_json::from_str(line["fields"]["result"].as_str().unwrap()).unwrap()
    }
}
