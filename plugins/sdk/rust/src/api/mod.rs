//! Reading and writing objects.

mod apply;
mod client;
mod dropped;
mod endpoint;
mod index;
mod params;
mod read;
mod releases;
mod request;
mod stored;
mod write;

use std::marker::PhantomData;

use self::endpoint::Endpoint;
pub use self::{
    client::{ApiResource, Client},
    index::FieldIndex,
    params::{DeleteParams, FieldValidation, ListParams, Propagation},
    releases::{Chart, Release, Releases},
    request::Patch,
    stored::Stored,
    write::Change,
};
use crate::{DynamicObject, Kind, Resource};

/// The objects of one kind in one cluster, in any namespace. The manifest must allow each call.
///
/// Reads come from the host's cache when a watch covers them, and always reflect the plugin's own
/// writes. They return a [`Stored`] object: edit it, and hand it to [`patch`](Self::patch),
/// [`update`](Self::update) or their `_status` forms, which write only if it changed.
#[derive(Clone)]
#[must_use]
pub struct Api<K> {
    endpoint: Endpoint,
    object: PhantomData<K>,
}

impl<K: Resource + k8s_openapi::Resource> Api<K> {
    /// This kind in the cluster that the host runs against. [`Client`] reaches the others.
    pub fn home() -> Self {
        Client::home().api()
    }
}

impl<K> Api<K> {
    fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, object: PhantomData }
    }

    /// The kind that it reads and writes.
    pub fn kind(&self) -> &Kind {
        &self.endpoint.kind
    }

    /// Reads from the API server even when the cache could answer.
    pub fn live(mut self) -> Self {
        self.endpoint.live = true;
        self
    }

    /// Reads only metadata, which a [metadata-only watch](crate::Watch::metadata_only) can answer.
    /// Such an object can be patched, but not updated.
    pub fn metadata_only(mut self) -> Api<DynamicObject> {
        self.endpoint.metadata_only = true;
        Api::new(self.endpoint)
    }

    /// Has the API server check writes and store nothing.
    pub fn dry_run(mut self) -> Self {
        self.endpoint.dry_run = true;
        self
    }

    /// Names who owns the written fields. Default: the name that the plugin runs under.
    pub fn field_manager(mut self, name: impl Into<String>) -> Self {
        self.endpoint.field_manager = Some(name.into());
        self
    }

    /// Tells the API server what to do about unknown and repeated fields.
    pub fn field_validation(mut self, validation: FieldValidation) -> Self {
        self.endpoint.field_validation = Some(validation);
        self
    }

    /// Lets an apply take over fields that another manager owns.
    pub fn force(mut self) -> Self {
        self.endpoint.force = true;
        self
    }
}
