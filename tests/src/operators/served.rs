//! Runs an operator as a plugin.

use std::path::Path;

use tokio::sync::OnceCell;

use super::Operator;
use crate::{Cluster, Host, Installation, manifests, webhooks::Service};

/// The name of a [`Served`] plugin.
pub const PLUGIN: &str = "operator";

/// A host under `serve`, with the chart's rights and memory budget.
pub struct Served {
    /// Where it is installed.
    pub site: Installation,
    /// Its one replica.
    pub host: Host,
    service: Service,
    is_in_service: OnceCell<()>,
}

impl Served {
    /// Starts a host with no Plugin, which reads the modules beside `module`.
    pub async fn on(cluster: &Cluster, module: &Path) -> Self {
        let site = Installation::new(cluster).await;
        let service = Service::new(&site).await;
        let folder = ["--plugin-dir".as_ref(), module.parent().unwrap()];
        let host = Service::replica(&site).args(folder).args(["--log-level=info"]).spawn();
        Self { site, host, service, is_in_service: OnceCell::new() }
    }

    /// Runs the operator on a new cluster.
    pub async fn start(operator: &Operator, module: &Path) -> Self {
        let served = Self::on(&operator.cluster().await, module).await;
        served.apply(operator, module, &[]).await;
        served.site.wait_current(PLUGIN).await;
        served
    }

    /// Applies what `kubegraft manifests` prints with these further flags.
    pub async fn apply(&self, operator: &Operator, module: &Path, flags: &[&str]) {
        let path = module.file_name().unwrap().to_str().unwrap();
        let own = ["--name", PLUGIN, "--path", path, "--namespace", &self.site.namespace, "--set=rollout.interval=1s"];
        self.site.apply(self.service.with_port(manifests(module, &operator.config, &[&own, flags].concat()))).await;
        // The host opens its port only for a Plugin that has webhooks.
        self.is_in_service.get_or_init(|| self.service.add(&self.host)).await;
    }
}
