//! What `kubegraft rollout` asks of the host.
//!
//! The requests are one annotation of the Plugin, so they outlast a leader, and a GitOps tool has nothing to undo.

use std::collections::BTreeSet;

use kubegraft_api::interface::is_default;
use serde::{Deserialize, Serialize};

/// Its value is a [`Control`] in JSON.
pub const CONTROL_ANNOTATION: &str = "kubegraft.io/rollout";

/// The requests for one rollout.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Control {
    /// They apply only while `status.rollout` has this number.
    pub number: u32,
    /// The new revision gets no further keys, and the rollout does not end.
    #[serde(skip_serializing_if = "is_default")]
    pub paused: bool,
    /// The `status.rollout.step` that need not last its interval.
    #[serde(skip_serializing_if = "is_default")]
    pub promoted: Option<u32>,
    /// The new revision gets all keys now, with or without successes.
    #[serde(skip_serializing_if = "is_default")]
    pub full: bool,
    /// Kinds that it may delete, in addition to `spec.rollout.allowDeletes`.
    #[serde(skip_serializing_if = "is_default")]
    pub approved: BTreeSet<String>,
    /// It is to be rolled back.
    #[serde(skip_serializing_if = "is_default")]
    pub undo: bool,
    /// How its webhooks have failed on some replica, where the old revision's did not. That replica sets this.
    #[serde(rename = "webhookFailure", skip_serializing_if = "is_default")]
    pub webhook_failure: Option<String>,
    /// It has been rolled back, and is to be tried again in a rollout with a new number.
    #[serde(skip_serializing_if = "is_default")]
    pub retry: bool,
}

impl Control {
    /// Returns the requests if they are for this rollout, and otherwise none.
    pub fn for_rollout(&self, number: u32) -> Self {
        if self.number == number { self.clone() } else { Self { number, ..Self::default() } }
    }
}
