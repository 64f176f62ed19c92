//! Whether the API server would call a webhook for a request, and in which version.

use k8s_openapi::api::core::v1::Namespace;
use serde_json::{Value, json};

use super::{Review, items};
use crate::{Key, Kind};

impl<K> Review<'_, K> {
    /// The version of the resource that the webhook is called with, or none if it is not called.
    pub(super) fn version_for(&self, webhook: &Value) -> Option<String> {
        let rules = items(&webhook["rules"]).filter(|rule| self.is_covered_by(rule));
        let readable = Vec::from_iter(rules.flat_map(|rule| items(&rule["apiVersions"])).filter_map(Value::as_str));
        let own = self.request.kind.version();
        let version = if readable.iter().any(|version| is(version, own)) { own } else { readable.first()? };
        (self.passes_selectors(webhook) && self.passes_conditions(webhook)).then(|| version.into())
    }

    fn is_covered_by(&self, rule: &Value) -> bool {
        let texts = |key: &str| items(&rule[key]).filter_map(Value::as_str);
        let covers = |pattern: &str, name: &str| {
            let (parent, part) = pattern.split_once('/').unwrap_or((pattern, ""));
            is(parent, name) && is(part, self.request.subresource.as_deref().unwrap_or_default())
        };
        let kind = &self.request.kind;
        items(&rule["operations"]).any(|operation| *operation == json!(self.request.operation))
            && texts("apiGroups").any(|group| is(group, kind.group()))
            && (texts("resources").any(|pattern| covers(pattern, &self.plural))
                || texts("kinds").any(|pattern| covers(pattern, kind.name())))
    }

    fn passes_selectors(&self, webhook: &Value) -> bool {
        let selects = |selector: &str, labels: &Value| self.host.world.borrow_mut().fake.selects(selector, labels);
        let by_namespace = |selector| self.namespace_labels().is_none_or(|labels| selects(selector, &labels));
        let by_object = |selector| self.objects().any(|object| selects(selector, &object["metadata"]["labels"]));
        webhook["namespaceSelector"].as_str().is_none_or(by_namespace)
            && webhook["objectSelector"].as_str().is_none_or(by_object)
    }

    /// A cluster-scoped object has none, unless it is a Namespace. One that the test has not given has only its name.
    fn namespace_labels(&self) -> Option<Value> {
        let namespaces = Kind::of::<Namespace>();
        let (name, namespace) = if self.request.kind == namespaces {
            (&self.request.key.name, self.objects().next().cloned())
        } else {
            let name = self.request.key.namespace.as_ref()?;
            (name, self.host.get_json(&namespaces, &Key::cluster_scoped(name)))
        };
        let mut labels = namespace.unwrap_or_default()["metadata"]["labels"].clone();
        labels["kubernetes.io/metadata.name"] = name.as_str().into();
        Some(labels)
    }

    fn passes_conditions(&self, webhook: &Value) -> bool {
        items(&webhook["matchConditions"]).filter_map(|condition| condition["name"].as_str()).all(|name| {
            *self.request.conditions.get(name).unwrap_or_else(|| {
                panic!("the test kit evaluates no CEL; say whether {name:?} holds with `Submission::match_condition`")
            })
        })
    }
}

fn is(pattern: &str, name: &str) -> bool {
    pattern == "*" || pattern == name
}
