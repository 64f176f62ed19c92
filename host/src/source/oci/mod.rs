//! Plugins in OCI registries.

mod artifact;
mod credentials;
mod http;
mod reference;
mod repository;
mod signature;

pub(crate) use self::{
    credentials::Credentials,
    http::Access,
    reference::Reference,
    repository::Repository,
    signature::{PublicKey, Unverified},
};

/// The registry answered with something of no use, so that asking again would change nothing.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Unusable(String);
