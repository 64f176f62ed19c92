//! One immutable version of a plugin.

mod active;
mod added;
mod dry_run;
mod error;
mod health;
pub(super) mod watches;

use anyhow::Result;
use kubegraft_api::interface::Manifest;
use kubegraft_sandbox::Module;
use serde_json::Value;

pub(super) use self::{
    active::{ActiveRevision, RevisionTasks},
    health::{Failure, KeyHealth, PERSISTENT_AFTER, RevisionHealth, object_version_of},
    watches::{DeclaredWatch, WatchMonitor, missing_rule},
};
pub use self::{
    dry_run::DryRunSummary,
    error::{ActivationError, ActivationRetries, Cause},
};
use crate::grants::Grants;

/// A module with its config, the manifest that they yield, and grants that meet it.
#[derive(Clone)]
pub struct Revision {
    pub(super) module: Module,
    pub(super) config: Value,
    pub(super) namespace: String,
    pub(super) manifest: Manifest,
    pub(super) grants: Grants,
}

impl Revision {
    /// Fails if the config or the manifest is invalid, or if the manifest asks for more than `grants`.
    pub async fn new(module: Module, config: Value, namespace: &str, grants: &Grants) -> Result<Self> {
        let manifest = module.describe(&config, namespace).await?;
        Self::described(module, config, namespace, manifest, grants).await
    }

    /// For a caller that needs the manifest to find the grants.
    #[doc(hidden)]
    pub async fn described(
        module: Module,
        config: Value,
        namespace: &str,
        mut manifest: Manifest,
        grants: &Grants,
    ) -> Result<Self> {
        let grants = grants.narrow_to(&mut manifest).await?;
        crate::call::fit_into_budget(&mut manifest.limits);
        let module = module.configured(&config, module.discovered())?;
        Ok(Self { module, config, namespace: namespace.to_owned(), manifest, grants })
    }

    /// Fails if it declares a webhook that is not granted. A revision that has run before need not pass this, since a
    /// webhook without its grant is only never called.
    #[doc(hidden)]
    pub fn check_webhook_grants(&self) -> Result<()> {
        self.grants.check_webhooks(&self.manifest, self.module.info())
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
