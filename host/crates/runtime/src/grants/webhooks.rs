//! Which requests a plugin's webhooks may intercept.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use kubegraft_api::interface::{Info, Manifest, WebhookKind, is_default};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Grants;

/// The doc comments on the fields are the descriptions in the Plugin CRD.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default)]
pub struct WebhookGrants {
    /// The resources that its mutating webhooks may intercept, such as deployments.apps or pods/eviction. * is all.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(max = 256), inner(length(max = 381)))]
    pub mutate: BTreeSet<String>,
    /// The same for its validating webhooks.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(max = 256), inner(length(max = 381)))]
    pub validate: BTreeSet<String>,
    /// The names of the CRDs whose objects it may convert.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(max = 64), inner(length(max = 253)))]
    pub convert: BTreeSet<String>,
}

impl WebhookGrants {
    /// Grants all that a manifest asks for.
    pub fn asked_by(manifest: &Manifest, info: &Info) -> Self {
        let of_kind =
            |kind| manifest.webhooks.iter().filter(|it| it.kind == kind).flat_map(|it| it.resources()).collect();
        let crds = manifest.conversions.iter().filter_map(|conversion| conversion.crd(info));
        Self {
            mutate: of_kind(WebhookKind::Mutating),
            validate: of_kind(WebhookKind::Validating),
            convert: crds.filter_map(|crd| Some(crd["metadata"]["name"].as_str()?.to_owned())).collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        is_default(self)
    }

    pub fn of_kind(&self, kind: WebhookKind) -> &BTreeSet<String> {
        match kind {
            WebhookKind::Mutating => &self.mutate,
            WebhookKind::Validating => &self.validate,
        }
    }

    /// `resource` is written as in a rule, and may have a `*` of its own.
    pub fn allows(&self, kind: WebhookKind, resource: &str) -> bool {
        self.of_kind(kind).contains(resource) || self.of_kind(kind).contains("*")
    }

    /// Returns the field and the entry of something in `other` that this lacks.
    pub fn lacks<'a>(&self, other: &'a Self) -> Option<(&'static str, &'a str)> {
        let of_kind =
            |kind| Some((WebhookKind::verb(kind), other.of_kind(kind).iter().find(|it| !self.allows(kind, it))?));
        let converted = other.convert.iter().find(|crd| !self.convert.contains(*crd)).map(|crd| ("convert", crd));
        WebhookKind::BOTH.into_iter().find_map(of_kind).or(converted).map(|(verb, entry)| (verb, entry.as_str()))
    }
}

impl Grants {
    pub(crate) fn check_webhooks(&self, manifest: &Manifest, info: &Info) -> Result<()> {
        let Some(granted) = &self.webhooks else { return Ok(()) };
        self.confinement.check_conversions(manifest)?;
        if let Some((verb, resource)) = granted.lacks(&WebhookGrants::asked_by(manifest, info)) {
            bail!("it asks to {verb} {resource}; add that to spec.grants.webhooks.{verb}");
        }
        Ok(())
    }
}

impl super::Confinement {
    /// One object that is not converted fails every list of its kind, so a conversion cannot be left to some namespaces.
    pub fn check_conversions(&self, manifest: &Manifest) -> Result<()> {
        let Some(conversion) = manifest.conversions.first() else { return Ok(()) };
        ensure!(
            !self.is_set(),
            "it converts {conversion}, which would show it the objects of every namespace; do not confine it"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_grant_covers_only_its_own_kind_of_webhook() {
        let grants = |json| serde_json::from_value::<WebhookGrants>(json).unwrap();
        let granted = grants(json!({"validate": ["*"], "mutate": ["pods"], "convert": ["gadgets.example.com"]}));
        assert_eq!(granted.lacks(&grants(json!({"validate": ["secrets", "*.apps"], "mutate": ["pods"]}))), None);
        assert_eq!(granted.lacks(&grants(json!({"mutate": ["secrets"]}))), Some(("mutate", "secrets")));
        assert_eq!(granted.lacks(&grants(json!({"mutate": ["pods/exec"]}))), Some(("mutate", "pods/exec")));
        assert_eq!(granted.lacks(&grants(json!({"convert": ["a.example.com"]}))), Some(("convert", "a.example.com")));
    }
}
