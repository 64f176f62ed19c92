//! What the leader does for a Plugin's webhooks: it keeps them registered, and takes them away with the Plugin.

use std::time::Duration;

use anyhow::{Context, Result};
use kubegraft_informer::client::Client;
use kubegraft_runtime::plugin::{ActivationError, Webhooks};
use kubegraft_webhook::{
    configuration::name_of,
    registration::{Registration, converts_through},
    removal::{delete_configurations, end_conversion},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{Converter, Registered, Updates, converter, ever_granted, revisions::Routed, until};
use crate::{
    PluginObject, release,
    removal::{
        accounts, is_protected,
        metadata::{add_finalizer, remove_finalizer},
    },
    serve::OperatorContext,
    status::Phase,
};

/// It keeps a Plugin until nothing calls its webhooks any more.
pub(crate) const FINALIZER: &str = "kubegraft.io/webhooks";

/// The API server learns of a change to a webhook through a watch of its own.
const PROPAGATES_WITHIN: Duration = Duration::from_millis(500);
/// The objects of one apply arrive one after another, so what is missing for less time than this is no problem.
const REPORT_AFTER: Duration = Duration::from_secs(3);
const LOOK_AGAIN: Duration = Duration::from_secs(1);

pub(super) struct Registrar<'a> {
    pub context: &'a OperatorContext,
    pub webhooks: &'a Webhooks,
    pub updates: &'a Updates,
    pub routed: watch::Receiver<Routed>,
    pub registered: &'a Registered,
}

/// A Plugin's clean-up may need its conversions, so they outlast that.
fn is_due_for_removal(plugin: &PluginObject) -> bool {
    ever_granted(plugin).is_empty() || (plugin.is_terminating && !is_protected(plugin))
}

impl Registrar<'_> {
    /// It never returns.
    pub async fn run(&self) {
        let mut term = self.context.term.clone();
        loop {
            let _ = term.wait_for(Option::is_some).await;
            let plugin = self.updates.borrow().clone();
            let task = |it: &PluginObject| (is_due_for_removal(it), ever_granted(it).convert);
            let work = async {
                if is_due_for_removal(&plugin) {
                    self.remove(&plugin).await
                } else {
                    self.register(&plugin).await
                }
                std::future::pending().await
            };
            // With no election, nothing ever changes the term.
            let lost = async { term.wait_for(Option::is_none).await.map(drop) };
            tokio::select! {
                () = work => {}
                _ = until(self.updates, |now| task(now) != task(&plugin)) => {}
                Ok(()) = lost => self.report(None),
            }
        }
    }

    /// It never returns.
    async fn register(&self, plugin: &PluginObject) {
        let OperatorContext { host, webhooks: endpoint, .. } = self.context;
        let registration =
            Registration::new(host.home(), &endpoint.service, &plugin.name, &ever_granted(plugin).convert);
        let (mut trusts, mut routed) = (endpoint.trust.subscribe(), self.routed.clone());
        let (mut failing_since, mut failures) = (None, 0);
        loop {
            let rerouted = self.webhooks.until_rerouted();
            let answering = routed.borrow_and_update().clone();
            let generation = answering.generation;
            let trust = trusts.borrow_and_update().clone();
            let update = async {
                self.protect()
                    .await
                    .map_err(|error| format!("cannot put the host's finalizer on the Plugin: {error}"))?;
                let Some(trust) = trust.transpose()? else { return Ok((false, None)) };
                if registration.update(&trust).await? {
                    sleep(PROPAGATES_WITHIN).await;
                }
                // What has been applied is for a revision that is still loading.
                if generation != self.updates.borrow().generation {
                    return Ok((false, None));
                }
                let in_use = self.record_converter(&registration, &answering).await?;
                self.missing(&registration).map_or(Ok((true, in_use)), Err)
            };
            match update.await {
                Ok((is_registered, in_use)) => {
                    (failing_since, failures) = (None, 0);
                    self.report(in_use.map(|problem| ("WebhooksInUse", problem)));
                    self.registered
                        .send_if_modified(|known| is_registered && std::mem::replace(known, generation) != generation);
                }
                Err(problem) if failing_since.get_or_insert_with(Instant::now).elapsed() >= REPORT_AFTER => {
                    failures += 1;
                    self.report(Some(("WebhooksNotRegistered", problem)));
                    // No revision need wait for what will not come.
                    self.registered.send_replace(generation);
                }
                Err(_) => {}
            }
            tokio::select! {
                () = registration.changed() => {}
                () = rerouted => {}
                _ = trusts.changed() => {}
                _ = routed.changed() => {}
                () = sleep(LOOK_AGAIN.max(ActivationError::SOON.delay(failures))), if failing_since.is_some() => {}
            }
        }
    }

    async fn protect(&self) -> Result<(), kubegraft_api::Error> {
        let plugin = self.updates.borrow().clone();
        if plugin.is_terminating || plugin.finalizers.iter().any(|finalizer| finalizer == FINALIZER) {
            return Ok(());
        }
        let OperatorContext { host, settings, .. } = self.context;
        release::edit_plugin(host.home(), &settings.namespace, &plugin, |live, _| add_finalizer(live, FINALIZER)).await
    }

    /// The configurations are those of the latest version, which is expected to run unless it has been rolled back.
    fn missing(&self, registration: &Registration) -> Option<String> {
        let routing = self.webhooks.routing().filter(|routing| !routing.is_dry_run)?;
        let is_rolled_back = self.updates.borrow().status.rollout_in(Phase::RolledBack).is_some();
        let revision = if is_rolled_back { routing.stable.as_ref() } else { routing.all().last() }?;
        registration.missing(revision).or_else(|| registration.outdated(revision).filter(|_| !is_rolled_back))
    }

    /// Returns what to tell the administrator if a CRD needs a revision that the Plugin no longer names.
    async fn record_converter(&self, registration: &Registration, routed: &Routed) -> Result<Option<String>, String> {
        let (crds, plugin) = (registration.converted_crds(), self.updates.borrow().clone());
        let able = routed.revisions.iter().find(|it| crds.iter().all(|crd| it.revision.converts_all_of(crd)));
        let converter = match (crds.first(), able) {
            (None, _) => None,
            (_, Some(able)) => {
                Some(Converter { digest: able.revision.module().digest().to_owned(), spec: able.spec.clone() })
            }
            (Some(_), None) => {
                let names = Vec::from_iter(crds.iter().filter_map(|crd| crd["metadata"]["name"].as_str())).join(", ");
                let who = if plugin.converter.is_some() { "an earlier revision does" } else { "nothing does" };
                return Ok(Some(format!(
                    "the version that runs cannot convert all versions of {names}, so {who}; apply the CRDs of the \
                     version that runs, or go forward to one that converts these"
                )));
            }
        };
        let recorded = converter::record(self.context, &plugin, converter.as_ref()).await;
        recorded.map(|()| None).map_err(|error| format!("cannot record which revision converts its CRDs: {error}"))
    }

    async fn remove(&self, plugin: &PluginObject) {
        let OperatorContext { host, settings, .. } = self.context;
        let rewriter = accounts(self.context, plugin).into_iter().next().unwrap_or_else(|| host.home().clone());
        for failures in 0.. {
            let Err(error) = remove_webhooks(host.home(), Some(&rewriter), &settings.namespace, plugin).await else {
                break;
            };
            let fix = format!("kubegraft release {} -n {}", plugin.name, settings.namespace);
            let problem = format!("it goes on converting: {error:#}; to finish with your own rights, run: {fix}");
            // A CRD that is deleted together with the Plugin takes a moment to go.
            self.report(Some(("WebhooksInUse", problem)).filter(|_| failures >= 4));
            sleep(ActivationError::SOON.delay(failures)).await;
        }
    }

    fn report(&self, problem: Option<(&'static str, String)>) {
        if self.webhooks.set_problem(problem.clone())
            && let Some((reason, error)) = problem
        {
            tracing::warn!(reason, error, "its webhooks need attention");
        }
    }
}

/// Has the API server call none of a Plugin's webhooks, and then lets the Plugin go. `rewriter` may patch the objects
/// that it converts. Without one, the conversions stay.
pub async fn remove_webhooks(
    client: &Client,
    rewriter: Option<&Client>,
    namespace: &str,
    plugin: &PluginObject,
) -> Result<()> {
    let name = name_of(namespace, &plugin.name);
    match delete_configurations(client, &name).await {
        // The right is usually deleted together with them.
        Err(error) if error.code == 403 => tracing::info!(
            "cannot check that its webhook configurations are gone; if not, run: \
             kubectl delete mutatingwebhookconfiguration,validatingwebhookconfiguration {name}"
        ),
        deleted => deleted.context("cannot delete its webhook configurations")?,
    }
    for crd in ever_granted(plugin).convert {
        let is_ours = |config: &serde_json::Value| {
            config["service"]["namespace"] == namespace && converts_through(config, &plugin.name)
        };
        if let Some(rewriter) = rewriter {
            end_conversion(client, rewriter, &crd, is_ours).await?;
        }
    }
    let released = release::edit_plugin(client, namespace, plugin, |live, _| remove_finalizer(live, FINALIZER)).await;
    released.context("cannot take the host's finalizer off the Plugin")
}
