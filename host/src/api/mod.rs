//! Talks to an API server, in bytes: requests, discovery and credentials.

mod client;
mod discovery;
mod error;
mod kubeconfig;
mod request;
mod untrusted;

pub use client::Client;
pub(crate) use client::Topic;
pub(crate) use discovery::Resource;
pub(crate) use error::Error;
pub(crate) use request::{PatchType, Request};
pub(crate) use untrusted::UntrustedKubeconfig;
