//! The fields of InMemoryMachine and Machine that the plugin uses.

use kubegraft_sdk::prelude::*;
use serde::{Deserialize, Serialize};

use super::stage::Behaviour;
use crate::conditions::Conditions;

pub const FINALIZER: &str = "inmemorymachine.infrastructure.cluster.x-k8s.io";
const CLUSTER_NAME_LABEL: &str = "cluster.x-k8s.io/cluster-name";
const CONTROL_PLANE_LABEL: &str = "cluster.x-k8s.io/control-plane";

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct InMemoryMachine {
    pub metadata: ObjectMeta,
    pub spec: InMemoryMachineSpec,
    pub status: InMemoryMachineStatus,
}

custom_resource!(
    InMemoryMachine,
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1alpha1",
    plural = "inmemorymachines",
    scope = Namespaced,
);

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct InMemoryMachineSpec {
    #[serde(rename = "providerID", skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<String>,
    /// Never written, or a machine without a spec would be given every stage with an empty duration.
    #[serde(skip_serializing)]
    pub behaviour: Behaviour,
}

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct InMemoryMachineStatus {
    pub ready: bool,
    pub conditions: Conditions,
}

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Machine {
    pub metadata: ObjectMeta,
    pub spec: MachineSpec,
}

custom_resource!(Machine, group = "cluster.x-k8s.io", version = "v1beta1", plural = "machines", scope = Namespaced);

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineSpec {
    cluster_name: String,
    pub bootstrap: Bootstrap,
    pub version: Option<String>,
}

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Bootstrap {
    pub data_secret_name: Option<String>,
}

impl Machine {
    pub fn is_control_plane(&self) -> bool {
        self.label(CONTROL_PLANE_LABEL).is_some()
    }

    /// Cluster API copies the field to the label, which its own providers then read.
    pub fn cluster_key(&self) -> Result<Key> {
        let name = self.label(CLUSTER_NAME_LABEL).unwrap_or(&self.spec.cluster_name);
        ensure!(!name.is_empty(), "Machine/{} names no Cluster; set its spec.clusterName", self.name());
        Ok(self.key().sibling(name))
    }
}
