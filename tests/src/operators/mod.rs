//! Other people's controller-runtime operators, built from untouched source as a plugin and as a native program.

mod native;
mod served;
mod source;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

pub use self::{
    native::Native,
    served::{PLUGIN, Served},
    source::{copy, download},
};
use crate::{Cluster, Kind};

/// Every operator's cluster has this namespace.
pub const NAMESPACE: &str = "play";
/// The kind of [`Operator::memcached`].
pub const MEMCACHED: Kind = Kind::new("cache.example.com/v1alpha1", "Memcached");

/// An operator, and what differs in how it is built and started.
pub struct Operator {
    /// Its checkout.
    pub source: PathBuf,
    /// Its main package.
    pub main: &'static str,
    /// The kustomization or the chart that deploys it.
    pub yaml: &'static str,
    /// The name of its program in its image.
    pub program: &'static str,
    /// Returns the arguments of the native program, given its webhook port and the folder of its certificate.
    pub native_args: fn(u16, &Path) -> String,
    /// The variables of the native program.
    pub native_env: Vec<(&'static str, &'static str)>,
    /// The plugin's config.
    pub config: Value,
    /// The namespaces and the CRDs of others that it needs.
    pub prerequisites: Vec<Value>,
}

impl Operator {
    /// One that is laid out as kubebuilder has it.
    pub fn of_kubebuilder(source: PathBuf, main: &'static str, native_args: fn(u16, &Path) -> String) -> Self {
        let (native_env, config, prerequisites) = (Vec::new(), json!({}), Vec::new());
        let (yaml, program) = ("config/default", "manager");
        Self { source, main, yaml, program, native_args, native_env, config, prerequisites }
    }

    /// One that kubebuilder has scaffolded, which gives each Memcached a Deployment.
    pub fn memcached() -> Self {
        let native_args = |port, certs: &Path| {
            format!("--health-probe-bind-address=0 --webhook-port={port} --webhook-cert-path={}", certs.display())
        };
        let native_env = vec![("MEMCACHED_IMAGE", "memcached:1.6")];
        Self { native_env, ..Self::of_kubebuilder(source::scaffold(), "./cmd", native_args) }
    }

    /// Starts a cluster that has what it needs.
    pub async fn cluster(&self) -> Cluster {
        let cluster = Cluster::dedicated().await;
        for object in self.prerequisites.iter().cloned() {
            match object["kind"] == "Namespace" {
                true => drop(cluster.create(object).await),
                false => cluster.install_crd(object).await,
            }
        }
        cluster.create(Kind::NAMESPACE.object(NAMESPACE, json!({}))).await;
        cluster
    }
}
