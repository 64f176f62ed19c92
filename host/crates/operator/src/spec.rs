//! A Plugin's `spec`. The doc comments on its fields are the descriptions in the CRD.
//!
//! Values that need parsing stay text here, so that one bad value cannot hide a revoked grant or a suspension
//! elsewhere in the same spec.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow};
use kubegraft_api::interface::{ChartRepo, GoDuration, PortRange, is_default};
use kubegraft_runtime::{
    capabilities::{listen::ListenGrant, network::NetworkGrant},
    grants::{Confinement, WebhookGrants},
    plugin::{RolloutPlan, TracePolicy},
};
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{NamespaceSelector, crd::SERVER_DEFAULT_KEYWORD};

const DNS_LABEL: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
const DURATION: &str = r"^([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$";
const BYTE_SIZE: &str = "^[0-9]{1,10}(k|M|G|Ki|Mi|Gi)?$";
/// Ends the name of a tenant role, where that of any other role has a hash.
pub(crate) const TENANT_ROLE_SUFFIX: &str = ":tenant";

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["source", "serviceAccountName"]))]
pub struct Spec {
    /// Where the module comes from.
    pub source: Source,
    /// The ServiceAccount, in this namespace, that the plugin acts as. It cannot be the host's.
    #[schemars(length(max = 253), pattern("^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub service_account_name: String,
    /// The roles that give this revision its rights, each with a binding of the same name. The host grants nothing by
    /// this list. It tells what must be kept while the revision may still run. A ClusterRole whose name ends in :tenant
    /// has a RoleBinding of that name in each tenant's namespace.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(max = 256))]
    pub roles: Vec<RoleRef>,
    /// Runs the plugin even if its account lacks rights that its manifest lists. Its watches always need their rights.
    #[serde(skip_serializing_if = "is_default")]
    pub allow_missing_rights: bool,
    /// Confines the plugin to these namespaces of the home cluster, and to reading cluster-scoped objects.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(min = 1, max = 64), extend("x-kubernetes-list-type" = "set"))]
    #[schemars(inner(length(max = 63), pattern(DNS_LABEL)))]
    pub namespaces: Option<BTreeSet<String>>,
    /// Confines the plugin to the namespaces with these labels, which come and go with no restart. An empty selector
    /// selects all. If namespaces is set too, a namespace must satisfy both.
    #[serde(skip_serializing_if = "is_default")]
    pub namespace_selector: Option<NamespaceSelector>,
    /// The plugin's config, which is checked against the plugin's schema.
    #[serde(skip_serializing_if = "is_default")]
    pub config: Map<String, Value>,
    /// Config values from Secrets, which override those in config. A change to a Secret is swapped in.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(max = 64), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["key"]))]
    pub config_from: Vec<ConfigFrom>,
    /// What the plugin may use, if its manifest also requests it. Removing an entry takes effect at once.
    #[serde(skip_serializing_if = "is_default")]
    pub grants: GrantsSpec,
    /// Replaces the limits that the manifest asks for. A limit that it raises above the default must be set here.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "LimitsSchema")]
    pub limits: Map<String, Value>,
    /// Stops the plugin, once its calls in flight have ended.
    #[serde(skip_serializing_if = "is_default")]
    pub suspend: bool,
    /// Replaces the host's --log-level for this plugin's lines.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(extend("enum" = ["debug", "info", "warn", "error"]))]
    pub log_level: Option<String>,
    /// In DryRun, every write is a server-side dry run and other effects are withheld. The default is Live.
    #[serde(skip_serializing_if = "is_default")]
    pub mode: Mode,
    /// How a new module or config takes over from the one that runs.
    #[serde(skip_serializing_if = "is_default")]
    pub rollout: RolloutSpec,
    /// Which reconciles leave a trace for `kubegraft why --save-trace`. The default is None.
    #[serde(skip_serializing_if = "is_default")]
    pub record: Recording,
    /// What deleting the Plugin does while objects still carry its finalizers. With Wait, the default, it keeps running
    /// until they are gone. With Release, it cleans up after those that are being deleted, and lets go of the others.
    #[serde(skip_serializing_if = "is_default")]
    pub deletion_policy: DeletionPolicy,
}

#[derive(Clone, Debug, Deserialize, Eq, JsonSchema, Ord, PartialEq, PartialOrd, Serialize)]
pub struct RoleRef {
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The namespace of a Role. A ClusterRole has none.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 63), pattern(DNS_LABEL))]
    pub namespace: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub enum DeletionPolicy {
    #[default]
    Wait,
    Release,
}

// The runtime parses the limits, so this type only describes them.
#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
#[expect(dead_code)]
struct LimitsSchema {
    /// The memory of one call. The default is 64Mi.
    #[schemars(pattern(BYTE_SIZE))]
    memory: Option<String>,
    /// The size of all keys and values in the plugin's state. The default is 16Mi.
    #[schemars(pattern(BYTE_SIZE))]
    state: Option<String>,
    /// The CPU time of one call. The default is 10s.
    #[schemars(pattern(DURATION))]
    cpu_time: Option<String>,
    /// The wall time of one call. The default is 120s.
    #[schemars(pattern(DURATION))]
    timeout: Option<String>,
    /// The workers of each controller, except one that declares a single worker. The default is 4.
    #[schemars(range(min = 1, max = 64))]
    workers: Option<usize>,
    /// The rate of writes to all clusters together. A write beyond it waits. By default there is no limit.
    #[schemars(range(min = 1, max = 100_000))]
    writes_per_second: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub enum Recording {
    #[default]
    None,
    Failures,
    All,
}

/// A greater mode lets a plugin do less.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, JsonSchema, Ord, PartialEq, PartialOrd, Serialize)]
pub enum Mode {
    #[default]
    Live,
    DryRun,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RolloutSpec {
    /// The namespaces whose keys the new revision gets first. Each is one step, and they come before the steps.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(max = 16), inner(length(max = 63), pattern(DNS_LABEL)))]
    pub namespaces: Vec<String>,
    /// The percentages of keys that the new revision gets, one after another. By default it goes straight on to all keys.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(max = 16), inner(range(min = 1, max = 100)))]
    #[schemars(transform = rule("self.isSorted()", "list the steps from the smallest to the largest"))]
    pub steps: Vec<u8>,
    /// The least time that a step lasts, and how long a rollback stays possible at 100%. The default is 5m.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(pattern(DURATION))]
    pub interval: Option<String>,
    /// Returns to the old revision if the new one fails where the old one does not. The default is true. With false,
    /// the rollout only stops there.
    #[serde(skip_serializing_if = "is_default")]
    pub rollback: Option<bool>,
    /// On how many keys at once the new revision may fail in that way without a rollback. The default is 0.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(extend("format" = "int32"))]
    pub tolerated_failures: usize,
    /// The kinds that the new revision may delete where the old one would not, such as ConfigMap or Deployment.apps.
    /// Release.helm.sh allows an uninstall, and * allows everything.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(max = 64), inner(length(max = 317), pattern(r"^(\*|[A-Za-z0-9]+(\.[-a-z0-9.]+)?)$")))]
    pub allow_deletes: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
#[schemars(transform = rule(
    "[has(self.oci), has(self.configMap), has(self.file)].exists_one(given, given)",
    "give exactly one of oci, configMap and file",
))]
pub struct Source {
    /// A Wasm artifact in a registry.
    #[serde(skip_serializing_if = "is_default")]
    pub oci: Option<OciSource>,
    /// A key of a ConfigMap's binaryData, gzipped or not. A change to it is swapped in.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(transform = default_key("plugin.wasm"))]
    pub config_map: Option<KeyRef>,
    /// A file of the host. A change to it is swapped in.
    #[serde(skip_serializing_if = "is_default")]
    pub file: Option<FileSource>,
    /// The digest that the module must have. With it, no other bytes from the source are ever swapped in.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(pattern("^sha256:[0-9a-f]{64}$"))]
    pub digest: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["ref"]))]
pub struct OciSource {
    /// The artifact, as registry/name:tag or registry/name@sha256:digest. A tag is resolved once per generation.
    #[serde(rename = "ref")]
    #[schemars(length(min = 1, max = 512))]
    pub reference: String,
    /// The name of a Secret of type kubernetes.io/dockerconfigjson.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(min = 1, max = 253))]
    pub pull_secret: Option<String>,
    /// Certificates in PEM to trust for this registry, in addition to the system's.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(max = 65536))]
    pub ca_bundle: Option<String>,
    /// Talks to the registry without TLS.
    #[serde(rename = "plainHTTP", skip_serializing_if = "is_default")]
    pub plain_http: bool,
    /// Keys in PEM, one of which must have signed the artifact with cosign.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(max = 16), inner(length(max = 4096)))]
    pub public_keys: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct FileSource {
    /// A path below the host's --plugin-dir, relative to that folder.
    #[schemars(length(min = 1, max = 1024))]
    pub path: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct KeyRef {
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ConfigFrom {
    /// The config key to set to the Secret's text. Dots lead into nested objects.
    #[schemars(length(max = 253), pattern(r"^[^.]+(\.[^.]+)*$"))]
    pub key: String,
    pub secret_key_ref: KeyRef,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default)]
pub struct GrantsSpec {
    /// Other clusters, by the names under which the manifest requests them.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(max = 64), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub clusters: Vec<ClusterEntry>,
    /// Where HTTP requests, and connections to clusters, may go.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(max = 256))]
    pub network: Vec<NetworkEntry>,
    /// Where the plugin may open listeners.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(max = 16))]
    pub listen: Vec<ListenEntry>,
    /// Chart repositories. Each entry also grants the repositories below its path.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(max = 64))]
    pub charts: Vec<ChartEntry>,
    /// What the plugin's webhooks may be shown. The API server calls them only as its own configuration says.
    #[serde(skip_serializing_if = "is_default")]
    pub webhooks: WebhookGrants,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterEntry {
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// The key of a Secret that holds a kubeconfig with its credentials embedded.
    #[schemars(transform = default_key("kubeconfig"))]
    pub kubeconfig_secret: KeyRef,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default)]
#[schemars(transform = rule("has(self.url) != has(self.cidr)", "give either url or cidr"))]
#[schemars(transform = rule("!has(self.port) || has(self.cidr)", "port goes with cidr; a url holds its own"))]
pub struct NetworkEntry {
    /// An origin, such as `https://*.example.com`.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(max = 512))]
    pub url: Option<String>,
    /// A range of addresses, such as 203.0.113.0/24.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(max = 64))]
    pub cidr: Option<String>,
    /// The port at those addresses. By default any port is allowed.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(range(min = 1))]
    pub port: Option<u16>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct ListenEntry {
    /// An IP address of the host.
    #[schemars(length(max = 64))]
    pub bind: String,
    #[schemars(transform = rule("self.min <= self.max", "min must not be above max"))]
    pub ports: PortRange,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct ChartEntry {
    #[schemars(length(max = 512))]
    pub repo: String,
}

/// Adds a CEL rule to a schema.
fn rule(rule: &str, message: &str) -> impl FnMut(&mut Schema) {
    move |schema| {
        let rules = schema.ensure_object().entry("x-kubernetes-validations").or_insert(json!([]));
        rules.as_array_mut().expect("it is a list").push(json!({"rule": rule, "message": message}));
    }
}

/// Has the API server fill in the `key` of a [`KeyRef`].
fn default_key(key: &str) -> impl FnMut(&mut Schema) {
    move |schema| {
        schema.insert("required".into(), json!(["name"]));
        schema.ensure_object()["properties"]["key"][SERVER_DEFAULT_KEYWORD] = key.into();
    }
}

impl RoleRef {
    /// Whether it is a ClusterRole that is bound by a RoleBinding of the same name in each tenant's namespace.
    pub(crate) fn is_tenant_role(&self) -> bool {
        self.namespace.is_none() && self.name.ends_with(TENANT_ROLE_SUFFIX)
    }
}

impl Spec {
    /// Returns the namespaces that the plugin may touch. It fails if the selector is malformed.
    pub fn confinement(&self) -> Result<Confinement> {
        let selector = self.namespace_selector.as_ref().map(NamespaceSelector::parse).transpose()?;
        Ok(Confinement { names: self.namespaces.clone(), selector })
    }

    /// Whether the roles of one would be bound for the other. They follow from the account, the listed namespaces and
    /// whether there is a selector, but not from what that selects.
    pub fn has_bindings_of(&self, other: &Self) -> bool {
        (&self.service_account_name, &self.namespaces, self.namespace_selector.is_some())
            == (&other.service_account_name, &other.namespaces, other.namespace_selector.is_some())
    }
}

impl Recording {
    pub fn trace_policy(self) -> Option<TracePolicy> {
        match self {
            Self::None => None,
            Self::Failures => Some(TracePolicy::Failures),
            Self::All => Some(TracePolicy::All),
        }
    }
}

impl RolloutSpec {
    pub fn plan(&self) -> Result<RolloutPlan> {
        let interval = self.interval.as_deref().map(str::parse::<GoDuration>).transpose();
        let interval = interval.map_err(|problem| anyhow!("spec.rollout.interval: {problem}"))?;
        let defaults = RolloutPlan::default();
        Ok(RolloutPlan {
            namespaces: self.namespaces.clone(),
            steps: self.steps.clone(),
            interval: interval.map_or(defaults.interval, |interval| interval.0),
            rolls_back: self.rollback != Some(false),
            tolerated_failures: self.tolerated_failures,
            allowed_deletes: self.allow_deletes.clone(),
            ..defaults
        })
    }
}

impl ConfigFrom {
    /// Returns the entry of `config` that the key names, and creates the objects that lead to it.
    pub fn entry_in<'a>(&self, config: &'a mut Map<String, Value>) -> Result<serde_json::map::Entry<'a>> {
        let (parents, last) = self.key.rsplit_once('.').unwrap_or(("", &self.key));
        let parent = parents.split_terminator('.').try_fold(config, |object, name| {
            let child = object.entry(name).or_insert_with(|| Map::new().into()).as_object_mut();
            child.with_context(|| format!("cannot set the config's {:?}, as {name:?} is not an object", self.key))
        })?;
        Ok(parent.entry(last))
    }
}

impl NetworkEntry {
    /// Reads a value of `--allow-network`.
    pub fn from_flag(text: &str) -> Self {
        if text.contains("://") {
            return Self { url: Some(text.to_owned()), ..Self::default() };
        }
        let with_port = text.rsplit_once(':').and_then(|(cidr, port)| Some((cidr, port.parse().ok()?)));
        let (cidr, port) = with_port.map_or((text, None), |(cidr, port)| (cidr, Some(port)));
        Self { url: None, cidr: Some(cidr.to_owned()), port }
    }

    pub fn parse(&self) -> Result<NetworkGrant> {
        let port = self.port.map(|port| format!(":{port}")).unwrap_or_default();
        let text = self.url.clone().unwrap_or_else(|| self.cidr.clone().unwrap_or_default() + &port);
        Ok(text.parse()?)
    }
}

impl ListenEntry {
    pub fn parse(&self) -> Result<ListenGrant> {
        ListenGrant::new(&self.bind, self.ports).map_err(|problem| anyhow!(problem))
    }
}

impl ChartEntry {
    pub fn parse(&self) -> Result<ChartRepo> {
        Ok(self.repo.parse()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::crd;

    fn spec(fields: Value) -> Spec {
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn every_field_of_the_crd_is_read() {
        assert_eq!(json!(spec(crd::sample("spec"))), crd::sample("spec"));
    }

    #[test]
    fn a_flag_and_an_entry_grant_the_same() {
        for text in ["https://*.example.com", "203.0.113.0/24", "203.0.113.0/24:6443", "fd00::/8", "fd00::/8:443"] {
            assert_eq!(NetworkEntry::from_flag(text).parse().unwrap(), text.parse().unwrap());
        }
    }
}
