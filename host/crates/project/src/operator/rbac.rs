//! Makes a plugin's rules of the roles that an operator's account is bound to.

use std::collections::BTreeSet;

use kubegraft_api::interface::Verb;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{deployment::Deployment, items, name_in, text};

pub(super) fn rules(objects: &[Value], deployment: &Deployment, notes: &mut Vec<String>) -> Vec<Value> {
    let of_kind = |end: &'static str| objects.iter().filter(move |it| text(&it["kind"]).ends_with(end));
    let namespace_of = |it: &Value| {
        let is_cluster_wide = text(&it["kind"]).starts_with("Cluster");
        (!is_cluster_wide).then(|| it["metadata"]["namespace"].as_str().unwrap_or(deployment.namespace).to_owned())
    };
    let is_account =
        |it: &Value| it["kind"] == "ServiceAccount" && deployment.account().is_none_or(|name| it["name"] == name);
    let mut bound = Vec::new();
    for binding in of_kind("RoleBinding").filter(|binding| items(&binding["subjects"]).any(is_account)) {
        let (kind, name) = (&binding["roleRef"]["kind"], text(&binding["roleRef"]["name"]));
        let is_there = |role: &Value| namespace_of(role).is_none_or(|it| Some(it) == namespace_of(binding));
        match of_kind("Role").find(|role| role["kind"] == *kind && name_in(role) == name && is_there(role)) {
            Some(role) => bound.push((role, namespace_of(binding))),
            None => {
                notes.push(format!("it lacks the rights of the {} {name}, which its YAML does not define", text(kind)))
            }
        }
    }
    // controller-gen writes only a role.
    if of_kind("RoleBinding").next().is_none() {
        bound.extend(of_kind("Role").map(|role| (role, namespace_of(role))));
    }

    let mut rules = Vec::new();
    for (role, namespace) in bound {
        let parts = of_kind("ClusterRole").filter(|other| is_aggregated(role, other));
        let own = Vec::from_iter([role].into_iter().chain(parts).flat_map(|role| items(&role["rules"])));
        match purpose_for_host(name_in(role), &own) {
            Some(purpose) => notes.push(format!("its role {} is left out, as it is for {purpose}", name_in(role))),
            None => rules.extend(own.into_iter().flat_map(|rule| adapt(rule, namespace.as_deref()))),
        }
    }
    let is_streaming = |it: &&str| ["/attach", "/exec", "/portforward", "/proxy"].iter().any(|end| it.ends_with(end));
    let streaming =
        BTreeSet::from_iter(rules.iter().flat_map(|rule| items(&rule["resources"])).map(text).filter(is_streaming));
    notes.extend(
        streaming.into_iter().map(|it| format!("it has a rule for {it}, and each such request will be refused")),
    );
    rules
}

fn is_aggregated(role: &Value, part: &Value) -> bool {
    items(&role["aggregationRule"]["clusterRoleSelectors"]).any(|selector| {
        let wanted = selector["matchLabels"].as_object();
        wanted.is_some_and(|wanted| wanted.iter().all(|(key, value)| part["metadata"]["labels"][key] == *value))
    })
}

/// Recognises the two roles that kubebuilder scaffolds for what the host now does.
fn purpose_for_host(name: &str, rules: &[&Value]) -> Option<&'static str> {
    let resources = BTreeSet::from_iter(rules.iter().flat_map(|rule| items(&rule["resources"])).map(text));
    let has_only = |known: &[&str]| resources.iter().all(|resource| known.contains(resource));
    if name.contains("leader") && has_only(&["configmaps", "configmaps/status", "events", "leases"]) {
        return Some("leader election");
    }
    let is_for_metrics = name.contains("metrics") || name.contains("proxy");
    (is_for_metrics && has_only(&["subjectaccessreviews", "tokenreviews"])).then_some("its metrics server")
}

/// Each verb that this adds allows nothing that the rule did not.
fn adapt(rule: &Value, namespace: Option<&str>) -> Vec<Value> {
    let mut verbs = BTreeSet::from_iter(items(&rule["verbs"]).filter_map(|verb| Verb::deserialize(verb).ok()));
    if verbs.contains(&Verb::DeleteCollection) {
        verbs.extend([Verb::List, Verb::Delete]);
    }
    // A kind that no controller watches is read with a get, where controller-runtime would start an informer.
    if verbs.contains(&Verb::List) {
        verbs.insert(Verb::Get);
    }
    // RBAC accepts these slips, and they match nothing.
    let groups = items(&rule["apiGroups"]).map(text).filter(|it| !it.contains('/') && !["core", "v1"].contains(it));
    let resources = items(&rule["resources"]).map(text).filter(|it| !it.starts_with(|c: char| c.is_ascii_uppercase()));
    let (groups, resources) = (Vec::from_iter(groups), Vec::from_iter(resources));
    if verbs.is_empty() || groups.is_empty() || resources.is_empty() {
        return Vec::new();
    }
    let names = Vec::from_iter(items(&rule["resourceNames"]));
    let mut rules = vec![
        json!({"namespace": namespace, "apiGroups": groups, "resources": resources, "resourceNames": names, "verbs": verbs}),
    ];
    let may_create = verbs.contains(&Verb::Create) || verbs.contains(&Verb::Any);
    if may_create && resources.contains(&"events") && groups.iter().any(|it| ["", "events.k8s.io"].contains(it)) {
        rules.push(json!({"namespace": namespace, "apiGroups": ["events.k8s.io"], "resources": ["events"], "verbs": ["create", "patch"]}));
    }
    rules
}

#[cfg(test)]
mod tests {
    use super::*;

    fn role(kind: &str, name: &str, resource: &str, verb: &str) -> Value {
        json!({"kind": kind, "metadata": {"name": name}, "rules": [{"apiGroups": [""], "resources": [resource], "verbs": [verb]}]})
    }

    fn binding(kind: &str, role: [&str; 2], account: &str) -> Value {
        let subjects = json!([{"kind": "ServiceAccount", "name": account}]);
        json!({"kind": kind, "metadata": {"namespace": "ops"}, "roleRef": {"kind": role[0], "name": role[1]}, "subjects": subjects})
    }

    #[test]
    fn only_the_roles_of_its_own_account_count_and_only_where_they_are_bound() {
        let pod = json!({"serviceAccountName": "own"});
        let objects = [
            json!({"kind": "Deployment", "metadata": {"namespace": "ops"}, "spec": {"template": {"spec": pod}}}),
            role("ClusterRole", "manager", "pods", "deletecollection"),
            role("ClusterRole", "local", "secrets", "get"),
            role("ClusterRole", "editor", "nodes", "*"),
            role("Role", "leader-election", "leases", "update"),
            binding("ClusterRoleBinding", ["ClusterRole", "manager"], "own"),
            binding("RoleBinding", ["ClusterRole", "local"], "own"),
            binding("ClusterRoleBinding", ["ClusterRole", "editor"], "other"),
            binding("RoleBinding", ["Role", "leader-election"], "own"),
            binding("ClusterRoleBinding", ["ClusterRole", "view"], "own"),
        ];
        let mut notes = Vec::new();
        let rules = rules(&objects, &Deployment::find(&objects).unwrap(), &mut notes);
        let summary =
            Vec::from_iter(rules.iter().map(|rule| json!([rule["namespace"], rule["resources"], rule["verbs"]])));
        let expected =
            json!([[null, ["pods"], ["get", "list", "delete", "deletecollection"]], ["ops", ["secrets"], ["get"]]]);
        assert_eq!(json!(summary), expected);
        assert!(notes[0].contains("ClusterRole view") && notes[1].contains("leader election"), "{notes:?}");
    }
}
