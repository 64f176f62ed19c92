//! Getting and listing.

use super::{Api, ListParams, Stored};
use crate::{ApiError, Key, Resource, Result};

impl<K: Resource> Api<K> {
    /// Gets an object. Its absence is an error that [`is_not_found`](crate::ErrorExt::is_not_found).
    pub fn get(&self, key: &Key) -> Result<Stored<K>> {
        self.get_opt(key)?.ok_or_else(|| ApiError::not_found(self.kind(), key).into())
    }

    /// Gets an object, if it exists.
    pub fn get_opt(&self, key: &Key) -> Result<Option<Stored<K>>> {
        self.endpoint.get(key, None)?.map(|json| self.decode(json)).transpose()
    }

    /// Lists objects, from every page.
    pub fn list(&self, params: &ListParams) -> Result<Vec<Stored<K>>> {
        self.iter(params).collect()
    }

    /// Lists objects with only one page in memory at a time. An object that does not decode is an
    /// error among the others, and a failure to list is the last item.
    pub fn iter(&self, params: &ListParams) -> impl Iterator<Item = Result<Stored<K>>> {
        self.endpoint.list(params, None).map(|json| self.decode(json?))
    }

    pub(super) fn decode(&self, json: Vec<u8>) -> Result<Stored<K>> {
        Stored::decode(self.kind(), json)
    }
}
