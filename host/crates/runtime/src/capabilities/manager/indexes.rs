//! Remembers the values that a plugin has computed for its field indexes.
//!
//! A lookup leaves out only the objects whose present version is known not to match. So it needs no call into the
//! plugin, covers the plugin's own writes as any list does, and is right however much has been forgotten.

use std::{collections::HashMap, sync::Arc};

use kubegraft_api::{
    interface::IndexLookup,
    model::{Object, fingerprint},
};
use parking_lot::RwLock;

/// With more values than this in all, those of deleted objects are got rid of by starting afresh.
const MAX_VALUES: usize = 500_000;
const MAX_VALUES_OF_OBJECT: usize = 1024;

#[derive(Default)]
pub(crate) struct Indexes(RwLock<Entries>);

#[derive(Default)]
struct Entries {
    /// By the fingerprint of an index and a UID: a resourceVersion, and the fingerprints of its values.
    known: HashMap<u64, (u64, Box<[u64]>)>,
    /// Each entry counts for one more than it has.
    values: usize,
}

impl Indexes {
    pub fn note(&self, index: &str, uid: &str, version: &str, values: &[String]) {
        let Some(version) = version.parse().ok().filter(|_| values.len() <= MAX_VALUES_OF_OBJECT) else { return };
        let mut entries = self.0.write();
        if entries.values > MAX_VALUES {
            *entries = Entries::default();
        }
        let entry = (version, values.iter().map(|value| fingerprint(value.as_str())).collect());
        let replaced = entries.known.insert(fingerprint((index, uid)), entry);
        entries.values = entries.values + values.len() + 1 - replaced.map_or(0, |(_, values)| values.len() + 1);
    }

    pub fn narrow(&self, lookup: &IndexLookup, objects: &mut Vec<Arc<Object>>) {
        let (entries, wanted) = (self.0.read(), fingerprint(lookup.value.as_str()));
        objects.retain(|object| match entries.known.get(&fingerprint((lookup.name.as_str(), &*object.uid))) {
            Some((version, values)) if Some(*version) == object.version => values.contains(&wanted),
            _ => true,
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_version_that_is_known_not_to_match_is_left_out() {
        let indexes = Indexes::default();
        for (index, uid, version, value) in
            [("i", "match", "7", "a"), ("i", "other", "7", "b"), ("i", "changed", "6", "b"), ("j", "unknown", "7", "b")]
        {
            indexes.note(index, uid, version, &["c".to_owned(), value.to_owned()]);
        }
        let object = |uid| Object::with_metadata(json!({"name": uid, "uid": uid, "resourceVersion": "7"}));
        let mut objects = ["match", "other", "changed", "unknown"].map(object).to_vec();
        indexes.narrow(&IndexLookup { name: "i".to_owned(), value: "a".to_owned() }, &mut objects);
        assert_eq!(Vec::from_iter(objects.iter().map(|object| &*object.uid)), ["match", "changed", "unknown"]);
    }
}
