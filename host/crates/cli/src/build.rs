//! `kubegraft build`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueHint};
use kubegraft_devtools::write_if_changed;
use kubegraft_project::{Language, Layout, OUTPUT_FOLDER, Project};
use kubegraft_runtime::{Sandbox, plugin::check_plugin_name};
use kubegraft_sandbox::Module;
use kubegraft_telemetry::{LogFormat, init_logging};
use serde_json::Value;

use super::{SandboxFlags, local::read_config, print};

#[derive(Args)]
pub(super) struct Build {
    /// The project's folder [default: the current one]
    #[arg(value_hint = ValueHint::DirPath)]
    dir: Option<PathBuf>,
    /// Where to write the component [default: dist/NAME.wasm in the project]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The language, if the folder has the files of several
    #[arg(long, value_name = "LANGUAGE")]
    lang: Option<Language>,
    /// The config to check its manifest with, in YAML or JSON
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    layout: Layout,
    #[command(flatten)]
    sandbox: SandboxFlags,
}

impl Build {
    pub async fn execute(self) -> Result<()> {
        // The log shows the message of a plugin that panics, even one that goes to its stderr.
        init_logging(LogFormat::Text, tracing::Level::INFO);
        let project =
            Project::open(self.dir.as_deref().unwrap_or(Path::new(".")), self.lang)?.with_layout(&self.layout)?;
        self.output.as_deref().map_or(Ok(()), check_output)?;
        let config = read_config(self.config.as_deref()).await?;

        let built = Built::from(&project, &self.sandbox.start(1)?).await?;
        check_manifest(&built.module, config.into(), self.config.is_some()).await?;
        let output = match self.output {
            Some(output) => output,
            None => self.dir.unwrap_or_default().join(built.default_path()?),
        };
        write_if_changed(&output, &built.bytes)?;
        Ok(print(&format!("{}\n", output.display()))?)
    }
}

/// A component that the host can load.
pub(super) struct Built {
    module: Module,
    pub bytes: Vec<u8>,
}

impl Built {
    pub async fn from(project: &Project, sandbox: &Sandbox) -> Result<Self> {
        let bytes = project.build().await?;
        let module = sandbox.load(bytes.clone()).await.context("the build's result cannot be used")?;
        Ok(Self { module, bytes })
    }

    /// `dist/<name>.wasm`, relative to the project.
    pub fn default_path(&self) -> Result<PathBuf> {
        let name = &self.module.info().name;
        check_plugin_name(name).context("the plugin's own name is invalid")?;
        Ok(Path::new(OUTPUT_FOLDER).join(format!("{name}.wasm")))
    }
}

/// The file is replaced by renaming, which would also replace a device.
fn check_output(path: &Path) -> Result<()> {
    let is_file = path.metadata().map_or(!path.as_os_str().as_encoded_bytes().ends_with(b"/"), |found| found.is_file());
    ensure!(is_file, "{} is not a plain file; give --output a name such as plugin.wasm", path.display());
    Ok(())
}

async fn check_manifest(module: &Module, config: Value, is_given: bool) -> Result<()> {
    if !is_given && let Err(problem) = module.info().check_config(&config) {
        tracing::warn!(error = format!("{problem:#}"), "the manifest was not checked, as that needs --config FILE");
        return Ok(());
    }
    let hint = if !is_given && !module.info().config_keys().is_empty() { " without --config FILE" } else { "" };
    module.describe(&config, "default").await.map(drop).with_context(|| format!("the plugin cannot run{hint}"))
}
