//! The objects that a controller's keys name, as with controller-runtime's `For`.

use std::sync::Arc;

use kubegraft_api::model::{Event, Key, Kind, Object, check_segment};

use super::Route;
use crate::cache::{InformerHandle, ResolvedScope, Subscription};

const MAX_KEY_BYTES: usize = 2048;

/// What a controller reconciles.
pub struct Primary {
    pub watch: Arc<InformerHandle>,
    /// The finalizers that the manifest declares for this kind.
    pub finalizers: Vec<String>,
    /// Whether a key need not be one that these objects could have.
    pub takes_any_key: bool,
}

impl Primary {
    pub fn kind(&self) -> &Kind {
        &self.watch.scope().kind
    }

    /// Returns the watch's scope if it could hold an object with this key, and the cluster serves the kind.
    pub fn scope_for(&self, key: &Key) -> Option<Arc<ResolvedScope>> {
        let resolved = self.watch.resolved_scope()?;
        (resolved.query.may_be_listed(key) && self.watch.covers_namespace(key.namespace.as_deref())).then_some(resolved)
    }

    /// The declared finalizers that the object has.
    pub fn finalizers_on(&self, object: &Object) -> Vec<String> {
        let mut finalizers = object.finalizers();
        finalizers.retain(|name| self.finalizers.contains(name));
        finalizers
    }

    /// Returns the object in the cache, even if its informer is not synced.
    pub fn find(&self, key: &Key) -> Option<Arc<Object>> {
        self.watch.peek(key)
    }

    /// The key with this namespace and name, unless none of these objects could have them.
    pub fn key(&self, namespace: Option<&str>, name: &str) -> Option<Key> {
        if self.takes_any_key {
            return (namespace.map_or(0, str::len) + name.len() <= MAX_KEY_BYTES).then(|| Key::new(namespace, name));
        }
        namespace.into_iter().chain([name]).try_for_each(|part| check_segment("name", part)).ok()?;
        let key = self.watch.resource()?.key(namespace, name)?;
        // Reuse the cached object's key, so that its strings are shared and not copied.
        let shared = |key| self.find(&key).map_or(key, |object| object.key.clone());
        self.watch.covers_namespace(key.namespace.as_deref()).then(|| shared(key))
    }
}

/// Wakes the keys of objects that are being deleted outside the primary watch's selector, so that their finalizers can
/// be removed. `watch` has all objects of the kind that are being deleted.
#[derive(Clone)]
pub struct Terminating {
    pub watch: Arc<InformerHandle>,
    pub primary: Arc<Route>,
}

impl Terminating {
    /// Routes every later event, until the subscription is dropped.
    pub fn subscribe(&self) -> Subscription {
        let route = self.primary.clone();
        self.watch.subscribe(move |event| handle(&route, event))
    }

    /// Routes what is being deleted now, at low priority.
    pub fn resync(&self) {
        self.watch.snapshot().into_iter().for_each(|object| handle(&self.primary, &Event::Listed(object)));
    }
}

/// Whether the finalizer is this plugin's own is decided when the key leaves the queue.
fn handle(route: &Route, event: &Event) {
    let has_finalizer = |object: &Arc<Object>| !route.primary.finalizers_on(object).is_empty();
    let key = &event.latest().key;
    let is_of_interest = match event {
        Event::Deleted(_) => route.queue.finalizing.lock().remove(key).is_some(),
        _ => event.objects().any(has_finalizer),
    };
    if is_of_interest && route.is_permitted() && route.primary.find(key).is_none() {
        route.wake(key, event);
    }
}
