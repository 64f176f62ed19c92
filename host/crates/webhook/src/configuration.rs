//! The objects that have the API server call a plugin's webhooks.

use std::collections::BTreeSet;

use kubegraft_api::{
    interface::{Info, Manifest, Webhook, WebhookKind},
    model::{Kind, LabelSelector, digest_of},
};
use kubegraft_runtime::grants::Confinement;
use serde_json::{Value, json};

use crate::Route;

/// Tells the host which webhooks a configuration was printed for. An administrator's own edits leave it as it is.
pub(crate) const DECLARED_ANNOTATION: &str = "kubegraft.io/declared";

const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

/// What one plugin's webhook configurations follow from.
pub struct Configuration<'a> {
    /// The name of both.
    pub name: String,
    pub plugin: &'a str,
    pub manifest: &'a Manifest,
    pub confinement: &'a Confinement,
    /// It is None for a host outside the cluster, which has no objects there.
    pub host: Option<InCluster<'a>>,
    /// Whether the plugin's verdicts are withheld, so that no request should depend on it.
    pub is_dry_run: bool,
    /// Returns how the API server reaches a route.
    pub client_config: &'a (dyn Fn(Route) -> Value + Sync),
}

#[derive(Clone, Copy)]
pub struct InCluster<'a> {
    pub namespace: &'a str,
    pub username: &'a str,
}

/// A namespace has no dot, so no two Plugins get the same name.
pub fn name_of(namespace: &str, plugin: &str) -> String {
    format!("kubegraft.{namespace}.{plugin}")
}

pub fn kind_of(kind: WebhookKind) -> Kind {
    Kind::new("admissionregistration.k8s.io/v1", &format!("{kind:?}WebhookConfiguration"))
}

pub fn crd_kind() -> Kind {
    Kind::new("apiextensions.k8s.io/v1", "CustomResourceDefinition")
}

/// Makes a DNS name of a local plugin's, which is that of its file.
pub fn dns_name(plugin: &str) -> String {
    let labels = plugin.split('.').map(|label| label.replace('_', "-").trim_matches('-').to_ascii_lowercase());
    Vec::from_iter(labels.filter(|label| !label.is_empty())).join(".")
}

/// The value of [`DECLARED_ANNOTATION`].
pub(crate) fn declared(manifest: &Manifest, kind: WebhookKind, confinement: &Confinement, is_dry_run: bool) -> String {
    let webhooks = Vec::from_iter(manifest.webhooks.iter().filter(|webhook| webhook.kind == kind));
    digest_of(json!([webhooks, confinement.names, confinement.selector, is_dry_run]).to_string().as_bytes())
}

/// The API server's errors have this name, and so name the plugin.
pub fn entry_name(plugin: &str, webhook: &str) -> String {
    format!("{webhook}.{}.kubegraft.io", dns_name(plugin))
}

impl Configuration<'_> {
    /// Returns both, even if one has no webhook. Applying it then takes away those of an earlier version.
    pub fn objects(&self) -> [Value; 2] {
        WebhookKind::BOTH.map(|kind| {
            let Kind { api_version, kind: name } = kind_of(kind);
            let mut object = json!({"apiVersion": api_version, "kind": name, "metadata": {"name": self.name}});
            let webhooks = self.manifest.webhooks.iter().filter(|webhook| webhook.kind == kind);
            let entries = Vec::from_iter(webhooks.map(|webhook| self.entry(webhook)));
            if !entries.is_empty() {
                let declared = declared(self.manifest, kind, self.confinement, self.is_dry_run);
                object["metadata"]["annotations"] = json!({DECLARED_ANNOTATION: declared});
                object["webhooks"] = entries.into();
            }
            object
        })
    }

    /// Returns the plugin's CRDs, of which those that it converts say so.
    pub fn crds(&self, info: &Info) -> Vec<Value> {
        let with_conversion = |crd: &Value| {
            let mut changed = crd.clone();
            if self.manifest.conversions.iter().any(|conversion| conversion.crd(info) == Some(crd)) {
                let client_config = (self.client_config)(Route::Convert { plugin: self.plugin });
                changed["spec"]["conversion"] = json!({
                    "strategy": "Webhook",
                    "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client_config},
                });
            }
            changed
        };
        info.crds.iter().map(with_conversion).collect()
    }

    /// It spells out what the API server would fill in, or a tool that compares the two would report drift.
    fn entry(&self, webhook: &Webhook) -> Value {
        let rules = webhook.rules.iter().map(|rule| {
            json!({
                "apiGroups": rule.api_groups,
                "apiVersions": rule.api_versions,
                "resources": rule.resources,
                "operations": rule.operations,
                "scope": if self.confinement.is_set() { "Namespaced" } else { "*" },
            })
        });
        let mut entry = json!({
            "name": entry_name(self.plugin, &webhook.name),
            "clientConfig": (self.client_config)(Route::Admit { plugin: self.plugin, webhook: &webhook.name }),
            "rules": Value::from_iter(rules),
            "namespaceSelector": selector(self.namespace_requirements(webhook)),
            "objectSelector": selector(requirements(&webhook.object_selector).collect()),
            "failurePolicy": if self.is_dry_run { json!("Ignore") } else { json!(webhook.failure_policy) },
            "timeoutSeconds": webhook.timeout.0.as_secs(),
            "matchPolicy": "Equivalent",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        });
        let exemptions = self.host.into_iter().flat_map(|host| exemptions(host, webhook));
        let conditions = Vec::from_iter(exemptions.chain(webhook.match_conditions.iter().map(|it| json!(it))));
        if !conditions.is_empty() {
            entry["matchConditions"] = conditions.into();
        }
        if webhook.kind == WebhookKind::Mutating {
            entry["reinvocationPolicy"] = json!(webhook.reinvocation_policy);
        }
        entry
    }

    fn namespace_requirements(&self, webhook: &Webhook) -> Vec<Value> {
        let by_name =
            |operator, names: &BTreeSet<String>| json!({"key": NAMESPACE_NAME, "operator": operator, "values": names});
        let exempt = self.host.map(|host| by_name("NotIn", &[host.namespace.to_owned()].into()));
        let named = self.confinement.names.as_ref().map(|names| by_name("In", names));
        let selected = self.confinement.selector.iter().chain([&webhook.namespace_selector]).flat_map(requirements);
        exempt.into_iter().chain(named).chain(selected).collect()
    }
}

fn requirements(selector: &LabelSelector) -> impl Iterator<Item = Value> {
    selector.requirements().map(|(key, operator, values)| match values.is_empty() {
        true => json!({"key": key, "operator": operator}),
        false => json!({"key": key, "operator": operator, "values": values}),
    })
}

fn selector(requirements: Vec<Value>) -> Value {
    if requirements.is_empty() { json!({}) } else { json!({"matchExpressions": requirements}) }
}

/// Keeps a webhook from the objects that the host needs in order to start and answer it. The host's namespace is left out by a
/// selector. A webhook that only sees custom resources needs no more, and is spared the cost of CEL.
fn exemptions(host: InCluster, webhook: &Webhook) -> Vec<Value> {
    let is_custom = |group: &String| group.contains('.') && !group.ends_with(".k8s.io") && group != "kubegraft.io";
    if webhook.rules.iter().flat_map(|rule| &rule.api_groups).all(is_custom) {
        return Vec::new();
    }
    let (group, resource) = ("request.resource.group", "request.resource.resource");
    let is_hosts = [
        format!("request.userInfo.username == {}", json!(host.username)),
        format!("{group} == 'kubegraft.io'"),
        format!("({group} in ['authentication.k8s.io', 'authorization.k8s.io'])"),
        format!(
            "({group} == 'rbac.authorization.k8s.io' && !has(request.namespace) && has(request.name) && request.name.startsWith('kubegraft:{}:'))",
            host.namespace
        ),
        format!(
            "({resource} == 'customresourcedefinitions' && has(request.name) && request.name in ['plugins.kubegraft.io', 'inquiries.kubegraft.io'])"
        ),
    ];
    // Without the network, DNS and the control plane's Leases, no pod of the host's can come back.
    let is_built_in = format!("(!{group}.contains('.') || {group}.endsWith('.k8s.io'))");
    let is_system = "has(request.namespace) && request.namespace in ['kube-system', 'kube-node-lease']";
    vec![
        json!({"name": "kubegraft.io/not-the-host", "expression": format!("!({})", is_hosts.join(" || "))}),
        json!({"name": "kubegraft.io/not-the-system", "expression": format!("!({is_built_in} && {is_system})")}),
    ]
}
