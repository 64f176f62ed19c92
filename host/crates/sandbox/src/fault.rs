//! The ways in which a call ends without returning.

use kubegraft_api::{
    interface::{ByteSize, GoDuration},
    model::clip,
};
use wasmtime::{WasmBacktrace, component::ResourceTableError};
use wasmtime_wasi::I32Exit;

use super::{Log, bindings::types::Failure, guest::MAX_HANDLES};

/// How much of a plugin's own error message is kept.
pub const MAX_ERROR_BYTES: usize = 4096;
const BACKTRACE_FRAMES: usize = 16;
/// The frames up to this module are the same for every panic.
const RUST_PANIC: &str = "core::panicking::";

/// The outer error is the host's, which cut the call short. The inner one is what the plugin returned.
pub type Returned<T> = Result<Result<T, Failure>, Fault>;

/// Why the host ended a call. The instance is discarded, and writes already made stand.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("the plugin used up its {0} of CPU time; look for an endless loop, or raise limits.cpuTime")]
    CpuTime(GoDuration),
    #[error("the plugin did not return within {0}; requeue instead of waiting, or raise limits.timeout")]
    Timeout(GoDuration),
    #[error("the plugin ran out of its {0} of memory; hold less at once, or raise limits.memory")]
    Memory(ByteSize),
    #[error("the plugin holds over {MAX_HANDLES} handles; drop each when done with it")]
    Handles,
    #[error("the host has no room to keep the plugin's instance; raise --max-calls")]
    NoRoom,
    /// See [`CallHost::stop_reason`](crate::CallHost::stop_reason).
    #[error("{0}")]
    Stopped(String),
    #[error("the plugin trapped: {cause}")]
    Trap { cause: String, backtrace: Option<String> },
}

impl Fault {
    /// A panic traps as `unreachable`, so the reason is the error that was logged just before.
    pub(super) fn trap(error: &wasmtime::Error, log: &Log) -> Self {
        if matches!(error.downcast_ref(), Some(ResourceTableError::Full)) {
            return Self::Handles;
        }
        let has_exited = error.downcast_ref::<I32Exit>().is_some();
        let backtrace = error.downcast_ref::<WasmBacktrace>().filter(|_| !has_exited).map(|backtrace| {
            let names = backtrace.frames().iter().map(|frame| match frame.func_name() {
                Some(name) => clip(&format!("{:#}", rustc_demangle::demangle(name)), 200),
                None => format!("function {}", frame.func_index()),
            });
            let names: Vec<_> = names.collect();
            let own = names.iter().rposition(|name| name.starts_with(RUST_PANIC)).map_or(0, |last| last + 1);
            names[own..].iter().take(BACKTRACE_FRAMES).map(String::as_str).collect::<Vec<_>>().join(" <- ")
        });
        let mut cause = clip(error.root_cause().to_string().trim_start_matches("wasm trap: "), 1024);
        let mut last_words = log.last_error();
        if has_exited {
            cause = "it exited".to_owned();
            last_words = last_words.or_else(|| log.first_on_stderr());
        }
        cause.extend(last_words.map(|words| format!(", after: {words}")));
        Self::Trap { cause, backtrace }
    }

    /// The guest's stack on one line, innermost first.
    pub fn backtrace(&self) -> Option<&str> {
        match self {
            Self::Trap { backtrace, .. } => backtrace.as_deref(),
            _ => None,
        }
    }
}
