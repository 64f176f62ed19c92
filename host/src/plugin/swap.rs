//! A plugin's life: its first revision, each swap, and its end.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anyhow::Result;
use tokio::{sync::OwnedSemaphorePermit, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, Span};

use super::{
    Candidate, Cause, Host, Revision, Setback, Setbacks,
    controller::{Controller, error_text},
    requests::Requests,
    router,
    running::{Running, Slot, Wired, version_of},
    watches::Declared,
};
use crate::{
    cache::Watch,
    capabilities::{Belongings, Call, Context, Purpose, Watched},
    pace::Backoff,
    route::{Mailbox, Route},
    sandbox::Failure,
    telemetry::PluginLog,
};

/// Slower than a reconcile's, because each try holds up the revision that is still running.
const START_RETRY: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(300) };

/// A named place in a [`Host`] where one revision at a time runs. Its watches, queues, state and
/// listeners last from one revision to the next. Dropping it stops the plugin at once.
pub struct Plugin {
    host: Host,
    span: Span,
    log: Arc<PluginLog>,
    slot: Arc<Slot>,
    belongings: Arc<Belongings>,
    mailbox: Arc<Mailbox>,
    controllers: Vec<Arc<Controller>>,
    running: Option<Running>,
    router: AbortOnDropHandle<()>,
}

impl Plugin {
    pub(super) fn new(host: Host, name: &str) -> Self {
        let log = PluginLog::register(name);
        let span = tracing::error_span!(parent: None, "plugin", plugin = name);
        let slot = Arc::new(Slot::new(name, host.sandbox().slots_per_plugin()));
        host.0.metrics.observe(&slot);
        let (belongings, mailbox) = (new_belongings(&slot, &span, &log), Mailbox::new());
        let router = router::start(slot.clone(), mailbox.clone());
        Self { host, span, log, slot, belongings, mailbox, controllers: Vec::new(), running: None, router }
    }

    /// The name that it was given.
    pub fn name(&self) -> &str {
        &self.slot.plugin
    }

    /// The span that puts the plugin's name on a log line.
    pub(crate) fn span(&self) -> Span {
        self.span.clone()
    }

    pub(crate) fn log(&self) -> &Arc<PluginLog> {
        &self.log
    }

    pub(crate) fn slot(&self) -> &Arc<Slot> {
        &self.slot
    }

    /// The digest of the module that runs.
    pub(crate) fn running_digest(&self) -> Option<String> {
        self.slot.current.read().as_ref().map(|wired| wired.module.digest().to_owned())
    }

    /// Makes `revision` the one that runs, and then has it reconcile every key.
    ///
    /// This waits, logging why, for as long as a watch can't sync or `start` asks to be retried.
    /// Until it returns `Ok` the previous revision keeps running, and dropping the future calls the
    /// swap off.
    pub async fn swap(&mut self, revision: Revision) -> Result<()> {
        let span = self.span();
        let swap = async {
            let (mut candidate, mut setbacks) = (Candidate::new(&self.host, revision)?, Setbacks::default());
            loop {
                match self.activate(&mut candidate).await {
                    Err(setback) if !setback.is_lasting() => {
                        setbacks.report(&setback, self.running_digest().as_deref());
                        tokio::time::sleep(setbacks.delay(&setback).unwrap_or_default()).await;
                    }
                    ended => return Ok(ended?),
                }
            }
        };
        swap.instrument(span).await
    }

    /// One attempt at a [swap](Self::swap).
    pub(crate) async fn activate(&mut self, candidate: &mut Candidate) -> Result<(), Setback> {
        candidate.prepare().await?;
        let controllers = self.controllers_for(&candidate.revision, &candidate.watches);
        let wired = self.wire(candidate, &controllers);

        let is_kept = |old: &Arc<Controller>| controllers.iter().any(|new| Arc::ptr_eq(old, new));
        let _alone = if wired.context.manifest.start.unwrap_or(wired.module.exports_start()) {
            Some(self.start(&wired).await?)
        } else if self.running.is_none() || !self.controllers.iter().all(is_kept) {
            // A new queue knows nothing of the keys that a replaced or halted controller still runs.
            Some(self.slot.alone().await)
        } else {
            None
        };
        self.flip(Arc::new(wired), controllers);
        Ok(())
    }

    /// Lets calls in flight finish and Events be sent, for at most `grace`, and stops the plugin.
    pub async fn stop(mut self, grace: Duration) {
        self.drain(grace).await;
    }

    /// Like [`Self::stop`], but it can be given another revision.
    pub(crate) async fn drain(&mut self, grace: Duration) {
        if self.running.is_some() {
            tracing::info!(parent: &self.span, "plugin is draining");
        }
        let drain = async {
            let alone = self.slot.alone().await;
            self.slot.current.write().take();
            drop(alone);
            self.belongings.recorder.flush().await;
        };
        if tokio::time::timeout(grace, drain).await.is_err() {
            tracing::warn!(parent: &self.span, "stopping with work still in flight");
        }
        self.halt();
    }

    /// Cancels all calls and lets go of the watches and ports. Only `state` stays for the next revision.
    pub(crate) fn halt(&mut self) {
        self.belongings.listeners.halt();
        self.slot.current.write().take();
        self.controllers.clear();
        self.mailbox = Mailbox::new();
        self.router = router::start(self.slot.clone(), self.mailbox.clone());
        if self.running.take().is_some() {
            tracing::info!(parent: &self.span, "plugin stopped");
        }
    }

    /// Like [`Self::halt`], for when another host takes over, and what this one remembers goes stale.
    pub(crate) fn reset(&mut self) {
        self.halt();
        self.belongings = new_belongings(&self.slot, &self.span, &self.log);
    }

    /// The controllers of a revision: those of the last one where they fit, so that their queues go on.
    /// One that is now responsible for fewer objects starts afresh, or it would retry the others.
    fn controllers_for(&self, revision: &Revision, watches: &[Vec<Declared>]) -> Vec<Arc<Controller>> {
        let current = self.slot.current.read().clone();
        let controllers = revision.manifest.controllers.iter().zip(watches).map(|(declared, watches)| {
            let name = declared.name.as_str();
            let is_covered = |before: &Arc<Watch>| {
                let mut primaries = watches.iter().filter(|now| now.is_primary).map(|now| &now.watch);
                primaries.any(|now| now.topic() == before.topic() && now.scope().query.includes(&before.scope().query))
            };
            let still_covers = |old: &Route| {
                old.primary.0.iter().all(is_covered)
                    && declared.primary.filters.iter().all(|filter| old.filters.contains(filter))
            };
            let fits = |old: &&Arc<Controller>| {
                *old.name == *name
                    && current.as_ref().and_then(|wired| wired.primary_of(&old.inbox)).is_some_and(still_covers)
            };
            let kept = self.controllers.iter().find(fits).cloned();
            let metrics = || self.host.0.metrics.controller(self.name(), name);
            kept.unwrap_or_else(|| Arc::new(Controller::start(self.slot.clone(), name, metrics())))
        });
        controllers.collect()
    }

    fn wire(&self, candidate: &Candidate, controllers: &[Arc<Controller>]) -> Wired {
        let Revision { module, config, namespace, manifest, grants } = candidate.revision.clone();
        let watches = &candidate.watches;
        let watched =
            |Declared { spec, watch, .. }: &Declared| Watched { watch: watch.clone(), tracks_reads: spec.track_reads };
        let context = Context {
            plugin: self.name().to_owned(),
            config: config.to_string().into_bytes(),
            namespace,
            home: candidate.home.clone(),
            grants,
            watches: watches.iter().flatten().map(watched).collect(),
            metrics: manifest.metrics.iter().map(|metric| self.host.0.metrics.declare(self.name(), metric)).collect(),
            belongings: self.belongings.clone(),
            manifest,
        };
        let inboxes: Vec<_> = controllers.iter().map(|controller| controller.inbox.clone()).collect();
        Wired::new(module, Arc::new(context), watches, &inboxes, &self.mailbox)
    }

    /// Calls `start`, and returns with all other calls still held.
    async fn start(&self, wired: &Wired) -> Result<OwnedSemaphorePermit, Setback> {
        let alone = self.slot.alone().await;
        let trial = self.belongings.listeners.on_trial();
        let (call, began) = (Call::new(wired.context.clone(), Purpose::Start), Instant::now());
        let failed = |error: &str| format!("its `start` failed: {}", error_text(error));
        let message = match wired.module.start(call, &wired.context.manifest.limits).await {
            Ok(Ok(())) => {
                trial.pass();
                return Ok(alone);
            }
            Ok(Err(Failure::Terminal(error))) => return Err(Setback::lasting(Cause::StartFailed, failed(&error))),
            Ok(Err(Failure::Retry(error))) => failed(&error),
            Err(fault) => failed(&fault.to_string()),
        };
        // However slowly it fails, the running revision gets most of the time.
        let first = START_RETRY.first.max(began.elapsed() * 4);
        Err(Setback::passing(Cause::StartFailed, Backoff { first, longest: START_RETRY.longest.max(first) }, message))
    }

    /// Never waits, so a swap happens whole or not at all.
    fn flip(&mut self, wired: Arc<Wired>, controllers: Vec<Arc<Controller>>) {
        let message = if self.running.is_some() { "plugin swapped" } else { "plugin started" };
        self.slot.swaps.fetch_add(self.running.is_some().into(), Ordering::Relaxed);
        self.belongings.listeners.confine(wired.context.listen_permit());
        self.slot.current.write().replace(wired.clone());
        // The new routes open before the old ones close, so no event falls between them.
        self.running = Some(wired.run());
        tracing::info!(digest = wired.module.digest(), version = version_of(&wired.module), "{message}");
        for (controller, declared) in controllers.iter().zip(&wired.context.manifest.controllers) {
            controller.metrics.max_workers.set(declared.workers as i64);
            controller.inbox.queue.set_workers(declared.workers);
        }
        drop(self.mailbox.queue.restart());
        self.controllers = controllers;
    }
}

fn new_belongings(slot: &Arc<Slot>, span: &Span, log: &Arc<PluginLog>) -> Arc<Belongings> {
    Arc::new(span.in_scope(|| Belongings::new(&slot.plugin, log.clone(), Requests::new(slot))))
}

impl Drop for Plugin {
    fn drop(&mut self) {
        self.belongings.listeners.halt();
        self.host.0.names.lock().remove(self.name());
    }
}
