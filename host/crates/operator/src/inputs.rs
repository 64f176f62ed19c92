//! Reads what a Plugin refers to, and notices when any of that changes.

use std::{
    collections::HashSet,
    path::{Component, Path},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kubegraft_api::{
    interface::{MAX_MODULE, document},
    model::Kind,
};
use kubegraft_common::{file::read_at_most, rate_limit::Backoff};
use kubegraft_informer::cache::Subscription;
use kubegraft_runtime::plugin::{ActivationError, Cause};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::{serve::OperatorContext, spec::KeyRef};

/// One Plugin's view of the Secrets, ConfigMaps and files beside it.
pub(super) struct Inputs {
    context: Arc<OperatorContext>,
    /// This is notified when something changes that was read, or that was found missing.
    changed: Arc<Notify>,
    /// The kind and name of each object that was asked for.
    objects: Arc<Mutex<HashSet<(String, String)>>>,
    files: Vec<(String, AbortOnDropHandle<()>)>,
    _subscriptions: Vec<Subscription>,
}

impl Inputs {
    pub fn new(context: Arc<OperatorContext>, changed: Arc<Notify>) -> Self {
        let objects: Arc<Mutex<HashSet<_>>> = Arc::default();
        let subscriptions = context.references.iter().map(|watch| {
            let kind = watch.scope().kind.kind.clone();
            let objects = objects.clone();
            let changed = changed.clone();
            watch.subscribe(move |event| {
                if objects.lock().contains(&(kind.clone(), event.latest().key.name.to_string())) {
                    changed.notify_one();
                }
            })
        });
        Self { _subscriptions: subscriptions.collect(), context, changed, objects, files: Vec::new() }
    }

    /// Stops following all inputs, until they are read again.
    pub fn forget(&mut self) {
        self.objects.lock().clear();
        self.files.clear();
    }

    pub async fn secret(&self, KeyRef { name, key }: &KeyRef) -> Result<Vec<u8>> {
        let own = self.context.settings.webhooks.secret();
        ensure!(*name != own, "the Secret {own:?} holds the host's own CA, which no plugin may have; use another");
        let mut data = self.object::<Secret>("Secret", name).await?.data.unwrap_or_default();
        let value = data.remove(key).map(|value| value.0);
        value.with_context(|| format!("the Secret {name:?} has no key {key:?}{}", nearest(key, data.keys())))
    }

    pub async fn config_map(&self, KeyRef { name, key }: &KeyRef) -> Result<Vec<u8>> {
        let mut data = self.object::<ConfigMap>("ConfigMap", name).await?.binary_data.unwrap_or_default();
        let value = data.remove(key).map(|value| value.0);
        value.with_context(|| {
            format!("the ConfigMap {name:?} has no {key:?} in binaryData{}", nearest(key, data.keys()))
        })
    }

    async fn object<T: DeserializeOwned>(&self, kind: &str, name: &str) -> Result<T> {
        self.objects.lock().insert((kind.to_owned(), name.to_owned()));
        let namespace = &self.context.settings.namespace;
        let found = self.context.host.home().get(&Kind::new("v1", kind), namespace, name).await;
        let found = found.with_context(|| format!("cannot read the {kind} {name:?}"))?;
        found.with_context(|| format!("there is no {kind} {name:?} in {namespace}; create it"))
    }

    /// Reads a file below `--plugin-dir`.
    pub async fn file(&mut self, relative: &str) -> Result<Vec<u8>> {
        let dir =
            self.context.settings.plugin_dir.as_ref().context("the host has no --plugin-dir; use another source")?;
        let outside = || format!("{relative:?} is outside --plugin-dir; give a path below it");
        let is_below =
            Path::new(relative).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(is_below, outside());
        let path = dir.join(relative);
        if self.files.iter().all(|(followed, _)| followed != relative) {
            let mut changes = self.context.notifier.follow(vec![path.clone()]);
            let changed = self.changed.clone();
            let follow = async move {
                changes.next().await;
                changed.notify_one();
            };
            self.files.push((relative.to_owned(), AbortOnDropHandle::new(tokio::spawn(follow))));
        }
        let real = tokio::fs::canonicalize(&path).await.ok().filter(|real| real.is_file());
        let real = real.with_context(|| format!("there is no file {relative:?} in --plugin-dir; check the path"))?;
        ensure!(real.starts_with(tokio::fs::canonicalize(dir).await?), outside());
        read_at_most(&real, MAX_MODULE).await.with_context(|| format!("cannot read {relative:?}"))
    }
}

/// Whether a read failed without showing what is there. A 400 does show it: the name is invalid.
pub(super) fn is_unanswered(error: &anyhow::Error) -> bool {
    error.downcast_ref::<kubegraft_api::Error>().is_some_and(|error| error.code != 400)
}

/// The error for an input that cannot be read. Its cause is `cause`, unless the API server gave no answer.
pub(super) fn activation_error(cause: Cause, retry: Backoff, error: anyhow::Error) -> ActivationError {
    match is_unanswered(&error) {
        true => ActivationError::retry_soon(Cause::ClusterUnavailable, error),
        false => ActivationError::transient(cause, retry, error),
    }
}

fn nearest<'a>(key: &str, known: impl Iterator<Item = &'a String>) -> String {
    let known: Vec<&str> = known.map(String::as_str).collect();
    if known.is_empty() { "; add it".to_owned() } else { document::suggest(key, &known) }
}
