//! A revision that sees the live objects and makes only dry runs, for `kubegraft diff`.

use std::{
    collections::{BTreeMap, HashSet},
    fmt,
    sync::Arc,
};

use anyhow::{Result, bail};
use kubegraft_api::{
    interface::Mapping,
    model::{Event, Key, Kind},
};
use kubegraft_informer::route::{ControllerQueue, Route, RouterQueue, Terminating};
use kubegraft_sandbox::{RecordedEnv, bindings::types::Failure};
use kubegraft_telemetry::QueueMetrics;
use serde::Serialize;

use crate::{
    call::{Call, Finished, Purpose},
    journal::{Blob, CallResult, Effects, Journal, Redactor, Step, Success},
    plugin::{
        Host, PluginState,
        revision::{ActiveRevision, Revision},
        selection::Decision,
        swap::{Candidate, new_resources},
    },
};

/// What a key names, whichever controller or API version it is reconciled through.
#[derive(Clone, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Target {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    pub group: String,
    pub kind: String,
    #[serde(flatten)]
    pub key: Key,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.key)?;
        self.cluster.iter().try_for_each(|name| write!(f, " in the cluster {name}"))
    }
}

/// What a revision did about one target.
#[derive(Default)]
pub(super) struct DryRunOutcome {
    pub effects: Effects,
    pub warnings: Vec<String>,
    pub met_outage: bool,
}

impl DryRunOutcome {
    fn add(&mut self, finished: Finished<impl Success>) {
        let result = finished.result();
        self.met_outage |= finished.record.met_outage();
        self.warnings.extend(finished.record.warnings);
        self.effects.add(finished.dry_run_changes, finished.record.steps, result);
    }
}

pub(super) struct DryRunRevision {
    revision: Arc<ActiveRevision>,
    /// The positions of the controllers that would reconcile each.
    pub targets: BTreeMap<Target, Vec<usize>>,
    /// What its `start` did.
    pub started: DryRunOutcome,
}

impl DryRunRevision {
    /// Syncs the watches and dry-runs `start`, which gets state of its own.
    pub async fn prepare(
        host: &Host,
        name: &str,
        revision: Revision,
        env: &RecordedEnv,
        earlier: &[Step],
    ) -> Result<Self> {
        assert!(revision.grants.is_dry_run, "this revision must change nothing");
        let mut candidate = Candidate::new(host, name, revision)?;
        candidate.prepare().await?;
        let state = Arc::new(PluginState::new(name, host, Arc::default()));
        let context = candidate.context(name, new_resources(&state, &tracing::Span::none()));
        let queues: Vec<_> = candidate.watches.iter().map(|_| ControllerQueue::new(QueueMetrics::default())).collect();
        let module = candidate.revision.module.clone();
        let revision =
            ActiveRevision::new(module, context, &candidate.watches, &queues, &RouterQueue::new(), &host.0.cache);
        *state.current.write() = Some(revision.clone());
        let mut prepared = Self { revision, targets: BTreeMap::new(), started: DryRunOutcome::default() };
        if prepared.revision.has_start() {
            let call = prepared.call(Purpose::Start, env, earlier.to_vec());
            prepared.started.add(call.start(&prepared.revision.module).await);
        } else {
            prepared.started.effects.results.push(CallResult::Done);
        }
        prepared.find_targets(&state, env).await?;
        Ok(prepared)
    }

    /// The keys that a swap would have reconciled.
    async fn find_targets(&mut self, state: &PluginState, env: &RecordedEnv) -> Result<()> {
        self.revision.terminating.iter().for_each(Terminating::resync);
        let controllers = self.revision.routes.iter().zip(&self.revision.context.manifest.controllers);
        // With no watch, a controller has only work that `start` has begun.
        for (position, (routes, declared)) in
            controllers.enumerate().filter(|(_, (_, it))| it.all_watches().any(|it| !it.is_none()))
        {
            for route in routes {
                match &route.mapping {
                    Mapping::Router { name } => self.route_all(route, name, env).await?,
                    _ => route.resync().await,
                }
            }
            let cluster = &declared.primary.cluster;
            let kind = if declared.primary.is_none() { Kind::new("", &declared.name) } else { declared.primary.kind() };
            for key in routes[0].queue.workqueue.keys() {
                let assignment = state.assign(&routes[0].queue, &key).await.expect("the revision is current");
                if assignment.decision? == Decision::NotSelected {
                    continue;
                }
                let target =
                    Target { cluster: cluster.clone(), group: kind.group().into(), kind: kind.kind.clone(), key };
                self.targets.entry(target).or_default().push(position);
            }
        }
        Ok(())
    }

    async fn route_all(&self, route: &Route, watch: &str, env: &RecordedEnv) -> Result<()> {
        for object in route.watch.snapshot().into_iter().filter(|object| route.rejecting_filter(object).is_none()) {
            let Some(event) = route.with_bodies(&Event::Listed(object)).await? else { continue };
            // A single instance sees all objects, as it would after a swap.
            let call = match &self.revision.context {
                context if context.manifest.single_instance => Call::new(context, Purpose::Route, Journal::default()),
                _ => self.call(Purpose::Route, env, Vec::new()),
            };
            let Finished { returned, record, .. } = call.route(&self.revision.module, watch, &event).await;
            let error = match returned {
                Ok(Ok(keys)) => {
                    let mut seen = HashSet::new();
                    keys.iter()
                        .filter_map(|key| route.routed_key(key, &mut seen))
                        .for_each(|key| route.wake(&key, &event));
                    continue;
                }
                Ok(Err(Failure::Retry(error) | Failure::Terminal(error))) => error,
                Err(fault) => fault.to_string(),
            };
            let error = Redactor::of(None, &[self.config()], &record.steps).redacted(&error);
            bail!("its `route` failed on {} {}: {error}", route.kind, event.latest().key);
        }
        Ok(())
    }

    pub fn config(&self) -> &Blob {
        &self.revision.context.settings.config
    }

    /// One reconcile by each controller of the target. A request that is in `earlier` gets the response from there.
    pub async fn reconcile(&self, target: &Target, env: &RecordedEnv, earlier: &[Step]) -> DryRunOutcome {
        let ActiveRevision { module, context, .. } = &*self.revision;
        let mut all = DryRunOutcome::default();
        for &position in self.targets.get(target).into_iter().flatten() {
            let call = self.call(Purpose::Reconcile, env, earlier.to_vec());
            all.add(call.reconcile(module, &context.manifest.controllers[position].name, &target.key).await);
        }
        all
    }

    fn call(&self, purpose: Purpose, env: &RecordedEnv, earlier: Vec<Step>) -> Call {
        Call::dry_run(&self.revision.context, purpose, Journal::whole(env.rewound()), earlier)
    }
}
