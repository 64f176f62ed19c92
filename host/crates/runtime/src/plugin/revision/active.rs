//! A revision that is joined to its watches and queues, and the tasks that feed it events.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use kubegraft_api::interface::{Controller, Mapping};
use kubegraft_informer::{
    cache::{Cache, Subscription},
    queue::{BacklogHold, Queue},
    route::{ControllerQueue, Primary, Route, RouterKey, RouterQueue, Terminating},
};
use kubegraft_sandbox::Module;
use tokio::{sync::Notify, task::JoinSet};
use tracing::Instrument;

use super::{
    added::AddedWatches,
    dry_run::DryRunDiffs,
    health::RevisionHealth,
    watches::{DeclaredWatch, WatchMonitor, missing_rule},
};
use crate::call::RevisionContext;

const SWEEP_EVERY: Duration = Duration::from_secs(30);
/// How often the keys are all queued again while a router keeps missing events.
const CATCH_UP_EVERY: Duration = Duration::from_secs(30);

/// An object that crashes the instance would otherwise do so without pause.
const RESYNC_AFTER_RESTART_EVERY: Duration = Duration::from_secs(10);

/// What a worker needs to call a revision.
pub(in crate::plugin) struct ActiveRevision {
    pub id: u64,
    pub module: Module,
    pub context: Arc<RevisionContext>,
    /// Per controller, in the manifest's order; the primary route comes first.
    pub routes: Vec<Vec<Arc<Route>>>,
    pub terminating: Vec<Terminating>,
    pub health: Arc<RevisionHealth>,
    pub dry_run_diffs: DryRunDiffs,
    pub watches: Vec<DeclaredWatch>,
    pub(super) added: AddedWatches,
}

impl ActiveRevision {
    /// `watches` and `queues` are per controller, in the manifest's order.
    pub fn new(
        module: Module,
        context: Arc<RevisionContext>,
        watches: &[Vec<DeclaredWatch>],
        queues: &[Arc<ControllerQueue>],
        router_queue: &Arc<RouterQueue>,
        cache: &Cache,
    ) -> Arc<Self> {
        let id = fastrand::u64(..);
        let primary = |(own, declared): (&Vec<DeclaredWatch>, &Controller)| {
            let finalizers = context.manifest.finalizers_on(&own[0].spec);
            Arc::new(Primary { watch: own[0].watch.clone(), finalizers, takes_any_key: declared.any_key })
        };
        let primaries: Vec<_> = watches.iter().zip(&context.manifest.controllers).map(primary).collect();
        let route = |controller: usize, position: usize| {
            let DeclaredWatch { spec, watch, is_primary, .. } = watches[controller][position].clone();
            // A controller with no watch of its own on a kind is woken by its siblings' watches.
            let lacks_watch = |other: usize| watches[other].iter().all(|own| own.watch.kind_id() != watch.kind_id());
            let readers =
                (0..queues.len()).filter(|&other| spec.track_reads && (other == controller || lacks_watch(other)));
            let default = if is_primary { Mapping::Itself {} } else { Mapping::None {} };
            let context = context.clone();
            Arc::new(Route {
                readers: readers.map(|other| queues[other].clone()).collect(),
                primary: primaries[controller].clone(),
                kind: spec.kind.as_str().into(),
                is_primary,
                filters: spec.filters.clone(),
                mapping: spec.map.clone().unwrap_or(default),
                queue: queues[controller].clone(),
                router_queue: router_queue.clone(),
                missed_event: Notify::new(),
                revision: id,
                is_allowed: Box::new(move |resource| missing_rule(&spec, resource, &context.manifest.rules).is_none()),
                watch,
            })
        };
        let routes: Vec<Vec<_>> = watches
            .iter()
            .enumerate()
            .map(|(controller, own)| (0..own.len()).map(|position| route(controller, position)).collect())
            .collect();
        let terminating = watches.iter().flatten().zip(routes.iter().flatten()).filter_map(|(declared, route)| {
            Some(Terminating { watch: declared.terminating.clone()?, primary: route.clone() })
        });
        let terminating = terminating.collect();
        let module = match &context.manifest {
            manifest if manifest.single_instance => module.with_single_instance(),
            manifest if manifest.reuse_instances => module.reusing_instances(),
            _ => module,
        };
        let revision = Arc::new(Self {
            added: AddedWatches::new(cache),
            id,
            routes,
            terminating,
            module,
            context,
            watches: watches.iter().flatten().filter(|declared| !declared.spec.is_none()).cloned().collect(),
            health: Arc::default(),
            dry_run_diffs: DryRunDiffs::default(),
        });
        revision.context.controllers.get_or_init(|| Arc::downgrade(&revision) as _);
        revision
    }

    /// A primary route of the controller with this queue, if the revision has that controller.
    pub fn primary_of(&self, queue: &Arc<ControllerQueue>) -> Option<&Route> {
        self.routes.iter().map(|routes| &*routes[0]).find(|route| Arc::ptr_eq(&route.queue, queue))
    }

    /// The route of the watch that `route` knows by this name.
    pub fn routed(&self, watch: &str) -> Option<Arc<Route>> {
        let is_named = |route: &Arc<Route>| matches!(&route.mapping, Mapping::Router { name } if name == watch);
        let declared = self.routes.iter().flatten().find(|route| is_named(route)).cloned();
        declared.or_else(|| self.added.routes().into_iter().find(is_named))
    }

    /// What its namespaces and caches lack, as the reasons and messages of a condition.
    pub fn shortfalls(&self) -> impl Iterator<Item = (&'static str, String)> {
        let namespaces = self.context.tenants.as_ref().and_then(|tenants| tenants.problem());
        let over_share = self.watches.iter().filter(|declared| declared.watch.is_over_share());
        let kinds = Vec::from_iter(BTreeSet::from_iter(over_share.map(|declared| declared.spec.kind().to_string())));
        let cache = (!kinds.is_empty()).then(|| {
            format!(
                "its watch of {} holds more than fits in memory, so it keeps only metadata and reads the objects from \
                 the API server; narrow the watch, or give the host more memory",
                kinds.join(" and of ")
            )
        });
        namespaces.map(|it| ("NamespacesUnavailable", it)).into_iter().chain(cache.map(|it| ("CacheOverShare", it)))
    }

    pub fn has_start(&self) -> bool {
        self.context.manifest.start.unwrap_or(self.module.exports_start())
    }

    /// Starts routing events, and queues every key at low priority with its backoff reset.
    pub fn run(self: &Arc<Self>) -> RevisionTasks {
        let mut running = self.listen();
        for routes in &self.routes {
            let hold = (routes[0].queue.workqueue.requeue_all(), self.begin_routing_all());
            let resyncs: Vec<_> = routes.iter().map(Route::resync).collect();
            running.tasks.spawn(async move {
                for resync in resyncs {
                    resync.await;
                }
                drop(hold);
            });
        }
        running
    }

    /// Makes a backlog of the events that are queued for a single instance until the hold is dropped.
    fn begin_routing_all(&self) -> Option<BacklogHold<RouterKey>> {
        self.backlog_before_reconciles().map(Queue::requeue_all)
    }

    /// A single instance may build its state in `route`, so it is shown all objects before it reconciles any.
    pub fn backlog_before_reconciles(&self) -> Option<&Arc<Queue<RouterKey>>> {
        let routes = self.routes.first().filter(|_| self.context.manifest.single_instance)?;
        Some(&routes[0].router_queue.workqueue)
    }

    /// Starts routing events, and leaves the pass over all keys to the caller.
    pub fn listen(self: &Arc<Self>) -> RevisionTasks {
        let mut subscriptions: Vec<_> = self.routes.iter().flatten().map(Route::subscribe).collect();
        subscriptions.extend(self.terminating.iter().map(Terminating::subscribe));
        let mut tasks = JoinSet::new();
        for (routes, controller) in self.routes.iter().zip(&self.context.manifest.controllers) {
            for routed in routes.iter().filter(|route| matches!(route.mapping, Mapping::Router { .. })) {
                tasks.spawn(catch_up(routed.clone(), routes[0].clone(), self.module.clone()).in_current_span());
            }
            if let Some(period) = controller.resync {
                // With no primary, its keys are those that its other watches map to.
                let count = if controller.primary.is_none() { routes.len() } else { 1 };
                for route in &routes[..count] {
                    tasks.spawn(resync_every(route.clone(), period.0));
                }
            }
        }
        self.terminating.iter().for_each(Terminating::resync);
        let monitor = WatchMonitor::new(self.watches.clone(), self.context.manifest.rules.clone());
        tasks.spawn(monitor.report(self.health.clone()).in_current_span());
        tasks.spawn(sweep(self.clone()).in_current_span());
        if let Some(restarts) = self.module.restarts() {
            tasks.spawn(resync_after_restarts(self.clone(), restarts).in_current_span());
        }
        RevisionTasks { revision: self.clone(), subscriptions, tasks }
    }
}

/// Stops a revision's events and background work when dropped. Calls in flight go on.
pub(in crate::plugin) struct RevisionTasks {
    revision: Arc<ActiveRevision>,
    subscriptions: Vec<Subscription>,
    tasks: JoinSet<()>,
}

impl RevisionTasks {
    pub fn stop(&mut self) {
        self.subscriptions.clear();
        self.tasks.abort_all();
        self.revision.added.clear();
    }
}

impl Drop for RevisionTasks {
    fn drop(&mut self) {
        self.stop();
    }
}

/// A new instance knows nothing, so it is shown every object, as a process would be after a restart.
async fn resync_after_restarts(revision: Arc<ActiveRevision>, restarts: Arc<Notify>) {
    loop {
        restarts.notified().await;
        tracing::warn!("its instance was lost to a crash, a missed event or a lack of memory, so it starts again");
        let hold = revision.begin_routing_all();
        for route in revision.routes.iter().flatten() {
            route.resync().await;
        }
        drop(hold);
        tokio::time::sleep(RESYNC_AFTER_RESTART_EVERY).await;
    }
}

async fn resync_every(primary: Arc<Route>, period: Duration) {
    loop {
        // The jitter keeps plugins that started together from resyncing together.
        tokio::time::sleep(period.mul_f64(1.0 + fastrand::f64() / 10.0)).await;
        primary.resync().await;
    }
}

/// Makes up for the events that `route` could not be given, by going over every object as a swap would.
pub(super) async fn catch_up(routed: Arc<Route>, primary: Arc<Route>, module: Module) {
    loop {
        routed.missed_event.notified().await;
        tracing::warn!(kind = &*routed.kind, "`route` could not be given every event, so all keys are reconciled");
        // An instance that remembers objects cannot tell which of them it has missed the end of.
        module.restart().await;
        for route in [&primary, &routed] {
            route.resync().await;
        }
        tokio::time::sleep(CATCH_UP_EVERY).await;
    }
}

async fn sweep(revision: Arc<ActiveRevision>) {
    let watches: Vec<_> = revision.watches.iter().map(|declared| declared.watch.clone()).collect();
    loop {
        revision.module.drop_idle_instances();
        revision.context.resources.writes.sweep(&watches).await;
        forget_failures_of_former_tenants(&revision);
        tokio::time::sleep(SWEEP_EVERY).await;
    }
}

/// A namespace that leaves causes no event, so nothing else would end a terminal failure there.
fn forget_failures_of_former_tenants(revision: &ActiveRevision) {
    if revision.context.tenants.is_none() {
        return;
    }
    let controllers = &revision.context.manifest.controllers;
    for ((work, key), _) in revision.health.failing() {
        let primary =
            controllers.iter().position(|it| *it.name == *work).map(|index| revision.routes[index][0].clone());
        let route = primary.or_else(|| revision.routed(&work));
        if route.is_some_and(|route| !route.watch.covers_namespace(key.namespace.as_deref())) {
            revision.health.succeeded(&work, &key, None);
        }
    }
}
