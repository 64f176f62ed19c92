//! Runs Kubernetes controllers as sandboxed WebAssembly plugins.
