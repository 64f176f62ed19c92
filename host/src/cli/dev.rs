//! `kubegraft dev`.

use std::{io::Write, path::PathBuf};

use anyhow::Result;
use clap::Args;

use super::{
    process::ProcessFlags,
    run::{PluginFlags, run_plugins},
};
use crate::{
    api::Client,
    devkit::{ControlPlane, Tool},
    source::LocalPlugins,
};

#[derive(Args)]
pub(super) struct Dev {
    /// The plugins, each named after its file. Their CRDs are installed
    #[arg(value_name = "FILE.wasm")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    plugins: PluginFlags,
    #[command(flatten)]
    process: ProcessFlags,
}

impl Dev {
    pub async fn execute(self) -> Result<()> {
        let stop = self.process.begin()?;
        let mut plugins = LocalPlugins { install_crds: true, patient: true, ..self.plugins.resolve(self.files).await? };
        if plugins.grants.helm.is_none() && !plugins.grants.charts.is_empty() {
            let Some(helm) = stop.run_until_cancelled(Tool::Helm.locate()).await else { return Ok(()) };
            plugins.grants.helm = Some(helm?);
        }
        tracing::info!("starting a control plane");
        let Some(control_plane) = stop.run_until_cancelled(ControlPlane::start()).await.transpose()? else {
            return Ok(());
        };
        let run = async {
            let kubeconfig = control_plane.kubeconfig();
            // Alone on stdout, for scripts.
            writeln!(std::io::stdout(), "{}", kubeconfig.display())?;
            tracing::info!("the control plane is up; to use it: export KUBECONFIG={}", kubeconfig.display());
            run_plugins(plugins, Client::from_kubeconfig(Some(kubeconfig), None).await?, &self.process, &stop).await
        };
        let result = run.await;
        control_plane.stop().await;
        result
    }
}
