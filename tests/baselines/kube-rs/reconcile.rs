//! One Widget's reconcile. It reads from the caches, and writes only what differs.

use std::sync::Arc;

use k8s_openapi::{
    api::core::v1::ConfigMap,
    apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta, Time},
    jiff::Timestamp,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
    runtime::{
        controller::Action,
        reflector::{ObjectRef, Store},
    },
};
use serde_json::json;

use crate::widget::{Status, Widget};

const FINALIZER: &str = "example.kubegraft.io/config-map";

pub struct Context {
    pub client: Client,
    pub maps: Store<ConfigMap>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Api(#[from] kube::Error),
    #[error("the ConfigMap is not this Widget's; remove one")]
    Foreign,
}

pub async fn reconcile(widget: Arc<Widget>, context: Arc<Context>) -> Result<Action, Error> {
    context.maps.wait_until_ready().await.expect("the watch outlives the controller");
    let (name, namespace) = (widget.name_any(), widget.namespace().unwrap_or_default());
    let map = context.maps.get(&ObjectRef::new(&name).within(&namespace));
    let has_finalizer = |wanted| widget.finalizers().iter().any(|finalizer| finalizer == wanted);

    if widget.metadata.deletion_timestamp.is_some() {
        if let Some(map) = map.filter(|map| controls(&widget, map) && !has_finalizer("orphan")) {
            let only_this = Preconditions { uid: map.uid(), resource_version: None };
            context.api::<ConfigMap>(&widget).delete(&name, &DeleteParams::default().preconditions(only_this)).await?;
        }
        if has_finalizer(FINALIZER) {
            let rest = widget.finalizers().iter().filter(|finalizer| *finalizer != FINALIZER);
            context.set_finalizers(&widget, rest.cloned().collect()).await?;
        }
        return Ok(Action::await_change());
    }
    if !has_finalizer(FINALIZER) {
        context.set_finalizers(&widget, [widget.finalizers(), &[FINALIZER.to_owned()]].concat()).await?;
        // As kube's own helper does. Going on would race with the event of this write.
        return Ok(Action::await_change());
    }

    let synced = context.sync(&widget, map.as_deref()).await;
    // The cache has yet to see this controller's own write, whose event will bring the key back.
    if matches!(&synced, Err(Error::Api(kube::Error::Api(status))) if status.code == 409) {
        return Ok(Action::await_change());
    }
    let status = status_after(&widget, synced.as_ref().err());
    if status != widget.status {
        let patch = Patch::Merge(json!({"status": status}));
        context.api::<Widget>(&widget).patch_status(&name, &PatchParams::default(), &patch).await?;
    }
    synced.map(|()| Action::await_change())
}

impl Context {
    fn api<K: Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>>(&self, by: &Widget) -> Api<K> {
        Api::namespaced(self.client.clone(), by.metadata.namespace.as_deref().unwrap_or_default())
    }

    async fn set_finalizers(&self, widget: &Widget, finalizers: Vec<String>) -> Result<(), Error> {
        let patch = json!({"metadata": {"finalizers": finalizers, "resourceVersion": widget.resource_version()}});
        self.api::<Widget>(widget).patch(&widget.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await?;
        Ok(())
    }

    async fn sync(&self, widget: &Widget, map: Option<&ConfigMap>) -> Result<(), Error> {
        let data = widget.spec.data.as_ref().filter(|data| !data.is_empty());
        match map {
            Some(map) if !controls(widget, map) => return Err(Error::Foreign),
            Some(map) if map.data.as_ref() == data => {}
            Some(map) => {
                let map = ConfigMap { data: data.cloned(), ..map.clone() };
                self.api(widget).replace(&widget.name_any(), &PostParams::default(), &map).await?;
            }
            None => {
                let owner_references = widget.controller_owner_ref(&()).map(|owner| vec![owner]);
                let metadata = ObjectMeta { name: Some(widget.name_any()), owner_references, ..ObjectMeta::default() };
                let map = ConfigMap { metadata, data: data.cloned(), ..ConfigMap::default() };
                self.api(widget).create(&PostParams::default(), &map).await?;
            }
        }
        Ok(())
    }
}

fn controls(widget: &Widget, map: &ConfigMap) -> bool {
    let uid = widget.metadata.uid.as_ref();
    map.owner_references().iter().any(|owner| owner.controller == Some(true) && Some(&owner.uid) == uid)
}

fn status_after(widget: &Widget, failure: Option<&Error>) -> Status {
    let (status, reason) = if failure.is_none() { ("True", "Synced") } else { ("False", "SyncFailed") };
    let unchanged = widget.status.conditions.iter().find(|old| old.type_ == "Ready" && old.status == status);
    let ready = Condition {
        type_: "Ready".into(),
        status: status.into(),
        reason: reason.into(),
        message: failure.map(Error::to_string).unwrap_or_default(),
        observed_generation: widget.metadata.generation,
        last_transition_time: unchanged.map_or_else(|| Time(Timestamp::now()), |old| old.last_transition_time.clone()),
    };
    Status { observed_generation: widget.metadata.generation, conditions: vec![ready] }
}
