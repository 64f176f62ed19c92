//! The kinds that a cluster serves.

use std::any::TypeId;

use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        admissionregistration::v1 as admission, apps::v1 as apps, autoscaling::v2 as autoscaling, batch::v1 as batch,
        certificates::v1 as certificates, coordination::v1 as coordination, core::v1 as core,
        discovery::v1 as discovery, events::v1 as events, networking::v1 as networking, node::v1 as node,
        policy::v1 as policy, rbac::v1 as rbac, scheduling::v1 as scheduling, storage::v1 as storage,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use serde_json::{Value, json};

use super::kind_of;
use crate::Kind;

/// How one version of a kind is served.
pub(in crate::testing) struct Served {
    pub kind: Kind,
    pub plural: String,
    pub namespaced: bool,
    pub has_status: bool,
    pub has_generation: bool,
    /// Only a custom resource has one.
    pub schema: Option<Value>,
}

impl Served {
    fn of<K: k8s_openapi::Resource<Scope: 'static>>(has_status: bool, has_generation: bool) -> Self {
        let namespaced = TypeId::of::<K::Scope>() == TypeId::of::<NamespaceResourceScope>();
        let plural = K::URL_PATH_SEGMENT.into();
        Self { kind: Kind::of::<K>(), plural, namespaced, has_status, has_generation, schema: None }
    }

    pub fn is_custom(&self) -> bool {
        self.schema.is_some()
    }

    /// The kind's name if it is in the core group, and otherwise nothing.
    pub fn core_name(&self) -> &str {
        if self.kind.group().is_empty() { self.kind.name() } else { "" }
    }

    /// What `discover` returns.
    pub fn discovery(&self) -> Value {
        json!({
            "plural": self.plural,
            "namespaced": self.namespaced,
            "verbs": ["create", "delete", "get", "list", "patch", "update", "watch"],
            "subresources": Vec::from_iter(self.has_status.then_some("status")),
        })
    }
}

pub(super) fn built_in() -> Vec<Served> {
    macro_rules! kinds {
        ($(status: $status:literal, generation: $generation:literal => $($kind:ty),+;)+) => {
            vec![$($(Served::of::<$kind>($status, $generation)),+),+]
        };
    }
    kinds! {
        status: true, generation: true =>
            apps::DaemonSet, apps::Deployment, apps::ReplicaSet, apps::StatefulSet, batch::CronJob, batch::Job,
            core::Pod, core::ReplicationController, networking::Ingress, policy::PodDisruptionBudget,
            CustomResourceDefinition;
        status: true, generation: false =>
            autoscaling::HorizontalPodAutoscaler, certificates::CertificateSigningRequest, core::Namespace, core::Node,
            core::PersistentVolume, core::PersistentVolumeClaim, core::ResourceQuota, core::Service;
        status: false, generation: true =>
            admission::MutatingWebhookConfiguration, admission::ValidatingWebhookConfiguration,
            discovery::EndpointSlice, networking::IngressClass, networking::NetworkPolicy, scheduling::PriorityClass;
        status: false, generation: false =>
            apps::ControllerRevision, coordination::Lease, core::ConfigMap, core::Endpoints, core::Event,
            core::LimitRange, core::Secret, core::ServiceAccount, events::Event, node::RuntimeClass, rbac::ClusterRole,
            rbac::ClusterRoleBinding, rbac::Role, rbac::RoleBinding, storage::StorageClass;
    }
}

/// The kinds that an object defines, if it is a CustomResourceDefinition.
pub(super) fn defined_by(object: &Value) -> Vec<Served> {
    if kind_of(object) != Kind::of::<CustomResourceDefinition>() {
        return Vec::new();
    }
    let (spec, text) = (&object["spec"], |value: &Value| value.as_str().unwrap_or_default().to_owned());
    let versions = spec["versions"].as_array().into_iter().flatten().filter(|version| version["served"] == true);
    let served = versions.map(|version| Served {
        kind: Kind::new(format!("{}/{}", text(&spec["group"]), text(&version["name"])), text(&spec["names"]["kind"])),
        plural: text(&spec["names"]["plural"]),
        namespaced: spec["scope"] == "Namespaced",
        has_status: version["subresources"]["status"].is_object(),
        has_generation: true,
        schema: Some(version["schema"]["openAPIV3Schema"].clone()),
    });
    served.collect()
}
