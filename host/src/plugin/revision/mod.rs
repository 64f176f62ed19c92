//! One immutable version of a plugin.

mod dry_run;
mod setback;
mod troubles;
pub(super) mod watches;
mod wired;

use anyhow::Result;
use serde_json::Value;

pub(crate) use self::{
    dry_run::DryRunSummary,
    setback::{Cause, Setback, Setbacks},
};
pub(super) use self::{
    troubles::{Failure, PERSISTENT_AFTER, Standing, Troubles, edition_of},
    watches::{Declared, Monitor, missing_rule},
    wired::{Running, Wired},
};
use crate::{capabilities::Grants, interface::Manifest, sandbox::Module};

/// A module with its config, the manifest that they yield, and grants that meet it.
#[derive(Clone)]
pub struct Revision {
    pub(in crate::plugin) module: Module,
    pub(in crate::plugin) config: Value,
    pub(in crate::plugin) namespace: String,
    pub(in crate::plugin) manifest: Manifest,
    pub(in crate::plugin) grants: Grants,
}

impl Revision {
    /// Fails if the config or the manifest is invalid, or if the manifest asks for more than `grants`.
    pub async fn new(module: Module, config: Value, namespace: &str, grants: &Grants) -> Result<Self> {
        let manifest = module.describe(&config, namespace).await?;
        Self::described(module, config, namespace, manifest, grants).await
    }

    /// For a caller that needs the manifest to find the grants.
    pub(crate) async fn described(
        module: Module,
        config: Value,
        namespace: &str,
        mut manifest: Manifest,
        grants: &Grants,
    ) -> Result<Self> {
        let grants = grants.fit(&mut manifest).await?;
        Ok(Self { module, config, namespace: namespace.to_owned(), manifest, grants })
    }

    /// Its code.
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// Its config.
    pub fn config(&self) -> &Value {
        &self.config
    }

    /// What it watches and may do.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }
}
