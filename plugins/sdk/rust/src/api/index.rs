//! Listing by a value that the plugin computes from each object.

use serde_json::json;

use super::{Api, Endpoint, ListParams, Stored};
use crate::{Object, Resource, Result, host};

/// A function from an object to the values by which [`Api::list_matching`] finds it.
///
/// ```
/// use kubegraft_sdk::{FieldIndex, k8s_openapi::api::core::v1::Pod};
///
/// const BY_IMAGE: FieldIndex<Pod> = FieldIndex::new("image", &|pod| {
///     pod.spec.iter().flat_map(|spec| &spec.containers).filter_map(|container| container.image.clone()).collect()
/// });
/// ```
pub struct FieldIndex<'a, K> {
    name: &'a str,
    extract: &'a dyn Fn(&K) -> Vec<String>,
}

impl<'a, K> FieldIndex<'a, K> {
    /// The host remembers the values under `name`. So no other index of the kind may have that name, and
    /// `extract` must depend only on the object and the config.
    pub const fn new(name: &'a str, extract: &'a dyn Fn(&K) -> Vec<String>) -> Self {
        Self { name, extract }
    }
}

impl<K: Resource> Api<K> {
    /// Lists the objects that have `value` in an index. If a watch covers the list, the host leaves out
    /// those that an earlier one found not to have it, and that have not changed since.
    pub fn list_matching(&self, index: &FieldIndex<K>, value: &str, params: &ListParams) -> Result<Vec<Stored<K>>> {
        self.iter_matching(index, value, params).collect()
    }

    /// As [`list_matching`](Self::list_matching), in the manner of [`iter`](Self::iter).
    pub fn iter_matching(
        &self,
        index: &FieldIndex<K>,
        value: &str,
        params: &ListParams,
    ) -> impl Iterator<Item = Result<Stored<K>>> {
        let name = name_for_host(&self.endpoint, index.name);
        let candidates = self.endpoint.list(params, name.as_ref().map(|name| json!({"name": name, "value": value})));
        candidates.map(|json| self.decode(json?)).filter(move |object| {
            let Ok(object) = object else { return true };
            let (values, meta) = ((index.extract)(object), object.meta());
            if let (Some(name), Some(uid), Some(version)) = (&name, &meta.uid, &meta.resource_version) {
                host::indexed(name, uid, version, &values);
            }
            values.iter().any(|other| other == value)
        })
    }
}

/// One UID has other content in another version, as metadata, or in a copy of its cluster.
fn name_for_host(Endpoint { client, kind, metadata_only, .. }: &Endpoint, index: &str) -> Option<String> {
    let cluster = client.name.as_ref()?;
    Some(format!("{index} ({}, cluster \"{cluster}\", metadata only: {metadata_only})", kind.api_version()))
}
