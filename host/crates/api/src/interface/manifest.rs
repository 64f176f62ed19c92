//! The manifest: everything a plugin watches and asks for, as `describe` returns it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ChartRepo, Conversion, GoDuration, Limits, Listen, Origin, Read, Rule, Watch, Webhook, is_default};
use crate::model::Kind;

/// What a plugin watches and what it may do, for one config.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Manifest {
    /// The version of this format: 1.
    #[schemars(range(min = 1, max = 1))]
    #[doc(hidden)]
    pub manifest_version: u32,
    /// The plugin's controllers, each with a queue of its own.
    #[serde(default)]
    #[doc(hidden)]
    pub controllers: Vec<Controller>,
    /// Its admission webhooks.
    #[serde(default, skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub webhooks: Vec<Webhook>,
    /// The kinds that it is the conversion webhook of.
    #[serde(default, skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub conversions: Vec<Conversion>,
    /// Everything the plugin may do in a cluster. Each watch needs `list` and `watch`.
    #[serde(default)]
    pub rules: Vec<Rule>,
    /// The finalizers that the plugin adds, so that it is called for an object that has left its selector with
    /// one, and an operator can find them after removing it.
    #[serde(default, skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub finalizers: Vec<Finalizer>,
    /// What the plugin needs beyond the home cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub capabilities: Capabilities,
    /// The limits that the plugin needs.
    #[serde(default)]
    pub limits: Limits,
    /// The metrics that `measure` may update.
    #[serde(default, skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub metrics: Vec<Metric>,
    /// Whether to call `start`, which briefly holds all other calls. Default: if it is exported.
    #[serde(default, skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub start: Option<bool>,
    /// Lets `reconcile`, `route` and webhooks run in an instance that earlier calls of this revision used.
    #[serde(default, skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub reuse_instances: bool,
    /// Runs `start`, `reconcile` and `route` one at a time in one instance, which lasts as long as the revision.
    #[serde(default, skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub single_instance: bool,
    /// Whether the objects that the plugin is given keep their `metadata.managedFields`.
    #[serde(default, skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub managed_fields: bool,
    /// The paths of the discovery documents on which this manifest depends. The host calls `describe` again with them
    /// in the variable `KUBEGRAFT_DISCOVERY`, and gives every later instance the same. It needs a `process` in `info`.
    #[serde(default, skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub discovery: Vec<String>,
    /// The objects on which this manifest depends. Each answer joins those of `discovery`, under its key here.
    #[serde(default, skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub reads: BTreeMap<String, Read>,
    /// The name of the Lease of a program that this plugin replaces. No live revision starts while that is held.
    #[serde(default, skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub waits_for_lease: Option<String>,
    /// What else `kubegraft inspect` is to say of the plugin.
    #[serde(default, skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub notes: Vec<String>,
}

impl Manifest {
    /// Whether it declares a webhook of any kind.
    #[doc(hidden)]
    pub fn has_webhooks(&self) -> bool {
        !self.webhooks.is_empty() || !self.conversions.is_empty()
    }

    /// The names of the finalizers that it declares for a watch's objects.
    #[doc(hidden)]
    pub fn finalizers_on(&self, watch: &Watch) -> Vec<String> {
        let kind = watch.kind();
        let is_for_kind =
            |it: &&Finalizer| it.cluster == watch.cluster && kind.is(&Kind::new(&it.api_version, &it.kind));
        self.finalizers.iter().filter(is_for_kind).map(|finalizer| finalizer.name.clone()).collect()
    }
}

/// One reconcile loop.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Controller {
    /// Names it in `reconcile`, logs and metrics: lower-case letters, digits, `-`, `_` and `.`.
    pub name: String,
    /// The objects that its keys name. Only a controller with `anyKey` can do without.
    #[serde(default = "Watch::none", skip_serializing_if = "Watch::is_none")]
    pub primary: Watch,
    /// Whether it gets every key as `route` or `enqueue` gives it, whatever the primary watch holds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub any_key: bool,
    /// Other objects that wake it, or that it reads from the cache.
    #[serde(default, skip_serializing_if = "is_default")]
    pub watches: Vec<Watch>,
    /// How many keys it reconciles at once.
    #[serde(default = "default_workers")]
    #[schemars(range(min = 1, max = 64))]
    pub workers: usize,
    /// How often to reconcile every key although nothing changed; at least 1s. Default: never.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resync: Option<GoDuration>,
}

fn default_workers() -> usize {
    4
}

impl Controller {
    /// The primary watch, even if that is [none](Watch::is_none), and then the others.
    pub fn all_watches(&self) -> impl Iterator<Item = &Watch> {
        std::iter::once(&self.primary).chain(&self.watches)
    }
}

/// A finalizer, and the objects that may carry it.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Finalizer {
    /// As it appears in `metadata.finalizers`.
    pub name: String,
    /// A name from `capabilities.clusters`. Default: the home cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cluster: Option<String>,
    /// The objects' API version.
    pub api_version: String,
    /// The objects' kind.
    pub kind: String,
}

/// Requests that take effect only with the operator's grant.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Capabilities {
    /// The names of other clusters, each of which the operator binds to a kubeconfig.
    #[serde(default, skip_serializing_if = "is_default")]
    pub clusters: Vec<String>,
    /// The origins that it sends HTTP requests to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub network: Vec<Origin>,
    /// Whether it calls `cluster.connect`, which reaches whatever the operator's network grants allow.
    #[serde(default, skip_serializing_if = "is_default")]
    pub connect: bool,
    /// The repositories that it installs charts from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub charts: Vec<ChartRepo>,
    /// The ports that it serves HTTP on. It must export `kubegraft:listener/handler`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub listen: Option<Listen>,
}

/// A metric, served as `kubegraft_plugin_<name>` with the label `plugin` added.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Metric {
    /// Lower-case letters, digits and `_`. A counter is served with `_total` added.
    pub name: String,
    /// What `measure` does with a value.
    #[serde(rename = "type")]
    pub kind: MetricKind,
    /// What it measures.
    pub help: String,
    /// The labels that every measurement must give.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Vec<String>,
    /// A histogram's upper bounds, ascending. Default: Prometheus's, from 0.005 to 10.
    #[serde(default, skip_serializing_if = "is_default")]
    pub buckets: Vec<f64>,
}

/// The type of a metric.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum MetricKind {
    /// Values add up, and must not be negative.
    Counter,
    /// The last value stands.
    Gauge,
    /// Values are counted in buckets.
    Histogram,
}
