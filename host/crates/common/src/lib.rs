//! Plumbing that several of kubegraft's crates need, and that knows nothing of Kubernetes or WebAssembly.

#![allow(missing_docs, reason = "only kubegraft's own crates use this one")]

pub mod disk_cache;
pub mod file;
pub mod file_watcher;
pub mod memory;
pub mod net;
pub mod rate_limit;
pub mod redaction;
pub mod tls;
