//! The operator's settings.

use kubegraft_sdk::prelude::*;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::pattern;

/// In each list, `*` stands for any run of characters.
#[derive(Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    /// Namespaces whose objects may be copied to any other, without its consent.
    pub trusted_namespaces: Vec<String>,
    /// Namespaces that never get a copy.
    pub excluded_namespaces: Vec<String>,
    /// The keys of the labels that a copy takes from its source.
    pub copy_labels: Vec<String>,
    /// The keys of the annotations that a copy takes from its source.
    pub copy_annotations: Vec<String>,
    /// Whether to copy Secrets. If not, the plugin asks for no right on them.
    pub secrets: bool,
    /// Whether to copy ConfigMaps.
    pub config_maps: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            trusted_namespaces: Vec::new(),
            excluded_namespaces: vec!["kube-*".into()],
            copy_labels: Vec::new(),
            copy_annotations: Vec::new(),
            secrets: true,
            config_maps: true,
        }
    }
}

impl Config {
    pub fn check(&self) -> Result<()> {
        ensure!(self.secrets || self.config_maps, "secrets and configMaps are both false; turn one on");
        pattern::check_namespaces(&self.trusted_namespaces).context("trustedNamespaces")?;
        pattern::check_namespaces(&self.excluded_namespaces).context("excludedNamespaces")
    }
}
