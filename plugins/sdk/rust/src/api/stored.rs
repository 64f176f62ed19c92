//! An object that remembers what the cluster holds.

use std::{
    collections::BTreeMap,
    fmt,
    ops::{Deref, DerefMut},
};

use serde_json::{Map, Value, value::RawValue};

use crate::{Context, Kind, Object, ObjectMeta, Resource, Result, json};

/// An object from a cluster. It dereferences to `K`, to read and to edit.
///
/// It keeps the JSON that it came from, so a write can tell what was edited, and loses none of the
/// fields that `K` does not know. After a write it holds the server's reply.
#[derive(Clone)]
pub struct Stored<K> {
    object: K,
    json: Vec<u8>,
    /// The object before its first edit, so that one which is only read is never copied.
    unedited: Option<Box<K>>,
}

/// An object's JSON, before and after its edits.
pub(super) struct Edit {
    pub old: Value,
    pub new: Value,
}

/// How much of an object an [`Edit`] holds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Extent {
    Whole,
    /// Its metadata, and the top-level fields with an edit in them. Trees of the others would be
    /// most of what a patch costs.
    Edited,
}

impl<K: Resource> Stored<K> {
    pub(super) fn decode(kind: &Kind, json: Vec<u8>) -> Result<Self> {
        let object = json::decode(&json).with_context(|| decoding(kind, &json))?;
        Ok(Self { object, json, unedited: None })
    }

    /// The plain object, with its edits.
    pub fn into_inner(self) -> K {
        self.object
    }

    /// What was edited, if anything.
    pub(super) fn edit(&self, extent: Extent) -> Result<Option<Edit>> {
        let Some(unedited) = self.unedited.as_deref().filter(|unedited| **unedited != self.object) else {
            return Ok(None);
        };
        Edit::between(&self.json, &serde_json::to_vec(unedited)?, &serde_json::to_vec(&self.object)?, extent)
    }
}

impl Edit {
    fn between(stored: &[u8], before: &[u8], after: &[u8], extent: Extent) -> Result<Option<Self>> {
        type Fields<'a> = BTreeMap<String, &'a RawValue>;

        // Values can differ in ways that JSON does not show, as a time does below the second.
        if before == after {
            return Ok(None);
        }
        let (before, after): (Fields, Fields) = (serde_json::from_slice(before)?, serde_json::from_slice(after)?);
        let is_edited = |name: &str| before.get(name).map(|json| json.get()) != after.get(name).map(|json| json.get());
        // A Secret's `stringData` is compared with its `data`.
        let is_whole = extent == Extent::Whole || is_edited("stringData");
        let tree = |fields: &Fields| -> Result<Value> {
            let mut tree = Map::new();
            for (name, json) in fields.iter().filter(|(name, _)| is_whole || *name == "metadata" || is_edited(name)) {
                tree.insert(name.clone(), serde_json::from_slice(json.get().as_bytes())?);
            }
            Ok(tree.into())
        };
        let old = tree(&serde_json::from_slice(stored)?)?;
        let mut new = old.clone();
        json::graft(&mut new, &tree(&before)?, &tree(&after)?);
        Ok(Some(Self { old, new }))
    }
}

/// Names the object that failed to decode, since in a list nothing else would.
fn decoding(kind: &Kind, json: &[u8]) -> String {
    let object: Value = serde_json::from_slice(json).unwrap_or_default();
    let parts: Vec<_> = ["namespace", "name"].iter().filter_map(|part| object["metadata"][part].as_str()).collect();
    format!("decoding {} \"{}\"", kind.name(), parts.join("/"))
}

impl<K> Deref for Stored<K> {
    type Target = K;

    fn deref(&self) -> &K {
        &self.object
    }
}

impl<K: Clone> DerefMut for Stored<K> {
    fn deref_mut(&mut self) -> &mut K {
        self.unedited.get_or_insert_with(|| Box::new(self.object.clone()));
        &mut self.object
    }
}

impl<K: Resource> Object for Stored<K> {
    fn kind(&self) -> Kind {
        self.object.kind()
    }

    fn meta(&self) -> &ObjectMeta {
        self.object.meta()
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.deref_mut().meta_mut()
    }
}

impl<K: fmt::Debug> fmt::Debug for Stored<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.object.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use serde_json::json;

    use super::*;

    fn stored(pod: &Value) -> Result<Stored<Pod>> {
        Stored::decode(&Kind::of::<Pod>(), pod.to_string().into_bytes())
    }

    #[test]
    fn an_edit_keeps_the_fields_of_a_newer_kubernetes() {
        let pod = |image| json!({"spec": {"future": 1, "containers": [{"name": "a", "image": image, "future": 2}]}});
        let mut stored = stored(&pod("old")).unwrap();
        stored.spec.as_mut().unwrap().containers[0].image = Some("new".into());
        assert_eq!(stored.edit(Extent::Whole).unwrap().unwrap().new, pod("new"));
    }

    #[test]
    fn setting_what_is_already_there_is_no_edit() {
        let mut stored = stored(&json!({"metadata": {"labels": {"a": "b"}}})).unwrap();
        stored.set_label("a", "b");
        assert!(stored.edit(Extent::Whole).unwrap().is_none());
    }

    #[test]
    fn a_patch_needs_only_the_metadata_and_what_was_edited() {
        let metadata = json!({"name": "p"});
        let mut stored = stored(&json!({"metadata": metadata, "spec": {"hostPID": true}, "status": {"a": 1}})).unwrap();
        stored.status.as_mut().unwrap().phase = Some("Running".into());
        let Edit { old, new } = stored.edit(Extent::Edited).unwrap().unwrap();
        assert_eq!(old, json!({"metadata": metadata, "status": {"a": 1}}));
        assert_eq!(new, json!({"metadata": metadata, "status": {"a": 1, "phase": "Running"}}));
    }

    #[test]
    fn a_decoding_error_names_the_object() {
        let error = stored(&json!({"metadata": {"namespace": "n", "name": "p"}, "spec": {"hostPID": 7}})).unwrap_err();
        assert_eq!(format!("{error:#}"), "decoding Pod \"n/p\": spec.hostPID: expected a boolean");
    }
}
