//! The data in one instance's `Store`.

use std::{
    any::Any,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::BoxFuture;
use kubegraft_api::interface::Limits;
use kubegraft_common::memory::{Claim, Hold};
use wasmtime::{CallHook, CallHookHandler, Engine, Store, StoreContextMut, UpdateDeadline, component::ResourceTable};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::{RequestOptions, WasiBody, WasiHttpCtx};

use super::{
    Log, RecordedEnv, budget::MemoryLimiter, env, http::HttpHooks, output::Output, process::Process, ticker::TICK,
};

/// What a guest can make the host allocate for the arguments of one import, or for a result.
const MAX_TRANSFER_BYTES: usize = 32 << 20;
pub(super) const MAX_HANDLES: usize = 1024;
const MAX_HEADER_BYTES: usize = 32 << 10;
const MAX_RANDOM_BYTES: u64 = 1 << 20;

/// The host's side of one call into a plugin.
pub trait CallHost: Any + Send + Sync {
    /// Where the instance's stdout and stderr go.
    fn log(&self) -> &Log;
    /// The clocks and random values to give the instance in place of the system's.
    fn recorded_env(&self) -> Option<&RecordedEnv>;
    /// What the call draws on the host's memory. The sandbox ends it with the call.
    fn claim(&self) -> &Claim;
    /// Told once the call has ended, however it did.
    fn note_cpu_time(&self, used: Duration);
    /// Whether the call may run in an instance that has run before, and leave it for the next.
    fn may_share_instance(&self) -> bool;
    /// Whether it is a call of a revision that runs, and not a replay or one call's dry run.
    fn is_revisions_own(&self) -> bool;
    /// Whether the API server is waiting for the call.
    fn is_webhook(&self) -> bool;
    /// Whether the call may have left a connection open, which must not outlast it.
    fn holds_connections(&self) -> bool;
    /// Why the host refused to go on with the call, if it did. What the plugin returns is then ignored.
    fn stop_reason(&self) -> Option<String>;
    /// Sends a request of `wasi:http`, which runs beside the call.
    fn send_http(
        self: Arc<Self>,
        request: http::Request<WasiBody>,
        options: RequestOptions,
    ) -> BoxFuture<'static, Result<http::Response<WasiBody>, wasmtime_wasi_http::Error>>;
}

pub struct StoreData {
    /// The hooks hold the [`CallHost`].
    pub(super) hooks: HttpHooks,
    /// Where the guest's lines go.
    pub log: Log,
    pub(super) memory: MemoryLimiter,
    /// The resources that the guest has handles to.
    pub table: ResourceTable,
    pub(super) http: WasiHttpCtx,
    /// This is built on first use, since most calls never use WASI.
    wasi: Option<(WasiCtx, [Output; 2])>,
    pub(super) process: Option<Arc<Process>>,
    /// Whether the instance outlasts the call, whose recorded clocks and random values it then cannot have.
    pub(super) is_single: bool,
    /// How many `cluster` handles are open.
    pub clusters: usize,
    /// When the guest called its first import since it last yielded.
    running_since: Option<Instant>,
    /// How many calls the instance has finished. Only a reused instance counts them.
    pub(super) finished_calls: u32,
    /// The memory that was left after its first call.
    pub(super) headroom: Option<u64>,
}

/// Compiled code looks at the epoch only in a loop or a function's entry. Without this, imports
/// in a straight line would hold the thread, and pass every limit on time.
struct YieldBetweenImports;

#[wasmtime_wasi::async_trait]
impl CallHookHandler<StoreData> for YieldBetweenImports {
    async fn handle_call_event(
        &self,
        mut store: StoreContextMut<'_, StoreData>,
        event: CallHook,
    ) -> wasmtime::Result<()> {
        let since = &mut store.data_mut().running_since;
        if matches!(event, CallHook::CallingHost) && since.get_or_insert_with(Instant::now).elapsed() > 2 * TICK {
            *since = None;
            tokio::task::yield_now().await;
        }
        Ok(())
    }
}

impl StoreData {
    /// Returns `None` during `info` and `describe`, which can only log.
    pub fn call(&self) -> Option<&dyn CallHost> {
        self.hooks.call.as_deref()
    }

    pub(super) fn store(engine: &Engine, limits: &Limits) -> Store<Self> {
        let mut table = ResourceTable::new();
        table.set_max_capacity(MAX_HANDLES);
        let mut http = WasiHttpCtx::new();
        http.set_field_size_limit(MAX_HEADER_BYTES);
        let data = Self {
            hooks: HttpHooks { call: None },
            log: Log::default(),
            memory: MemoryLimiter::new(limits.memory),
            table,
            http,
            wasi: None,
            process: None,
            is_single: false,
            clusters: 0,
            running_since: None,
            finished_calls: 0,
            headroom: None,
        };
        let mut store = Store::new(engine, data);
        store.limiter_async(|data| &mut data.memory);
        store.set_hostcall_fuel(MAX_TRANSFER_BYTES);
        store.set_max_component_handles(MAX_HANDLES);
        // Unlike wasmtime's own yield, tokio's lets the runtime poll its sockets before resuming.
        store.epoch_deadline_callback(|mut store| {
            store.data_mut().running_since = None;
            Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now())))
        });
        store.call_hook_async(YieldBetweenImports);
        store
    }

    /// Gives the instance its next call.
    pub(super) fn begin(store: &mut Store<Self>, call: Option<Arc<dyn CallHost>>, hold: Hold) {
        store.set_epoch_deadline(1);
        let data = store.data_mut();
        data.log = call.as_ref().map_or_else(Log::default, |call| call.log().clone());
        data.outputs().for_each(|output| output.set_log(data.log.clone()));
        data.hooks.call = call;
        data.memory.hold = Some(hold);
    }

    /// Ends the call, and returns whether the instance may run another.
    pub(super) fn end(&mut self) -> bool {
        self.outputs().for_each(Output::end_line);
        self.memory.hold = None;
        let holds_connections = self.hooks.call.take().is_some_and(|call| call.holds_connections());
        !self.memory.was_exceeded && self.clusters < MAX_HANDLES / 4 && !holds_connections
    }

    fn outputs(&self) -> impl Iterator<Item = &Output> {
        self.wasi.iter().flat_map(|(_, outputs)| outputs)
    }
}

impl WasiView for StoreData {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        let (ctx, _) = self.wasi.get_or_insert_with(|| {
            let outputs = ["stdout", "stderr"].map(|stream| Output::new(self.log.clone(), stream));
            let mut wasi = WasiCtx::builder();
            if let Some(recorded) = self.hooks.call.as_ref().and_then(|call| call.recorded_env())
                && !self.is_single
            {
                env::provide(&mut wasi, recorded);
            }
            self.process.iter().for_each(|process| process.provide(&mut wasi));
            let ctx = wasi
                .stdout(outputs[0].clone())
                .stderr(outputs[1].clone())
                .allow_tcp(false)
                .allow_udp(false)
                .allow_ip_name_lookup(false)
                .max_random_size(MAX_RANDOM_BYTES)
                .build();
            (ctx, outputs)
        });
        WasiCtxView { ctx, table: &mut self.table }
    }
}
