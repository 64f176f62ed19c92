//! Everything that a client can do to objects, but watch them.

use kubegraft_sdk::{http::Request, listen::Part};
use serde_json::{Value, json};

use super::{
    Address, Group, Reply, Status, admission, json,
    patch::Patch,
    reply,
    request::{self, JSON, Query, Target},
    table, text,
};

pub fn get(group: &Group, address: Address, query: &Query) -> Result<Reply, Status> {
    let object = group.get(address)?.ok_or_else(|| Status::not_found(address))?;
    Ok(json(200, &if query.wants_table { table::of(object, group.backend.now()) } else { object }))
}

pub fn list(group: &Group, target: &Target, query: &Query) -> Result<Reply, Status> {
    let (resource, selector, now) = (target.resource, target.selector(query)?, group.backend.now());
    let (version, objects) = group.list(resource, target.namespace.as_deref())?;
    let (mut envelope, field) = match query.wants_table {
        true => (table::heading(resource.kind), "rows"),
        false => (json!({"apiVersion": resource.api_version, "kind": format!("{}List", resource.kind)}), "items"),
    };
    envelope["metadata"] = json!({"resourceVersion": version.to_string()});

    // The items go in as text, one by one, in place of the envelope's closing brace.
    let mut body = envelope.to_string();
    body.pop();
    body += &format!(r#","{field}":["#);
    let mut separator = "";
    for object in objects {
        let object = object?;
        if selector.matches(&object) {
            body += std::mem::replace(&mut separator, ",");
            body += &if query.wants_table { table::row(object, now) } else { object }.to_string();
        }
    }
    Ok(reply(200, JSON, Part::last(body + "]}")))
}

pub fn create(group: &Group, target: &Target, request: &Request<Vec<u8>>) -> Result<Reply, Status> {
    let object = request::document(request)?;
    let name = match (text(&object["metadata"]["name"]), text(&object["metadata"]["generateName"])) {
        ("", prefix) if !prefix.is_empty() => format!("{prefix}{:08x}", group.backend.random() >> 32),
        (name, _) => name.to_owned(),
    };
    let address = target.member(&name);
    let object = admission::new_object(group.backend, address, object)?;
    let created = group.write(address, &|old| match old {
        Some(_) => Err(Status::already_exists(address)),
        None => Ok(Some(object.clone())),
    });
    Ok(json(201, &created?))
}

pub fn update(group: &Group, address: Address, request: &Request<Vec<u8>>) -> Result<Reply, Status> {
    let new = request::document(request)?;
    change(group, address, &|old| admission::replacement(address, old, new.clone()))
}

pub fn patch(group: &Group, address: Address, request: &Request<Vec<u8>>) -> Result<Reply, Status> {
    let patch = Patch::parse(request)?;
    change(group, address, &|old| admission::replacement(address, old, patch.apply(address, old.clone())?))
}

pub fn delete(group: &Group, address: Address, request: &Request<Vec<u8>>) -> Result<Reply, Status> {
    let options = if request.body().is_empty() { Value::Null } else { request::document(request)? };
    change(&group.dry_run(options["dryRun"][0] == "All"), address, &|old| {
        admission::check_preconditions(address, old, &options["preconditions"])?;
        Ok(admission::after_deletion(group.backend, old))
    })
}

/// Writes to an object that must exist.
fn change(
    group: &Group,
    address: Address,
    edit: &dyn Fn(&Value) -> Result<Option<Value>, Status>,
) -> Result<Reply, Status> {
    Ok(json(200, &group.write(address, &|old| edit(old.ok_or_else(|| Status::not_found(address))?))?))
}
