//! Remembers which revision can convert the CRDs that lead to a Plugin.
//!
//! A CRD outlasts a rollback, and may outlast the grant to convert it. Without the revision that knows its versions,
//! none of its objects could be read or deleted.

use std::collections::BTreeMap;

use kubegraft_api::Error;
use kubegraft_informer::client::{PatchType, Request};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{PluginObject, Spec, crd, serve::OperatorContext};

const ANNOTATION: &str = "kubegraft.io/converter";

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Converter {
    pub digest: String,
    pub spec: Spec,
}

impl Converter {
    pub(crate) fn read(annotations: &BTreeMap<String, String>) -> Option<Self> {
        serde_json::from_str(annotations.get(ANNOTATION)?).ok()
    }

    /// It has the Plugin's present grants, and keeps only those to convert.
    pub(super) fn to_load(&self, current: &Spec) -> (Spec, String) {
        let mut spec = self.spec.with_grants_of(current);
        spec.grants.webhooks.convert.extend(self.spec.grants.webhooks.convert.iter().cloned());
        (spec, self.digest.clone())
    }
}

pub(super) async fn record(
    context: &OperatorContext,
    plugin: &PluginObject,
    converter: Option<&Converter>,
) -> Result<(), Error> {
    if plugin.converter.as_ref() == converter {
        return Ok(());
    }
    let value = converter.map_or(Value::Null, |converter| json!(converter).to_string().into());
    let patch = json!({"metadata": {"uid": plugin.uid, "annotations": {ANNOTATION: value}}});
    let client = context.host.home();
    let resource = client.resolve(&crd::kind()).await?;
    let request = Request::to(&resource, Some(&context.settings.namespace), Some(&plugin.name), None)?;
    client.send_to(&resource, &request.with_patch(PatchType::Merge, patch.to_string())).await.map(drop)
}
