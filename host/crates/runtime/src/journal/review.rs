//! What a webhook's call is asked.

use serde::{Deserialize, Serialize};

use super::Blob;

/// Traces store these, so a variant or a field may be added, but none may change.
#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Review {
    Admit { webhook: String, request: Blob },
    Convert { api_version: String, objects: Vec<Blob> },
}

impl Review {
    /// The documents that the plugin is given.
    pub fn documents(&self) -> &[Blob] {
        match self {
            Self::Admit { request, .. } => std::slice::from_ref(request),
            Self::Convert { objects, .. } => objects,
        }
    }

    pub(super) fn documents_mut(&mut self) -> &mut [Blob] {
        match self {
            Self::Admit { request, .. } => std::slice::from_mut(request),
            Self::Convert { objects, .. } => objects,
        }
    }
}

/// A webhook's call as a trace holds it.
#[derive(Clone, Deserialize, Serialize)]
pub struct RecordedReview {
    pub asked: Review,
    /// What the export returned: one verdict, or each object. It is empty if the call failed.
    pub returned: Vec<Blob>,
}
