//! JSON, merge and strategic merge patches.

use json_patch::PatchOperation;
use kubegraft_sdk::http::Request;
use serde_json::{Map, Value};

use super::{
    Address, Status,
    admission::{MAX_DEPTH, check_size},
    items, request,
};

const MAX_OPERATIONS: usize = 1000;

pub enum Patch {
    Json(Vec<PatchOperation>),
    Merge(Value),
    Strategic(Value),
}

impl Patch {
    pub fn parse(request: &Request<Vec<u8>>) -> Result<Self, Status> {
        match request::media_type(request) {
            "application/merge-patch+json" => request::json_body(request).map(Self::Merge),
            "application/strategic-merge-patch+json" => request::json_body(request).map(Self::Strategic),
            "application/json-patch+json" => {
                let operations: Vec<PatchOperation> = serde_json::from_value(request::json_body(request)?)
                    .map_err(|error| Status::bad_request(format_args!("the body is not a JSON patch: {error}")))?;
                if operations.len() > MAX_OPERATIONS || operations.iter().any(|step| step.path().count() > MAX_DEPTH) {
                    let limits =
                        format_args!("a JSON patch may have {MAX_OPERATIONS} operations, {MAX_DEPTH} levels deep");
                    return Err(Status::too_large(limits));
                }
                Ok(Self::Json(operations))
            }
            _ => Err(Status::unsupported(
                "an in-memory cluster takes JSON, merge and strategic merge patches; it has no server-side apply",
            )),
        }
    }

    pub fn apply(&self, address: Address, mut object: Value) -> Result<Value, Status> {
        match self {
            Self::Merge(patch) => json_patch::merge(&mut object, patch),
            Self::Strategic(patch) => merge(address.resource.kind, &mut object, patch),
            Self::Json(operations) => {
                for operation in operations {
                    json_patch::patch_unsafe(&mut object, std::slice::from_ref(operation))
                        .map_err(|error| Status::invalid(address, error.path.as_str(), error.kind))?;
                    // Each of these can double the object's size or depth.
                    if matches!(operation, PatchOperation::Copy(_) | PatchOperation::Move(_)) {
                        check_size(&object)?;
                    }
                }
            }
        }
        Ok(object)
    }
}

/// What identifies an item in a list that is merged: a field, or with `""` the item itself. In the
/// served kinds, the list's name is enough to tell.
fn merge_key(kind: &str, list: &str) -> Option<&'static str> {
    Some(match (kind, list) {
        ("Endpoints", "ports") => return None,
        ("Service", "ports") => "port",
        (_, "ports") => "containerPort",
        (_, "containers" | "initContainers" | "ephemeralContainers" | "env" | "volumes") => "name",
        (_, "imagePullSecrets" | "resourceClaims" | "schedulingGates") => "name",
        (_, "conditions") | ("Node", "addresses") => "type",
        (_, "hostAliases" | "hostIPs" | "podIPs") => "ip",
        (_, "ownerReferences") => "uid",
        (_, "topologySpreadConstraints") => "topologyKey",
        (_, "volumeDevices") => "devicePath",
        (_, "volumeMounts") => "mountPath",
        (_, "finalizers" | "podCIDRs") => "",
        _ => return None,
    })
}

fn identity<'a>(item: &'a Value, key: &str) -> &'a Value {
    if key.is_empty() { item } else { &item[key] }
}

/// Applies a strategic merge patch.
fn merge(kind: &str, target: &mut Value, patch: &Value) {
    let Value::Object(changes) = patch else { return target.clone_from(patch) };
    let mut fields = match target.take() {
        Value::Object(fields) if patch["$patch"] != "replace" => fields,
        _ => Map::new(),
    };
    for (name, change) in changes.iter().filter(|(name, _)| !name.starts_with('$')) {
        let mut field = fields.remove(name).unwrap_or_default();
        match (change, merge_key(kind, name)) {
            _ if change.is_null() || change["$patch"] == "delete" => continue,
            (Value::Array(changes), Some(key)) => field = merge_list(kind, key, items(&field), changes).into(),
            _ => merge(kind, &mut field, change),
        }
        fields.insert(name.clone(), field);
    }
    for (directive, argument) in changes {
        obey(kind, &mut fields, directive, items(argument));
    }
    *target = fields.into();
}

fn merge_list(kind: &str, key: &str, old: &[Value], changes: &[Value]) -> Vec<Value> {
    let is_replacement = |change: &Value| change["$patch"] == "replace";
    let mut list = if changes.iter().any(is_replacement) { Vec::new() } else { old.to_vec() };
    for change in changes.iter().filter(|change| !is_replacement(change)) {
        let is_its_item = |item: &Value| identity(item, key) == identity(change, key);
        if change["$patch"] == "delete" {
            list.retain(|item| !is_its_item(item));
        } else if let Some(item) = list.iter_mut().find(|item| is_its_item(item)) {
            merge(kind, item, change);
        } else {
            let mut item = Value::Null;
            merge(kind, &mut item, change);
            list.push(item);
        }
    }
    list
}

/// Does nothing for a key that is no directive.
fn obey(kind: &str, fields: &mut Map<String, Value>, directive: &str, argument: &[Value]) {
    let (directive, name) = directive.split_once('/').unwrap_or((directive, ""));
    match (directive, fields.get_mut(name), merge_key(kind, name)) {
        ("$retainKeys", ..) => fields.retain(|name, _| argument.iter().any(|kept| kept == name)),
        ("$deleteFromPrimitiveList", Some(Value::Array(list)), _) => list.retain(|item| !argument.contains(item)),
        ("$setElementOrder", Some(Value::Array(list)), Some(key)) => list.sort_by_cached_key(|item| {
            argument.iter().position(|named| identity(named, key) == identity(item, key)).unwrap_or(usize::MAX)
        }),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn merged(kind: &str, mut target: Value, patch: Value) -> Value {
        merge(kind, &mut target, &patch);
        target
    }

    #[test]
    fn a_keyed_list_is_merged_by_item_and_any_other_is_replaced() {
        let pod = json!({"containers": [{"name": "a", "image": "1", "args": ["x"]}, {"name": "b"}, {"name": "c"}]});
        let patch = json!({
            "$setElementOrder/containers": [{"name": "d"}, {"name": "a"}],
            "containers": [{"name": "a", "args": ["y"]}, {"name": "b", "$patch": "delete"}, {"name": "d", "tty": null}],
        });
        let expected =
            json!({"containers": [{"name": "d"}, {"name": "a", "image": "1", "args": ["y"]}, {"name": "c"}]});
        assert_eq!(merged("Pod", pod, patch), expected);

        let ports = |kind| merged(kind, json!({"ports": [{"port": 1}]}), json!({"ports": [{"port": 2}]}));
        assert_eq!(ports("Service"), json!({"ports": [{"port": 1}, {"port": 2}]}));
        assert_eq!(ports("Endpoints"), json!({"ports": [{"port": 2}]}));
    }

    #[test]
    fn directives_are_obeyed_and_never_stored() {
        let target =
            json!({"finalizers": ["a", "b"], "x": {"k": 1, "l": 2}, "y": {"k": 1}, "z": {}, "env": [{"name": "a"}]});
        let patch = json!({
            "finalizers": ["b", "c"],
            "$deleteFromPrimitiveList/finalizers": ["a"],
            "x": {"$retainKeys": ["l", "m"], "m": 3},
            "y": {"$patch": "replace", "l": 2},
            "z": {"$patch": "delete"},
            "env": [{"$patch": "replace"}, {"name": "b"}],
        });
        let expected = json!({"finalizers": ["b", "c"], "x": {"l": 2, "m": 3}, "y": {"l": 2}, "env": [{"name": "b"}]});
        assert_eq!(merged("Pod", target, patch), expected);
    }
}
