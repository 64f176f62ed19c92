//! Where a plugin's workers find the revision to call.

use std::sync::{
    Arc, Weak,
    atomic::{AtomicU64, Ordering},
};

use kubegraft_api::model::{Key, Kind};
use kubegraft_telemetry::{Measure, PluginLog, Sampled, Samples};
use parking_lot::{Mutex, RwLock};

use super::{
    Host,
    history::{Records, TracePolicy},
    host::ReconcileLayer,
    limiter::{CallLimiter, CallPermit},
    revision::{ActiveRevision, DeclaredWatch, DryRunSummary},
    rollout::{Analysis, Rollout},
    selection::Selections,
    webhooks::Webhooks,
};
use crate::{
    call::RevisionContext,
    journal::{Blob, Redactor, Step},
};

/// What a plugin's workers share. It outlives revisions.
pub struct PluginState {
    pub(super) plugin: Arc<str>,
    pub(super) log: Arc<PluginLog>,
    pub(super) records: Arc<Records>,
    pub(super) reconcile_layer: Option<Arc<ReconcileLayer>>,
    /// Which reconciles leave a trace in the history.
    pub trace_policy: Mutex<Option<TracePolicy>>,
    pub(super) swaps: AtomicU64,
    pub(super) rollbacks: AtomicU64,
    /// The CPU time of all its calls.
    pub(super) cpu_nanos: Arc<AtomicU64>,
    /// The revision for all but a canary's keys.
    pub(super) current: RwLock<Option<Arc<ActiveRevision>>>,
    /// The rollout analysis of a canary, or of the current revision.
    pub(super) analysis: RwLock<Option<Arc<Analysis>>>,
    /// The rollout whose changes are being put back.
    pub(super) restoring: RwLock<Option<Arc<Rollout>>>,
    pub(super) limiter: Arc<CallLimiter>,
    /// What each plugin of the host selects.
    pub(super) selections: Arc<Selections>,
    pub(super) webhooks: Mutex<Weak<Webhooks>>,
}

impl PluginState {
    pub(super) fn new(plugin: &str, host: &Host, selections: Arc<Selections>) -> Self {
        Self {
            plugin: plugin.into(),
            log: PluginLog::register(plugin),
            records: host.0.records.clone(),
            reconcile_layer: host.0.reconcile_layer.get().cloned(),
            trace_policy: Mutex::default(),
            swaps: AtomicU64::default(),
            rollbacks: AtomicU64::default(),
            cpu_nanos: Arc::default(),
            current: RwLock::default(),
            analysis: RwLock::default(),
            restoring: RwLock::default(),
            limiter: CallLimiter::new(host.sandbox().slots_per_plugin()),
            selections,
            webhooks: Mutex::default(),
        }
    }

    /// Waits until a call may run, and returns the revision that `choose` picks by then.
    pub(super) async fn admit(
        &self,
        choose: impl Fn() -> Option<Arc<ActiveRevision>>,
    ) -> Option<(Arc<ActiveRevision>, CallPermit)> {
        loop {
            let weight = choose()?.module.pool_slots();
            let permit = self.limiter.admit(weight).await;
            let revision = choose()?;
            if revision.module.pool_slots() <= weight {
                return Some((revision, permit));
            }
        }
    }

    /// For a call that is about no key, and so never goes to a canary.
    pub(super) async fn admit_current(&self) -> Option<(Arc<ActiveRevision>, CallPermit)> {
        self.admit(|| self.current.read().clone()).await
    }

    /// The current revision, and then any canary.
    pub(super) fn revisions(&self) -> Vec<Arc<ActiveRevision>> {
        let mut all = Vec::from_iter(self.current.read().clone());
        let canary = self.analysis.read().as_ref().map(|analysis| analysis.candidate.clone());
        all.extend(canary.filter(|canary| all.iter().any(|current| !Arc::ptr_eq(current, canary))));
        all
    }

    pub(super) fn analysis_of(&self, revision: &Arc<ActiveRevision>) -> Option<Arc<Analysis>> {
        self.analysis.read().clone().filter(|analysis| Arc::ptr_eq(&analysis.candidate, revision))
    }

    /// A redactor that knows the secrets of the revision and of one of its calls.
    pub(super) fn redactor(&self, revision: &ActiveRevision, steps: &[Step]) -> Redactor {
        self.redactor_of(&revision.context, &[], steps)
    }

    /// The same for a call that was given these documents.
    pub(super) fn redactor_of(&self, context: &RevisionContext, documents: &[Blob], steps: &[Step]) -> Redactor {
        let known = Vec::from_iter([&context.settings.config].into_iter().chain(documents));
        Redactor::of(Some(self.log.clone()), &known, steps)
    }

    /// Whether a primary watch of that kind holds the object. It is None if no revision that runs has such a watch.
    pub fn selects(&self, kind: &Kind, key: &Key) -> Option<bool> {
        let revisions = self.revisions();
        let primaries = revisions.iter().flat_map(|revision| &revision.routes).map(|routes| &routes[0].primary);
        primaries.filter(|primary| primary.kind().is(kind)).map(|primary| primary.find(key).is_some()).max()
    }

    /// What is going wrong for the revisions that run, as a condition's reason and message. The reason is that of the
    /// worst problem.
    pub fn degradation(&self) -> Option<(&'static str, String)> {
        let join = |(reason, first), (_, next)| (reason, format!("{first}. Also, {next}"));
        let of_revision =
            |it: &Arc<ActiveRevision>| it.health.summary().into_iter().chain(it.shortfalls()).reduce(join);
        let of_webhooks = self.webhooks.lock().upgrade().and_then(|webhooks| webhooks.degradation());
        of_webhooks.into_iter().chain(self.revisions().iter().find_map(of_revision)).reduce(join)
    }

    /// It is None unless the plugin runs in `DryRun` mode.
    pub fn dry_run(&self) -> Option<DryRunSummary> {
        let current = self.current.read();
        let revision = current.as_ref()?;
        revision.context.grants.is_dry_run.then(|| revision.dry_run_diffs.summary())
    }
}

impl Sampled for PluginState {
    fn sample(&self, samples: &mut Samples) {
        let plugin = ("plugin", &*self.plugin);
        samples.add(Measure::FailingKeys, &[plugin], self.failing_keys().len() as u64);
        samples.add(Measure::Swaps, &[plugin], self.swaps.load(Ordering::Relaxed));
        samples.add(Measure::CpuTime, &[plugin], self.cpu_nanos.load(Ordering::Relaxed));
        samples.add(Measure::Rollbacks, &[plugin], self.rollbacks.load(Ordering::Relaxed));
        if let Some(ActiveRevision { module, watches, context, .. }) = self.current.read().as_deref() {
            samples.add(Measure::Revision, &[plugin, ("digest", module.digest()), ("version", &module.version())], 1);
            for DeclaredWatch { watch, .. } in watches {
                let kind = &watch.scope().kind;
                samples.add(
                    Measure::CacheBytes,
                    &[plugin, ("group", kind.group()), ("kind", &kind.kind)],
                    watch.bytes(),
                );
                samples.add(Measure::CachesWithoutBodies, &[plugin], watch.is_over_share().into());
            }
            if let Some(tenants) = &context.tenants {
                for (state, count) in [("served", tenants.served().len()), ("unavailable", tenants.denied().len())] {
                    samples.add(Measure::Namespaces, &[plugin, ("state", state)], count as u64);
                }
            }
        }
        if let Some(analysis) = &*self.analysis.read() {
            samples.add(Measure::RolloutPercent, &[plugin], analysis.progress().share.percent.into());
        }
    }
}
