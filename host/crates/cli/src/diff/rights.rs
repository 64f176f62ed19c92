//! How the rights and capabilities that two manifests request differ.

use std::collections::{BTreeMap, BTreeSet};

use kubegraft_api::{
    interface::{Capabilities, Manifest, Rule, Verb, prompt},
    model::Kind,
};
use serde::Serialize;

/// A line for each request that only one of the two makes. Regrouping the same rules is no difference.
#[derive(Default, Serialize)]
pub(super) struct RightsDifference {
    pub added: Vec<String>,
    pub removed: Vec<String>,
}

impl RightsDifference {
    pub fn between(old: &Manifest, new: &Manifest) -> Self {
        Self { added: only_in(new, old), removed: only_in(old, new) }
    }

    pub fn is_empty(&self) -> bool {
        self.added.is_empty() && self.removed.is_empty()
    }
}

fn only_in(manifest: &Manifest, other: &Manifest) -> Vec<String> {
    let shared = verbs_by_subject(&other.rules);
    let mut lines = Vec::new();
    for (subject, verbs) in verbs_by_subject(&manifest.rules) {
        let is_own = |verb: &&Verb| shared.get(&subject).is_none_or(|shared| !shared.contains(*verb));
        let verbs: Vec<String> = verbs.iter().filter(is_own).map(ToString::to_string).collect();
        lines.extend((!verbs.is_empty()).then(|| format!("rule: {} on {subject}", verbs.join(", "))));
    }
    lines.extend(other_requests(manifest).difference(&other_requests(other)).cloned());
    lines
}

fn verbs_by_subject(rules: &[Rule]) -> BTreeMap<String, BTreeSet<Verb>> {
    let mut subjects = BTreeMap::<String, BTreeSet<Verb>>::new();
    for rule in rules {
        let names = Vec::from_iter(rule.resource_names.iter().map(String::as_str).collect::<BTreeSet<_>>());
        let names = if names.is_empty() { String::new() } else { format!(" named {}", names.join(" or ")) };
        let namespace =
            rule.namespace.as_ref().map_or("cluster-wide".to_owned(), |it| format!("in the namespace {it}"));
        let cluster = in_cluster(rule.cluster.as_deref());
        for group in &rule.api_groups {
            let group = if group.is_empty() { String::new() } else { format!(" ({group})") };
            for resource in rule.resources.iter().chain(&rule.kinds) {
                let subject = format!("{resource}{group}{names} {namespace}{cluster}");
                subjects.entry(subject).or_default().extend(&rule.verbs);
            }
        }
    }
    subjects
}

fn other_requests(manifest: &Manifest) -> BTreeSet<String> {
    let Capabilities { clusters, network, connect, charts, listen, .. } = &manifest.capabilities;
    let mut lines = BTreeSet::new();
    lines.extend(manifest.finalizers.iter().map(|it| {
        let kind = Kind::new(&it.api_version, &it.kind);
        format!("finalizer: {} on {kind}{}", it.name, in_cluster(it.cluster.as_deref()))
    }));
    lines.extend(prompt::interceptions(manifest).into_iter().map(|line| format!("webhook: {line}")));
    lines.extend(clusters.iter().map(|name| format!("cluster: {name}")));
    lines.extend(network.iter().map(|origin| format!("network: {origin}")));
    lines.extend(connect.then(|| "connect: to clusters, with kubeconfigs of its own".to_owned()));
    lines.extend(charts.iter().map(|repo| format!("charts: {repo}")));
    lines.extend(
        listen.iter().map(|it| format!("listen: {}{}", it.ports, if it.optional { ", if granted" } else { "" })),
    );
    lines
}

fn in_cluster(cluster: Option<&str>) -> String {
    cluster.map(|name| format!(" in the cluster {name}")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn manifest(mut fields: Value) -> Manifest {
        fields["manifestVersion"] = 1.into();
        fields["controllers"] = json!([]);
        serde_json::from_value(fields).unwrap()
    }

    fn rule(resources: &[&str], verbs: &[&str]) -> Value {
        json!({"apiGroups": ["apps"], "resources": resources, "verbs": verbs})
    }

    #[test]
    fn only_the_verbs_that_change_are_shown_however_the_rules_are_grouped() {
        let old = manifest(json!({"rules": [rule(&["a", "b"], &["get", "patch"])]}));
        let new = manifest(json!({"rules": [rule(&["b", "a"], &["get"]), rule(&["a"], &["patch", "delete", "list"])]}));
        let RightsDifference { added, removed } = RightsDifference::between(&old, &new);
        assert_eq!(added, ["rule: list, delete on a (apps) cluster-wide"]);
        assert_eq!(removed, ["rule: patch on b (apps) cluster-wide"]);
    }

    #[test]
    fn finalizers_and_every_capability_count() {
        let finalizers = json!([{"name": "a.example/x", "apiVersion": "v1", "kind": "Pod", "cluster": "edge"}]);
        let capabilities = json!({
            "clusters": ["edge"], "network": ["https://a.example"], "connect": true,
            "charts": ["https://b.example/c"], "listen": {"ports": {"min": 1, "max": 2}},
        });
        let new = manifest(json!({"finalizers": finalizers, "capabilities": capabilities}));
        let added = RightsDifference::between(&manifest(json!({})), &new).added;
        let kinds: Vec<_> = added.iter().filter_map(|line| line.split(':').next()).collect();
        assert_eq!(kinds, ["charts", "cluster", "connect", "finalizer", "listen", "network"]);
        assert_eq!(added[3], "finalizer: a.example/x on Pod (v1) in the cluster edge");
        assert!(RightsDifference::between(&new, &new).is_empty());
    }
}
