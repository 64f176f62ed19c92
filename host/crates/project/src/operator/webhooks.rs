//! Makes a plugin's webhooks of an operator's webhook configurations, and its conversions of its CRDs.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::{items, label, text};

/// Returns each with the path of its handler, as the adapter's `servedAt` has them.
pub(super) fn admission(configurations: &[Value]) -> Result<Vec<Value>> {
    let mut all: Vec<Value> = Vec::new();
    for configuration in configurations {
        let kind = text(&configuration["kind"]).trim_end_matches("WebhookConfiguration");
        for entry in items(&configuration["webhooks"]) {
            let own = text(&entry["name"]);
            let names = (1..).map(|number| if number == 1 { label(own) } else { format!("{}-{number}", label(own)) });
            let name = names
                .into_iter()
                .find(|name| all.iter().all(|other| other["name"] != *name))
                .expect("there is no end to them");
            let declared = declare(&name, kind, entry).with_context(|| {
                format!("its webhook {own} cannot be a plugin's; pass --webhooks with a copy that is changed to suit")
            })?;
            all.push(json!({"name": name, "path": path_in(&entry["clientConfig"]), "declared": declared}));
        }
    }
    Ok(all)
}

fn path_in(client_config: &Value) -> &str {
    client_config["service"]["path"].as_str().unwrap_or("/")
}

fn declare(name: &str, kind: &str, entry: &Value) -> Result<Value> {
    ensure!(entry["clientConfig"]["service"].is_object(), "it calls a URL, and not the operator's Service");
    ensure!(entry["sideEffects"] != "NoneOnDryRun", "it has side effects, and a plugin's webhook cannot write");
    ensure!(entry["matchPolicy"] != "Exact", "its matchPolicy is Exact, and a plugin's is Equivalent");
    let rule = |rule: &Value| {
        let is_scoped = rule["scope"].as_str().is_some_and(|scope| scope != "*");
        ensure!(
            !is_scoped || items(&rule["resources"]).all(|it| !text(it).starts_with('*')),
            "it limits `*` to a scope"
        );
        Ok(Value::from_iter(
            ["apiGroups", "apiVersions", "resources", "operations"].map(|key| (key, rule[key].clone())),
        ))
    };
    let mut declared = json!({
        "name": name,
        "type": kind,
        "rules": items(&entry["rules"]).map(rule).collect::<Result<Vec<_>>>()?,
        "namespaceSelector": selector(&entry["namespaceSelector"])?,
        "objectSelector": selector(&entry["objectSelector"])?,
        "timeout": format!("{}s", entry["timeoutSeconds"].as_u64().unwrap_or(10)),
    });
    for key in
        ["failurePolicy", "matchConditions", "reinvocationPolicy"].into_iter().filter(|key| !entry[key].is_null())
    {
        declared[key] = entry[key].clone();
    }
    Ok(declared)
}

/// Writes a LabelSelector as kubectl takes it.
fn selector(selector: &Value) -> Result<String> {
    let labels = selector["matchLabels"].as_object().into_iter().flatten();
    let mut requirements = Vec::from_iter(labels.map(|(key, value)| format!("{key}={}", text(value))));
    for it in items(&selector["matchExpressions"]) {
        let (key, values) = (text(&it["key"]), Vec::from_iter(items(&it["values"]).map(text)).join(","));
        requirements.push(match text(&it["operator"]) {
            "In" => format!("{key} in ({values})"),
            "NotIn" => format!("{key} notin ({values})"),
            "Exists" => key.to_owned(),
            "DoesNotExist" => format!("!{key}"),
            other => bail!("{other:?} is no operator of a label selector"),
        });
    }
    Ok(requirements.join(","))
}

/// Takes out of a CRD what leads to the operator's own Service and CA, which the host's replace.
pub(super) fn take_conversion(crd: &mut Value) -> Option<Value> {
    if let Some(annotations) = crd.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut) {
        annotations.retain(|key, _| !key.starts_with("cert-manager.io/inject-") && !key.ends_with("/inject-cabundle"));
    }
    let spec = crd
        .get_mut("spec")?
        .as_object_mut()
        .filter(|spec| spec.get("conversion").is_some_and(|it| it["strategy"] == "Webhook"))?;
    let conversion = spec.remove("conversion")?;
    let spec = &crd["spec"];
    let (group, kind) = (text(&spec["group"]), text(&spec["names"]["kind"]));
    let versions = Vec::from_iter(items(&spec["versions"]).map(|version| &version["name"]));
    // Scaffolding often leaves a conversion on a CRD that has nothing to convert.
    (versions.len() > 1).then(|| {
        let declared = json!({"group": group, "kind": kind, "versions": versions});
        json!({"name": format!("{kind}.{group}"), "path": path_in(&conversion["webhook"]["clientConfig"]), "declared": declared})
    })
}

#[cfg(test)]
mod tests {
    use kubegraft_api::interface::Webhook;

    use super::*;

    fn configuration(changes: &Value) -> Value {
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]});
        let mut entry = json!({"name": "mPod.kb.io", "clientConfig": {"service": {"path": "/m"}}, "rules": [rule]});
        entry.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        json!({"kind": "MutatingWebhookConfiguration", "webhooks": [entry]})
    }

    #[test]
    fn a_webhook_keeps_what_it_selects_and_gets_a_name_of_its_own() {
        let expressions =
            json!([{"key": "b", "operator": "NotIn", "values": ["x", "y"]}, {"key": "c", "operator": "DoesNotExist"}]);
        let selecting =
            configuration(&json!({"objectSelector": {"matchLabels": {"a": "1"}, "matchExpressions": expressions}}));
        let all = admission(&[selecting, configuration(&json!({"failurePolicy": "Ignore"}))]).unwrap();
        assert_eq!(
            [&all[0]["name"], &all[1]["name"], &all[1]["declared"]["failurePolicy"]],
            ["mpod-kb-io", "mpod-kb-io-2", "Ignore"]
        );
        let webhook: Webhook = serde_json::from_value(all[0]["declared"].clone()).unwrap();
        assert_eq!(webhook.object_selector, "a=1,b notin (x,y),!c".parse().unwrap());
    }

    #[test]
    fn a_webhook_that_would_act_otherwise_is_refused() {
        for (changes, reason) in [
            (json!({"sideEffects": "NoneOnDryRun"}), "cannot write"),
            (json!({"matchPolicy": "Exact"}), "Equivalent"),
            (json!({"clientConfig": {"url": "https://127.0.0.1"}}), "calls a URL"),
        ] {
            assert!(format!("{:#}", admission(&[configuration(&changes)]).unwrap_err()).contains(reason));
        }
    }
}
