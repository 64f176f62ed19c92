//! Compiles components, and runs each call in an instance with bounded memory and time.
//!
//! This crate implements WASI. Whoever makes the [`Engine`] links kubegraft's own imports, and gives each call a
//! [`CallHost`] that they act on.

#![allow(missing_docs, reason = "only kubegraft's own crates use this one")]

pub mod bindings;
mod budget;
mod cache;
mod compiler;
mod engine;
mod env;
mod fault;
mod guest;
mod http;
mod log;
mod module;
mod output;
mod process;
mod ticker;

pub use budget::metered;
pub use compiler::{Compiler, CompilerLost, compile_for_parent};
pub use engine::{Engine, SandboxOptions};
pub use env::RecordedEnv;
pub use fault::{Fault, MAX_ERROR_BYTES, Returned};
pub use guest::{CallHost, StoreData};
pub use log::Log;
pub use module::{Module, kept_module};
pub use process::Discovered;
