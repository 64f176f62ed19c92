//! What must happen before a plane goes. The garbage collector does the rest.

use kubegraft_sdk::{
    k8s_openapi::{
        api::{
            core::v1::Namespace,
            rbac::v1::{ClusterRole, ClusterRoleBinding},
        },
        apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    },
    prelude::*,
};

use crate::{children, plane::ControlPlane};

/// The label and the annotation by which Helm says whose an object is.
const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "Helm");
const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";

/// Marks a cluster-scoped object as one that goes with the plane.
pub fn mark(object: &mut DynamicObject, plane: &ControlPlane) {
    object.set_label(MANAGED_BY.0, MANAGED_BY.1);
    object.set_annotation(RELEASE_NAMESPACE, plane.system_namespace());
}

/// Makes the plane the controller of the cluster-scoped objects of hooks, and of any chart that was
/// installed in its namespace. They would otherwise outlive that namespace.
pub fn adopt_marked(plane: &ControlPlane) -> Result<()> {
    if !takes_its_namespace(plane)? {
        return Ok(());
    }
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

/// Whether the plane's namespace goes with it, or is gone. If it stays, so must the objects of its
/// charts: a plane that someone named `kube` or `istio` must not take those charts' CRDs along.
fn takes_its_namespace(plane: &ControlPlane) -> Result<bool> {
    if plane.has_finalizer("orphan") || children::check_namespace_name(plane).is_err() {
        return Ok(false);
    }
    let key = Key::cluster_scoped(plane.system_namespace());
    let namespaces = Client::home().dynamic(Kind::of::<Namespace>()).metadata_only();
    let namespace = namespaces.get_opt(&key).with_context(|| format!("getting Namespace {key}"))?;
    Ok(namespace.is_none_or(|namespace| namespace.is_controlled_by(plane)))
}
