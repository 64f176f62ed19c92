//! Keeps `docs/manifest.md` complete.

use std::{collections::BTreeSet, fs};

use kubegraft_tests::{Value, workspace};

/// Every field and fixed value in a part of the schema, apart from what it refers to.
fn names(schema: &Value) -> BTreeSet<String> {
    let items = |keyword: &str| schema[keyword].as_array().into_iter().flatten();
    let values = items("enum").chain([&schema["const"]]).filter_map(Value::as_str).map(String::from);
    let fields = schema["properties"].as_object().into_iter().flatten();
    let fields = fields.flat_map(|(name, field)| names(field).into_iter().chain([name.clone()]));
    values.chain(fields).chain(items("oneOf").flat_map(names)).collect()
}

#[test]
fn each_section_has_every_field_and_value_of_its_schema() {
    let read = |path: &str| fs::read_to_string(workspace::root().join(path)).unwrap();
    let (page, schema) = (read("docs/manifest.md"), read("wit/schemas/manifest.json"));
    let schema: Value = serde_json::from_str(&schema).unwrap();
    let definitions = schema["$defs"].as_object().unwrap().iter().map(|(name, part)| (name.as_str(), part));

    let mut missing = Vec::new();
    for (part, definition) in definitions.chain([("Top level", &schema)]) {
        let heading = match part {
            "Listen" | "PortRange" => "Capabilities",
            "MetricKind" => "Metric",
            "Verb" => "Rule",
            "FailurePolicy" | "MatchCondition" | "Operation" | "ReinvocationPolicy" | "WebhookKind" | "WebhookRule" => {
                "Webhook"
            }
            other => other,
        };
        let section = page.split("\n## ").find(|section| section.lines().next() == Some(heading)).unwrap_or_default();
        let absent = names(definition).into_iter().filter(|name| !section.contains(&format!("`{name}`")));
        missing.extend(absent.map(|name| format!("`{name}` under \"## {heading}\"")));
    }
    assert!(missing.is_empty(), "docs/manifest.md lacks {}", missing.join(", "));
    assert!(names(&schema["$defs"]["Filter"]).contains("anyOf"), "the schema's form has changed");
}
