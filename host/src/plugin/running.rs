//! A revision that is wired up, and the slot from which workers take the current one.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::JoinSet,
};
use tracing::Instrument;

use super::watches::{Declared, Monitor, missing_right};
use crate::{
    cache::Subscription,
    capabilities::Context,
    interface::Mapping,
    route::{Inbox, Mailbox, Route},
    sandbox::Module,
};

const SWEEP_EVERY: Duration = Duration::from_secs(30);

/// What a plugin's workers share. It outlives revisions.
pub(super) struct Slot {
    pub plugin: String,
    pub current: parking_lot::RwLock<Option<Arc<Wired>>>,
    /// The plugin's share of the sandbox's pool. A call takes as much of it as of the pool.
    gate: Arc<Semaphore>,
    share: u32,
}

impl Slot {
    pub fn new(plugin: &str, share: u32) -> Self {
        Self {
            plugin: plugin.to_owned(),
            current: Default::default(),
            gate: Arc::new(Semaphore::new(share as usize)),
            share,
        }
    }

    /// Waits until a call may run, and gives the revision to run it on.
    pub async fn admit(&self) -> Option<(Arc<Wired>, OwnedSemaphorePermit)> {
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
    pub async fn alone(&self) -> OwnedSemaphorePermit {
        self.gate.clone().acquire_many_owned(self.share).await.expect("the semaphore is never closed")
    }
}

/// A revision joined to its watches and queues.
pub(super) struct Wired {
    pub module: Module,
    pub context: Arc<Context>,
    /// Per controller, in the manifest's order; the primary route comes first.
    pub routes: Vec<Vec<Arc<Route>>>,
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
        let route = |controller: usize, position: usize| {
            let Declared { spec, watch } = watches[controller][position].clone();
            // A controller with no watch of its own on a kind is woken by its siblings' watches.
            let is_blind = |other: usize| watches[other].iter().all(|own| own.watch.topic() != watch.topic());
            let readers =
                (0..inboxes.len()).filter(|&other| spec.track_reads && (other == controller || is_blind(other)));
            let default = if position == 0 { Mapping::Itself {} } else { Mapping::None {} };
            let context = context.clone();
            Arc::new(Route {
                readers: readers.map(|other| inboxes[other].clone()).collect(),
                primary: watches[controller][0].watch.clone(),
                filters: spec.filters.clone(),
                mapping: spec.map.clone().unwrap_or(default),
                inbox: inboxes[controller].clone(),
                mailbox: mailbox.clone(),
                is_allowed: Box::new(move |resource| missing_right(&spec, resource, &context.manifest.rules).is_none()),
                watch,
            })
        };
        let routes = watches
            .iter()
            .enumerate()
            .map(|(controller, own)| (0..own.len()).map(|position| route(controller, position)).collect());
        Self { routes: routes.collect(), module, context, watches: watches.concat() }
    }

    /// The primary route of the controller with this inbox, if the revision has that controller.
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
                tasks.spawn(resync(routes[0].clone(), period.0));
            }
        }
        tasks.spawn(Monitor::new(self.watches.clone(), self.context.manifest.rules.clone()).report().in_current_span());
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
        wired.context.belongings.writes.sweep(&watches).await;
        tokio::time::sleep(SWEEP_EVERY).await;
    }
}
