//! Remembers what each key's reconcile read, to wake the key when that changes.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;

use super::Inbox;
use crate::{
    api::Topic,
    model::{Event, Key, Object, Query, fingerprint},
};

/// Past this, a key is woken by any change to a kind that it goes on to read.
const MAX_READS_PER_KEY: usize = 256;
/// Longer selectors are not kept, so such a list is woken by a little more than it selects.
const MAX_SELECTOR_BYTES: usize = 512;

/// A get or a list, whether or not it found anything.
#[derive(Clone, PartialEq)]
pub(crate) struct Read {
    topic: Topic,
    anchor: u64,
    query: Option<Arc<Query>>,
}

/// The narrowest fact that every object matching a read must have. Reads are indexed by it, so that
/// an event is compared with few of them.
#[derive(Hash)]
enum Anchor<'a> {
    Object(&'a Key),
    Owner(&'a str),
    Label(&'a str, &'a str),
    Namespace(&'a str),
    Any,
}

impl Anchor<'_> {
    fn id(self, topic: Topic) -> u64 {
        fingerprint((topic, self))
    }

    fn all_of(object: &Object) -> impl Iterator<Item = Anchor<'_>> {
        [Anchor::Object(&object.key), Anchor::Any]
            .into_iter()
            .chain(object.key.namespace.as_deref().map(Anchor::Namespace))
            .chain(object.owners.iter().map(|owner| Anchor::Owner(&owner.uid)))
            .chain(object.labels().map(|(key, value)| Anchor::Label(key, value)))
    }
}

impl Read {
    pub fn object(topic: Topic, key: &Key) -> Self {
        Self { topic, anchor: Anchor::Object(key).id(topic), query: None }
    }

    pub fn list(topic: Topic, query: &Query) -> Self {
        let anchor = (query.owner_uid.as_deref().map(Anchor::Owner))
            .or_else(|| query.labels.required().next().map(|(key, value)| Anchor::Label(key, value)))
            .or_else(|| query.namespace.as_deref().map(Anchor::Namespace));
        let is_small = format!("{}{}", query.labels, query.fields).len() <= MAX_SELECTOR_BYTES;
        Self {
            topic,
            anchor: anchor.unwrap_or(Anchor::Any).id(topic),
            query: is_small.then(|| Arc::new(query.clone())),
        }
    }

    pub fn everything(topic: Topic) -> Self {
        Self { topic, anchor: Anchor::Any.id(topic), query: None }
    }

    /// Whether it is a get of an object with the reader's own key.
    fn is_of_namesake(&self, reader: &Key) -> bool {
        self.anchor == Anchor::Object(reader).id(self.topic)
    }
}

/// The reads of one controller's keys.
#[derive(Default)]
pub(crate) struct Reads(Mutex<Index>);

/// A bit for each of the index's `topics`.
type Topics = u64;

#[derive(Default)]
struct Index {
    /// Most keys read only objects of their own name, and then this is all that they cost.
    namesakes: HashMap<Key, Topics>,
    topics: Vec<Topic>,
    /// All other reads.
    by_reader: HashMap<Key, Vec<Read>>,
    by_anchor: BTreeSet<(u64, Key)>,
}

impl Index {
    fn bit(&self, topic: Topic) -> Option<Topics> {
        self.topics.iter().position(|known| *known == topic).map(|position| 1 << position)
    }

    /// None once all bits are taken.
    fn assign_bit(&mut self, topic: Topic) -> Option<Topics> {
        if !self.topics.contains(&topic) && self.topics.len() < Topics::BITS as usize {
            self.topics.push(topic);
        }
        self.bit(topic)
    }
}

impl Reads {
    /// Forgets a key whose object is gone, which would otherwise be remembered for ever.
    pub fn forget(&self, key: &Key) {
        self.replace(key, 0, Vec::new());
    }

    /// `namesakes` and `kept` have all been recorded.
    fn replace(&self, key: &Key, namesakes: Topics, mut kept: Vec<Read>) {
        let mut index = self.0.lock();
        match namesakes {
            0 => index.namesakes.remove(key),
            _ => index.namesakes.insert(key.clone(), namesakes),
        };
        for earlier in index.by_reader.remove(key).unwrap_or_default() {
            if !kept.iter().any(|read| read.anchor == earlier.anchor) {
                index.by_anchor.remove(&(earlier.anchor, key.clone()));
            }
        }
        if !kept.is_empty() {
            kept.shrink_to_fit();
            index.by_reader.insert(key.clone(), kept);
        }
    }

    /// The keys that read the object as it was or as it is.
    pub(super) fn readers(&self, topic: Topic, event: &Event) -> BTreeSet<Key> {
        let index = self.0.lock();
        let mut readers = BTreeSet::new();
        let namesake = &event.latest().key;
        if index.bit(topic).zip(index.namesakes.get(namesake)).is_some_and(|(bit, read)| read & bit != 0) {
            readers.insert(namesake.clone());
        }
        for object in event.objects().filter(|_| !index.by_anchor.is_empty()) {
            let first = Key::new(None, "");
            for anchor in Anchor::all_of(object).map(|anchor| anchor.id(topic)) {
                let candidates =
                    index.by_anchor.range((anchor, first.clone())..).take_while(|(other, _)| *other == anchor);
                let matches = |read: &Read| {
                    read.anchor == anchor && read.query.as_ref().is_none_or(|query| query.matches(object))
                };
                readers.extend(
                    candidates.map(|(_, key)| key).filter(|key| index.by_reader[key].iter().any(matches)).cloned(),
                );
            }
        }
        readers
    }
}

/// Records the reads of one reconcile. Unless it succeeds, they are added to the earlier ones: a
/// reconcile that stopped early still depends on what it did not get to.
pub(crate) struct Tracker {
    inbox: Arc<Inbox>,
    key: Key,
    namesakes: Topics,
    made: Vec<Read>,
}

impl Tracker {
    pub fn new(inbox: Arc<Inbox>, key: Key) -> Self {
        Self { inbox, key, namesakes: 0, made: Vec::new() }
    }

    /// Call before reading, so that no change can fall between the two.
    pub fn record(&mut self, mut read: Read) {
        let mut index = self.inbox.reads.0.lock();
        if let Some(bit) = read.is_of_namesake(&self.key).then(|| index.assign_bit(read.topic)).flatten() {
            *index.namesakes.entry(self.key.clone()).or_default() |= bit;
            self.namesakes |= bit;
            return;
        }
        let known = index.by_reader.entry(self.key.clone()).or_default();
        if known.len() >= MAX_READS_PER_KEY && !known.contains(&read) {
            read = Read::everything(read.topic);
        }
        if !known.contains(&read) {
            known.push(read.clone());
            index.by_anchor.insert((read.anchor, self.key.clone()));
        }
        if !self.made.contains(&read) {
            self.made.push(read);
        }
    }

    /// Forgets what only earlier reconciles read.
    pub fn succeeded(self) {
        self.inbox.reads.replace(&self.key, self.namesakes, self.made);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::telemetry::QueueMetrics;

    const TOPIC: Topic = Topic(1);

    fn inbox() -> Arc<Inbox> {
        Inbox::new(QueueMetrics::default())
    }

    fn reconcile(inbox: &Arc<Inbox>, reads: impl IntoIterator<Item = Read>) -> Tracker {
        let mut tracker = Tracker::new(inbox.clone(), Key::new(None, "reader"));
        reads.into_iter().for_each(|read| tracker.record(read));
        tracker
    }

    fn get(name: &str) -> Read {
        Read::object(TOPIC, &Key::new(None, name))
    }

    fn wakes(inbox: &Inbox, topic: Topic, name: &str) -> bool {
        !inbox.reads.readers(topic, &Event::Added(Object::with_metadata(json!({"name": name})))).is_empty()
    }

    #[test]
    fn success_replaces_the_reads_and_failure_adds_to_them() {
        let inbox = inbox();
        let woken_by = || ["a", "b", "c"].map(|name| wakes(&inbox, TOPIC, name));
        reconcile(&inbox, [get("a")]).succeeded();
        drop(reconcile(&inbox, [get("b")]));
        assert_eq!(woken_by(), [true, true, false]);
        assert!(!wakes(&inbox, Topic(2), "a"));
        reconcile(&inbox, [get("b"), get("c")]).succeeded();
        assert_eq!(woken_by(), [false, true, true]);
        reconcile(&inbox, []).succeeded();
        let index = inbox.reads.0.lock();
        assert!(index.by_anchor.is_empty() && index.by_reader.is_empty());
    }

    #[test]
    fn a_read_of_a_namesake_wakes_like_any_other() {
        let inbox = inbox();
        reconcile(&inbox, [get("reader")]).succeeded();
        assert_eq!([TOPIC, Topic(2)].map(|topic| wakes(&inbox, topic, "reader")), [true, false]);
        reconcile(&inbox, [get("a")]).succeeded();
        assert!(!wakes(&inbox, TOPIC, "reader"));
    }

    #[test]
    fn namesakes_of_more_topics_than_there_are_bits_all_wake() {
        let inbox = inbox();
        let namesake = |topic| Read::object(Topic(topic), &Key::new(None, "reader"));
        reconcile(&inbox, (0..100).map(namesake)).succeeded();
        assert!((0..100).all(|topic| wakes(&inbox, Topic(topic), "reader")));
        reconcile(&inbox, [3, 99].map(namesake)).succeeded();
        assert_eq!((0..100).filter(|topic| wakes(&inbox, Topic(*topic), "reader")).collect::<Vec<_>>(), [3, 99]);
    }

    #[test]
    fn too_many_reads_widen_to_the_kind() {
        let inbox = inbox();
        reconcile(&inbox, (0..1000).map(|name| get(&name.to_string()))).succeeded();
        assert_eq!(inbox.reads.0.lock().by_anchor.len(), MAX_READS_PER_KEY + 1);
        assert!(wakes(&inbox, TOPIC, "999"));
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn a_list_wakes_when_an_object_enters_leaves_or_changes_in_it(
            (namespace, labels, owner_uid) in (prop::option::of("[mn]"), "(a=1|a!=1|a=2,b|b)?", prop::option::of("[uv]")),
            [old, new] in prop::array::uniform2(("[mn]", prop::collection::btree_map("[ab]", "[12]", 0..3), "[uv]")),
        ) {
            let query = Query { namespace, labels: labels.parse().unwrap(), owner_uid, ..Query::default() };
            let [old, new] = [old, new].map(|(namespace, labels, uid)| {
                let owner = json!({"apiVersion": "v1", "kind": "A", "name": "a", "uid": uid});
                Object::with_metadata(json!({"namespace": namespace, "labels": labels, "ownerReferences": [owner]}))
            });
            let inbox = inbox();
            reconcile(&inbox, [Read::list(TOPIC, &query)]).succeeded();
            let expected = query.matches(&old) || query.matches(&new);
            prop_assert_eq!(inbox.reads.readers(TOPIC, &Event::Changed { old, new }).len(), usize::from(expected));
        }
    }
}
