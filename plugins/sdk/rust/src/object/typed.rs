//! Objects whose kind is their Rust type.

use super::{Kind, Object};
use crate::ObjectMeta;

impl<K: k8s_openapi::Metadata<Ty = ObjectMeta>> Object for K {
    fn kind(&self) -> Kind {
        Kind::of::<K>()
    }

    fn meta(&self) -> &ObjectMeta {
        self.metadata()
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.metadata_mut()
    }
}

/// Makes a struct with a `metadata` field a Kubernetes kind of the same name.
///
/// The struct needs no `apiVersion` or `kind`, and only the fields that the plugin uses: writes keep
/// the others. `scope` is `Namespaced` or `Cluster`.
///
/// ```
/// use kubegraft_sdk::prelude::*;
///
/// #[derive(Clone, PartialEq, serde::Deserialize, serde::Serialize)]
/// struct Backup {
///     metadata: ObjectMeta,
///     spec: serde_json::Value,
/// }
///
/// custom_resource!(Backup, group = "example.com", version = "v1", plural = "backups", scope = Namespaced);
///
/// assert_eq!(Kind::of::<Backup>(), Kind::new("example.com/v1", "Backup"));
/// ```
#[macro_export]
macro_rules! custom_resource {
    (@scope Namespaced) => {
        $crate::k8s_openapi::NamespaceResourceScope
    };
    (@scope Cluster) => {
        $crate::k8s_openapi::ClusterResourceScope
    };
    ($kind:ident, group = $group:literal, version = $version:literal, plural = $plural:literal, scope = $scope:ident $(,)?) => {
        impl $crate::k8s_openapi::Resource for $kind {
            const API_VERSION: &'static str = ::core::concat!($group, "/", $version);
            const GROUP: &'static str = $group;
            const KIND: &'static str = ::core::stringify!($kind);
            const VERSION: &'static str = $version;
            const URL_PATH_SEGMENT: &'static str = $plural;
            type Scope = $crate::custom_resource!(@scope $scope);
        }

        impl $crate::k8s_openapi::Metadata for $kind {
            type Ty = $crate::ObjectMeta;

            fn metadata(&self) -> &Self::Ty {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut Self::Ty {
                &mut self.metadata
            }
        }
    };
}
