//! The task runner: `cargo xtask <task>`.

mod demo;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use kubegraft::devkit;
use kubegraft_tests::{components, workspace};

/// Builds, checks and shows kubegraft. The tests are plain `cargo test`.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build target/release/kubegraft and target/plugins/<name>.wasm
    Build,
    /// Run the bundled plugins on real local control planes, and swap one live
    Demo {
        /// Stay up until Ctrl-C, and print kubectl commands to try
        #[arg(long)]
        keep: bool,
    },
    /// Check formatting, and run Clippy with warnings denied
    Lint,
}

fn main() -> ExitCode {
    let task = Task::parse();
    let runtime = tokio::runtime::Runtime::new().expect("a runtime starts");
    let outcome = runtime.block_on(async {
        match task {
            Task::Build => build().await,
            Task::Demo { keep } => demo::run(keep).await,
            Task::Lint => lint().await,
        }
    });
    // After Ctrl-C, a tool may still be unpacking. The next run discards it.
    runtime.shutdown_background();
    outcome.map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

async fn build() -> Result<()> {
    let components = components::build_all().await?;
    cargo(&["build", "--release", "--bin=kubegraft"]).await.context("the host does not build")?;
    println!("{}", workspace::target_dir().join("release/kubegraft").display());
    let plugins = workspace::target_dir().join("plugins");
    for path in components.values().filter(|path| path.starts_with(&plugins)) {
        println!("{}", path.display());
    }
    Ok(())
}

async fn lint() -> Result<()> {
    for (subcommand, component) in [("fmt", "rustfmt"), ("clippy", "clippy")] {
        let missing = || format!("{component} is not installed; run `rustup component add {component}`");
        cargo(&[subcommand, "--version"]).await.with_context(missing)?;
    }
    cargo(&["fmt", "--all", "--check"]).await.context("the code is not formatted; run `cargo fmt`")?;
    let clippy = ["clippy", "--workspace", "--all-targets", "--locked", "--", "--deny=warnings"];
    cargo(&clippy).await.context("Clippy objects")
}

async fn cargo(args: &[&str]) -> Result<()> {
    let mut cargo = devkit::cargo();
    cargo.args(args);
    workspace::run(cargo).await
}
