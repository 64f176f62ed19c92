//! Deletes a Plugin without stranding the objects that carry its finalizers.
//!
//! Such a Plugin has a finalizer of the host's, and goes on running while it is terminating. `carriers` finds the
//! objects, and `progress` decides which of them to wait for. `holds` keeps the plugin's rights until the end.

mod carriers;
mod holds;
pub(crate) mod metadata;
mod progress;
pub(crate) mod roles;

use std::{collections::BTreeSet, future::pending, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use futures::future::join_all;
use kubegraft_api::{
    Error,
    model::{Kind, Severity},
};
use kubegraft_common::rate_limit::Backoff;
use kubegraft_informer::client::Client;
use kubegraft_runtime::{
    capabilities::events::{EventRecorder, Report},
    grants::Account,
    plugin::PluginState,
};
use kubegraft_telemetry::PluginLog;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use self::{
    carriers::{Carrier, Carriers},
    holds::Holds,
    progress::{Obstacle, Settling, summarize},
    roles::{BoundRole, current_specs, named_by, recorded_specs},
};
use super::{
    ConditionType::{Ready, Terminating},
    DeletionPolicy, FinalizerScope, PluginObject, Status,
    publisher::DesiredStatus,
    release,
    serve::OperatorContext,
};

/// The host's finalizer, on a Plugin and on its roles and bindings.
pub(crate) const FINALIZER: &str = "kubegraft.io/plugin";
/// The reason of `Terminating` once the objects are released. It tells a later leader not to look for them again, which
/// the plugin's account may no longer do.
const RELEASED: &str = "Released";

const RETRY: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(10) };
const RETRY_IF_FORBIDDEN: Duration = Duration::from_secs(300);
/// The pause after a search is at least this many times as long as the search, which lists every object of a kind.
const PAUSE_PER_SEARCH: u32 = 2;
const STORED_WITHIN: Duration = Duration::from_secs(10);
/// An API server that does not answer must not use up the time that a shutdown has.
const ANSWERED_WITHIN: Duration = Duration::from_secs(2);
const LOOK_AGAIN: Duration = Duration::from_millis(200);
const RELEASED_AT_ONCE: usize = 8;
/// The log names every object.
const MAX_OBJECT_EVENTS: usize = 50;

/// The leader's part in deleting one Plugin. It lasts as long as one claim.
pub(super) struct Removal {
    context: Arc<OperatorContext>,
    updates: watch::Receiver<Arc<PluginObject>>,
    status: DesiredStatus,
    log: Arc<PluginLog>,
    recorder: EventRecorder,
    carriers: Carriers,
    holds: Holds,
    /// The advice that was last logged and recorded in an Event.
    advised: Mutex<String>,
}

impl Removal {
    pub fn new(
        context: Arc<OperatorContext>,
        updates: watch::Receiver<Arc<PluginObject>>,
        status: DesiredStatus,
        state: Arc<PluginState>,
        log: Arc<PluginLog>,
    ) -> Self {
        Self {
            recorder: EventRecorder::start("host", log.clone()),
            carriers: Carriers::new(context.clone(), state),
            holds: Holds::new(context.clone(), updates.clone(), status.clone()),
            advised: Mutex::default(),
            context,
            updates,
            status,
            log,
        }
    }

    /// Returns when the Plugin is terminating, and the plugin has nothing left to do. It may be cancelled at any await.
    pub async fn until_due(&self) {
        if self.has_released_objects() {
            return;
        }
        tokio::select! {
            () = self.protect() => {}
            () = self.holds.keep() => {}
            () = self.wait_for_objects() => {}
        }
    }

    /// Releases the remaining objects, then the roles, and then the Plugin. The plugin must have stopped.
    pub async fn finish(&self) {
        let plugin = self.plugin();
        self.status.update(|status| status.set(Ready, plugin.generation, false, "Terminating", "it is being deleted"));
        let mut failures = 0_u32;
        while let Err(error) = self.try_finish().await {
            let obstacle = Obstacle::failure(&error, &self.command());
            if self.has_released_objects() {
                self.advise(&obstacle);
            } else {
                self.report(&obstacle);
            }
            let _ = tokio::time::timeout(RETRY.delay(failures), self.context.host.home().until_reachable()).await;
            failures = failures.saturating_add(1);
        }
    }

    /// Keeps the host's finalizer on a Plugin that has declared finalizers of its own. It never returns.
    async fn protect(&self) {
        let mut warned_of = None;
        loop {
            let plugin =
                self.until(|it| !it.is_terminating && !it.status.finalizers.is_empty() && !is_protected(it)).await;
            let OperatorContext { host, settings, .. } = &*self.context;
            let added = release::edit_plugin(host.home(), &settings.namespace, &plugin, metadata::add_finalizer).await;
            let code = added.as_ref().err().map(|error| error.code);
            match added {
                Err(_) if code == warned_of => {}
                Err(error) if error.code == 403 => tracing::warn!(
                    %error,
                    "deleting this Plugin would strand its objects; upgrade the chart, or let the host patch plugins"
                ),
                Err(error) => tracing::warn!(%error, "cannot put the host's finalizer on the Plugin yet"),
                Ok(()) => {}
            }
            warned_of = code;
            sleep(if code == Some(403) { RETRY_IF_FORBIDDEN } else { RETRY.first }).await;
        }
    }

    async fn wait_for_objects(&self) {
        self.until(release::awaits_release).await;
        let mut settling = Settling::default();
        let mut failures = 0_u32;
        loop {
            let plugin = self.plugin();
            let started = Instant::now();
            let repeats = match self.search(&plugin, &mut settling).await {
                Ok(true) => return self.holds.until_idle().await,
                Ok(false) => {
                    failures = 0;
                    settling.repeats
                }
                Err(error) => {
                    // One failure is to be expected when a CRD goes in the middle of a search.
                    if failures > 0 {
                        self.report(&Obstacle::failure(&error, &self.command()));
                    }
                    settling = Settling::default();
                    failures = failures.saturating_add(1);
                    failures - 1
                }
            };
            let pause = RETRY.delay(repeats / 2).max(started.elapsed() * PAUSE_PER_SEARCH);
            let _ = timeout(pause, self.until(|now| !now.has_spec_of(&plugin))).await;
        }
    }

    /// Looks for the objects once, reports on them, and returns whether the deletion may go on.
    async fn search(&self, plugin: &PluginObject, settling: &mut Settling) -> Result<bool> {
        let releases = plugin.spec.deletion_policy == DeletionPolicy::Release
            || self.holds.is_any_terminating().await
            || is_account_deleted(&self.context, plugin).await;
        let carriers = self.carriers.find(plugin).await?;
        let obstacle = Obstacle::among(&carriers, releases, &self.status.current(), &self.command());
        match &obstacle {
            Some(obstacle) => self.report(obstacle),
            None => self.set_condition("Releasing", "no object is waiting for the plugin"),
        }
        Ok(settling.observe(carriers.into_iter().map(|carrier| carrier.object.uid).collect(), obstacle.is_some()))
    }

    async fn try_finish(&self) -> Result<()> {
        let plugin = self.plugin();
        if !self.has_released_objects() {
            self.release_objects(&plugin).await?;
            // The Events about objects need the plugin's rights.
            let _ = timeout(STORED_WITHIN, self.recorder.flush()).await;
            self.set_condition(RELEASED, "no object depends on the plugin any more");
            let _ = timeout(STORED_WITHIN, self.until(is_finished)).await;
        }
        self.holds.release_all(&plugin).await.context("cannot release its roles")?;
        let OperatorContext { host, settings, .. } = &*self.context;
        let removed = release::edit_plugin(host.home(), &settings.namespace, &plugin, metadata::remove_finalizer).await;
        removed.context("cannot take the host's finalizer off the Plugin")
    }

    /// Each object is released once only, since another Plugin may put the same finalizer back.
    async fn release_objects(&self, plugin: &PluginObject) -> Result<()> {
        let carriers = self.carriers.find(plugin).await?;
        let mut live = BTreeSet::new();
        let mut terminating = BTreeSet::new();
        let mut failure = None;
        for batch in carriers.chunks(RELEASED_AT_ONCE) {
            let mut releases = Vec::new();
            for carrier in batch {
                releases.push(self.carriers.release(carrier));
            }
            let outcomes = join_all(releases).await;
            for (carrier, outcome) in batch.iter().zip(outcomes) {
                match outcome {
                    Ok(None) => {}
                    Ok(Some(before)) => {
                        let is_terminating = before.deletion_timestamp.is_some();
                        self.announce(plugin, carrier, is_terminating, live.len() + terminating.len());
                        let names = if is_terminating { &mut terminating } else { &mut live };
                        names.insert(carrier.to_string());
                    }
                    Err(error) => {
                        failure = Some(anyhow::Error::new(error).context(format!("cannot release {carrier}")))
                    }
                }
            }
        }
        for (names, reason, what) in [
            (live, "ObjectsReleased", "nothing will clean up after"),
            (terminating, "CleanupSkipped", "the plugin had already stopped, and did not clean up after"),
        ] {
            if !names.is_empty() {
                let note = format!("its finalizers were removed; {what} {}", summarize(&names));
                self.record(Severity::Warning, reason, &note);
            }
        }
        for scope in self.carriers.out_of_reach() {
            let note = format!("its account can no longer look for {scope}; run: {}", self.command_for(&scope));
            self.record(Severity::Warning, "FinalizersRemain", &note);
        }
        failure.map_or(Ok(()), Err)
    }

    /// Says that an object has been released, after `earlier` others.
    fn announce(&self, plugin: &PluginObject, carrier: &Carrier, is_terminating: bool, earlier: usize) {
        let finalizer = carrier.scope.name.as_str();
        tracing::warn!(object = %carrier, finalizer, is_terminating, "released an object without its clean-up");
        if earlier < MAX_OBJECT_EVENTS {
            let note = format!(
                "the Plugin {} was deleted, so its finalizer {finalizer} was removed without any clean-up",
                plugin.name
            );
            let regarding = &carrier.object.to_json(true);
            let report = Report { regarding, severity: Severity::Warning, reason: "FinalizerRemoved", note: &note };
            self.recorder.record(&carrier.client, report);
        }
    }

    fn report(&self, obstacle: &Obstacle) {
        self.set_condition(obstacle.reason, &obstacle.message());
        self.advise(obstacle);
    }

    /// The condition follows the objects as they go. The log and the Events only follow what there is to do.
    fn advise(&self, obstacle: &Obstacle) {
        let earlier = std::mem::replace(&mut *self.advised.lock(), obstacle.advice.clone());
        if earlier != obstacle.advice {
            self.record(obstacle.severity, obstacle.reason, &obstacle.message());
        }
    }

    fn record(&self, severity: Severity, reason: &str, note: &str) {
        let note = &*self.log.redact(note);
        if severity == Severity::Warning {
            tracing::warn!(reason, "the Plugin is being deleted: {note}");
        } else {
            tracing::info!(reason, "the Plugin is being deleted: {note}");
        }
        let plugin = self.plugin();
        self.recorder.record(self.context.host.home(), Report { regarding: &plugin.head, severity, reason, note });
    }

    fn set_condition(&self, reason: &str, message: &str) {
        let generation = self.plugin().generation;
        self.status.update(|status| status.set(Terminating, generation, true, reason, &self.log.redact(message)));
    }

    fn has_released_objects(&self) -> bool {
        self.plugin().is_terminating && says_released(&self.status.current())
    }

    fn command(&self) -> String {
        format!("kubegraft release {} -n {}", self.plugin().name, self.context.settings.namespace)
    }

    fn command_for(&self, scope: &FinalizerScope) -> String {
        format!("{} --finalizer {}", self.command(), release::shell_word(&scope.to_string()))
    }

    fn plugin(&self) -> Arc<PluginObject> {
        self.updates.borrow().clone()
    }

    /// Waits until the Plugin meets a condition. If the Plugin goes first, its supervisor cancels this.
    async fn until(&self, condition: impl Fn(&PluginObject) -> bool) -> Arc<PluginObject> {
        let mut updates = self.updates.clone();
        let found = updates.wait_for(|now| condition(now.as_ref())).await.map(|now| now.clone());
        match found {
            Ok(plugin) => plugin,
            Err(_) => pending().await,
        }
    }
}

/// Whether the Plugin has the host's finalizer.
pub(crate) fn is_protected(plugin: &PluginObject) -> bool {
    plugin.finalizers.iter().any(|finalizer| finalizer == FINALIZER)
}

/// Whether a host has found that no object depends on this terminating Plugin any more.
fn is_finished(plugin: &PluginObject) -> bool {
    plugin.is_terminating && says_released(&plugin.status)
}

fn says_released(status: &Status) -> bool {
    status.condition(Terminating).is_some_and(|condition| condition.reason == RELEASED)
}

/// Whether the Plugin is being deleted and waits for nothing but clean-ups, so that a host that is told to stop can still
/// finish. It may be the last one.
pub(super) async fn is_uninstalling(context: &OperatorContext, plugin: &PluginObject) -> bool {
    let ask = async {
        // The watch may not show yet what was deleted together with the host.
        let live = PluginObject::get(context.host.home(), &context.settings.namespace, &plugin.name).await?;
        let Some(live) = live.filter(is_protected) else { return Ok(false) };
        if !live.is_terminating {
            // Helm deletes the account a moment before the Plugin.
            while is_account_deleted(context, &live).await {
                sleep(LOOK_AGAIN).await;
                let now = PluginObject::get(context.host.home(), &context.settings.namespace, &plugin.name).await?;
                if now.is_some_and(|now| now.is_terminating) {
                    return Ok(true);
                }
            }
            return Ok(false);
        }
        if is_finished(&live)
            || live.spec.deletion_policy == DeletionPolicy::Release
            || is_account_deleted(context, &live).await
        {
            return Ok(true);
        }
        let accounts = accounts(context, &live);
        let roles = named_by(&current_specs(&live));
        for role in &roles {
            if BoundRole::read(&accounts, role).await.is_ok_and(|pair| pair.is_held() && pair.is_terminating()) {
                return Ok(true);
            }
        }
        Ok::<_, Error>(false)
    };
    is_protected(plugin) && matches!(timeout(ANSWERED_WITHIN, ask).await, Ok(Ok(true)))
}

/// Takes the last state of a Plugin that no longer exists, and returns whether objects may still carry its finalizers.
/// If someone else took the host's finalizer off it, this also releases its roles.
pub(super) async fn after_deletion(context: &OperatorContext, plugin: &PluginObject) -> bool {
    if is_finished(plugin) {
        return false;
    }
    // A finalizer can be removed just before the deletion, so its absence does not show that no role is held.
    if !plugin.status.finalizers.is_empty() {
        let roles = named_by(&recorded_specs(plugin));
        if let Err(error) = holds::release_each(context, plugin, &roles).await {
            tracing::warn!(%error, "its roles and bindings may still have the finalizer {FINALIZER}; remove that");
        }
    }
    true
}

/// Returns a client for each account that a recorded revision acts as, beginning with the active one's.
pub(crate) fn accounts(context: &OperatorContext, plugin: &PluginObject) -> Vec<Client> {
    let mut users = Vec::new();
    for spec in recorded_specs(plugin) {
        let (namespace, name) = (context.settings.namespace.clone(), spec.service_account_name.clone());
        let user = Account { namespace, name, may_lack_rights: true }.username();
        if user != context.username && !users.contains(&user) {
            users.push(user);
        }
    }
    users
        .iter()
        .filter_map(|user| context.host.home().acting_as(user).ok())
        .map(|client| client.for_plugin(&plugin.name))
        .collect()
}

/// Whether the ServiceAccount that the plugin runs as is known to be gone or terminating. The host can still act as it.
async fn is_account_deleted(context: &OperatorContext, plugin: &PluginObject) -> bool {
    let spec = plugin.status.active.as_ref().map_or(&plugin.spec, |active| &active.spec);
    let kind = Kind::new("v1", "ServiceAccount");
    let account =
        context.host.home().get::<Value>(&kind, &context.settings.namespace, &spec.service_account_name).await;
    account.is_ok_and(|account| account.is_none_or(|account| account["metadata"]["deletionTimestamp"].is_string()))
}
