//! Naming kinds and objects.

use std::fmt;

use serde_json::{Value, json};

/// An `apiVersion` and a `kind`.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Kind<'a> {
    /// Such as `apps/v1`.
    pub api_version: &'a str,
    /// Such as `Deployment`.
    pub kind: &'a str,
}

#[expect(missing_docs, reason = "Kubernetes defines these")]
impl Kind<'static> {
    pub const CONFIG_MAP: Self = Self::new("v1", "ConfigMap");
    pub const CRD: Self = Self::new("apiextensions.k8s.io/v1", "CustomResourceDefinition");
    pub const EVENT: Self = Self::new("v1", "Event");
    pub const LEASE: Self = Self::new("coordination.k8s.io/v1", "Lease");
    pub const NAMESPACE: Self = Self::new("v1", "Namespace");
    pub const PLUGIN: Self = Self::new("kubegraft.io/v1alpha1", "Plugin");
    pub const SECRET: Self = Self::new("v1", "Secret");
    pub const SERVICE_ACCOUNT: Self = Self::new("v1", "ServiceAccount");
}

impl<'a> Kind<'a> {
    /// Names a kind.
    pub const fn new(api_version: &'a str, kind: &'a str) -> Self {
        Self { api_version, kind }
    }

    /// The kind of `object`.
    pub fn of(object: &'a Value) -> Self {
        let field = |name| object[name].as_str().unwrap_or_else(|| panic!("the object has no {name}: {object}"));
        Self::new(field("apiVersion"), field("kind"))
    }

    /// An object of this kind: `fields`, with its type and the name and namespace in `key` filled in.
    pub fn object(self, key: &str, mut fields: Value) -> Value {
        let (namespace, name) = split_key(key);
        fields["apiVersion"] = json!(self.api_version);
        fields["kind"] = json!(self.kind);
        fields["metadata"]["name"] = json!(name);
        if let Some(namespace) = namespace {
            fields["metadata"]["namespace"] = json!(namespace);
        }
        fields
    }

    pub(super) fn api_path(self) -> String {
        format!("/{}/{}", if self.api_version.contains('/') { "apis" } else { "api" }, self.api_version)
    }
}

impl fmt::Display for Kind<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind)
    }
}

/// The key of `object`: `namespace/name`, or `name` if it has no namespace.
pub fn key_of(object: &Value) -> String {
    let field = |name| object["metadata"][name].as_str().unwrap_or_default();
    join_key(field("namespace"), field("name"))
}

pub(crate) fn join_key(namespace: &str, name: &str) -> String {
    if namespace.is_empty() { name.to_owned() } else { format!("{namespace}/{name}") }
}

pub(super) fn split_key(key: &str) -> (Option<&str>, &str) {
    key.split_once('/').map_or((None, key), |(namespace, name)| (Some(namespace), name))
}
