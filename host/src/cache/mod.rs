//! Keeps watched objects in memory, and knows when a read may be answered from there.

mod frames;
mod reflector;
mod store;
mod watch;
mod writes;

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
pub(crate) use watch::{Health, Scope, Subscription, Watch};
pub(crate) use writes::{Target, Writes};

use crate::api::{Client, Topic};

/// All running watches. Whoever asks for the same scope through the same client shares one.
#[derive(Default)]
pub(crate) struct Cache {
    watches: Mutex<HashMap<(Topic, Scope), Weak<Watch>>>,
}

impl Cache {
    /// Joins or starts a watch. It ends when the last holder drops it.
    pub fn watch(&self, client: &Client, scope: Scope) -> Arc<Watch> {
        let mut watches = self.watches.lock();
        watches.retain(|_, watch| watch.strong_count() > 0);
        let slot = watches.entry((client.topic(&scope.kind), scope.clone())).or_default();
        slot.upgrade().unwrap_or_else(|| {
            let watch = Watch::start(client.clone(), scope, reflector::run);
            *slot = Arc::downgrade(&watch);
            watch
        })
    }
}
