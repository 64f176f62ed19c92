//! Runs plugins. `plugin` holds their revisions and workers, a worker makes a `call` into the sandbox, and each import
//! that the plugin uses becomes a request of one of the `capabilities`, which the `journal` records.

#![allow(missing_docs, reason = "only kubegraft's own crates use this one")]

pub mod call;
pub mod capabilities;
pub mod grants;
pub mod journal;
pub mod plugin;

use anyhow::Result;
use kubegraft_sandbox::{Engine, Module, SandboxOptions};

/// Loads plugins and runs their calls. Clones share everything.
#[derive(Clone)]
pub struct Sandbox(Engine);

impl Sandbox {
    /// Starts the engine. A cache folder that can't be used is a warning, not an error.
    pub fn new(options: SandboxOptions) -> Result<Self> {
        Engine::new(options, capabilities::add_to_linker).map(Self)
    }

    /// Compiles a component, checks that it is a plugin which this host can run, and calls `info`.
    pub async fn load(&self, bytes: Vec<u8>) -> Result<Module> {
        self.0.load(bytes).await
    }

    /// How much of the instance pool one plugin may hold.
    pub(crate) fn slots_per_plugin(&self) -> u32 {
        self.0.slots_per_plugin()
    }

    pub(crate) fn webhook_slots_per_plugin(&self) -> u32 {
        self.0.webhook_slots_per_plugin()
    }
}
