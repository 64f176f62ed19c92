//! What tests of webhooks need: a Service that the API server can call, a client of the webhook port, and the scenario
//! that the Gadget plugin of each language must pass.

mod client;
mod gadget;
mod service;

pub use self::{
    client::{Reply, WebhookClient, admission_review},
    gadget::{GADGET, GADGET_CRD, GADGET_V1, check_gadgets, run_gadgets},
    service::Service,
};
use crate::Kind;

/// The kind of a mutating webhook's configuration.
pub const MUTATING: Kind = Kind::new("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration");
/// The kind of a validating webhook's configuration.
pub const VALIDATING: Kind = Kind::new("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration");
