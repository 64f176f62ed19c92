//! How a manifest declares its admission and conversion webhooks.

use std::{collections::BTreeSet, fmt, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{GoDuration, Info, is_default};
use crate::model::{Kind, LabelSelector, usual_plural};

/// These three are the API server's limits.
const MAX_MATCH_CONDITIONS: usize = 60;
const SHORTEST_TIMEOUT: u64 = 1;
const LONGEST_TIMEOUT: u64 = 30;
const MAX_RULES: usize = 64;
const MAX_RESOURCES: usize = 256;

/// An admission webhook, which the API server calls before it stores a change.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Webhook {
    /// Names it in `admit`, logs and metrics: lower-case letters and digits, with `-` between them.
    pub name: String,
    /// Whether it may change the object.
    #[serde(rename = "type")]
    pub kind: WebhookKind,
    /// It is called for a request that matches any of these.
    pub rules: Vec<WebhookRule>,
    /// It is called only in the namespaces with these labels.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace_selector: LabelSelector,
    /// It is called only if the old or the new object has these labels.
    #[serde(default, skip_serializing_if = "is_default")]
    pub object_selector: LabelSelector,
    /// It is called only if all of these are true.
    #[serde(default, skip_serializing_if = "is_default")]
    pub match_conditions: Vec<MatchCondition>,
    /// What becomes of a request if the webhook fails, or cannot be reached. Default: `Fail`.
    #[serde(default)]
    pub failure_policy: FailurePolicy,
    /// How long the API server waits, in whole seconds from 1s to 30s. Default: 10s.
    #[serde(default = "default_timeout")]
    pub timeout: GoDuration,
    /// Whether a mutating webhook is called again if a later one changes the object. Default: `Never`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reinvocation_policy: ReinvocationPolicy,
}

fn default_timeout() -> GoDuration {
    GoDuration(Duration::from_secs(10))
}

/// The two phases of admission, in their order.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, Ord, PartialEq, PartialOrd, Serialize)]
pub enum WebhookKind {
    /// It may change the object, or deny the request.
    Mutating,
    /// It sees the object after all changes, and may deny the request.
    Validating,
}

/// What the API server does without an answer.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub enum FailurePolicy {
    /// It refuses the request.
    #[default]
    Fail,
    /// It goes on without the webhook.
    Ignore,
}

/// As in a MutatingWebhookConfiguration.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub enum ReinvocationPolicy {
    /// It is called once.
    #[default]
    Never,
    /// It may be called twice, and must then change nothing more.
    IfNeeded,
}

/// Some requests to the home cluster. `*` matches anything.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct WebhookRule {
    /// The core group is the empty string.
    pub api_groups: Vec<String>,
    /// The versions that the webhook can read, such as `v1`. The API server converts an object of any other.
    pub api_versions: Vec<String>,
    /// Plural names, such as `deployments` or `deployments/scale`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: Vec<String>,
    /// For a kind that one of the plugin's CRDs defines, or whose plural is the usual one: `Gadget` or `Gadget/status`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kinds: Vec<String>,
    /// What is done to the object.
    pub operations: Vec<Operation>,
}

/// What a request does, in the terms of admission. A patch is an update.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    Create,
    Update,
    Delete,
    Connect,
    #[serde(rename = "*")]
    Any,
}

/// A test that the API server makes before it calls a webhook.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(deny_unknown_fields)]
pub struct MatchCondition {
    /// Names it in the API server's errors.
    pub name: String,
    /// An expression in CEL, over `object`, `oldObject`, `request` and `authorizer`.
    pub expression: String,
}

/// A kind whose versions the plugin's `convert` translates. The plugin must bring its CRD.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Conversion {
    /// The API group.
    pub group: String,
    /// The kind.
    pub kind: String,
    /// It converts from any of these to any other. They must include every version of the CRD.
    pub versions: Vec<String>,
}

/// Writes a resource as kubectl takes it: `deployments.apps`, or `deployments.apps/scale`.
pub fn qualified_resource(group: &str, resource: &str) -> String {
    let (plural, subresource) = resource.split_at(resource.find('/').unwrap_or(resource.len()));
    if group.is_empty() { resource.to_owned() } else { format!("{plural}.{group}{subresource}") }
}

impl Webhook {
    /// Each resource that it intercepts, as [`qualified_resource`] writes it.
    pub fn resources(&self) -> BTreeSet<String> {
        self.rules.iter().flat_map(WebhookRule::qualified_resources).collect()
    }

    pub(super) fn check(&self) -> Result<()> {
        let is_edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        ensure!(
            self.name.starts_with(is_edge) && self.name.ends_with(is_edge) && !self.name.contains(['_', '.']),
            "{:?} becomes part of a DNS name; use lower-case letters and digits, with `-` between them",
            self.name
        );
        ensure!((1..=MAX_RULES).contains(&self.rules.len()), "give from 1 to {MAX_RULES} rules");
        for (index, rule) in self.rules.iter().enumerate() {
            rule.check().with_context(|| format!("rules[{index}]"))?;
        }
        let mut requirements = self.namespace_selector.requirements().chain(self.object_selector.requirements());
        if let Some((key, ..)) = requirements.find(|(_, operator, _)| matches!(*operator, "Gt" | "Lt")) {
            bail!("a webhook's selector cannot compare {key} with `>` or `<`; list the values, or use matchConditions");
        }
        ensure!(
            self.match_conditions.len() <= MAX_MATCH_CONDITIONS,
            "give at most {MAX_MATCH_CONDITIONS} matchConditions"
        );
        let timeout = self.timeout.0;
        ensure!(
            timeout.subsec_nanos() == 0 && (SHORTEST_TIMEOUT..=LONGEST_TIMEOUT).contains(&timeout.as_secs()),
            "timeout must be whole seconds, from {SHORTEST_TIMEOUT}s to {LONGEST_TIMEOUT}s"
        );
        ensure!(
            self.kind == WebhookKind::Mutating || is_default(&self.reinvocation_policy),
            "only a mutating webhook has a reinvocationPolicy"
        );
        Ok(())
    }
}

impl WebhookRule {
    pub fn qualified_resources(&self) -> impl Iterator<Item = String> {
        let in_group = |group| self.resources.iter().map(move |resource| qualified_resource(group, resource));
        self.api_groups.iter().map(String::as_str).flat_map(in_group)
    }

    /// Whether it covers this request in some version, with a group and a resource for which `counts` is true. As for
    /// the API server, `*` covers no subresource.
    pub fn covers(
        &self,
        operation: Operation,
        group: &str,
        plural: &str,
        subresource: &str,
        counts: impl Fn(&String, &String) -> bool,
    ) -> bool {
        let is = |pattern: &str, name: &str| pattern == "*" || pattern == name;
        let covers_resource = |pattern: &&String| {
            let (parent, part) = pattern.split_once('/').unwrap_or((pattern, ""));
            is(parent, plural) && is(part, subresource)
        };
        let mut groups = self.api_groups.iter().filter(|own| is(own, group));
        self.operations.iter().any(|own| *own == Operation::Any || *own == operation)
            && groups.any(|group| self.resources.iter().filter(covers_resource).any(|it| counts(group, it)))
    }

    pub fn reads_version(&self, version: &str) -> bool {
        self.api_versions.iter().any(|own| own == "*" || own == version)
    }

    /// Moves `kinds` to `resources`, since a webhook configuration knows only those.
    pub(super) fn resolve_kinds(&mut self, info: &Info) {
        for pattern in std::mem::take(&mut self.kinds) {
            let (kind, subresource) = pattern.split_at(pattern.find('/').unwrap_or(pattern.len()));
            let crd = self.api_groups.iter().find_map(|group| info.crd_of(group, kind));
            let plural = crd.and_then(|crd| crd["spec"]["names"]["plural"].as_str());
            let plural = plural.map_or_else(|| usual_plural(kind), str::to_owned);
            self.resources.push(plural + subresource);
        }
    }

    fn check(&self) -> Result<()> {
        ensure!(!self.api_groups.is_empty(), "apiGroups is empty; the core group is \"\"");
        ensure!(!self.api_versions.is_empty(), "apiVersions is empty");
        ensure!(!self.resources.is_empty() || !self.kinds.is_empty(), "give `resources` or `kinds`");
        ensure!(!self.operations.is_empty(), "operations is empty");
        ensure!(
            self.api_groups.len() * (self.resources.len() + self.kinds.len()) <= MAX_RESOURCES,
            "it names over {MAX_RESOURCES} resources; use fewer, or `*`"
        );
        // Each of these would match nothing, and so let every request through.
        super::check::groups_and_resources(&self.api_groups, &self.resources)?;
        if let Some((_, version)) = self.api_versions.iter().find_map(|version| version.split_once('/')) {
            bail!("apiVersions takes no group: did you mean {version:?}?");
        }
        ensure!(!self.kinds.iter().any(|kind| kind.starts_with('*')), "kinds takes no `*`; put that in `resources`");
        Ok(())
    }
}

impl Conversion {
    pub fn is_for(&self, kind: &Kind) -> bool {
        self.group == kind.group() && self.kind == kind.kind
    }

    pub fn knows(&self, api_version: &str) -> bool {
        let parts = api_version.split_once('/');
        parts.is_some_and(|(group, version)| group == self.group && self.versions.iter().any(|own| own == version))
    }

    /// The plugin's CRD for the kind. A manifest that `describe` has returned always has one.
    pub fn crd<'a>(&self, info: &'a Info) -> Option<&'a Value> {
        info.crd_of(&self.group, &self.kind)
    }

    pub(super) fn check(&self, info: &Info) -> Result<()> {
        let crd = self.crd(info).with_context(|| format!("it converts {self}, and brings no CRD for that; add it"))?;
        let versions = crd["spec"]["versions"].as_array().into_iter().flatten().filter_map(|it| it["name"].as_str());
        for version in versions {
            ensure!(
                self.versions.iter().any(|own| own == version),
                "the CRD of {self} has the version {version}, which it does not convert; add that as a spoke"
            );
        }
        Ok(())
    }
}

impl fmt::Display for Conversion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.kind, self.group)
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl WebhookKind {
    pub const BOTH: [Self; 2] = [Self::Mutating, Self::Validating];

    /// As a Plugin's `spec.grants.webhooks` spells it.
    pub fn verb(self) -> &'static str {
        match self {
            Self::Mutating => "mutate",
            Self::Validating => "validate",
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rule(resources: &[&str]) -> WebhookRule {
        let rule =
            json!({"apiGroups": ["apps"], "apiVersions": ["v1"], "resources": resources, "operations": ["CREATE"]});
        serde_json::from_value(rule).unwrap()
    }

    #[test]
    fn a_rule_covers_what_the_api_server_would_send() {
        for (pattern, subresource, is_covered) in [
            ("deployments", "", true),
            ("deployments", "scale", false),
            ("*", "", true),
            ("*", "scale", false),
            ("deployments/*", "scale", true),
            ("*/scale", "scale", true),
            ("*/scale", "", false),
            ("*/*", "", true),
            ("statefulsets", "", false),
        ] {
            let covers = rule(&[pattern]).covers(Operation::Create, "apps", "deployments", subresource, |_, _| true);
            assert_eq!(covers, is_covered, "{pattern} and {subresource:?}");
        }
        assert!(!rule(&["*"]).covers(Operation::Delete, "apps", "deployments", "", |_, _| true));
        assert!(!rule(&["*"]).covers(Operation::Create, "batch", "jobs", "", |_, _| true));
    }

    #[test]
    fn a_kind_gets_the_plural_of_its_crd_or_else_the_usual_one() {
        let crd = json!({"spec": {"group": "apps", "names": {"kind": "Octopus", "plural": "octopodes"}}});
        let info = serde_json::from_value(json!({"name": "a", "version": "1", "crds": [crd]})).unwrap();
        let mut rule = WebhookRule { kinds: vec!["Octopus/status".into(), "Policy".into()], ..rule(&[]) };
        rule.resolve_kinds(&info);
        assert_eq!(Vec::from_iter(rule.qualified_resources()), ["octopodes.apps/status", "policies.apps"]);
    }

    #[test]
    fn a_selector_that_no_webhook_configuration_can_hold_is_refused() {
        for (field, selector) in [("objectSelector", "tier>3"), ("namespaceSelector", "a=b,tier<3")] {
            let webhook = json!({"name": "a", "type": "Validating", "rules": [rule(&["*"])], field: selector});
            let problem = serde_json::from_value::<Webhook>(webhook).unwrap().check().unwrap_err().to_string();
            assert!(problem.contains("cannot compare tier"), "{problem}");
        }
    }

    #[test]
    fn a_rule_that_would_match_nothing_is_refused() {
        let problem = |rule: WebhookRule| rule.check().unwrap_err().to_string();
        assert!(problem(rule(&["Deployment"])).contains("is a kind"));
        assert!(problem(WebhookRule { api_versions: vec!["apps/v1".into()], ..rule(&["*"]) }).contains("\"v1\"?"));
        assert!(problem(WebhookRule { api_groups: vec!["apps/v1".into()], ..rule(&["*"]) }).contains("\"apps\"?"));
    }
}
