//! The actions `match`, `sweep`, `discover` and `managers`.

use std::cell::Cell;

use kubegraft_sdk::{
    DeleteParams, FieldIndex, discovery,
    k8s_openapi::api::core::v1::ConfigMap,
    prelude::*,
    serde_json::{Value, json},
};

fn labelled(key: &Key, trial: &str) -> ListParams {
    ListParams::default().namespace(key.namespace.as_deref()).labels(format!("trial={trial}")).page_size(2)
}

pub fn matching(key: &Key, value: &str) -> Result<Value> {
    let checked = Cell::new(0);
    let values = |map: &ConfigMap| {
        checked.set(checked.get() + 1);
        map.data.iter().flat_map(|data| data.values().cloned()).collect()
    };
    let found = Api::home().list_matching(&FieldIndex::new("values", &values), value, &labelled(key, "match"))?;
    Ok(json!({"names": Vec::from_iter(found.iter().map(Object::name)), "checked": checked.get()}))
}

pub fn sweep(key: &Key) -> Result<Value> {
    Api::<ConfigMap>::home()
        .delete_all_of(&labelled(key, "sweep"), &DeleteParams::default().grace_period_seconds(7))?;
    Ok(json!({"swept": true}))
}

pub fn discover() -> Result<Value> {
    let names = |group_version| {
        discovery::server_resources(group_version).map(|all| Some(Vec::from_iter(all?.into_iter().map(|it| it.name))))
    };
    let preferred = discovery::server_groups()?.into_iter().filter_map(|group| group.preferred_version);
    Ok(json!({
        "version": discovery::server_version()?.git_version,
        "groups": Vec::from_iter(preferred.map(|version| version.group_version)),
        "core": names("v1")?,
        "apps": names("apps/v1")?,
        "absent": names("absent.kubegraft.io/v1")?.is_none(),
    }))
}

pub fn managers(key: &Key) -> Result<Value> {
    let maps = Api::<ConfigMap>::home();
    let map = maps.get(key)?;
    maps.apply(&map)?;
    Ok(json!({"managers": Vec::from_iter(map.metadata.managed_fields.iter().flatten().map(|entry| &entry.manager))}))
}
