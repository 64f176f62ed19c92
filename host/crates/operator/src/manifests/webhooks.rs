//! The webhook configurations of a plugin, and the host's right to fill in their CA bundles and paths.

use kubegraft_api::interface::{Rule, Verb};
use kubegraft_runtime::grants::WebhookGrants;
use kubegraft_webhook::{
    configuration::{Configuration, InCluster, name_of},
    registration::Service,
};
use serde_json::{Value, json};

use super::{Installation, metadata, rbac};

/// Ends the name of the host's role for a Plugin, where that of the plugin's own has a hash.
pub(crate) const ROLE_SUFFIX: &str = ":webhooks";

impl Installation<'_> {
    fn configure<T>(&self, is_dry_run: bool, make: impl FnOnce(&Configuration) -> T) -> T {
        let service = Service { namespace: self.namespace.to_owned(), name: format!("{}-webhooks", self.host_name) };
        let username = format!("system:serviceaccount:{}:{}", self.namespace, self.host_name);
        make(&Configuration {
            name: name_of(self.namespace, self.name),
            plugin: self.name,
            manifest: self.manifest,
            confinement: &self.confinement,
            host: Some(InCluster { namespace: self.namespace, username: &username }),
            is_dry_run,
            client_config: &|_| service.client_config(),
        })
    }

    pub(super) fn crds_with_conversions(&self) -> Vec<Value> {
        self.configure(false, |configuration| configuration.crds(self.info))
    }

    /// When the Plugin is deleted, the host stores each object anew in the storage version, as the plugin's account.
    pub(super) fn rules_to_end_conversions(&self) -> Vec<Rule> {
        let rules = self.manifest.conversions.iter().map(|conversion| {
            let mut rule = Rule::default();
            rule.api_groups = vec![conversion.group.clone()];
            rule.kinds = vec![conversion.kind.clone()];
            rule.verbs = vec![Verb::List, Verb::Patch];
            rule
        });
        rules.collect()
    }

    /// Returns the host's role with its binding, and then the configurations. The role has no `create`, so the host can
    /// register nothing that has not been applied.
    pub(super) fn webhooks(&mut self, granted: &WebhookGrants, is_dry_run: bool) -> Vec<Value> {
        if !self.manifest.has_webhooks() {
            return Vec::new();
        }
        let mut rules = vec![json!({
            "apiGroups": ["admissionregistration.k8s.io"],
            "resources": ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"],
            "resourceNames": [name_of(self.namespace, self.name)],
            "verbs": [Verb::List, Verb::Watch, Verb::Patch, Verb::Delete],
        })];
        // The host must see when a CRD that an earlier version converted no longer leads to it.
        let read = (Vec::from_iter(self.info.crd_names()), &[Verb::Get, Verb::List, Verb::Watch][..]);
        let written = (granted.convert.iter().map(String::as_str).collect(), &[Verb::Patch][..]);
        for (names, verbs) in [read, written].into_iter().filter(|(names, _)| !names.is_empty()) {
            rules.push(json!({
                "apiGroups": ["apiextensions.k8s.io"],
                "resources": ["customresourcedefinitions"],
                "resourceNames": names,
                "verbs": verbs,
            }));
        }
        let name = format!("{}{}{ROLE_SUFFIX}", rbac::role_name_prefix(self.namespace), self.name);
        let mut objects =
            Vec::from(rbac::bound_role("ClusterRole", json!({"name": name}), rules, self.namespace, self.host_name));
        objects.iter_mut().for_each(metadata::keep_across_upgrades);
        objects.extend(self.configure(is_dry_run, |configuration| configuration.objects()));
        self.notes.push(format!(
            "the API server will call its webhooks through the Service {}/{}-webhooks; if the chart's release is not \
             called {}, pass --host-name",
            self.namespace, self.host_name, self.host_name
        ));
        objects
    }
}
