//! Sends the same requests to the test kit's API server and to a real one, and compares the outcomes.

use http::Method;
use kubegraft_sdk::{self as sdk, DeleteParams, Patch, prelude::*, testing::TestHost};
use kubegraft_tests::{Cluster, Kind, Value, json, parse_yaml};

const CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: twins.kit.test.kubegraft.io}
spec:
  group: kit.test.kubegraft.io
  names: {kind: Twin, plural: twins}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                size: {type: integer}
                mode: {type: string, default: auto}
                free: {type: object, x-kubernetes-preserve-unknown-fields: true}
                parts: {type: array, items: {type: object, properties: {name: {type: string}}}}
            status: {type: object, properties: {phase: {type: string}}}
";
const OTHER_UID: &str = "99999999-9999-9999-9999-999999999999";

plugin!(describe, crds = [CRD]);

fn describe(_: &NoConfig) -> Result<Manifest<'_>> {
    Ok(Manifest::new().rule(Rule::resources("*", ["*"], [Verb::Any])))
}

#[derive(Clone, Debug)]
enum Step {
    Create(Value),
    Send(Patch),
    /// A merge patch of the subresource.
    Status(Value),
    /// With a manager's name, and whether to force.
    Apply(&'static str, bool, Value),
    /// With the UID that it expects.
    Delete(Option<&'static str>),
}

use Step::{Apply, Create, Delete, Send, Status};

fn merge(patch: Value) -> Step {
    Send(Patch::Merge(patch))
}

/// One object, in both servers.
struct Twin<'a> {
    cluster: Cluster,
    kit: TestHost,
    kind: Kind<'a>,
    key: Key,
    collection: String,
}

impl Twin<'_> {
    fn body(&self, fields: &Value) -> Value {
        self.kind.object(&self.key.to_string(), fields.clone())
    }

    fn sdk_kind(&self) -> sdk::Kind {
        sdk::Kind::new(self.kind.api_version.to_owned(), self.kind.kind.to_owned())
    }

    /// The refusal's code, if there is one.
    fn in_the_kit(&self, step: &Step) -> Option<u16> {
        let outcome = self.kit.call(|| {
            let (api, key) = (Client::home().dynamic(self.sdk_kind()).field_manager("twin"), &self.key);
            match step {
                Create(fields) => api.create(&serde_json::from_value(self.body(fields))?).map(drop),
                Send(patch) => api.patch_key(key, patch).map(drop),
                Status(patch) => api.patch_subresource::<Value>(key, "status", &Patch::Merge(patch.clone())).map(drop),
                Apply(manager, force, fields) => {
                    let api = if *force { api.force() } else { api };
                    api.field_manager(*manager).patch_key(key, &Patch::Apply(self.body(fields))).map(drop)
                }
                Delete(uid) => {
                    let params = uid.map(|uid| DeleteParams::default().if_uid(uid)).unwrap_or_default();
                    let found = api.delete_key(key, &params)?;
                    if found { Ok(()) } else { api.get(key).map(drop) }
                }
            }
        });
        outcome.err().map(|error| error.api().unwrap_or_else(|| panic!("{error:#}")).code)
    }

    async fn for_real(&self, step: &Step) -> Option<u16> {
        let name = &self.key.name;
        let patch =
            |suffix: &str, media, body: &Value| (Method::PATCH, format!("/{name}{suffix}"), media, body.clone());
        let twin = "?fieldManager=twin";
        let (method, path, media, body) = match step {
            Create(fields) => (Method::POST, twin.into(), "json", self.body(fields)),
            Send(Patch::Merge(body)) => patch(twin, "merge-patch+json", body),
            Send(Patch::Json(body)) => patch(twin, "json-patch+json", body),
            Send(Patch::Strategic(body)) => patch(twin, "strategic-merge-patch+json", body),
            Send(_) => unreachable!("an apply has a step of its own"),
            Status(body) => patch(&format!("/status{twin}"), "merge-patch+json", body),
            Apply(manager, force, fields) => {
                patch(&format!("?fieldManager={manager}&force={force}"), "apply-patch+yaml", &self.body(fields))
            }
            Delete(uid) => (Method::DELETE, format!("/{name}"), "json", json!({"preconditions": {"uid": uid}})),
        };
        let (path, media) = (format!("{}{path}", self.collection), format!("application/{media}"));
        self.cluster.request(method, &path, &media, Some(&body)).await.err().map(|error| match error {
            kube::Error::Api(status) => status.code,
            other => panic!("{other}"),
        })
    }
}

/// Leaves out what no two servers share, but notes whether the version has moved from `last`.
fn comparable(object: Option<Value>, last: &mut Value) -> Option<Value> {
    let mut object = object?;
    let metadata = object["metadata"].as_object_mut()?;
    metadata.retain(|field, _| !["uid", "creationTimestamp", "managedFields"].contains(&field.as_str()));
    metadata.entry("deletionTimestamp").and_modify(|time| *time = "set".into());
    let version = metadata.remove("resourceVersion")?;
    metadata.insert("moved".into(), (std::mem::replace(last, version.clone()) != version).into());
    Some(object)
}

async fn compare(kind: Kind<'_>, api_path: &str, plural: &str, steps: Vec<Step>) {
    let cluster = Cluster::home().await;
    cluster.install_crd(parse_yaml(CRD).remove(0)).await;
    let namespace = cluster.namespace("kit").await;
    let collection = format!("{api_path}/namespaces/{namespace}/{plural}");
    let key = Key::namespaced(namespace, "a");
    let twin = Twin { cluster, kit: TestHost::new(KubegraftPlugin), kind, key, collection };

    let (mut versions, mut differences) = ((Value::Null, Value::Null), String::new());
    for step in steps {
        let codes = (twin.in_the_kit(&step), twin.for_real(&step).await);
        let kit = (codes.0, comparable(twin.kit.get_json(&twin.sdk_kind(), &twin.key), &mut versions.0));
        let real = (codes.1, comparable(twin.cluster.try_get(kind, &twin.key.to_string()).await, &mut versions.1));
        if kit != real {
            differences += &format!("\n{step:?}\n   kit: {}\n  real: {}", json!(kit), json!(real));
        }
    }
    assert!(differences.is_empty(), "{differences}");
}

#[tokio::test]
async fn a_custom_resource_fares_alike() {
    let spec = json!({"size": 1, "unknown": 1, "free": {"a": null, "b": [1]}, "parts": [{"name": "a", "unknown": 1}]});
    let steps = vec![
        merge(json!({"spec": {"size": 1}})),
        Delete(None),
        Create(json!({"metadata": {"resourceVersion": "1"}})),
        Create(json!({"metadata": {"labels": {}}, "spec": spec, "status": {"phase": "Early"}, "unknown": 1})),
        Create(json!({})),
        merge(json!({"spec": {"size": 1}, "status": {"phase": "Ignored"}})),
        merge(json!({"spec": {"size": 2, "mode": null}})),
        merge(json!({"metadata": {"labels": {"a": "b"}, "generation": 9}})),
        merge(json!({"metadata": {"resourceVersion": "99999999"}, "spec": {"size": 3}})),
        merge(json!({"metadata": {"uid": OTHER_UID}, "spec": {"size": 3}})),
        merge(json!({"metadata": {"name": "b"}})),
        Status(
            json!({"metadata": {"labels": {"c": "d"}}, "spec": {"size": 4}, "status": {"phase": "Up", "unknown": 1}}),
        ),
        Status(json!({"metadata": {"uid": OTHER_UID}, "status": {"phase": "Down"}})),
        Status(json!({"metadata": {"resourceVersion": "99999999"}, "status": {"phase": "Up"}})),
        Send(Patch::Strategic(json!({"spec": {"size": 5}}))),
        Send(Patch::Json(json!([{"op": "test", "path": "/spec/size", "value": 0}]))),
        Send(Patch::Json(json!([{"op": "add", "path": "/spec/parts/-", "value": {"name": "b"}}]))),
        merge(json!({"metadata": {"finalizers": ["a.io/1", "a.io/2"]}})),
        Delete(Some(OTHER_UID)),
        Delete(None),
        Delete(None),
        merge(json!({"metadata": {"finalizers": ["a.io/1", "a.io/3"]}})),
        merge(json!({"metadata": {"finalizers": ["a.io/1"]}})),
        merge(json!({"metadata": {"finalizers": []}})),
    ];
    compare(Kind::new("kit.test.kubegraft.io/v1", "Twin"), "/apis/kit.test.kubegraft.io/v1", "twins", steps).await;
}

#[tokio::test]
async fn a_secret_fares_alike() {
    let steps = vec![
        Create(json!({"data": {}})),
        merge(json!({"stringData": {"a": "1"}})),
        Send(Patch::Strategic(json!({"data": {"b": "Mg=="}}))),
        merge(json!({"type": "example.com/other"})),
        merge(json!({"metadata": {"uid": OTHER_UID}, "data": null})),
        merge(json!({"immutable": true})),
        merge(json!({"data": {"a": null}})),
        merge(json!({"immutable": false})),
        merge(json!({"metadata": {"annotations": {"a": "b"}}})),
        Delete(None),
    ];
    compare(Kind::SECRET, "/api/v1", "secrets", steps).await;
}

#[tokio::test]
async fn applies_fare_alike() {
    let data = |data| json!({"data": data});
    let steps = vec![
        Apply("one", false, json!({"metadata": {"uid": OTHER_UID}})),
        Apply("one", false, data(json!({"a": "1", "b": "1", "c": "1"}))),
        Apply("one", false, data(json!({"a": "1", "b": "1", "c": "1"}))),
        Apply("two", false, data(json!({"a": "2"}))),
        Apply("two", false, data(json!({"b": "1", "d": "2"}))),
        Apply("one", false, data(json!({"a": "3"}))),
        merge(data(json!({"a": "4"}))),
        Apply("one", false, data(json!({"a": "3"}))),
        Apply("one", true, data(json!({"a": "3"}))),
        Apply("one", true, json!({"metadata": {"uid": OTHER_UID}})),
        Apply("two", false, json!({"metadata": {"labels": {"a": "b"}}})),
        Apply("one", false, json!({})),
    ];
    compare(Kind::CONFIG_MAP, "/api/v1", "configmaps", steps).await;
}
