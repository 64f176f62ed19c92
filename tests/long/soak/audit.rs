//! Who wrote when, by the API server's own account.

use std::{fs, path::Path};

use kubegraft_tests::{Value, json};

/// The heads of the hosts' writes.
pub fn policy() -> Value {
    let rules = json!([
        {"level": "None", "users": ["admin", "kube-controller-manager", "system:apiserver"]},
        {"level": "None", "resources": [{"group": "authorization.k8s.io"}, {"group": "authentication.k8s.io"}]},
        {"level": "Metadata", "verbs": ["create", "update", "patch", "delete"]},
    ]);
    json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": rules})
}

/// Fails unless each write came from the replica that had last written the Lease. Returns how many
/// writes there were, and in how many terms.
pub fn check_writers(log: &Path) -> (usize, usize) {
    let log = fs::read_to_string(log).unwrap();
    // A killed API server may leave half a line.
    let mut events: Vec<Value> = log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    events.sort_by_cached_key(|event| event["requestReceivedTimestamp"].as_str().unwrap().to_owned());
    let (mut holder, mut writes, mut terms) = (&Value::Null, 0, 0);
    for event in &events {
        let user = &event["user"]["username"];
        if event["objectRef"]["resource"] != "leases" {
            assert_eq!(user, holder, "{event}");
            writes += 1;
        } else if event["responseStatus"]["code"].as_u64().unwrap() < 300 && user != holder {
            (holder, terms) = (user, terms + 1);
        }
    }
    (writes, terms)
}
