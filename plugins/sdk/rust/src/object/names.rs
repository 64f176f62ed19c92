//! What names a type of object, and what names one object.

use std::{borrow::Cow, fmt};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{ObjectMeta, host};

/// A type of object, such as `apps/v1` and `Deployment`.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Kind {
    api_version: Cow<'static, str>,
    kind: Cow<'static, str>,
}

impl Kind {
    /// A kind that is known only at run time.
    pub fn new(api_version: impl Into<Cow<'static, str>>, kind: impl Into<Cow<'static, str>>) -> Self {
        Self { api_version: api_version.into(), kind: kind.into() }
    }

    /// The kind of a Rust type.
    pub const fn of<K: k8s_openapi::Resource>() -> Self {
        Self { api_version: Cow::Borrowed(K::API_VERSION), kind: Cow::Borrowed(K::KIND) }
    }

    /// Such as `apps/v1`.
    pub fn api_version(&self) -> &str {
        &self.api_version
    }

    /// Such as `apps`. The core group is empty.
    pub fn group(&self) -> &str {
        group_of(&self.api_version)
    }

    /// Such as `v1`.
    pub fn version(&self) -> &str {
        self.api_version.split_once('/').map_or(&self.api_version, |(_, version)| version)
    }

    /// Such as `Deployment`.
    pub fn name(&self) -> &str {
        &self.kind
    }

    /// Whether a reference is to this kind, in any version.
    pub fn matches(&self, api_version: &str, kind: &str) -> bool {
        self.kind == kind && self.group() == group_of(api_version)
    }

    pub(crate) fn to_host(&self) -> host::Kind {
        host::Kind { api_version: self.api_version().into(), kind: self.name().into() }
    }
}

fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// Names one object of a kind. It prints as `namespace/name`, or as `name`.
#[derive(Clone, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Key {
    /// None for a cluster-scoped object.
    pub namespace: Option<String>,
    /// The object's name.
    pub name: String,
}

impl Key {
    /// The key of an object in a namespace.
    pub fn namespaced(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: Some(namespace.into()), name: name.into() }
    }

    /// The key of a cluster-scoped object.
    pub fn cluster_scoped(name: impl Into<String>) -> Self {
        Self { namespace: None, name: name.into() }
    }

    /// Another name in the same namespace.
    pub fn sibling(&self, name: impl Into<String>) -> Self {
        Self { namespace: self.namespace.clone(), name: name.into() }
    }

    /// The metadata of a new object with this namespace and name.
    pub fn metadata(&self) -> ObjectMeta {
        ObjectMeta { namespace: self.namespace.clone(), name: Some(self.name.clone()), ..ObjectMeta::default() }
    }

    pub(crate) fn of_json(object: &Value) -> Self {
        let text = |field: &str| object["metadata"][field].as_str().filter(|text| !text.is_empty()).map(String::from);
        Self { namespace: text("namespace"), name: text("name").unwrap_or_default() }
    }

    pub(crate) fn to_host(&self) -> host::Key {
        host::Key { namespace: self.namespace.clone(), name: self.name.clone() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{namespace}/{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}
