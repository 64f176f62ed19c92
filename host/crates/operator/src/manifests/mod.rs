//! The objects that install a plugin, for an administrator to review and apply.

mod account;
mod catalog;
pub(crate) mod metadata;
mod patch;
pub(crate) mod rbac;
pub(crate) mod webhooks;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use kubegraft_api::interface::{ByteSize, Info, Listen, Manifest, Rule, Verb};
use kubegraft_informer::client::Client;
use kubegraft_runtime::{
    capabilities::listen::ListenGrant,
    grants::{Catalog, Confinement, LimitGrants, RbacRight, WebhookGrants},
};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use self::metadata::{CLUSTER_ANNOTATION, HOST_NAMESPACE_LABEL, PLUGIN_LABEL};
pub use self::{metadata::MODULE_LABEL, patch::SpecPatch};
use super::{
    ConfigFrom, NamespaceSelector, crd,
    modules::zip,
    spec::{
        ChartEntry, ClusterEntry, FileSource, GrantsSpec, KeyRef, ListenEntry, Mode, NetworkEntry, OciSource, Source,
        Spec,
    },
};

const MAX_CONFIG_MAP: ByteSize = ByteSize(1 << 20);
const MODULE_KEY: &str = "plugin.wasm";
/// As many as `spec.roles` holds.
const MAX_ROLES: usize = 256;
const SHORT_HASH_BYTES: usize = 5;

/// Where the host is to find the module.
pub enum Delivery {
    ConfigMap(Vec<u8>),
    Oci { reference: String, pull_secret: Option<String>, plain_http: bool, ca_bundle: Option<String> },
    File(String),
}

/// What the administrator has chosen for the Plugin.
pub struct PluginOptions<'a> {
    pub delivery: Delivery,
    /// The module's digest.
    pub digest: &'a str,
    pub config: Map<String, Value>,
    pub config_from: Vec<ConfigFrom>,
    /// The selector of [`Installation::confinement`], as it was written.
    pub namespace_selector: Option<NamespaceSelector>,
    /// Values of `--allow-network`, to grant besides all that the plugin requests.
    pub network: &'a [String],
    /// Where it may listen. Without any, that is on loopback.
    pub listen: &'a [ListenGrant],
    pub patches: &'a [SpecPatch],
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

/// One plugin's installation.
pub struct Installation<'a> {
    pub name: &'a str,
    pub namespace: &'a str,
    /// The ServiceAccount. One that is not called like the Plugin is the administrator's own, and is not printed.
    pub account: &'a str,
    /// The name of the host's ServiceAccount, which also begins that of its Service for webhooks.
    pub host_name: &'a str,
    pub info: &'a Info,
    pub manifest: &'a Manifest,
    pub confinement: Confinement,
    /// Whether the rights in the selected namespaces go into a tenant role, and are not bound cluster-wide.
    pub binds_per_namespace: bool,
    /// What the administrator should know about the objects that have been made so far.
    pub notes: Vec<String>,
}

impl Installation<'_> {
    pub fn crds(&mut self) -> Vec<Value> {
        let mut crds = self.crds_with_conversions();
        for crd in &mut crds {
            metadata::label_crd(crd, &self.info.name);
            metadata::annotate(crd, crd::annotations_against_pruning());
            self.check_size(crd);
        }
        crds
    }

    /// Returns the plugin's ServiceAccount and RBAC in the home cluster, or in a named one. `client` is asked for the
    /// plurals and scopes there.
    pub async fn account(&mut self, cluster: Option<&str>, client: Option<&Client>) -> Result<Vec<Value>> {
        self.confinement.check(self.manifest)?;
        self.confinement.check_conversions(self.manifest)?;
        self.notes.extend(account::check(self.account, self.namespace, client.filter(|_| cluster.is_none())).await?);
        let rules: Vec<_> = self.manifest.rules.iter().filter(|rule| rule.cluster.as_deref() == cluster).collect();
        let mut catalog = match client {
            Some(client) => Catalog::discover(client, &rules, true).await?,
            None => Catalog::default(),
        };
        for guess in catalog::complete(&mut catalog, self.info, &rules) {
            self.notes.push(format!(
                "{} is taken to be namespaced, with the plural {}.{}; --kubeconfig asks a cluster that serves it",
                guess.kind, guess.plural, guess.group
            ));
        }
        let for_host = [self.rules_for_warnings(&catalog), self.rules_to_end_conversions()].concat();
        let rules: Vec<_> = rules.into_iter().chain(for_host.iter().filter(|_| cluster.is_none())).collect();
        let mut rights = catalog.rights(&rules, &self.confinement)?;

        let unconfined = catalog.rights(&rules, &Confinement::default())?;
        let is_cluster_scoped = |group, plural| catalog.by_plural(group, plural).is_some_and(|it| !it.is_namespaced);
        let withheld =
            unconfined.difference(&rights).filter(|right| is_cluster_scoped(&right.group, right.access().plural));
        let withheld: BTreeSet<_> = withheld.map(|right| right.resource.as_str()).collect();
        if !withheld.is_empty() {
            let resources = Vec::from_iter(withheld).join(", ");
            self.notes.push(format!("confined, it cannot change {resources}, as its manifest would"));
        }
        let mut tenant_role = None;
        if cluster.is_none() && self.confinement.selector.is_some() {
            if self.binds_per_namespace {
                tenant_role = Some(self.split_off_tenant_role(&mut rights, &catalog));
            } else if self.confinement.names.is_none() {
                self.notes.push(
                    "its account gets its rights in every namespace, and the host confines it to the selected ones; \
                     with --bind-per-namespace, it has them only where you bind them"
                        .into(),
                );
            }
            rights.extend(rbac::rights_to_select());
        }
        Ok(self.account_with(&rights, tenant_role, cluster))
    }

    /// Moves the rights that hold in every namespace to a role of their own, and returns that.
    fn split_off_tenant_role(&mut self, rights: &mut BTreeSet<RbacRight>, catalog: &Catalog) -> Value {
        let is_for_tenants = |right: &RbacRight| {
            right.namespace.is_none()
                && catalog.by_plural(&right.group, right.access().plural).is_none_or(|known| known.is_namespaced)
        };
        let moved: Vec<_> = rights.iter().filter(|right| is_for_tenants(right)).cloned().collect();
        rights.retain(|right| !is_for_tenants(right));
        let name = rbac::tenant_role_name(self.namespace, self.name);
        if !self.manifest.finalizers.is_empty() {
            rights.extend(rbac::rights_to_hold_tenant_role(&name));
        }
        self.notes.push(format!(
            "bind its rights for each tenant, under this very name: kubectl create rolebinding {name} \
             --clusterrole {name} --serviceaccount {}:{} --namespace TENANT",
            self.namespace, self.account
        ));
        rbac::tenant_role(&name, &moved)
    }

    fn account_with(
        &mut self,
        rights: &BTreeSet<RbacRight>,
        tenant_role: Option<Value>,
        cluster: Option<&str>,
    ) -> Vec<Value> {
        let (namespace, plugin, account) = (self.namespace, self.name, self.account);
        let has_finalizers = !self.manifest.finalizers.is_empty();
        let mut objects = rbac::objects(&rbac::Subject { namespace, plugin, account, cluster, has_finalizers }, rights);
        objects.extend(tenant_role);
        objects.iter_mut().for_each(metadata::keep_across_upgrades);
        if account == plugin {
            let metadata = json!({"name": account, "namespace": namespace});
            objects.insert(0, json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}));
        } else {
            self.notes.push(format!("the ServiceAccount {namespace}/{account} is yours to create"));
        }
        for object in &mut objects {
            metadata::label(object, namespace, plugin);
            if let Some(cluster) = cluster {
                metadata::annotate(object, json!({CLUSTER_ANNOTATION: cluster}));
            }
        }
        let prune = format!("`kubegraft prune {plugin} -n {namespace}`");
        self.notes.push(match (cluster, self.confinement.names.is_some() || self.binds_per_namespace) {
            (Some(_), _) => format!(
                "the roles of earlier versions stay in that cluster, labelled {PLUGIN_LABEL}={plugin}; \
                 delete them once the rollout is complete"
            ),
            (None, true) => format!(
                "if it was installed before, its account keeps the earlier roles, in all their namespaces, until {prune}"
            ),
            (None, false) => format!("the roles and modules of earlier versions stay until {prune}"),
        });
        objects
    }

    /// The host reports an object that keeps failing in an Event, as the plugin's account.
    fn rules_for_warnings(&self, catalog: &Catalog) -> Vec<Rule> {
        let primaries =
            self.manifest.controllers.iter().map(|it| &it.primary).filter(|it| it.cluster.is_none() && !it.is_none());
        let namespaces = primaries.map(|primary| match catalog.by_kind(primary.kind().group(), &primary.kind) {
            Some(listing) if !listing.is_namespaced => Some("default".to_owned()),
            _ => primary.namespace.clone(),
        });
        let is_allowed = |namespace: &Option<String>| {
            self.confinement.within(None).zip(namespace.as_ref()).is_none_or(|(allowed, it)| allowed.contains(it))
        };
        let rule = |namespace| {
            let mut rule = Rule::default();
            rule.namespace = namespace;
            rule.api_groups = vec!["events.k8s.io".into()];
            rule.resources = vec!["events".into()];
            rule.verbs = vec![Verb::Create, Verb::Patch];
            rule
        };
        namespaces.filter(is_allowed).map(rule).collect()
    }

    /// Returns the Plugin, after what its webhooks need and any ConfigMap that holds its module. It is granted all that
    /// it requests, and lists the roles among `rbac`.
    pub fn plugin(&mut self, options: PluginOptions, rbac: &[Value]) -> Result<Vec<Value>> {
        let mut source = Source { digest: Some(options.digest.to_owned()), ..Source::default() };
        let mut stored = None;
        match options.delivery {
            Delivery::ConfigMap(module) => {
                // Each module has its own ConfigMap, so that an upgrade does not overwrite the last good revision.
                let key = KeyRef { name: format!("{}-{}", self.name, short_hash(&module)), key: MODULE_KEY.to_owned() };
                source.config_map = Some(key.clone());
                stored = Some((key, module));
            }
            Delivery::Oci { reference, pull_secret, plain_http, ca_bundle } => {
                source.oci = Some(OciSource { reference, pull_secret, plain_http, ca_bundle, public_keys: Vec::new() });
            }
            Delivery::File(path) => source.file = Some(FileSource { path }),
        }
        let spec = Spec {
            source,
            service_account_name: self.account.to_owned(),
            namespaces: self.confinement.names.clone(),
            namespace_selector: options.namespace_selector,
            config: options.config,
            config_from: options.config_from,
            grants: self.grants(options.network, options.listen),
            limits: serde_json::from_value(json!(LimitGrants::asked_by(self.manifest)))?,
            ..Spec::default()
        };
        let mut spec = SpecPatch::apply_to_others(options.patches, &spec)?;
        // A patch can only add roles, because one that is printed and not listed would be pruned.
        let printed = rbac::role_refs(rbac);
        spec.roles.retain(|role| !printed.contains(role));
        spec.roles.splice(0..0, printed);
        ensure!(
            spec.roles.len() <= MAX_ROLES,
            "it needs {} roles, and a Plugin lists at most {MAX_ROLES}; give it rights in fewer namespaces, or in all",
            spec.roles.len()
        );

        let mut objects = self.webhooks(&spec.grants.webhooks, spec.mode == Mode::DryRun);
        if let Some((key, module)) = stored.filter(|(key, _)| spec.source.config_map.as_ref() == Some(key)) {
            let mut map = json!({
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"name": key.name, "namespace": self.namespace},
                "immutable": true,
                "binaryData": {MODULE_KEY: compress(&module)?},
            });
            metadata::keep_across_upgrades(&mut map);
            objects.push(map);
        }
        for own in [PLUGIN_LABEL, HOST_NAMESPACE_LABEL] {
            ensure!(!options.labels.contains_key(own), "the label {own} follows from --name and --namespace");
        }
        let head = json!({"name": self.name, "namespace": self.namespace, "labels": options.labels});
        let mut plugin = json!({"apiVersion": crd::API_VERSION, "kind": "Plugin", "metadata": head, "spec": spec});
        if !options.annotations.is_empty() {
            metadata::annotate(&mut plugin, json!(options.annotations));
        }
        objects.push(plugin);
        for object in &mut objects {
            metadata::label(object, self.namespace, self.name);
            self.check_size(object);
        }
        Ok(objects)
    }

    fn check_size(&mut self, object: &mut Value) {
        if metadata::require_server_side_if_large(object) {
            let [kind, name] = [&object["kind"], &object["metadata"]["name"]].map(|it| it.as_str().unwrap_or_default());
            self.notes.push(format!(
                "use `kubectl apply --server-side`: the {kind} {name} is too large for client-side apply"
            ));
        }
    }

    fn grants(&mut self, network: &[String], listen: &[ListenGrant]) -> GrantsSpec {
        let requested = &self.manifest.capabilities;
        let cluster = |name: &String| {
            let secret = format!("{}-{}", self.name, name.replace('_', "-"));
            let kubeconfig_secret = KeyRef { name: secret, key: "kubeconfig".to_owned() };
            ClusterEntry { name: name.clone(), kubeconfig_secret }
        };
        let clusters: Vec<_> = requested.clusters.iter().map(cluster).collect();
        for ClusterEntry { name, kubeconfig_secret: KeyRef { name: secret, key } } in &clusters {
            self.notes.push(format!(
                "put a kubeconfig for the cluster {name} in the key {key} of the Secret {secret}; \
                 --for-cluster {name} prints the account that it needs there"
            ));
        }
        if requested.connect && network.is_empty() {
            self.notes.push("it connects to other clusters; grant their addresses with --allow-network".into());
        }
        let entry = |grant: &ListenGrant| ListenEntry { bind: grant.bind.to_string(), ports: grant.ports };
        let mut listen: Vec<_> = listen.iter().map(entry).collect();
        if let Some(Listen { ports, .. }) = requested.listen.clone().filter(|_| listen.is_empty()) {
            listen.push(ListenEntry { bind: "127.0.0.1".to_owned(), ports });
            self.notes.push(format!(
                "only the host's own pod can reach its listeners; --allow-listen 0.0.0.0:{ports} opens them to others"
            ));
        }
        let origins = requested.network.iter().map(ToString::to_string).chain(network.iter().cloned());
        GrantsSpec {
            clusters,
            network: origins.map(|text| NetworkEntry::from_flag(&text)).collect(),
            listen,
            charts: requested.charts.iter().map(|repo| ChartEntry { repo: repo.to_string() }).collect(),
            webhooks: WebhookGrants::asked_by(self.manifest, self.info),
        }
    }
}

fn compress(module: &[u8]) -> Result<String> {
    let zipped = zip(module, Compression::best());
    ensure!(
        zipped.len() as u64 <= MAX_CONFIG_MAP.0,
        "gzipped, the module is {} bytes, and a ConfigMap holds {MAX_CONFIG_MAP}; \
         push it and pass --oci REF, or put it in the host's --plugin-dir and pass --path PATH",
        zipped.len()
    );
    Ok(BASE64_STANDARD.encode(zipped))
}

/// Ends the name of an object that belongs to a revision.
fn short_hash(contents: impl AsRef<[u8]>) -> String {
    hex::encode(&Sha256::digest(contents)[..SHORT_HASH_BYTES])
}

pub(crate) fn is_short_hash(text: &str) -> bool {
    hex::decode(text).is_ok_and(|bytes| bytes.len() == SHORT_HASH_BYTES)
}
