use kubegraft_sdk::{
    serde_json::{self, Value, json},
    testing::{Fault, Submission, TestHost, from_yaml},
};

use super::*;

fn gadget(version: &str, spec: Value) -> DynamicObject {
    let metadata = json!({"namespace": "default", "name": "a"});
    let api_version = format!("example.kubegraft.io/{version}");
    serde_json::from_value(json!({"apiVersion": api_version, "kind": "Gadget", "metadata": metadata, "spec": spec}))
        .unwrap()
}

fn denial(host: &TestHost, request: Submission<DynamicObject>) -> Option<String> {
    host.admit(request).unwrap().denial.as_ref().map(ToString::to_string)
}

#[test]
fn only_what_is_absent_gets_a_default_in_either_version() -> Result<()> {
    let host = TestHost::builder(KubegraftPlugin).config(json!({"defaultPort": 9000})).build()?;
    for (version, sent, stored) in [
        ("v2", json!({"host": "h"}), json!({"host": "h", "port": 9000, "replicas": 1})),
        ("v2", json!({"host": "h", "port": 1, "replicas": 0}), json!({"host": "h", "port": 1, "replicas": 0})),
        ("v1", json!({"endpoint": "h"}), json!({"endpoint": "h:9000", "replicas": 1})),
    ] {
        let admission = host.admit(Submission::create(&gadget(version, sent)))?;
        assert_eq!((admission.object, admission.denial), (gadget(version, stored), None));
    }
    Ok(())
}

#[test]
fn every_bad_field_is_reported_at_once() -> Result<()> {
    let (old, new) = (json!({"host": "h"}), json!({"host": "", "port": 65536, "replicas": 11, "parent": "p"}));
    let request = Submission::update(&gadget("v2", old), &gadget("v2", new));
    let causes = TestHost::new(KubegraftPlugin).admit(request)?.denial.context("it was allowed")?.causes;
    let causes = Vec::from_iter(causes.iter().map(|cause| [&cause.field, &cause.reason, &cause.message]));
    let expected = [
        ["spec.host", "FieldValueRequired", "give a host"],
        ["spec.port", "FieldValueInvalid", "must be from 1 to 65535"],
        ["spec.replicas", "FieldValueInvalid", "must be from 0 to 10"],
        ["spec.host", "FieldValueForbidden", "cannot change"],
        ["spec.parent", "FieldValueNotFound", "there is no such Gadget"],
    ];
    assert_eq!(causes, expected);
    Ok(())
}

#[test]
fn a_privileged_port_is_allowed_with_a_warning() -> Result<()> {
    let host = TestHost::new(KubegraftPlugin);
    for (port, warnings) in [(1023, &["spec.port: ports below 1024 need privileges"][..]), (1024, &[])] {
        let admission = host.admit(Submission::create(&gadget("v2", json!({"host": "h", "port": port}))))?;
        assert_eq!(admission.denial, None);
        assert_eq!(admission.warnings, warnings);
    }
    Ok(())
}

#[test]
fn a_parent_must_exist_when_it_is_set() {
    let host = TestHost::new(KubegraftPlugin);
    host.given_yaml(include_str!("../samples/gadget-v2.yaml"));
    let child = |parent: &str| gadget("v2", json!({"host": "h", "parent": parent}));
    assert_eq!(denial(&host, Submission::create(&child("hello"))), None);
    assert_eq!(denial(&host, Submission::update(&child("gone"), &child("gone"))), None);
    for parent in ["gone", "", "a/b"] {
        assert_eq!(denial(&host, Submission::create(&child(parent))).unwrap(), "spec.parent: there is no such Gadget");
    }

    host.inject(Fault::new(Verb::Get, "gadgets").status(503, "ServiceUnavailable"));
    assert_eq!(host.admit(Submission::create(&child("hello"))).unwrap_err().api().unwrap().code, 503);
}

#[test]
fn only_protection_prevents_a_delete() {
    let host = TestHost::new(KubegraftPlugin);
    let delete = |spec| denial(&host, Submission::delete(&gadget("v2", spec)));
    assert_eq!(delete(json!({"protected": true})).unwrap(), "it is protected; unset spec.protected first");
    assert_eq!(delete(json!({"protected": false, "port": 0})), None);
}

#[test]
fn only_a_canonical_port_is_split_off_and_every_endpoint_comes_back() -> Result<()> {
    let host = TestHost::new(KubegraftPlugin);
    let split =
        [("a:80", "a", Some(80)), ("[::1]:0", "[::1]", Some(0)), ("a:1:-2", "a:1", Some(-2)), (":1", "", Some(1))];
    let whole = ["", "a", "a:", "a:080", "a:+80", "a:-0", "a:b", "a:2147483648"].map(|text| (text, text, None));
    for (endpoint, name, port) in split.into_iter().chain(whole) {
        let old = gadget("v1", json!({"endpoint": endpoint}));
        let spec = host.convert::<Gadget>(&old)?.spec.unwrap();
        assert_eq!((spec.host.as_deref(), spec.port), (Some(name), port));
        host.round_trip(&old)?;
    }
    Ok(())
}

#[test]
fn every_field_and_every_absence_survives_a_round_trip() -> Result<()> {
    let host = TestHost::new(KubegraftPlugin);
    let spec = json!({"host": "a:1", "port": 2, "replicas": 0, "parent": "p", "protected": false, "note": ""});
    let mut full = gadget("v2", spec);
    full.fields.insert("status".into(), json!({"url": "http://a"}));
    let samples = [include_str!("../samples/gadget-v1.yaml"), include_str!("../samples/gadget-v2.yaml")].map(from_yaml);
    let mut objects = [full, gadget("v2", json!({})), gadget("v1", Value::Null)].into_iter().chain(samples);
    objects.try_for_each(|object| host.round_trip(&object))
}

#[test]
fn the_status_gets_the_url_once() -> Result<()> {
    let host = TestHost::new(KubegraftPlugin);
    let key = host.given(&gadget("v2", json!({"host": "h", "port": 81})));
    host.reconcile("gadget", &key)?;
    host.reconcile("gadget", &key)?;
    assert_eq!(host.take_writes(), ["patch gadgets/status default/a"]);
    assert_eq!(host.get::<Gadget>(&key).status.unwrap().url.unwrap(), "http://h:81");
    Ok(())
}
