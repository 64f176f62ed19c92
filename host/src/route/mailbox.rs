//! Events that wait for the plugin's `route` export.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    api::Topic,
    model::{Event, Key},
    queue::Queue,
    telemetry::QueueMetrics,
};

/// Past this many events for one object, the newest are merged.
const MAX_PENDING: usize = 16;

/// Whose events these are.
#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub(crate) struct Address {
    /// The name that `route` knows the watch by.
    pub watch: Arc<str>,
    /// Tells the watch from a later revision's that has the same name and other objects.
    pub topic: Topic,
    pub object: Key,
}

/// An event, and since when it has waited.
pub(crate) struct Posted {
    pub event: Event,
    pub at: Instant,
    /// The revision whose route let it through. None if it stands for several.
    pub revision: Option<u64>,
}

/// Events are kept one by one, because a router may look for a transition that merging would hide.
/// It outlives revisions, so a swap loses no delete.
pub(crate) struct Mailbox {
    pub queue: Arc<Queue<Address>>,
    pending: Mutex<HashMap<Address, Vec<Posted>>>,
}

impl Mailbox {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { queue: Queue::new(QueueMetrics::default()), pending: Mutex::default() })
    }

    pub(super) fn post(&self, watch: &str, topic: Topic, revision: u64, event: &Event) {
        let address = Address { watch: watch.into(), topic, object: event.latest().key.clone() };
        push(
            self.pending.lock().entry(address.clone()).or_default(),
            Posted { event: event.clone(), at: Instant::now(), revision: Some(revision) },
        );
        self.queue.wake(&address, super::priority(event), None);
    }

    /// The events for an address, oldest first.
    pub fn take(&self, address: &Address) -> Vec<Posted> {
        self.pending.lock().remove(address).unwrap_or_default()
    }

    /// Returns events that could not be routed yet.
    pub fn put_back(&self, address: &Address, events: Vec<Posted>) {
        let mut pending = self.pending.lock();
        let events_now = pending.entry(address.clone()).or_default();
        for later in std::mem::replace(events_now, events) {
            push(events_now, later);
        }
    }
}

fn push(events: &mut Vec<Posted>, mut posted: Posted) {
    if events.len() == MAX_PENDING {
        let merged = events.pop().and_then(|newest| newest.revision);
        posted.revision.take_if(|revision| Some(*revision) != merged);
        // With the history gone, present the object as if seen for the first time.
        if let Event::Changed { new, .. } = posted.event {
            posted.event = Event::Listed(new);
        }
    }
    events.push(posted);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::Object;

    #[test]
    fn a_backlog_is_bounded_and_ends_with_the_latest_state() {
        let version = |generation: i64| Object::with_metadata(json!({"name": "a", "generation": generation}));
        let (mailbox, address) =
            (Mailbox::new(), Address { watch: "w".into(), topic: Topic(1), object: Key::new(None, "a") });
        let post = |generation| {
            mailbox.post("w", Topic(1), 1, &Event::Changed { old: version(generation - 1), new: version(generation) })
        };
        post(1);
        let failed = mailbox.take(&address);
        (2..=100).for_each(post);
        mailbox.put_back(&address, failed);

        let events = mailbox.take(&address);
        let generations: Vec<i64> = events.iter().map(|posted| posted.event.latest().generation).collect();
        assert_eq!(generations, (1..16).chain([100]).collect::<Vec<_>>());
        assert!(matches!(events[15].event, Event::Listed(_)));
    }
}
