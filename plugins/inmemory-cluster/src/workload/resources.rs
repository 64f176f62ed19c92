//! The kinds that a workload cluster serves.

use std::fmt;

use serde_json::Value;

use super::text;

pub const CORE: &str = "v1";
pub const APPS: &str = "apps/v1";
pub const RBAC: &str = "rbac.authorization.k8s.io/v1";

#[derive(Debug)]
pub struct Resource {
    pub api_version: &'static str,
    pub kind: &'static str,
    /// No two have the same, whatever their groups.
    pub plural: &'static str,
    pub is_namespaced: bool,
    pub short_name: Option<&'static str>,
}

pub static RESOURCES: [Resource; 14] = [
    Resource::namespaced(CORE, "ConfigMap", "configmaps").short("cm"),
    Resource::namespaced(CORE, "Endpoints", "endpoints").short("ep"),
    // Nothing here records any, but `kubectl describe` fails if it cannot list them.
    Resource::namespaced(CORE, "Event", "events").short("ev"),
    Resource::global(CORE, "Namespace", "namespaces").short("ns"),
    Resource::global(CORE, "Node", "nodes").short("no"),
    Resource::namespaced(CORE, "Pod", "pods").short("po"),
    Resource::namespaced(CORE, "Secret", "secrets"),
    Resource::namespaced(CORE, "Service", "services").short("svc"),
    Resource::namespaced(APPS, "DaemonSet", "daemonsets").short("ds"),
    Resource::namespaced(APPS, "Deployment", "deployments").short("deploy"),
    Resource::global(RBAC, "ClusterRoleBinding", "clusterrolebindings"),
    Resource::global(RBAC, "ClusterRole", "clusterroles"),
    Resource::namespaced(RBAC, "RoleBinding", "rolebindings"),
    Resource::namespaced(RBAC, "Role", "roles"),
];

impl Resource {
    const fn global(api_version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self { api_version, kind, plural, is_namespaced: false, short_name: None }
    }

    const fn namespaced(api_version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self { is_namespaced: true, ..Self::global(api_version, kind, plural) }
    }

    const fn short(self, name: &'static str) -> Self {
        Self { short_name: Some(name), ..self }
    }

    pub fn named(plural: &str) -> Option<&'static Self> {
        RESOURCES.iter().find(|resource| resource.plural == plural)
    }

    pub fn group(&self) -> &'static str {
        group_of(self.api_version)
    }
}

pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// Where an API version is served, without the leading slash.
pub fn path_of(api_version: &str) -> String {
    format!("{}/{api_version}", if api_version == CORE { "api" } else { "apis" })
}

/// Names one object. The namespace of a cluster-scoped one is empty.
#[derive(Clone, Copy)]
pub struct Address<'a> {
    pub resource: &'static Resource,
    pub namespace: &'a str,
    pub name: &'a str,
}

impl<'a> Address<'a> {
    /// Where an object belongs, if its kind is served.
    pub fn of(object: &'a Value) -> Option<Self> {
        let resource = RESOURCES.iter().find(|resource| object["kind"] == resource.kind)?;
        let metadata = &object["metadata"];
        Some(Self { resource, namespace: text(&metadata["namespace"]), name: text(&metadata["name"]) })
    }
}

impl fmt::Display for Address<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.resource.group() {
            "" => write!(f, "{} {:?}", self.resource.plural, self.name),
            group => write!(f, "{}.{group} {:?}", self.resource.plural, self.name),
        }
    }
}
