//! The host's side of one call into a plugin.
//!
//! Each import that reaches outside the call becomes a [`HostRequest`]. Settings, logs, metrics, clocks and random
//! numbers do not. A request passes through a stack of layers as in tower, and the kinds of call differ only in their
//! stacks:
//!
//! ```text
//! live:     ReportWarnings ─▶ Record ─▶ Authorize ─▶ Live
//! rollout:  ReportWarnings ─▶ Record ─▶ Authorize ─▶ Guarded
//! dry run:  Simulate ─▶ ReportWarnings ─▶ Record ─▶ ShareResponses ─▶ Authorize ─▶ DryRun
//! replay:   Replay
//! ```

mod context;
mod layers;
mod memory;
mod replay;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use async_trait::async_trait;
use futures::future::BoxFuture;
use kubegraft_api::{
    interface::{GoDuration, Limits},
    model::{Event, Key, clip},
};
use kubegraft_common::memory::Claim;
use kubegraft_informer::{client::FailedRequests, route::ReadTracker};
use kubegraft_sandbox::{
    CallHost, Fault, Log, Module, RecordedEnv, Returned,
    bindings::{reconciler::Outcome, types::Failure},
};
use wasmtime_wasi_http::{RequestOptions, WasiBody};

pub(crate) use self::{
    context::{CallContext, PluginResources, Purpose, Quota, RevisionContext, RevisionWatch, Settings},
    memory::{MEMORY_METRICS, collect_body, current_claim, fit_into_budget},
    replay::Replay,
};
use self::{
    layers::{Authorize, DryRun, Live, Record, Simulate},
    memory::CallMemory,
    replay::ShareResponses,
};
use crate::{
    capabilities::{
        HostRequest,
        kube::ReportWarnings,
        manager::Controllers,
        network::{self, HttpLimits},
    },
    journal::{Blob, CallResult, Change, HostResponse, Journal, JournalContents, Review, Step, Subject, Success},
};

/// A layer, or the backend at the end of the stack.
#[async_trait]
pub trait Service: Send + Sync {
    /// An error that the plugin should see is a response. A [`Stop`] ends the call.
    async fn call(&self, request: &HostRequest) -> Result<HostResponse, Stop>;
}

/// Why a layer ended a call.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Stop {
    #[error("it needs the result of this, which was withheld: {0}")]
    Withheld(String),
    #[error("this depends on a write that was only a dry run: {0}")]
    NeedsEarlierWrite(String),
    #[error("its writes are too large or too deeply nested to follow, from this one on: {0}")]
    TooLarge(String),
    #[error("it made a call that the trace does not have there")]
    Diverged { request: Box<HostRequest> },
    #[error("the recorded call ended while it waited for: {0}")]
    Unanswered(String),
    #[error("the rollout holds this until it is approved: {0}")]
    Held(String),
    #[error("its revision has been rolled back")]
    RolledBack,
    /// The reconcile runs again at once, with no backoff.
    #[error("it was interrupted")]
    Interrupted,
}

/// One invocation of a plugin's export, with the layers that serve its imports.
pub(crate) struct Call {
    service: Box<dyn Service>,
    pub settings: Arc<Settings>,
    limits: Limits,
    log: Log,
    env: Option<RecordedEnv>,
    /// None in a replay, which reaches nothing.
    context: Option<Arc<CallContext>>,
    is_live: bool,
    /// Whether it is a call of a revision that runs, which may be in `DryRun` mode.
    is_revisions_own: bool,
    pub http_limits: HttpLimits,
    memory: CallMemory,
    /// The first reason stands, and fails every later request.
    stop: OnceLock<Stop>,
}

/// What a call leaves behind.
pub(crate) struct Finished<T> {
    pub returned: Returned<T>,
    pub record: JournalContents,
    /// The write ids of its writes.
    pub written: Vec<u64>,
    /// What a dry run would have changed.
    pub dry_run_changes: Vec<Change>,
    pub stop: Option<Stop>,
}

impl<T: Success> Finished<T> {
    pub fn result(&self) -> CallResult {
        CallResult::of(&self.returned)
    }
}

impl Call {
    /// A call of a revision that runs. It is live unless the plugin is in `DryRun` mode.
    pub fn new(revision: &Arc<RevisionContext>, purpose: Purpose, journal: Journal) -> Self {
        Self::with_live_layers(revision, purpose, journal, Live, false)
    }

    /// The same, with something else than [`Live`] to carry out the requests. That may dry-run another
    /// revision, so the call's claim has room for two instances.
    pub fn with_backend<S: Service + 'static>(
        revision: &Arc<RevisionContext>,
        purpose: Purpose,
        journal: Journal,
        backend: impl FnOnce(Arc<CallContext>) -> S,
    ) -> Self {
        Self::with_live_layers(revision, purpose, journal, backend, true)
    }

    fn with_live_layers<S: Service + 'static>(
        revision: &Arc<RevisionContext>,
        purpose: Purpose,
        journal: Journal,
        backend: impl FnOnce(Arc<CallContext>) -> S,
        asks_old_revision: bool,
    ) -> Self {
        let context = CallContext::new(revision, purpose, journal, Log::default());
        if revision.grants.is_dry_run {
            return Self { is_revisions_own: true, ..Self::with_dry_run_layers(context, Vec::new()) };
        }
        let backend = Authorize(context.clone(), backend(context.clone()));
        let service = ReportWarnings(context.clone(), Record(context.journal.clone(), backend));
        Self { is_live: true, is_revisions_own: true, ..Self::with_service(context, service, asks_old_revision) }
    }

    /// A call that changes nothing and logs nothing. A request that `earlier` has too gets the same response.
    pub fn dry_run(revision: &Arc<RevisionContext>, purpose: Purpose, journal: Journal, earlier: Vec<Step>) -> Self {
        Self::with_dry_run_layers(CallContext::new(revision, purpose, journal, Log::muted()), earlier)
    }

    /// A call that takes every response from a trace.
    pub fn replay(subject: Subject, env: RecordedEnv, responses: Replay) -> Self {
        let Subject { plugin, namespace, config, limits, .. } = subject;
        Self {
            service: Box::new(responses),
            settings: Arc::new(Settings { plugin, namespace, config }),
            limits,
            log: Log::default(),
            env: Some(env),
            memory: CallMemory::for_replay(),
            context: None,
            is_live: false,
            is_revisions_own: false,
            http_limits: HttpLimits::default(),
            stop: OnceLock::new(),
        }
    }

    fn with_dry_run_layers(context: Arc<CallContext>, earlier: Vec<Step>) -> Self {
        let backend = ShareResponses::new(earlier, Authorize(context.clone(), DryRun(context.clone())));
        let recorded = ReportWarnings(context.clone(), Record(context.journal.clone(), backend));
        Self::with_service(context.clone(), Simulate(context, recorded), false)
    }

    fn with_service(context: Arc<CallContext>, service: impl Service + 'static, asks_old_revision: bool) -> Self {
        Self {
            service: Box::new(service),
            settings: context.revision.settings.clone(),
            limits: context.revision.manifest.limits,
            log: context.log.clone(),
            env: context.journal.env(),
            memory: CallMemory::new(&context, asks_old_revision),
            context: Some(context),
            is_live: false,
            is_revisions_own: false,
            http_limits: HttpLimits::default(),
            stop: OnceLock::new(),
        }
    }

    /// Once the call has ended, this tells whether it met an outage of an API server.
    pub fn failed_requests(&self) -> FailedRequests {
        self.context.as_ref().map(|context| context.states.kube.failed_requests.clone()).unwrap_or_default()
    }

    /// Puts one more layer on top of the stack.
    pub fn layer(self, layer: impl FnOnce(Box<dyn Service>) -> Box<dyn Service>) -> Self {
        Self { service: layer(self.service), ..self }
    }

    /// Tracks what the call reads, so that a later change to it queues the key again.
    pub fn track_reads(self, tracker: ReadTracker) -> Self {
        if let Some(context) = &self.context {
            *context.tracker.lock() = Some(tracker);
        }
        self
    }

    pub async fn reconcile(self, module: &Module, controller: &str, key: &Key) -> Finished<Outcome> {
        let call = Arc::new(self);
        let mut finished = call.finish(module.reconcile(call.clone(), &call.limits, controller, key).await);
        if matches!(finished.stop, Some(Stop::Interrupted)) {
            finished.returned = Ok(Ok(Outcome::RequeueAfterMs(1)));
        }
        finished
    }

    /// Leaves the call no more than this much wall time.
    pub fn within(mut self, timeout: Duration) -> Self {
        self.limits.timeout = self.limits.timeout.min(GoDuration(timeout));
        self
    }

    /// Calls a webhook. It returns one verdict, or each converted object.
    pub async fn review(self, module: &Module, review: &Review) -> Finished<Vec<Blob>> {
        let call = Arc::new(self);
        let returned = match review {
            Review::Admit { webhook, request } => {
                let admitted = module.admit(call.clone(), &call.limits, webhook, &request.to_vec()).await;
                admitted.map(|admitted| admitted.map(|verdict| vec![verdict]))
            }
            Review::Convert { api_version, objects } => {
                let objects = Vec::from_iter(objects.iter().map(|object| object.to_vec()));
                module.convert(call.clone(), &call.limits, &objects, api_version).await
            }
        };
        call.finish(returned.map(|returned| returned.map(|all| all.into_iter().map(Blob::from).collect())))
    }

    /// Starts an instance, and calls no export.
    pub async fn prepare_admission(self, module: &Module) {
        let call = Arc::new(self);
        module.prepare_admission(call.clone(), &call.limits).await;
    }

    pub async fn start(self, module: &Module) -> Finished<()> {
        let call = Arc::new(self);
        call.finish(module.start(call.clone(), &call.limits).await)
    }

    pub async fn route(self, module: &Module, watch: &str, event: &Event) -> Finished<Vec<Key>> {
        let call = Arc::new(self);
        call.finish(module.route(call.clone(), &call.limits, watch, event).await)
    }

    fn finish<T>(&self, mut returned: Returned<T>) -> Finished<T> {
        let stop = self.stop.get().cloned();
        let Some(context) = &self.context else {
            let record = JournalContents::default();
            return Finished { returned, record, written: Vec::new(), dry_run_changes: Vec::new(), stop };
        };
        context.report_unstored_statuses();
        if let Some(tracker) = context.tracker.lock().take().filter(|_| matches!(returned, Ok(Ok(_)))) {
            tracker.succeeded();
        }
        let (written, dry_run_changes) = context.states.kube.take_changes();
        let record = context.journal.close();
        if let Ok(Err(Failure::Retry(error) | Failure::Terminal(error))) | Err(Fault::Trap { cause: error, .. }) =
            &mut returned
        {
            record.hide_overflow(error);
        }
        Finished { returned, record, written, dry_run_changes, stop }
    }

    /// Passes a request down the stack. Every import that reaches outside the call comes through here.
    pub async fn send(&self, request: &HostRequest) -> Result<HostResponse, Stop> {
        if let Some(stop) = self.stop.get() {
            return Err(stop.clone());
        }
        if let Some(context) = &self.context {
            self.memory.before(context, request).await;
        }
        let response = self.memory.claim.scope(self.service.call(request)).await.map_err(|reason| self.stop(reason))?;
        if let Some(context) = &self.context {
            self.memory.after(context, request, &response).await;
        }
        Ok(response)
    }

    /// Ends once the call has waited this long for memory.
    pub fn until_starved(&self, limit: Duration) -> impl Future<Output = ()> + use<> {
        let claim = self.memory.claim.clone();
        async move {
            while let Some(rest) = limit.checked_sub(claim.waited()).filter(|rest| !rest.is_zero()) {
                tokio::time::sleep(rest).await;
            }
        }
    }

    pub fn stop(&self, reason: Stop) -> Stop {
        self.stop.get_or_init(|| reason).clone()
    }

    /// Whether the call is live, and is not being recorded to be run again.
    pub fn is_live_and_untraced(&self) -> bool {
        self.is_live && self.env.is_none()
    }

    /// The controllers to whose queues and watches the call may add.
    pub fn controllers(&self) -> Option<Arc<dyn Controllers>> {
        self.context.as_ref().filter(|_| self.is_revisions_own)?.revision.controllers.get()?.upgrade()
    }

    pub fn live_revision(&self) -> Option<&RevisionContext> {
        self.context.as_ref().filter(|_| self.is_live).map(|context| &*context.revision)
    }

    /// A wrong measurement is logged and dropped, as it is no reason to fail a reconcile.
    pub fn measure(&self, name: &str, labels: &[(String, String)], value: f64) {
        let Some(context) = self.context.as_ref().filter(|_| self.is_live) else { return };
        let measured = match context.revision.metrics.iter().find(|declared| declared.metric.name == name) {
            Some(declared) => declared.measure(labels, value),
            None => Err(anyhow::anyhow!("add it to `metrics` in the manifest")),
        };
        if let Err(error) = measured {
            self.log.warn(&format!("dropped a measurement of {:?}: {error}", clip(name, 100)));
        }
    }
}

impl CallHost for Call {
    fn log(&self) -> &Log {
        &self.log
    }

    fn recorded_env(&self) -> Option<&RecordedEnv> {
        self.env.as_ref()
    }

    fn claim(&self) -> &Claim {
        &self.memory.claim
    }

    fn note_cpu_time(&self, used: Duration) {
        if let Some(context) = &self.context {
            context.revision.resources.count_cpu_time(used);
        }
    }

    /// A reused instance has memory that no trace records, and a dry run must not change it.
    fn may_share_instance(&self) -> bool {
        self.is_live_and_untraced()
    }

    fn is_revisions_own(&self) -> bool {
        self.is_revisions_own
    }

    fn is_webhook(&self) -> bool {
        self.context.as_ref().is_some_and(|context| context.purpose == Purpose::Webhook)
    }

    fn holds_connections(&self) -> bool {
        self.http_limits.has_open_requests() || self.context.as_ref().is_some_and(|it| it.states.kube.has_connected())
    }

    fn stop_reason(&self) -> Option<String> {
        self.stop.get().map(Stop::to_string)
    }

    fn send_http(
        self: Arc<Self>,
        request: http::Request<WasiBody>,
        options: RequestOptions,
    ) -> BoxFuture<'static, Result<http::Response<WasiBody>, wasmtime_wasi_http::Error>> {
        let claim = self.memory.claim.clone();
        Box::pin(claim.scope(network::handle(self, request, options)))
    }
}
