//! The columns that `kubectl get` prints.

use kubegraft_sdk::jiff::Timestamp;
use serde_json::{Value, json};

use super::{items, text};

fn columns(kind: &str) -> &'static [&'static str] {
    match kind {
        "Node" => &["Name", "Status", "Roles", "Age", "Version"],
        "Pod" => &["Name", "Phase", "Node", "Age"],
        _ => &["Name", "Age"],
    }
}

/// A table without its rows.
pub fn heading(kind: &str) -> Value {
    let column =
        |name: &&str| json!({"name": name, "type": "string", "format": if *name == "Name" { "name" } else { "" }});
    let columns: Value = columns(kind).iter().map(column).collect();
    json!({"apiVersion": "meta.k8s.io/v1", "kind": "Table", "columnDefinitions": columns})
}

/// A table of one object.
pub fn of(object: Value, now: Timestamp) -> Value {
    let mut table = heading(text(&object["kind"]));
    table["metadata"] = json!({"resourceVersion": object["metadata"]["resourceVersion"]});
    table["rows"] = Value::Array(vec![row(object, now)]);
    table
}

/// It holds the whole object, which `--sort-by` and `--show-labels` read.
pub fn row(object: Value, now: Timestamp) -> Value {
    let cell = |column: &&str| match *column {
        "Status" => readiness(&object),
        "Roles" => roles(&object),
        "Version" => text(&object["status"]["nodeInfo"]["kubeletVersion"]).into(),
        "Phase" => text(&object["status"]["phase"]).into(),
        "Node" => text(&object["spec"]["nodeName"]).into(),
        "Age" => age(&object, now),
        _ => text(&object["metadata"]["name"]).into(),
    };
    let cells = columns(text(&object["kind"])).iter().map(cell);
    let cells: Value = cells.map(|cell| if cell.is_empty() { "<none>".into() } else { cell }).collect();
    Value::from_iter([("cells", cells), ("object", object)])
}

fn readiness(node: &Value) -> String {
    let state = match items(&node["status"]["conditions"]).iter().find(|condition| condition["type"] == "Ready") {
        Some(ready) if ready["status"] == "True" => "Ready",
        Some(_) => "NotReady",
        None => "Unknown",
    };
    format!("{state}{}", if node["spec"]["unschedulable"] == true { ",SchedulingDisabled" } else { "" })
}

fn roles(node: &Value) -> String {
    let labels = node["metadata"]["labels"].as_object().into_iter().flatten();
    labels.filter_map(|(key, _)| key.strip_prefix("node-role.kubernetes.io/")).collect::<Vec<_>>().join(",")
}

fn age(object: &Value, now: Timestamp) -> String {
    let created = text(&object["metadata"]["creationTimestamp"]).parse().unwrap_or(now);
    let seconds = (now.as_second() - created.as_second()).max(0);
    let units = [(86400, 'd'), (3600, 'h'), (60, 'm')];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / length)
}
