//! Where things are in this checkout.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
    sync::LazyLock,
};

use serde::Deserialize;

use crate::OrFail;

/// The part of `cargo metadata` that is used here.
#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
    target_directory: PathBuf,
}

#[derive(Deserialize)]
pub(crate) struct Package {
    pub name: String,
    manifest_path: PathBuf,
    targets: Vec<Target>,
}

#[derive(Deserialize)]
struct Target {
    name: String,
    crate_types: Vec<String>,
}

impl Package {
    /// The name of the cdylib that it builds, if it builds one.
    pub fn cdylib(&self) -> Option<&str> {
        let target = self.targets.iter().find(|target| target.crate_types.iter().any(|kind| kind == "cdylib"))?;
        Some(&target.name)
    }

    pub fn is_under(&self, folder: &str) -> bool {
        self.manifest_path.starts_with(root().join(folder))
    }
}

static METADATA: LazyLock<Metadata> = LazyLock::new(|| {
    let mut cargo = kubegraft::devkit::cargo();
    cargo.args(["metadata", "--no-deps", "--format-version=1"]).current_dir(root()).stderr(Stdio::inherit());
    serde_json::from_slice(&cargo.output().or_fail("run cargo metadata").stdout).or_fail("read cargo metadata")
});

pub(crate) fn packages() -> &'static [Package] {
    &METADATA.packages
}

/// The workspace's root.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this crate is a folder of the workspace")
}

/// Cargo's target directory.
pub fn target_dir() -> &'static Path {
    &METADATA.target_directory
}

/// The folder of a package of the workspace, if there is one of that name.
pub fn package_dir(name: &str) -> Option<&'static Path> {
    packages().iter().find(|package| package.name == name)?.manifest_path.parent()
}
