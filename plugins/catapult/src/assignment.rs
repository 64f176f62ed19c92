//! What the plugin reads of a ServiceClusterAssignment.

use kubegraft_sdk::prelude::*;
use serde::{Deserialize, Serialize};

/// Ties a namespace of the management cluster to one in a service cluster.
#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct ServiceClusterAssignment {
    metadata: ObjectMeta,
    status: Status,
}

custom_resource!(
    ServiceClusterAssignment,
    group = "kubecarrier.io",
    version = "v1alpha1",
    plural = "serviceclusterassignments",
    scope = Namespaced,
);

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
    service_cluster_namespace: Reference,
    conditions: Vec<Condition>,
}

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
struct Reference {
    name: String,
}

impl ServiceClusterAssignment {
    /// The namespace in the service cluster, if one was assigned.
    pub fn assigned_namespace(&self) -> Option<&str> {
        Some(self.status.service_cluster_namespace.name.as_str()).filter(|name| !name.is_empty())
    }

    /// The assigned namespace, if the status is current and says that it is ready.
    pub fn ready_namespace(&self) -> Option<&str> {
        let is_current = self.metadata.generation.unwrap_or(0) == self.status.observed_generation;
        self.assigned_namespace().filter(|_| is_current && self.status.conditions.is_true("Ready"))
    }
}
