//! A plugin's life: its first revision, each swap, and its end.

mod candidate;
mod discovery;
mod lease;
mod review;
mod rollout;

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anyhow::{Result, ensure};
use kubegraft_api::model::Key;
use kubegraft_common::rate_limit::Backoff;
use kubegraft_informer::route::{Route, RouterQueue};
use kubegraft_telemetry::PluginLog;
use tokio::{sync::OwnedSemaphorePermit, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, Span};

pub use self::candidate::Candidate;
use super::{
    Host, PluginState, check_plugin_name,
    revision::{ActivationError, ActivationRetries, ActiveRevision, Cause, DeclaredWatch, Revision, RevisionTasks},
    rollout::{Analysis, Export, Rollout},
    work::{Controller, RequestHandler, router},
};
use crate::{
    call::{Call, Finished, PluginResources, Purpose, Stop},
    journal::{CallResult, Effects, Journal},
};

/// This is slower than a reconcile's backoff, because each try holds up the revision that is still running.
const START_RETRY: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(300) };

/// The revision that runs is paused meanwhile, so after this long it gets its turn again.
const START_WAITS_FOR_MEMORY: Duration = Duration::from_secs(2);

/// A named place in a [`Host`] where one revision at a time runs. Its watches, queues, state and
/// listeners last from one revision to the next. Dropping it stops the plugin at once.
pub struct Plugin {
    host: Host,
    span: Span,
    state: Arc<PluginState>,
    resources: Arc<PluginResources>,
    router_queue: Arc<RouterQueue>,
    controllers: Vec<Arc<Controller>>,
    running: Option<RevisionTasks>,
    canary: Option<rollout::Canary>,
    /// The task that puts back what a rolled-back revision has changed.
    restore: Option<AbortOnDropHandle<()>>,
    /// Whether the resources are those of a dry run.
    is_dry_run: bool,
    router: AbortOnDropHandle<()>,
}

/// While this holds a permit, none of the plugin's calls can begin.
pub type CallsPaused = Option<OwnedSemaphorePermit>;

/// A revision whose `start` has passed, and that only needs to be given keys.
struct StartedRevision {
    revision: Arc<ActiveRevision>,
    controllers: Vec<Arc<Controller>>,
    paused: CallsPaused,
}

impl Host {
    /// Adds a plugin, which does nothing until it is given a revision. The name appears in logs,
    /// metrics and Events, and is the plugin's field manager.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn plugin(&self, name: &str) -> Result<Plugin> {
        check_plugin_name(name)?;
        let mut states = self.0.states.lock();
        ensure!(!states.contains_key(name), "two plugins are named {name:?}; rename one");
        let state = Arc::new(PluginState::new(name, self, self.0.selections.clone()));
        states.insert(name.to_owned(), Arc::downgrade(&state));
        self.0.selections.add(name);
        let span = tracing::error_span!(parent: None, "plugin", plugin = name);
        self.0.metrics.observe(&state);
        let resources = new_resources(&state, &span);
        let router_queue = RouterQueue::for_plugin(name);
        let router = router::start(state.clone(), router_queue.clone());
        Ok(Plugin {
            host: self.clone(),
            span,
            state,
            resources,
            router_queue,
            controllers: Vec::new(),
            running: None,
            canary: None,
            restore: None,
            is_dry_run: false,
            router,
        })
    }
}

impl Plugin {
    /// The name that it was given.
    pub fn name(&self) -> &str {
        &self.state.plugin
    }

    /// The span that puts the plugin's name on a log line.
    #[doc(hidden)]
    pub fn span(&self) -> Span {
        self.span.clone()
    }

    #[doc(hidden)]
    pub fn log(&self) -> &Arc<PluginLog> {
        &self.state.log
    }

    #[doc(hidden)]
    pub fn state(&self) -> &Arc<PluginState> {
        &self.state
    }

    /// The digest of the module that runs.
    #[doc(hidden)]
    pub fn running_digest(&self) -> Option<String> {
        self.state.current.read().as_ref().map(|revision| revision.module.digest().to_owned())
    }

    /// Makes `revision` the one that runs, and then has it reconcile every key. It gets them all at once, and is never
    /// rolled back.
    ///
    /// This waits, logging why, for as long as a watch can't sync or `start` asks to be retried.
    /// Until it returns `Ok` the previous revision keeps running, and dropping the future calls the
    /// swap off.
    pub async fn swap(&mut self, revision: Revision) -> Result<()> {
        let span = self.span();
        let swap = async {
            let mut candidate = Candidate::new(&self.host, self.name(), revision)?;
            let mut recoveries = kubegraft_informer::client::Recoveries::default();
            recoveries.follow(candidate.clients());
            let mut retries = ActivationRetries::default();
            loop {
                match self.activate(&mut candidate).await {
                    Err(error) if !error.is_permanent() => {
                        retries.report(&error, self.running_digest().as_deref());
                        retries.wait(&error, &mut recoveries).await;
                    }
                    ended => return Ok(ended.map(drop)?),
                }
            }
        };
        swap.instrument(span).await
    }

    /// One attempt at a [swap](Self::swap). It ends any rollout analysis.
    #[doc(hidden)]
    pub async fn activate(&mut self, candidate: &mut Candidate) -> Result<CallsPaused, ActivationError> {
        let StartedRevision { revision, controllers, paused } = self.start_revision(candidate, None, None).await?;
        self.switch_to(revision, controllers, None, ActiveRevision::run);
        Ok(paused)
    }

    async fn start_revision(
        &mut self,
        candidate: &mut Candidate,
        paused: CallsPaused,
        rollout: Option<&Arc<Rollout>>,
    ) -> Result<StartedRevision, ActivationError> {
        candidate.prepare().await?;
        self.check_keeps_tenants(candidate).await?;
        Box::pin(candidate.check_lease_is_free()).await?;
        // A live revision must not inherit the state of a dry run, nor the other way round.
        if std::mem::replace(&mut self.is_dry_run, candidate.revision.grants.is_dry_run) != self.is_dry_run {
            self.reset();
        }
        let controllers = self.controllers_for(&candidate.revision, &candidate.watches);
        let queues: Vec<_> = controllers.iter().map(|controller| controller.queue.clone()).collect();
        let module = candidate.revision.module.clone();
        let context = candidate.context(self.name(), self.resources.clone());
        let revision =
            ActiveRevision::new(module, context, &candidate.watches, &queues, &self.router_queue, &self.host.0.cache);

        let has_start = revision.has_start();
        let paused = match paused {
            None if has_start || self.running.is_none() || !self.keeps_all_controllers(&controllers) => {
                Some(self.state.limiter.pause_when_quiet().await)
            }
            paused => paused,
        };
        if has_start {
            self.start(&revision, rollout).await?;
        }
        Ok(StartedRevision { revision, controllers, paused })
    }

    /// A revision that lacks its rights in a namespace must not take over from one that serves it.
    async fn check_keeps_tenants(&self, candidate: &Candidate) -> Result<(), ActivationError> {
        let running = self.state.current.read().as_ref().and_then(|revision| revision.context.tenants.clone());
        let Some((old, new)) = running.zip(candidate.tenants.as_ref()) else { return Ok(()) };
        for namespace in new.denied() {
            if old.confirm(&namespace).await.map_err(review::unanswered)?
                && let Some(refusal) = new.refusal_in(&namespace)
            {
                return Err(ActivationError::retry_soon(Cause::MissingRights, refusal));
            }
        }
        Ok(())
    }

    /// Whether every controller that runs is among these. If not, the calls in flight must end first, since a
    /// new queue knows nothing of the keys that a replaced one still runs.
    fn keeps_all_controllers(&self, controllers: &[Arc<Controller>]) -> bool {
        let mut running = self.controllers.iter().chain(self.canary.iter().flat_map(|canary| &canary.controllers));
        running.all(|old| controllers.iter().any(|new| Arc::ptr_eq(old, new)))
    }

    /// Lets calls in flight finish and Events be sent, for at most `grace`, and stops the plugin.
    pub async fn stop(mut self, grace: Duration) {
        self.drain(grace).await;
    }

    /// Like [`Self::stop`], but it can be given another revision.
    #[doc(hidden)]
    pub async fn drain(&mut self, grace: Duration) {
        if self.running.is_some() {
            tracing::info!(parent: &self.span, "plugin is draining");
        }
        let drain = async {
            if let Some(restore) = self.restore.take() {
                let _ = restore.await;
            }
            let paused = self.state.limiter.pause().await;
            self.state.current.write().take();
            drop(paused);
            self.resources.recorder.flush().await;
        };
        if tokio::time::timeout(grace, drain).await.is_err() {
            tracing::warn!(parent: &self.span, "stopping with work still in flight");
        }
        self.halt();
    }

    /// Cancels all calls and lets go of the watches and ports. Only `state` stays for the next revision.
    #[doc(hidden)]
    pub fn halt(&mut self) {
        self.resources.listeners.halt();
        self.state.current.write().take();
        self.end_analysis();
        self.restore = None;
        self.controllers.clear();
        self.router_queue = RouterQueue::for_plugin(&self.state.plugin);
        self.router = router::start(self.state.clone(), self.router_queue.clone());
        if self.running.take().is_some() {
            tracing::info!(parent: &self.span, "plugin stopped");
        }
    }

    /// Like [`Self::halt`], for when another host takes over, and what this one remembers goes stale.
    #[doc(hidden)]
    pub fn reset(&mut self) {
        self.halt();
        self.resources = new_resources(&self.state, &self.span);
    }

    /// The controllers of a revision: those of the last one where they fit, so that their queues go on.
    /// One that is now responsible for fewer objects starts afresh, or it would retry the others. So does
    /// one with other filters, or in a canary each revision would get the keys that only the other lets in.
    fn controllers_for(&self, revision: &Revision, watches: &[Vec<DeclaredWatch>]) -> Vec<Arc<Controller>> {
        let current = self.state.current.read().clone();
        let controllers = revision.manifest.controllers.iter().zip(watches).map(|(declared, watches)| {
            let name = declared.name.as_str();
            let now = &watches[0].watch;
            let still_covers = |old: &Route| {
                now.kind_id() == old.watch.kind_id()
                    && now.scope().query.includes(&old.watch.scope().query)
                    && declared.primary.filters == old.filters
            };
            let fits = |old: &&Arc<Controller>| {
                *old.name == *name
                    && current.as_ref().and_then(|revision| revision.primary_of(&old.queue)).is_some_and(still_covers)
            };
            let kept = self.controllers.iter().find(fits).cloned();
            let metrics = || self.host.0.metrics.controller(self.name(), name);
            kept.unwrap_or_else(|| Arc::new(Controller::start(self.state.clone(), name, metrics())))
        });
        controllers.collect()
    }

    /// Calls `start`. All other calls must be paused.
    async fn start(&self, revision: &ActiveRevision, rollout: Option<&Arc<Rollout>>) -> Result<(), ActivationError> {
        let listeners = self.resources.listeners.begin_transaction();
        let began = Instant::now();
        let call = match rollout {
            Some(rollout) => rollout.call(&revision.context, Export::Start, None, Journal::default()),
            None => Call::new(&revision.context, Purpose::Start, Journal::default()),
        };
        let starved = call.until_starved(START_WAITS_FOR_MEMORY);
        let Finished { returned, record, dry_run_changes, stop, .. } = tokio::select! {
            finished = call.start(&revision.module) => finished,
            () = starved, if self.running.is_some() => {
                let retry = Backoff { first: START_WAITS_FOR_MEMORY * 4, ..START_RETRY };
                let message = "the host has no memory to spare for its `start`; see kubegraft_memory_bytes for who uses it";
                return Err(ActivationError::transient(Cause::StartFailed, retry, message));
            }
        };
        if let Some(Stop::Held(delete)) = stop {
            let message = format!("its `start` would {delete}, which the old revision's would not");
            return Err(ActivationError::permanent(Cause::DeletesHeld, message));
        }
        let mut result = CallResult::of(&returned);
        let met_outage = record.met_outage();
        let redactor = &mut self.state.redactor(revision, &record.steps);
        redactor.result(&mut result);
        if revision.context.grants.is_dry_run {
            let effects = Effects { changes: dry_run_changes, steps: record.steps, results: vec![result.clone()] };
            revision.dry_run_diffs.note(&"".into(), &Key::new(None, "`start`"), &effects, redactor);
        }
        let Some(message) = result.error().map(|error| format!("its `start` failed: {error}")) else {
            listeners.commit();
            return Ok(());
        };
        let is_terminal = matches!(result, CallResult::Terminal(_));
        let is_severe = !met_outage && !matches!(result, CallResult::Failed(_));
        if is_severe && rollout.is_some_and(|rollout| rollout.start_failed(is_terminal)) {
            return Err(ActivationError::permanent(Cause::RolledBack, message));
        }
        if is_terminal {
            return Err(ActivationError::permanent(Cause::StartFailed, message));
        }
        // However slowly it fails, the running revision gets most of the time.
        let first = START_RETRY.first.max(began.elapsed() * 4);
        let retry = Backoff { first, longest: START_RETRY.longest.max(first) };
        Err(ActivationError::transient(Cause::StartFailed, retry, message))
    }

    /// `run` opens the revision's routes. This never waits, so a swap happens whole or not at all.
    fn switch_to(
        &mut self,
        revision: Arc<ActiveRevision>,
        controllers: Vec<Arc<Controller>>,
        analysis: Option<Arc<Analysis>>,
        run: impl FnOnce(&Arc<ActiveRevision>) -> RevisionTasks,
    ) {
        let message = if self.running.is_some() { "plugin swapped" } else { "plugin started" };
        self.state.swaps.fetch_add(self.running.is_some().into(), Ordering::Relaxed);
        self.resources.listeners.confine(revision.context.allowed_ports());
        self.state.current.write().replace(revision.clone());
        // This comes before every key is queued, or an earlier canary could take some in this revision's place.
        *self.state.analysis.write() = analysis;
        self.state.publish_selection();
        // The new routes open before the old ones close, so no event falls between them.
        self.running = Some(run(&revision));
        tracing::info!(digest = revision.module.digest(), version = revision.module.version(), "{message}");
        drop(self.router_queue.workqueue.requeue_all());
        self.controllers = controllers;
        self.canary = None;
        self.set_workers();
        self.resume_restore();
    }

    /// Gives each controller the workers that the current revision asks for.
    fn set_workers(&self) {
        let Some(revision) = self.state.current.read().clone() else { return };
        for (controller, declared) in self.controllers.iter().zip(&revision.context.manifest.controllers) {
            controller.metrics.max_workers.set(declared.workers as i64);
            controller.queue.workqueue.set_workers(declared.workers);
        }
    }
}

pub(super) fn new_resources(state: &Arc<PluginState>, span: &Span) -> Arc<PluginResources> {
    let handler = RequestHandler::new(state);
    Arc::new(span.in_scope(|| PluginResources::new(&state.plugin, state.log.clone(), state.cpu_nanos.clone(), handler)))
}

impl Drop for Plugin {
    fn drop(&mut self) {
        self.resources.listeners.halt();
        self.host.0.states.lock().remove(self.name());
        self.host.0.selections.remove(self.name());
        self.host.0.records.history.forget(self.name());
    }
}
