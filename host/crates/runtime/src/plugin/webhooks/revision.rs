//! A revision as far as its webhooks need it, which is apart from whether its controllers run.

use std::{collections::HashMap, sync::Arc, time::Duration};

use kubegraft_api::{
    interface::{Manifest, Webhook, qualified_resource},
    model::Kind,
};
use kubegraft_sandbox::Module;
use kubegraft_telemetry::WebhookMetrics;
use parking_lot::RwLock;
use serde_json::Value;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{Webhooks, answer::AdmissionRequest};
use crate::{
    call::{Call, Purpose, RevisionContext},
    grants::Confinement,
    journal::Journal,
    plugin::{ActivationError, Candidate, swap::new_resources},
};

const NAMESPACE_SEEN_WITHIN: Duration = Duration::from_millis(500);
const SWEEP_EVERY: Duration = Duration::from_secs(30);

/// Answers from the moment that it exists. Its reads go to the API server until its watches have synced, since those
/// may be waiting for its own conversions.
pub struct WebhookRevision {
    pub(super) module: Module,
    manifest: Manifest,
    context: Arc<RwLock<Arc<RevisionContext>>>,
    /// By the webhook's name. Conversions have no name.
    pub(super) metrics: HashMap<String, Arc<WebhookMetrics>>,
    _tasks: AbortOnDropHandle<()>,
}

/// How a revision stands to a request.
pub(super) enum Interest<'a> {
    Reads(&'a Webhook),
    /// It intercepts the resource, but in another version.
    OtherVersion,
    None,
}

impl WebhookRevision {
    /// It waits for no list.
    pub async fn start(webhooks: &Webhooks, mut candidate: Candidate) -> Result<Arc<Self>, ActivationError> {
        let state = &webhooks.state;
        match candidate.revision.grants.confinement.is_set() {
            // Only this tells which namespaces are its own.
            true => candidate.open_watches().await?,
            false => candidate.check_identity().await.and(Box::pin(candidate.discover()).await)?,
        }
        let (module, manifest) = (candidate.revision.module.clone(), candidate.revision.manifest.clone());
        let module = if manifest.reuse_instances { module.reusing_instances() } else { module.reusing_converters() };
        let names = manifest.webhooks.iter().map(|webhook| webhook.name.as_str());
        let names = names.chain((!manifest.conversions.is_empty()).then_some(""));
        let metrics =
            names.map(|name| (name.to_owned(), webhooks.host.metrics().webhook(&state.plugin, name))).collect();

        let (plugin, resources) = (state.plugin.clone(), new_resources(state, &tracing::Span::current()));
        let context_of = move |candidate: &Candidate| candidate.context(&plugin, resources.clone());
        let context = Arc::new(RwLock::new(context_of(&candidate)));
        let (current, swept, needs_cache) = (context.clone(), module.clone(), manifest.has_webhooks());
        let (next, prepared) = (context.clone(), module.clone());
        let prepare_instances = async move {
            let Some(admissions) = prepared.admissions() else { return };
            loop {
                admissions.notified().await;
                let call = Call::new(&next.read(), Purpose::Webhook, Journal::default());
                call.prepare_admission(&prepared).await;
            }
        };
        let follow_watches = async move {
            let mut failures = 0;
            loop {
                // The supervisor reports what goes wrong here, since it meets the same.
                let is_prepared = candidate.prepare().await.is_ok();
                if is_prepared {
                    *current.write() = context_of(&candidate);
                    candidate.until_revoked().await;
                    candidate.watches.clear();
                }
                *current.write() = context_of(&candidate);
                failures = if is_prepared { 0 } else { failures + 1 };
                sleep(ActivationError::SOON.delay(failures)).await;
            }
        };
        let sweep = async move {
            loop {
                sleep(SWEEP_EVERY).await;
                swept.drop_idle_instances();
            }
        };
        let tasks = async move {
            if needs_cache {
                tokio::join!(follow_watches, sweep, prepare_instances);
            }
        };
        let _tasks = AbortOnDropHandle::new(tokio::spawn(tasks.in_current_span()));
        Ok(Arc::new(Self { module, manifest, context, metrics, _tasks }))
    }

    pub fn module(&self) -> &Module {
        &self.module
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    pub fn confinement(&self) -> Confinement {
        self.context.read().grants.confinement.clone()
    }

    /// Whether it converts between all versions of a CRD that the cluster has.
    pub fn converts_all_of(&self, crd: &Value) -> bool {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let spec = &crd["spec"];
        spec["versions"].as_array().into_iter().flatten().all(|version| {
            let api_version = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
            self.converts(&Kind::new(&api_version, &text(&spec["names"]["kind"])), &api_version)
        })
    }

    pub(super) fn context(&self) -> Arc<RevisionContext> {
        self.context.read().clone()
    }

    /// The API server may see a namespace's new labels before the host does, and its first objects must not slip by.
    pub(super) async fn wait_for_namespace(&self, namespace: Option<&str>) {
        let tenants = self.context.read().tenants.clone();
        let Some((tenants, namespace)) = tenants.zip(namespace) else { return };
        let deadline = Instant::now() + NAMESPACE_SEEN_WITHIN;
        while !tenants.selects(namespace)
            && self.context().grants.confinement.selector.is_some()
            && Instant::now() < deadline
        {
            sleep(NAMESPACE_SEEN_WITHIN / 50).await;
        }
    }

    /// The webhook configuration may be another revision's, or wider than the grants, so the host checks again.
    pub(super) fn interest(&self, name: &str, request: &AdmissionRequest) -> Interest<'_> {
        let Some(webhook) = self.manifest.webhooks.iter().find(|webhook| webhook.name == name) else {
            return Interest::None;
        };
        let context = self.context.read();
        let namespace = request.key().namespace;
        let is_within_confinement = !context.grants.confinement.is_set()
            || namespace.is_some_and(|namespace| context.selects_namespace(&namespace));
        let (resource, part) = (&request.resource, &request.sub_resource);
        let is_granted = |group: &String, pattern: &String| {
            let granted = context.grants.webhooks.as_ref();
            granted.is_none_or(|granted| granted.allows(webhook.kind, &qualified_resource(group, pattern)))
        };
        let mut rules = webhook.rules.iter().filter(|rule| {
            is_within_confinement
                && rule.covers(request.operation, &resource.group, &resource.resource, part, is_granted)
        });
        match rules.clone().any(|rule| rule.reads_version(&resource.version)) {
            true => Interest::Reads(webhook),
            false => rules.next().map_or(Interest::None, |_| Interest::OtherVersion),
        }
    }

    pub(super) fn converts(&self, from: &Kind, api_version: &str) -> bool {
        let context = self.context.read();
        self.manifest.conversions.iter().any(|conversion| {
            let crd = || conversion.crd(self.module.info()).and_then(|crd| crd["metadata"]["name"].as_str());
            conversion.is_for(from)
                && conversion.knows(&from.api_version)
                && conversion.knows(api_version)
                && !context.grants.confinement.is_set()
                && context.grants.webhooks.as_ref().is_none_or(|it| crd().is_some_and(|crd| it.convert.contains(crd)))
        })
    }
}
