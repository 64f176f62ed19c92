//! The command line.

mod dev;
mod inspect;
mod module;
mod process;
mod prompt;
mod push;
mod run;

use std::{path::PathBuf, process::ExitCode};

use clap::{Args, Parser, Subcommand};

use crate::{
    sandbox::{Sandbox, SandboxOptions},
    telemetry::printable,
};

/// Runs Kubernetes controllers as sandboxed WebAssembly plugins, and swaps them live.
#[derive(Parser)]
#[command(name = "kubegraft", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run local plugins against a cluster, and swap each when its file changes
    Run(run::Run),
    /// Run local plugins against a throwaway control plane on this machine
    Dev(dev::Dev),
    /// Show what a plugin watches and asks for
    Inspect(inspect::Inspect),
    /// Upload a plugin to an OCI registry
    Push(push::Push),
}

/// Runs the `kubegraft` command with the process's arguments.
pub fn main() -> ExitCode {
    let Cli { command } = Cli::parse();
    let result = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(async {
            match command {
                Command::Run(run) => run.execute().await,
                Command::Dev(dev) => dev.execute().await,
                Command::Inspect(inspect) => inspect.execute().await,
                Command::Push(push) => push.execute().await,
            }
        });
        // A compilation can't be cancelled, and is no reason to linger.
        runtime.shutdown_background();
        result
    });
    let Err(error) = result else { return ExitCode::SUCCESS };
    if tracing::enabled!(tracing::Level::ERROR) {
        tracing::error!("{error:#}");
    } else {
        eprintln!("error: {}", printable(&format!("{error:#}")));
    }
    ExitCode::FAILURE
}

/// The flags of every command that loads a plugin.
#[derive(Args)]
struct SandboxFlags {
    /// Where to keep compiled code [default: kubegraft in the user's cache folder]
    #[arg(long, value_name = "DIR", env = "KUBEGRAFT_CACHE_DIR")]
    cache_dir: Option<PathBuf>,
}

impl SandboxFlags {
    fn start(&self, max_calls: u32) -> anyhow::Result<Sandbox> {
        let cache_dir = self.cache_dir.clone().or_else(|| Some(dirs::cache_dir()?.join("kubegraft")));
        Sandbox::new(SandboxOptions { cache_dir, max_calls })
    }
}
