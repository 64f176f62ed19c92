//! Fills in the two fields that an administrator leaves to the host: each `caBundle`, and each path.
//!
//! The host never creates these objects, and never changes what they intercept.

use std::{collections::BTreeSet, sync::Arc};

use kubegraft_api::{
    interface::WebhookKind,
    model::{Kind, Query},
};
use kubegraft_informer::{
    cache::{InformerHandle, Scope, Subscription, SyncState},
    client::{Client, PatchType, Request},
};
use kubegraft_runtime::plugin::WebhookRevision;
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::{
    Route, Trust,
    configuration::{DECLARED_ANNOTATION, crd_kind, declared, entry_name, kind_of, name_of},
    removal::disown,
};

const MANAGER: &str = "kubegraft-webhooks";
const APPLY: &str = "apply what `kubegraft manifests` prints for the version that runs";

/// The Service through which the API server reaches a host.
#[derive(Clone)]
pub struct Service {
    pub namespace: String,
    pub name: String,
}

/// Follows one Plugin's webhook configurations, and the CRDs that it converts.
pub struct Registration {
    client: Client,
    service: Service,
    plugin: String,
    /// The mutating configuration, the validating one, and then the CRDs. Each is watched by its name.
    watches: Vec<(String, Arc<InformerHandle>, Subscription)>,
    changed: Arc<Notify>,
}

impl Service {
    /// As an administrator applies it.
    pub fn client_config(&self) -> Value {
        json!({"service": {"namespace": self.namespace, "name": self.name, "port": 443}})
    }

    pub fn dns_name(&self) -> String {
        format!("{}.{}.svc", self.name, self.namespace)
    }

    pub fn is_in(&self, client_config: &Value) -> bool {
        client_config["service"]["namespace"] == self.namespace && client_config["service"]["name"] == self.name
    }
}

/// Whether a `clientConfig` leads to this plugin's conversions, as far as its path says.
pub fn converts_through(client_config: &Value, plugin: &str) -> bool {
    let path = client_config["service"]["path"].as_str().or(client_config["url"].as_str());
    path.is_none_or(|path| path.contains(&format!("{}/", Route::Convert { plugin })))
}

impl Registration {
    pub fn new(client: &Client, service: &Service, plugin: &str, crds: &BTreeSet<String>) -> Self {
        let changed = Arc::new(Notify::new());
        let watch = |(kind, name): (Kind, String)| {
            let fields = format!("metadata.name={name}").parse().ok()?;
            let query = Query { fields, ..Query::default() };
            let watch = InformerHandle::unshared(client, Scope::new(kind, query, false));
            let changed = changed.clone();
            let subscription = watch.subscribe(move |_| changed.notify_one());
            Some((name, watch, subscription))
        };
        let configurations = WebhookKind::BOTH.map(|kind| (kind_of(kind), name_of(&service.namespace, plugin)));
        let all = configurations.into_iter().chain(crds.iter().map(|name| (crd_kind(), name.clone())));
        let watches = all.filter_map(watch).collect();
        Self { client: client.clone(), service: service.clone(), plugin: plugin.to_owned(), watches, changed }
    }

    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    /// Brings every object up to date, and returns whether any had to be changed.
    pub async fn update(&self, trust: &Trust) -> Result<bool, String> {
        let (mut has_changed, mut problem) = (false, None);
        for (name, watch, _) in &self.watches {
            let kind = &watch.scope().kind.kind;
            match self.update_one(name, watch, trust).await {
                Ok(changed) => has_changed |= changed,
                // The watch is about to show a later version.
                Err(error) if error.code == 409 => has_changed = true,
                Err(error) if error.code == 403 => {
                    problem =
                        Some(format!("the host may not update the {kind} {name}; {APPLY}, with the right --host-name"));
                }
                Err(error) => problem = Some(format!("cannot update the {kind} {name}: {error}")),
            }
        }
        problem.map_or(Ok(has_changed), Err)
    }

    async fn update_one(
        &self,
        name: &str,
        watch: &InformerHandle,
        trust: &Trust,
    ) -> Result<bool, kubegraft_api::Error> {
        let mut state = watch.sync_state();
        if let Ok(SyncState::Failing(error)) = state.wait_for(|it| !matches!(it, SyncState::Listing)).await.as_deref() {
            return Err(error.clone());
        }
        let object = object_in(watch);
        let mut patch = self.patch(&object, trust);
        if patch.is_empty() {
            return Ok(false);
        }
        let version = &object["metadata"]["resourceVersion"];
        patch.push(json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version}));
        let resource = self.client.resolve(&watch.scope().kind).await?;
        let request = Request::to(&resource, None, Some(name), None)?.param("fieldManager", MANAGER);
        let patched = self.client.send_for_json(&request.with_patch(PatchType::Json, json!(patch).to_string())).await?;
        tracing::info!(kind = resource.kind.kind, name, "updated a webhook's CA bundle and path");
        // Fields of the host's would keep a server-side apply from taking the conversion away.
        if resource.kind == crd_kind() {
            disown(&self.client, &patched, MANAGER).await;
        }
        Ok(true)
    }

    /// Leaves alone what leads to another server, or to another plugin.
    fn patch(&self, object: &Value, trust: &Trust) -> Vec<Value> {
        let plugin = self.plugin.as_str();
        let suffix = entry_name(plugin, "");
        let entries = object["webhooks"].as_array().into_iter().flatten().enumerate();
        let admissions = entries.filter_map(|(index, entry)| {
            let webhook = entry["name"].as_str()?.strip_suffix(&suffix)?;
            Some((format!("/webhooks/{index}/clientConfig"), Route::Admit { plugin, webhook }))
        });
        let conversion = "/spec/conversion/webhook/clientConfig";
        let is_converted = object.pointer(conversion).is_some_and(|config| {
            // A server-side apply over a native operator's CRD leaves that operator's path in place.
            let is_a_plugins = config["service"]["path"].as_str().is_some_and(|path| path.starts_with("/convert/"));
            !is_a_plugins || converts_through(config, plugin)
        });
        let mut patch = Vec::new();
        for (pointer, route) in
            admissions.chain(is_converted.then(|| (conversion.to_owned(), Route::Convert { plugin })))
        {
            let Some(config) = object.pointer(&pointer).filter(|config| self.service.is_in(config)) else { continue };
            for (field, wanted) in [("/caBundle", trust.ca_bundle.clone()), ("/service/path", Some(trust.path(route)))]
            {
                if wanted.is_some() && config.pointer(field).and_then(Value::as_str) != wanted.as_deref() {
                    patch.push(json!({"op": "add", "path": format!("{pointer}{field}"), "value": wanted}));
                }
            }
        }
        patch
    }

    /// Names a webhook of this manifest that the API server does not call.
    pub fn missing(&self, revision: &WebhookRevision) -> Option<String> {
        let (manifest, info) = (revision.manifest(), revision.module().info());
        let objects = Vec::from_iter(self.watches.iter().map(|(_, watch, _)| object_in(watch)));
        let admission = manifest.webhooks.iter().find(|webhook| {
            let mut entries = objects[webhook.kind as usize]["webhooks"].as_array().into_iter().flatten();
            let name = entry_name(&self.plugin, &webhook.name);
            !entries.any(|entry| entry["name"] == name && self.service.is_in(&entry["clientConfig"]))
        });
        let conversion = manifest.conversions.iter().find(|conversion| {
            let name = conversion.crd(info).map(|crd| &crd["metadata"]["name"]);
            let crd = objects[2..].iter().find(|crd| Some(&crd["metadata"]["name"]) == name);
            let config = crd.map(|crd| &crd["spec"]["conversion"]["webhook"]["clientConfig"]);
            !config.is_some_and(|config| self.service.is_in(config) && converts_through(config, &self.plugin))
        });
        let admission = admission.map(|webhook| format!("its webhook {}", webhook.name));
        let what = conversion.map(|conversion| format!("it to convert {conversion}")).or(admission)?;
        Some(format!("the API server does not call {what} through the Service {}; {APPLY}", self.service.name))
    }

    /// Names a configuration that was printed for other webhooks, other namespaces or `DryRun` mode.
    pub fn outdated(&self, revision: &WebhookRevision) -> Option<String> {
        WebhookKind::BOTH.into_iter().find_map(|kind| {
            let (name, watch, _) = &self.watches[kind as usize];
            let object = object_in(watch);
            let printed_for = object["metadata"]["annotations"][DECLARED_ANNOTATION].as_str()?;
            let is_needed = revision.manifest().webhooks.iter().any(|webhook| webhook.kind == kind);
            (is_needed && printed_for != declared(revision.manifest(), kind, &revision.confinement(), false)).then(
                || {
                    let kind = &watch.scope().kind.kind;
                    format!("the {kind} {name} is for another version, config, mode or set of namespaces; {APPLY}")
                },
            )
        })
    }

    /// The CRDs whose conversions lead to this plugin.
    pub fn converted_crds(&self) -> Vec<Value> {
        let is_ours = |crd: &Value| {
            let config = &crd["spec"]["conversion"]["webhook"]["clientConfig"];
            self.service.is_in(config) && converts_through(config, &self.plugin)
        };
        self.watches[2..].iter().map(|(_, watch, _)| object_in(watch)).filter(is_ours).collect()
    }
}

/// Returns null if the object does not exist.
fn object_in(watch: &InformerHandle) -> Value {
    let object = watch.snapshot().pop();
    object.and_then(|object| serde_json::from_slice(&object.to_json(false)).ok()).unwrap_or_default()
}
