//! Runs Kubernetes controllers as sandboxed WebAssembly plugins, and swaps them live.
//!
//! The `kubegraft` binary is [`cli::main`]. To host plugins in a program of your own:
//!
//! ```no_run
//! use kubegraft::{Client, Grants, Host, Revision, Sandbox, SandboxOptions};
//!
//! # async fn example() -> anyhow::Result<()> {
//! let sandbox = Sandbox::new(SandboxOptions::default())?;
//! let host = Host::new(Client::from_kubeconfig(None, None).await?, sandbox.clone());
//! let mut plugin = host.plugin("widget")?;
//!
//! let module = sandbox.load(std::fs::read("widget.wasm")?).await?;
//! let revision = Revision::new(module, serde_json::json!({}), "default", &Grants::default()).await?;
//! plugin.swap(revision).await?;
//! # Ok(())
//! # }
//! ```
//!
//! It needs a tokio runtime, and logs through `tracing`. Serving metrics, installing CRDs and hiding
//! secrets in the log are the command's alone.

mod api;
mod cache;
mod capabilities;
pub mod cli;
#[doc(hidden)]
pub mod devkit;
mod disk;
mod file;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
pub mod interface;
mod journal;
mod local;
mod model;
mod operator;
mod pace;
mod plugin;
mod project;
mod queue;
mod route;
mod sandbox;
#[cfg(test)]
mod schemas;
mod source;
mod telemetry;
mod tls;

pub use api::Client;
pub use capabilities::{Grants, ListenGrant, NetworkGrant};
pub use plugin::{Host, Plugin, Revision};
pub use sandbox::{Compiler, Module, Sandbox, SandboxOptions};

/// Settings that make a property test try the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};

    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
