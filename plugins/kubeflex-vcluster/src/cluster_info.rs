//! The Job that writes a vcluster's address into its own `cluster-info` ConfigMap.

use kubegraft_sdk::{
    k8s_openapi::api::{
        batch::v1::Job,
        rbac::v1::{Role, RoleBinding},
    },
    prelude::*,
};
use serde_json::json;

use crate::{children, kubeconfig, plane::ControlPlane};

const JOB: &str = "update-cluster-info";
const ROLE: &str = "cluster-info-updater";

/// Ensures the Job and its rights. Nothing waits for it to finish.
pub fn ensure_job(plane: &ControlPlane, image: &str, external_host: Option<&str>) -> Result<()> {
    ensure_rights(plane)?;
    let mut env = vec![
        json!({"name": "KUBERNETES_NAMESPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}}),
        json!({"name": "KUBECONFIG_SECRET", "value": kubeconfig::SECRET}),
        json!({"name": "KUBECONFIG_SECRET_KEY", "value": kubeconfig::KEY}),
    ];
    env.extend(external_host.map(|host| json!({"name": "EXTERNAL_URL", "value": host})));
    let container = json!({"name": JOB, "image": image, "imagePullPolicy": "IfNotPresent", "env": env});
    let spec = json!({"backoffLimit": 3, "template": {"spec": {"restartPolicy": "Never", "containers": [container]}}});
    children::ensure::<Job>(plane, &plane.child(JOB), json!({"spec": spec})).map(drop)
}

fn ensure_rights(plane: &ControlPlane) -> Result<()> {
    let key = plane.child(ROLE);
    let rules = json!([
        {
            "apiGroups": ["apps"],
            "resources": ["deployments", "statefulsets"],
            "verbs": ["get", "watch", "list", "create", "update"],
        },
        {"apiGroups": [""], "resources": ["services"], "verbs": ["get", "list", "create", "update"]},
        {"apiGroups": [""], "resources": ["secrets"], "verbs": ["get", "list", "create", "update"]},
    ]);
    children::ensure::<Role>(plane, &key, json!({"rules": rules}))?;
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": ROLE},
        "subjects": [{"kind": "ServiceAccount", "name": "default", "namespace": key.namespace}],
    });
    children::ensure::<RoleBinding>(plane, &key, binding).map(drop)
}
