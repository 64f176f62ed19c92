//! The TLS port on which the API server calls plugins' webhooks, and what makes it do so.
//!
//! The `server` passes each request to its `handler`. Its certificate is signed by one of the `authorities`, which also
//! give each plugin a secret `path`. `configuration` makes the objects that an administrator applies, `registration`
//! fills in their CA bundles and paths, and `removal` takes a plugin's webhooks out of the cluster again.

#![allow(missing_docs, reason = "only kubegraft's own crates use this one")]

mod authorities;
mod certificate;
pub mod configuration;
mod handler;
mod path;
pub mod registration;
pub mod removal;
mod server;

pub use authorities::{Authorities, Trust};
pub use certificate::{Certificate, CertificateFiles, ClientCa};
pub use handler::PROBE_ANSWER;
pub use path::Route;
pub use server::Server;
