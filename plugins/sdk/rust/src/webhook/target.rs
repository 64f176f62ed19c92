//! Which objects a webhook intercepts.

use serde_json::{Value, json};

use super::Operation;
use crate::Kind;

/// Objects of one API group and version, for a [`Webhook`](super::Webhook) whose Rust type does not name them.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    group: String,
    version: String,
    /// The key of the rule that `names` go under.
    list: &'static str,
    names: Vec<String>,
}

impl Target {
    /// The kind of a Rust type.
    pub fn of<K: k8s_openapi::Resource>() -> Self {
        Self::resources(K::GROUP, K::VERSION, [K::URL_PATH_SEGMENT])
    }

    /// A kind that one of the plugin's CRDs defines, or whose plural is the usual one.
    pub fn kind(kind: &Kind) -> Self {
        Self { list: "kinds", ..Self::resources(kind.group(), kind.version(), [kind.name()]) }
    }

    /// Resources by their plurals, such as `pods` or `pods/exec`. Each of the three may be `*`.
    pub fn resources(
        group: impl Into<String>,
        version: impl Into<String>,
        plurals: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let names = plurals.into_iter().map(Into::into).collect();
        Self { group: group.into(), version: version.into(), list: "resources", names }
    }

    pub(super) fn narrow_to(&mut self, subresource: &str) {
        self.names.iter_mut().for_each(|name| name.extend(["/", subresource]));
    }

    pub(super) fn rule(&self, operations: &[Operation]) -> Value {
        json!({
            "apiGroups": [self.group], "apiVersions": [self.version], self.list: self.names, "operations": operations,
        })
    }
}
