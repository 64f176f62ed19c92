//! Follows the watches that a manifest declares, and says what keeps them from syncing.

use std::sync::Arc;

use futures::future::select_all;
use kubegraft_api::{
    interface::{self, Manifest, Resource, Rule, Verb},
    model::Query,
};
use kubegraft_informer::cache::{InformerHandle, Scope, SyncState};

use super::{
    error::{ActivationError, Cause},
    health::RevisionHealth,
};

/// A running watch, with its entry in the manifest.
#[derive(Clone)]
pub(in crate::plugin) struct DeclaredWatch {
    pub spec: interface::Watch,
    pub watch: Arc<InformerHandle>,
    pub is_primary: bool,
    /// Whether its rights are reviewed in each namespace of a confined plugin, and not once.
    pub is_per_tenant: bool,
    /// For a primary watch with a selector and a finalizer: all objects of its kind that are being deleted.
    pub terminating: Option<Arc<InformerHandle>>,
}

/// What the manifest's rules lack for this watch, if anything.
pub(in crate::plugin) fn missing_rule(spec: &interface::Watch, resource: &Resource, rules: &[Rule]) -> Option<String> {
    let access = |verb| {
        resource.access(spec.cluster.as_deref(), verb, spec.namespace.as_deref(), spec.field_selector.only_name())
    };
    let missing = [Verb::List, Verb::Watch].map(access).into_iter().find(|access| !access.is_allowed_by(rules))?;
    Some(format!("its manifest watches {} but has no rule to {missing}; add one", resource.kind))
}

pub(in crate::plugin) fn scope_of(spec: &interface::Watch, manifest: &Manifest) -> Scope {
    let query = Query {
        namespace: spec.namespace.clone(),
        labels: spec.label_selector.clone(),
        fields: spec.field_selector.clone(),
        ..Query::default()
    };
    Scope { kind: spec.kind(), query, metadata_only: spec.metadata_only, managed_fields: manifest.managed_fields }
}

pub(in crate::plugin) fn explain(spec: &interface::Watch, error: &kubegraft_api::Error) -> ActivationError {
    let place = spec.cluster.as_ref().map(|name| format!("in the cluster {name:?}: ")).unwrap_or_default();
    let (cause, message) = match error.code {
        _ if error.is_not_served() => (Cause::MissingKind, format!("{place}{error}")),
        0 | 401 => (Cause::ClusterUnavailable, format!("{place}{error}")),
        403 => (Cause::MissingRights, format!("{place}{error}; grant that right with RBAC")),
        _ => (Cause::ClusterUnavailable, format!("{place}cannot watch {}: {error}", spec.kind())),
    };
    ActivationError::retry_soon(cause, message)
}

enum Status {
    Synced,
    Listing,
    Failing(ActivationError),
}

/// Follows the sync state of a revision's watches.
pub(in crate::plugin) struct WatchMonitor {
    watches: Vec<(DeclaredWatch, tokio::sync::watch::Receiver<SyncState>)>,
    rules: Vec<Rule>,
}

impl WatchMonitor {
    pub fn new(watches: Vec<DeclaredWatch>, rules: Vec<Rule>) -> Self {
        let watches = watches.into_iter().map(|declared| (declared.clone(), declared.watch.sync_state())).collect();
        Self { watches, rules }
    }

    /// Waits until all watches have synced, or one fails. A watch that fails keeps trying.
    pub async fn synced(mut self) -> Result<(), ActivationError> {
        loop {
            match self.status() {
                Status::Synced => return Ok(()),
                Status::Listing => self.changed().await,
                Status::Failing(error) => return Err(error),
            }
        }
    }

    /// Logs when a running revision's watches fail and when they recover.
    pub async fn report(mut self, health: Arc<RevisionHealth>) {
        loop {
            match self.status() {
                Status::Synced if health.set_watch_error(None) => tracing::info!("watches have recovered"),
                Status::Failing(ActivationError { message, .. }) if health.set_watch_error(Some(&message)) => {
                    tracing::warn!(error = message, "a watch is failing");
                }
                _ => {}
            }
            self.changed().await;
        }
    }

    fn status(&self) -> Status {
        let mut status = Status::Synced;
        for (DeclaredWatch { spec, watch, .. }, sync_state) in &self.watches {
            let sync_state = sync_state.borrow().clone();
            match sync_state {
                SyncState::Listing => status = Status::Listing,
                SyncState::Failing(error) if error.is_not_served() && spec.optional => {}
                SyncState::Failing(error) => return Status::Failing(explain(spec, &error)),
                SyncState::Synced => {
                    let missing = watch.resource().and_then(|resource| missing_rule(spec, &resource, &self.rules));
                    if let Some(missing) = missing {
                        return Status::Failing(ActivationError::retry_soon(Cause::InvalidModule, missing));
                    }
                }
            }
        }
        status
    }

    async fn changed(&mut self) {
        // A plugin that has only webhooks has no watch.
        if self.watches.is_empty() {
            return std::future::pending().await;
        }
        let _ = select_all(self.watches.iter_mut().map(|(_, sync_state)| Box::pin(sync_state.changed()))).await;
    }
}
