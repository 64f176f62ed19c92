//! The command line.

mod build;
mod crashtest;
mod dev;
mod diff;
mod endpoints;
mod flags;
mod inquiry;
mod inspect;
mod local;
mod manifests;
mod module;
mod new;
mod output;
mod process;
mod prune;
mod push;
mod release;
mod replay;
mod requeue;
mod rollout;
mod run;
mod serve;
mod status;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod trim;
mod why;

use std::{io, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use kubegraft_api::{interface::ByteSize, model::printable};
use kubegraft_sandbox::compile_for_parent;

use self::{
    flags::{ClusterFlags, HOST_NAMESPACE, SandboxFlags},
    output::{Output, print, printable_lines},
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
    /// Make a small working controller to start from
    New(new::New),
    /// Build the project in this folder into a checked component
    Build(build::Build),
    /// Run local plugins against a cluster, and roll each out again when its file changes
    Run(run::Run),
    /// Run this project or local plugins on a throwaway control plane, and swap on save
    Dev(dev::Dev),
    /// Check that crashes, and late or lost events, do not change what plugins make of a cluster
    Crashtest(crashtest::Crashtest),
    /// Serve the fake cluster of a plugin's unit tests, whose test kit starts this
    TestHost,
    /// Show what a plugin watches and asks for
    Inspect(inspect::Inspect),
    /// Show how two versions of a plugin would differ on the live objects, and change nothing
    Diff(diff::Diff),
    /// Upload a plugin to an OCI registry
    Push(push::Push),
    /// Print a plugin's CRDs, account, RBAC, module and Plugin, to review and apply
    Manifests(manifests::Manifests),
    /// Print the CRDs of Plugin and Inquiry
    Crd,
    /// Run the Plugin objects of a namespace, as the Deployment does
    Serve(serve::Serve),
    /// Show what each Plugin is doing, and what holds it up
    #[command(after_help = status::EXIT_CODES)]
    Status(status::Status),
    /// Follow, pause, promote, approve, undo or retry a Plugin's rollout
    Rollout(rollout::Rollout),
    /// Show what the plugins did about an object, or what keeps them from it
    Why(why::Why),
    /// Reconcile an object now, or every key that keeps failing, with the backoff reset
    Requeue(requeue::Requeue),
    /// Run a recorded reconcile again without a cluster, and show where it diverges
    Replay(replay::Replay),
    /// Take a Plugin's finalizers off all objects, without its clean-up, and finish its deletion
    Release(release::Release),
    /// Delete the roles and modules that no revision of any Plugin needs any more
    Prune(prune::Prune),
    /// Print the script that makes a shell complete these commands
    Completions {
        /// The shell. To try it in bash: source <(kubegraft completions bash)
        shell: Shell,
    },
    /// What the host runs as a child, to compile a module
    #[command(hide = true)]
    Compile {
        memory: ByteSize,
        #[arg(long)]
        compact: bool,
    },
}

/// Ends the process with this code and no message, as the cause has been shown.
#[derive(Debug, thiserror::Error)]
#[error("exit code {0}")]
struct Exit(u8);

/// Runs the `kubegraft` command with the process's arguments.
pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        // A runtime's threads would count against its memory.
        Command::Compile { memory, compact } => {
            return compile_for_parent(memory, compact).inspect_err(report).map_or(ExitCode::FAILURE, ExitCode::from);
        }
        Command::TestHost => test_host(),
        command => execute(command),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    if let Some(Exit(code)) = error.downcast_ref() {
        return ExitCode::from(*code);
    }
    report(&error);
    ExitCode::FAILURE
}

fn execute(command: Command) -> Result<()> {
    // In a debug build, the frames of a supervisor that begins a rollout come near the default of 2 MiB.
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(4 << 20).build()?;
    let result = runtime.block_on(async {
        match command {
            Command::New(new) => new.execute(),
            Command::Build(build) => build.execute().await,
            Command::Run(run) => run.execute().await,
            Command::Dev(dev) => dev.execute().await,
            Command::Crashtest(crashtest) => exit_like_diff(crashtest.execute().await),
            Command::Inspect(inspect) => inspect.execute().await,
            Command::Diff(diff) => exit_like_diff(diff.execute().await),
            Command::Push(push) => push.execute().await,
            Command::Manifests(manifests) => manifests.execute().await,
            Command::Crd => Ok(print(&kubegraft_operator::crds())?),
            Command::Serve(serve) => serve.execute().await,
            Command::Status(status) => status.execute().await,
            Command::Rollout(rollout) => rollout.execute().await,
            Command::Why(why) => why.execute().await,
            Command::Requeue(requeue) => requeue.execute().await,
            Command::Replay(replay) => exit_like_diff(replay.execute().await),
            Command::Release(release) => release.execute().await,
            Command::Prune(prune) => prune.execute().await,
            Command::Completions { shell } => completions(shell),
            Command::Compile { .. } | Command::TestHost => unreachable!("it needs no runtime"),
        }
    });
    kubegraft_telemetry::flush_spans();
    // Work on a blocking thread can't be cancelled, and is no reason to linger.
    runtime.shutdown_background();
    result
}

/// Every unit test starts one, so it starts no threads.
fn test_host() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    Ok(runtime.block_on(kubegraft_fake::serve(io::stdin().lock(), io::stdout().lock()))?)
}

fn completions(shell: Shell) -> Result<()> {
    // The generator panics if a write fails, as one to a closed pipe does.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "kubegraft", &mut script);
    Ok(print(&String::from_utf8(script)?)?)
}

fn report(error: &anyhow::Error) {
    if tracing::enabled!(tracing::Level::ERROR) {
        tracing::error!("{error:#}");
    } else {
        eprintln!("error: {}", printable(&format!("{error:#}")));
    }
}

/// Exits with 0 for no difference, 1 for some, and 2 for an error.
fn exit_like_diff(differs: Result<bool>) -> Result<()> {
    match differs.inspect_err(report) {
        Ok(false) => Ok(()),
        Ok(true) => Err(Exit(1).into()),
        Err(_) => Err(Exit(2).into()),
    }
}
