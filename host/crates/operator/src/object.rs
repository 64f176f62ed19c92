//! A Plugin as the cluster holds it.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use kubegraft_api::{
    Error,
    model::{Object, Query},
};
use kubegraft_informer::client::{Client, Request};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};

use super::{
    control::{CONTROL_ANNOTATION, Control},
    crd,
    spec::{Mode, Spec},
    status::Status,
};

pub struct PluginObject {
    pub name: String,
    pub uid: String,
    pub generation: i64,
    pub version: Option<u64>,
    pub spec: Spec,
    /// Why this host could not read all of the object's spec.
    pub problem: Option<String>,
    pub status: Status,
    /// What `kubegraft rollout` has asked for.
    pub control: Control,
    pub converter: Option<crate::webhooks::Converter>,
    pub is_terminating: bool,
    pub finalizers: Vec<String>,
    /// Its type and metadata, as JSON.
    pub head: Vec<u8>,
}

type Members<'a> = BTreeMap<String, &'a RawValue>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Parts<'a> {
    #[serde(borrow)]
    spec: Members<'a>,
    #[serde(borrow)]
    status: Members<'a>,
}

impl PluginObject {
    /// The object may follow the CRD of a later host. A field that this host cannot read then counts as absent, or as
    /// its most restrictive value, and the other fields still apply.
    pub(super) fn parse(object: &Object) -> Self {
        let json = object.to_json(false);
        let parts: Parts = serde_json::from_slice(&json).unwrap_or_default();
        let (spec, problem) = read_spec(&parts.spec);
        let status = Status::deserialize(readable::<Status>(&parts.status).0).unwrap_or_default();
        let annotations: BTreeMap<String, String> =
            serde_json::from_slice(object.annotations_json()).unwrap_or_default();
        let control = annotations.get(CONTROL_ANNOTATION).and_then(|json| serde_json::from_str(json).ok());
        Self {
            name: object.key.name.to_string(),
            uid: object.uid.to_string(),
            generation: object.generation,
            version: object.version,
            spec,
            problem,
            status,
            control: control.unwrap_or_default(),
            converter: crate::webhooks::Converter::read(&annotations),
            is_terminating: object.is_terminating,
            finalizers: object.finalizers(),
            head: object.to_json(true),
        }
    }

    /// Reads a Plugin from the API server.
    pub async fn get(client: &Client, namespace: &str, name: &str) -> Result<Option<Self>, Error> {
        let kind = crd::kind();
        let Some(json) = client.get::<Box<RawValue>>(&kind, namespace, name).await? else { return Ok(None) };
        let object = Object::parse(&kind, json.get().as_bytes()).map_err(Error::unanswered)?;
        Ok(Some(Self::parse(&object)))
    }

    /// Whether the two ask for the same. After a restore of etcd, one generation can mean two specs.
    pub(super) fn has_spec_of(&self, other: &Self) -> bool {
        (self.generation, &self.spec, &self.problem, &self.control)
            == (other.generation, &other.spec, &other.problem, &other.control)
    }

    /// Lists the Plugins of a namespace.
    pub async fn list(client: &Client, namespace: &str) -> Result<Vec<Self>> {
        let list = async {
            let resource = client.resolve(&crd::kind()).await?;
            let query = Query { namespace: Some(namespace.to_owned()), ..Query::default() };
            client.list_all(&resource, &Request::select(&resource, &query)?).await
        };
        let objects = list.await.with_context(|| format!("cannot list the Plugins in {namespace}"))?;
        Ok(objects.iter().map(Self::parse).collect())
    }
}

fn read_spec(members: &Members) -> (Spec, Option<String>) {
    let (mut json, unreadable) = readable::<Spec>(members);
    let unknown = crd::unknown_field(&json);
    // A field that is unknown here may narrow its grant.
    for (kind, entries) in json.get_mut("grants").and_then(Value::as_object_mut).into_iter().flatten() {
        if let Value::Array(entries) = entries {
            entries.retain(|entry| crd::unknown_field(&json!({"grants": {kind: [entry]}})).is_none());
        }
    }
    let mut spec = Spec::deserialize(&json).unwrap_or_default();
    if members.contains_key("mode") && json.get("mode").is_none() {
        spec.mode = Mode::DryRun;
    }
    let unknown = unknown.map(|field| format!("this host does not know {field}; upgrade it, or remove that"));
    (spec, unreadable.map(|problem| format!("spec.{problem}")).or(unknown))
}

/// Returns the members that a `T` can hold, and what is wrong with the first that it cannot.
fn readable<T: DeserializeOwned>(members: &Members) -> (Value, Option<String>) {
    let mut kept = json!({});
    let mut problem = None;
    for (name, raw) in members {
        let Ok(value) = serde_json::from_str::<Value>(raw.get()) else {
            problem.get_or_insert(format!("{name} is nested too deeply; flatten it"));
            continue;
        };
        match serde_path_to_error::deserialize::<_, T>(json!({name: value})) {
            Ok(_) => kept[name] = value,
            Err(error) => {
                let path = error.path();
                problem.get_or_insert(format!(
                    "{path} has a value that this host cannot read; correct it, or upgrade the host"
                ));
            }
        }
    }
    (kept, problem)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(spec: &str, status: &Value) -> PluginObject {
        let json = format!(r#"{{"metadata": {{"name": "a"}}, "spec": {spec}, "status": {status}}}"#);
        PluginObject::parse(&Object::parse(&crd::kind(), json.as_bytes()).unwrap())
    }

    #[test]
    fn what_cannot_be_read_hides_neither_a_suspension_nor_the_status() {
        let deep = format!(r#""config": {{"a": {}{}}}"#, "[".repeat(200), "]".repeat(200));
        for (member, problem, mode) in [
            (r#""mode": "Shadow""#, "spec.mode has a value that this host cannot read", Mode::DryRun),
            (r#""record": "Sampled", "mode": "Live""#, "spec.record has a value", Mode::Live),
            (r#""later": 1"#, "this host does not know spec.later", Mode::Live),
            (&deep, "spec.config is nested too deeply", Mode::Live),
        ] {
            let plugin = parse(&format!(r#"{{{member}, "suspend": true}}"#), &json!({"active": {"digest": "d"}}));
            assert!(plugin.problem.as_ref().unwrap().starts_with(problem), "{:?}", plugin.problem);
            assert_eq!((plugin.spec.suspend, plugin.spec.mode), (true, mode));
            assert_eq!(plugin.status.active.unwrap().digest, "d");
        }
    }

    #[test]
    fn a_grant_with_an_unknown_field_grants_nothing() {
        let network = json!([{"url": "https://a.example", "methods": ["GET"]}, {"url": "https://b.example"}]);
        let plugin = parse(&json!({"grants": {"network": network}}).to_string(), &json!({}));
        assert_eq!(json!(plugin.spec.grants), json!({"network": [network[1]]}));
        assert!(plugin.problem.is_some());
    }

    #[test]
    fn a_later_phase_costs_only_the_rollout() {
        let finalizers = json!([{"name": "a/a", "apiVersion": "v1", "kind": "Secret"}]);
        let plugin = parse("{}", &json!({"rollout": {"phase": "Paused"}, "finalizers": finalizers}));
        assert_eq!((plugin.status.rollout, json!(plugin.status.finalizers)), (None, finalizers));
    }
}
