//! The plugin's own config. KubeFlex's is in [`settings`](crate::settings).

use kubegraft_sdk::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What to install for each ControlPlane, and what its hooks may apply.
#[derive(Deserialize, JsonSchema, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    /// The repository of the `vcluster` chart. The operator must grant it.
    pub chart_repo: String,
    /// The chart's version. A release that is already deployed keeps its own.
    pub chart_version: String,
    /// The image of the Job that publishes a vcluster's address inside it.
    pub job_image: String,
    /// More rights, for hooks: `create` and `patch` on the kinds that they apply, and whatever their roles grant.
    extra_rules: Vec<ExtraRule>,
}

/// A rule of a ClusterRole.
#[derive(Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
struct ExtraRule {
    /// The core group is the empty string.
    api_groups: Vec<String>,
    /// Plural names, such as `networkpolicies`.
    resources: Vec<String>,
    /// Default: any name.
    #[serde(default)]
    resource_names: Vec<String>,
    /// Such as `create` and `patch`.
    verbs: Vec<Verb>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            chart_repo: "https://charts.loft.sh".into(),
            chart_version: "0.16.4".into(),
            job_image: "ghcr.io/kubestellar/kubeflex/cmupdate:latest".into(),
            extra_rules: Vec::new(),
        }
    }
}

impl Config {
    /// Refuses what the schema lets through and no ControlPlane could work with.
    pub fn check(&self) -> Result<()> {
        let words =
            [("chartRepo", &self.chart_repo), ("chartVersion", &self.chart_version), ("jobImage", &self.job_image)];
        for (key, value) in words {
            ensure!(
                !value.is_empty() && !value.contains(char::is_whitespace),
                "{key} is empty or has a space in it; correct it, or leave it out for the default"
            );
        }
        for (index, rule) in self.extra_rules.iter().enumerate() {
            ensure!(
                !rule.api_groups.is_empty() && !rule.resources.is_empty() && !rule.verbs.is_empty(),
                "extraRules[{index}] allows nothing; give it apiGroups (\"\" is the core group), resources and verbs"
            );
        }
        Ok(())
    }

    /// The extra rules, as a manifest takes them.
    pub fn extra_rules(&self) -> impl Iterator<Item = Rule> {
        self.extra_rules.iter().flat_map(|rule| {
            let in_group = |group| Rule::resources(group, &rule.resources, &*rule.verbs).names(&rule.resource_names);
            rule.api_groups.iter().map(in_group)
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn config(json: Value) -> Config {
        serde_json::from_value(json).unwrap()
    }

    #[test]
    fn a_useless_setting_is_named() {
        config(json!({})).check().unwrap();
        let error = |json| config(json).check().unwrap_err().to_string();
        assert!(error(json!({"jobImage": ""})).starts_with("jobImage is empty"));
        let rule = json!({"apiGroups": [], "resources": ["pods"], "verbs": ["get"]});
        assert!(error(json!({"extraRules": [rule]})).starts_with("extraRules[0] allows nothing"));
    }

    #[test]
    fn an_extra_rule_holds_in_each_of_its_groups() {
        let rule = json!({"apiGroups": ["", "a"], "resources": ["b"], "resourceNames": ["c"], "verbs": ["bind"]});
        let rules: Vec<_> = config(json!({"extraRules": [rule]})).extra_rules().collect();
        assert_eq!(rules, ["", "a"].map(|group| Rule::resources(group, ["b"], [Verb::Bind]).names(["c"])));
    }
}
