//! The rights that a plugin asks for.

use serde::{Deserialize, Serialize};

use crate::Kind;

/// An RBAC verb. Those after `Delete` matter only when a plugin creates roles.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "Kubernetes defines these")]
#[non_exhaustive]
pub enum Verb {
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Delete,
    DeleteCollection,
    Bind,
    Escalate,
    Use,
    Approve,
    Sign,
    Attest,
    Impersonate,
    #[serde(rename = "*")]
    Any,
}

/// An RBAC rule. By default it holds in every namespace of the home cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[must_use]
pub struct Rule {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) cluster: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
    api_groups: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    resources: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    kinds: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    resource_names: Vec<String>,
    verbs: Vec<Verb>,
}

impl Rule {
    /// Allows verbs on the kind of a Rust type.
    pub fn of<K: k8s_openapi::Resource>(verbs: impl Into<Vec<Verb>>) -> Self {
        Self::resources(K::GROUP, [K::URL_PATH_SEGMENT], verbs)
    }

    /// Allows verbs on a kind whose plural the host will discover.
    pub fn kind(kind: &Kind, verbs: impl Into<Vec<Verb>>) -> Self {
        let (api_groups, kinds) = (vec![kind.group().into()], vec![kind.name().into()]);
        Self { api_groups, kinds, verbs: verbs.into(), ..Self::default() }
    }

    /// Allows verbs on resources as RBAC spells them, such as `pods` or `pods/log`.
    pub fn resources(
        group: impl Into<String>,
        resources: impl IntoIterator<Item = impl Into<String>>,
        verbs: impl Into<Vec<Verb>>,
    ) -> Self {
        let resources = resources.into_iter().map(Into::into).collect();
        Self { api_groups: vec![group.into()], resources, verbs: verbs.into(), ..Self::default() }
    }

    /// Allows recording [Events](crate::event).
    pub fn events() -> Self {
        Self::resources("events.k8s.io", ["events"], [Verb::Create, Verb::Patch])
    }

    /// Makes the rule about a subresource, such as `status`, instead of the object.
    pub fn subresource(mut self, name: &str) -> Self {
        for resource in self.resources.iter_mut().chain(&mut self.kinds) {
            resource.extend(["/", name]);
        }
        self
    }

    /// Confines the rule to one namespace. `None` means all.
    pub fn namespace<'n>(self, namespace: impl Into<Option<&'n str>>) -> Self {
        Self { namespace: namespace.into().map(Into::into), ..self }
    }

    /// Confines the rule to objects with these names. As in RBAC, it then never allows `create`.
    pub fn names(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { resource_names: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// Makes the rule hold in another cluster, which the operator must grant under this name.
    pub fn cluster(self, name: impl Into<String>) -> Self {
        Self { cluster: Some(name.into()), ..self }
    }
}

/// Joins rules that differ only in their verbs, for the operator who reviews them.
pub(super) fn merge(rules: impl Iterator<Item = Rule>) -> Vec<Rule> {
    let mut merged: Vec<(Rule, Vec<Verb>)> = Vec::new();
    for mut target in rules {
        let verbs = std::mem::take(&mut target.verbs);
        match merged.iter_mut().find(|(other, _)| *other == target) {
            Some((_, known)) => {
                let added: Vec<_> = verbs.into_iter().filter(|verb| !known.contains(verb)).collect();
                known.extend(added);
            }
            None => merged.push((target, verbs)),
        }
    }
    merged.into_iter().map(|(target, verbs)| Rule { verbs, ..target }).collect()
}
