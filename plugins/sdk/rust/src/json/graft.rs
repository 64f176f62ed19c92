//! Carries an edit of a Rust value over to the JSON that it was decoded from.

use serde_json::{Map, Value};

/// Makes in `stored` the edit that turned `before` into `after`.
///
/// `before` is `stored` as a Rust type sees it: without the fields that the type lacks, and with
/// its defaults. The former survive, inside lists too, and the latter are not added.
pub(crate) fn graft(stored: &mut Value, before: &Value, after: &Value) {
    carry::<false>(stored, before, after);
}

/// As [`graft`], for an edit that must add nothing else. A null counts as absent, and a struct that `stored` lacks
/// gets only its edited fields.
pub(crate) fn graft_sparingly(stored: &mut Value, mut before: Value, mut after: Value) {
    remove_nulls(&mut before);
    remove_nulls(&mut after);
    carry::<true>(stored, &before, &after);
}

/// Removes each field that is null, at any depth.
pub(crate) fn remove_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|_, field| {
            remove_nulls(field);
            !field.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(remove_nulls),
        _ => {}
    }
}

fn carry<const SPARINGLY: bool>(stored: &mut Value, before: &Value, after: &Value) {
    if before == after {
        return;
    }
    if SPARINGLY && stored.is_null() && before.is_object() {
        *stored = Map::new().into();
    }
    match (stored, before, after) {
        (Value::Object(stored), Value::Object(before), Value::Object(after)) => {
            stored.retain(|key, _| after.contains_key(key) || !before.contains_key(key));
            for (key, new) in after {
                match before.get(key) {
                    Some(old) if old == new => {}
                    Some(old) => carry::<SPARINGLY>(stored.entry(key).or_insert(Value::Null), old, new),
                    None => drop(stored.insert(key.clone(), new.clone())),
                }
            }
        }
        (Value::Array(stored), Value::Array(before), Value::Array(after)) if stored.len() == before.len() => {
            let items = after.iter().zip(origins(before, after)).map(|(new, origin)| {
                let Some(index) = origin else { return new.clone() };
                let mut item = stored[index].take();
                carry::<SPARINGLY>(&mut item, &before[index], new);
                item
            });
            *stored = items.collect();
        }
        (stored, ..) => *stored = after.clone(),
    }
}

/// For each item of `after`, the index in `before` that it came from, by the best evidence there is.
fn origins(before: &[Value], after: &[Value]) -> Vec<Option<usize>> {
    let untouched = |old: usize, new: usize| before[old] == after[new];
    let same_identity = |old: usize, new: usize| {
        let in_place = old == new && before.len() == after.len();
        identity(&before[old]) == identity(&after[new]) && (identity(&after[new]).is_some() || in_place)
    };
    let mut origins = vec![None; after.len()];
    let mut unclaimed: Vec<usize> = (0..before.len()).collect();
    for matches in [&untouched as &dyn Fn(usize, usize) -> bool, &same_identity] {
        for (new, origin) in origins.iter_mut().enumerate().filter(|(_, origin)| origin.is_none()) {
            *origin = unclaimed.iter().position(|&old| matches(old, new)).map(|found| unclaimed.remove(found));
        }
    }
    origins
}

/// The field by which Kubernetes' conventions tell the items of a list apart.
fn identity(item: &Value) -> Option<&Value> {
    ["uid", "name", "type"].iter().find_map(|key| item.get(key))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::json::documents;

    fn grafted(mut stored: Value, before: Value, after: Value) -> Value {
        graft(&mut stored, &before, &after);
        stored
    }

    proptest! {
        #[test]
        fn a_type_that_knows_every_field_gets_exactly_its_edit(before in documents(), after in documents()) {
            prop_assert_eq!(grafted(before.clone(), before, after.clone()), after);
        }

        #[test]
        fn no_edit_changes_nothing(stored in documents(), view in documents()) {
            prop_assert_eq!(grafted(stored.clone(), view.clone(), view), stored);
        }
    }

    #[test]
    fn unknown_fields_stay_and_defaults_stay_out() {
        let stored = json!({"spec": {"size": 1, "old": 1, "unknown": 1}});
        let before = json!({"spec": {"size": 1, "old": 1, "paused": false}, "status": {}});
        let after = json!({"spec": {"size": 2, "paused": false}, "status": {}});
        assert_eq!(grafted(stored, before, after), json!({"spec": {"size": 2, "unknown": 1}}));
    }

    #[test]
    fn sparingly_an_absent_struct_in_a_list_gets_only_its_edit() {
        let item = |size: Value| json!([{"name": "a", "limits": {"size": size, "strict": false, "unit": null}}]);
        let mut stored = json!([{"name": "a"}]);
        graft_sparingly(&mut stored, item(Value::Null), item(json!(2)));
        assert_eq!(stored, json!([{"name": "a", "limits": {"size": 2}}]));
    }

    #[test]
    fn unknown_fields_follow_their_item_through_a_reordered_list() {
        let stored = json!([{"name": "a", "v": 1, "x": "a"}, {"name": "b", "x": "b"}, {"name": "c", "x": "c"}]);
        let before = json!([{"name": "a", "v": 1}, {"name": "b"}, {"name": "c"}]);
        let after = json!([{"name": "c"}, {"name": "new"}, {"name": "a", "v": 2}]);
        let expected = json!([{"name": "c", "x": "c"}, {"name": "new"}, {"name": "a", "v": 2, "x": "a"}]);
        assert_eq!(grafted(stored, before, after), expected);
    }

    #[test]
    fn a_nameless_item_is_known_by_its_place_only_while_the_list_keeps_its_length() {
        let (stored, before) = (json!([{"v": 1, "x": 1}]), json!([{"v": 1}]));
        assert_eq!(grafted(stored.clone(), before.clone(), json!([{"v": 2}])), json!([{"v": 2, "x": 1}]));
        assert_eq!(grafted(stored, before, json!([{"v": 2}, {"v": 3}])), json!([{"v": 2}, {"v": 3}]));
    }
}
