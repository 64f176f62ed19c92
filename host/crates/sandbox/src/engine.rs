//! The wasmtime engine that all plugins share.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Weak, atomic::AtomicU64},
};

use anyhow::{Context, Result};
use kubegraft_common::memory::budget;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use wasmtime::{
    Config, Enabled, InstanceAllocationStrategy, PoolingAllocationConfig, WasmBacktraceDetails, component::Linker,
};

use super::{Compiler, cache::CompileCache, guest::StoreData, http, ticker::Ticker};

pub(super) const MAX_MEMORIES: u32 = 8;
pub(super) const TABLES_PER_SLOT: u32 = 4;
pub(super) const MAX_TABLES: u32 = MAX_MEMORIES * TABLES_PER_SLOT;
pub(super) const MAX_TABLE_ELEMENTS: usize = 1 << 18;
pub(super) const MAX_CORE_INSTANCES: u32 = 256;
/// Zeroing this much in place between calls is cheaper than having it faulted in again.
const KEEP_RESIDENT: u64 = 1 << 20;
/// This is more than one, so that a module which takes very long to compile holds up no other.
const MAX_COMPILATIONS: usize = 2;

/// How to set up a `Sandbox`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SandboxOptions {
    /// Where compiled code is kept between runs. Default: nowhere.
    pub cache_dir: Option<PathBuf>,
    /// How many calls may run at once, over all plugins; at least 16. One plugin gets at most half.
    /// Default: 256.
    pub max_calls: u32,
    /// Default: modules are compiled in this process, where nothing bounds what that takes. Set it
    /// before loading a stranger's.
    pub compiler: Option<Compiler>,
    /// Where to put a copy of each module that compiles, beside the traces that name it.
    #[doc(hidden)]
    pub keep_modules_in: Option<PathBuf>,
}

impl Default for SandboxOptions {
    fn default() -> Self {
        Self { cache_dir: None, max_calls: 256, compiler: None, keep_modules_in: None }
    }
}

/// Loads plugins and runs their calls. Clones share everything.
#[derive(Clone)]
pub struct Engine(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub engine: wasmtime::Engine,
    pub linker: Linker<StoreData>,
    pub cache: Option<CompileCache>,
    pub compiler: Option<Compiler>,
    /// A permit is held for each module that is being compiled.
    pub compilations: Semaphore,
    /// The same for each digest, so that a module is compiled once however many ask for it.
    pub compiling: Mutex<HashMap<String, Weak<Semaphore>>>,
    pub layout: Layout,
    pub keep_modules_in: Option<PathBuf>,
    pub ticker: Ticker,
    pub calls_begun: AtomicU64,
    /// A call waits here, rather than fail on a full pool. One slot is a memory and its tables.
    pub slots: Arc<Semaphore>,
    /// Webhooks have slots of their own, since the calls that hold the others may be waiting for them.
    pub webhook_slots: Arc<Semaphore>,
    /// The instances that are kept between calls have slots of their own, so they never make a call wait.
    pub idle_slots: Arc<Semaphore>,
    max_calls: u32,
}

impl Engine {
    /// Starts the engine. A cache folder that can't be used is a warning, not an error.
    pub fn new(
        options: SandboxOptions,
        add_imports: fn(&mut Linker<StoreData>) -> wasmtime::Result<()>,
    ) -> Result<Self> {
        let max_calls = options.max_calls.max(2 * MAX_MEMORIES);
        let (idle, webhooks) = (max_calls / 4, webhook_slots(max_calls));
        let mut layout = Layout::Pooled;
        let pooled =
            wasmtime::Engine::new(config(layout).allocation_strategy(pool(max_calls.saturating_add(idle + webhooks))));
        let engine = pooled.or_else(|error| {
            tracing::info!(%error, "cannot reserve the instance pool, so calls will allocate on demand");
            layout = Layout::Compact;
            wasmtime::Engine::new(&config(layout))
        });
        let engine = engine.map_err(anyhow::Error::from).context("cannot start the WebAssembly engine")?;
        let cache = options.cache_dir.and_then(|dir| {
            CompileCache::open(&dir, &engine)
                .inspect_err(|error| tracing::warn!(error = format!("{error:#}"), "compiled code will not be cached"))
                .ok()
        });
        let mut linker = Linker::new(&engine);
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        http::add_to_linker(&mut linker)?;
        add_imports(&mut linker)?;
        let ticker = Ticker::start(engine.clone())?;
        Ok(Self(Arc::new(Shared {
            engine,
            linker,
            cache,
            compiler: options.compiler,
            compilations: Semaphore::new(MAX_COMPILATIONS),
            compiling: Mutex::default(),
            layout,
            keep_modules_in: options.keep_modules_in,
            ticker,
            calls_begun: AtomicU64::new(0),
            slots: Arc::new(Semaphore::new(max_calls as usize)),
            webhook_slots: Arc::new(Semaphore::new(webhooks as usize)),
            idle_slots: Arc::new(Semaphore::new(idle as usize)),
            max_calls,
        })))
    }

    /// How much of the pool one plugin may hold.
    pub fn slots_per_plugin(&self) -> u32 {
        self.0.max_calls / 2
    }

    /// The same for one plugin's webhooks.
    pub fn webhook_slots_per_plugin(&self) -> u32 {
        webhook_slots(self.0.max_calls) / 2
    }
}

fn webhook_slots(max_calls: u32) -> u32 {
    (max_calls / 4).max(2 * MAX_MEMORIES)
}

/// How guests' memories lie in the address space. Compiled code depends on it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Layout {
    /// Each memory reserves 4 GiB, which makes bounds checks needless.
    Pooled,
    /// Memories reserve little. A system that refuses the pool would also refuse 4 GiB for each call.
    Compact,
}

pub(super) fn config(layout: Layout) -> Config {
    let mut config = Config::new();
    if layout == Layout::Compact {
        config.memory_reservation(0).memory_reservation_for_growth(16 << 20).memory_guard_size(64 << 10);
    }
    config.epoch_interruption(true).wasm_backtrace_details(WasmBacktraceDetails::Disable).wasm_memory64(false);
    // Backtraces name functions and need neither table, which would be an eighth of a compiled module.
    config.generate_address_map(false).native_unwind_info(false);
    config.wasm_backtrace_max_frames(std::num::NonZeroUsize::new(48));
    config
}

fn pool(slots: u32) -> InstanceAllocationStrategy {
    // Every slot that has been used keeps this much, and it comes out of the budget's headroom.
    let keep_resident = KEEP_RESIDENT.min(budget().limit() / 2048) as usize;
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(slots)
        .total_stacks(slots)
        .total_memories(slots)
        .total_tables(slots.saturating_mul(TABLES_PER_SLOT))
        .total_core_instances(slots.saturating_mul(MAX_CORE_INSTANCES))
        .max_core_instances_per_component(MAX_CORE_INSTANCES)
        .max_memories_per_component(MAX_MEMORIES)
        .max_memories_per_module(MAX_MEMORIES)
        .max_tables_per_component(MAX_TABLES)
        .max_tables_per_module(MAX_TABLES)
        .table_elements(MAX_TABLE_ELEMENTS)
        .max_core_instance_size(8 << 20)
        .max_component_instance_size(16 << 20)
        .max_unused_warm_slots(16)
        .linear_memory_keep_resident(keep_resident)
        .table_keep_resident(keep_resident / 16)
        .pagemap_scan(Enabled::Auto);
    pool.into()
}
