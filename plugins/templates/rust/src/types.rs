//! The Starter kind. A field needs to be in `crds/starters.yaml` too, or the API server drops it.

use kubegraft_sdk::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct Starter {
    pub metadata: ObjectMeta,
    pub spec: StarterSpec,
    #[serde(default)]
    pub status: StarterStatus,
}

custom_resource!(Starter, group = "example.com", version = "v1", plural = "starters", scope = Namespaced);

#[derive(Clone, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StarterSpec {
    pub name: String,
}

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StarterStatus {
    pub greeting: String,
    pub conditions: Vec<Condition>,
}
