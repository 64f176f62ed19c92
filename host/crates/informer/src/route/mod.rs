//! Turns watch events into keys to reconcile, as controller-runtime's predicates and event handlers do. To wake a key
//! is to add it to its controller's work queue. [`Route::handle`] is the path of an event.

mod bodies;
mod filter;
mod mapping;
mod primary;
mod reads;
mod router_queue;
mod wakes;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

pub use filter::{is_opt_in, opts_in};
use kubegraft_api::{
    interface::{Filter, Mapping, Resource},
    model::{Event, Key, Object},
};
use kubegraft_telemetry::QueueMetrics;
use parking_lot::Mutex;
pub use primary::{Primary, Terminating};
pub use reads::{Read, ReadIndex, ReadTracker};
pub use router_queue::{QueuedEvent, RouterKey, RouterQueue};
use tokio::{sync::Notify, time::Instant};
pub use wakes::{WakeReason, WakeReasons};

use crate::{
    cache::{InformerHandle, Subscription},
    queue::{Priority, Queue},
};

/// A controller's work queue, and what is remembered about its keys. It outlives revisions.
pub struct ControllerQueue {
    pub workqueue: Arc<Queue<Key>>,
    pub reads: ReadIndex,
    pub wakes: WakeReasons,
    /// The keys whose objects are no longer selected but still have this plugin's finalizer, and since when. Such a key
    /// is woken when its object is deleted.
    pub finalizing: Mutex<HashMap<Key, Instant>>,
}

impl ControllerQueue {
    pub fn new(metrics: QueueMetrics) -> Arc<Self> {
        Arc::new(Self {
            workqueue: Queue::new(metrics),
            reads: ReadIndex::default(),
            wakes: WakeReasons::default(),
            finalizing: Mutex::default(),
        })
    }

    /// Queues a key of that kind because someone has asked for it, and resets its backoff.
    pub fn requeue(&self, kind: &Arc<str>, key: &Key) {
        self.wakes.note(key, WakeReason::requested(kind, key));
        self.workqueue.forget(key);
        self.workqueue.wake(key, Priority::High, None);
    }

    fn wake(&self, key: &Key, event: &Event, reason: Option<WakeReason>) {
        if let Some(reason) = reason {
            self.wakes.note(key, reason);
        }
        let write_id = (!matches!(event, Event::Listed(_))).then(|| event.write_id());
        self.workqueue.wake(key, priority(event), write_id);
    }
}

/// Connects one watch in a manifest to its controller, like one call of controller-runtime's `Watches`.
pub struct Route {
    pub watch: Arc<InformerHandle>,
    /// The watch's kind.
    pub kind: Arc<str>,
    pub primary: Arc<Primary>,
    /// Whether `watch` is `primary`'s.
    pub is_primary: bool,
    pub filters: Vec<Filter>,
    pub mapping: Mapping,
    pub queue: Arc<ControllerQueue>,
    /// The controllers whose tracked reads this watch wakes.
    pub readers: Vec<Arc<ControllerQueue>>,
    pub router_queue: Arc<RouterQueue>,
    /// This is notified when the plugin's `route` export cannot be given an event.
    pub missed_event: Notify,
    /// Tells this revision's events from those of others in `router_queue`.
    pub revision: u64,
    /// Whether the manifest allows the watch. It is asked each time, because a CRD that arrives
    /// or returns after the revision was checked may have any plural and scope.
    pub is_allowed: Box<dyn Fn(&Resource) -> bool + Send + Sync>,
}

impl Route {
    /// Routes every later event, until the subscription is dropped.
    pub fn subscribe(self: &Arc<Self>) -> Subscription {
        let route = self.clone();
        self.watch.subscribe(move |event| route.handle(event))
    }

    /// Routes everything that is in the cache now, at low priority.
    pub fn resync(self: &Arc<Self>) -> impl Future<Output = ()> + use<> {
        let route = self.clone();
        let objects = self.watch.snapshot();
        async move {
            for object in objects {
                route.handle(&Event::Listed(object));
                tokio::task::consume_budget().await;
            }
        }
    }

    /// Like [`Self::resync`], but the keys that need no `route` to be found are returned, and not queued.
    pub fn keys_to_resync(&self) -> BTreeSet<Key> {
        let mut keys = BTreeSet::new();
        for object in self.watch.snapshot().into_iter().filter(|_| self.is_permitted()) {
            if matches!(self.mapping, Mapping::Router { .. }) || self.rejecting_filter(&object).is_some() {
                self.handle(&Event::Listed(object));
            } else {
                keys.extend(self.mapped_keys([&object]));
            }
        }
        keys
    }

    /// Normalizes a key that the plugin's `route` export returned. Returns `None` if no primary object could have it,
    /// or if it was `seen` before: a key that is woken again after a worker has taken it would run twice.
    pub fn routed_key(&self, key: &Key, seen: &mut HashSet<Key>) -> Option<Key> {
        self.primary.key(key.namespace.as_deref(), &key.name).filter(|key| seen.insert(key.clone()))
    }

    /// Wakes a key that the event maps to.
    pub fn wake(&self, key: &Key, event: &Event) {
        self.queue.wake(key, event, WakeReason::by(&self.kind, event, false));
    }

    /// Returns the first filter that rejects the object as it is now.
    pub fn rejecting_filter(&self, object: &Arc<Object>) -> Option<&Filter> {
        self.filters.iter().find(|filter| !filter::passes(filter, &Event::Listed(object.clone())))
    }

    /// Returns the keys that a change to the object would wake, except those from the `route` export.
    pub fn keys_of(&self, object: &Arc<Object>) -> BTreeSet<Key> {
        let mut keys = self.queue.reads.readers(self.watch.kind_id(), &Event::Listed(object.clone()));
        keys.extend(self.mapped_keys([object]));
        keys
    }

    /// Whether this route maps objects to their own keys, and the key's object is gone. A new one would wake the key.
    pub fn is_object_gone(&self, key: &Key) -> bool {
        self.mapping == (Mapping::Itself {}) && self.primary.find(key).is_none()
    }

    /// Whether an object has stopped matching this primary watch's filters, and is being deleted with a
    /// declared finalizer on it.
    pub fn is_deselected_with_finalizer(&self, object: &Object) -> bool {
        object.is_terminating && !opts_in(&self.filters, object) && !self.primary.finalizers_on(object).is_empty()
    }

    /// An event that the filters drop must still let a deletion finish, unless the object is paused.
    fn wake_to_finalize(&self, event: &Event) {
        let object = event.latest();
        let is_paused = || {
            let mut others = self.filters.iter().filter(|filter| !is_opt_in(filter));
            others.any(|filter| !filter::passes(filter, &Event::Listed(object.clone())))
        };
        let must_wake = match event {
            Event::Deleted(_) => self.queue.finalizing.lock().remove(&object.key).is_some(),
            _ => self.is_deselected_with_finalizer(object) && !is_paused(),
        };
        if must_wake {
            self.wake(&object.key, event);
        }
    }

    fn is_permitted(&self) -> bool {
        self.watch.resource().is_some_and(|resource| (self.is_allowed)(&resource))
    }

    /// Filters an event, maps it to keys, and adds those to the work queue.
    fn handle(&self, event: &Event) {
        if !self.is_permitted() {
            return;
        }
        if let Event::Added(object) = event
            && self.is_primary
        {
            self.queue.workqueue.forget(&object.key);
        }
        if !self.filters.iter().all(|filter| filter::passes(filter, event)) {
            if self.is_primary {
                self.wake_to_finalize(event);
            }
            return;
        }
        // Every key is found before any is woken, and is woken once. A worker may take it at once,
        // and a second wake for the same event would then run it again. Only a router's keys come
        // later, so one of them that also read the object may run twice.
        let mapped = self.mapped_keys(event.objects());
        let readers = self.readers.iter().filter(|_| !matches!(event, Event::Listed(_)));
        let readers: Vec<_> = readers.map(|queue| (queue, queue.reads.readers(self.watch.kind_id(), event))).collect();

        if let Mapping::Router { name } = &self.mapping
            && self.router_queue.push(name, self.watch.kind_id(), self.revision, event).is_err()
        {
            self.missed_event.notify_one();
        }
        mapped.iter().for_each(|key| self.wake(key, event));
        for (queue, keys) in readers {
            let is_woken = |key| Arc::ptr_eq(queue, &self.queue) && mapped.contains(key);
            for key in keys.iter().filter(|key| !is_woken(*key)) {
                queue.wake(key, event, WakeReason::by(&self.kind, event, true));
            }
        }
    }

    fn mapped_keys<'a>(&self, objects: impl IntoIterator<Item = &'a Arc<Object>>) -> BTreeSet<Key> {
        let mut keys = BTreeSet::new();
        for object in objects {
            mapping::for_each_key(&self.mapping, self.primary.kind(), object, |namespace, name| {
                keys.extend(self.primary.key(namespace, name));
            });
        }
        keys
    }
}

fn priority(event: &Event) -> Priority {
    if matches!(event, Event::Listed(_)) { Priority::Low } else { Priority::High }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{client::config_maps, queue::Outcome};

    /// There are so many that the worker has begun on the first before the last is woken.
    const OWNERS: usize = 5000;

    /// Wakes the ConfigMaps that own a ConfigMap, or that read it.
    fn route(queue: &Arc<ControllerQueue>) -> Route {
        let resource = Resource { namespaced: false, ..config_maps() };
        let watch = InformerHandle::without_reflector(Some(resource));
        Route {
            kind: "ConfigMap".into(),
            primary: Arc::new(Primary { watch: watch.clone(), finalizers: Vec::new(), takes_any_key: false }),
            is_primary: false,
            filters: Vec::new(),
            mapping: Mapping::Owner { any_owner: true },
            queue: queue.clone(),
            readers: vec![queue.clone()],
            router_queue: RouterQueue::new(),
            missed_event: Notify::new(),
            revision: 1,
            is_allowed: Box::new(|_| true),
            watch,
        }
    }

    #[tokio::test]
    async fn a_routers_keys_for_one_cluster_scoped_object_are_one() {
        let route = route(&ControllerQueue::new(QueueMetrics::default()));
        let mut seen = HashSet::new();
        let keys = [Some("a"), Some("b"), None].map(|namespace| route.routed_key(&Key::new(namespace, "x"), &mut seen));
        assert_eq!(keys, [Some(Key::new(None, "x")), None, None]);
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn an_event_that_leads_to_a_key_in_several_ways_runs_it_once() {
        let queue = ControllerQueue::new(QueueMetrics::default());
        queue.workqueue.set_workers(1);
        let route = route(&queue);
        let last = Key::new(None, "last");
        let owner = |number: usize| json!({"apiVersion": "v1", "kind": "ConfigMap", "name": number.to_string(), "uid": number.to_string()});
        let child = Object::with_metadata(
            json!({"name": "child", "ownerReferences": (0..OWNERS).map(owner).collect::<Vec<_>>()}),
        );

        let read = Read::object(route.watch.kind_id(), &child.key);
        let worker = tokio::spawn({
            let queue = queue.clone();
            let last = last.clone();
            async move {
                let mut runs = 0;
                loop {
                    let item = queue.workqueue.next().await;
                    if item.key == last {
                        return runs;
                    }
                    ReadTracker::new(queue.clone(), item.key.clone()).record(read.clone());
                    item.finish(Outcome::Done, Vec::new());
                    runs += 1;
                }
            }
        });
        route.handle(&Event::Changed { old: child.clone(), new: child });
        queue.workqueue.wake(&last, Priority::High, None);
        assert_eq!(worker.await.unwrap(), OWNERS);
    }
}
