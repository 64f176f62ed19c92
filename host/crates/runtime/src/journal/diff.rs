//! What dry runs would have done, and how that differs between two revisions.

use std::collections::BTreeMap;

use kubegraft_api::{
    interface::document,
    model::{ClusterRef, Key, Kind},
};
use serde::Serialize;
use serde_json::{Value, json};
use similar::TextDiff;

use super::{CallResult, HostResponse, Redactor, Step};
use crate::capabilities::HostRequest;

/// The API server's bookkeeping, which follows from the rest.
const BOOKKEEPING: [&str; 5] = ["creationTimestamp", "generation", "managedFields", "resourceVersion", "uid"];

/// What a dry run's writes to one object add up to. None is an object that does not exist.
#[derive(Clone)]
pub struct Change {
    pub cluster: ClusterRef,
    pub kind: Kind,
    pub key: Key,
    pub before: Option<Value>,
    pub after: Option<Value>,
}

/// What a revision would do about one key. The default is nothing.
#[derive(Default)]
pub struct Effects {
    pub changes: Vec<Change>,
    pub steps: Vec<Step>,
    /// One for each controller.
    pub results: Vec<CallResult>,
}

/// How two revisions differ on one thing.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Difference {
    pub title: String,
    /// None for the outcome, and for effects on anything but an object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<Value>,
    pub old: Option<Value>,
    pub new: Option<Value>,
    /// In the unified format, of the two as YAML.
    pub diff: String,
}

impl Effects {
    /// Adds those of one more reconcile.
    pub fn add(&mut self, changes: Vec<Change>, steps: Vec<Step>, result: CallResult) {
        for change in changes {
            let is_same =
                |it: &&mut Change| (&it.cluster, &it.kind, &it.key) == (&change.cluster, &change.kind, &change.key);
            match (self.changes.iter_mut().find(is_same), &change.before, &change.after) {
                (Some(Change { after: Some(so_far), .. }), Some(before), Some(after)) => carry(before, after, so_far),
                (Some(earlier), ..) => earlier.after = change.after,
                (None, ..) => self.changes.push(change),
            }
        }
        self.steps.extend(steps);
        self.results.push(result);
    }

    /// What was asked for that has no dry run, or one that shows no object.
    pub fn withheld(&self) -> impl Iterator<Item = &HostRequest> {
        let is_withheld = |step: &&Step| match &step.response {
            Some(HostResponse::DryRunWrite(write)) => write.object.is_none(),
            response => matches!(response, Some(HostResponse::Withheld)),
        };
        self.steps.iter().filter(is_withheld).map(|step| &step.request)
    }

    /// The objects that would end up otherwise with `new` than with this.
    pub fn objects_against(&self, new: &Self, redactor: &mut Redactor) -> Vec<Difference> {
        let mut sides = BTreeMap::new();
        for (side, effects) in [self, new].into_iter().enumerate() {
            for change in &effects.changes {
                let Change { cluster, kind, key, before, after } = change;
                let untouched = || (change, [before, before]);
                sides.entry((cluster, kind.group(), &kind.kind, key)).or_insert_with(untouched).1[side] = after;
            }
        }
        let compare = |(Change { cluster, kind, key, .. }, sides): (&Change, [&Option<Value>; 2])| {
            let object = json!({"cluster": cluster, "apiVersion": kind.api_version, "kind": kind.kind, "key": key});
            let sides = sides.map(|side| side.clone().map(without_bookkeeping));
            let difference = Difference::between(format!("{} {key}{cluster}", kind.kind), sides, redactor)?;
            Some(Difference { object: Some(object), ..difference })
        };
        sides.into_values().filter_map(compare).collect()
    }

    /// How else `new` would behave otherwise than this.
    pub fn behaviour_against(&self, new: &Self, redactor: &mut Redactor) -> Vec<Difference> {
        let outcomes = [self, new].map(|effects| {
            let results: Vec<_> = effects.results.iter().map(ToString::to_string).collect();
            (!results.is_empty()).then(|| results.join("; ").into())
        });
        let mut differences = Vec::from_iter(Difference::between("outcome".to_owned(), outcomes, redactor));
        if !self.withheld().map(describe).eq(new.withheld().map(describe)) {
            let hidden = [self, new].map(|effects| {
                let hide = |request: &HostRequest| {
                    let mut request = request.clone();
                    redactor.request(&mut request);
                    describe(&request)
                };
                Some(effects.withheld().map(hide).collect::<Value>()).filter(|all| *all != json!([]))
            });
            differences.push(Difference::of("withheld effects".to_owned(), hidden));
        }
        differences
    }
}

/// A call and its arguments, to be compared as YAML.
pub fn describe(request: &HostRequest) -> Value {
    let details = request.event_note().map_or_else(|| request.details(), Value::from);
    json!({request.to_string(): details})
}

impl HostRequest {
    /// Its arguments, with each blob in its readable form.
    fn details(&self) -> Value {
        fn unwrap(value: Value) -> Value {
            let is_blob = value
                .as_object()
                .is_some_and(|it| it.len() == 1 && (it.contains_key("json") || it.contains_key("text")));
            match value {
                Value::Object(blob) if is_blob => blob.into_values().next().unwrap_or_default(),
                Value::Object(members) => {
                    members.into_iter().filter(|(_, it)| !it.is_null()).map(|(name, it)| (name, unwrap(it))).collect()
                }
                Value::Array(items) => items.into_iter().map(unwrap).collect(),
                other => other,
            }
        }

        match serde_json::to_value(self) {
            Ok(Value::Object(variant)) => variant.into_values().next().map(unwrap).unwrap_or_default(),
            _ => "nested too deeply to show".into(),
        }
    }
}

fn without_bookkeeping(mut object: Value) -> Value {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|name, _| !BOOKKEEPING.contains(&name.as_str()));
    }
    object
}

impl Difference {
    /// None if they are equal.
    pub fn between(title: String, mut sides: [Option<Value>; 2], redactor: &mut Redactor) -> Option<Self> {
        (sides[0] != sides[1]).then(|| {
            sides.iter_mut().flatten().for_each(|side| redactor.value(side));
            Self::of(title, sides)
        })
    }

    /// The two have been redacted.
    pub fn of(title: String, sides: [Option<Value>; 2]) -> Self {
        let [before, after] = sides.each_ref().map(|side| side.as_ref().map(document::to_yaml).unwrap_or_default());
        let diff = TextDiff::from_lines(&before, &after).unified_diff().to_string();
        let [old, new] = sides;
        Self { title, object: None, old, new, diff }
    }

    /// What would happen to the object, if the old side is the cluster.
    pub fn verb(&self) -> &'static str {
        match (&self.old, &self.new) {
            (None, _) => "create",
            (_, None) => "delete",
            _ => "change",
        }
    }
}

/// Makes in `target` the changes that lead from `before` to `after`.
pub fn carry(before: &Value, after: &Value, target: &mut Value) {
    let empty = serde_json::Map::new();
    match (before, after, target) {
        _ if before == after => {}
        (Value::Object(_) | Value::Null, Value::Object(after), Value::Object(target)) => {
            let before = before.as_object().unwrap_or(&empty);
            target.retain(|name, _| after.contains_key(name) || !before.contains_key(name));
            for (name, new) in after.iter().filter(|(name, new)| before.get(*name) != Some(new)) {
                carry(before.get(name).unwrap_or(&Value::Null), new, target.entry(name).or_insert(Value::Null));
            }
        }
        (_, _, target) => *target = after.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_that_were_each_tried_on_the_stored_object_add_up() {
        let stored = json!({"metadata": {"name": "a"}, "spec": {"kept": 1, "dropped": 2}});
        let mut sum = stored.clone();
        for tried in [
            json!({"metadata": {"name": "a", "labels": {"x": "1"}}, "spec": {"kept": 1}}),
            json!({"metadata": {"name": "a", "labels": {"y": "2"}}, "spec": {"kept": 1, "dropped": 2}, "status": {}}),
        ] {
            carry(&stored, &tried, &mut sum);
        }
        let labels = json!({"x": "1", "y": "2"});
        assert_eq!(sum, json!({"metadata": {"name": "a", "labels": labels}, "spec": {"kept": 1}, "status": {}}));
    }
}
