//! One reconcile loop: takes keys from its queue and calls the current revision.

use std::{hash::Hash, sync::Arc};

use tokio::{task::JoinSet, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::running::Slot;
use crate::{
    capabilities::{Call, Context, Purpose, Report, Severity, clip},
    model::Key,
    queue::{Outcome, Queue, Turn},
    route::{Inbox, Reads, Route, Tracker},
    sandbox::{Failure, Fault, Returned},
    telemetry::{ControllerMetrics, ReconcileResult},
};

/// Lasts for as long as revisions declare a controller of this name for the same objects.
pub(super) struct Controller {
    pub name: Arc<str>,
    pub inbox: Arc<Inbox>,
    pub metrics: Arc<ControllerMetrics>,
    _dispatcher: AbortOnDropHandle<()>,
}

impl Controller {
    /// Has no workers yet.
    pub fn start(slot: Arc<Slot>, name: &str, metrics: Arc<ControllerMetrics>) -> Self {
        let inbox = Arc::new(Inbox { queue: Queue::new(metrics.queue.clone()), reads: Reads::default() });
        let worker = Arc::new(Worker { slot, name: name.into(), inbox: inbox.clone(), metrics: metrics.clone() });
        let dispatcher = dispatch(inbox.queue.clone(), move |turn| worker.clone().work(turn));
        Self { name: name.into(), inbox, metrics, _dispatcher: dispatcher }
    }
}

/// Runs `work` in a task of its own for each turn that the queue gives, until the handle is dropped.
pub(super) fn dispatch<K, F>(
    queue: Arc<Queue<K>>,
    work: impl Fn(Turn<K>) -> F + Send + 'static,
) -> AbortOnDropHandle<()>
where
    K: Clone + Hash + Ord + Send + Sync + 'static,
    F: Future<Output = ()> + Send + 'static,
{
    AbortOnDropHandle::new(tokio::spawn(async move {
        let mut turns = JoinSet::new();
        loop {
            tokio::select! {
                turn = queue.next() => drop(turns.spawn(work(turn))),
                Some(_) = turns.join_next() => {}
            }
        }
    }))
}

struct Worker {
    slot: Arc<Slot>,
    name: Arc<str>,
    inbox: Arc<Inbox>,
    metrics: Arc<ControllerMetrics>,
}

impl Worker {
    async fn work(self: Arc<Self>, turn: Turn<Key>) {
        let span = tracing::error_span!(
            "reconcile",
            plugin = self.slot.plugin,
            controller = &*self.name,
            key = %turn.key,
            reconcile_id = %format_args!("{:016x}", fastrand::u64(..)),
        );
        let taken = Instant::now();
        let (outcome, changes) = self.reconcile(&turn.key).instrument(span).await;
        self.metrics.queue.worked.observe(taken.elapsed().as_secs_f64());
        turn.finish(outcome, changes);
    }

    async fn reconcile(&self, key: &Key) -> (Outcome, Vec<u64>) {
        let Some((wired, _pass)) = self.slot.admit().await else { return (Outcome::Done, Vec::new()) };
        // The controller has been swapped out, or its kind has left the cluster.
        let Some(primary) = wired.primary_of(&self.inbox).filter(|route| route.primary.is_served()) else {
            wired.troubles.succeeded(&self.name, key);
            self.inbox.reads.forget(key);
            return (Outcome::Done, Vec::new());
        };

        let started = Instant::now();
        let active = Active::begin(&self.metrics);
        let call = Call::new(wired.context.clone(), Purpose::Reconcile(Tracker::new(self.inbox.clone(), key.clone())));
        let (returned, call) = wired.module.reconcile(call, &wired.context.manifest.limits, &self.name, key).await;
        drop(active);
        self.metrics.time.observe(started.elapsed().as_secs_f64());
        let changes = call.finish(matches!(returned, Ok(Ok(_))));
        if matches!(returned, Ok(Ok(Outcome::Done))) && primary.has_lost(key) {
            self.inbox.reads.forget(key);
        }
        let is_grave = !matches!(returned, Ok(Err(Failure::Retry(_))));
        let (outcome, error) = self.report(returned);
        match error {
            None => wired.troubles.succeeded(&self.name, key),
            Some(error) if wired.troubles.failed(&self.name, key, &error, is_grave) => {
                warn_owner(&wired.context, primary, key, &error);
            }
            Some(_) => {}
        }
        (outcome, changes)
    }

    /// The one place that turns the end of a call into a log line, metrics and the queue's next step.
    fn report(&self, returned: Returned<Outcome>) -> (Outcome, Option<String>) {
        let (outcome, error) = match &returned {
            Ok(Ok(outcome)) => (*outcome, None),
            Ok(Err(Failure::Retry(error))) => (Outcome::Failed, Some(error_text(error))),
            Ok(Err(Failure::Terminal(error))) => {
                self.metrics.terminal_errors.inc();
                (Outcome::Terminal, Some(error_text(error)))
            }
            Err(fault) => {
                match fault {
                    Fault::CpuTime(_) | Fault::Timeout(_) => self.metrics.timeouts.inc(),
                    Fault::Memory(_) | Fault::Handles | Fault::Trap { .. } => self.metrics.panics.inc(),
                };
                (Outcome::Failed, Some(fault.to_string()))
            }
        };
        let result = match outcome {
            Outcome::Done => ReconcileResult::Success,
            Outcome::Requeue => ReconcileResult::Requeue,
            Outcome::RequeueAfter(_) => ReconcileResult::RequeueAfter,
            Outcome::Failed | Outcome::Terminal => ReconcileResult::Error,
        };
        self.metrics.results[result as usize].inc();
        match (&error, outcome) {
            (None, Outcome::RequeueAfter(delay)) => {
                tracing::debug!(result = result.label(), after = ?delay, "reconciled")
            }
            (None, _) => tracing::debug!(result = result.label(), "reconciled"),
            (Some(error), _) => {
                let backtrace = returned.as_ref().err().and_then(Fault::backtrace);
                tracing::error!(
                    error,
                    terminal = (outcome == Outcome::Terminal).then_some(true),
                    backtrace,
                    "reconcile failed"
                );
            }
        }
        (outcome, error)
    }
}

/// Counts a worker as active, until its call ends or is cancelled.
struct Active<'a>(&'a ControllerMetrics);

impl<'a> Active<'a> {
    fn begin(metrics: &'a ControllerMetrics) -> Self {
        metrics.active_workers.inc();
        Self(metrics)
    }
}

impl Drop for Active<'_> {
    fn drop(&mut self) {
        self.0.active_workers.dec();
    }
}

/// Puts a failure where the object's owner, who may not see the host's log, will look.
fn warn_owner(context: &Context, route: &Route, key: &Key, error: &str) {
    let is_home = route.watch.topic() == context.home.topic(route.primary.kind());
    // An Event about a cluster-scoped object goes in `default`, which a confined plugin may lack.
    let namespace = key.namespace.as_deref().unwrap_or("default");
    let is_allowed = context.grants.confinement.within(None).is_none_or(|allowed| allowed.contains(namespace));
    if let Some(object) = route.primary.find(key).filter(|_| is_home && is_allowed) {
        let regarding = &object.to_json(true);
        let report = Report { regarding, severity: Severity::Warning, reason: "ReconcileFailed", note: error };
        context.belongings.recorder.record(&context.home, report);
    }
}

/// A plugin's account of its failure, at a length fit for a log.
pub(super) fn error_text(error: &str) -> String {
    clip(error, 4096)
}
