//! Asks `go list` what an operator is made of.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::{CONTROLLER_RUNTIME, Layout};
use crate::build::{BuildEnv, go::go};

const OLDEST_MINOR_VERSION: u32 = 20;
/// Of several main packages, the first of these is taken.
const USUAL_MAINS: [&str; 3] = ["/cmd", "", "/cmd/manager"];

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Module {
    pub path: String,
    pub version: String,
    pub dir: PathBuf,
    pub go_mod: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Package {
    pub import_path: String,
    pub dir: PathBuf,
    pub module: Module,
    pub go_files: Vec<String>,
    pub embed_files: Vec<String>,
    name: String,
    deps: Vec<String>,
}

pub(super) struct Packages {
    /// The import path of the main package.
    pub main: String,
    /// The module that has it.
    pub module: Module,
    /// It and all that it imports.
    pub all: Vec<Package>,
}

impl Packages {
    pub async fn list(build_env: &BuildEnv<'_>, layout: &Layout) -> Result<Self> {
        let tags = format!("-tags={}", layout.tags.join(","));
        // People leave the `./` out, and point at main.go.
        let given = layout.main.as_deref().map(|main| match main.strip_suffix("main.go").unwrap_or(main) {
            folder if build_env.project.join(folder).is_dir() && !folder.starts_with('/') => format!("./{folder}"),
            other => other.to_owned(),
        });
        let patterns = given.as_deref().map_or(vec![".", "./cmd/..."], |main| vec![main]);
        let mut mains = list(build_env, &[&tags, "-json=ImportPath,Name,Module,Deps"], &patterns).await?;
        let manager = format!("{CONTROLLER_RUNTIME}/pkg/manager");
        mains.retain(|package| package.name == "main" && package.deps.contains(&manager));
        let usual = USUAL_MAINS
            .iter()
            .find_map(|end| mains.iter().find(|it| it.import_path == format!("{}{end}", it.module.path)));
        let main = match (usual, &mains[..]) {
            (Some(main), _) | (None, [main]) => main,
            (None, []) => bail!(
                "no main package in {} imports controller-runtime's manager; pass --main with the one that does, such \
                 as ./cmd/manager, and check that `go build` works",
                patterns.join(" or ")
            ),
            (None, all) => {
                let names = Vec::from_iter(all.iter().map(|it| it.import_path.as_str())).join(", ");
                bail!("it has several main packages: {names}; choose one with --main")
            }
        };
        let fields = [&tags, "-deps", "-json=ImportPath,Dir,Module,GoFiles,EmbedFiles"];
        let all = list(build_env, &fields, &[&main.import_path]).await?;
        let packages = Self { main: main.import_path.clone(), module: main.module.clone(), all };
        ensure!(
            packages.minor_version_of(CONTROLLER_RUNTIME).is_none_or(|minor| minor >= OLDEST_MINOR_VERSION),
            "it uses controller-runtime {}, and a plugin needs v0.{OLDEST_MINOR_VERSION} or later; upgrade that first",
            packages.version_of(CONTROLLER_RUNTIME).unwrap_or_default()
        );
        Ok(packages)
    }

    pub fn get(&self, import_path: &str) -> Option<&Package> {
        self.all.iter().find(|package| package.import_path == import_path)
    }

    pub fn has(&self, import_path: &str) -> bool {
        self.get(import_path).is_some()
    }

    pub fn version_of(&self, module: &str) -> Option<&str> {
        let found = self.all.iter().map(|package| &package.module).find(|it| it.path == module)?;
        Some(found.version.as_str()).filter(|version| !version.is_empty())
    }

    /// It is None for a placeholder such as v0.0.0, which stands before a `replace`.
    pub fn minor_version_of(&self, module: &str) -> Option<u32> {
        self.version_of(module)?.strip_prefix("v0.")?.split('.').next()?.parse().ok().filter(|minor| *minor > 0)
    }
}

/// A package that does not compile for the sandbox is listed too, since the overlay may mend it.
async fn list(build_env: &BuildEnv<'_>, flags: &[&str], patterns: &[&str]) -> Result<Vec<Package>> {
    let mut go = go();
    go.args(["list", "-e"]).args(flags).arg("--").args(patterns);
    let json = build_env.output("go list", go).await?;
    serde_json::Deserializer::from_slice(&json).into_iter().collect::<Result<_, _>>().context("cannot read `go list`")
}
