//! Checks a ClusterVersion, and turns it into the objects to create.

use kubegraft_sdk::{
    k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Service},
    prelude::*,
};
use serde::Deserialize;
use serde_json::Value;

use crate::{kinds::ClusterVersion, names};

/// Far more than etcd works well with. Each member is named in a certificate and in an argument.
const MAX_ETCD_MEMBERS: u64 = 99;

/// A control plane's objects. They stay JSON, so that fields of any Kubernetes version get through.
pub struct Blueprint {
    etcd: Component,
    api_server: Component,
    controller_manager: Option<Component>,
    /// The DNS name of each etcd member, and then that of their Service.
    pub etcd_hosts: Vec<String>,
    pub api_server_service: String,
}

pub struct Component {
    pub stateful_set: DynamicObject,
    pub service: Option<DynamicObject>,
}

impl Blueprint {
    pub fn of(version: &ClusterVersion) -> Result<Self> {
        for (field, expected) in
            [("etcd", "etcd"), ("apiServer", "apiserver"), ("controllerManager", "controller-manager")]
        {
            // An absent name is reported with its path, below.
            if let Some(name) = version.spec[field]["metadata"]["name"].as_str() {
                ensure!(name == expected, "try to deploy unknown component: {name}");
            }
        }
        Self::from_spec(&version.spec).with_context(|| format!("invalid ClusterVersion {}", version.name()))
    }

    /// In the order that they depend on each other.
    pub fn components(&self) -> impl Iterator<Item = &Component> {
        [&self.etcd, &self.api_server].into_iter().chain(&self.controller_manager)
    }

    fn from_spec(spec: &Value) -> Result<Self> {
        let required = |field| -> Result<_> {
            let component = component(spec, field)?.with_context(|| format!("missing spec.{field}"))?;
            let service = component.service.as_ref().with_context(|| format!("missing spec.{field}.service"))?;
            Ok((service.name().to_owned(), component))
        };
        let (etcd_service, mut etcd) = required("etcd")?;
        let (api_server_service, api_server) = required("apiServer")?;
        let controller_manager = component(spec, "controllerManager")?;
        let mut etcd_hosts = introduce_members(&mut etcd.stateful_set, &etcd_service)?;
        etcd_hosts.push(etcd_service);
        Ok(Self { etcd, api_server, controller_manager, etcd_hosts, api_server_service })
    }
}

fn component(spec: &Value, field: &str) -> Result<Option<Component>> {
    let (bundle, path) = (&spec[field], format!("spec.{field}"));
    if bundle.is_null() {
        return Ok(None);
    }
    let stateful_set = template(&bundle["statefulset"], &Kind::of::<StatefulSet>(), &format!("{path}.statefulset"))?;
    let stateful_set = stateful_set.with_context(|| format!("missing {path}.statefulset"))?;
    ensure!(
        bundle["statefulset"]["spec"]["template"]["spec"]["containers"][0].is_object(),
        "missing {path}.statefulset.spec.template.spec.containers"
    );
    let service = template(&bundle["service"], &Kind::of::<Service>(), &format!("{path}.service"))?;
    ensure!(bundle["metadata"]["name"].is_string(), "missing {path}.metadata.name");
    Ok(Some(Component { stateful_set, service }))
}

fn template(embedded: &Value, kind: &Kind, path: &str) -> Result<Option<DynamicObject>> {
    if embedded.is_null() {
        return Ok(None);
    }
    let name = embedded["metadata"]["name"].as_str().with_context(|| format!("missing {path}.metadata.name"))?;
    ensure!(names::is_label(name), "{path}.metadata.name must be at most 63 lower-case letters, digits and inner `-`");
    ensure!(
        *kind != Kind::of::<Service>() || name.starts_with(char::is_alphabetic),
        "{path}.metadata.name must start with a letter"
    );
    let given = ObjectMeta::deserialize(&embedded["metadata"]).ok();
    let given = given.with_context(|| format!("{path}.metadata is malformed; quote each label and annotation"))?;
    // The kind is never the template's to choose, nor is what a server fills in on an exported object.
    let mut object = DynamicObject::new(kind, &Key::cluster_scoped(name));
    (object.metadata.labels, object.metadata.annotations) = (given.labels, given.annotations);
    object.fields.insert("spec".into(), embedded["spec"].clone());
    Ok(Some(object))
}

/// Tells etcd who its members are, and returns their DNS names.
fn introduce_members(set: &mut DynamicObject, service: &str) -> Result<Vec<String>> {
    const PATH: &str = "spec.etcd.statefulset.spec";
    let name = set.name().to_owned();
    let spec = &mut set.fields["spec"];
    let replicas = if spec["replicas"].is_null() { Some(1) } else { spec["replicas"].as_u64() };
    let replicas = replicas.filter(|replicas| (1..=MAX_ETCD_MEMBERS).contains(replicas));
    let replicas = replicas.with_context(|| format!("{PATH}.replicas must be from 1 to {MAX_ETCD_MEMBERS}"))?;

    let members = (0..replicas).map(|index| format!("{name}-{index}"));
    let peers: Vec<_> = members.clone().map(|member| format!("{member}=https://{member}.{service}:2380")).collect();
    let args = &mut spec["template"]["spec"]["containers"][0]["args"];
    let given = Option::<Vec<String>>::deserialize(&*args).ok();
    let given = given.with_context(|| format!("{PATH}.template.spec.containers[0].args must be a list of strings"))?;
    *args = given.into_iter().flatten().chain(["--initial-cluster".into(), peers.join(",")]).collect();
    Ok(members.map(|member| format!("{member}.{service}")).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The smallest valid ClusterVersion, with `value` at `pointer`.
    fn blueprint(pointer: &str, value: Value) -> Result<Blueprint> {
        let bundle = |name| {
            let pod = json!({"spec": {"containers": [{"args": null}]}});
            let set = json!({"metadata": {"name": "db", "labels": {}}, "spec": {"replicas": null, "template": pod}});
            json!({"metadata": {"name": name}, "statefulset": set, "service": {"metadata": {"name": "peers"}}})
        };
        let mut spec = json!({"etcd": bundle("etcd"), "apiServer": bundle("apiserver"), "controllerManager": null});
        *spec.pointer_mut(pointer).unwrap() = value;
        Blueprint::of(&serde_json::from_value(json!({"metadata": {"name": "v"}, "spec": spec})).unwrap())
    }

    #[test]
    fn every_etcd_member_is_introduced() {
        let blueprint = blueprint("/etcd/statefulset/spec/replicas", json!(2)).unwrap();
        assert_eq!(blueprint.etcd_hosts, ["db-0.peers", "db-1.peers", "peers"]);
        assert_eq!(
            blueprint.etcd.stateful_set.fields["spec"]["template"]["spec"]["containers"][0]["args"],
            json!(["--initial-cluster", "db-0=https://db-0.peers:2380,db-1=https://db-1.peers:2380"])
        );
        assert_eq!(blueprint.components().count(), 2);
    }

    #[test]
    fn a_fault_is_named_by_its_path() {
        let containers = "/etcd/statefulset/spec/template/spec/containers";
        for (pointer, value, problem) in [
            ("", json!(7), "missing spec.etcd"),
            ("/apiServer", json!(null), "missing spec.apiServer"),
            ("/apiServer/service", json!(null), "missing spec.apiServer.service"),
            ("/controllerManager", json!("x"), "missing spec.controllerManager.statefulset"),
            ("/etcd/metadata", json!([]), "missing spec.etcd.metadata.name"),
            ("/etcd/service/metadata/name", json!("a,b"), "spec.etcd.service.metadata.name must be"),
            ("/etcd/statefulset/metadata/labels", json!({"a": 1}), "spec.etcd.statefulset.metadata is malformed"),
            ("/etcd/statefulset/spec/replicas", json!(2_000_000_000), "replicas must be from 1 to 99"),
            ("/etcd/statefulset/spec/replicas", json!("3"), "replicas must be from 1 to 99"),
            (containers, json!([]), "missing spec.etcd.statefulset.spec.template.spec.containers"),
            (containers, json!({"0": {}}), "missing spec.etcd.statefulset.spec.template.spec.containers"),
            (containers, json!([{"args": "-v"}]), "args must be a list of strings"),
        ] {
            let error = format!("{:#}", blueprint(pointer, value).err().unwrap());
            assert!(error.starts_with("invalid ClusterVersion v: ") && error.contains(problem), "{pointer}: {error}");
        }
    }
}
