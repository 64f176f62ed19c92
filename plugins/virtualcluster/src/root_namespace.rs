//! The namespace that holds one tenant's control plane and its Secrets.

use kubegraft_sdk::{k8s_openapi::api::core::v1::Namespace, prelude::*};
use sha2::{Digest, Sha256};

use crate::{kinds::VirtualCluster, names, objects::get_or_create};

const OWNER_UID: &str = "tenancy.x-k8s.io/vcuid";

/// Its name. The hash keeps a VirtualCluster apart from an earlier one of the same name.
pub fn name(cluster: &VirtualCluster) -> String {
    let hash = hex::encode(&Sha256::digest(cluster.uid())[..3]);
    format!("{}-{hash}-{}", cluster.namespace().unwrap_or_default(), cluster.name())
}

/// Fails if the name is not one that a namespace can have.
pub fn check_name(cluster: &VirtualCluster) -> Result<()> {
    let name = name(cluster);
    ensure!(
        names::is_label(&name),
        "its root namespace would be {name}, but a namespace's name has at most {} characters and no dots; \
         create the VirtualCluster again under a name that fits",
        names::MAX_LABEL
    );
    Ok(())
}

pub fn create(cluster: &VirtualCluster) -> Result<()> {
    let make = || {
        let mut namespace = Namespace::default();
        namespace.set_annotation("tenancy.x-k8s.io/vcname", cluster.name());
        namespace.set_annotation("tenancy.x-k8s.io/vcnamespace", cluster.namespace().unwrap_or_default());
        namespace.set_annotation(OWNER_UID, cluster.uid());
        namespace.set_annotation("tenancy.x-k8s.io/vcrootns", "true");
        Ok(namespace)
    };
    get_or_create(&Api::home(), &Key::cluster_scoped(name(cluster)), make).map(drop)
}

/// Starts its deletion, unless it belongs to someone else.
pub fn delete(cluster: &VirtualCluster) -> Result<()> {
    let namespaces = Api::<Namespace>::home();
    if let Some(namespace) = namespaces.get_opt(&Key::cluster_scoped(name(cluster)))?
        && namespace.annotation(OWNER_UID) == Some(cluster.uid())
        && !namespace.is_deleting()
    {
        namespaces.delete(&namespace)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_name_matches_the_one_that_the_syncer_derives() {
        let uid = "11111111-2222-3333-4444-555555555555";
        let cluster = json!({"metadata": {"namespace": "tenant1admin", "name": "vc-sample-1", "uid": uid}});
        assert_eq!(name(&serde_json::from_value(cluster).unwrap()), "tenant1admin-666ff6-vc-sample-1");
    }
}
