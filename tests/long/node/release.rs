//! The chart, installed on the node, and the commands that an operator would run against it.

use std::{path::Path, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kubegraft_devtools::Tool;
use kubegraft_tests::{Cluster, Kind, Value, client_for, eventually_within, helm, includes, json, workspace};

use super::{is_true, run};

pub const NAMESPACE: &str = "kubegraft-system";
/// For whatever waits on a debug build to compile a plugin, in a pod with a small share of the processors.
const PATIENCE: Duration = Duration::from_secs(300);
const POD: Kind = Kind::new("v1", "Pod");

pub struct Release<'a> {
    pub cluster: &'a Cluster,
    /// A folder for the files that commands read.
    pub files: &'a Path,
}

/// A pod's one container.
#[derive(Debug, PartialEq)]
pub struct Replica {
    pub pod: String,
    pub container: String,
    pub restarts: u64,
}

impl Release<'_> {
    /// Installs or upgrades it, and waits until helm finds everything ready.
    pub async fn deploy(&self, values: &Value) {
        let (chart, file) = (workspace::root().join("deploy/chart"), self.write("values.json", &values.to_string()));
        let chart = chart.to_str().unwrap();
        self.helm(&["upgrade", "--install", "kubegraft", chart, "--values", &file, "--wait", "--timeout=10m"]).await;
    }

    pub async fn helm(&self, args: &[&str]) {
        helm([&["--kubeconfig", self.kubeconfig(), "--namespace", NAMESPACE], args].concat()).await;
    }

    pub async fn kubectl(&self, args: &[&str]) -> String {
        let args = [&["--kubeconfig", self.kubeconfig(), "--cache-dir=/var/tmp/kubectl"], args].concat();
        run(Tool::Kubectl.locate().await.unwrap(), args).await.unwrap()
    }

    /// `kubegraft manifests MODULE | kubectl apply --server-side -f -`.
    pub async fn apply(&self, module: &str) {
        let module = self.files.join(module);
        let args = ["manifests", module.to_str().unwrap(), "--cache-dir=/var/tmp/manifests"];
        let yaml = run(self.files.join("build/rootfs/usr/local/bin/kubegraft"), args).await.unwrap();
        self.kubectl(&["apply", "--server-side", "-f", &self.write("plugin.yaml", &yaml)]).await;
    }

    pub async fn suspend_widget(&self, suspend: bool) {
        self.cluster.patch(Kind::PLUGIN, &format!("{NAMESPACE}/widget"), json!({"spec": {"suspend": suspend}})).await;
    }

    /// Waits until a Plugin satisfies `condition`.
    pub async fn plugin(&self, name: &str, condition: impl Fn(&Value) -> bool) -> Value {
        eventually_within(PATIENCE, &format!("the Plugin {name} to meet a condition"), async || {
            let mut plugin = self.cluster.get(Kind::PLUGIN, &format!("{NAMESPACE}/{name}")).await;
            if condition(&plugin) { Ok(plugin) } else { Err(plugin["status"].take()) }
        })
        .await
    }

    /// Waits until a replica has compiled and synced the revision that the leader runs.
    pub async fn wait_on_standby(&self, replica: &Replica, name: &str) {
        let digest = self.plugin(name, |_| true).await["status"]["active"]["digest"].take();
        let wanted = json!({"message": "plugin is on standby", "plugin": name, "digest": digest});
        let pods = Api::<Pod>::namespaced(client_for(self.cluster.kubeconfig()).await.unwrap(), NAMESPACE);
        eventually_within(PATIENCE, &format!("{} to log {wanted}", replica.pod), async || {
            let log = pods.logs(&replica.pod, &Default::default()).await.unwrap();
            let mut lines = log.lines().filter_map(|line| serde_json::from_str(line).ok());
            if lines.any(|line| includes(&line, &wanted)) { Ok(()) } else { Err(log.clone()) }
        })
        .await
    }

    /// Waits until there are two pods, and both are ready.
    pub async fn replicas(&self) -> Vec<Replica> {
        let replica = |pod: &Value| {
            let status = &pod["status"]["containerStatuses"][0];
            is_true(pod, "Ready").then_some(Replica {
                pod: pod["metadata"]["name"].as_str()?.into(),
                container: status["containerID"].as_str()?.into(),
                restarts: status["restartCount"].as_u64()?,
            })
        };
        eventually_within(PATIENCE, "two ready pods", async || {
            let pods = self.cluster.list(POD, Some(NAMESPACE)).await;
            let replicas: Option<Vec<_>> = pods.iter().map(replica).collect();
            let statuses = || Value::from_iter(pods.iter().map(|pod| pod["status"].clone()));
            replicas.filter(|replicas| replicas.len() == 2).ok_or_else(statuses)
        })
        .await
    }

    /// The identity in the Lease.
    pub async fn leader(&self) -> String {
        let lease = Kind::new("coordination.k8s.io/v1", "Lease");
        let lease = self.cluster.get(lease, &format!("{NAMESPACE}/kubegraft")).await;
        lease["spec"]["holderIdentity"].as_str().unwrap_or_default().into()
    }

    fn kubeconfig(&self) -> &str {
        self.cluster.kubeconfig().to_str().unwrap()
    }

    fn write(&self, name: &str, text: &str) -> String {
        let path = self.files.join(name);
        std::fs::write(&path, text).unwrap();
        path.to_str().unwrap().into()
    }
}

impl Replica {
    /// Whether an identity, `<hostname>_<random>`, is of this pod.
    pub fn has(&self, identity: &str) -> bool {
        identity.starts_with(&format!("{}_", self.pod))
    }
}
