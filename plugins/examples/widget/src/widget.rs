//! The Widget kind, as `crds/widgets.yaml` defines it.

use std::collections::BTreeMap;

use kubegraft_sdk::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Widget {
    pub metadata: ObjectMeta,
    pub spec: Spec,
    pub status: Status,
}

custom_resource!(Widget, group = "example.kubegraft.io", version = "v1", plural = "widgets", scope = Namespaced);

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Spec {
    pub data: BTreeMap<String, String>,
}

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub observed_generation: Option<i64>,
    pub conditions: Vec<Condition>,
}

impl Spec {
    /// The ConfigMap's `data`. The API server stores an empty map as none.
    pub fn config_map_data(&self) -> Option<BTreeMap<String, String>> {
        let render = |value: &String| if cfg!(feature = "shout") { value.to_uppercase() } else { value.clone() };
        (!self.data.is_empty()).then(|| self.data.iter().map(|(key, value)| (key.clone(), render(value))).collect())
    }
}
