//! Server-side apply that stays quiet once the object is as desired.

use k8s_openapi::{ByteString, api::core::v1::Secret};
use serde_json::{Value, json};

use super::{Api, Change, Endpoint, Stored, dropped::Droppable};
use crate::{Key, Kind, Resource, Result, host::PatchType};

const SHAPE_ANNOTATION_PREFIX: &str = "applied.kubegraft.io/";

impl<K: Resource> Api<K> {
    /// Applies an object on the server, unless the stored one already has these fields and values.
    /// Needs `get`, `create` and `patch`. A field that another manager owns is a conflict, unless
    /// [forced](Self::force). A status subresource is left alone.
    ///
    /// Values alone can't show that a field is no longer applied, so the object gets an annotation,
    /// `applied.kubegraft.io/<hash>`, that stands for which fields were. The hash covers no value.
    /// [`patch_key`](Self::patch_key) applies without it, every time.
    pub fn apply(&self, object: &K) -> Result<(Stored<K>, Change)> {
        let (json, change) = apply(&self.endpoint, &object.key(), self.body(object)?)?;
        Ok((self.decode(json)?, change))
    }
}

fn apply(endpoint: &Endpoint, key: &Key, mut desired: Value) -> Result<(Vec<u8>, Change)> {
    fold_string_data(&endpoint.kind, &mut desired);
    // The API server refuses an apply that has them.
    if let Some(metadata) = desired["metadata"].as_object_mut() {
        metadata.remove("managedFields");
    }
    if let Some(fields) = desired.as_object_mut()
        && fields.contains_key("status")
        && endpoint.has_status_subresource()?
    {
        fields.remove("status");
    }
    let manager = endpoint.field_manager.clone().unwrap_or_else(crate::plugin_name);
    // The hash is in the key, so the server drops the last one and managers never conflict over it.
    let annotation = format!("{SHAPE_ANNOTATION_PREFIX}{:016x}", hash_shape(hash(FNV_OFFSET, &manager), &desired));
    desired["metadata"]["annotations"][annotation] = "".into();

    let mut change = Change::Created;
    let mut droppable = None;
    if let Some(json) = endpoint.get(key, None)? {
        let stored: Value = serde_json::from_slice(&json)?;
        droppable = Droppable::new(&endpoint.kind, &stored, &desired);
        if droppable.as_ref().is_some_and(|lacking| lacking.is_only_lists() || lacking.was_dropped()) {
            return Ok((json, Change::Unchanged));
        }
        if desired["metadata"]["uid"].is_null() {
            desired["metadata"]["uid"] = stored["metadata"]["uid"].clone();
        }
        change = Change::Updated;
    }
    let reply = endpoint.patch(key, PatchType::Apply, &desired, None)?;
    if let Some(droppable) = droppable
        && droppable.record(&endpoint.kind, &serde_json::from_slice(&reply)?, &desired)
    {
        change = Change::Unchanged;
    }
    Ok((reply, change))
}

/// Moves a Secret's `stringData` into `data`, as the server will, so that the two can be compared.
pub(super) fn fold_string_data(kind: &Kind, object: &mut Value) {
    if *kind == Kind::of::<Secret>()
        && let Some(Value::Object(strings)) = object.as_object_mut().and_then(|fields| fields.remove("stringData"))
    {
        for (key, text) in strings {
            match text {
                Value::String(text) => object["data"][key] = json!(ByteString(text.into_bytes())),
                // Not ours to judge: the server says what is wrong with it.
                other => object["stringData"][key] = other,
            }
        }
    }
}

const FNV_OFFSET: u64 = 0xcbf2_9ce4_8422_2325;

/// FNV-1a. The result is stored in clusters, and `std`'s hashers may change between releases.
fn hash(state: u64, text: &str) -> u64 {
    text.bytes().chain([0]).fold(state, |state, byte| (state ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3))
}

/// Hashes which fields a value has, and nothing of what is in them.
fn hash_shape(state: u64, value: &Value) -> u64 {
    match value {
        Value::Object(fields) => {
            hash(fields.iter().fold(hash(state, "{"), |state, (key, value)| hash_shape(hash(state, key), value)), "}")
        }
        Value::Array(items) => hash(items.iter().fold(hash(state, "["), hash_shape), "]"),
        Value::Null => hash(state, "null"),
        _ => hash(state, "value"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::json::documents;

    fn satisfies(stored: &Value, desired: &Value) -> bool {
        Droppable::new(&Kind::of::<Secret>(), stored, desired).is_some_and(|lacking| lacking.is_only_lists())
    }

    proptest! {
        #[test]
        fn an_object_satisfies_itself(object in documents()) {
            prop_assert!(satisfies(&object, &object));
        }

        #[test]
        fn a_changed_intent_is_never_skipped(applied in documents(), desired in documents()) {
            let skipped = hash_shape(0, &applied) == hash_shape(0, &desired) && satisfies(&applied, &desired);
            prop_assert_eq!(skipped, applied == desired);
        }
    }

    #[test]
    fn defaults_and_other_managers_fields_do_not_matter() {
        let stored = json!({"ports": [{"port": 80, "protocol": "TCP"}], "other": 1});
        assert!(satisfies(&stored, &json!({"ports": [{"port": 80}], "args": []})));
        assert!(!satisfies(&stored, &json!({"ports": [{"port": 81}]})));
        assert!(!satisfies(&stored, &json!({"ports": []})));
        assert!(!satisfies(&stored, &json!({"emptyDir": {}})));
    }

    #[test]
    fn a_custom_resource_keeps_an_empty_list() {
        assert!(Droppable::new(&Kind::new("a.io/v1", "A"), &json!({}), &json!({"args": []})).is_none());
    }

    #[test]
    fn the_shape_tells_fields_apart_and_not_values() {
        let shape = |data| hash_shape(0, &json!({ "data": data }));
        assert_eq!(shape(json!({"a": "hunter2"})), shape(json!({"a": "other"})));
        assert_ne!(shape(json!({"a": "1"})), shape(json!({"a": "1", "b": "2"})));
    }

    #[test]
    fn string_data_overrides_data() {
        let mut secret = json!({"data": {"a": "b2xk", "b": "b2xk"}, "stringData": {"a": "new"}});
        fold_string_data(&Kind::of::<Secret>(), &mut secret);
        assert_eq!(secret, json!({"data": {"a": "bmV3", "b": "b2xk"}}));
    }
}
