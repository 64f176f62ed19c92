//! The options of a call to the `kube` import.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use super::{Verb, document};
use crate::model::{FieldSelector, LabelSelector};

const MAX_BYTES: usize = 64 << 10;

/// Options of a `kube` call. Giving one to a call that it does not apply to is an error.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Options {
    /// list: only objects with these labels.
    pub label_selector: Option<LabelSelector>,
    /// list: only objects with these fields.
    pub field_selector: Option<FieldSelector>,
    /// list: only objects with an owner reference to this UID. The host filters, so a page can be
    /// short or empty although more follow.
    pub owner_uid: Option<String>,
    /// list: leaves out objects that are known not to have this value. The plugin must check those that it gets, and
    /// reports their values with `indexed`, so that later lists are shorter.
    pub index: Option<IndexLookup>,
    /// list: the most objects in a page. Default: 500.
    pub limit: Option<std::num::NonZeroUsize>,
    /// list: the previous page's `next`.
    #[serde(rename = "continue")]
    pub next: Option<String>,
    /// get, list: returns only `apiVersion`, `kind` and `metadata`.
    pub metadata_only: bool,
    /// get, list: asks the API server even if the cache could answer.
    pub live: bool,
    /// get, create, update, patch: addresses a subresource, such as `status`.
    pub subresource: Option<String>,
    /// get, of the subresource `log`: which part of a Pod's log, as in the API's query.
    pub log: BTreeMap<LogOption, String>,
    /// create, update: the kind that has the subresource, when the body is of another, as a Scale,
    /// an Eviction or a TokenRequest is. The body's metadata names the object.
    pub parent: Option<Parent>,
    /// create, update, patch: who owns the written fields. Default: the name that the plugin
    /// runs under, which is its Plugin object's, or its file's.
    pub field_manager: Option<String>,
    /// create, update, patch: what to do about unknown and repeated fields.
    pub field_validation: Option<FieldValidation>,
    /// patch, when applying: takes over fields that another manager owns.
    pub force: bool,
    /// create, update, patch, delete: the API server checks the write and stores nothing.
    pub dry_run: bool,
    /// delete: what happens to dependents. Default: `Background`, as in kubectl.
    pub propagation_policy: Option<Propagation>,
    /// delete: how long the object has to terminate.
    pub grace_period_seconds: Option<u32>,
    /// delete: fails with 409 unless the object still matches.
    pub preconditions: Option<Preconditions>,
}

/// Options of `cluster.connect`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ConnectOptions {
    /// The kubeconfig's context to use. Default: the current one.
    pub context: Option<String>,
}

/// One value of a field index.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct IndexLookup {
    /// Names the index within the revision. It stands for one function of an object's content.
    pub name: String,
    pub value: String,
}

/// A field of PodLogOptions. A call cannot follow a log.
#[derive(Clone, Copy, Debug, Deserialize, Eq, IntoStaticStr, JsonSchema, Ord, PartialEq, PartialOrd)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum LogOption {
    Container,
    LimitBytes,
    Previous,
    SinceSeconds,
    SinceTime,
    Stream,
    TailLines,
    Timestamps,
}

/// A kind that has a subresource.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Parent {
    pub api_version: String,
    pub kind: String,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
pub enum FieldValidation {
    Ignore,
    Warn,
    Strict,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, Serialize)]
pub enum Propagation {
    Orphan,
    Background,
    Foreground,
    // The API server decides, by the object's finalizers and its kind.
    Unset,
}

#[derive(Debug, Deserialize, JsonSchema, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Preconditions {
    pub uid: Option<String>,
    pub resource_version: Option<String>,
}

impl Options {
    /// Parses the options of a call. An option that would be ignored is refused: a selector on a
    /// delete, say, promises a narrowing that would not happen.
    pub fn parse(json: Option<&[u8]>, verb: Verb) -> anyhow::Result<Self> {
        use Verb::{Create, Delete, Get, List, Patch, Update};

        let Some(json) = json else { return Ok(Self::default()) };
        anyhow::ensure!(json.len() <= MAX_BYTES, "they are over the limit of {MAX_BYTES} bytes");
        let options: Self = document::from_json(json)?;
        let uses: [(&str, bool, &[Verb]); 18] = [
            ("labelSelector", options.label_selector.is_some(), &[List]),
            ("fieldSelector", options.field_selector.is_some(), &[List]),
            ("ownerUid", options.owner_uid.is_some(), &[List]),
            ("index", options.index.is_some(), &[List]),
            ("limit", options.limit.is_some(), &[List]),
            ("continue", options.next.is_some(), &[List]),
            ("metadataOnly", options.metadata_only, &[Get, List]),
            ("live", options.live, &[Get, List]),
            ("subresource", options.subresource.is_some(), &[Get, Create, Update, Patch]),
            ("log", !options.log.is_empty(), &[Get]),
            ("parent", options.parent.is_some(), &[Create, Update]),
            ("fieldManager", options.field_manager.is_some(), &[Create, Update, Patch]),
            ("fieldValidation", options.field_validation.is_some(), &[Create, Update, Patch]),
            ("force", options.force, &[Patch]),
            ("dryRun", options.dry_run, &[Create, Update, Patch, Delete]),
            ("propagationPolicy", options.propagation_policy.is_some(), &[Delete]),
            ("gracePeriodSeconds", options.grace_period_seconds.is_some(), &[Delete]),
            ("preconditions", options.preconditions.is_some(), &[Delete]),
        ];
        if let Some((name, ..)) = uses.iter().find(|(_, given, verbs)| *given && !verbs.contains(&verb)) {
            anyhow::bail!("`{name}` does not apply to {verb}; leave it out");
        }
        let is_of_log = options.subresource.as_deref() == Some("log");
        anyhow::ensure!(options.log.is_empty() || is_of_log, "`log` needs the subresource of that name");
        anyhow::ensure!(options.parent.is_none() || options.subresource.is_some(), "`parent` needs `subresource`");
        anyhow::ensure!(
            options.owner_uid.as_ref().is_none_or(|uid| uid.len() <= 128),
            "`ownerUid` is too long to be a UID"
        );
        Ok(options)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_of_another_verb_is_refused() {
        let selector = Some(br#"{"labelSelector": "a=b"}"#.as_slice());
        assert!(Options::parse(selector, Verb::List).unwrap().label_selector.is_some());
        let error = Options::parse(selector, Verb::Delete).unwrap_err();
        assert_eq!(error.to_string(), "`labelSelector` does not apply to delete; leave it out");
    }
}
