//! What a test does to a cluster, as an administrator whom no rule or fault affects.

use std::{cell::RefCell, rc::Rc};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    Fault, Write,
    fake::{cluster_ref, decode_json},
    world::World,
};
use crate::{Key, Kind, Resource, json};

/// The field manager of a test's edits.
const MANAGER: &str = "test";

/// One cluster of a [`TestHost`](super::TestHost). It serves the common built-in kinds, and those
/// of any CustomResourceDefinition that it is given.
pub struct TestCluster {
    pub(super) world: Rc<RefCell<World>>,
    pub(super) name: Option<String>,
}

impl TestCluster {
    /// Stores an object with its status, in place of any of that name, and returns its key. It gets
    /// a UID and the like where it has none.
    #[track_caller]
    pub fn given(&self, object: &impl Resource) -> Key {
        self.given_json(to_json(object))
    }

    /// As [`given`](Self::given), for an object with its `apiVersion` and `kind`.
    #[track_caller]
    pub fn given_json(&self, object: Value) -> Key {
        let seed = json!({"cluster": cluster_ref(&self.name), "object": {"json": object}});
        self.world.borrow_mut().fake.demand(json!({"seed": seed}));
        Key::of_json(&object)
    }

    /// As [`given`](Self::given), for each document of a YAML text. Returns the last one's key.
    #[track_caller]
    pub fn given_yaml(&self, yaml: &str) -> Key {
        let mut last = None;
        for document in documents(yaml) {
            last = Some(self.given_json(document));
        }
        last.expect("the YAML holds no object")
    }

    /// An object, which must exist.
    #[track_caller]
    pub fn get<K: Resource + k8s_openapi::Resource>(&self, key: &Key) -> K {
        let Some(object) = self.get_opt(key) else { panic!("there is no {} {key}", K::KIND) };
        object
    }

    /// An object, if it exists.
    #[track_caller]
    pub fn get_opt<K: Resource + k8s_openapi::Resource>(&self, key: &Key) -> Option<K> {
        self.get_json(&Kind::of::<K>(), key).as_ref().map(from_json)
    }

    /// An object of any kind, if it exists, as the server holds it.
    #[track_caller]
    pub fn get_json(&self, kind: &Kind, key: &Key) -> Option<Value> {
        self.admin("get", json!({"kind": kind, "key": key})).get("bytes").map(decode_json)
    }

    /// Every object of a kind, in the order of their keys.
    #[track_caller]
    pub fn list<K: Resource + k8s_openapi::Resource>(&self) -> Vec<K> {
        let listed = self.admin("list", json!({"kind": Kind::of::<K>(), "options": {"json": {"limit": u32::MAX}}}));
        listed["page"]["items"].as_array().into_iter().flatten().map(|item| from_json(&decode_json(item))).collect()
    }

    /// Changes an object and its status as another client would, so that its version and generation move.
    #[track_caller]
    pub fn edit<K: Resource + k8s_openapi::Resource>(&self, key: &Key, edit: impl FnOnce(&mut K)) {
        let mut object: K = self.get(key);
        let before = to_json(&object);
        edit(&mut object);
        let mut edited = self.get_json(&Kind::of::<K>(), key).unwrap_or_default();
        json::graft(&mut edited, &before, &to_json(&object));
        let served = decode_json(&self.admin("discover", json!({"kind": Kind::of::<K>()}))["bytes"]);
        if served["subresources"] == json!(["status"]) {
            let version = self.update(&edited, Some("status"))["metadata"]["resourceVersion"].take();
            edited["metadata"]["resourceVersion"] = version;
        }
        self.update(&edited, None);
    }

    /// Deletes an object, which must exist. Finalizers keep it, with a `deletionTimestamp`.
    #[track_caller]
    pub fn delete<K: k8s_openapi::Resource>(&self, key: &Key) {
        self.admin("delete", json!({"kind": Kind::of::<K>(), "key": key}));
    }

    /// Makes some of the plugin's requests to this cluster fail. The oldest fault that matches wins.
    pub fn inject(&self, fault: Fault) {
        self.world.borrow_mut().faults.push((self.name.clone(), fault));
    }

    /// The plugin's writes that this cluster accepted since this was last called, without dry runs.
    pub fn take_writes(&self) -> Vec<Write> {
        let mut world = self.world.borrow_mut();
        world.writes.extract_if(.., |(cluster, _)| *cluster == self.name).map(|(_, write)| write).collect()
    }

    #[track_caller]
    fn update(&self, object: &Value, subresource: Option<&str>) -> Value {
        let options = json!({"json": {"fieldManager": MANAGER, "subresource": subresource}});
        decode_json(&self.admin("update", json!({"object": {"json": object}, "options": options}))["bytes"])
    }

    #[track_caller]
    pub(super) fn admin(&self, verb: &str, mut fields: Value) -> Value {
        fields["cluster"] = cluster_ref(&self.name);
        self.world.borrow_mut().fake.demand(json!({"callAsTest": {verb: fields}}))
    }
}

/// Decodes the one object of a YAML text, such as a sample.
#[track_caller]
pub fn from_yaml<K: DeserializeOwned>(yaml: &str) -> K {
    let [object] = &documents(yaml)[..] else { panic!("the YAML must hold one object") };
    from_json(object)
}

#[track_caller]
fn documents(yaml: &str) -> Vec<Value> {
    let options = serde_saphyr::options! { strict_booleans: true };
    match serde_saphyr::from_multiple_with_options::<Value>(yaml, options) {
        Ok(documents) => documents.into_iter().filter(|document| !document.is_null()).collect(),
        Err(error) => panic!("the text is not YAML: {error}"),
    }
}

pub(super) fn to_json(object: &impl Resource) -> Value {
    let mut json = serde_json::to_value(object).expect("an object is JSON");
    let kind = object.kind();
    (json["apiVersion"], json["kind"]) = (kind.api_version().into(), kind.name().into());
    json
}

pub(super) fn from_json<K: DeserializeOwned>(object: &Value) -> K {
    let kind = object["kind"].as_str().unwrap_or_default();
    json::decode(object.to_string().as_bytes())
        .unwrap_or_else(|error| panic!("cannot decode {kind} {}: {error}", Key::of_json(object)))
}
