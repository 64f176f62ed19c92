//! `kubegraft run`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, value_parser};
use kubegraft_api::{
    interface::{ChartRepo, GoDuration, document},
    model::LabelSelector,
};
use kubegraft_informer::client::Client;
use kubegraft_runtime::{
    capabilities::{listen::ListenGrant, network::NetworkGrant},
    grants::{Confinement, Grants},
    plugin::{DEFAULT_HISTORY, RolloutPlan},
};
use kubegraft_telemetry::Readiness;
use tokio_util::sync::CancellationToken;

use super::{ClusterFlags, module::label, process::ProcessFlags};
use crate::local::{ConfigFiles, LocalPlugins, plugin_name};

#[derive(Args)]
pub(super) struct Run {
    /// The plugins, each named after its file. They act as the kubeconfig's user, within their manifests
    #[arg(value_name = "FILE.wasm", required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    home: ClusterFlags,
    /// Apply the CRDs that the plugins bring before running them, and register their webhooks if the API server is on
    /// loopback
    #[arg(long)]
    install_crds: bool,
    /// Let webhooks intercept these resources besides the plugins' own, such as pods or deployments.apps; * allows all
    #[arg(long, value_name = "RESOURCE[.GROUP],...", value_delimiter = ',', requires = "install_crds")]
    allow_webhook: Vec<String>,
    #[command(flatten)]
    plugins: PluginFlags,
    #[command(flatten)]
    rollout: RolloutFlags,
    #[command(flatten)]
    process: ProcessFlags,
}

/// What `spec.rollout` is to a Plugin.
#[derive(Args)]
#[command(next_help_heading = "Rollout of a changed module or config")]
struct RolloutFlags {
    /// Give it the keys of these namespaces first, one step for each
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = label)]
    rollout_namespaces: Vec<String>,
    /// Give it these percentages of the keys, one after another, before it gets all
    #[arg(long, value_name = "10,50", value_delimiter = ',', value_parser = value_parser!(u8).range(1..=100))]
    rollout_steps: Vec<u8>,
    /// The least time that a step lasts, and how long a rollback stays possible once it has all keys
    #[arg(long, value_name = "DURATION", default_value_t = GoDuration(RolloutPlan::default().interval))]
    rollout_interval: GoDuration,
    /// On how many keys it may fail where the old revision does not
    #[arg(long, value_name = "KEYS", default_value_t = 0)]
    tolerated_failures: usize,
    /// Let it delete objects of these kinds where the old revision would not; * allows all
    #[arg(long, value_name = "KIND[.GROUP],...", value_delimiter = ',')]
    allow_deletes: Vec<String>,
}

impl RolloutFlags {
    fn plan(self) -> RolloutPlan {
        RolloutPlan {
            namespaces: self.rollout_namespaces,
            steps: self.rollout_steps,
            interval: self.rollout_interval.0,
            tolerated_failures: self.tolerated_failures,
            allowed_deletes: self.allow_deletes,
            ..RolloutPlan::default()
        }
    }
}

impl Run {
    pub async fn execute(self) -> Result<()> {
        let stop = self.process.begin()?;
        let prepare = async {
            let plugins = LocalPlugins {
                install_crds: self.install_crds,
                allowed_webhooks: self.allow_webhook.into_iter().collect(),
                plan: Some(self.rollout.plan()),
                ..self.plugins.resolve(self.files).await?
            };
            anyhow::Ok((plugins, self.home.connect().await?))
        };
        let Some((plugins, home)) = stop.run_until_cancelled(prepare).await.transpose()? else { return Ok(()) };
        run_plugins(plugins, home, &self.process, &stop).await
    }
}

pub(super) async fn run_plugins(
    plugins: LocalPlugins,
    home: Client,
    process: &ProcessFlags,
    stop: &CancellationToken,
) -> Result<()> {
    let connect = process.host(home, DEFAULT_HISTORY, Readiness::new(true.into()));
    let Some(host) = stop.run_until_cancelled(connect).await else { return Ok(()) };
    plugins.run(host?, stop.cancelled(), process.grace()).await
}

/// What local plugins are given.
#[derive(Args)]
#[command(next_help_heading = "Config and grants")]
pub(super) struct PluginFlags {
    /// A config in YAML or JSON: FILE for all plugins, or NAME=FILE for one. A change to it is swapped in
    #[arg(long, value_name = "[NAME=]FILE")]
    config: Vec<String>,
    #[command(flatten)]
    external: ExternalGrantFlags,
    /// Grant ports to listen on, and the address that they are bound to, such as 127.0.0.1:20000-24000
    #[arg(long, value_name = "ADDR:MIN-MAX")]
    allow_listen: Vec<ListenGrant>,
    /// Grant a chart repository, and those below its path: https://... or oci://...
    #[arg(long, value_name = "URL")]
    allow_chart: Vec<ChartRepo>,
    /// The helm to install charts with [default: helm on PATH]
    #[arg(long, value_name = "FILE", env = "KUBEGRAFT_HELM")]
    helm: Option<PathBuf>,
}

/// The grants that say where a plugin may read, and so matter to a dry run too.
#[derive(Args)]
pub(super) struct ExternalGrantFlags {
    /// Confine plugins to these namespaces of the home cluster
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = label)]
    namespaces: Vec<String>,
    /// Confine plugins to the namespaces with these labels, such as tenant=true
    #[arg(long, value_name = "LABELS")]
    namespace_selector: Option<LabelSelector>,
    /// Grant another cluster to the plugins that request it by this name
    #[arg(long, value_name = "NAME=KUBECONFIG", value_parser = named_file)]
    cluster: Vec<(String, PathBuf)>,
    /// Grant an origin, such as https://*.example.com, or addresses, such as 203.0.113.0/24:6443
    #[arg(long, value_name = "URL|CIDR[:PORT]")]
    allow_network: Vec<NetworkGrant>,
}

impl ExternalGrantFlags {
    pub async fn grants(&self) -> Result<Grants> {
        let mut grants = Grants::default();
        let names = (!self.namespaces.is_empty()).then(|| self.namespaces.iter().cloned().collect());
        grants.confinement = Confinement { names, selector: self.namespace_selector.clone() };
        grants.network = self.allow_network.clone();
        for (name, kubeconfig) in &self.cluster {
            let client =
                Client::from_kubeconfig(Some(kubeconfig), None).await.with_context(|| format!("--cluster {name}"))?;
            ensure!(
                grants.clusters.insert(name.clone(), client).is_none(),
                "--cluster {name} is given twice; keep one"
            );
        }
        Ok(grants)
    }
}

pub(super) fn named_file(text: &str) -> Result<(String, PathBuf), &'static str> {
    let parts = text.split_once('=').filter(|(name, file)| !name.is_empty() && !file.is_empty());
    parts.map(|(name, file)| (name.to_owned(), file.into())).ok_or("write NAME=FILE")
}

impl PluginFlags {
    pub async fn resolve(&self, files: Vec<PathBuf>) -> Result<LocalPlugins> {
        let configs = self.config_files(&files)?;
        let mut grants = self.external.grants().await?;
        grants.listen = self.allow_listen.clone();
        grants.charts = self.allow_chart.clone();
        grants.helm = self.helm.clone();
        Ok(LocalPlugins::new(files, configs, grants))
    }

    fn config_files(&self, plugins: &[PathBuf]) -> Result<ConfigFiles> {
        let names: Vec<String> = plugins.iter().map(|file| plugin_name(file)).collect();
        let names: Vec<&str> = names.iter().map(String::as_str).collect();
        let mut files = ConfigFiles::default();
        for argument in &self.config {
            let earlier = match named_file(argument).ok().filter(|_| !Path::new(argument).exists()) {
                Some((name, file)) if names.contains(&name.as_str()) => files.own.insert(name, file),
                Some((name, _)) => {
                    bail!("--config names the unknown plugin `{name}`{}", document::suggest(&name, &names))
                }
                None => files.shared.replace(argument.into()),
            };
            ensure!(
                earlier.is_none(),
                "--config {argument} is a second config for the same plugins; merge the files, or write NAME=FILE"
            );
        }
        Ok(files)
    }
}
