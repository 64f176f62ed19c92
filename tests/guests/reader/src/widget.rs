//! What a call decodes. The benchmark also compiles this natively.

use std::collections::BTreeMap;

use kubegraft_sdk::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct Widget {
    metadata: ObjectMeta,
    spec: BTreeMap<String, BTreeMap<String, String>>,
    status: Status,
}

#[derive(Clone, Deserialize, PartialEq, Serialize)]
struct Status {
    conditions: Vec<Condition>,
}

custom_resource!(Widget, group = "example.kubegraft.io", version = "v1", plural = "widgets", scope = Namespaced);
