//! `serve` with a real registry, cosign and oras.
