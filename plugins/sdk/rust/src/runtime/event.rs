//! Kubernetes Events, recorded in the background in the home cluster.
//! The manifest needs [`Rule::events`](crate::Rule::events).

use serde_json::json;

use crate::{
    Kind, Object, ObjectMeta,
    host::{self, Severity},
};

/// Records that something happened to an object. `reason` is one word in CamelCase.
pub fn normal(regarding: &impl Object, reason: &str, note: &str) {
    record(&regarding.kind(), regarding.meta(), Severity::Normal, reason, note);
}

/// Records that something went wrong with an object. `reason` is one word in CamelCase.
pub fn warning(regarding: &impl Object, reason: &str, note: &str) {
    record(&regarding.kind(), regarding.meta(), Severity::Warning, reason, note);
}

fn record(kind: &Kind, meta: &ObjectMeta, severity: Severity, reason: &str, note: &str) {
    let ObjectMeta { namespace, name, uid, resource_version, .. } = meta.clone();
    let metadata = ObjectMeta { namespace, name, uid, resource_version, ..ObjectMeta::default() };
    let regarding = json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": metadata});
    host::event(regarding.to_string().as_bytes(), severity, reason, note);
}
