//! The objects that a plane owns, which are created once and never changed.

use kubegraft_sdk::{k8s_openapi::api::core::v1::Namespace, prelude::*};
use serde_json::{Value, json};

use crate::{plane::ControlPlane, settings};

const MAX_NAMESPACE_LENGTH: usize = 63;

/// Creates an object with these top-level fields, unless one of its name exists. Returns the metadata
/// of whichever there is.
pub fn ensure<K: kubegraft_sdk::k8s_openapi::Resource>(
    plane: &ControlPlane,
    key: &Key,
    fields: Value,
) -> Result<DynamicObject> {
    ensure_in(&Client::home().dynamic(Kind::of::<K>()).metadata_only(), plane, key, fields)
}

/// As [`ensure`], returning as much of the object as `api` reads.
pub fn ensure_in(api: &Api<DynamicObject>, plane: &ControlPlane, key: &Key, fields: Value) -> Result<DynamicObject> {
    let kind = api.kind().name();
    if let Some(existing) = api.get_opt(key).with_context(|| format!("getting {kind} {key}"))? {
        return Ok(existing.into_inner());
    }
    let mut object: DynamicObject = serde_json::from_value(fields)?;
    (object.metadata.namespace, object.metadata.name) = (key.namespace.clone(), Some(key.name.clone()));
    object.set_controller(plane)?;
    Ok(api.create(&object).with_context(|| format!("creating {kind} {key}"))?.into_inner())
}

/// Ensures the plane's namespace.
pub fn ensure_namespace(plane: &ControlPlane) -> Result<()> {
    check_namespace_name(plane)?;
    let name = plane.system_namespace();
    let namespace = ensure::<Namespace>(plane, &Key::cluster_scoped(&name), json!({}))?;
    ensure!(!namespace.is_deleting(), "Namespace {name} is being deleted; it will be created again once it is gone");
    Ok(())
}

/// Fails if the plane's name leads to a namespace that it may not have.
pub fn check_namespace_name(plane: &ControlPlane) -> Result<()> {
    check_namespace(&plane.system_namespace(), kubegraft_sdk::namespace())
}

fn check_namespace(name: &str, plugins_own: &str) -> Result<()> {
    // A vcluster may read every Secret in its namespace.
    ensure!(
        !["kube-system", settings::NAMESPACE, plugins_own].contains(&name),
        "the namespace {name} belongs to the system; create the ControlPlane under another name"
    );
    ensure!(
        name.len() <= MAX_NAMESPACE_LENGTH && !name.contains('.'),
        "{name} cannot name a namespace; create the ControlPlane under a name of at most 56 characters, without dots"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn system_namespaces_and_impossible_ones_are_refused() {
        let is_allowed = |plane: &str| check_namespace(&format!("{plane}-system"), "host-system").is_ok();
        assert!(is_allowed("kube1") && is_allowed(&"a".repeat(56)));
        for plane in ["kube", "kubeflex", "host", "a.b", &"a".repeat(57)] {
            assert!(!is_allowed(plane), "{plane}");
        }
    }
}
