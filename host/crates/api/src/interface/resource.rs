//! How a cluster serves a kind.

use schemars::JsonSchema;
use serde::Serialize;

use super::{Access, Verb};
use crate::model::{Key, Kind, Object, Outline};

/// How a cluster serves a kind.
#[derive(Debug, JsonSchema, PartialEq, Serialize)]
pub struct Resource {
    #[serde(flatten)]
    pub kind: Kind,
    /// Its name in URLs and RBAC rules.
    pub plural: String,
    /// Whether its objects live in namespaces.
    pub namespaced: bool,
    /// The verbs that it supports.
    pub verbs: Vec<String>,
    /// Its subresources, such as `status`.
    pub subresources: Vec<String>,
}

impl Resource {
    /// Returns the namespace that applies, which is `None` for a cluster-scoped kind.
    pub fn scope<'a>(&self, namespace: Option<&'a str>) -> Option<&'a str> {
        namespace.filter(|namespace| self.namespaced && !namespace.is_empty())
    }

    /// Returns the key of an object of this kind, or `None` if the kind needs a namespace and there is none.
    pub fn key(&self, namespace: Option<&str>, name: &str) -> Option<Key> {
        let namespace = self.scope(namespace);
        (namespace.is_some() == self.namespaced).then(|| Key::new(namespace, name))
    }

    /// A request for this kind, as rules see it.
    pub fn access<'a>(
        &'a self,
        cluster: Option<&'a str>,
        verb: Verb,
        namespace: Option<&'a str>,
        name: Option<&'a str>,
    ) -> Access<'a> {
        Access {
            cluster,
            verb,
            group: self.kind.group(),
            kind: &self.kind.kind,
            plural: &self.plural,
            subresource: None,
            is_namespaced: self.namespaced,
            namespace: self.scope(namespace),
            name,
        }
    }

    /// Parses an object, or logs why it cannot. One bad object must not fail a whole list or watch.
    pub fn parse_or_report(&self, outline: &Outline, with_managed_fields: bool) -> Option<Object> {
        Object::from_outline(&self.kind, outline, with_managed_fields)
            .inspect_err(|error| tracing::warn!(kind = %self.kind, %error, "skipping an object that cannot be read"))
            .ok()
    }
}
