//! Compiles components and runs each call in a bounded instance.

mod bindings;
mod budget;
mod chance;
mod compiled;
mod compiler;
mod engine;
mod fault;
mod guest;
mod imports;
mod kept;
mod module;
mod output;
mod returned;
mod reuse;
mod settings;
mod shape;
mod ticker;

pub(crate) use bindings::{Failure, Next};
pub(crate) use budget::metered;
pub use compiler::Compiler;
pub(crate) use compiler::{CompilerLost, compile_for_parent};
pub use engine::{Sandbox, SandboxOptions};
pub(crate) use fault::Fault;
pub(crate) use kept::kept_module;
pub use module::Module;
pub(crate) use returned::{Returned, Success, ending_of};
pub(crate) use shape::MAX_MODULE;
