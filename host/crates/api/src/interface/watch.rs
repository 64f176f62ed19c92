//! How a manifest declares a watch.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;
use crate::model::{FieldSelector, Kind, LabelSelector};

/// Objects to keep in the cache, and which keys their changes wake.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Watch {
    /// A name from `capabilities.clusters`. Default: the home cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cluster: Option<String>,
    /// The objects' API version, such as `apps/v1`.
    pub api_version: String,
    /// The objects' kind, such as `Deployment`.
    pub kind: String,
    /// Default: all namespaces. Ignored for a cluster-scoped kind.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: Option<String>,
    /// Keeps other objects out of the cache, and on a primary watch from being reconciled.
    #[serde(default, skip_serializing_if = "is_default")]
    pub label_selector: LabelSelector,
    /// Keeps other objects out of the cache, and on a primary watch from being reconciled.
    #[serde(default, skip_serializing_if = "is_default")]
    pub field_selector: FieldSelector,
    /// Caches only metadata. Reads of whole objects then go to the API server.
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata_only: bool,
    /// Lets the plugin run while the cluster does not serve the kind.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
    /// How an event becomes keys. Default: `self` for the primary watch, `none` for the others.
    #[serde(default, skip_serializing_if = "is_default")]
    pub map: Option<Mapping>,
    /// An event wakes nothing unless it passes all of these. The cache is updated either way.
    #[serde(default, skip_serializing_if = "is_default")]
    pub filters: Vec<Filter>,
    /// Whether an event also wakes the keys whose last reconcile read that object.
    #[serde(default = "yes")]
    pub track_reads: bool,
}

fn yes() -> bool {
    true
}

impl Watch {
    /// Stands in for the primary watch of a controller that has none. It never holds an object.
    pub(super) fn none() -> Self {
        serde_json::from_str(r#"{"apiVersion": "", "kind": ""}"#).expect("the other fields have defaults")
    }

    pub fn is_none(&self) -> bool {
        self.api_version.is_empty() && self.kind.is_empty()
    }

    pub fn kind(&self) -> Kind {
        Kind::new(&self.api_version, &self.kind)
    }
}

/// How an event becomes keys. An update maps both the old and the new object.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(tag = "type", deny_unknown_fields, rename_all = "camelCase")]
pub enum Mapping {
    /// No key, apart from tracked reads.
    None {},
    /// The object's own namespace and name.
    #[serde(rename = "self")]
    Itself {},
    /// Its owner of the controller's primary group and kind, in any version.
    #[serde(rename_all = "camelCase")]
    Owner {
        /// Follows every owner reference, not only the one marked `controller`.
        #[serde(default, skip_serializing_if = "is_default")]
        any_owner: bool,
    },
    /// The key that its labels spell. An object that lacks one of the labels maps to nothing.
    #[serde(rename_all = "camelCase")]
    Label {
        /// The label that holds the name.
        name_label: String,
        /// The label that holds the namespace. Default: the object's own namespace.
        #[serde(default, skip_serializing_if = "is_default")]
        namespace_label: Option<String>,
        /// Maps only objects with these labels.
        #[serde(default, skip_serializing_if = "is_default")]
        selector: LabelSelector,
    },
    /// Whatever the plugin's `route` export returns.
    Router {
        /// Passed to `route` as `watch`. Unique in the plugin.
        name: String,
    },
}

/// A test of an event. None drops the update that begins a deletion for having changed nothing else.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(tag = "type", deny_unknown_fields, rename_all = "camelCase")]
pub enum Filter {
    /// Drops updates that leave `metadata.generation` as it was. On a kind that has none, it drops nothing.
    GenerationChanged {},
    /// Drops updates that leave the labels as they were.
    LabelsChanged {},
    /// Drops updates that leave the annotations as they were.
    AnnotationsChanged {},
    /// Passes objects with this annotation, whatever its value, and the update that removes it.
    HasAnnotation {
        /// The annotation's key.
        key: String,
    },
    /// Passes objects without this annotation. It drops the update that adds it.
    LacksAnnotation {
        /// The annotation's key.
        key: String,
    },
    /// Passes objects with these labels, and the update that takes them away.
    MatchesLabels {
        /// The labels to match.
        selector: LabelSelector,
    },
    /// Passes events that pass at least one of these.
    AnyOf {
        /// The alternatives.
        filters: Vec<Filter>,
    },
}

impl Filter {
    /// Whether it can drop an update to an object that it lets in.
    pub fn drops_updates(&self) -> bool {
        match self {
            Self::GenerationChanged {} | Self::LabelsChanged {} | Self::AnnotationsChanged {} => true,
            Self::HasAnnotation { .. } | Self::LacksAnnotation { .. } | Self::MatchesLabels { .. } => false,
            Self::AnyOf { filters } => filters.iter().any(Self::drops_updates),
        }
    }
}
