//! The store of one instance.

use std::time::Instant;

use wasmtime::{CallHook, CallHookHandler, Engine, Store, StoreContextMut, UpdateDeadline, component::ResourceTable};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::WasiHttpCtx;

use super::{budget::MemoryBudget, chance, output::Output, ticker::TICK};
use crate::{capabilities::Call, interface::Limits};

/// What a guest can make the host allocate for the arguments of one import, or for a result.
const MAX_TRANSFER_BYTES: usize = 32 << 20;
pub(super) const MAX_HANDLES: usize = 1024;
const MAX_HEADER_BYTES: usize = 32 << 10;
const MAX_RANDOM_BYTES: u64 = 1 << 20;

pub(super) struct Guest {
    pub call: Call,
    pub memory: MemoryBudget,
    pub table: ResourceTable,
    pub http: WasiHttpCtx,
    /// Built on first use, which for most calls never comes.
    wasi: Option<(WasiCtx, [Output; 2])>,
    /// Open `cluster` handles.
    pub clusters: usize,
    /// Of its first import since it last yielded.
    turn_began: Option<Instant>,
}

/// Compiled code looks at the epoch only in a loop or a function's entry. Without this, imports
/// in a straight line would hold the thread, and pass every limit on time.
struct YieldBetweenImports;

#[wasmtime_wasi::async_trait]
impl CallHookHandler<Guest> for YieldBetweenImports {
    async fn handle_call_event(&self, mut store: StoreContextMut<'_, Guest>, event: CallHook) -> wasmtime::Result<()> {
        let began = &mut store.data_mut().turn_began;
        if matches!(event, CallHook::CallingHost) && began.get_or_insert_with(Instant::now).elapsed() > 2 * TICK {
            *began = None;
            tokio::task::yield_now().await;
        }
        Ok(())
    }
}

impl Guest {
    pub fn store(engine: &Engine, call: Call, limits: &Limits) -> Store<Self> {
        let mut table = ResourceTable::new();
        table.set_max_capacity(MAX_HANDLES);
        let mut http = WasiHttpCtx::new();
        http.set_field_size_limit(MAX_HEADER_BYTES);
        let mut store = Store::new(
            engine,
            Self {
                call,
                memory: MemoryBudget::new(limits.memory),
                table,
                http,
                wasi: None,
                clusters: 0,
                turn_began: None,
            },
        );
        store.limiter(|guest| &mut guest.memory);
        store.set_hostcall_fuel(MAX_TRANSFER_BYTES);
        store.set_max_component_handles(MAX_HANDLES);
        store.set_epoch_deadline(1);
        // Unlike wasmtime's own yield, tokio's lets the runtime poll its sockets before resuming.
        store.epoch_deadline_callback(|mut store| {
            store.data_mut().turn_began = None;
            Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now())))
        });
        store.call_hook_async(YieldBetweenImports);
        store
    }

    /// Gives an instance that has run before its next call.
    pub fn resume(store: &mut Store<Self>, mut call: Call) {
        // The instance's stdout and stderr still lead to the log that it began with.
        call.log.continue_in(&store.data().call.log);
        store.data_mut().call = call;
        store.set_epoch_deadline(1);
    }

    /// Ends the call, and says whether it left the instance fit for another.
    pub fn release(&mut self) -> (Call, bool) {
        self.wasi.iter().flat_map(|(_, outputs)| outputs).for_each(Output::end_line);
        let call = std::mem::take(&mut self.call);
        self.call.log = call.log.clone();
        let is_clean = !self.memory.was_exceeded && self.clusters < MAX_HANDLES / 4 && !call.holds_connections();
        (call, is_clean)
    }
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        let (ctx, _) = self.wasi.get_or_insert_with(|| {
            let outputs = ["stdout", "stderr"].map(|stream| Output::new(self.call.log.clone(), stream));
            let mut wasi = WasiCtx::builder();
            self.call.journal.chance().iter().for_each(|given| chance::provide(&mut wasi, given));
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
