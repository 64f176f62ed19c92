//! The chart and the image on a real node. It needs root.

mod cgroups;
mod isolation;
mod machine;
mod release;
mod scenario;

use std::{ffi::OsStr, fs, process::Stdio};

use anyhow::{Context, Result, ensure};
use kubegraft_devtools::{self as devtools, ProcessGroup};
use kubegraft_tests::{Value, component, component_with, kubegraft, workspace};

use self::isolation::{Inside, run_isolated};

/// A node takes long to set up, so this is one story, told in [`scenario`].
#[tokio::test]
async fn the_chart_installs_upgrades_and_fails_over() -> Result<()> {
    if let Some(inside) = Inside::enter().await? {
        scenario::play(&inside).await;
        return inside.pass();
    }
    machine::prepare().await?;
    let files = ProcessGroup::new("node")?;
    fs::copy(component("widget"), files.dir().join("widget.wasm"))?;
    fs::copy(component("gadget"), files.dir().join("gadget.wasm"))?;
    fs::copy(component_with("widget", "shout"), files.dir().join("shout.wasm"))?;
    // What the Dockerfile's first stage runs, but for the release build.
    let mut rootfs = devtools::cargo();
    rootfs.args(["xtask", "rootfs"]).arg(files.dir().join("build/rootfs")).arg("--host").arg(kubegraft().get_program());
    workspace::run(rootfs).await?;
    run_isolated("node::the_chart_installs_upgrades_and_fails_over", &files).await
}

/// Runs a program to its end, and returns what it printed.
async fn run(program: impl AsRef<OsStr>, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<String> {
    let mut command = tokio::process::Command::new(program);
    let output = command.args(args).stdin(Stdio::null()).output().await;
    let output = output.with_context(|| format!("cannot run {:?}", command.as_std()))?;
    ensure!(output.status.success(), "{:?} failed: {}", command.as_std(), String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn is_true(object: &Value, condition: &str) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|each| each["type"] == condition && each["status"] == "True")
}
