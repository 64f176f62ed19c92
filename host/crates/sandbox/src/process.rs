//! Gives an instance the command line, variables and files of a program.

use std::{collections::BTreeMap, fs, os::unix::fs::PermissionsExt};

use anyhow::{Context, Result};
use kubegraft_api::interface;
use serde_json::{Value, json};
use tempfile::TempDir;
use wasmtime_wasi::{FsPerms, WasiCtxBuilder};

/// The answers to a manifest's `discovery` and `reads`. Null stands for what the cluster does not have.
pub type Discovered = BTreeMap<String, Value>;

pub(super) struct Process {
    pub discovered: Discovered,
    args: Vec<String>,
    env: Vec<(String, String)>,
    /// The guest's whole file system. wasmtime lets no path lead out of it.
    root: TempDir,
}

impl Process {
    pub fn new(
        interface::Process { command, args, mut env, files }: interface::Process,
        discovered: Discovered,
    ) -> Result<Self> {
        let private = fs::Permissions::from_mode(0o700);
        let root = tempfile::Builder::new().prefix("kubegraft-files-").permissions(private).tempdir();
        let root = root.context("cannot write to TMPDIR")?;
        for (path, text) in files {
            let file = root.path().join(path.trim_start_matches('/'));
            let folder = file.parent().expect("it is in the root");
            let written = fs::create_dir_all(folder).and_then(|()| fs::write(&file, text));
            written.with_context(|| format!("cannot make its file {path:?}"))?;
        }
        env.insert("KUBEGRAFT_DISCOVERY".to_owned(), json!(discovered).to_string());
        Ok(Self { discovered, args: [command].into_iter().chain(args).collect(), env: env.into_iter().collect(), root })
    }

    pub fn provide(&self, wasi: &mut WasiCtxBuilder) {
        wasi.args(&self.args).envs(&self.env);
        if let Err(error) = wasi.preopened_dir(self.root.path(), "/", FsPerms::ReadOnly) {
            tracing::error!(%error, "cannot open the plugin's files, so it will not find them");
        }
    }
}
