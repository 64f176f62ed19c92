//! The objects that a controller's keys name.

use std::sync::Arc;

use crate::{
    cache::Watch,
    model::{Key, Kind, Object, check_segment},
};

/// A controller's primary watches: one, or one for each namespace of a confined plugin.
pub(crate) struct Primary(pub Vec<Arc<Watch>>);

impl Primary {
    pub fn kind(&self) -> &Kind {
        &self.0[0].scope().kind
    }

    pub fn is_served(&self) -> bool {
        self.0.iter().any(|watch| watch.resource().is_some())
    }

    /// The object in the cache, believable or not.
    pub fn find(&self, key: &Key) -> Option<Arc<Object>> {
        self.0.iter().find_map(|watch| watch.peek(key))
    }

    /// The key with this namespace and name, unless none of these objects could have them.
    pub fn key(&self, namespace: Option<&str>, name: &str) -> Option<Key> {
        namespace.into_iter().chain([name]).try_for_each(|part| check_segment("name", part)).ok()?;
        let key = self.0.iter().find_map(|watch| watch.resource())?.key(namespace, name)?;
        let is_covered = |watch: &Arc<Watch>| watch.scope().query.covers_namespace(namespace);
        // With the cached object's own key, what each plugin keeps per key holds no copy of the names.
        let shared = |key| self.find(&key).map_or(key, |object| object.key.clone());
        (key.namespace.is_none() || self.0.iter().any(is_covered)).then(|| shared(key))
    }
}
