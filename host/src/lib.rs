//! Runs Kubernetes controllers as sandboxed WebAssembly plugins.

pub mod devkit;
