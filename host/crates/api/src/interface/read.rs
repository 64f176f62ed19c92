//! How a manifest asks for objects on which it depends.

use anyhow::{Result, anyhow, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;
use crate::model::{FieldSelector, Kind, LabelSelector};

/// A get or a list in the home cluster, which the host makes once, when it loads the revision.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Read {
    /// The objects' API version, such as `apps/v1`.
    pub api_version: String,
    /// The objects' kind, which cannot be `Secret`.
    pub kind: String,
    /// Default: all namespaces.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: Option<String>,
    /// The one object to get. Without it, this is a list.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// For a list.
    #[serde(default, skip_serializing_if = "is_default")]
    pub label_selector: LabelSelector,
    /// For a list.
    #[serde(default, skip_serializing_if = "is_default")]
    pub field_selector: FieldSelector,
    /// Reads only metadata.
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata_only: bool,
}

impl Read {
    pub fn kind(&self) -> Kind {
        Kind::new(&self.api_version, &self.kind)
    }

    pub(super) fn check(&self) -> Result<()> {
        // What a call has not read itself, no diff or summary of that call would know to hide.
        ensure!(self.kind() != Kind::new("v1", "Secret"), "it cannot read a Secret there; take that from the config");
        self.kind().check().map_err(|problem| anyhow!(problem))
    }
}
