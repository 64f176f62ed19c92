//! `kubegraft replay`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use kubegraft_common::file::read_at_most;
use kubegraft_operator::running::Running;
use kubegraft_runtime::{
    Sandbox,
    journal::{Blob, MAX_TRACE, Review, Subject, Trace, is_like},
    plugin::replay,
};
use kubegraft_sandbox::{Module, kept_module};
use kubegraft_telemetry::{LogFormat, init_logging};

use super::{
    ClusterFlags, HOST_NAMESPACE, SandboxFlags,
    diff::running::{ConfigSecrets, load_running},
    module::{RegistryFlags, load, load_file},
    print, printable_lines,
};

#[derive(Args)]
#[command(after_help = "Exits with 0 if it does as recorded, 1 if it diverges, and 2 if it could not run.")]
pub(super) struct Replay {
    /// A file that --record or `kubegraft why --save-trace` wrote
    #[arg(value_name = "TRACE")]
    trace: PathBuf,
    /// The build to run it on [default: the recorded one, which --record keeps beside its traces]
    #[arg(long, value_name = "FILE.wasm|REFERENCE")]
    plugin: Option<String>,
    /// Run it with the config of this Plugin, and on the module that it runs unless --plugin names another
    #[arg(long, value_name = "PLUGIN")]
    running: Option<String>,
    /// The host's namespace, which that Plugin is in
    #[arg(long, value_name = "NAMESPACE", default_value = HOST_NAMESPACE)]
    host_namespace: String,
    /// Show any Secret data and credentials that the trace holds
    #[arg(long)]
    show_secrets: bool,
    #[command(flatten)]
    home: ClusterFlags,
    #[command(flatten)]
    sandbox: SandboxFlags,
    #[command(flatten)]
    registry: RegistryFlags,
}

impl Replay {
    /// Returns whether it diverges.
    pub async fn execute(self) -> Result<bool> {
        // The log shows the plugin's own lines.
        init_logging(LogFormat::Text, tracing::Level::INFO);
        let read = async { Trace::parse(&read_at_most(&self.trace, MAX_TRACE).await?) };
        let mut trace = read.await.with_context(|| format!("cannot use {}", self.trace.display()))?;
        let mut running = None;
        let mut is_same_config = true;
        if let Some(name) = &self.running {
            let plugin = Running::get(&self.home.connect().await?, &self.host_namespace, name).await?;
            let config = Blob::from(&plugin.config(None)?);
            is_same_config = is_like(&trace.subject.config, &config);
            trace.subject.config = config;
            running = Some(plugin);
        }
        let module = self.module(&self.sandbox.start(1)?, &trace.subject, running.as_ref()).await?;
        let secrets = ConfigSecrets::of(running.as_ref().filter(|_| !self.show_secrets));
        let replayed = secrets.hide_during(replay(&module, &trace, self.show_secrets, secrets.log.clone())).await?;

        let Subject { plugin, controller, key, module_version, digest, .. } = &trace.subject;
        let is_same_build = module.digest() == digest;
        let part = match trace.review.as_ref().map(|review| &review.asked) {
            None => format!("controller {controller}"),
            Some(Review::Admit { webhook, .. }) => format!("webhook {webhook}"),
            Some(Review::Convert { api_version, .. }) => format!("converting to {api_version}"),
        };
        let mut lines = vec![format!("The plugin {plugin}, {part}, on {key} at {}", trace.began)];
        lines.push(format!("Recorded with version {module_version} ({digest:.19})"));
        lines.extend((!is_same_build).then(|| format!("Replayed with {}", module.title())));
        lines.extend(
            (!is_same_config).then(|| "Replayed with the Plugin's config, which is not the recorded one".to_owned()),
        );
        lines.extend(replayed.calls.iter().zip(1..).map(|(call, number)| format!("{number:>4}  {call}")));
        match &replayed.divergence {
            None => lines.push(format!("It made the same calls, and ended alike: {}", replayed.result)),
            Some(difference) => {
                lines.push(format!("It diverges at {}:", difference.title));
                lines.extend(["--- recorded", "+++ replayed"].map(str::to_owned));
                lines.extend(difference.diff.lines().map(str::to_owned));
                let hint = "The trace lacks its secrets, which may be the cause. \
                            A host run with --record DIR --record-secrets keeps them.";
                lines.extend((trace.is_redacted && is_same_build && is_same_config).then(|| hint.to_owned()));
            }
        }
        secrets.hide_in(&mut lines);
        print(&printable_lines(lines))?;
        Ok(replayed.divergence.is_some())
    }

    async fn module(&self, sandbox: &Sandbox, subject: &Subject, running: Option<&Running>) -> Result<Module> {
        if let Some(named) = &self.plugin {
            return Ok(load(sandbox, named, &self.registry).await?.module);
        }
        if let Some(running) = running {
            return load_running(sandbox, running, &self.registry).await;
        }
        let Subject { plugin, digest, .. } = subject;
        let kept = kept_module(self.trace.parent().unwrap_or(Path::new("")), digest);
        ensure!(
            kept.exists(),
            "the module of {plugin} ({digest}) is not beside the trace; name it with --plugin or --running"
        );
        load_file(sandbox, &kept).await
    }
}
