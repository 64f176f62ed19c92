//! The long suites, which `cargo xtask e2e` runs and `cargo test` does not.

mod crash_points;
mod go;
mod install;
mod languages;
mod memory;
mod node;
mod operators;
mod outage;
mod patience;
mod registry;
mod relist;
mod soak;
mod tutorial;
