//! Each released schema still accepts all that it did, with the same defaults.

use std::{fs, path::PathBuf};

use kubegraft_tests::{Value, includes, json, read_yaml, workspace};

use super::released;

/// Documents that the host writes, which may come to always have more keys.
const WRITTEN_BY_THE_HOST: [&str; 3] = ["connection.json", "release.json", "resource.json"];

/// The path of the first keyword by which `new` takes something from what `old` promised.
fn loss(old: &Value, new: &Value, is_output: bool) -> Option<String> {
    loss_of_key(old, new, is_output, false)
}

fn loss_of_key(old: &Value, new: &Value, is_output: bool, was_required: bool) -> Option<String> {
    let (Some(old_keywords), Some(new_keywords)) = (old.as_object(), new.as_object()) else {
        return (old != new).then(String::new);
    };
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let covers = |more: &Value, fewer: &Value| items(fewer).iter().all(|item| items(more).contains(item));
    let unless = |is_kept: bool| (!is_kept).then(String::new);
    let required = items(&old["required"]);
    old_keywords.keys().chain(new_keywords.keys()).find_map(|keyword| {
        let (old, new) = (&old[keyword], &new[keyword]);
        let below = match keyword.as_str() {
            // A rule in CEL can't be compared. The stored Plugins must pass the current ones.
            "description" | "title" | "x-kubernetes-validations" => None,
            "properties" | "$defs" | "definitions" => old.as_object().into_iter().flatten().find_map(|(name, old)| {
                Some(format!(".{name}{}", loss_of_key(old, &new[name], is_output, required.contains(&json!(name)))?))
            }),
            "items" | "additionalProperties" => loss(old, new, is_output),
            "enum" | "oneOf" | "anyOf" => {
                let is_offered = |old: &Value| items(new).iter().any(|new| loss(old, new, is_output).is_none());
                unless(old.is_array() && items(old).iter().all(is_offered))
            }
            "required" => unless(if is_output { covers(new, old) } else { covers(old, new) }),
            // A key that was required has had no default to lose.
            "default" => unless(was_required || includes(new, old)),
            bound if bound.starts_with("max") => {
                unless(new.is_null() || old.is_number() && new.as_f64() >= old.as_f64())
            }
            bound if bound.starts_with("min") => unless(new.as_f64() <= old.as_f64()),
            _ => unless(old == new),
        };
        Some(format!(".{keyword}{}", below?))
    })
}

fn read_json(path: PathBuf) -> Value {
    fs::read_to_string(path).unwrap().parse().unwrap()
}

#[test]
fn the_interfaces_documents_have_only_grown() {
    for entry in fs::read_dir(released("wit/schemas")).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        let (old, new) = (read_json(entry.path()), read_json(workspace::root().join("wit/schemas").join(&name)));
        assert_eq!(loss(&old, &new, WRITTEN_BY_THE_HOST.contains(&&*name)), None, "{name}");
    }
}

#[test]
fn the_charts_values_have_only_grown() {
    let current = read_json(workspace::root().join("deploy/chart/values.schema.json"));
    assert_eq!(loss(&read_json(released("values.schema.json")), &current, false), None);
}

#[test]
fn the_crds_have_only_grown() {
    let current = read_yaml(workspace::root().join("deploy/chart/crds/plugins.yaml"));
    for crd in read_yaml(released("crds.yaml")) {
        let (name, old) = (&crd["metadata"]["name"], &crd["spec"]["versions"][0]);
        let versions = &current.iter().find(|it| it["metadata"]["name"] == *name).unwrap()["spec"]["versions"];
        let new = versions.as_array().unwrap().iter().find(|it| it["name"] == old["name"] && it["served"] == true);
        let [old, mut new] = [old, new.unwrap()].map(|version| version["schema"]["openAPIV3Schema"].clone());
        // Only the host writes a status, so its default changes nothing that a user has stored.
        new["properties"]["status"].as_object_mut().unwrap().remove("default");
        assert_eq!(loss(&old, &new, false), None, "{name}");
    }
}

#[test]
fn a_tighter_schema_is_told_from_a_wider_one() {
    let old = json!({"properties": {"a": {"maximum": 4, "minimum": 1}, "b": {"enum": ["x"], "default": "x"}}});
    for (field, keyword, value, is_loss) in [
        ("a", "maximum", json!(5), false),
        ("a", "minimum", json!(0), false),
        ("b", "enum", json!(["y", "x"]), false),
        ("c", "type", json!("string"), false),
        ("a", "maximum", json!(3), true),
        ("a", "minimum", json!(2), true),
        ("a", "default", json!(1), true),
        ("a", "enum", json!([1]), true),
        ("a", "required", json!(["z"]), true),
        ("b", "default", json!("y"), true),
        ("b", "enum", json!(["y"]), true),
        ("b", "maxLength", json!(9), true),
        ("b", "pattern", json!("x"), true),
    ] {
        let mut new = old.clone();
        new["properties"][field][keyword] = value;
        assert_eq!(loss(&old, &new, false), is_loss.then(|| format!(".properties.{field}.{keyword}")), "{new}");
    }
    assert_eq!(loss(&old, &json!({"properties": {}}), false).unwrap(), ".properties.a");
}
