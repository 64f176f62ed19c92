//! Rust: a cdylib for `wasm32-unknown-unknown`, in which the SDK has embedded its world.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::{Workshop, prerequisite::CARGO, workshop::read};
use crate::devkit::{self, WASM_TARGET};

/// The line that Cargo prints for each crate, built or fresh.
#[derive(Deserialize)]
struct Artifact {
    manifest_path: PathBuf,
    filenames: Vec<PathBuf>,
}

pub(super) async fn compile(workshop: &Workshop<'_>) -> Result<Vec<u8>> {
    CARGO.check(workshop.project).await?;
    let mut cargo = devkit::wasm_cargo(workshop.project).await?;
    // Only Cargo knows where its settings and a workspace put the result.
    cargo.args(["build", "--release", "--lib", "--target", WASM_TARGET, "--message-format=json-render-diagnostics"]);
    let messages = workshop.capture("cargo build", cargo).await?;

    let manifest = workshop.project.join("Cargo.toml");
    let module = (messages.split(|&byte| byte == b'\n'))
        .filter_map(|line| serde_json::from_slice::<Artifact>(line).ok())
        .filter(|artifact| artifact.manifest_path == manifest)
        .flat_map(|artifact| artifact.filenames)
        .find(|file| file.extension().is_some_and(|extension| extension == "wasm"))
        .context(r#"Cargo made no module; Cargo.toml must be a package with `crate-type = ["cdylib"]` under [lib]"#)?;
    devkit::componentize(&read(&module)?)
        .context("cannot make a component; a dependency may need a browser, as one that uses wasm-bindgen does")
}
