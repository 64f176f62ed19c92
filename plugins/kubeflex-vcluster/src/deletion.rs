//! What must happen before a plane goes. The garbage collector does the rest.

use kubegraft_sdk::{
    k8s_openapi::{
        api::rbac::v1::{ClusterRole, ClusterRoleBinding},
        apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    },
    prelude::*,
};

use crate::plane::ControlPlane;

/// The label and the annotation by which Helm says whose an object is.
const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "Helm");
const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";

/// Marks a cluster-scoped object as one that goes with the plane.
pub fn mark(object: &mut DynamicObject, plane: &ControlPlane) -> Result<()> {
    object.set_label(MANAGED_BY.0, MANAGED_BY.1);
    object.set_annotation(RELEASE_NAMESPACE, plane.system_namespace());
    object.add_owner(plane)
}

/// Makes the plane the controller of the cluster-scoped objects of hooks, and of any chart that was
/// installed in its namespace. They would otherwise outlive that namespace.
pub fn adopt_marked(plane: &ControlPlane) -> Result<()> {
    let namespace = plane.system_namespace();
    let managed_by_helm = ListParams::default().labels(format!("{}={}", MANAGED_BY.0, MANAGED_BY.1));
    for kind in [Kind::of::<ClusterRole>(), Kind::of::<ClusterRoleBinding>(), Kind::of::<CustomResourceDefinition>()] {
        let api = Client::home().dynamic(kind.clone()).metadata_only();
        let kind = kind.name();
        for object in api.iter(&managed_by_helm) {
            let mut object = object.with_context(|| format!("listing {kind}s"))?;
            if object.annotation(RELEASE_NAMESPACE) != Some(&namespace) {
                continue;
            }
            let name = object.key();
            if let Err(cause) = object.set_controller(plane) {
                log::info("leaving an object behind", &[("kind", &kind), ("name", &name), ("cause", &cause)]);
                continue;
            }
            api.patch(&mut object).ignore_not_found().with_context(|| format!("owning {kind} {name}"))?;
        }
    }
    Ok(())
}
