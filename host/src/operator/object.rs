//! A Plugin as the cluster holds it.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

use super::{crd, spec::Spec, status::Status};
use crate::{
    api::{Client, Request},
    model::{Object, Query},
};

pub(crate) struct PluginObject {
    pub name: String,
    pub uid: String,
    pub generation: i64,
    pub version: Option<u64>,
    pub spec: Spec,
    /// Why `spec` is not all that the object says.
    pub problem: Option<String>,
    pub status: Status,
    /// Its type and metadata, as JSON.
    pub head: Vec<u8>,
}

impl PluginObject {
    /// A spec that can't be read counts as an empty one, which grants nothing.
    pub(super) fn parse(object: &Object) -> Self {
        let read = || {
            let whole: Value = serde_json::from_slice(&object.to_json(false)).context("it is nested too deeply")?;
            let spec = serde_path_to_error::deserialize(&whole["spec"]).map_err(|error| {
                anyhow::anyhow!("spec.{} is malformed; apply `kubegraft crd`, which checks it", error.path())
            })?;
            let unknown = crd::unknown_field(&whole["spec"]);
            let problem = unknown.map(|field| format!("this host does not know {field}; upgrade it, or remove that"));
            anyhow::Ok((spec, problem, Status::deserialize(&whole["status"]).unwrap_or_default()))
        };
        let (spec, problem, status) =
            read().unwrap_or_else(|error| (Spec::default(), Some(error.to_string()), Status::default()));
        let (name, uid, head) = (object.key.name.to_string(), object.uid.to_string(), object.to_json(true));
        Self { name, uid, generation: object.generation, version: object.version, spec, problem, status, head }
    }

    /// All in a namespace.
    pub async fn list(client: &Client, namespace: &str) -> Result<Vec<Self>> {
        let list = async {
            let resource = client.resolve(&crd::kind()).await?;
            let query = Query { namespace: Some(namespace.to_owned()), ..Query::default() };
            client.list_all(&resource, &Request::select(&resource, &query)?).await
        };
        let objects = list.await.with_context(|| format!("cannot list the Plugins in {namespace}"))?;
        Ok(objects.iter().map(Self::parse).collect())
    }
}
