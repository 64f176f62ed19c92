//! Runs plugins from local files, and upgrades each when its file or its config changes.

mod config;
mod crds;
mod rollout;
mod webhooks;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use futures::future::join_all;
use kubegraft_api::interface::Info;
use kubegraft_common::file_watcher::{Changes, Notifier};
use kubegraft_runtime::{
    grants::Grants,
    plugin::{Host, Revision, RolloutPlan},
};
use kubegraft_sandbox::Module;
use serde_json::Value;
use tokio::sync::watch;
use tracing::Instrument;

pub(crate) use self::config::{ConfigFiles, read_config};
use self::{
    config::Configs,
    rollout::Upgrader,
    webhooks::{AllowedWebhooks, LocalServer},
};
use crate::module::load_file;

/// A plugin is named after its file, without `.wasm`.
pub(crate) fn plugin_name(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

/// The plugins named on a command line.
pub(crate) struct LocalPlugins {
    pub files: Vec<PathBuf>,
    pub configs: ConfigFiles,
    pub grants: Grants,
    pub install_crds: bool,
    pub allowed_webhooks: AllowedWebhooks,
    /// It is None on a throwaway cluster, where a revision gets all keys at once and a CRD may lose data.
    pub plan: Option<RolloutPlan>,
    /// Whether to wait for better files when every plugin is rejected, rather than fail.
    pub keep_waiting: bool,
    pub load_states: watch::Sender<LoadStates>,
}

/// How far each plugin has come, by name.
pub(crate) type LoadStates = BTreeMap<String, LoadState>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LoadState {
    Loading,
    /// A revision passed its checks and any CRDs are installed. It runs, or waits to.
    Accepted,
    /// No revision runs, and none will until its files change.
    Rejected,
}

struct Runner {
    host: Host,
    configs: Configs,
    grants: Grants,
    install_crds: bool,
    allowed_webhooks: AllowedWebhooks,
    server: Arc<LocalServer>,
    plan: Option<RolloutPlan>,
    load_states: watch::Sender<LoadStates>,
}

impl LocalPlugins {
    pub fn new(files: Vec<PathBuf>, configs: ConfigFiles, grants: Grants) -> Self {
        let load_states =
            watch::Sender::new(files.iter().map(|file| (plugin_name(file), LoadState::Loading)).collect());
        Self {
            files,
            configs,
            grants,
            install_crds: false,
            allowed_webhooks: AllowedWebhooks::new(),
            plan: None,
            keep_waiting: false,
            load_states,
        }
    }

    /// Runs until `stop` completes, and then gives calls in flight `grace` to finish.
    pub async fn run(self, host: Host, stop: impl Future<Output = ()>, grace: Duration) -> Result<()> {
        let Self { files, configs, grants, install_crds, allowed_webhooks, plan, keep_waiting, load_states } = self;
        let names = || files.iter().map(|file| plugin_name(file));
        let add = |file: &PathBuf| {
            let plugin = host.plugin(&plugin_name(file));
            let plugin = plugin.with_context(|| format!("a plugin is named after its file, {}", file.display()))?;
            Ok(Upgrader::new(host.clone(), plugin, plan.clone()))
        };
        let mut plugins: Vec<Upgrader> = files.iter().map(add).collect::<Result<_>>()?;

        let notifier = Notifier::new(files.iter().chain(configs.all()).map(PathBuf::as_path));
        let mut stop = pin!(stop);
        let configs = tokio::select! {
            configs = Configs::open(configs, names()) => configs?,
            () = &mut stop => return Ok(()),
        };
        let mut progress = load_states.subscribe();
        let all_rejected =
            async { progress.wait_for(|all| all.values().all(|each| *each == LoadState::Rejected)).await.is_ok() };
        let runner =
            Runner { host, configs, grants, install_crds, allowed_webhooks, server: Arc::default(), plan, load_states };
        let follow_all = join_all(plugins.iter_mut().zip(&files).map(|(upgrader, file)| {
            let plugin = &upgrader.plugin;
            let changes = notifier.follow(runner.configs.files.of(plugin.name()).chain([file]).cloned().collect());
            let span = plugin.span();
            runner.follow(upgrader, file, changes).instrument(span)
        }));
        let ended = tokio::select! {
            _ = follow_all, if !files.is_empty() => Ok(()),
            true = all_rejected, if !keep_waiting => Err(anyhow!("no plugin could be started")),
            () = stop => Ok(()),
        };
        join_all(plugins.into_iter().map(|upgrader| upgrader.stop(grace))).await;
        ended
    }
}

impl Runner {
    async fn follow(&self, upgrader: &mut Upgrader, file: &Path, mut changes: Changes) {
        let name = upgrader.plugin.name().to_owned();
        loop {
            if upgrader.latest().is_none() {
                self.report(&name, LoadState::Loading);
            }
            let read = async {
                let snapshot = changes.complete().await;
                tokio::select! {
                    // Loading takes long enough for another write to begin.
                    read = self.read(&name, file) => snapshot.is_current().then_some(read),
                    () = changes.next() => None,
                }
            };
            let Some(read) = upgrader.until(read).await else { continue };
            let deploy = async {
                let (module, config) = read?;
                self.deploy(upgrader, module, config).await.with_context(|| format!("cannot run {}", file.display()))
            };
            let deployed = tokio::select! {
                deployed = deploy => deployed,
                () = changes.next() => continue,
            };
            if let Err(error) = deployed {
                let running = upgrader.latest().map(|revision| revision.module().digest());
                tracing::error!(error = format!("{error:#}"), still_running = running, "revision rejected");
                if running.is_none() {
                    self.report(&name, LoadState::Rejected);
                }
                upgrader.follow_with_webhooks().await;
            }
            upgrader.until(changes.next()).await;
        }
    }

    fn report(&self, plugin: &str, state: LoadState) {
        self.load_states.send_modify(|all| _ = all.insert(plugin.to_owned(), state));
    }

    /// A plugin's module, and its config.
    async fn read(&self, plugin: &str, file: &Path) -> Result<(Module, Value)> {
        let module = load_file(self.host.sandbox(), file).await;
        self.configs.learn(plugin, module.as_ref().ok().map(Module::info));
        let module = module?;
        let config = self.configs.read(plugin, module.info()).await?;
        Ok((module, config))
    }

    /// Returns the revision's info, with the CRDs as they are to be installed.
    async fn register_webhooks(&self, upgrader: &mut Upgrader, revision: &Revision) -> Result<Info> {
        let (manifest, info) = (revision.manifest(), revision.module().info());
        if !self.install_crds || !webhooks::is_on_loopback(self.host.home()) {
            if let Some(conversion) = manifest.conversions.first().filter(|_| self.install_crds) {
                bail!(
                    "the CRD of {conversion} needs its conversion webhook, and only an API server on loopback can call \
                     that here; use `kubegraft dev`, or install the plugin with `kubegraft manifests`"
                );
            }
            if manifest.has_webhooks() {
                tracing::warn!("its webhooks are not served; that takes --install-crds, and an API server on loopback");
            }
            return Ok(info.clone());
        }
        webhooks::check_allowed(revision, &self.allowed_webhooks)?;
        upgrader.register_webhooks(&self.server, &self.grants.confinement, revision).await
    }

    async fn deploy(&self, upgrader: &mut Upgrader, module: Module, config: Value) -> Result<()> {
        if upgrader.latest().is_some_and(|it| (it.module().digest(), it.config()) == (module.digest(), &config)) {
            tracing::info!(digest = module.digest(), "plugin is unchanged");
            return Ok(());
        }
        let home = self.host.home();
        let revision = Revision::new(module, config, home.namespace(), &self.grants).await?;
        upgrader.check(&revision)?;
        let info = &self.register_webhooks(upgrader, &revision).await?;
        match (self.install_crds, &self.plan) {
            (true, Some(_)) => crds::install(home, info).await?,
            (true, None) => crds::install_despite_risks(home, info).await?,
            (false, _) => {}
        }
        self.report(upgrader.plugin.name(), LoadState::Accepted);
        let has_installed = self.install_crds && !info.crds.is_empty();
        let deployed = upgrader.deploy(revision).await;
        deployed.map_err(|error| if has_installed { anyhow!("{error:#} (its CRDs have been applied)") } else { error })
    }
}
