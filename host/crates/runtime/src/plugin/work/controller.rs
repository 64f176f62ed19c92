//! One reconcile loop: takes keys from its queue and calls the current revision.

use std::{sync::Arc, time::Duration};

use kubegraft_api::{
    interface::GoDuration,
    model::{Key, Severity},
};
use kubegraft_informer::{
    client::{FailedRequests, Outage},
    queue::{Outcome, WorkItem},
    route::{ControllerQueue, ReadTracker, Route, WakeReason},
};
use kubegraft_sandbox::{Fault, bindings::reconciler};
use kubegraft_telemetry::{ControllerMetrics, ReconcileResult};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{dispatch, finish, record::Reconciled, span::ReconcileSpan};
use crate::{
    call::{Call, Finished, Purpose, RevisionContext, Stop},
    capabilities::events::Report,
    journal::CallResult,
    plugin::{
        PluginState,
        revision::{ActiveRevision, Failure, object_version_of},
        rollout::{Analysis, Export},
        selection::{Assignment, Decision},
    },
};

const LOOK_AT_BACKLOG_EVERY: Duration = Duration::from_millis(20);

/// A queue and its workers. It lasts for as long as revisions declare a controller of this name for the same objects.
pub(in crate::plugin) struct Controller {
    pub name: Arc<str>,
    pub queue: Arc<ControllerQueue>,
    pub metrics: Arc<ControllerMetrics>,
    _dispatcher: AbortOnDropHandle<()>,
}

impl Controller {
    /// The controller has no workers until its queue is told how many.
    pub fn start(state: Arc<PluginState>, name: &str, metrics: Arc<ControllerMetrics>) -> Self {
        let queue = ControllerQueue::new(metrics.queue.clone());
        let worker = Arc::new(Worker { state, name: name.into(), queue: queue.clone(), metrics: metrics.clone() });
        let dispatcher = dispatch(queue.workqueue.clone(), move |item| worker.clone().work(item));
        Self { name: name.into(), queue, metrics, _dispatcher: dispatcher }
    }
}

struct Worker {
    state: Arc<PluginState>,
    name: Arc<str>,
    queue: Arc<ControllerQueue>,
    metrics: Arc<ControllerMetrics>,
}

impl Worker {
    async fn work(self: Arc<Self>, item: WorkItem<Key>) -> Option<Outage> {
        let id = format!("{:016x}", fastrand::u64(..));
        let span = tracing::error_span!(
            "reconcile",
            plugin = &*self.state.plugin,
            controller = &*self.name,
            key = %item.key,
            reconcile_id = id,
        );
        let is_routing =
            |revision: &Arc<ActiveRevision>| revision.backlog_before_reconciles().is_some_and(|it| it.has_backlog());
        while self.state.revisions().iter().any(is_routing) {
            tokio::time::sleep(LOOK_AT_BACKLOG_EVERY).await;
        }
        let taken = Instant::now();
        let woken_by = woken_by(&item, &self.queue.wakes.take(&item.key));
        let Some(assignment) = self.state.assign(&self.queue, &item.key).instrument(span.clone()).await else {
            return finish(item, Outcome::Done, Vec::new(), None);
        };
        let outage = match assignment.revision.primary_of(&self.queue).filter(|_| assignment.decision.is_err()) {
            Some(primary) => primary.watch.client().outage().await,
            None => None,
        };
        let (outcome, changes, outage) = match span.in_scope(|| self.skip(&assignment, &item.key, outage.is_some())) {
            Some(outcome) => (outcome, Vec::new(), outage),
            None => self.reconcile(&assignment, &item, id, woken_by).instrument(span).await,
        };
        self.metrics.queue.worked.observe(taken.elapsed().as_secs_f64());
        assignment.permit.release_and_wait_for_swap().await;
        finish(item, outcome, changes, outage)
    }

    /// Returns the queue's next step for a key that is not to be reconciled now, and None for one that is.
    fn skip(
        &self,
        Assignment { revision, analysis, decision, .. }: &Assignment,
        key: &Key,
        is_in_outage: bool,
    ) -> Option<Outcome> {
        Some(match decision {
            Ok(Decision::Reconcile | Decision::Finalize) => return None,
            Ok(Decision::Wait(delay)) => Outcome::RequeueAfter(*delay),
            Ok(Decision::RollingBack) => Outcome::Requeue,
            Ok(Decision::NotAdmitted) => Outcome::Done,
            Ok(Decision::OtherQueue) => {
                self.queue.reads.forget(key);
                Outcome::Done
            }
            Ok(Decision::NotSelected) => {
                tracing::debug!("not selected");
                revision.health.succeeded(&self.name, key, None);
                analysis.iter().for_each(|analysis| analysis.succeeded(&self.name, key, false));
                self.queue.reads.forget(key);
                Outcome::Done
            }
            Err(_) if is_in_outage => Outcome::Failed,
            Err(error) => {
                tracing::warn!(%error, "cannot tell whether the selector includes this key");
                Outcome::Failed
            }
        })
    }

    /// Returns the queue's next step for the key, the write ids of the writes that were made, and the outage that
    /// kept it from succeeding.
    async fn reconcile(
        &self,
        Assignment { revision, analysis, decision, .. }: &Assignment,
        item: &WorkItem<Key>,
        id: String,
        woken_by: Vec<String>,
    ) -> (Outcome, Vec<u64>, Option<Outage>) {
        let key = &item.key;
        let primary = revision.primary_of(&self.queue).expect("a key is assigned through its primary route");
        let started = Instant::now();
        let export = Export::Reconcile { controller: self.name.clone(), key: key.clone() };
        let (Finished { returned, record, written, dry_run_changes, stop }, failed_requests) =
            self.call(revision, analysis.as_deref().map(|analysis| (analysis, &export)), primary, key, &id).await;
        let took = started.elapsed();
        let result = CallResult::of(&returned);
        let outage = match result {
            CallResult::Requeue | CallResult::Failed(_) | CallResult::Crashed(_) => failed_requests.outage().await,
            _ => None,
        };
        let met_outage = record.met_outage() || outage.is_some();
        // Drop the tracked reads of a deleted object. Keep those of one being finalized: it is not cached either, but
        // must still be woken.
        if result == CallResult::Done && primary.is_object_gone(key) && !matches!(decision, Ok(Decision::Finalize)) {
            self.queue.reads.forget(key);
        }
        let object_version = primary.primary.find(key).as_deref().map(object_version_of);
        let shows_logic = object_version.is_some() || primary.kind.is_empty();
        let controller = self.name.clone();
        let reconciled = Reconciled {
            controller,
            key: key.clone(),
            id,
            took,
            woken_by,
            record,
            dry_run_changes,
            result,
            review: None,
        };
        let redacted = self.state.record(revision, reconciled).await;
        let outcome = self.report(returned.as_ref().err(), &redacted, outage.is_some());

        match (stop, analysis) {
            (Some(Stop::Held(_)), Some(analysis)) => {
                analysis.held(&self.name, key);
                return (Outcome::Done, written, None);
            }
            (Some(Stop::RolledBack), _) => return (Outcome::Requeue, written, None),
            _ => {}
        }
        let Some(error) = redacted.error() else {
            revision.health.succeeded(&self.name, key, object_version);
            analysis.iter().for_each(|analysis| analysis.succeeded(&self.name, key, shows_logic));
            return (outcome, written, outage);
        };
        let failure = Failure { error, is_severe: !matches!(redacted, CallResult::Failed(_)), met_outage };
        if revision.health.failed(&self.name, key, failure) && outage.is_none() && !revision.context.grants.is_dry_run {
            record_failure_event(&revision.context, primary, key, failure.error);
        }
        if let Some(analysis) = analysis
            && analysis.failed(&export, object_version, failure).await
        {
            // Behind a backlog, the rollback would come only after every other key had failed too.
            item.raise_priority();
            return (Outcome::Failed, written, outage);
        }
        (outcome, written, outage)
    }

    async fn call(
        &self,
        revision: &ActiveRevision,
        analysis: Option<(&Analysis, &Export)>,
        primary: &Route,
        key: &Key,
        id: &str,
    ) -> (Finished<reconciler::Outcome>, FailedRequests) {
        let started = Instant::now();
        let _active = ActiveWorker::begin(&self.metrics);
        let journal = self.state.journal(&revision.context);
        let call = match analysis {
            Some((analysis, export)) => {
                analysis.rollout.call(&revision.context, export.clone(), primary.primary.find(key).as_deref(), journal)
            }
            None => Call::new(&revision.context, Purpose::Reconcile, journal),
        };
        let mut call = call.track_reads(ReadTracker::new(self.queue.clone(), key.clone()));
        if let Some(layer) = &self.state.reconcile_layer {
            call = call.layer(|inner| layer(&self.state.plugin, &self.name, key, inner));
        }
        let failed_requests = call.failed_requests();
        let span = ReconcileSpan::begin(&self.state, revision, &self.name, key, id);
        if let Some(span) = &span {
            call = call.layer(|inner| span.layer(inner));
        }
        let finished = call.reconcile(&revision.module, &self.name, key).await;
        if let Some(span) = span {
            span.end(&finished.result());
        }
        self.metrics.time.observe(started.elapsed().as_secs_f64());
        (finished, failed_requests)
    }

    /// The one place that turns the end of a call into a log line, metrics and the queue's next step.
    fn report(&self, fault: Option<&Fault>, result: &CallResult, is_in_outage: bool) -> Outcome {
        let (outcome, counted) = match result {
            CallResult::Done | CallResult::Stopped(_) | CallResult::Allowed | CallResult::Denied(_) => {
                (Outcome::Done, ReconcileResult::Success)
            }
            CallResult::Requeue => (Outcome::Requeue, ReconcileResult::Requeue),
            CallResult::RequeueAfter(delay) => (Outcome::RequeueAfter(delay.0), ReconcileResult::RequeueAfter),
            CallResult::Failed(_) => (Outcome::Failed, ReconcileResult::Error),
            CallResult::Terminal(_) => {
                self.metrics.terminal_errors.inc();
                (Outcome::Terminal, ReconcileResult::Error)
            }
            CallResult::Crashed(_) => {
                let is_late = matches!(fault, Some(Fault::CpuTime(_) | Fault::Timeout(_)));
                if is_late { &self.metrics.timeouts } else { &self.metrics.panics }.inc();
                (Outcome::Failed, ReconcileResult::Error)
            }
        };
        self.metrics.results[counted as usize].inc();
        match (result.error(), outcome) {
            (None, Outcome::RequeueAfter(delay)) => {
                tracing::debug!(result = counted.label(), after = %GoDuration(delay), "reconciled")
            }
            (None, _) => tracing::debug!(result = counted.label(), "reconciled"),
            // The client has logged the outage, once for all keys.
            (Some(error), _) if is_in_outage => tracing::debug!(error, outage = true, "reconcile failed"),
            (Some(error), _) => {
                let terminal = (outcome == Outcome::Terminal).then_some(true);
                let backtrace = fault.and_then(Fault::backtrace);
                tracing::error!(error, terminal, backtrace, "reconcile failed");
            }
        }
        outcome
    }
}

fn woken_by(item: &WorkItem<Key>, wakes: &[WakeReason]) -> Vec<String> {
    let timer = item.is_requeue().then_some("the retry or requeue that the one before asked for");
    let causes: Vec<_> = timer.map(str::to_owned).into_iter().chain(wakes.iter().map(WakeReason::to_string)).collect();
    if causes.is_empty() { vec!["a pass over all objects: a start, a swap or a resync".to_owned()] } else { causes }
}

/// Counts a worker as active, until its call ends or is cancelled.
struct ActiveWorker<'a>(&'a ControllerMetrics);

impl<'a> ActiveWorker<'a> {
    fn begin(metrics: &'a ControllerMetrics) -> Self {
        metrics.active_workers.inc();
        Self(metrics)
    }
}

impl Drop for ActiveWorker<'_> {
    fn drop(&mut self) {
        self.0.active_workers.dec();
    }
}

/// Records a Warning Event on the object, for users who cannot see the host's log.
fn record_failure_event(context: &RevisionContext, route: &Route, key: &Key, error: &str) {
    let is_home = route.watch.kind_id() == context.home.kind_id(route.primary.kind());
    // An Event about a cluster-scoped object goes in `default`, which a confined plugin may lack.
    let namespace = key.namespace.as_deref().unwrap_or("default");
    let is_allowed = context.selects_namespace(namespace);
    if let Some(object) = route.primary.find(key).filter(|_| is_home && is_allowed) {
        let regarding = &object.to_json(true);
        let report = Report { regarding, severity: Severity::Warning, reason: "ReconcileFailed", note: error };
        context.resources.recorder.record(&context.home, report);
    }
}
