//! Opens the watches that a manifest declares, and says what keeps them from syncing.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail};
use futures::future::select_all;

use super::{Revision, host};
use crate::{
    api::{self, Client, Resource},
    cache::{Health, Scope, Watch},
    interface::{self, Rule, Verb},
    model::Query,
    pace::Backoff,
};

const DISCOVERY_RETRY: Backoff = Backoff { first: Duration::from_millis(200), longest: Duration::from_secs(5) };

/// A running watch, with its entry in the manifest.
#[derive(Clone)]
pub(super) struct Declared {
    pub spec: interface::Watch,
    pub watch: Arc<Watch>,
}

/// Logs why a revision is waiting, once for each reason.
#[derive(Default)]
pub(super) struct Waiting(Option<String>);

impl Waiting {
    pub fn because(&mut self, reason: String) {
        if self.0.as_ref() != Some(&reason) {
            tracing::warn!(reason, "plugin is waiting");
            self.0 = Some(reason);
        }
    }
}

/// Each controller's watches, primary first, once all have synced. Trouble in a cluster is waited
/// out; only a watch that the manifest's own rules forbid is an error.
pub(super) async fn open(
    host: &host::Shared,
    revision: &Revision,
    waiting: &mut Waiting,
) -> Result<Vec<Vec<Declared>>> {
    let client =
        |spec: &interface::Watch| spec.cluster.as_ref().map_or(&host.home, |name| &revision.grants.clusters[name]);
    for spec in revision.manifest.watches() {
        if let Some(resource) = discover(client(spec), spec, revision, waiting).await
            && let Some(missing) = missing_right(spec, &resource, &revision.manifest.rules)
        {
            bail!(missing);
        }
    }

    let start = |spec: &interface::Watch| {
        let (labels, fields) = (spec.label_selector.clone(), spec.field_selector.clone());
        let query = Query { namespace: spec.namespace.clone(), labels, fields, owner_uid: None };
        let scope = Scope { kind: spec.kind(), query, metadata_only: spec.metadata_only };
        Declared { spec: spec.clone(), watch: host.cache.watch(client(spec), scope) }
    };
    let controllers = revision.manifest.controllers.iter();
    let declared: Vec<Vec<Declared>> =
        controllers.map(|controller| controller.all_watches().map(start).collect()).collect();

    let mut monitor = Monitor::new(declared.concat(), revision.manifest.rules.clone());
    loop {
        match monitor.status() {
            Status::Synced => return Ok(declared),
            Status::Listing => {}
            Status::Failing(reason) => waiting.because(reason),
        }
        monitor.changed().await;
    }
}

/// None for an optional kind that the cluster lacks.
async fn discover(
    client: &Client,
    spec: &interface::Watch,
    revision: &Revision,
    waiting: &mut Waiting,
) -> Option<Arc<Resource>> {
    let mut failures = 0_u32;
    loop {
        match client.resolve(&spec.kind()).await {
            Ok(resource) => return Some(resource),
            Err(error) if error.is_not_served() && spec.optional => return None,
            Err(error) if error.is_not_served() && spec.cluster.is_none() && brings_crd(revision, spec) => {
                waiting.because(format!("{}, or pass --install-crds", explain(spec, &error)));
            }
            Err(error) => waiting.because(explain(spec, &error)),
        }
        tokio::time::sleep(DISCOVERY_RETRY.jittered(failures)).await;
        failures = failures.saturating_add(1);
    }
}

fn brings_crd(revision: &Revision, spec: &interface::Watch) -> bool {
    let mut crds = revision.module.info().crds.iter().map(|crd| &crd["spec"]);
    crds.any(|crd| crd["group"] == spec.kind().group() && crd["names"]["kind"] == spec.kind)
}

/// What the manifest's rules lack for this watch, if anything.
pub(super) fn missing_right(spec: &interface::Watch, resource: &Resource, rules: &[Rule]) -> Option<String> {
    let access = |verb| {
        resource.access(spec.cluster.as_deref(), verb, spec.namespace.as_deref(), spec.field_selector.only_name())
    };
    let missing = [Verb::List, Verb::Watch].map(access).into_iter().find(|access| !access.is_allowed_by(rules))?;
    Some(format!("its manifest watches {} but has no rule to {missing}; add one", resource.kind))
}

fn explain(spec: &interface::Watch, error: &api::Error) -> String {
    let place = spec.cluster.as_ref().map(|name| format!("in the cluster {name:?}: ")).unwrap_or_default();
    match error.code {
        _ if error.is_not_served() => format!("{place}{error}"),
        0 | 401 => format!("{place}{error}"),
        403 => format!("{place}{error}; grant that right with RBAC"),
        _ => format!("{place}cannot watch {}: {error}", spec.kind()),
    }
}

enum Status {
    Synced,
    Listing,
    Failing(String),
}

/// Follows the health of a revision's watches.
pub(super) struct Monitor {
    watches: Vec<(Declared, tokio::sync::watch::Receiver<Health>)>,
    rules: Vec<Rule>,
}

impl Monitor {
    pub fn new(watches: Vec<Declared>, rules: Vec<Rule>) -> Self {
        Self {
            watches: watches.into_iter().map(|declared| (declared.clone(), declared.watch.health())).collect(),
            rules,
        }
    }

    /// Logs when a running revision's watches fail and when they recover.
    pub async fn report(mut self) {
        let mut reported = None;
        loop {
            match self.status() {
                Status::Synced if reported.take().is_some() => tracing::info!("watches have recovered"),
                Status::Failing(reason) if reported.as_ref() != Some(&reason) => {
                    tracing::warn!(reason, "a watch is failing");
                    reported = Some(reason);
                }
                _ => {}
            }
            self.changed().await;
        }
    }

    fn status(&self) -> Status {
        let mut status = Status::Synced;
        for (Declared { spec, watch }, health) in &self.watches {
            let health = health.borrow().clone();
            match health {
                Health::Listing => status = Status::Listing,
                Health::Failing(error) if error.is_not_served() && spec.optional => {}
                Health::Failing(error) => return Status::Failing(explain(spec, &error)),
                Health::Synced => {
                    if let Some(missing) =
                        watch.resource().and_then(|resource| missing_right(spec, &resource, &self.rules))
                    {
                        return Status::Failing(missing);
                    }
                }
            }
        }
        status
    }

    async fn changed(&mut self) {
        let _ = select_all(self.watches.iter_mut().map(|(_, health)| Box::pin(health.changed()))).await;
    }
}
