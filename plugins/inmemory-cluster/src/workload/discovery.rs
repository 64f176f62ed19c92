//! What the server says of itself.

use kubegraft_sdk::listen::Part;
use serde_json::{Value, json};

use super::{
    Reply, json, reply,
    resources::{APPS, CORE, RBAC, RESOURCES, Resource, group_of, path_of},
};

const API_VERSIONS: [&str; 3] = [CORE, APPS, RBAC];

/// None for a path that is not one of these documents.
pub fn answer(path: &str, version: &str) -> Option<Reply> {
    let find = |path: &str| API_VERSIONS.into_iter().find(|api_version| path == format!("/{}", path_of(api_version)));
    let document = match path {
        "/healthz" | "/livez" | "/readyz" => return Some(reply(200, "text/plain; charset=utf-8", Part::last("ok"))),
        // No bytes are a valid protobuf document, in which kubectl finds no schema to check against.
        "/openapi/v2" => return Some(reply(200, "application/octet-stream", Part::last([]))),
        "" => json!({"paths": ["/api", "/apis", "/healthz", "/livez", "/openapi/v3", "/readyz", "/version"]}),
        "/version" => {
            let mut numbers = version.trim_start_matches('v').split('.');
            json!({"major": numbers.next(), "minor": numbers.next(), "gitVersion": version, "platform": "in-memory"})
        }
        "/api" => json!({"kind": "APIVersions", "versions": [CORE]}),
        "/apis" => json!({"apiVersion": "v1", "kind": "APIGroupList", "groups": [group(APPS), group(RBAC)]}),
        "/openapi/v3" => {
            let link = |path| (format!("/openapi/v3/{path}"), path);
            let links =
                API_VERSIONS.map(path_of).map(link).map(|(url, path)| (path, json!({"serverRelativeURL": url})));
            json!({"paths": Value::from_iter(links)})
        }
        _ => match path.strip_prefix("/openapi/v3") {
            Some(path) => open_api(find(path)?),
            None => find(path).map(resource_list).or_else(|| find(&format!("{path}/v1")).map(group))?,
        },
    };
    Some(json(200, &document))
}

fn resources(api_version: &str) -> impl Iterator<Item = &Resource> {
    RESOURCES.iter().filter(move |resource| resource.api_version == api_version)
}

fn group(api_version: &str) -> Value {
    let version = json!({"groupVersion": api_version, "version": "v1"});
    json!({
        "apiVersion": "v1", "kind": "APIGroup",
        "name": group_of(api_version), "versions": [version], "preferredVersion": version,
    })
}

fn resource_list(api_version: &str) -> Value {
    let entry = |resource: &Resource| {
        let is_workload = matches!(resource.kind, "Pod" | "Service" | "DaemonSet" | "Deployment");
        json!({
            "name": resource.plural,
            "singularName": resource.kind.to_ascii_lowercase(),
            "kind": resource.kind,
            "namespaced": resource.is_namespaced,
            "shortNames": resource.short_name.as_slice(),
            "categories": is_workload.then_some("all").as_slice(),
            "verbs": ["create", "delete", "get", "list", "patch", "update", "watch"],
        })
    };
    let resources: Value = resources(api_version).map(entry).collect();
    json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": api_version, "resources": resources})
}

/// There are no schemas. Finding `fieldValidation` here makes kubectl do without them.
fn open_api(api_version: &str) -> Value {
    let path = |resource: &Resource| {
        let scope = if resource.is_namespaced { "/namespaces/{namespace}" } else { "" };
        let patch = json!({
            "x-kubernetes-group-version-kind": {"group": resource.group(), "version": "v1", "kind": resource.kind},
            "parameters": [{"name": "fieldValidation", "in": "query", "schema": {"type": "string"}}],
            "responses": {"200": {"description": "OK"}},
        });
        (format!("/{}{scope}/{}/{{name}}", path_of(api_version), resource.plural), json!({"patch": patch}))
    };
    let paths: Value = resources(api_version).map(path).collect();
    json!({"openapi": "3.0.0", "info": {"title": "Kubernetes", "version": "unversioned"}, "paths": paths})
}
