//! The long suites, which `cargo xtask e2e` runs and `cargo test` does not.

mod node;
mod registry;
