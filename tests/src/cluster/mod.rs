//! Real control planes, and what a test does with them.

mod audit;
mod crds;
mod kind;
mod objects;

use std::{
    collections::HashMap,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kubegraft_devtools::{ControlPlane, ControlPlaneOptions, Tool};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::{OnceCell, OwnedMutexGuard};

pub(crate) use self::kind::join_key;
pub use self::kind::{Kind, key_of};
use crate::{Metrics, OrFail, unique};

/// What all handles to one control plane have in common. None of it belongs to a runtime.
struct Server {
    plane: ControlPlane,
    locks: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
    /// The plural of each kind, by `apiVersion` and name, as discovery last gave it.
    plurals: Mutex<HashMap<(String, String), String>>,
    /// How long the audit log was when each user was added. None of its requests is before that.
    audit_offsets: Mutex<HashMap<String, u64>>,
}

impl Server {
    async fn start(node: Option<Ipv4Addr>) -> Result<Arc<Self>> {
        Self::start_with(ControlPlaneOptions { audit_policy: Some(audit::policy()), node, ..Default::default() }).await
    }

    async fn start_with(options: ControlPlaneOptions) -> Result<Arc<Self>> {
        // A control plane can do without this one, but tests of owned objects cannot.
        Tool::ControllerManager.locate().await?;
        let plane = ControlPlane::start_with(options).await?;
        Ok(Arc::new(Self {
            plane,
            locks: Mutex::default(),
            plurals: Mutex::default(),
            audit_offsets: Mutex::default(),
        }))
    }
}

/// An administrator's connection to a control plane. It works only within the test that made it.
///
/// A `key` is `namespace/name`, or `name` for a cluster-scoped object.
#[derive(Clone)]
pub struct Cluster {
    server: Arc<Server>,
    client: kube::Client,
}

/// A lock on something in a cluster that only one test may use at a time.
#[must_use = "the lock is released when this is dropped"]
pub struct Exclusive {
    _guard: OwnedMutexGuard<()>,
}

/// The clusters that [`Cluster::any_exclusive`] chooses from. The first is [`Cluster::home`].
static POOL: [OnceCell<Result<Arc<Server>>>; 3] = [const { OnceCell::const_new() }; 3];

impl Cluster {
    /// The cluster that this process's tests share. It starts on first use.
    pub async fn home() -> Self {
        Self::shared(&POOL[0]).await
    }

    /// Another shared cluster, for plugins that span two.
    pub async fn second() -> Self {
        static SECOND: OnceCell<Result<Arc<Server>>> = OnceCell::const_new();
        Self::shared(&SECOND).await
    }

    /// A new cluster, which stops with its last handle. It costs several seconds.
    pub async fn dedicated() -> Self {
        Self::try_dedicated().await.or_fail("get a cluster")
    }

    /// As [`dedicated`](Self::dedicated), for a caller that reports errors itself.
    pub async fn try_dedicated() -> Result<Self> {
        Self::connect(Server::start(None).await?).await
    }

    /// A new cluster that a node at `address` can join. See [`ControlPlaneOptions::node`].
    pub async fn for_node(address: Ipv4Addr) -> Result<Self> {
        Self::connect(Server::start(Some(address)).await?).await
    }

    /// A new cluster whose audit log follows `policy`, for a test that reads that file itself.
    pub async fn auditing(policy: serde_json::Value) -> Self {
        let server = Server::start_with(ControlPlaneOptions { audit_policy: Some(policy), ..Default::default() }).await;
        Self::connect(server.or_fail("get a cluster")).await.or_fail("connect to the cluster")
    }

    /// A new cluster that is only an API server, as envtest's is.
    pub async fn without_controllers() -> Self {
        let options = ControlPlaneOptions { is_without_controllers: true, ..Default::default() };
        Self::connect(Server::start_with(options).await.or_fail("get a cluster"))
            .await
            .or_fail("connect to the cluster")
    }

    /// A new cluster with no audit log, which would take time from a benchmark.
    pub async fn unaudited() -> Result<Self> {
        Self::connect(Server::start_with(ControlPlaneOptions::default()).await?).await
    }

    /// Scrapes the API server's `/metrics`.
    pub async fn metrics(&self) -> Metrics {
        let request = http::Request::get("/metrics").body(Vec::new()).or_fail("make a request");
        Metrics(self.client.request_text(request).await.or_fail("scrape the API server"))
    }

    /// Its processes and files.
    pub fn control_plane(&self) -> &ControlPlane {
        &self.server.plane
    }

    async fn shared(cell: &OnceCell<Result<Arc<Server>>>) -> Self {
        // A failure is kept too, so that every test reports it at once.
        let server =
            cell.get_or_init(|| Server::start(None)).await.as_ref().unwrap_or_else(|error| panic!("{error:#}"));
        Self::connect(server.clone()).await.or_fail("connect to the cluster")
    }

    async fn connect(server: Arc<Server>) -> Result<Self> {
        Ok(Self { client: client_for(server.plane.kubeconfig()).await?, server })
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        self.server.plane.kubeconfig()
    }

    /// The API server's address.
    pub fn url(&self) -> String {
        self.server.plane.url()
    }

    /// The API server's version, such as `v1.34.3`.
    pub async fn version(&self) -> String {
        self.client.apiserver_version().await.or_fail("get the server's version").git_version
    }

    /// The kubeconfig of a new user, who has only the rights that RBAC gives it.
    pub fn add_user(&self, user: &str) -> PathBuf {
        self.add_to_group(user, None)
    }

    /// The kubeconfig of a new user who may do anything.
    pub fn add_admin(&self, user: &str) -> PathBuf {
        self.add_to_group(user, Some(ControlPlane::ADMINS))
    }

    fn add_to_group(&self, user: &str, group: Option<&str>) -> PathBuf {
        let audited = self.server.plane.audit_log().metadata().map_or(0, |log| log.len());
        self.server.audit_offsets.lock().entry(user.to_owned()).or_insert(audited);
        self.server.plane.add_user(user, group).or_fail("add a user")
    }

    /// Creates a namespace that no other test uses, and returns its name.
    pub async fn namespace(&self, prefix: &str) -> String {
        let name = unique(prefix);
        self.create(Kind::NAMESPACE.object(&name, json!({}))).await;
        name
    }

    /// Waits until no other test holds the lock called `name` on this cluster, then removes what
    /// earlier tests left of `kinds`. A test needs this if its plugin watches a kind cluster-wide.
    ///
    /// Take it before starting the host, so that the host is dropped first. A test that takes
    /// several takes them in the order of their names, home cluster first.
    pub async fn exclusive(&self, name: &str, kinds: &[Kind<'_>]) -> Exclusive {
        let exclusive = Exclusive { _guard: self.lock(name).lock_owned().await };
        self.purge_all(kinds).await;
        exclusive
    }

    /// As [`exclusive`](Self::exclusive), on whichever of a few shared clusters is free first, so that
    /// a plugin's tests run side by side. A cluster starts only when those before it are in use.
    pub async fn any_exclusive(name: &str, kinds: &[Kind<'_>]) -> (Self, Exclusive) {
        let mut attempts = Vec::new();
        for cell in &POOL {
            let cluster = Self::shared(cell).await;
            let lock = cluster.lock(name);
            let is_free = lock.try_lock().is_ok();
            attempts.push(Box::pin(async { (cluster, lock.lock_owned().await) }));
            if is_free {
                break;
            }
        }
        let (cluster, _guard) = futures::future::select_all(attempts).await.0;
        cluster.purge_all(kinds).await;
        (cluster, Exclusive { _guard })
    }

    fn lock(&self, name: &str) -> Arc<tokio::sync::Mutex<()>> {
        self.server.locks.lock().entry(name.to_owned()).or_default().clone()
    }

    async fn purge_all(&self, kinds: &[Kind<'_>]) {
        for &kind in kinds {
            self.purge(kind).await;
        }
    }
}

/// A client that sends each request once, and straight to the server.
pub async fn client_for(kubeconfig: &Path) -> Result<kube::Client> {
    let kubeconfig = Kubeconfig::read_from(kubeconfig)?;
    let config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    Ok(direct_client(config)?)
}

pub(crate) fn direct_client(mut config: kube::Config) -> kube::Result<kube::Client> {
    config.default_retry = false;
    config.proxy_url = None;
    config.try_into()
}
