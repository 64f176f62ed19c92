//! The command line.

mod build;
mod completions;
mod dev;
mod inspect;
mod manifests;
mod module;
mod new;
mod process;
mod prompt;
mod push;
mod release;
mod run;
mod serve;
mod status;

use std::{
    io::{ErrorKind, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::{Args, Parser, Subcommand};

use crate::{
    api::Client,
    sandbox::{Sandbox, SandboxOptions},
    telemetry::printable,
};

/// Where the chart is installed, unless the operator chooses otherwise.
const HOST_NAMESPACE: &str = "kubegraft-system";

/// Runs Kubernetes controllers as sandboxed WebAssembly plugins, and swaps them live.
#[derive(Parser)]
#[command(name = "kubegraft", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make a small working controller to start from
    New(new::New),
    /// Build the project in this folder into a checked component
    Build(build::Build),
    /// Run local plugins against a cluster, and swap each when its file changes
    Run(run::Run),
    /// Run this project or local plugins on a throwaway control plane, and swap on save
    Dev(dev::Dev),
    /// Show what a plugin watches and asks for
    Inspect(inspect::Inspect),
    /// Upload a plugin to an OCI registry
    Push(push::Push),
    /// Print a plugin's CRDs, account, RBAC, module and Plugin, to review and apply
    Manifests(manifests::Manifests),
    /// Print the Plugin CRD
    Crd,
    /// Run the Plugin objects of a namespace, as the Deployment does
    Serve(serve::Serve),
    /// Show what each Plugin is doing, and what holds it up
    Status(status::Status),
    /// Take a Plugin's finalizers off all objects, without its clean-up
    Release(release::Release),
    /// Print the script that makes a shell complete these commands
    Completions(completions::Completions),
}

/// Ends the process with this code and no message, as the cause has been shown.
#[derive(Debug, thiserror::Error)]
#[error("exit code {0}")]
struct Exit(u8);

/// Runs the `kubegraft` command with the process's arguments.
pub fn main() -> ExitCode {
    let Cli { command } = Cli::parse();
    let result = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(async {
            match command {
                Command::New(new) => new.execute(),
                Command::Build(build) => build.execute().await,
                Command::Run(run) => run.execute().await,
                Command::Dev(dev) => dev.execute().await,
                Command::Inspect(inspect) => inspect.execute().await,
                Command::Push(push) => push.execute().await,
                Command::Manifests(manifests) => manifests.execute().await,
                Command::Crd => Ok(print(crate::operator::CRD)?),
                Command::Serve(serve) => serve.execute().await,
                Command::Status(status) => status.execute().await,
                Command::Release(release) => release.execute().await,
                Command::Completions(completions) => completions.execute(),
            }
        });
        // A compilation can't be cancelled, and is no reason to linger.
        runtime.shutdown_background();
        result
    });
    let Err(error) = result else { return ExitCode::SUCCESS };
    if let Some(Exit(code)) = error.downcast_ref() {
        return ExitCode::from(*code);
    }
    if tracing::enabled!(tracing::Level::ERROR) {
        tracing::error!("{error:#}");
    } else {
        eprintln!("error: {}", printable(&format!("{error:#}")));
    }
    ExitCode::FAILURE
}

/// A reader that stops early, as `head` does, is no error.
fn print(text: &str) -> std::io::Result<()> {
    std::io::stdout()
        .write_all(text.as_bytes())
        .or_else(|error| if error.kind() == ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

/// The flags of every command that needs a cluster.
#[derive(Args)]
struct ClusterFlags {
    /// The home cluster [default: $KUBECONFIG, then ~/.kube/config, then the pod's account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl ClusterFlags {
    async fn connect(&self) -> anyhow::Result<Client> {
        Client::from_kubeconfig(self.kubeconfig.as_deref(), self.context.as_deref()).await
    }
}

/// The flags of every command that loads a plugin.
#[derive(Args)]
struct SandboxFlags {
    /// Where to keep modules and compiled code [default: kubegraft in the user's cache folder]
    #[arg(long, value_name = "DIR", env = "KUBEGRAFT_CACHE_DIR")]
    cache_dir: Option<PathBuf>,
}

impl SandboxFlags {
    fn cache_dir(&self) -> Option<PathBuf> {
        self.cache_dir.clone().or_else(|| Some(dirs::cache_dir()?.join("kubegraft")))
    }

    fn start(&self, max_calls: u32) -> anyhow::Result<Sandbox> {
        Sandbox::new(SandboxOptions { cache_dir: self.cache_dir(), max_calls })
    }
}
