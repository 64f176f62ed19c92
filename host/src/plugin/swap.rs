//! A plugin's life: its first revision, each swap, and its end.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail};
use tokio::{sync::OwnedSemaphorePermit, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, Span};

use super::{
    Host, Revision,
    controller::{Controller, error_text},
    router,
    running::{Running, Slot, Wired},
    watches::{self, Declared, Waiting},
};
use crate::{
    capabilities::{Belongings, Call, Context, Purpose, Watched},
    pace::Backoff,
    route::{Mailbox, Route},
    sandbox::Failure,
};

/// Slower than a reconcile's, because each try holds up the revision that is still running.
const START_RETRY: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(300) };

/// A named place in a [`Host`] where one revision at a time runs. Its watches, queues and state
/// last from one revision to the next. Dropping it stops the plugin at once.
pub struct Plugin {
    host: Host,
    span: Span,
    slot: Arc<Slot>,
    belongings: Arc<Belongings>,
    mailbox: Arc<Mailbox>,
    controllers: Vec<Arc<Controller>>,
    running: Option<Running>,
    _router: AbortOnDropHandle<()>,
}

impl Plugin {
    pub(super) fn new(host: Host, name: &str) -> Self {
        let span = tracing::error_span!(parent: None, "plugin", plugin = name);
        let slot = Arc::new(Slot::new(name, host.sandbox().slots_per_plugin()));
        let (belongings, mailbox) = (Arc::new(span.in_scope(Belongings::new)), Mailbox::new());
        let router = router::start(slot.clone(), mailbox.clone());
        Self { host, span, slot, belongings, mailbox, controllers: Vec::new(), running: None, _router: router }
    }

    /// The name that it was given.
    pub fn name(&self) -> &str {
        &self.slot.plugin
    }

    /// The span that puts the plugin's name on a log line.
    pub(crate) fn span(&self) -> Span {
        self.span.clone()
    }

    /// Makes `revision` the one that runs, and then has it reconcile every key.
    ///
    /// This waits, logging why, for as long as a watch can't sync or `start` asks to be retried.
    /// Until it returns `Ok` the previous revision keeps running, and dropping the future calls the
    /// swap off.
    pub async fn swap(&mut self, revision: Revision) -> Result<()> {
        let span = self.span();
        let swap = async {
            let mut waiting = Waiting::default();
            let watches = watches::open(&self.host.0, &revision, &mut waiting).await?;
            let controllers = self.controllers_for(&revision, &watches);
            let wired = Arc::new(self.wire(revision, &watches, &controllers)?);

            let is_kept = |old: &Arc<Controller>| controllers.iter().any(|new| Arc::ptr_eq(old, new));
            let _alone = if wired.context.manifest.start.unwrap_or(wired.module.exports_start()) {
                Some(self.start(&wired, &mut waiting).await?)
            } else if !self.controllers.iter().all(is_kept) {
                // A replaced controller has a new queue, which knows nothing of keys that still run.
                Some(self.slot.alone().await)
            } else {
                None
            };
            self.flip(wired, controllers);
            Ok(())
        };
        swap.instrument(span).await
    }

    /// Lets calls in flight finish and Events be sent, for at most `grace`, and stops the plugin.
    pub async fn stop(mut self, grace: Duration) {
        self.running = None;
        let drain = async {
            let alone = self.slot.alone().await;
            self.slot.current.write().take();
            drop(alone);
            self.belongings.recorder.flush().await;
        };
        if tokio::time::timeout(grace, drain).await.is_err() {
            tracing::warn!(parent: &self.span, "stopping with work still in flight");
        }
    }

    /// The controllers of a revision: those of the last one where they fit, so that their queues go on.
    /// One that is now responsible for fewer objects starts afresh, or it would retry the others.
    fn controllers_for(&self, revision: &Revision, watches: &[Vec<Declared>]) -> Vec<Arc<Controller>> {
        let current = self.slot.current.read().clone();
        let controllers = revision.manifest.controllers.iter().zip(watches).map(|(declared, watches)| {
            let (name, Declared { spec, watch }) = (declared.name.as_str(), &watches[0]);
            let still_covers = |old: &Route| {
                let (before, now) = (&old.watch.scope().query, &watch.scope().query);
                old.watch.topic() == watch.topic()
                    && now.includes(before)
                    && spec.filters.iter().all(|filter| old.filters.contains(filter))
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

    fn wire(&self, revision: Revision, watches: &[Vec<Declared>], controllers: &[Arc<Controller>]) -> Result<Wired> {
        let Revision { module, config, namespace, manifest, grants } = revision;
        let watched =
            |Declared { spec, watch }: &Declared| Watched { watch: watch.clone(), tracks_reads: spec.track_reads };
        let context = Context {
            plugin: self.name().to_owned(),
            config: serde_json::to_vec(&config)?,
            namespace,
            home: self.host.home().clone(),
            grants,
            watches: watches.iter().flatten().map(watched).collect(),
            metrics: manifest
                .metrics
                .iter()
                .map(|metric| self.host.0.metrics.declare(self.name(), metric))
                .collect::<Result<_>>()?,
            belongings: self.belongings.clone(),
            manifest,
        };
        let inboxes: Vec<_> = controllers.iter().map(|controller| controller.inbox.clone()).collect();
        Ok(Wired::new(module, Arc::new(context), watches, &inboxes, &self.mailbox))
    }

    /// Calls `start` until it succeeds, and returns with all other calls still held.
    async fn start(&self, wired: &Wired, waiting: &mut Waiting) -> Result<OwnedSemaphorePermit> {
        let mut failures = 0_u32;
        loop {
            let alone = self.slot.alone().await;
            let (call, began) = (Call::new(wired.context.clone(), Purpose::Start), Instant::now());
            let error = match wired.module.start(call, &wired.context.manifest.limits).await {
                Ok(Ok(())) => return Ok(alone),
                Ok(Err(Failure::Terminal(error))) => bail!("its `start` failed: {}", error_text(&error)),
                Ok(Err(Failure::Retry(error))) => error_text(&error),
                Err(fault) => fault.to_string(),
            };
            drop(alone);
            waiting.because(format!("its `start` failed: {error}"));
            // However slowly it fails, the running revision gets most of the time.
            tokio::time::sleep(START_RETRY.delay(failures).max(began.elapsed() * 4)).await;
            failures = failures.saturating_add(1);
        }
    }

    /// Never waits, so a swap happens whole or not at all.
    fn flip(&mut self, wired: Arc<Wired>, controllers: Vec<Arc<Controller>>) {
        let message = if self.running.is_some() { "plugin swapped" } else { "plugin started" };
        self.slot.current.write().replace(wired.clone());
        // The new routes open before the old ones close, so no event falls between them.
        self.running = Some(wired.run());
        tracing::info!(digest = wired.module.digest(), version = error_text(&wired.module.info().version), "{message}");
        for (controller, declared) in controllers.iter().zip(&wired.context.manifest.controllers) {
            controller.metrics.max_workers.set(declared.workers as i64);
            controller.inbox.queue.set_workers(declared.workers);
        }
        drop(self.mailbox.queue.restart());
        self.controllers = controllers;
    }
}

impl Drop for Plugin {
    fn drop(&mut self) {
        self.host.0.names.lock().remove(self.name());
    }
}
