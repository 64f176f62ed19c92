//! A connection to one cluster.

use std::rc::Rc;

use serde::Deserialize;

use super::{Api, Endpoint, Releases};
use crate::{DynamicObject, Kind, Resource, Result, error, host, json};

/// A cluster that the plugin may reach. Cloning it is cheap.
#[derive(Clone)]
pub struct Client {
    pub(super) cluster: Rc<host::Cluster>,
    /// Empty for the home cluster. That of a kubeconfig has none, and the host caches nothing of it.
    pub(super) name: Option<Rc<str>>,
}

/// How a cluster serves a kind.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq)]
#[non_exhaustive]
pub struct ApiResource {
    /// Its name in URLs and in RBAC.
    pub plural: String,
    /// Whether its objects live in namespaces.
    pub namespaced: bool,
    /// What can be done with it.
    pub verbs: Vec<String>,
    /// Such as `status`.
    pub subresources: Vec<String>,
}

impl Client {
    fn new(cluster: host::Cluster, name: Option<&str>) -> Self {
        Self { cluster: Rc::new(cluster), name: name.map(Into::into) }
    }

    /// The cluster that the host runs against.
    pub fn home() -> Self {
        Self::new(host::Cluster::home(), Some(""))
    }

    /// A cluster that a watch or a rule of the manifest names, and that the operator granted.
    pub fn named(name: &str) -> Result<Self> {
        Ok(Self::new(host::Cluster::named(name).map_err(error::from_host)?, Some(name)))
    }

    /// The cluster of a kubeconfig that holds its own credentials. It needs
    /// [`Manifest::connects`](crate::Manifest::connects) and a network grant for its server, and no rules.
    pub fn connect(kubeconfig: &[u8]) -> Result<Self> {
        Ok(Self::new(host::Cluster::connect(kubeconfig, None).map_err(error::from_host)?, None))
    }

    /// As [`connect`](Self::connect), with another of the kubeconfig's contexts than the current one.
    pub fn connect_context(kubeconfig: &[u8], context: &str) -> Result<Self> {
        let options = serde_json::json!({"context": context}).to_string();
        Ok(Self::new(host::Cluster::connect(kubeconfig, Some(options.as_bytes())).map_err(error::from_host)?, None))
    }

    /// The cluster's Helm releases.
    pub fn releases(&self) -> Releases {
        Releases(self.clone())
    }

    /// The objects of a Rust type.
    pub fn api<K: Resource + k8s_openapi::Resource>(&self) -> Api<K> {
        Api::new(Endpoint::new(self.clone(), Kind::of::<K>()))
    }

    /// The objects of a kind that is known only at run time.
    pub fn dynamic(&self, kind: Kind) -> Api<DynamicObject> {
        Api::new(Endpoint::new(self.clone(), kind))
    }

    /// How the cluster serves a kind, or `None` if it does not.
    pub fn discover(&self, kind: &Kind) -> Result<Option<ApiResource>> {
        self.cluster.discover(&kind.to_host()).map_err(error::from_host)?.as_deref().map(json::decode).transpose()
    }
}
