//! Admission and conversion webhooks, which the API server calls before it stores or returns an object.
//!
//! ```
//! use kubegraft_sdk::{
//!     k8s_openapi::api::apps::v1::Deployment,
//!     prelude::*,
//!     webhook::{Attempt, FieldError, Request, Verdict, Webhook},
//! };
//!
//! plugin!(describe);
//!
//! fn describe(_: &NoConfig) -> Result<Manifest<'_>> {
//!     Ok(Manifest::new().webhook(Webhook::validator("team", validate).namespace_selector("tier=production")))
//! }
//!
//! fn validate(attempt: Attempt<Deployment>, _: &Request) -> Result<Verdict> {
//!     let mut verdict = Verdict::allow();
//!     if attempt.object().label("team").is_none() {
//!         verdict.reject(FieldError::required("metadata.labels[team]", "say which team owns it"));
//!     }
//!     Ok(verdict)
//! }
//! # fn main() {}
//! ```
//!
//! A denial is an `Ok` [`Verdict`]. An `Err` means that the webhook could not decide, and its [`FailurePolicy`] then
//! does. A webhook may read from clusters, but may not write or use [`state`](crate::state). Its objects come without
//! `metadata.managedFields`, which the SDK keeps.

mod admission;
mod conversion;
mod defaulting;
mod request;
mod target;
mod verdict;

pub(crate) use self::{admission::Admit, conversion::Convert};
pub use self::{
    admission::{FailurePolicy, ReinvocationPolicy, Webhook},
    conversion::Conversion,
    request::{Attempt, Operation, Request, UserInfo},
    target::Target,
    verdict::{FieldError, Verdict},
};
