//! A revision that is wired up, and the slot from which workers take the current one.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::JoinSet,
};
use tracing::Instrument;

use super::{
    Troubles,
    watches::{Declared, Monitor, missing_rule},
};
use crate::{
    cache::Subscription,
    capabilities::{Context, clip},
    interface::Mapping,
    route::{Inbox, Mailbox, Primary, Route},
    sandbox::Module,
    telemetry::{Measure, Sampled, Samples},
};

const SWEEP_EVERY: Duration = Duration::from_secs(30);

/// What a plugin's workers share. It outlives revisions.
pub(crate) struct Slot {
    pub(super) plugin: String,
    pub(super) swaps: AtomicU64,
    pub(super) current: parking_lot::RwLock<Option<Arc<Wired>>>,
    /// The plugin's share of the sandbox's pool. A call takes as much of it as of the pool.
    gate: Arc<Semaphore>,
    pub(super) share: u32,
}

impl Slot {
    pub(super) fn new(plugin: &str, share: u32) -> Self {
        Self {
            plugin: plugin.to_owned(),
            swaps: AtomicU64::new(0),
            current: Default::default(),
            gate: Arc::new(Semaphore::new(share as usize)),
            share,
        }
    }

    /// Waits until a call may run, and gives the revision to run it on.
    pub(super) async fn admit(&self) -> Option<(Arc<Wired>, OwnedSemaphorePermit)> {
        loop {
            let weight = self.current.read().as_ref()?.module.pool_slots();
            let pass = self.gate.clone().acquire_many_owned(weight).await.ok()?;
            let wired = self.current.read().clone()?;
            if wired.module.pool_slots() <= weight {
                return Some((wired, pass));
            }
        }
    }

    /// Waits for the calls in flight, and holds all others until the permit is dropped.
    pub(super) async fn alone(&self) -> OwnedSemaphorePermit {
        self.gate.clone().acquire_many_owned(self.share).await.expect("the semaphore is never closed")
    }

    /// What is going wrong for the current revision, as a condition's reason and message.
    pub fn trouble(&self) -> Option<(&'static str, String)> {
        self.current.read().as_ref()?.troubles.summary()
    }
}

impl Sampled for Slot {
    fn sample(&self, samples: &mut Samples) {
        let plugin = ("plugin", self.plugin.as_str());
        samples.add(Measure::Swaps, &[plugin], self.swaps.load(Ordering::Relaxed));
        if let Some(Wired { module, .. }) = self.current.read().as_deref() {
            samples.add(Measure::Revision, &[plugin, ("digest", module.digest()), ("version", &version_of(module))], 1);
        }
    }
}

/// What a module calls its version, at a length fit for a label.
pub(crate) fn version_of(module: &Module) -> String {
    clip(&module.info().version, 128)
}

/// A revision joined to its watches and queues.
pub(super) struct Wired {
    pub module: Module,
    pub context: Arc<Context>,
    /// Per controller, in the manifest's order; primary routes come first.
    pub routes: Vec<Vec<Arc<Route>>>,
    pub troubles: Arc<Troubles>,
    watches: Vec<Declared>,
}

impl Wired {
    /// `watches` and `inboxes` are per controller, in the manifest's order.
    pub fn new(
        module: Module,
        context: Arc<Context>,
        watches: &[Vec<Declared>],
        inboxes: &[Arc<Inbox>],
        mailbox: &Arc<Mailbox>,
    ) -> Self {
        let primary = |own: &Vec<Declared>| {
            Arc::new(Primary(own.iter().filter(|it| it.is_primary).map(|it| it.watch.clone()).collect()))
        };
        let primaries: Vec<_> = watches.iter().map(primary).collect();
        let route = |controller: usize, position: usize| {
            let Declared { spec, watch, is_primary } = watches[controller][position].clone();
            // A controller with no watch of its own on a kind is woken by its siblings' watches.
            let is_blind = |other: usize| watches[other].iter().all(|own| own.watch.topic() != watch.topic());
            let readers =
                (0..inboxes.len()).filter(|&other| spec.track_reads && (other == controller || is_blind(other)));
            let default = if is_primary { Mapping::Itself {} } else { Mapping::None {} };
            let context = context.clone();
            Arc::new(Route {
                readers: readers.map(|other| inboxes[other].clone()).collect(),
                primary: primaries[controller].clone(),
                is_primary,
                filters: spec.filters.clone(),
                mapping: spec.map.clone().unwrap_or(default),
                inbox: inboxes[controller].clone(),
                mailbox: mailbox.clone(),
                is_allowed: Box::new(move |resource| missing_rule(&spec, resource, &context.manifest.rules).is_none()),
                watch,
            })
        };
        let routes = watches
            .iter()
            .enumerate()
            .map(|(controller, own)| (0..own.len()).map(|position| route(controller, position)).collect());
        let module = if context.manifest.reuse_instances { module.reusing_instances() } else { module };
        Self { routes: routes.collect(), module, context, watches: watches.concat(), troubles: Arc::default() }
    }

    /// A primary route of the controller with this inbox, if the revision has that controller.
    pub fn primary_of(&self, inbox: &Arc<Inbox>) -> Option<&Route> {
        self.routes.iter().map(|routes| &*routes[0]).find(|route| Arc::ptr_eq(&route.inbox, inbox))
    }

    /// Starts routing events, and queues every key at low priority with its backoff reset.
    pub fn run(self: &Arc<Self>) -> Running {
        let subscriptions = self.routes.iter().flatten().map(Route::open).collect();
        let mut tasks = JoinSet::new();
        for (routes, controller) in self.routes.iter().zip(&self.context.manifest.controllers) {
            let hold = routes[0].inbox.queue.restart();
            let replays: Vec<_> = routes.iter().map(Route::replay).collect();
            tasks.spawn(async move {
                for replay in replays {
                    replay.await;
                }
                drop(hold);
            });
            if let Some(period) = controller.resync {
                for route in routes.iter().filter(|route| route.is_primary) {
                    tasks.spawn(resync(route.clone(), period.0));
                }
            }
        }
        let monitor = Monitor::new(self.watches.clone(), self.context.manifest.rules.clone());
        tasks.spawn(monitor.report(self.troubles.clone()).in_current_span());
        tasks.spawn(sweep(self.clone()).in_current_span());
        Running { _subscriptions: subscriptions, _tasks: tasks }
    }
}

/// Stops a revision's events and background work when dropped. Calls in flight go on.
pub(super) struct Running {
    _subscriptions: Vec<Subscription>,
    _tasks: JoinSet<()>,
}

async fn resync(primary: Arc<Route>, period: Duration) {
    loop {
        // The jitter keeps plugins that started together from resyncing together.
        tokio::time::sleep(period.mul_f64(1.0 + fastrand::f64() / 10.0)).await;
        primary.replay().await;
    }
}

async fn sweep(wired: Arc<Wired>) {
    let watches: Vec<_> = wired.watches.iter().map(|declared| declared.watch.clone()).collect();
    loop {
        wired.module.drop_idle_instances();
        wired.context.belongings.writes.sweep(&watches).await;
        tokio::time::sleep(SWEEP_EVERY).await;
    }
}
