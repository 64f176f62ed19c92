//! The calls to the host, as bytes. Nothing here is generic, so each kind adds little to a module.

use serde::Serialize;
use serde_json::Value;

use super::{Client, DeleteParams, FieldValidation, ListParams};
use crate::{
    Key, Kind, Result, error,
    host::{self, Page, PatchType},
};

/// A kind in a cluster, and the options of calls to it.
#[derive(Clone)]
pub(super) struct Endpoint {
    pub client: Client,
    pub kind: Kind,
    pub live: bool,
    pub metadata_only: bool,
    pub dry_run: bool,
    pub force: bool,
    pub field_manager: Option<String>,
    pub field_validation: Option<FieldValidation>,
}

impl Endpoint {
    pub fn new(client: Client, kind: Kind) -> Self {
        let (live, metadata_only, dry_run, force) = Default::default();
        Self { client, kind, live, metadata_only, dry_run, force, field_manager: None, field_validation: None }
    }

    pub fn has_status_subresource(&self) -> Result<bool> {
        let resource = self.client.discover(&self.kind)?;
        Ok(resource.is_some_and(|resource| resource.subresources.iter().any(|name| name == "status")))
    }

    /// Gives a body its `apiVersion` and `kind`, which a plugin's own types need not hold.
    pub fn stamp(&self, body: &mut Value) {
        body["apiVersion"] = self.kind.api_version().into();
        body["kind"] = self.kind.name().into();
    }

    pub fn get(&self, key: &Key, subresource: Option<&str>) -> Result<Option<Vec<u8>>> {
        let options = self.read_options().with("subresource", subresource);
        self.call(options, |cluster, options| cluster.get(&self.kind.to_host(), &key.to_host(), options))
    }

    /// Fetches each page when it is needed. A failure to do so is the last item.
    pub fn list(&self, params: &ListParams, index: Option<Value>) -> impl Iterator<Item = Result<Vec<u8>>> {
        let mut items = Vec::new().into_iter();
        let (mut token, mut more) = (None, true);
        std::iter::from_fn(move || {
            loop {
                if let Some(json) = items.next() {
                    return Some(Ok(json));
                }
                if !std::mem::take(&mut more) {
                    return None;
                }
                match self.page(params, index.as_ref(), token.as_deref()) {
                    Ok(Page { items: page, next }) => (items, more, token) = (page.into_iter(), next.is_some(), next),
                    Err(error) => return Some(Err(error)),
                }
            }
        })
    }

    fn page(&self, params: &ListParams, index: Option<&Value>, token: Option<&str>) -> Result<Page> {
        let options = (self.read_options())
            .with("labelSelector", params.labels.as_deref())
            .with("fieldSelector", params.fields.as_deref())
            .with("ownerUid", params.owner_uid.as_deref())
            .with("index", index)
            .with("limit", params.page_size)
            .with("continue", token);
        let namespace = params.namespace.as_deref();
        self.call(options, |cluster, options| cluster.list(&self.kind.to_host(), namespace, options))
    }

    pub fn create(&self, body: &Value, subresource: Option<&str>) -> Result<Vec<u8>> {
        let options = self.write_options(subresource).with("parent", subresource.map(|_| &self.kind));
        let body = serde_json::to_vec(body)?;
        self.call(options, |cluster, options| cluster.create(&body, options))
    }

    pub fn update(&self, body: &Value, subresource: Option<&str>) -> Result<Vec<u8>> {
        let body = serde_json::to_vec(body)?;
        self.call(self.write_options(subresource), |cluster, options| cluster.update(&body, options))
    }

    pub fn patch(&self, key: &Key, how: PatchType, patch: &Value, subresource: Option<&str>) -> Result<Vec<u8>> {
        let options = self.write_options(subresource).flag("force", self.force && how == PatchType::Apply);
        let patch = serde_json::to_vec(patch)?;
        self.call(options, |cluster, options| cluster.patch(&self.kind.to_host(), &key.to_host(), how, &patch, options))
    }

    pub fn delete(&self, key: &Key, params: &DeleteParams) -> Result<Vec<u8>> {
        let options = Options::default()
            .flag("dryRun", self.dry_run)
            .with("propagationPolicy", params.propagation)
            .with("gracePeriodSeconds", params.grace_period_seconds)
            .with("preconditions", params.preconditions.as_ref());
        self.call(options, |cluster, options| cluster.delete(&self.kind.to_host(), &key.to_host(), options))
    }

    fn read_options(&self) -> Options {
        Options::default().flag("live", self.live).flag("metadataOnly", self.metadata_only)
    }

    fn write_options(&self, subresource: Option<&str>) -> Options {
        Options::default()
            .flag("dryRun", self.dry_run)
            .with("subresource", subresource)
            .with("fieldManager", self.field_manager.as_deref())
            .with("fieldValidation", self.field_validation)
    }

    fn call<T>(
        &self,
        options: Options,
        call: impl FnOnce(&host::Cluster, Option<&[u8]>) -> Result<T, host::Error>,
    ) -> Result<T> {
        let options = (!options.0.is_empty()).then(|| serde_json::to_vec(&Value::Object(options.0))).transpose()?;
        call(&self.client.cluster, options.as_deref()).map_err(error::from_host)
    }
}

/// The options that are set. Most calls have none, and then neither side handles any JSON.
#[derive(Default)]
struct Options(serde_json::Map<String, Value>);

impl Options {
    fn with(mut self, name: &str, value: Option<impl Serialize>) -> Self {
        self.0.extend(value.map(|value| (name.into(), serde_json::json!(value))));
        self
    }

    fn flag(self, name: &str, set: bool) -> Self {
        self.with(name, set.then_some(true))
    }
}
