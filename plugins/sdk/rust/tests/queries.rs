//! Field indexes, discovery, deleting by a selector and managed fields, through the test kit.

use kubegraft_sdk::{
    DeleteParams, FieldIndex, discovery,
    k8s_openapi::api::core::v1::ConfigMap,
    prelude::*,
    serde_json::json,
    testing::{Fault, TestHost},
};

const BY_COLOUR: FieldIndex<ConfigMap> =
    FieldIndex::new("colour", &|map| map.data.iter().flatten().map(|(_, colour)| colour.clone()).collect());

plugin!(describe);

fn describe(_: &NoConfig) -> Result<Manifest<'_>> {
    let verbs = [Verb::Get, Verb::List, Verb::Create, Verb::Patch, Verb::Delete];
    Ok(Manifest::new().rule(Rule::of::<ConfigMap>(verbs)).managed_fields(true))
}

fn given(host: &TestHost, namespace: &str, name: &str, fields: &str) -> Key {
    let metadata = format!("{{namespace: {namespace}, name: {name}, labels: {{name: {name}}}}}");
    host.given_yaml(&format!("{{apiVersion: v1, kind: ConfigMap, metadata: {metadata}, data: {{{fields}}}}}"))
}

#[test]
fn an_index_finds_any_of_an_objects_values_and_follows_a_write() -> Result<()> {
    let host = TestHost::new(KubegraftPlugin);
    given(&host, "a", "both", "one: blue, two: red");
    given(&host, "b", "elsewhere", "one: red");
    let blank = given(&host, "a", "blank", "");
    host.call(|| {
        let (maps, params) = (Api::<ConfigMap>::home(), ListParams::default().namespace("a").page_size(1));
        let red = || -> Result<Vec<String>> {
            Ok(maps.list_matching(&BY_COLOUR, "red", &params)?.iter().map(|map| map.name().into()).collect())
        };
        assert_eq!(red()?, ["both"]);
        let mut blank = maps.get(&blank)?;
        blank.data = Some([("one".into(), "red".into())].into());
        maps.patch(&mut blank)?;
        assert_eq!(red()?, ["blank", "both"]);

        host.inject(Fault::new(Verb::List, "configmaps").status(403, "Forbidden"));
        assert!(red().unwrap_err().is_forbidden());
        Ok(())
    })
}

#[test]
#[should_panic(expected = "the index colour")]
fn two_indexes_of_one_name_fail_the_test() {
    let host = TestHost::new(KubegraftPlugin);
    given(&host, "a", "b", "one: red");
    for index in [BY_COLOUR, FieldIndex::new("colour", &|_| Vec::new())] {
        host.call(|| Api::home().list_matching(&index, "red", &ListParams::default())).unwrap();
    }
}

#[test]
fn delete_all_of_keeps_to_its_selectors_and_ignores_only_what_is_gone() -> Result<()> {
    let host = TestHost::new(KubegraftPlugin);
    for (namespace, name) in [("a", "gone"), ("a", "kept"), ("a", "one"), ("a", "two"), ("b", "one")] {
        given(&host, namespace, name, "");
    }
    let which = ListParams::default().namespace("a").labels("name!=kept").page_size(2);
    let delete = || host.call(|| Api::<ConfigMap>::home().delete_all_of(&which, &DeleteParams::default()));
    host.inject(Fault::new(Verb::Delete, "configmaps").status(403, "Forbidden"));
    assert!(delete().unwrap_err().is_forbidden());
    host.inject(Fault::new(Verb::Delete, "configmaps").status(404, "NotFound"));
    delete()?;
    assert_eq!(host.take_writes(), ["delete configmaps a/one", "delete configmaps a/two"]);
    Ok(())
}

#[test]
fn managed_fields_are_read_and_left_out_of_a_patch_and_an_apply() -> Result<()> {
    let host = TestHost::new(KubegraftPlugin);
    let entry = json!({"manager": "them", "time": "2030-01-01T00:00:00Z", "fieldsV1": {"f:data": {}}});
    let metadata = json!({"namespace": "a", "name": "b", "managedFields": [entry]});
    let key = host.given_json(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}));
    host.call(|| {
        let maps = Api::<ConfigMap>::home();
        let mut map = maps.get(&key)?;
        assert_eq!(json!(map.metadata.managed_fields), json!([entry]));
        map.data = Some([("a".into(), "b".into())].into());
        maps.patch(&mut map)?;
        maps.apply(&map).map(drop)
    })?;
    let sent = host.take_writes().into_iter().map(|write| write.body["metadata"].get("managedFields").cloned());
    assert_eq!(Vec::from_iter(sent), [None, None]);
    Ok(())
}

#[test]
fn discovery_reads_the_document_at_each_path() -> Result<()> {
    let host = TestHost::new(KubegraftPlugin);
    let apps = json!({"name": "apps", "preferredVersion": {"groupVersion": "apps/v1", "version": "v1"}});
    host.given_discovery("/version", Some(json!({"gitVersion": "v1.34.3"})));
    host.given_discovery("/apis", Some(json!({"groups": [apps]})));
    host.given_discovery("/api/v1", Some(json!({"resources": [{"name": "pods"}]})));
    host.given_discovery("/apis/a.io/v1", None);
    host.call(|| {
        assert_eq!(discovery::server_version()?.git_version, "v1.34.3");
        let preferred = discovery::server_groups()?.into_iter().filter_map(|group| group.preferred_version);
        assert_eq!(Vec::from_iter(preferred.map(|version| version.group_version)), ["v1", "apps/v1"]);
        assert_eq!(discovery::server_resources("v1")?.unwrap()[0].name, "pods");
        assert_eq!(discovery::server_resources("a.io/v1")?, None);
        Ok(())
    })
}

#[test]
#[should_panic(expected = "no discovery document at /version")]
fn a_discovery_document_that_was_not_given_fails_the_test() {
    let _ = TestHost::new(KubegraftPlugin).call(discovery::server_version);
}
