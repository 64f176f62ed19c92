//! What is written in Go: the SDK's bindings, and the reloader.

mod http;
mod probe;
mod reloader;
mod sdk;

use kubegraft_tests::{Kind, Value, json};

const DEPLOYMENT: Kind = Kind::new("apps/v1", "Deployment");

/// A Deployment, StatefulSet or DaemonSet with this pod.
fn workload(kind: Kind, key: &str, annotations: Value, pod: Value) -> Value {
    let labels = json!({"app": key.rsplit('/').next()});
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    kind.object(key, json!({"metadata": {"annotations": annotations}, "spec": spec}))
}
