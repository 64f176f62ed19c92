//! `kubegraft dev`.

mod command;
mod rebuild;

use std::{
    ffi::OsString,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::Result;
use clap::{Args, ValueHint};
use kubegraft_devtools::{ControlPlane, Tool};
use kubegraft_informer::client::Client;
use kubegraft_project::{Language, Layout, Project};
use tokio_util::sync::CancellationToken;

pub(super) use self::{command::UserCommand, rebuild::Rebuilder};
use super::{
    Exit,
    local::LocalPlugins,
    process::{INTERRUPTED, ProcessFlags},
    run::{PluginFlags, run_plugins},
};

#[derive(Args)]
pub(super) struct Dev {
    /// The plugins, each named after its file [default: the project in this folder, built on each save]
    #[arg(value_name = "FILE.wasm")]
    files: Vec<PathBuf>,
    /// The project's language, if the folder has the files of several
    #[arg(long, value_name = "LANGUAGE", conflicts_with = "files")]
    lang: Option<Language>,
    /// Run this with KUBECONFIG set and kubectl on PATH, and exit with its code
    #[arg(last = true, value_name = "COMMAND", value_hint = ValueHint::CommandName)]
    command: Vec<OsString>,
    #[command(flatten)]
    layout: Layout,
    #[command(flatten)]
    plugins: PluginFlags,
    #[command(flatten)]
    process: ProcessFlags,
}

/// Prepares plugins that install their CRDs, and fetches helm if they need it.
pub(super) async fn for_throwaway_cluster(flags: &PluginFlags, files: Vec<PathBuf>) -> Result<LocalPlugins> {
    let allowed_webhooks = ["*".to_owned()].into();
    let mut plugins =
        LocalPlugins { install_crds: true, allowed_webhooks, keep_waiting: true, ..flags.resolve(files).await? };
    if plugins.grants.helm.is_none() && !plugins.grants.charts.is_empty() {
        plugins.grants.helm = Some(Tool::Helm.locate().await?);
    }
    Ok(plugins)
}

impl Dev {
    pub async fn execute(self) -> Result<()> {
        let stop = self.process.begin()?;
        let prepare = async {
            let command = UserCommand::new(&self.command).await?;
            let project = if self.files.is_empty() { Project::find(Path::new("."), self.lang)? } else { None };
            // Without a command, a person is watching, and can fix a build that fails.
            let keep_waiting = command.is_none();
            let rebuilder = match project {
                Some(project) => Some(
                    Rebuilder::start(project.with_layout(&self.layout)?, self.process.sandbox.start(1)?, keep_waiting)
                        .await?,
                ),
                None => None,
            };
            let files = self.files.iter().chain(rebuilder.iter().map(|it| &it.output)).cloned().collect();
            let plugins = for_throwaway_cluster(&self.plugins, files).await?;
            tracing::info!("starting a control plane");
            anyhow::Ok((plugins, rebuilder, command, ControlPlane::start().await?))
        };
        let prepared = stop.run_until_cancelled(prepare).await.transpose()?;
        let Some((plugins, rebuilder, command, control_plane)) = prepared else {
            // A test that never ran has not passed.
            return if self.command.is_empty() { Ok(()) } else { Err(Exit(INTERRUPTED).into()) };
        };

        let rebuild = async {
            match rebuilder {
                Some(rebuilder) => rebuilder.follow().await,
                None => std::future::pending().await,
            }
        };
        let result = tokio::select! {
            result = self.run(plugins, command, control_plane.kubeconfig(), &stop) => result,
            never = rebuild => match never {},
        };
        control_plane.stop().await;
        result
    }

    async fn run(
        &self,
        plugins: LocalPlugins,
        command: Option<UserCommand>,
        kubeconfig: &Path,
        stop: &CancellationToken,
    ) -> Result<()> {
        tracing::info!("the control plane is up; to use it: export KUBECONFIG={}", kubeconfig.display());
        let home = Client::from_kubeconfig(Some(kubeconfig), None).await?;
        let Some(command) = command else {
            // The path is alone on stdout, for scripts.
            writeln!(std::io::stdout(), "{}", kubeconfig.display())?;
            return run_plugins(plugins, home, &self.process, stop).await;
        };

        // The plugins outlive the command, which may need them to clean up.
        let command_ended = CancellationToken::new();
        let load_states = plugins.load_states.subscribe();
        let abort = stop.child_token();
        let host = async {
            let _abort_on_end = abort.drop_guard_ref();
            run_plugins(plugins, home, &self.process, &command_ended).await
        };
        let command = async {
            let _stop_on_end = command_ended.drop_guard_ref();
            command.run(kubeconfig, load_states, &abort, self.process.grace()).await
        };
        let (host, command) = tokio::join!(host, command);
        host.and(command)
    }
}
