//! What the plugin may do, beyond reading what it watches.

use kubegraft_sdk::{Rule, Verb, Verb::*};

use crate::plane::ControlPlane;

const RBAC: &str = "rbac.authorization.k8s.io";
const READ: [Verb; 3] = [Get, List, Watch];
const READ_WRITE: [Verb; 7] = [Get, List, Watch, Create, Update, Patch, Delete];

/// Every plane has a namespace of its own, so all of these hold cluster-wide.
pub fn rules() -> Vec<Rule> {
    [for_planes(), for_helm(), for_hooks(), held_to_grant()].concat()
}

fn for_planes() -> Vec<Rule> {
    vec![
        Rule::of::<ControlPlane>([Patch]),
        Rule::of::<ControlPlane>([Patch]).subresource("status"),
        // OpenShift demands this of whoever sets `blockOwnerDeletion`.
        Rule::of::<ControlPlane>([Update]).subresource("finalizers"),
        Rule::resources("", ["namespaces"], [Get, Create]),
        Rule::resources("networking.k8s.io", ["ingresses"], [Create]),
        Rule::resources("route.openshift.io", ["routes"], [Get, Create]),
        Rule::resources("batch", ["jobs"], [Get, Create]),
    ]
}

/// The kinds in the chart, and the Secrets that record a release.
fn for_helm() -> Vec<Rule> {
    let manage = [Get, Create, Patch, Delete];
    vec![
        Rule::resources("", ["configmaps"], manage),
        Rule::resources("", ["serviceaccounts"], manage),
        Rule::resources("", ["services"], manage),
        Rule::resources("apps", ["statefulsets"], manage),
        Rule::resources(RBAC, ["roles", "rolebindings"], manage),
        Rule::resources("", ["secrets"], [Get, List, Create, Update, Delete]),
    ]
}

fn for_hooks() -> Vec<Rule> {
    // Deletion gives these an owner, for which OpenShift demands `delete`.
    let apply_and_adopt = [List, Create, Patch, Delete];
    vec![
        Rule::resources("batch", ["jobs"], [Create, Patch]),
        Rule::resources("apps", ["deployments"], [Create, Patch]),
        Rule::resources(RBAC, ["clusterroles", "clusterrolebindings"], apply_and_adopt),
        Rule::resources("apiextensions.k8s.io", ["customresourcedefinitions"], apply_and_adopt),
    ]
}

/// What the chart's Role and the Job's Role grant: the API server lets nobody grant a right that
/// they lack. `escalate` would be shorter, and would let the plugin grant itself anything.
fn held_to_grant() -> Vec<Rule> {
    vec![
        Rule::resources("", ["configmaps"], READ_WRITE),
        Rule::resources("", ["secrets"], READ_WRITE),
        Rule::resources("", ["services"], READ_WRITE),
        Rule::resources("", ["endpoints", "persistentvolumeclaims"], READ_WRITE),
        Rule::resources("", ["pods", "pods/attach", "pods/exec", "pods/portforward"], READ_WRITE),
        Rule::resources("", ["events", "pods/log"], READ),
        Rule::resources("", ["endpoints/restricted"], [Create]),
        Rule::resources("networking.k8s.io", ["ingresses"], READ_WRITE),
        Rule::resources("apps", ["deployments"], [Get, List, Watch, Create, Update]),
        Rule::resources("apps", ["statefulsets"], [Get, List, Watch, Create, Update]),
        Rule::resources("apps", ["replicasets"], READ),
    ]
}
