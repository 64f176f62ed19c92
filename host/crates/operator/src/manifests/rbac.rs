//! Makes the roles that give a ServiceAccount the rights of one revision.

use std::collections::{BTreeMap, BTreeSet};

use kubegraft_api::interface::Verb;
use kubegraft_runtime::grants::RbacRight;
use serde_json::{Value, json};

use super::short_hash;
use crate::spec::{RoleRef, TENANT_ROLE_SUFFIX};

const RBAC: &str = "rbac.authorization.k8s.io";

/// Whom roles are for.
pub(super) struct Subject<'a> {
    /// The host's namespace, which is also the account's.
    pub namespace: &'a str,
    pub plugin: &'a str,
    pub account: &'a str,
    /// The cluster that the roles are for, unless that is the home cluster.
    pub cluster: Option<&'a str>,
    /// Whether the plugin has to clean up when it is deleted, and so needs its roles until then.
    pub has_finalizers: bool,
}

/// How the name of every role for the Plugins of a namespace begins. The Plugin's name, a colon and a hash follow.
pub(crate) fn role_name_prefix(namespace: &str) -> String {
    format!("kubegraft:{namespace}:")
}

/// Returns a role with its binding for the cluster, and for each namespace in which there are rights.
pub(super) fn objects(subject: &Subject, rights: &BTreeSet<RbacRight>) -> Vec<Value> {
    let Subject { namespace, plugin, account, cluster, has_finalizers } = *subject;
    let is_needed = |right: &&RbacRight| {
        right.namespace.is_none() || !rights.contains(&RbacRight { namespace: None, ..(*right).clone() })
    };
    let by_scope = group(rights.iter().filter(is_needed).map(|right| (right.namespace.as_deref(), right)));
    let is_held = has_finalizers && cluster.is_none();

    let mut objects = Vec::new();
    for (scope, rights) in by_scope {
        let mut rules = rules(&rights);
        // The name follows from all that the role and its binding say, so no version overwrites those of another.
        let hash = short_hash(json!([rules, is_held, account, cluster]).to_string());
        let name = format!("{}{plugin}:{hash}", role_name_prefix(namespace));
        let (kind, metadata) = match scope {
            Some(scope) => ("Role", json!({"name": name, "namespace": scope})),
            None => ("ClusterRole", json!({"name": name})),
        };
        if is_held {
            rules.extend(rules_to_hold(kind, &name));
            // By this the host tells a namespace that is being deleted from a right that is being revoked.
            rules.extend(scope.map(|scope| {
                json!({"apiGroups": [""], "resources": ["namespaces"], "resourceNames": [scope], "verbs": [Verb::Get]})
            }));
        }
        objects.extend(bound_role(kind, metadata, rules, namespace, account));
    }
    objects
}

/// Returns a role, and its binding of the same name to a ServiceAccount.
pub(super) fn bound_role(kind: &str, metadata: Value, rules: Vec<Value>, namespace: &str, account: &str) -> [Value; 2] {
    let api_version = format!("{RBAC}/v1");
    [
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "rules": rules}),
        json!({
            "apiVersion": api_version,
            "kind": format!("{kind}Binding"),
            "metadata": metadata,
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": metadata["name"]},
            "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
        }),
    ]
}

/// Returns the rights with which the host follows a namespace selector.
pub(super) fn rights_to_select() -> [RbacRight; 2] {
    [Verb::List, Verb::Watch].map(|verb| cluster_wide("", "namespaces", None, verb))
}

/// Unlike any other role it keeps its name across versions, so that an upgrade need not bind it anew for each tenant.
pub(super) fn tenant_role_name(namespace: &str, plugin: &str) -> String {
    format!("{}{plugin}{TENANT_ROLE_SUFFIX}", role_name_prefix(namespace))
}

/// Returns the ClusterRole that an administrator binds in each tenant's namespace.
pub(super) fn tenant_role(name: &str, rights: &[RbacRight]) -> Value {
    let rules = rules(&Vec::from_iter(rights));
    json!({"apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules})
}

/// Returns the rights with which the host holds a tenant role, and the RoleBindings of that name.
pub(super) fn rights_to_hold_tenant_role(name: &str) -> Vec<RbacRight> {
    let mut rights = vec![cluster_wide("", "namespaces", None, Verb::Get)];
    rights.extend([Verb::Get, Verb::Patch].map(|verb| cluster_wide(RBAC, "clusterroles", Some(name), verb)));
    let verbs = [Verb::Get, Verb::List, Verb::Watch, Verb::Patch];
    rights.extend(verbs.map(|verb| cluster_wide(RBAC, "rolebindings", Some(name), verb)));
    rights
}

fn cluster_wide(group: &str, resource: &str, name: Option<&str>, verb: Verb) -> RbacRight {
    RbacRight { namespace: None, group: group.into(), resource: resource.into(), name: name.map(Into::into), verb }
}

/// Returns the roles among some objects, as `spec.roles` lists them.
pub(super) fn role_refs(objects: &[Value]) -> Vec<RoleRef> {
    let roles = objects.iter().filter(|object| object["kind"] == "Role" || object["kind"] == "ClusterRole");
    roles.filter_map(|role| serde_json::from_value(role["metadata"].clone()).ok()).collect()
}

/// The host, as the account, holds a role and its binding with a finalizer, so that deleting them together with the
/// Plugin leaves the plugin its rights until it has cleaned up. The API server lets no one add rights in this way.
fn rules_to_hold(kind: &str, name: &str) -> [Value; 2] {
    let role = kind.to_lowercase();
    [
        (vec![format!("{role}bindings"), format!("{role}s")], vec![Verb::Get, Verb::Patch, Verb::Delete]),
        (vec![format!("{role}s/finalizers")], vec![Verb::Update]),
    ]
    .map(|(plurals, verbs)| json!({"apiGroups": [RBAC], "resources": plurals, "resourceNames": [name], "verbs": verbs}))
}

/// Resources with the same verbs and names share one rule, so that a role is short enough to review.
fn rules(rights: &[&RbacRight]) -> Vec<Value> {
    let verbs: BTreeMap<_, Vec<Verb>> = group(rights.iter().map(|it| ((&it.group, &it.resource, &it.name), it.verb)));
    let names = group(
        verbs
            .into_iter()
            .map(|((api_group, resource, name), verbs)| ((api_group, resource, verbs, name.is_some()), name)),
    );
    let resources =
        group(names.into_iter().map(|((api_group, resource, verbs, _), names)| ((api_group, verbs, names), resource)));
    let rule = |((api_group, verbs, names), resources): ((_, _, Vec<&Option<String>>), _)| {
        let mut rule = json!({"apiGroups": [api_group], "resources": resources, "verbs": verbs});
        if names[0].is_some() {
            rule["resourceNames"] = json!(names);
        }
        rule
    };
    resources.into_iter().map(rule).collect()
}

fn group<K: Ord, V>(pairs: impl Iterator<Item = (K, V)>) -> BTreeMap<K, Vec<V>> {
    let mut groups = BTreeMap::<K, Vec<V>>::new();
    pairs.for_each(|(key, value)| groups.entry(key).or_default().push(value));
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merging_rules_grants_nothing_more() {
        let right = |resource: &str, name: Option<&str>, verb| RbacRight {
            namespace: None,
            group: String::new(),
            resource: resource.into(),
            name: name.map(Into::into),
            verb,
        };
        let rights = [
            right("pods", None, Verb::Get),
            right("services", None, Verb::Get),
            right("secrets", Some("a"), Verb::Get),
            right("secrets", Some("b"), Verb::Get),
            right("secrets", None, Verb::Create),
        ];
        let expected = json!([
            {"apiGroups": [""], "resources": ["pods", "services"], "verbs": ["get"]},
            {"apiGroups": [""], "resources": ["secrets"], "resourceNames": ["a", "b"], "verbs": ["get"]},
            {"apiGroups": [""], "resources": ["secrets"], "verbs": ["create"]},
        ]);
        assert_eq!(json!(rules(&rights.each_ref())), expected);
    }
}
