//! The objects of one watch, and the events that changing them amounts to.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use tokio::time::Instant;

use crate::model::{Event, Key, Object, Query, fingerprint};

/// Enough to outlast the moment between a delete's event and its reply.
const REMEMBERED_REMOVALS: usize = 1024;

#[derive(Default)]
pub(super) struct Store {
    objects: BTreeMap<Key, Arc<Object>>,
    /// Each owner's UID fingerprint, with the key of something that it owns.
    owned: BTreeSet<(u64, Key)>,
    /// The removal ids of recent deletes, with the resourceVersion of each.
    removals: VecDeque<(u64, u64)>,
    /// Everything up to this resourceVersion is in the store.
    pub version: u64,
    /// When the last complete list began. Every write that had finished by then is in the store.
    pub listed_at: Option<Instant>,
}

impl Store {
    pub fn len(&self) -> usize {
        self.objects.len()
    }

    pub fn get(&self, key: &Key) -> Option<&Arc<Object>> {
        self.objects.get(key)
    }

    /// The matching objects, in key order.
    pub fn select(&self, query: &Query) -> Vec<Arc<Object>> {
        let first = Key::new(query.namespace.as_deref(), "");
        let matches = |object: &&Arc<Object>| query.matches(object);
        match &query.owner_uid {
            Some(uid) => {
                let owner = fingerprint(uid.as_str());
                let keys = self.owned.range((owner, first)..).take_while(|(other, _)| *other == owner);
                keys.filter_map(|(_, key)| self.get(key)).filter(matches).cloned().collect()
            }
            None => {
                let in_namespace = |object: &&Arc<Object>| query.covers_namespace(object.key.namespace.as_deref());
                let objects = self.objects.range(first..).map(|(_, object)| object);
                objects.take_while(in_namespace).filter(matches).cloned().collect()
            }
        }
    }

    /// The resourceVersion at which this removal happened, if the watch lately reported it.
    pub fn removed_at(&self, removal_id: u64) -> Option<u64> {
        self.removals.iter().rev().find(|(id, _)| *id == removal_id).map(|(_, version)| *version)
    }

    /// Adds or replaces an object. Another object under the same name is a delete and an add.
    pub fn put(&mut self, new: Arc<Object>, events: &mut Vec<Event>) {
        if self.get(&new.key).is_some_and(|old| old.is_same_version(&new)) {
            return;
        }
        let old = self.take(&new.key);
        self.owned.extend(owner_entries(&new));
        self.objects.insert(new.key.clone(), new.clone());
        match old {
            Some(old) if old.uid == new.uid => events.push(Event::Changed { old, new }),
            old => events.extend(old.map(Event::Deleted).into_iter().chain([Event::Added(new)])),
        }
    }

    /// Removes an object, given its final state.
    pub fn remove(&mut self, last: Arc<Object>, events: &mut Vec<Event>) {
        if let Some(version) = last.version {
            if self.removals.len() == REMEMBERED_REMOVALS {
                self.removals.pop_front();
            }
            self.removals.push_back((Object::removal_id(&last.uid), version));
        }
        self.take(&last.key);
        events.push(Event::Deleted(last));
    }

    /// Makes the store hold exactly `listed`, with an event for each change that the watch missed.
    pub fn replace(&mut self, listed: BTreeMap<Key, Arc<Object>>, events: &mut Vec<Event>) {
        let gone: Vec<Key> = self.objects.keys().filter(|key| !listed.contains_key(key)).cloned().collect();
        events.extend(gone.iter().filter_map(|key| self.take(key)).map(Event::Deleted));
        for object in listed.into_values() {
            self.put(object, events);
        }
    }

    fn take(&mut self, key: &Key) -> Option<Arc<Object>> {
        let object = self.objects.remove(key)?;
        for entry in owner_entries(&object) {
            self.owned.remove(&entry);
        }
        Some(object)
    }
}

fn owner_entries(object: &Object) -> impl Iterator<Item = (u64, Key)> {
    object.owners.iter().map(|owner| (fingerprint(&*owner.uid), object.key.clone()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[derive(Clone, Debug)]
    enum Step {
        Put(Arc<Object>),
        Remove(Arc<Object>),
        Relist(Vec<Arc<Object>>),
    }

    /// Few enough objects that they collide. As on a real server, equal versions are equal objects.
    fn object() -> impl Strategy<Value = Arc<Object>> {
        ("[mn]", "[ab]", 0..2_u8, 1..5_u8).prop_map(|(namespace, name, life, version)| {
            Object::with_metadata(json!({
                "namespace": namespace, "name": name, "uid": format!("{namespace}{name}{life}"),
                "resourceVersion": version.to_string(), "labels": {"odd": (version % 2).to_string()},
                "ownerReferences": [{"apiVersion": "v1", "kind": "A", "name": "a", "uid": (version / 3).to_string()}],
            }))
        })
    }

    fn step() -> impl Strategy<Value = Step> {
        prop_oneof![
            object().prop_map(Step::Put),
            object().prop_map(Step::Remove),
            prop::collection::vec(object(), 0..4).prop_map(Step::Relist),
        ]
    }

    fn query() -> impl Strategy<Value = Query> {
        (prop::option::of("[mn]"), "(odd=[01])?", prop::option::of("[01]")).prop_map(
            |(namespace, labels, owner_uid)| Query {
                namespace,
                labels: labels.parse().unwrap(),
                owner_uid,
                ..Query::default()
            },
        )
    }

    fn versions<'a>(objects: impl IntoIterator<Item = &'a Arc<Object>>) -> Vec<u64> {
        objects.into_iter().map(|object| object.change_id()).collect()
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn events_rebuild_the_truth_and_indexes_agree_with_a_scan(steps in prop::collection::vec(step(), 0..20), query in query()) {
            let mut store = Store::default();
            let mut truth = BTreeMap::new();
            let mut rebuilt = BTreeMap::new();
            for step in steps {
                let mut events = Vec::new();
                match step {
                    Step::Put(object) => {
                        truth.insert(object.key.clone(), object.clone());
                        store.put(object, &mut events);
                    }
                    Step::Remove(object) => {
                        truth.remove(&object.key);
                        store.remove(object, &mut events);
                    }
                    Step::Relist(objects) => {
                        truth = objects.into_iter().map(|object| (object.key.clone(), object)).collect();
                        store.replace(truth.clone(), &mut events);
                    }
                }
                for event in events {
                    match event {
                        Event::Deleted(old) => drop(rebuilt.remove(&old.key)),
                        Event::Added(new) => prop_assert!(rebuilt.insert(new.key.clone(), new).is_none()),
                        Event::Changed { old, new } => {
                            prop_assert!(old.uid == new.uid && old.version != new.version);
                            prop_assert!(rebuilt.insert(new.key.clone(), new).unwrap().is_same_version(&old));
                        }
                        Event::Listed(_) => prop_assert!(false, "only a replay lists"),
                    }
                }
                prop_assert_eq!(versions(rebuilt.values()), versions(truth.values()));
                prop_assert_eq!(versions(&store.select(&query)), versions(truth.values().filter(|object| query.matches(object))));
                prop_assert_eq!(store.owned.len(), truth.len());
            }
        }
    }
}
