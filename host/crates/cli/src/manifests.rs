//! `kubegraft manifests`.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use kubegraft_api::{
    interface::{ByteSize, document},
    model::printable,
};
use kubegraft_common::file::read_at_most;
use kubegraft_informer::client::Client;
use kubegraft_oci::Reference;
use kubegraft_operator::{
    ConfigFrom, KeyRef, NamespaceSelector, Spec, is_label,
    manifests::{Delivery, Installation, PluginOptions, SpecPatch},
};
use kubegraft_runtime::capabilities::{listen::ListenGrant, network::NetworkGrant};
use kubegraft_telemetry::{LogFormat, init_logging};
use serde_json::{Map, Value, map::Entry};

use super::{
    HOST_NAMESPACE, SandboxFlags,
    module::{self, LoadedModule, RegistryFlags, default_name, label},
    print,
};
use crate::local::read_config;

/// About as much as the API server stores of an object.
const MAX_SPEC: ByteSize = ByteSize(2 << 20);

#[derive(Args)]
pub(super) struct Manifests {
    /// The plugin: a file, or an OCI reference
    #[arg(value_name = "FILE.wasm|REFERENCE")]
    module: String,
    /// Its config, in YAML or JSON
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Take a config key from a Secret. A value that --config gives it is not printed
    #[arg(long, value_name = "CONFIG_KEY=SECRET/KEY", value_parser = config_from)]
    config_from: Vec<ConfigFrom>,
    /// The host's namespace
    #[arg(long, short, visible_alias = "host-namespace", default_value = HOST_NAMESPACE, value_parser = label)]
    namespace: String,
    /// The name of the host's Deployment and ServiceAccount, which a plugin with webhooks needs
    #[arg(long, value_name = "NAME", default_value = "kubegraft", value_parser = label)]
    host_name: String,
    /// What to call the Plugin and its account [default: the name that the module gives]
    #[arg(long, value_parser = label)]
    name: Option<String>,
    /// Have the host pull the module from here, instead of a ConfigMap
    #[arg(long, value_name = "REF", conflicts_with = "path")]
    oci: Option<String>,
    /// Have the host pull it with this Secret, of type kubernetes.io/dockerconfigjson
    #[arg(long, value_name = "NAME", conflicts_with = "path")]
    pull_secret: Option<String>,
    /// Have the host read the module from here in its --plugin-dir, instead of a ConfigMap
    #[arg(long)]
    path: Option<String>,
    /// Confine the plugin to these namespaces, with Roles there
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = label)]
    namespaces: Vec<String>,
    /// Confine the plugin to the namespaces with these labels, such as tenant=true. Its roles are cluster-wide
    #[arg(long, value_name = "LABELS")]
    namespace_selector: Option<NamespaceSelector>,
    /// With a selector, leave its rights in a ClusterRole for you to bind in each tenant's namespace
    #[arg(long)]
    bind_per_namespace: bool,
    /// Grant an origin or addresses besides those that the plugin requests
    #[arg(long, value_name = "URL|CIDR[:PORT]", value_parser = |text: &str| text.parse::<NetworkGrant>().map(|_| text.to_owned()))]
    allow_network: Vec<String>,
    /// Grant these ports, at this address [default: those that the plugin requests, at 127.0.0.1]
    #[arg(long, value_name = "ADDR:MIN-MAX")]
    allow_listen: Vec<ListenGrant>,
    /// Merge this YAML or JSON into the Plugin's spec, as a JSON merge patch
    #[arg(long, value_name = "FILE")]
    spec: Option<PathBuf>,
    /// Set a field of the Plugin's spec, after --spec: mode=DryRun, or 'rollout.steps=[10,50]'. The value is YAML, and
    /// null removes the field
    #[arg(long, value_name = "PATH=VALUE")]
    set: Vec<SpecPatch>,
    /// Give the Plugin a label, such as one that a host's --selector asks for
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = plugin_label)]
    labels: Vec<(String, String)>,
    /// Give the Plugin an annotation
    #[arg(long = "annotation", value_name = "KEY=VALUE", value_parser = annotation)]
    annotations: Vec<(String, String)>,
    /// Leave out the CRDs, for a cluster that has them
    #[arg(long)]
    skip_crds: bool,
    /// Print only the account and RBAC that the plugin needs in another cluster
    #[arg(long, value_name = "NAME")]
    for_cluster: Option<String>,
    /// Ask this cluster for the plurals and scopes of kinds, and for the host's account. Without it, no cluster is
    /// contacted
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use [default: the current one]
    #[arg(long, value_name = "NAME", requires = "kubeconfig")]
    context: Option<String>,
    #[command(flatten)]
    registry: RegistryFlags,
    #[command(flatten)]
    sandbox: SandboxFlags,
}

fn config_from(text: &str) -> Result<ConfigFrom, &'static str> {
    let parse = || {
        let (config_key, (name, key)) =
            text.split_once('=').and_then(|(to, from)| Some((to, from.split_once('/')?)))?;
        let secret_key_ref = KeyRef { name: name.to_owned(), key: key.to_owned() };
        let is_whole = config_key.split('.').chain([name, key]).all(|part| !part.is_empty());
        is_whole.then(|| ConfigFrom { key: config_key.to_owned(), secret_key_ref })
    };
    parse().ok_or("write CONFIG_KEY=SECRET/KEY")
}

fn plugin_label(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, value)| is_label(key, value));
    let pair = pair.ok_or("write KEY=VALUE, each with up to 63 letters and digits, and `-`, `_` or `.` between them");
    pair.map(|(key, value)| (key.to_owned(), value.to_owned()))
}

fn annotation(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| is_label(key, "any"));
    let pair = pair.ok_or("write KEY=VALUE, with a key such as example.com/owner");
    pair.map(|(key, value)| (key.to_owned(), value.to_owned()))
}

impl Manifests {
    pub async fn execute(self) -> Result<()> {
        init_logging(LogFormat::Text, tracing::Level::WARN);
        let patches = self.patches().await?;
        let loaded = module::load(&self.sandbox.start(1)?, &self.module, &self.registry).await?;
        let module = loaded.module.clone();
        let name = self.name.clone().map_or_else(|| default_name(&module.info().name), Ok)?;
        let inputs = self.inputs(&name, &patches).await?;
        let (whole_config, public_config) = configs(&inputs)?;
        let manifest = module.describe(&whole_config.into(), &self.namespace).await;
        let manifest = manifest.with_context(|| format!("cannot tell what {} asks for", self.module))?;
        let mut installation = Installation {
            name: &name,
            namespace: &self.namespace,
            account: &inputs.service_account_name,
            host_name: &self.host_name,
            info: module.info(),
            manifest: &manifest,
            confinement: inputs.confinement()?,
            binds_per_namespace: self.bind_per_namespace,
            notes: Vec::new(),
        };

        let client = match &self.kubeconfig {
            Some(path) => Some(Client::from_kubeconfig(Some(path), self.context.as_deref()).await?),
            None => None,
        };
        let mut objects = installation.account(self.for_cluster.as_deref(), client.as_ref()).await?;
        if let Some(cluster) = &self.for_cluster {
            let known: Vec<&str> = manifest.capabilities.clusters.iter().map(String::as_str).collect();
            ensure!(
                known.contains(&&**cluster),
                "it requests no cluster `{cluster}`{}",
                document::suggest(cluster, &known)
            );
        } else {
            let options = PluginOptions {
                delivery: self.delivery(loaded).await?,
                digest: module.digest(),
                config: public_config,
                config_from: inputs.config_from.clone(),
                namespace_selector: inputs.namespace_selector.clone(),
                network: &self.allow_network,
                listen: &self.allow_listen,
                patches: &patches,
                labels: self.labels.iter().cloned().collect(),
                annotations: self.annotations.iter().cloned().collect(),
            };
            let plugin = installation.plugin(options, &objects)?;
            for conversion in manifest.conversions.iter().filter(|_| self.skip_crds) {
                installation.notes.push(format!(
                    "it converts {conversion} only if that CRD has the spec.conversion which is printed without --skip-crds"
                ));
            }
            let crds = if self.skip_crds { Vec::new() } else { installation.crds() };
            objects = crds.into_iter().chain(objects).chain(plugin).collect();
        }

        let yaml: String = objects.iter().map(|object| format!("---\n{}", document::to_yaml(object))).collect();
        installation.notes.iter().for_each(|note| eprintln!("note: {}", printable(note)));
        Ok(print(&yaml)?)
    }

    async fn patches(&self) -> Result<Vec<SpecPatch>> {
        let mut patches = self.set.clone();
        if let Some(path) = &self.spec {
            let read = async { SpecPatch::from_yaml(&read_at_most(path, MAX_SPEC).await?) };
            patches.insert(0, read.await.with_context(|| format!("cannot use --spec {}", path.display()))?);
        }
        Ok(patches)
    }

    /// The fields of the spec that the plugin's manifest and RBAC follow from.
    async fn inputs(&self, name: &str, patches: &[SpecPatch]) -> Result<Spec> {
        let given = Spec {
            service_account_name: name.to_owned(),
            namespaces: (!self.namespaces.is_empty()).then(|| self.namespaces.iter().cloned().collect()),
            namespace_selector: self.namespace_selector.clone(),
            config: read_config(self.config.as_deref()).await?,
            config_from: self.config_from.clone(),
            ..Spec::default()
        };
        let inputs = SpecPatch::apply_to_inputs(patches, &given)?;
        // A patch replaces a list, which here would widen the plugin's rights or print a secret.
        ensure!(
            given.namespaces.is_none() || given.namespaces == inputs.namespaces,
            "--set or --spec would replace what --namespaces says; give the namespaces in one place"
        );
        ensure!(
            given.namespace_selector.is_none() || given.namespace_selector == inputs.namespace_selector,
            "--set or --spec would change what --namespace-selector says; give the selector in one place"
        );
        ensure!(
            !self.bind_per_namespace || (inputs.namespace_selector.is_some() && inputs.namespaces.is_none()),
            "--bind-per-namespace needs --namespace-selector and no --namespaces, which get Roles of their own"
        );
        ensure!(
            given.config_from.iter().all(|entry| inputs.config_from.contains(entry)),
            "--set or --spec would replace what --config-from says; give all Secrets in one place"
        );
        for namespace in inputs.namespaces.iter().flatten() {
            label(namespace).map_err(|fix| anyhow!("spec.namespaces has {namespace:?}; {fix}"))?;
        }
        Ok(inputs)
    }

    async fn delivery(&self, loaded: LoadedModule) -> Result<Delivery> {
        let given = self.oci.as_deref().map(str::parse::<Reference>).transpose().context("--oci")?;
        Ok(match (&self.path, given.or(loaded.reference)) {
            (Some(path), _) => Delivery::File(path.clone()),
            (None, Some(reference)) => {
                let plain_http = self.registry.plain_http;
                let ca_bundle = self.registry.ca_bundle().await?;
                let pull_secret = self.pull_secret.clone();
                Delivery::Oci { reference: reference.to_string(), pull_secret, plain_http, ca_bundle }
            }
            (None, None) => {
                ensure!(self.pull_secret.is_none(), "--pull-secret is for a registry; name one with --oci REF");
                Delivery::ConfigMap(loaded.bytes)
            }
        })
    }
}

/// The config to describe the plugin with, and the same without what comes from Secrets.
fn configs(inputs: &Spec) -> Result<(Map<String, Value>, Map<String, Value>)> {
    let (mut whole, mut public) = (inputs.config.clone(), inputs.config.clone());
    for entry in &inputs.config_from {
        entry.entry_in(&mut whole)?.or_insert("placeholder".into());
        if let Entry::Occupied(secret) = entry.entry_in(&mut public)? {
            secret.remove();
        }
    }
    Ok((whole, public))
}
