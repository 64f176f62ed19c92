//! The plugin's settings.

use kubegraft_sdk::prelude::*;
use schemars::JsonSchema;
use serde::Deserialize;

/// Which kind to copy, and where to.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    /// The kind to copy. It must be namespaced, and have a status subresource.
    pub management_cluster: GroupVersionKind,
    /// The namespaced kind that the copies have in the service cluster.
    pub service_cluster: GroupVersionKind,
    /// The service cluster's name. A namespace's ServiceClusterAssignment is called `<namespace>.<this>`.
    pub service_cluster_name: String,
    /// The namespace of the ServiceClusterAssignments, in the management cluster.
    pub provider_namespace: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct GroupVersionKind {
    /// Such as `couchdb.io`.
    group: String,
    /// Such as `v1alpha1`.
    version: String,
    /// Such as `CouchDB`.
    kind: String,
}

impl GroupVersionKind {
    pub fn kind(&self) -> Kind {
        Kind::new(format!("{}/{}", self.group, self.version), self.kind.clone())
    }
}

impl Config {
    /// Reports every empty setting at once.
    pub fn check(&self) -> Result<()> {
        let (original, copy) = (&self.management_cluster, &self.service_cluster);
        let settings = [
            ("managementCluster.group", &original.group, "the API group of the kind to copy"),
            ("managementCluster.version", &original.version, "the API version of the kind to copy"),
            ("managementCluster.kind", &original.kind, "the kind to copy"),
            ("serviceCluster.group", &copy.group, "the API group of the copies"),
            ("serviceCluster.version", &copy.version, "the API version of the copies"),
            ("serviceCluster.kind", &copy.kind, "the kind of the copies"),
            ("serviceClusterName", &self.service_cluster_name, "the cluster's name in its ServiceClusterAssignments"),
            ("providerNamespace", &self.provider_namespace, "the namespace of the ServiceClusterAssignments"),
        ];
        let empty = settings.iter().filter(|(_, value, _)| value.is_empty());
        let problems: Vec<_> =
            empty.map(|(key, _, fix)| format!("{key} needs to be non-empty (set it to {fix})")).collect();
        ensure!(problems.is_empty(), problems.join(", "));

        let owner_type = crate::owner::type_label(&original.kind());
        ensure!(
            owner_type.len() <= 63,
            "managementCluster: {owner_type} labels each copy, and a label holds 63 characters; \
             use a kind or group with a shorter name"
        );
        Ok(())
    }

    /// Names the assignment that says where the objects of a namespace go.
    pub fn assignment_key(&self, namespace: &str) -> Key {
        Key::namespaced(&self.provider_namespace, format!("{namespace}.{}", self.service_cluster_name))
    }
}
