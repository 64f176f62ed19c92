//! What an object must be to be stored, and the fields that the server owns.

use base64::{Engine, prelude::BASE64_STANDARD};
use kubegraft_sdk::{ObjectMeta, jiff::Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Address, Backend, Status, text};

pub const MAX_OBJECT_BYTES: usize = 1 << 20;
/// Well below what the JSON parser takes, since a list or the history adds levels.
pub const MAX_DEPTH: usize = 100;
const SERVER_FIELDS: [&str; 4] = ["uid", "creationTimestamp", "deletionTimestamp", "resourceVersion"];

/// An object as its creation stores it.
pub fn new_object(backend: &dyn Backend, address: Address, object: Value) -> Result<Value, Status> {
    let mut object = admit(address, object)?;
    copy_server_fields(&json!({"uid": uid(backend), "creationTimestamp": rfc3339(backend.now())}), &mut object);
    Ok(object)
}

/// What becomes of `old` when a client sends `new`. It goes if it only waited for its finalizers.
pub fn replacement(address: Address, old: &Value, new: Value) -> Result<Option<Value>, Status> {
    let mut new = admit(address, new)?;
    check_preconditions(address, old, &new["metadata"])?;
    copy_server_fields(&old["metadata"], &mut new);
    Ok((new["metadata"]["deletionTimestamp"].is_null() || has_finalizers(&new)).then_some(new))
}

/// What becomes of `old` when a client deletes it.
pub fn after_deletion(backend: &dyn Backend, old: &Value) -> Option<Value> {
    let mut lingering = has_finalizers(old).then(|| old.clone())?;
    if lingering["metadata"]["deletionTimestamp"].is_null() {
        lingering["metadata"]["deletionTimestamp"] = json!(rfc3339(backend.now()));
    }
    Some(lingering)
}

/// `expected` may hold a `uid` and a `resourceVersion`.
pub fn check_preconditions(address: Address, object: &Value, expected: &Value) -> Result<(), Status> {
    let differs = |field| !text(&expected[field]).is_empty() && expected[field] != object["metadata"][field];
    if differs("uid") {
        return Err(Status::conflict(address, "its UID is another; the object might have been deleted and recreated"));
    }
    if differs("resourceVersion") {
        let cause = "the object has been modified; please apply your changes to the latest version and try again";
        return Err(Status::conflict(address, cause));
    }
    Ok(())
}

/// Whether it can be one segment of a path, and so of a key.
pub fn is_name(name: &str) -> bool {
    (1..=253).contains(&name.len())
        && !matches!(name, "." | "..")
        && !name.contains(|c: char| c == '/' || c == '%' || c.is_control())
}

pub fn check_size(object: &Value) -> Result<(), Status> {
    fn is_deeper(value: &Value, levels: usize) -> bool {
        match value {
            Value::Array(items) => levels == 0 || items.iter().any(|item| is_deeper(item, levels - 1)),
            Value::Object(fields) => levels == 0 || fields.values().any(|field| is_deeper(field, levels - 1)),
            _ => false,
        }
    }
    if is_deeper(object, MAX_DEPTH) || object.to_string().len() > MAX_OBJECT_BYTES {
        return Err(Status::too_large(format_args!("an object may have 1Mi of JSON, in {MAX_DEPTH} levels")));
    }
    Ok(())
}

/// Checks an object against its address, and fills in what it left to that.
fn admit(address: Address, mut object: Value) -> Result<Value, Status> {
    let Address { resource, namespace, name } = address;
    if !object.is_object() {
        return Err(Status::bad_request("the body is not a JSON object"));
    }
    check_size(&object)?;
    let metadata = Option::<ObjectMeta>::deserialize(&object["metadata"]);
    let metadata = metadata.map_err(|error| Status::bad_request(format_args!("metadata: {error}")))?;
    object["metadata"] = serde_json::to_value(ObjectMeta { managed_fields: None, ..metadata.unwrap_or_default() })?;
    if !is_name(name) {
        return Err(Status::invalid(address, "metadata.name", "give 1 to 253 characters, without `/` or `%`"));
    }

    settle(&mut object, "apiVersion", resource.api_version)?;
    settle(&mut object, "kind", resource.kind)?;
    settle(&mut object["metadata"], "name", name)?;
    if resource.is_namespaced {
        settle(&mut object["metadata"], "namespace", namespace)?;
    } else {
        take(&mut object["metadata"], "namespace");
    }
    check_content(address, &mut object)?;
    Ok(object)
}

fn settle(object: &mut Value, field: &str, expected: &str) -> Result<(), Status> {
    match std::mem::replace(&mut object[field], json!(expected)) {
        given if given.is_null() || given == "" || given == expected => Ok(()),
        given => Err(Status::bad_request(format_args!("the object's {field} is {given}, and the URL's {expected:?}"))),
    }
}

/// There are no schemas, so only the top level is checked.
fn check_content(address: Address, object: &mut Value) -> Result<(), Status> {
    let is_secret = address.resource.kind == "Secret";
    for field in ["spec", "status", "data", "binaryData", "stringData"] {
        let is_base64 = field == "binaryData" || field == "data" && is_secret;
        let is_data =
            |value: &Value| value.as_str().is_some_and(|data| !is_base64 || BASE64_STANDARD.decode(data).is_ok());
        let problem = match &object[field] {
            Value::Null => continue,
            Value::Object(fields) if matches!(field, "spec" | "status") || fields.values().all(is_data) => continue,
            Value::Object(_) if is_base64 => "each value must be a string in base64",
            Value::Object(_) => "each value must be a string",
            _ => "it must be an object",
        };
        return Err(Status::invalid(address, field, problem));
    }
    if is_secret && let Some(Value::Object(plain)) = take(object, "stringData") {
        for (key, value) in plain {
            object["data"][key] = json!(BASE64_STANDARD.encode(text(&value)));
        }
    }
    Ok(())
}

fn copy_server_fields(metadata: &Value, object: &mut Value) {
    for field in SERVER_FIELDS {
        take(&mut object["metadata"], field);
        if let Some(value) = metadata.get(field) {
            object["metadata"][field] = value.clone();
        }
    }
}

fn take(object: &mut Value, field: &str) -> Option<Value> {
    object.as_object_mut()?.remove(field)
}

fn has_finalizers(object: &Value) -> bool {
    !object["metadata"]["finalizers"][0].is_null()
}

fn rfc3339(time: Timestamp) -> String {
    format!("{time:.0}")
}

/// A version 4 UUID.
fn uid(backend: &dyn Backend) -> String {
    let hex = format!("{:016x}{:016x}", backend.random(), backend.random());
    format!("{}-{}-4{}-a{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
}
