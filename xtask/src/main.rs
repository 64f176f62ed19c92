//! The task runner: `cargo xtask <task>`.

mod demo;
mod rootfs;

use std::{
    path::PathBuf,
    process::{Command, ExitCode},
};

use anyhow::{Context, Result};
use clap::Parser;
use kubegraft::devkit::{self, Tool};
use kubegraft_tests::{components, workspace};

/// Builds, checks and shows kubegraft. The tests are plain `cargo test`.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run the benchmarks
    Bench {
        /// Run only this one
        name: Option<String>,
    },
    /// Build target/release/kubegraft and target/plugins/<name>.wasm
    Build,
    /// Run the bundled plugins on real local control planes, and swap one live
    Demo {
        /// Stay up until Ctrl-C, and print kubectl commands to try
        #[arg(long)]
        keep: bool,
    },
    /// Run the long suites: a real registry with cosign, and the chart on a real node (as root)
    E2e {
        /// Run only the tests whose path contains this, such as registry or node
        filter: Option<String>,
    },
    /// Check formatting, and run Clippy and helm lint with warnings denied
    Lint,
    /// Lay out the files of the container image
    Rootfs {
        /// The folder to create
        dir: PathBuf,
        /// Use this executable as the host, in place of a release build
        #[arg(long, value_name = "FILE")]
        host: Option<PathBuf>,
    },
}

fn main() -> ExitCode {
    let task = Task::parse();
    let runtime = tokio::runtime::Runtime::new().expect("a runtime starts");
    let outcome = runtime.block_on(async {
        match task {
            Task::Bench { name } => bench(name.as_deref()).await,
            Task::Build => build().await,
            Task::Demo { keep } => demo::run(keep).await,
            Task::E2e { filter } => e2e(filter.as_deref()).await,
            Task::Lint => lint().await,
            Task::Rootfs { dir, host } => rootfs::lay_out(&dir, host).await,
        }
    });
    // After Ctrl-C, a tool may still be unpacking. The next run discards it.
    runtime.shutdown_background();
    outcome.map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

async fn bench(name: Option<&str>) -> Result<()> {
    components::build_all().await?;
    cargo(&[&["bench", "--bench=bench", "--"], name.as_slice()].concat()).await.context("the benchmarks failed")
}

async fn build() -> Result<()> {
    let components = components::build_all().await?;
    println!("{}", build_host().await?.display());
    let plugins = workspace::target_dir().join("plugins");
    for path in components.values().filter(|path| path.starts_with(&plugins)) {
        println!("{}", path.display());
    }
    Ok(())
}

async fn build_host() -> Result<PathBuf> {
    cargo(&["build", "--release", "--bin=kubegraft"]).await.context("the host does not build")?;
    Ok(workspace::target_dir().join("release/kubegraft"))
}

async fn e2e(filter: Option<&str>) -> Result<()> {
    cargo(&[&["test", "--test=long", "--"], filter.as_slice()].concat()).await.context("the long suites failed")
}

async fn lint() -> Result<()> {
    for (subcommand, component) in [("fmt", "rustfmt"), ("clippy", "clippy")] {
        let missing = || format!("{component} is not installed; run `rustup component add {component}`");
        cargo(&[subcommand, "--version"]).await.with_context(missing)?;
    }
    cargo(&["fmt", "--all", "--check"]).await.context("the code is not formatted; run `cargo fmt`")?;
    let mut helm = Command::new(Tool::Helm.locate().await?);
    helm.args(["lint", "--strict", "deploy/chart"]);
    workspace::run(helm).await.context("helm objects to the chart")?;
    // Like `cargo test`, `--all-targets` leaves out the long suites. It also overrides `--test`.
    for targets in ["--all-targets", "--test=long"] {
        let clippy = ["clippy", "--workspace", targets, "--locked", "--", "--deny=warnings"];
        cargo(&clippy).await.context("Clippy objects")?;
    }
    Ok(())
}

async fn cargo(args: &[&str]) -> Result<()> {
    let mut cargo = devkit::cargo();
    cargo.args(args);
    workspace::run(cargo).await
}
