//! Turns watch events into keys to reconcile.

mod filter;
mod mailbox;
mod mapping;
mod primary;
mod reads;
mod wakes;

use std::{collections::BTreeSet, sync::Arc};

pub(crate) use mailbox::{Address, Mailbox, Posted};
pub(crate) use primary::Primary;
pub(crate) use reads::{Read, Reads, Tracker};
pub(crate) use wakes::{Wake, Wakes};

use crate::{
    api::Resource,
    cache::{Subscription, Watch},
    interface::{Filter, Mapping},
    model::{Event, Key, Object},
    queue::{Priority, Queue},
    telemetry::QueueMetrics,
};

/// Where one controller's keys go. It outlives revisions.
pub(crate) struct Inbox {
    pub queue: Arc<Queue<Key>>,
    pub reads: Reads,
    pub wakes: Wakes,
}

impl Inbox {
    pub fn new(metrics: QueueMetrics) -> Arc<Self> {
        Arc::new(Self { queue: Queue::new(metrics), reads: Reads::default(), wakes: Wakes::default() })
    }

    fn wake(&self, key: &Key, event: &Event, wake: Option<Wake>) {
        wake.into_iter().for_each(|wake| self.wakes.note(key, wake));
        self.queue.wake(key, priority(event), change(event));
    }
}

/// Joins one watch that a manifest declares to its controller.
pub(crate) struct Route {
    pub watch: Arc<Watch>,
    /// The watch's kind.
    pub kind: Arc<str>,
    pub primary: Arc<Primary>,
    /// Whether `watch` is one of `primary`'s.
    pub is_primary: bool,
    pub filters: Vec<Filter>,
    pub mapping: Mapping,
    pub inbox: Arc<Inbox>,
    /// The controllers whose tracked reads this watch wakes.
    pub readers: Vec<Arc<Inbox>>,
    pub mailbox: Arc<Mailbox>,
    /// Tells its revision from the others in the mailbox.
    pub revision: u64,
    /// Whether the manifest allows the watch. It is asked each time, because a CRD that arrives
    /// or returns after the revision was checked may have any plural and scope.
    pub is_allowed: Box<dyn Fn(&Resource) -> bool + Send + Sync>,
}

impl Route {
    /// Routes every later event, until the subscription is dropped.
    pub fn open(self: &Arc<Self>) -> Subscription {
        let route = self.clone();
        self.watch.subscribe(move |event| route.handle(event))
    }

    /// Routes everything that is in the cache now, at low priority.
    pub fn replay(self: &Arc<Self>) -> impl Future<Output = ()> + use<> {
        let (route, objects) = (self.clone(), self.watch.snapshot());
        async move {
            for object in objects {
                route.handle(&Event::Listed(object));
                tokio::task::consume_budget().await;
            }
        }
    }

    /// Wakes the key with this namespace and name, unless no primary object could have them.
    pub fn wake(&self, namespace: Option<&str>, name: &str, event: &Event) {
        if let Some(key) = self.primary.key(namespace, name) {
            self.inbox.wake(&key, event, Wake::by(&self.kind, event, false));
        }
    }

    /// The first filter that keeps the object out, as it is now.
    pub fn filter_against(&self, object: &Arc<Object>) -> Option<&Filter> {
        self.filters.iter().find(|filter| !filter::passes(filter, &Event::Listed(object.clone())))
    }

    /// The keys that a change to the object would wake, but for those of a router.
    pub fn keys_of(&self, object: &Arc<Object>) -> BTreeSet<Key> {
        let mut keys = self.inbox.reads.readers(self.watch.topic(), &Event::Listed(object.clone()));
        mapping::for_each_key(&self.mapping, self.primary.kind(), object, |namespace, name| {
            keys.extend(self.primary.key(namespace, name));
        });
        keys
    }

    /// Whether this route's keys are its objects, and this one's is gone. Its return would wake it.
    pub fn has_lost(&self, key: &Key) -> bool {
        self.mapping == (Mapping::Itself {}) && self.primary.find(key).is_none()
    }

    fn handle(&self, event: &Event) {
        if !self.watch.resource().is_some_and(|resource| (self.is_allowed)(&resource)) {
            return;
        }
        if let Event::Added(object) = event
            && self.is_primary
        {
            self.inbox.queue.forgive(&object.key);
        }
        if !self.filters.iter().all(|filter| filter::passes(filter, event)) {
            return;
        }
        match &self.mapping {
            Mapping::Router { name } => self.mailbox.post(name, self.watch.topic(), self.revision, event),
            mapping => {
                for object in event.objects() {
                    mapping::for_each_key(mapping, self.primary.kind(), object, |namespace, name| {
                        self.wake(namespace, name, event);
                    });
                }
            }
        }
        if !matches!(event, Event::Listed(_)) {
            for inbox in &self.readers {
                for key in inbox.reads.readers(self.watch.topic(), event) {
                    inbox.wake(&key, event, Wake::by(&self.kind, event, true));
                }
            }
        }
    }
}

fn priority(event: &Event) -> Priority {
    if matches!(event, Event::Listed(_)) { Priority::Low } else { Priority::High }
}

fn change(event: &Event) -> Option<u64> {
    (!matches!(event, Event::Listed(_))).then(|| event.change_id())
}
