//! Takes a plugin's webhooks out of a cluster, so that no request waits for a plugin that is gone.

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use kubegraft_api::{
    Error,
    interface::WebhookKind,
    model::{Key, Kind, Query},
};
use kubegraft_informer::client::{Client, PatchType, Request};
use serde_json::{Value, json};

use crate::configuration::{crd_kind, kind_of};

const MANAGER: &str = "kubegraft-removal";
const REWRITTEN_AT_ONCE: usize = 8;

/// Deletes the mutating and the validating configuration of this name.
pub async fn delete_configurations(client: &Client, name: &str) -> Result<(), Error> {
    for kind in WebhookKind::BOTH {
        let resource = client.resolve(&kind_of(kind)).await?;
        let request = Request::to(&resource, None, Some(name), None)?.with_body(Method::DELETE, "");
        match client.send_to(&resource, &request).await {
            Err(error) if !error.is_not_found() => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

/// Leaves a CRD with only its storage version served, so that it needs no conversion. Without one, the API server would
/// drop the fields of an object that is stored in another version, so `rewriter` first has all of them stored anew.
///
/// It does nothing unless `is_ours` is true of the conversion's `clientConfig`, which must answer until this succeeds.
pub async fn end_conversion(
    client: &Client,
    rewriter: &Client,
    name: &str,
    is_ours: impl Fn(&Value) -> bool,
) -> Result<()> {
    let crd = match client.get::<Value>(&crd_kind(), "", name).await {
        // The right may have been deleted together with the CRD.
        Err(error) if error.code == 403 && !is_served(client, name).await? => None,
        crd => crd.with_context(|| format!("cannot read the CRD {name}"))?,
    };
    let Some(crd) = crd.filter(|crd| is_ours(&crd["spec"]["conversion"]["webhook"]["clientConfig"])) else {
        return Ok(());
    };
    if crd["metadata"]["deletionTimestamp"].is_string() {
        bail!("the CRD {name} is being deleted, and its last objects may need converting");
    }
    let versions = crd["spec"]["versions"].as_array().map_or(&[][..], Vec::as_slice);
    let storage = versions.iter().find(|version| version["storage"] == true).map(|version| &version["name"]);
    let storage = storage.and_then(Value::as_str).context("the CRD has no storage version")?;
    let is_served = |version: &&Value| version["served"] == true;
    // A storage version that is not served would leave no way to the objects.
    if !versions.iter().filter(is_served).any(|version| version["name"] == storage) {
        bail!(
            "the CRD {name} does not serve {storage}, in which its objects are stored; serve that, or delete the CRD"
        );
    }
    if crd["status"]["storedVersions"] != json!([storage]) {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let kind =
            Kind::new(&format!("{}/{storage}", text(&crd["spec"]["group"])), &text(&crd["spec"]["names"]["kind"]));
        rewrite_all(rewriter, &kind)
            .await
            .with_context(|| format!("cannot store every object of {name} as {storage}"))?;
    }

    let others = versions.iter().enumerate().filter(|(_, version)| version["name"] != storage);
    let mut patch = Vec::from_iter(others.map(|(index, _)| replace(&format!("/spec/versions/{index}/served"), false)));
    patch.push(replace("/spec/conversion", json!({"strategy": "None"})));
    let changed = edit(client, &crd, patch).await.with_context(|| format!("cannot change the CRD {name}"))?;
    tracing::info!(crd = name, version = storage, "a CRD now serves only its storage version");

    // If the host owned those fields, installing the plugin again would be a conflict.
    disown(client, &changed, MANAGER).await;
    Ok(())
}

/// Leaves the fields that `manager` has just written to a CRD with no owner.
pub(crate) async fn disown(client: &Client, crd: &Value, manager: &str) {
    let managers = crd["metadata"]["managedFields"].as_array().into_iter().flatten();
    let others = Vec::from_iter(managers.filter(|entry| entry["manager"] != manager));
    if let Err(error) = edit(client, crd, vec![replace("/metadata/managedFields", json!(others))]).await {
        let crd = crd["metadata"]["name"].as_str();
        tracing::warn!(crd, %error, "the host still owns fields of this CRD, which a server-side apply cannot change");
    }
}

fn replace(path: &str, value: impl Into<Value>) -> Value {
    json!({"op": "replace", "path": path, "value": value.into()})
}

/// The patch holds only while the spec is as it was. The API server's own controllers keep changing the status.
async fn edit(client: &Client, crd: &Value, mut patch: Vec<Value>) -> Result<Value, Error> {
    let metadata = &crd["metadata"];
    patch.insert(0, json!({"op": "test", "path": "/metadata/generation", "value": metadata["generation"]}));
    let resource = client.resolve(&crd_kind()).await?;
    let request = Request::to(&resource, None, metadata["name"].as_str(), None)?.param("fieldManager", MANAGER);
    client.send_for_json(&request.with_patch(PatchType::Json, json!(patch).to_string())).await
}

async fn is_served(client: &Client, crd: &str) -> Result<bool, Error> {
    let (plural, group) = crd.split_once('.').unwrap_or_default();
    Ok(client.resources_in(group).await?.iter().any(|resource| resource.plural == plural))
}

/// A patch that changes nothing still makes the API server store an object in the storage version.
async fn rewrite_all(client: &Client, kind: &Kind) -> Result<(), Error> {
    let resource = &client.resolve(kind).await?;
    let all = Request::select(resource, &Query::default())?.metadata_list_only(true);
    let keys = client.list_all(resource, &all).await?.into_iter().map(|object| object.key);
    let rewrite = |key: Key| async move {
        let request = Request::to(resource, key.namespace.as_deref(), Some(&key.name), None)?.metadata_only(true);
        match client.send_to(resource, &request.with_patch(PatchType::Merge, "{}")).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    };
    stream::iter(Vec::from_iter(keys)).map(rewrite).buffer_unordered(REWRITTEN_AT_ONCE).try_collect().await
}
