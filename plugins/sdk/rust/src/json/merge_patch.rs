//! JSON merge patches (RFC 7386).

use serde_json::{Map, Value};

/// The least patch that turns the object `from` into the object `to`. A merge patch cannot store a
/// null, so a null in `to` counts as absent.
pub(crate) fn diff(from: &Value, to: &Value) -> Map<String, Value> {
    let (Value::Object(from), Value::Object(to)) = (from, to) else { return Map::new() };
    let removed = from.keys().filter(|key| !to.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = to.iter().filter_map(|(key, new)| {
        let change = match from.get(key).unwrap_or(&Value::Null) {
            old if old.is_object() && new.is_object() => Some(diff(old, new)).filter(|patch| !patch.is_empty())?.into(),
            old if old == new => return None,
            _ => new.clone(),
        };
        Some((key.clone(), change))
    });
    removed.chain(changed).collect()
}

/// Whether the patch replaces or removes a whole list or map of `target`, and so would undo another
/// writer's change to it.
pub(crate) fn replaces_collection(patch: &Value, target: &Value) -> bool {
    match patch {
        Value::Object(fields) => fields.iter().any(|(key, patch)| replaces_collection(patch, &target[key])),
        _ => patch.is_array() || target.is_array() || target.is_object(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::json::documents;

    /// The RFC's algorithm.
    fn apply(target: &Value, patch: &Value) -> Value {
        let Value::Object(patch) = patch else { return patch.clone() };
        let mut fields = target.as_object().cloned().unwrap_or_default();
        for (key, value) in patch {
            let old = fields.remove(key).unwrap_or_default();
            if !value.is_null() {
                fields.insert(key.clone(), apply(&old, value));
            }
        }
        fields.into()
    }

    proptest! {
        #[test]
        fn applying_the_diff_gives_the_target(from in documents(), to in documents()) {
            prop_assert_eq!(apply(&from, &diff(&from, &to).into()), to);
        }

        #[test]
        fn a_document_does_not_differ_from_itself(document in documents()) {
            prop_assert!(diff(&document, &document).is_empty());
        }

        #[test]
        fn every_key_of_the_diff_is_needed(from in documents(), to in documents()) {
            let patch = diff(&from, &to);
            for key in patch.keys() {
                let mut smaller = patch.clone();
                smaller.remove(key);
                prop_assert_ne!(&apply(&from, &smaller.into()), &to);
            }
        }
    }

    #[test]
    fn integers_that_one_float_stands_for_still_differ() {
        let patch = diff(&json!({"n": 9_007_199_254_740_992_i64}), &json!({"n": 9_007_199_254_740_993_i64}));
        assert_eq!(Value::from(patch).to_string(), r#"{"n":9007199254740993}"#);
    }

    #[test]
    fn a_null_for_an_absent_field_is_no_change() {
        assert!(diff(&json!({"a": {}}), &json!({"a": {"b": null}, "c": null})).is_empty());
    }

    #[test]
    fn setting_or_removing_a_list_or_removing_a_map_replaces_it() {
        let target = json!({"a": {"list": [1], "text": "x"}});
        assert!(replaces_collection(&json!({"a": {"list": null}}), &target));
        assert!(replaces_collection(&json!({"b": {"new": []}}), &target));
        assert!(replaces_collection(&json!({"a": null}), &target));
        assert!(!replaces_collection(&json!({"a": {"text": null}}), &target));
    }
}
