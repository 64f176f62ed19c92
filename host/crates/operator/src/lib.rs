//! Runs the Plugin objects of a cluster. It also has what the commands that install, inspect and remove them need.

#![allow(missing_docs, reason = "only kubegraft's own crates use this one")]

mod claim;
mod control;
mod crd;
mod election;
mod finalizers;
mod history;
mod inline_config;
mod inputs;
pub mod inquiries;
mod journal_secret;
mod liveness;
mod loader;
pub mod manifests;
mod module_copies;
mod modules;
mod namespace_selector;
mod object;
mod owned;
pub mod prune;
mod publisher;
pub mod release;
mod removal;
mod revocation;
pub mod running;
mod serve;
mod spec;
mod status;
mod supervisor;
pub mod webhooks;

pub use control::{CONTROL_ANNOTATION, Control};
pub use crd::crds;
pub use election::{Election, Timing};
pub use finalizers::FinalizerScope;
pub use liveness::Liveness;
pub use namespace_selector::{NamespaceSelector, is_label};
pub use object::PluginObject;
pub use serve::{Operator, Settings};
pub use spec::{ConfigFrom, DeletionPolicy, KeyRef, RoleRef, Spec};
pub use status::{
    Condition, ConditionType, HistoryEntry, Phase, RecordedRevision, RolloutResult, RolloutStatus, Status,
};
