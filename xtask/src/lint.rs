//! `cargo xtask lint`: each language's formatter and linter, with warnings denied.

use std::{
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use xtask::{files, root};

use crate::{cargo, program, run, target_dir};

const STATICCHECK: &str = "honnef.co/go/tools/cmd/staticcheck@v0.7.0";

/// Build tags choose other files for a plugin than for its unit tests. staticcheck does not know
/// `go:wasmexport`, so it would call all that an export reaches unused.
const GO_TARGETS: [(&[(&str, &str)], &str); 2] =
    [(&[], "-checks=inherit"), (&[("GOOS", "wasip1"), ("GOARCH", "wasm")], "-checks=inherit,-U1000")];

/// The quickest parts come first.
#[derive(Clone, Copy, ValueEnum)]
pub enum Part {
    Shell,
    Chart,
    Go,
    Python,
    Js,
    Rust,
}

/// Checks the given parts, or every part if none is given.
pub fn check(parts: &[Part]) -> Result<()> {
    for part in if parts.is_empty() { Part::value_variants() } else { parts } {
        match part {
            Part::Shell => shell().context("the shell scripts do not pass")?,
            Part::Chart => chart().context("the chart does not pass")?,
            Part::Go => go().context("the Go code does not pass")?,
            Part::Python => script("plugins/sdk/python/tests/check.sh").context("the Python code does not pass")?,
            Part::Js => script("plugins/sdk/js/test/check.sh").context("the JavaScript code does not pass")?,
            Part::Rust => rust()?,
        }
    }
    Ok(())
}

fn shell() -> Result<()> {
    run(tool("shellcheck")?.arg(".ci/run").args(files().iter().filter(|file| file.ends_with(".sh"))))
}

fn chart() -> Result<()> {
    run(tool("helm")?.args(["lint", "--strict", "deploy/chart"]))
}

/// A command for a tool that is fetched if it is not installed.
fn tool(name: &str) -> Result<Command> {
    let output = program("xtask-tools").args(["locate", name]).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "cannot find {name}; the reason is above");
    Ok(Command::new(String::from_utf8(output.stdout)?.trim_end()))
}

fn go() -> Result<()> {
    let files = files();
    let mut gofmt = Command::new("gofmt");
    gofmt.arg("-l").args(files.iter().filter(|file| file.ends_with(".go"))).current_dir(root());
    let output = gofmt.output().context("cannot run gofmt; install Go from https://go.dev/dl")?;
    let complaints = [output.stdout, output.stderr].concat();
    ensure!(complaints.is_empty(), "run `gofmt -w` on:\n{}", String::from_utf8_lossy(&complaints));

    let bin = target_dir()?.join("go-tools");
    run(Command::new("go").args(["install", STATICCHECK]).env("GOBIN", &bin))?;
    for module in files.iter().filter_map(|file| file.strip_suffix("/go.mod")) {
        // Checking Kubernetes' libraries for a second target would take minutes. The tests compile the adapter for it.
        let uses_kubernetes = ["tests/baselines/", "tests/operators/", "plugins/sdk/controller-runtime"];
        let is_plugin = !uses_kubernetes.iter().any(|start| module.starts_with(start));
        for (target, checks) in GO_TARGETS.into_iter().filter(|(target, _)| is_plugin || target.is_empty()) {
            for (program, arg) in [(Path::new("go"), "vet"), (&bin.join("staticcheck"), checks)] {
                let mut linter = Command::new(program);
                linter.args([arg, "./..."]).envs(target.iter().copied()).current_dir(root().join(module));
                run(&mut linter).with_context(|| format!("in {module}"))?;
            }
        }
    }
    Ok(())
}

/// The script installs its own pinned tools.
fn script(path: &str) -> Result<()> {
    run(Command::new(root().join(path)).arg("lint"))
}

fn rust() -> Result<()> {
    for (subcommand, component) in [("fmt", "rustfmt"), ("clippy", "clippy")] {
        let missing = || format!("{component} is not installed; run `rustup component add {component}`");
        run(&mut cargo(&[subcommand, "--version"])).with_context(missing)?;
    }
    run(&mut cargo(&["fmt", "--all", "--check"])).context("the code is not formatted; run `cargo fmt`")?;
    // The template is outside the workspace.
    let template = ["fmt", "--manifest-path=plugins/templates/rust/Cargo.toml", "--check"];
    run(&mut cargo(&template)).context("the Rust template is not formatted")?;
    // Like `cargo test`, `--all-targets` leaves out the long suites. It also overrides `--test`.
    for targets in ["--all-targets", "--test=long"] {
        let features = "--features=kubegraft-tests/bench,kubegraft-tests/fuzzing";
        let clippy = ["clippy", "--workspace", targets, features, "--locked", "--", "--deny=warnings"];
        run(&mut cargo(&clippy)).context("the Rust code does not pass Clippy")?;
    }
    Ok(())
}
