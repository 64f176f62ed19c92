//! Requests that are sent just as they are given, with no guard and even if they change nothing.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{Api, DeleteParams, Stored};
use crate::{ApiError, Key, Resource, Result, ResultExt, ensure, host::PatchType, json};

/// A patch written by hand.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Patch {
    /// A JSON merge patch (RFC 7386).
    Merge(Value),
    /// A JSON patch (RFC 6902): a list of operations.
    Json(Value),
    /// A strategic merge patch, which only built-in kinds take.
    Strategic(Value),
    /// An object for server-side apply, with its `apiVersion` and `kind`.
    Apply(Value),
}

impl Patch {
    fn parts(&self) -> (PatchType, &Value) {
        match self {
            Self::Merge(body) => (PatchType::Merge, body),
            Self::Json(body) => (PatchType::Json, body),
            Self::Strategic(body) => (PatchType::Strategic, body),
            Self::Apply(body) => (PatchType::Apply, body),
        }
    }
}

impl<K: Resource> Api<K> {
    /// Sends a patch to whichever object has this key.
    pub fn patch_key(&self, key: &Key, patch: &Patch) -> Result<Stored<K>> {
        let (how, body) = patch.parts();
        self.decode(self.endpoint.patch(key, how, body, None)?)
    }

    /// Deletes whichever object has this key, and says whether there was one.
    pub fn delete_key(&self, key: &Key, params: &DeleteParams) -> Result<bool> {
        Ok(self.endpoint.delete(key, params).ignore_not_found()?.is_some())
    }

    /// Gets a subresource, such as `scale`.
    pub fn get_subresource<T: DeserializeOwned>(&self, key: &Key, name: &str) -> Result<T> {
        json::decode(&self.endpoint.get(key, Some(name))?.ok_or_else(|| ApiError::not_found(self.kind(), key))?)
    }

    /// Patches a subresource, such as `scale`.
    pub fn patch_subresource<T: DeserializeOwned>(&self, key: &Key, name: &str, patch: &Patch) -> Result<T> {
        let (how, body) = patch.parts();
        json::decode(&self.endpoint.patch(key, how, body, Some(name))?)
    }

    /// Posts to a subresource, such as an Eviction to `eviction` or a TokenRequest to `token`.
    pub fn create_subresource<T: DeserializeOwned>(&self, key: &Key, name: &str, body: &impl Serialize) -> Result<T> {
        let mut body = serde_json::to_value(body)?;
        ensure!(body.is_object(), "the body for the subresource {name:?} must be an object");
        body["metadata"]["name"] = key.name.as_str().into();
        if let Some(namespace) = &key.namespace {
            body["metadata"]["namespace"] = namespace.as_str().into();
        }
        json::decode(&self.endpoint.create(&body, Some(name))?)
    }
}
