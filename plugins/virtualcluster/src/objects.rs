//! Creating objects that are never changed afterwards.

use kubegraft_sdk::{
    Resource,
    k8s_openapi::{ByteString, api::core::v1::Secret},
    prelude::*,
};

/// The Secret from which a tenant's administrator gets a kubeconfig, whoever the provisioner is.
pub const ADMIN_KUBECONFIG: &str = "admin-kubeconfig";

/// The object as the cluster has it. Only if there is none is `make` called, and its result named
/// `key` and created.
pub fn get_or_create<K: Resource>(api: &Api<K>, key: &Key, make: impl FnOnce() -> Result<K>) -> Result<Stored<K>> {
    let reading = || format!("reading {} {key}", api.kind().name());
    if let Some(existing) = api.get_opt(key).with_context(reading)? {
        return Ok(existing);
    }
    create_if_absent(api, key, make()?)?.map_or_else(|| api.get(key).with_context(reading), Ok)
}

/// Creates the object under `key`. Returns nothing if one is already there.
pub fn create_if_absent<K: Resource>(api: &Api<K>, key: &Key, mut object: K) -> Result<Option<Stored<K>>> {
    object.meta_mut().namespace.clone_from(&key.namespace);
    object.meta_mut().name = Some(key.name.clone());
    api.create(&object).ignore_already_exists().with_context(|| format!("creating {} {key}", api.kind().name()))
}

/// A Secret that has no name yet.
pub fn secret<const N: usize>(type_: &str, data: [(&str, String); N]) -> Secret {
    let data = data.map(|(key, value)| (key.to_owned(), ByteString(value.into_bytes())));
    Secret { type_: Some(type_.into()), data: Some(data.into()), ..Secret::default() }
}

/// The text under one key of a Secret. Empty or binary data counts as none.
pub fn secret_text<'a>(secret: &'a Secret, key: &str) -> Option<&'a str> {
    str::from_utf8(&secret.data.as_ref()?.get(key)?.0).ok().filter(|text| !text.is_empty())
}
