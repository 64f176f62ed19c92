//! `serve` with a real registry, cosign and oras.

mod access;
mod revisions;
mod signatures;
mod stage;
