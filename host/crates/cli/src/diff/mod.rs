//! `kubegraft diff`.

pub(crate) mod crd;
mod report;
mod rights;
pub(crate) mod running;

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use clap::Args;
use futures::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use kubegraft_api::interface::Manifest;
use kubegraft_operator::running::Running;
use kubegraft_runtime::{
    grants::Grants,
    plugin::{Host, Preview, Revision, WebhookPreview},
};
use kubegraft_sandbox::Module;
use kubegraft_telemetry::{LogFormat, init_logging};
use serde_json::{Map, Value};

use self::{
    report::Report,
    rights::RightsDifference,
    running::{ConfigSecrets, load_running},
};
use super::{
    ClusterFlags, HOST_NAMESPACE, Output, SandboxFlags,
    module::{RegistryFlags, default_name, load},
    run::ExternalGrantFlags,
};
use crate::local::read_config;

const AT_ONCE: usize = 8;
/// Progress is a bar on a terminal, and a line this often in a log.
const LINE_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Args)]
#[command(after_help = "Exits with 0 if nothing differs, 1 if something does, and 2 if it could not tell.")]
pub(super) struct Diff {
    /// The old and the new plugin, or one plugin to compare with the cluster: files, or REGISTRY/NAME:TAG
    #[arg(value_name = "FILE.wasm|REFERENCE", required_unless_present = "running", num_args = 1..=2)]
    plugins: Vec<String>,
    /// Take the old plugin, with its config, name, namespaces and clusters, from what this Plugin runs
    #[arg(long, value_name = "PLUGIN", conflicts_with_all = ["old_config", "name", "namespaces", "namespace_selector"])]
    running: Option<String>,
    /// The config, in YAML or JSON. With --running, it is the new spec.config
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The old plugin's config [default: the same]
    #[arg(long, value_name = "FILE")]
    old_config: Option<PathBuf>,
    /// The name that it runs under, which is its field manager [default: the one that the module gives]
    #[arg(long)]
    name: Option<String>,
    /// Reconcile only the objects of this namespace [default: all]
    #[arg(long, short)]
    namespace: Option<String>,
    /// The host's namespace, which it runs in
    #[arg(long, value_name = "NAMESPACE", default_value = HOST_NAMESPACE)]
    host_namespace: String,
    /// Show Secret data and credentials
    #[arg(long)]
    show_secrets: bool,
    /// How to print it
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: Output,
    #[command(flatten)]
    home: ClusterFlags,
    #[command(flatten)]
    external: ExternalGrantFlags,
    #[command(flatten)]
    sandbox: SandboxFlags,
    #[command(flatten)]
    registry: RegistryFlags,
}

/// The old or the new plugin.
struct Side {
    /// What an error calls it.
    title: String,
    module: Module,
    config: Value,
    manifest: Manifest,
}

impl Diff {
    /// Returns whether anything differs.
    pub async fn execute(self) -> Result<bool> {
        init_logging(LogFormat::Text, tracing::Level::WARN);
        match (&self.running, self.plugins.len()) {
            (None, 1) if self.old_config.is_some() => bail!("--old-config needs an old plugin; give the file twice"),
            (Some(_), 0) if self.config.is_none() => bail!("--running needs a new plugin, or a new --config"),
            (Some(_), 2) => bail!("--running is the old plugin; give only the new one"),
            _ => {}
        }
        let sandbox = self.sandbox.start(2 * AT_ONCE as u32)?;
        let mut modules = Vec::new();
        for plugin in &self.plugins {
            modules.push((plugin.clone(), load(&sandbox, plugin, &self.registry).await?.module));
        }
        let home = self.home.connect().await?;
        home.version().await?;
        let mut running = None;
        if let Some(name) = &self.running {
            let plugin = Running::get(&home, &self.host_namespace, name).await?;
            modules.insert(0, (format!("the Plugin {name}"), load_running(&sandbox, &plugin, &self.registry).await?));
            if self.plugins.is_empty() {
                modules.push((format!("the Plugin {name} with the new config"), modules[0].1.clone()));
            }
            running = Some(plugin);
        }
        let secrets = ConfigSecrets::of(running.as_ref().filter(|_| !self.show_secrets));
        let host = Host::new(home, sandbox);
        secrets.hide_during(self.compare(&host, modules, running.as_ref(), &secrets)).await
    }

    /// `modules` has any old one and then the new one, each with its title.
    async fn compare(
        &self,
        host: &Host,
        mut modules: Vec<(String, Module)>,
        running: Option<&Running>,
        secrets: &ConfigSecrets,
    ) -> Result<bool> {
        let module = modules.pop().context("give a plugin")?;
        let config = read_given(self.config.as_deref()).await?;
        let old = match modules.pop() {
            Some(module) => {
                let own = read_given(self.old_config.as_deref()).await?;
                let config = own.or_else(|| config.clone().filter(|_| running.is_none()));
                Some(self.describe(module, config, running).await?)
            }
            None => None,
        };
        let new = self.describe(module, config, running).await?;

        // These come first, so that they are shown even if a revision cannot run.
        let mut report = Report::new(self.output, old.is_some());
        let info = new.module.info();
        report.add_crds(crd::compare(host.home(), old.as_ref().map(|old| old.module.info()), info).await?)?;
        if let Some(old) = &old {
            let mut rights = RightsDifference::between(&old.manifest, &new.manifest);
            secrets.hide_in(&mut rights.added);
            secrets.hide_in(&mut rights.removed);
            report.add_rights(rights)?;
        }
        let mut awaited = None;
        if report.changed_crds() > 0 {
            awaited = crd::awaited_kind(host.home(), info, &new.manifest).await;
        }
        let has_webhooks = old.iter().chain([&new]).any(|side| side.manifest.has_webhooks());
        let name = match self.running.as_ref().or(self.name.as_ref()) {
            Some(name) => name.clone(),
            None => default_name(&old.as_ref().unwrap_or(&new).module.info().name)?,
        };
        let mut revisions = None;
        if has_webhooks || awaited.is_none() {
            revisions = Some(self.revisions(old, new, running).await?);
        }
        // Webhooks need no watch, and so can be compared before the cluster has the new CRDs.
        if let Some(revisions) = revisions.clone().filter(|_| has_webhooks) {
            let log = (!self.show_secrets).then(|| secrets.log.clone());
            let mut preview = WebhookPreview::prepare(host, &name, revisions, log).await?;
            preview.compare_all(self.namespace.as_deref(), |comparison| report.add_reviewed(comparison)).await?;
            report.set_unchecked(preview.unchecked);
        }
        if let Some(kind) = awaited {
            report.skip_objects(format!("the cluster does not serve {kind} until it has the new CRDs"));
            return report.finish();
        }
        let revisions = revisions.expect("no kind is awaited");
        let preview = Preview::prepare(host, &name, revisions, self.show_secrets).await?.hiding(secrets.log.clone());
        self.compare_objects(&preview, &mut report).await?;
        report.finish()
    }

    /// A `config` replaces the running Plugin's `spec.config`.
    async fn describe(
        &self,
        (title, module): (String, Module),
        config: Option<Map<String, Value>>,
        running: Option<&Running>,
    ) -> Result<Side> {
        let config = match running {
            Some(running) => running.config(config)?,
            None => config.unwrap_or_default().into(),
        };
        let manifest = module.describe(&config, &self.host_namespace).await;
        let manifest = manifest.with_context(|| format!("cannot run {title}"))?;
        Ok(Side { title, module, config, manifest })
    }

    async fn revisions(
        &self,
        old: Option<Side>,
        new: Side,
        running: Option<&Running>,
    ) -> Result<(Option<Revision>, Revision)> {
        let mut grants = self.external.grants().await?;
        grants.is_dry_run = true;
        let old = match old {
            Some(old) => Some(self.revision(old, &mut grants, running).await?),
            None => None,
        };
        Ok((old, self.revision(new, &mut grants, running).await?))
    }

    async fn revision(&self, side: Side, grants: &mut Grants, running: Option<&Running>) -> Result<Revision> {
        let Side { title, module, config, manifest } = side;
        let revision = async {
            if let Some(running) = running {
                running.grant(&manifest, grants).await?;
            }
            Revision::described(module, config, &self.host_namespace, manifest, grants).await
        };
        revision.await.with_context(|| format!("cannot run {title}"))
    }

    async fn compare_objects(&self, preview: &Preview, report: &mut Report) -> Result<()> {
        let mut targets = preview.targets();
        targets.retain(|it| self.namespace.is_none() || it.key.namespace.as_deref() == self.namespace.as_deref());
        report.add(preview.compare_starts())?;

        let total = targets.len();
        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} objects, {eta} left").expect("it is valid");
        let bar = ProgressBar::new(total as u64).with_style(style).with_finish(ProgressFinish::AndClear);
        let mut last_line = Instant::now();
        let mut comparisons = stream::iter(targets).map(|target| preview.compare(target)).buffered(AT_ONCE);
        while let Some(comparison) = comparisons.next().await {
            bar.inc(1);
            if bar.is_hidden() && last_line.elapsed() >= LINE_INTERVAL {
                last_line = Instant::now();
                eprintln!("{} of {total} objects so far", bar.position());
            }
            bar.suspend(|| report.add(comparison))?;
        }
        Ok(())
    }
}

async fn read_given(path: Option<&Path>) -> Result<Option<Map<String, Value>>> {
    if path.is_some() { read_config(path).await.map(Some) } else { Ok(None) }
}
